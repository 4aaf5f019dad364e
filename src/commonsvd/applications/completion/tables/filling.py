"""Filling the gaps of a table."""

import math
import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from commonsvd.applications.completion import frames
from commonsvd.applications.completion.scaling import within_range
from commonsvd.applications.completion.tables.factor_model import fit_table
from commonsvd.applications.completion.tables.outliers import fit_without_outliers
from commonsvd.applications.completion.tables.rank_search import (
    Choice,
    choose_and_fit,
    is_barely_determined,
)
from commonsvd.engine.checks import (
    as_array,
    check_count,
    check_positive,
    check_seed,
    is_masked_array,
    require_finite,
)
from commonsvd.engine.memory import require_memory
from commonsvd.errors import AccuracyWarning, ConvergenceWarning, InputError
from commonsvd.kernels.arrays import is_tensor, like

# Errors that call for a warning, in standard deviations of the columns. The lower is for want of known cells.
_LARGE_ERROR, _AVOIDABLE_ERROR = 0.6, 0.25
_NAMED_OUTLIERS = 5


class Outlier(NamedTuple):
    """A known cell that contradicts the rest of its table.

    Attributes:
        row: Its label in a data frame, or else its position.
        column: The same for its column.
        value: What the cell holds.
        expected: What it would have been filled with.
    """

    row: Any
    column: Any
    value: float
    expected: float


@dataclass(frozen=True)
class CompletionReport:
    """How a table was filled.

    Attributes:
        gaps: The number of cells filled.
        rank: The rank used, besides the column means.
        errors: For each rank tried, the RMSE on held-out cells, in standard deviations of their columns. Rank 0 is
            the column means alone.
        n_iter: Iterations of the final fit.
        converged: Whether that fit reached its tolerance.
        error: The RMSE to expect of the fills, on the scale of `errors`.
        outliers: The known cells that the fit left out, each with its `row`, `column`, `value` and `expected` value.
        barely_determined: Whether the known cells are few for a model of this rank.
    """

    gaps: int
    rank: int
    errors: dict[int, float]
    n_iter: int = 0
    converged: bool = True
    error: float = 0.0
    outliers: tuple[Outlier, ...] = ()
    barely_determined: bool = False


def complete(
    M: Any,
    rank: int | None = None,
    *,
    tol: float = 1e-2,
    max_iter: int = 500,
    random_state: int = 0,
    return_report: bool = False,
) -> Any:
    """A copy of a matrix with its gaps filled from a low-rank model. The known cells stay exactly as they are.

    A known cell that contradicts the rest, such as a typing slip, is left out of the fit and named in an
    `AccuracyWarning`. Another tells when the fills are expected to be poor.

    Args:
        M: A matrix whose gaps are NaN, null or masked. A data frame of any library comes back as one, with its labels
            and its columns of text. A DataArray keeps its coordinates.
        rank: The number of factors besides the column means. By default it is chosen on held-out cells.
        tol: Stop when an iteration moves the values by less than this share of the noise.
        max_iter: The most iterations.
        random_state: Seed for the choice of held-out cells.
        return_report: Also return a `CompletionReport`, with the rank, the held-out errors and the outliers.

    Example:
        >>> M = np.outer(np.arange(1.0, 9), [1, 2, 3, 4])
        >>> M[2, 1] = np.nan
        >>> print(complete(M)[2].round(3))
        [ 3.  6.  9. 12.]
    """
    filled, report = fill_quietly(M, rank, tol, max_iter, random_state)
    warn_of_doubts(
        report,
        max_iter,
        [f"row {cell.row!r}, column {cell.column!r}" for cell in report.outliers],
    )
    return (filled, report) if return_report else filled


def fill_quietly(
    M: Any,
    rank: int | None,
    tol: float = 1e-2,
    max_iter: int = 500,
    random_state: int = 0,
) -> tuple[Any, CompletionReport]:
    """`complete` without its warnings."""
    options = (
        rank,
        check_positive(tol, "tol"),
        check_count(max_iter, "max_iter"),
        check_seed(random_state),
    )
    if frames.is_pandas_frame(M):
        return _fill_frame(M, *options)
    if (frame := frames.collected(M)) is not None:
        numbers = frames.numbers_as_pandas(frame)
        filled, report = _fill_frame(numbers, *options)
        return frames.with_columns(
            frame, filled.loc[:, numbers.isna().any()], M
        ), report
    if (
        hasattr(M, "coords") and hasattr(M, "dims") and getattr(M, "ndim", 0) == 2
    ):  # xarray's DataArray
        labelled = M.to_pandas()
        filled, report = _fill(labelled, labelled, *options)
        return M.copy(data=filled), report
    values = (
        np.where(np.ma.getmaskarray(M), np.nan, M.data) if is_masked_array(M) else M
    )
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = frames.with_nan_gaps(values)
    filled, report = _fill(values, None, *options)
    return like(filled, M, filled.dtype) if is_tensor(M) else filled, report


def warn_of_doubts(
    report: CompletionReport, max_iter: int, places: Sequence[str]
) -> None:
    """Warn the caller's caller. `places` says where each outlier is."""
    if not report.converged:
        message = f"the fill was still moving after {max_iter} iterations: raise max_iter or lower the rank"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if report.outliers:
        named = zip(places[:_NAMED_OUTLIERS], report.outliers, strict=False)
        cells = "; ".join(
            f"{place} is {cell.value:.7g}, expected {cell.expected:.4g}"
            for place, cell in named
        )
        more = "; the report has the others" if len(places) > _NAMED_OUTLIERS else ""
        message = f"{len(places)} known cell(s) contradict the rest of the table, and were kept but not used"
        warnings.warn(
            f"{message} ({cells}{more}): correct any slip, or make it a gap",
            AccuracyWarning,
            stacklevel=3,
        )
    if report.error > (_AVOIDABLE_ERROR if report.barely_determined else _LARGE_ERROR):
        cause = (
            "too few cells are known"
            if report.barely_determined
            else "the columns say little about each other"
        )
        message = f"the fills have a held-out error of {report.error:.2f} standard deviations, because {cause}"
        warnings.warn(
            f"{message}: treat them as rough guesses", AccuracyWarning, stacklevel=3
        )


def _fill_frame(frame: Any, *options: Any) -> tuple[Any, CompletionReport]:
    result = frame.infer_objects().copy()
    places, numbers = frames.numeric_columns(result)
    if not places:
        raise InputError(
            "M has no column of numbers: convert them first, for example with pandas.to_numeric"
        )
    filled, report = _fill(numbers, numbers, *options)
    gapped = numbers.isna().to_numpy().any(axis=0)
    single = np.array([dtype == np.float32 for dtype in numbers.dtypes])
    for dtype, chosen in (
        (np.float32, gapped & single),
        (np.float64, gapped & ~single),
    ):
        if (
            chosen.any()
        ):  # in one step, because pandas walks all the columns to replace any
            result.isetitem(
                np.compress(chosen, places),
                within_range(filled[:, chosen], dtype).astype(dtype),
            )
    return result, report


def _fill(
    data: Any,
    frame: Any,
    rank: int | None,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, CompletionReport]:
    """`frame`, unless it is None, has the labels of the rows and the columns."""
    require_memory(
        64 * math.prod(getattr(data, "shape", ())),
        "Filling this table",
        "fill a part at a time",
    )
    filled = as_array(data, "M", 2, finite=False).copy()
    gaps = np.isnan(filled)
    require_finite(np.where(gaps, 0, filled), "M")
    rank = (
        None
        if rank is None
        else check_count(rank, "rank", least=0, most=min(filled.shape))
    )
    if (empty := np.flatnonzero(gaps.all(axis=0))).size:
        where = (
            f"M[:, {empty[0]}]"
            if frame is None
            else f"column {frame.columns.tolist()[empty[0]]!r}"
        )
        raise InputError(
            f"{where} has no known value to fill its gaps from: leave it out"
        )
    if not gaps.any():
        return filled, CompletionReport(0, 0, {})

    def fit_cells(table: np.ndarray, near: Choice | None) -> Choice:
        if near:
            return near._replace(
                fit=fit_table(table, near.fit.rank, tol, max_iter, start=near.fit)
            )
        # Every search starts from the same seed, so leaving a cell out is the same as having a gap there.
        return choose_and_fit(table, rank, tol, max_iter, deepcopy(rng))

    model = fit_without_outliers(filled, fit_cells)
    standard = np.zeros(filled.shape)
    if model.choice:
        standard[:, model.varying] = model.choice.fit.values
    fitted = model.scaling.restore(standard)
    np.copyto(
        filled, within_range(fitted, filled.dtype), where=gaps, casting="same_kind"
    )
    if not model.choice:
        return filled, CompletionReport(int(gaps.sum()), 0, {})
    fit, errors, error = model.choice
    outliers = _name_outliers(model.hidden, filled, fitted, frame)
    few = is_barely_determined(model.table, fit.rank)
    return filled, CompletionReport(
        int(gaps.sum()),
        fit.rank,
        errors,
        fit.n_iter,
        fit.converged,
        error,
        outliers,
        few,
    )


def _name_outliers(
    cells: np.ndarray, values: np.ndarray, fitted: np.ndarray, frame: Any
) -> tuple[Outlier, ...]:
    if not cells.any():
        return ()
    rows, columns = np.nonzero(cells)
    labels = (
        (rows, columns)
        if frame is None
        else (frame.index[rows], frame.columns[columns])
    )
    return tuple(
        map(
            Outlier,
            *(part.tolist() for part in (*labels, values[cells], fitted[cells])),
        )
    )
