"""Choosing the rank of a table's model on held-out cells."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from commonsvd.applications.completion.tables.belief_propagation import propagate
from commonsvd.applications.completion.tables.factor_model import FactorFit, fit_table
from commonsvd.engine.progress import progress

_MOST_RANK = 128  # the work for a row grows as the cube of the rank

# Trials on held-out cells. Errors are in standard deviations of the columns.
_FOLDS = 10  # hiding a tenth leaves a table much like the whole
_ENOUGH_HIDDEN = 400  # cells, which give an RMSE to within a few percent
_TRIAL_ROWS = 10_000  # a longer table is sampled, since the columns set the rank
_TRIAL_ROWS_PER_COLUMN = 10  # but a wide table needs rows to match
TRIAL_SLACK = 4  # times the tolerance: a trial need only put the ranks in order
_GAIN = 0.995  # a larger rank must lower the error by this factor
_ALWAYS_TRIED = 4  # the search goes this far, since a first rank may gain nothing
_STEEP = 0.9  # an error that falls by more between two trials calls for a fine search

# Exact fits.
_EXACT = 1e-4  # an error below this counts as none
_NEARLY_EXACT = 1e-2  # propagation stops short of exact, because it needs some noise
_TINY = 60  # known cells; fewer cannot tell the better fit from the luckier
_EXACT_COOLING = 0.3  # takes the noise to its floor in about 20 iterations
_EXACT_ITERATIONS = 100  # leaves plain least squares time to converge after that

# Belief propagation.
_FEW_CELLS = 5  # for each factor of a row or a column
_LEAST_EXPLAINED = 0.25  # so the likely rank is at most four times the one found
_CLEAR_GAIN = 0.98  # as `_GAIN`, but for the noisier errors of propagation
_PATIENCE = 3  # ranks in a row that may fail to gain so much
# A leave-one-out error is the kinder measure, so a smaller gain may be none.
_SURE_GAIN = 0.85
_MOST_ROUNDS = 60  # propagation that has not settled by then only circles
_MOST_WORK = 2e7  # known cells × rank², which keeps a trial to seconds


class RankChoice(NamedTuple):
    """A fit to all cells, each rank's held-out error, and the error to expect."""

    fit: FactorFit
    errors: dict[int, float]
    error: float


def choose_and_fit(
    table: np.ndarray,
    rank: int | None,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
) -> RankChoice:
    """FactorFit a standardised table, at the best rank if none is given."""
    if rank is not None:
        rank = min(rank, table.shape[1])  # constant columns have been left out
    errors = _held_out_errors(table, rank, TRIAL_SLACK * tol, max_iter, rng)
    exact = _exact_fit(table, rank, tol)
    if exact:
        return RankChoice(exact, errors, 0.0)

    best = _best_rank(errors) if rank is None else rank
    if rank != 0 and _may_gain_by_propagation(table, errors, best):
        ranks = range(max(1, best - 1), min(table.shape)) if rank is None else [rank]
        choice = _propagated_choice(table, ranks, tol, max_iter)
        if choice and choice.error < _SURE_GAIN * errors[best]:
            all_errors = dict(sorted((errors | choice.errors).items()))
            return choice._replace(errors=all_errors)
    return RankChoice(fit_table(table, best, tol, max_iter), errors, errors[best])


def is_barely_determined(table: np.ndarray, rank: float) -> bool:
    """Whether both the rows and the columns have few known cells for each factor."""
    return _count_known(table) < _FEW_CELLS * (rank + 1) * min(table.shape)


def _count_known(table: np.ndarray) -> int:
    return int(np.count_nonzero(~np.isnan(table)))


def _may_gain_by_propagation(
    table: np.ndarray, errors: dict[int, float], best: int
) -> bool:
    """Whether variational Bayes may have given up factors for want of cells."""
    if errors[best] <= _EXACT or _count_known(table) <= _TINY:
        return False
    return is_barely_determined(table, _likely_rank(errors, best))


def _likely_rank(errors: dict[int, float], best: int) -> float:
    """The rank, if what passes for noise were more factors like those found."""
    explained = max(1 - errors[best] ** 2, _LEAST_EXPLAINED)
    return max(best, 1) / explained


def _parameters(table: np.ndarray, rank: int) -> int:
    """The degrees of freedom of a model of this rank, with its column means."""
    return rank * (sum(table.shape) - rank - 1) + table.shape[1]


def _exact_fit(table: np.ndarray, rank: int | None, tol: float) -> FactorFit | None:
    """A fit of a tiny table without any error, if there is one.

    Such a table has no cells to hold out. A rank that fits them all with fewer
    parameters than cells is better evidence.
    """
    known = _count_known(table)
    if known > _TINY:
        return None
    if rank is None:
        candidates = range(1, min(table.shape))
        most_parameters = known - 1
    else:
        candidates = range(rank, rank + 1)
        most_parameters = known  # a rank that the user gave needs no evidence
    for candidate in candidates:
        if _parameters(table, candidate) > most_parameters:
            break
        fit = fit_table(table, candidate, tol, _EXACT_ITERATIONS, _EXACT_COOLING)
        if fit.converged and _fits_exactly(fit, table):
            return fit
    return None


def _propagated_choice(
    table: np.ndarray, ranks: Iterable[int], tol: float, max_iter: int
) -> RankChoice | None:
    """The best fit by belief propagation.

    No rank is skipped, because only the true one may fit exactly.
    """
    known = _count_known(table)
    rounds = min(max_iter, _MOST_ROUNDS)
    best = None
    errors: dict[int, float] = {}
    patience = _PATIENCE
    with progress("Trying more ranks", None) as advance:
        for rank in ranks:
            undetermined = _parameters(table, rank) >= known
            too_slow = known * rank**2 > _MOST_WORK
            if not patience or undetermined or too_slow:
                break
            fit, held_out, expected = propagate(table, rank, tol, rounds)
            errors[rank] = held_out
            advance(1)
            if _fits_exactly(fit, table, _NEARLY_EXACT):
                polished = fit_table(table, rank, tol, max_iter, start=fit)
                if _fits_exactly(polished, table):
                    # A cell that its row cannot spare has a large held-out error,
                    # which says nothing of the gaps.
                    errors[rank] = expected
                    polished = polished._replace(converged=True)
                    return RankChoice(polished, errors, expected)
            patience -= 1
            if best is None or held_out < _CLEAR_GAIN * errors[best.rank]:
                best = fit
                patience = _PATIENCE
    if best is None:
        return None
    # The leave-one-out error is that of the last round, so it already counts any
    # failure to settle.
    return RankChoice(best._replace(converged=True), errors, errors[best.rank])


def _fits_exactly(fit: FactorFit, table: np.ndarray, within: float = _EXACT) -> bool:
    return bool(np.nanmax(np.abs(fit.values - table)) < within)


def _best_rank(errors: dict[int, float]) -> int:
    """The smallest rank that is about as good as the best."""
    limit = min(errors.values()) / _GAIN + _EXACT
    good = [rank for rank, error in errors.items() if error <= limit]
    return min(good, default=0)


def trial_rows(table: np.ndarray) -> np.ndarray:
    """A sample of the rows, in an order that is set by their contents.

    So the hidden cells do not depend on the order in which the rows were given.
    """
    direction = np.random.default_rng(0).normal(size=table.shape[1])
    # For the gaps, any number will do that a cell is unlikely to hold.
    order = np.argsort(np.nan_to_num(table, nan=np.pi) @ direction)
    wanted = max(_TRIAL_ROWS, _TRIAL_ROWS_PER_COLUMN * table.shape[1])
    stride = max(1, len(table) // wanted)
    return table[order[::stride]]


def hidden_folds(table: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The flat places of a tenth of the known cells, or of several if they are few."""
    cells = rng.permutation(np.flatnonzero(~np.isnan(table)))
    folds = np.array_split(cells, min(_FOLDS, len(cells)))
    return folds[: math.ceil(_ENOUGH_HIDDEN * _FOLDS / len(cells))]


def _held_out_errors(
    table: np.ndarray,
    rank: int | None,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
) -> dict[int, float]:
    """The RMSE of each rank tried, on hidden cells."""
    table = trial_rows(table)
    folds = hidden_folds(table, rng)

    def residuals(hidden: np.ndarray, rank: int) -> np.ndarray:
        shown = table.copy()
        shown.flat[hidden] = np.nan
        fit = fit_table(shown, rank, tol, max_iter)
        return fit.values.flat[hidden] - table.flat[hidden]

    def error(rank: int) -> float:
        advance(1)
        pooled = np.concatenate([residuals(fold, rank) for fold in folds])
        return math.sqrt(np.mean(pooled**2))

    with progress("Choosing the rank", None) as advance:
        if rank is not None:
            return {candidate: error(candidate) for candidate in sorted({0, rank})}
        return _search(error, min(_MOST_RANK, min(table.shape) - 1))


def _search(error: Callable[[int], float], most: int) -> dict[int, float]:
    """Double the rank while that gains, then bisect below the best.

    Spare factors shrink away, so few trials do.
    """
    errors = {0: error(0)}
    rank = 0
    while rank < most and errors[rank] > _EXACT:
        if rank >= _ALWAYS_TRIED and _best_rank(errors) != rank:
            break
        rank = min(most, max(2 * rank, 2))
        errors[rank] = error(rank)

    best = _best_rank(errors)
    while best > 0:
        below = max(rank for rank in errors if rank < best)
        steep = errors[best] < _STEEP * errors[below]
        resolution = best // 16 if steep else best // 3
        if best - below <= max(1, resolution):
            break
        middle = (below + best) // 2
        errors[middle] = error(middle)
        best = _best_rank(errors)
    return dict(sorted(errors.items()))
