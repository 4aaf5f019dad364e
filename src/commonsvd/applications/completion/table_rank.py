"""Choosing the rank of a table's model on held-out cells."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from commonsvd.applications.completion.table_model import Fit, fit_table
from commonsvd.engine.progress import progress

_MOST_RANK = 128
_FOLDS, _ENOUGH_HIDDEN = 10, 400
_TRIAL_ROWS, _TRIAL_SLACK = 10_000, 4
_GAIN = 0.995  # a larger rank must lower the error by this factor
_EXACT = 1e-4
_TINY, _SMALL = 60, 5000  # known cells


def choose_and_fit(
    table: np.ndarray, rank: int | None, tol: float, max_iter: int, rng: np.random.Generator
) -> tuple[Fit, dict[int, float]]:
    """The fit to all known cells of a standardised table, and the held-out error of each rank that was tried."""
    rank = rank and min(rank, table.shape[1])  # constant columns have been left out
    errors = _held_out_errors(table, rank, _TRIAL_SLACK * tol, max_iter, rng)
    exact = _exact_fit(table, range(1, min(table.shape)) if rank is None else [rank], tol, spare=int(rank is None))
    best = _best_rank(errors) if rank is None else rank
    if not exact and errors[best] > _EXACT:
        exact = _barely_determined_fit(table, best, rank, tol, max_iter)
    return exact or fit_table(table, best, tol, max_iter), errors


def _parameters(table: np.ndarray, rank: int) -> int:
    return rank * (sum(table.shape) - rank - 1) + table.shape[1]


def _exact_fit(table: np.ndarray, ranks: Iterable[int], tol: float, spare: int) -> Fit | None:
    """A tiny table has no cells to spare. A rank that fits all with fewer parameters than cells is better evidence.

    A rank that the user gave needs no evidence, so then no cell need be `spare`.
    """
    known = np.count_nonzero(~np.isnan(table))
    for rank in ranks:
        if not _parameters(table, rank) + spare <= known <= _TINY:
            break
        fit = fit_table(table, rank, tol, 100, cooling=0.3)
        if fit.converged and np.nanmax(np.abs(fit.values - table)) < _EXACT:
            return fit
    return None


def _barely_determined_fit(table: np.ndarray, best: int, rank: int | None, tol: float, max_iter: int) -> Fit | None:
    """With few cells for each parameter, the weaker factors of an exact table pass for noise. So force that down."""
    known = np.count_nonzero(~np.isnan(table))
    narrow = max(table.shape) > 4 * min(table.shape)  # the short side's factors are then well determined
    if narrow or not best or not _TINY < known <= min(_SMALL, 2.2 * _parameters(table, best)):
        return None
    most = rank or max(k for k in range(min(table.shape)) if k == 0 or _parameters(table, k) < 0.95 * known)
    fit = fit_table(table, most, tol / 10, min(max_iter, 200), cooling=0.8)
    if np.nanmax(np.abs(fit.values - table)) > _EXACT:
        return None
    found = rank or int(np.linalg.matrix_rank(fit.values - fit.values.mean(axis=0), rtol=10 * _EXACT))
    return fit._replace(rank=found, converged=True) if _parameters(table, found) < 0.85 * known else None


def _best_rank(errors: dict[int, float]) -> int:
    """The smallest rank that is about as good as the best."""
    return min((rank for rank, error in errors.items() if error <= min(errors.values()) / _GAIN + _EXACT), default=0)


def _held_out_errors(
    table: np.ndarray, rank: int | None, tol: float, max_iter: int, rng: np.random.Generator
) -> dict[int, float]:
    """Hide a tenth of the known cells, or each tenth in turn if they are few, and try ranks until none gains."""
    # In an order set by their contents, the hidden cells do not depend on the order in which the rows were given.
    order = np.argsort(np.nan_to_num(table, nan=np.pi) @ np.random.default_rng(0).normal(size=table.shape[1]))
    table = table[order[:: max(1, len(table) // max(_TRIAL_ROWS, 10 * table.shape[1]))]]
    cells = rng.permutation(np.flatnonzero(~np.isnan(table)))
    folds = np.array_split(cells, min(_FOLDS, len(cells)))[: math.ceil(_ENOUGH_HIDDEN * _FOLDS / len(cells))]

    def misses(hidden: np.ndarray, rank: int) -> np.ndarray:
        shown = table.copy()
        shown.flat[hidden] = np.nan
        return fit_table(shown, rank, tol, max_iter).values.flat[hidden] - table.flat[hidden]

    def error(rank: int) -> float:
        advance(1)
        return math.sqrt(np.mean(np.concatenate([misses(fold, rank) for fold in folds]) ** 2))

    with progress("Choosing the rank", None) as advance:
        if rank is not None:
            return {candidate: error(candidate) for candidate in sorted({0, rank})}
        return _search(error, min(_MOST_RANK, min(table.shape) - 1))


def _search(error: Callable[[int], float], most: int) -> dict[int, float]:
    """Double the rank while that gains, then bisect below the best. Spare factors shrink away, so few trials do."""
    errors, rank = {0: error(0)}, 0
    while rank < most and errors[rank] > _EXACT and (rank < 4 or _best_rank(errors) == rank):
        rank = min(most, 2 * rank or 2)
        errors[rank] = error(rank)
    while best := _best_rank(errors):
        below = max(rank for rank in errors if rank < best)
        if best - below <= max(1, best // 16 if errors[best] < 0.9 * errors[below] else best // 3):
            break
        errors[(below + best) // 2] = error((below + best) // 2)
    return dict(sorted(errors.items()))
