"""Filling the gaps of a table."""

import math
import warnings
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from commonsvd.applications.completion import frames
from commonsvd.applications.completion.scaling import within_range
from commonsvd.applications.completion.tables.factor_model import fit_table
from commonsvd.applications.completion.tables.outliers import fit_without_outliers
from commonsvd.applications.completion.tables.rank_search import (
    RankChoice,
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
from commonsvd.engine.labels.containers import is_data_array, is_pandas_frame
from commonsvd.engine.memory import require_memory
from commonsvd.errors import AccuracyWarning, ConvergenceWarning, InputError
from commonsvd.kernels.arrays import is_tensor, like
from commonsvd.summaries import summary_html
from commonsvd.types import Data, FloatArray, RandomState, Shaped

# Errors that call for a warning, in standard deviations of the columns, in which the
# column means alone have an error of one.
_LARGE_ERROR = 0.6
_AVOIDABLE_ERROR = 0.25  # lower, for a table that more known cells would improve
_NAMED_OUTLIERS = 5  # more would make the warning too long to read
_BYTES_PER_CELL = 64  # eight float64 copies of the table

# A tensor, a data frame or a DataArray, each of which comes back as its own kind.
ShapedT = TypeVar("ShapedT", bound=Shaped)


class Outlier(NamedTuple):
    """A known cell that contradicts the rest of its table.

    Attributes
    ----------
    row : hashable
        Its label in a data frame, or else its position.
    column : hashable
        The same for its column.
    value : float
        What the cell holds.
    expected : float
        What it would have been filled with.
    """

    row: Any
    column: Any
    value: float
    expected: float


@dataclass(frozen=True)
class CompletionReport:
    """How a table was filled.

    Attributes
    ----------
    gaps : int
        The number of cells filled.
    rank : int
        The rank used, besides the column means.
    errors : dict of int to float
        For each rank tried, the RMSE on held-out cells, in standard deviations of
        their columns. Rank 0 is the column means alone.
    n_iter : int
        Iterations of the final fit.
    converged : bool
        Whether that fit reached its tolerance.
    error : float
        The RMSE to expect of the fills, on the scale of `errors`.
    outliers : tuple of Outlier
        The known cells that the fit left out, each with its `row`, `column`, `value`
        and `expected` value.
    barely_determined : bool
        Whether the known cells are few for a model of this rank.
    """

    gaps: int
    rank: int
    errors: dict[int, float]
    n_iter: int = 0
    converged: bool = True
    error: float = 0.0
    outliers: tuple[Outlier, ...] = ()
    barely_determined: bool = False

    def _repr_html_(self) -> str:
        facts = {**vars(self), "errors": None, "outliers": len(self.outliers)}
        by_rank: dict[str, list[Any]] = {
            "rank": list(self.errors),
            "held-out error": list(self.errors.values()),
        }
        return summary_html("How the table was filled", facts, by_rank)


class _FillOptions(NamedTuple):
    rank: int | None
    tol: float
    max_iter: int
    rng: np.random.Generator


@overload
def complete(
    M: NDArray[Any] | Sequence[Any],
    rank: int | None = ...,
    *,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
    return_report: Literal[False] = ...,
) -> FloatArray: ...
@overload
def complete(
    M: NDArray[Any] | Sequence[Any],
    rank: int | None = ...,
    *,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
    return_report: Literal[True],
) -> tuple[FloatArray, CompletionReport]: ...
@overload
def complete(
    M: ShapedT,
    rank: int | None = ...,
    *,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
    return_report: Literal[False] = ...,
) -> ShapedT: ...
@overload
def complete(
    M: ShapedT,
    rank: int | None = ...,
    *,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
    return_report: Literal[True],
) -> tuple[ShapedT, CompletionReport]: ...
@overload
def complete(
    M: Data,
    rank: int | None = ...,
    *,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
    return_report: bool = ...,
) -> Any: ...
def complete(
    M: Any,
    rank: int | None = None,
    *,
    tol: float = 1e-2,
    max_iter: int = 500,
    random_state: RandomState = 0,
    return_report: bool = False,
) -> Any:
    """Fill the gaps of a matrix from a low-rank model, in a copy.

    The known cells stay exactly as they are.

    Parameters
    ----------
    M : array_like, data frame or tensor of shape (m, n)
        A matrix whose gaps are NaN, null or masked.
    rank : int, optional
        The number of factors besides the column means. By default it is chosen on
        held-out cells.
    tol : float, default 0.01
        Stop when an iteration moves the values by less than this share of the noise.
    max_iter : int, default 500
        The most iterations.
    random_state : int, Generator, RandomState or None, default 0
        Seed for the choice of held-out cells.
    return_report : bool, default False
        Also return a `CompletionReport`.

    Returns
    -------
    filled : ndarray, data frame or tensor of shape (m, n)
        A data frame of any library comes back as one, with its labels and its columns
        of text. A DataArray keeps its coordinates.
    report : CompletionReport
        The rank, the held-out errors and the outliers. Only with `return_report`.

    Raises
    ------
    InputError
        If `M` is not a matrix of numbers, holds an infinity or has a column with no
        known value, or if an option is out of range.

    Warns
    -----
    AccuracyWarning
        To name a known cell that contradicts the rest, such as a typing slip, which is
        left out of the fit. Another tells when the fills are expected to be poor.
    ConvergenceWarning
        If the fill is still moving after `max_iter` iterations.

    Examples
    --------
    >>> M = np.outer(np.arange(1.0, 9), [1, 2, 3, 4])
    >>> M[2, 1] = np.nan
    >>> print(complete(M)[2].round(3))
    [ 3.  6.  9. 12.]
    """
    filled, report = fill_quietly(M, rank, tol, max_iter, random_state)
    places = [f"row {cell.row!r}, column {cell.column!r}" for cell in report.outliers]
    warn_of_doubts(report, max_iter, places)
    if return_report:
        return filled, report
    return filled


def fill_quietly(
    M: Any,
    rank: int | None,
    tol: float = 1e-2,
    max_iter: int = 500,
    random_state: RandomState = 0,
) -> tuple[Any, CompletionReport]:
    """`complete` without its warnings."""
    options = _FillOptions(
        rank=rank,
        tol=check_positive(tol, "tol"),
        max_iter=check_count(max_iter, "max_iter"),
        rng=check_seed(random_state),
    )
    if is_pandas_frame(M):
        return _fill_frame(M, options)

    frame = frames.collected(M)
    if frame is not None:
        numbers = frames.numbers_as_pandas(frame)
        filled, report = _fill_frame(numbers, options)
        changed = filled.loc[:, numbers.isna().any()]
        return frames.with_columns(frame, changed, M), report

    if is_data_array(M) and M.ndim == 2:
        labelled = M.to_pandas()
        filled, report = _fill(labelled, labelled, options)
        return M.copy(data=filled), report

    values = M
    if is_masked_array(M):
        values = np.where(np.ma.getmaskarray(M), np.nan, M.data)
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = frames.with_nan_gaps(values)
    filled, report = _fill(values, None, options)
    if is_tensor(M):
        return like(filled, M, filled.dtype), report
    return filled, report


def warn_of_doubts(
    report: CompletionReport, max_iter: int, places: Sequence[str]
) -> None:
    """Warn the caller's caller. `places` says where each outlier is."""
    if not report.converged:
        message = (
            f"the fill was still moving after {max_iter} iterations: "
            "raise max_iter or lower the rank"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if report.outliers:
        message = _outlier_message(report.outliers, places)
        warnings.warn(message, AccuracyWarning, stacklevel=3)

    if report.barely_determined:
        limit = _AVOIDABLE_ERROR
        cause = "too few cells are known"
    else:
        limit = _LARGE_ERROR
        cause = "the columns say little about each other"
    if report.error > limit:
        message = (
            f"the fills have a held-out error of {report.error:.2f} standard "
            f"deviations, because {cause}: treat them as rough guesses"
        )
        warnings.warn(message, AccuracyWarning, stacklevel=3)


def _outlier_message(outliers: Sequence[Outlier], places: Sequence[str]) -> str:
    details = [
        f"{place} is {cell.value:.7g}, expected {cell.expected:.4g}"
        for place, cell in zip(places[:_NAMED_OUTLIERS], outliers, strict=False)
    ]
    if len(places) > _NAMED_OUTLIERS:
        details.append("the report has the others")
    return (
        f"{len(places)} known cell(s) contradict the rest of the table, and were kept "
        f"but not used ({'; '.join(details)}): correct any slip, or make it a gap"
    )


def _fill_frame(frame: Any, options: _FillOptions) -> tuple[Any, CompletionReport]:
    """Fill a pandas frame. Only its columns with gaps change their dtype."""
    result = frame.infer_objects().copy()
    places, numbers = frames.numeric_columns(result)
    if not places:
        raise InputError(
            "M has no column of numbers: "
            "convert them first, for example with pandas.to_numeric"
        )
    filled, report = _fill(numbers, numbers, options)
    gapped = numbers.isna().to_numpy().any(axis=0)
    single = np.array([dtype == np.float32 for dtype in numbers.dtypes])
    # All of a dtype in one step, because pandas walks all the columns to replace any.
    for dtype, has_dtype in ((np.float32, single), (np.float64, ~single)):
        chosen = gapped & has_dtype
        if chosen.any():
            columns = within_range(filled[:, chosen], dtype).astype(dtype)
            result.isetitem(np.compress(chosen, places), columns)
    return result, report


def _fill(
    data: Any, frame: Any, options: _FillOptions
) -> tuple[np.ndarray, CompletionReport]:
    """`frame`, unless it is None, has the labels of the rows and the columns."""
    rank, tol, max_iter, rng = options
    needed = _BYTES_PER_CELL * math.prod(getattr(data, "shape", ()))
    require_memory(needed, "Filling this table", "fill a part at a time")
    filled = as_array(data, "M", 2, finite=False).copy()
    gaps = np.isnan(filled)
    require_finite(np.where(gaps, 0, filled), "M")
    if rank is not None:
        rank = check_count(rank, "rank", least=0, most=min(filled.shape))
    _refuse_empty_columns(gaps, frame)
    if not gaps.any():
        return filled, CompletionReport(gaps=0, rank=0, errors={})

    def fit_cells(table: np.ndarray, near: RankChoice | None) -> RankChoice:
        if near:
            fit = fit_table(table, near.fit.rank, tol, max_iter, start=near.fit)
            return near._replace(fit=fit)
        # Every search starts from the same seed, so leaving a cell out is the same as
        # having a gap there.
        return choose_and_fit(table, rank, tol, max_iter, deepcopy(rng))

    model = fit_without_outliers(filled, fit_cells)
    standard = np.zeros(filled.shape)
    if model.choice:
        standard[:, model.varying] = model.choice.fit.values
    fitted = model.scaling.restore(standard)
    fills = within_range(fitted, filled.dtype)
    np.copyto(filled, fills, where=gaps, casting="same_kind")
    if not model.choice:
        return filled, CompletionReport(gaps=int(gaps.sum()), rank=0, errors={})

    fit, errors, error = model.choice
    return filled, CompletionReport(
        gaps=int(gaps.sum()),
        rank=fit.rank,
        errors=errors,
        n_iter=fit.n_iter,
        converged=fit.converged,
        error=error,
        outliers=_name_outliers(model.hidden, filled, fitted, frame),
        barely_determined=is_barely_determined(model.table, fit.rank),
    )


def _refuse_empty_columns(gaps: np.ndarray, frame: Any) -> None:
    empty = np.flatnonzero(gaps.all(axis=0))
    if not empty.size:
        return
    if frame is None:
        where = f"M[:, {empty[0]}]"
    else:
        where = f"column {frame.columns.tolist()[empty[0]]!r}"
    raise InputError(f"{where} has no known value to fill its gaps from: leave it out")


def _name_outliers(
    cells: np.ndarray, values: np.ndarray, fitted: np.ndarray, frame: Any
) -> tuple[Outlier, ...]:
    if not cells.any():
        return ()
    rows, columns = np.nonzero(cells)
    if frame is not None:
        rows = frame.index[rows]
        columns = frame.columns[columns]
    fields = [part.tolist() for part in (rows, columns, values[cells], fitted[cells])]
    return tuple(map(Outlier, *fields))
