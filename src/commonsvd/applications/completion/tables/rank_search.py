"""Choosing the rank of a table's model on held-out cells."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from commonsvd.applications.completion.tables.belief_propagation import propagate
from commonsvd.applications.completion.tables.factor_model import Fit, fit_table
from commonsvd.engine.progress import progress

_MOST_RANK = 128
_FOLDS, _ENOUGH_HIDDEN = 10, 400
_TRIAL_ROWS, _TRIAL_SLACK = 10_000, 4
_GAIN = 0.995  # a larger rank must lower the error by this factor
_EXACT = 1e-4
_NEARLY_EXACT = (
    1e-2  # propagation stops short of an exact fit, because it needs some noise
)
_TINY = 60  # known cells
_FEW_CELLS = 5  # for each factor of a row or a column
_CLEAR_GAIN, _PATIENCE = 0.98, 3  # ranks in a row that may fail to gain so much
_SURE_GAIN = (
    0.85  # a leave-one-out error is the kinder measure, so a smaller gain may be none
)
_MOST_ROUNDS = 60  # propagation that has not settled by then only circles
_MOST_WORK = 2e7  # known cells × rank², which keeps a trial to seconds


class Choice(NamedTuple):
    """A fit to all known cells, the held-out error of each rank that was tried, and the error to expect of the fit."""

    fit: Fit
    errors: dict[int, float]
    error: float


def choose_and_fit(
    table: np.ndarray,
    rank: int | None,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
) -> Choice:
    """Fit a standardised table, at the best rank if none is given."""
    rank = rank and min(rank, table.shape[1])  # constant columns have been left out
    errors = _held_out_errors(table, rank, _TRIAL_SLACK * tol, max_iter, rng)
    exact = _exact_fit(
        table,
        range(1, min(table.shape)) if rank is None else [rank],
        tol,
        spare=int(rank is None),
    )
    if exact:
        return Choice(exact, errors, 0.0)
    best = _best_rank(errors) if rank is None else rank
    tiny = (
        np.count_nonzero(~np.isnan(table)) <= _TINY
    )  # too few cells to tell the better fit from the luckier
    if (
        errors[best] > _EXACT
        and rank != 0
        and not tiny
        and is_barely_determined(table, _likely_rank(errors, best))
    ):
        ranks = range(max(1, best - 1), min(table.shape)) if rank is None else [rank]
        choice = _propagated_choice(table, ranks, tol, max_iter)
        if choice and choice.error < _SURE_GAIN * errors[best]:
            return choice._replace(
                errors=dict(sorted((errors | choice.errors).items()))
            )
    return Choice(fit_table(table, best, tol, max_iter), errors, errors[best])


def is_barely_determined(table: np.ndarray, rank: float) -> bool:
    """Whether both the rows and the columns have few known cells for each of their factors."""
    known = np.count_nonzero(~np.isnan(table))
    return bool(known < _FEW_CELLS * (rank + 1) * min(table.shape))


def _likely_rank(errors: dict[int, float], best: int) -> float:
    """The rank, if what passes for noise were more factors as strong as those that were found."""
    return max(best, 1) / max(1 - errors[best] ** 2, 0.25)


def _parameters(table: np.ndarray, rank: int) -> int:
    return rank * (sum(table.shape) - rank - 1) + table.shape[1]


def _exact_fit(
    table: np.ndarray, ranks: Iterable[int], tol: float, spare: int
) -> Fit | None:
    """A tiny table has no cells to spare. A rank that fits all with fewer parameters than cells is better evidence.

    A rank that the user gave needs no evidence, so then no cell need be `spare`.
    """
    known = np.count_nonzero(~np.isnan(table))
    for rank in ranks:
        if not _parameters(table, rank) + spare <= known <= _TINY:
            break
        fit = fit_table(table, rank, tol, 100, cooling=0.3)
        if fit.converged and _fits_exactly(fit, table):
            return fit
    return None


def _propagated_choice(
    table: np.ndarray, ranks: Iterable[int], tol: float, max_iter: int
) -> Choice | None:
    """The best fit by belief propagation. No rank is skipped, because only the true one may fit exactly."""
    known = np.count_nonzero(~np.isnan(table))
    best, errors, patience = None, {}, _PATIENCE
    with progress("Trying more ranks", None) as advance:
        for rank in ranks:
            if (
                not patience
                or _parameters(table, rank) >= known
                or known * rank**2 > _MOST_WORK
            ):
                break
            fit, errors[rank], expected = propagate(
                table, rank, tol, min(max_iter, _MOST_ROUNDS)
            )
            advance(1)
            if _fits_exactly(fit, table, _NEARLY_EXACT):
                polished = fit_table(table, rank, tol, max_iter, start=fit)
                if _fits_exactly(polished, table):
                    # A cell that its row cannot spare has a large held-out error, which says nothing of the gaps.
                    return Choice(
                        polished._replace(converged=True),
                        errors | {rank: expected},
                        expected,
                    )
            patience -= 1
            if best is None or errors[rank] < _CLEAR_GAIN * errors[best.rank]:
                best, patience = fit, _PATIENCE
    # The leave-one-out error is that of the last round, so it already counts any failure to settle.
    return best and Choice(best._replace(converged=True), errors, errors[best.rank])


def _fits_exactly(fit: Fit, table: np.ndarray, within: float = _EXACT) -> bool:
    return bool(np.nanmax(np.abs(fit.values - table)) < within)


def _best_rank(errors: dict[int, float]) -> int:
    """The smallest rank that is about as good as the best."""
    return min(
        (
            rank
            for rank, error in errors.items()
            if error <= min(errors.values()) / _GAIN + _EXACT
        ),
        default=0,
    )


def _held_out_errors(
    table: np.ndarray,
    rank: int | None,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
) -> dict[int, float]:
    """Hide a tenth of the known cells, or each tenth in turn if they are few, and try ranks until none gains."""
    # In an order set by their contents, the hidden cells do not depend on the order in which the rows were given.
    order = np.argsort(
        np.nan_to_num(table, nan=np.pi)
        @ np.random.default_rng(0).normal(size=table.shape[1])
    )
    table = table[order[:: max(1, len(table) // max(_TRIAL_ROWS, 10 * table.shape[1]))]]
    cells = rng.permutation(np.flatnonzero(~np.isnan(table)))
    folds = np.array_split(cells, min(_FOLDS, len(cells)))[
        : math.ceil(_ENOUGH_HIDDEN * _FOLDS / len(cells))
    ]

    def misses(hidden: np.ndarray, rank: int) -> np.ndarray:
        shown = table.copy()
        shown.flat[hidden] = np.nan
        return (
            fit_table(shown, rank, tol, max_iter).values.flat[hidden]
            - table.flat[hidden]
        )

    def error(rank: int) -> float:
        advance(1)
        return math.sqrt(
            np.mean(np.concatenate([misses(fold, rank) for fold in folds]) ** 2)
        )

    with progress("Choosing the rank", None) as advance:
        if rank is not None:
            return {candidate: error(candidate) for candidate in sorted({0, rank})}
        return _search(error, min(_MOST_RANK, min(table.shape) - 1))


def _search(error: Callable[[int], float], most: int) -> dict[int, float]:
    """Double the rank while that gains, then bisect below the best. Spare factors shrink away, so few trials do."""
    errors, rank = {0: error(0)}, 0
    while (
        rank < most
        and errors[rank] > _EXACT
        and (rank < 4 or _best_rank(errors) == rank)
    ):
        rank = min(most, 2 * rank or 2)
        errors[rank] = error(rank)
    while best := _best_rank(errors):
        below = max(rank for rank in errors if rank < best)
        if best - below <= max(
            1, best // 16 if errors[best] < 0.9 * errors[below] else best // 3
        ):
            break
        errors[(below + best) // 2] = error((below + best) // 2)
    return dict(sorted(errors.items()))
