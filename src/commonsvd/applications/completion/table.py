"""Filling the gaps of a table."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.applications.completion.scaling import find_scaling
from commonsvd.applications.completion.table_rank import choose_and_fit
from commonsvd.engine.checks import as_array, check_count, check_positive, check_seed, is_masked_array, require_finite
from commonsvd.engine.memory import require_memory
from commonsvd.errors import ConvergenceWarning, InputError
from commonsvd.kernels.arrays import is_tensor, like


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
    tol: float = 1e-2,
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
    rng = check_seed(random_state)
    if hasattr(M, "select_dtypes"):
        filled, report = _fill_frame(M, *options, rng)
    else:
        values = np.where(np.ma.getmaskarray(M), np.nan, M.data) if is_masked_array(M) else M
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
    gapped = numbers.isna().to_numpy().any(axis=0)
    single = np.array([dtype == np.float32 for dtype in numbers.dtypes])
    for dtype, chosen in ((np.float32, gapped & single), (np.float64, gapped & ~single)):
        if chosen.any():  # in one step, because pandas walks all the columns to replace any
            result.isetitem(np.compress(chosen, places), filled[:, chosen].astype(dtype))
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
        fit, errors = choose_and_fit(scaling.standardise(filled)[:, varying], rank, tol, max_iter, rng)
        fitted[:, varying] = fit.values
        report = CompletionReport(report.gaps, fit.rank, errors, fit.n_iter, fit.converged)
    np.copyto(filled, scaling.restore(fitted), where=gaps, casting="same_kind")
    return filled, report
