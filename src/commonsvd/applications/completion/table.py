"""Filling the gaps of a table."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.applications.completion.scaling import find_scaling
from commonsvd.applications.completion.table_model import fit_table
from commonsvd.engine.checks import as_array, check_count, check_positive, require_finite
from commonsvd.engine.memory import require_memory
from commonsvd.engine.progress import progress
from commonsvd.errors import ConvergenceWarning, InputError
from commonsvd.kernels.arrays import is_tensor, like
from commonsvd.linalg.truncated import Stopping

_MOST_RANK = 128
_FOLDS, _ENOUGH_HIDDEN = 10, 1000
_TRIAL_ROWS, _TRIAL_SLACK = 10_000, 5
_GAIN = 0.995  # a larger rank must lower the error by this factor
_EXACT = 1e-4
_TINY = 60  # known cells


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
    """

    gaps: int
    rank: int
    errors: dict[int, float]
    n_iter: int = 0
    converged: bool = True


def complete(
    M: Any,
    rank: int | None = None,
    *,
    tol: float = 5e-3,
    max_iter: int = 500,
    random_state: int = 0,
    return_report: bool = False,
) -> Any:
    """A copy of a matrix with its gaps filled from a low-rank model. The known cells stay exactly as they are.

    Args:
        M: A matrix whose gaps are NaN or masked. A data frame keeps its labels, and its columns of text.
        rank: The number of factors besides the column means. By default it is chosen on held-out cells.
        tol: Stop when an iteration moves the values by less than this share of the noise.
        max_iter: The most iterations.
        random_state: Seed for the choice of held-out cells.
        return_report: Also return a `CompletionReport`, with the rank and the held-out errors.

    Example:
        >>> M = np.outer(np.arange(1.0, 9), [1, 2, 3, 4])
        >>> M[2, 1] = np.nan
        >>> print(complete(M)[2].round(3))
        [ 3.  6.  9. 12.]
    """
    options = rank, check_positive(tol, "tol"), check_count(max_iter, "max_iter")
    rng = Stopping(random_state=random_state).generator()
    if hasattr(M, "select_dtypes"):
        filled, report = _fill_frame(M, *options, rng)
    else:
        values = np.where(np.ma.getmaskarray(M), np.nan, M.data) if isinstance(M, np.ma.MaskedArray) else M
        filled, report = _fill(values, None, *options, rng)
        filled = like(filled, M, filled.dtype) if is_tensor(M) else filled
    if not report.converged:
        message = f"the fill was still moving after {max_iter} iterations: raise max_iter or lower the rank"
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return (filled, report) if return_report else filled


def _fill_frame(frame: Any, *options: Any) -> tuple[Any, CompletionReport]:
    result = frame.infer_objects().copy()
    places = [place for place, dtype in enumerate(result.dtypes) if dtype.kind in "biufc"]
    if not places:
        raise InputError("M has no column of numbers: convert them first, for example with pandas.to_numeric")
    numbers = result.iloc[:, places]
    filled, report = _fill(numbers, list(numbers.columns), *options)
    for column in np.flatnonzero(numbers.isna().any()):
        dtype = numbers.dtypes.iloc[column]
        result.isetitem(places[column], filled[:, column].astype(np.float32 if dtype == np.float32 else np.float64))
    return result, report


def _fill(
    data: Any, names: list[Any] | None, rank: int | None, tol: float, max_iter: int, rng: np.random.Generator
) -> tuple[np.ndarray, CompletionReport]:
    require_memory(64 * math.prod(getattr(data, "shape", ())), "Filling this table", "fill a part at a time")
    filled = as_array(data, "M", 2, finite=False).copy()
    gaps = np.isnan(filled)
    require_finite(np.where(gaps, 0, filled), "M")
    rank = None if rank is None else check_count(rank, "rank", least=0, most=min(filled.shape))
    if (empty := np.flatnonzero(gaps.all(axis=0))).size:
        where = f"M[:, {empty[0]}]" if names is None else f"column {names[empty[0]]!r}"
        raise InputError(f"{where} has no known value to fill its gaps from: leave it out")
    if not gaps.any():
        return filled, CompletionReport(0, 0, {})
    scaling = find_scaling(filled)
    varying, fitted = scaling.spread > 0, np.zeros(filled.shape)
    report = CompletionReport(int(gaps.sum()), 0, {})
    if gaps[:, varying].any():
        table = scaling.standardise(filled)[:, varying]
        order = _row_order(table)
        table = table[order]
        errors = _held_out_errors(table, rank, _TRIAL_SLACK * tol, max_iter, rng)
        rank = (_exact_rank(table, tol, max_iter) or _best_rank(errors)) if rank is None else min(rank, table.shape[1])
        fitted[np.ix_(order, varying)], *progress_made = _fit(table, rank, tol, max_iter)
        report = CompletionReport(report.gaps, rank, errors, *progress_made)
    np.copyto(filled, scaling.restore(fitted), where=gaps, casting="same_kind")
    return filled, report


def _row_order(table: np.ndarray) -> np.ndarray:
    """An order set by the rows' contents, so that the held-out cells do not depend on the order given."""
    return np.argsort(np.nan_to_num(table, nan=np.pi) @ np.random.default_rng(0).normal(size=table.shape[1]))


def _fit(table: np.ndarray, rank: int, tol: float, max_iter: int) -> tuple[np.ndarray, int, bool]:
    require_memory(48 * table.shape[1] * (rank + 1) ** 2, f"Rank {rank}", "pass a smaller rank")
    patterns = np.packbits(np.isnan(table[:, :64]), axis=1)
    order = np.lexsort(patterns.T)
    fitted, count, converged = fit_table(table[order], rank, tol, max_iter)
    return fitted[np.argsort(order)], count, converged


def _exact_rank(table: np.ndarray, tol: float, max_iter: int) -> int | None:
    """A tiny table has no cells to spare, so a rank that fits it exactly with too few parameters is better evidence."""
    known = np.count_nonzero(~np.isnan(table))
    for rank in range(1, min(table.shape) if known <= _TINY else 0):
        if rank * (sum(table.shape) - rank - 1) + table.shape[1] >= known:
            break
        if np.nanmax(np.abs(_fit(table, rank, tol, max_iter)[0] - table)) < _EXACT:
            return rank
    return None


def _best_rank(errors: dict[int, float]) -> int:
    """The smallest rank that is about as good as the best."""
    return min((rank for rank, error in errors.items() if error <= min(errors.values()) / _GAIN + _EXACT), default=0)


def _held_out_errors(
    table: np.ndarray, rank: int | None, tol: float, max_iter: int, rng: np.random.Generator
) -> dict[int, float]:
    """Hide a tenth of the known cells, or each tenth in turn if they are few, and try ranks until none gains."""
    table = table[:: max(1, len(table) // max(_TRIAL_ROWS, 10 * table.shape[1]))]
    cells = rng.permutation(np.flatnonzero(~np.isnan(table)))
    folds = np.array_split(cells, min(_FOLDS, len(cells)))[: math.ceil(_ENOUGH_HIDDEN * _FOLDS / len(cells))]

    def misses(hidden: np.ndarray, rank: int) -> np.ndarray:
        shown = table.copy()
        shown.flat[hidden] = np.nan
        return _fit(shown, rank, tol, max_iter)[0].flat[hidden] - table.flat[hidden]

    def error(rank: int) -> float:
        advance(1)
        return math.sqrt(np.mean(np.concatenate([misses(fold, rank) for fold in folds]) ** 2))

    with progress("Choosing the rank", None) as advance:
        if rank is not None:
            return {candidate: error(candidate) for candidate in sorted({0, min(rank, table.shape[1])})}
        return _search(error, min(_MOST_RANK, min(table.shape) - 1))


def _search(error: Callable[[int], float], most: int) -> dict[int, float]:
    """Double the rank while that gains, then bisect below the best. Spare factors shrink away, so few trials do."""
    errors, rank = {0: error(0)}, 0
    while rank < most and errors[rank] > _EXACT and (rank < 4 or _best_rank(errors) == rank):
        rank = min(most, 2 * rank or 1)
        errors[rank] = error(rank)
    while best := _best_rank(errors):
        below = max(rank for rank in errors if rank < best)
        if best - below <= max(1, best // 16 if errors[best] < 0.9 * errors[below] else best // 3):
            break
        errors[(below + best) // 2] = error((below + best) // 2)
    return dict(sorted(errors.items()))
