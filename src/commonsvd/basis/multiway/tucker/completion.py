"""Filling gaps from a Tucker model, with ranks chosen on held-out entries."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from commonsvd.basis.multiway.axes import frobenius_norm
from commonsvd.basis.multiway.inputs import empty_slices
from commonsvd.basis.multiway.projections import Held
from commonsvd.basis.multiway.tucker.gaps import Filling, parameter_count
from commonsvd.basis.multiway.tucker.given_error import block_losses
from commonsvd.basis.multiway.tucker.given_ranks import truncated

_HELD_SHARE = 0.1  # of the known entries
_MOST_SHIFTS = 8  # of the pattern of gaps; scattered entries make up the rest
_SEGMENTS = 8  # of each axis, which cut the array into boxes
_GROWTH = 1.5  # of the number of parameters, from one model to the next
_PATIENCE = 3  # models in a row that are no better than the best
_LEAST_GAIN = 0.01  # of the held-out error, for which a larger model is worth trying
_SEARCH_STEPS = 100
_EXACT = 1e-7  # a held-out error, in deviations, that no larger model will improve

Ranks = tuple[int, ...]


class Completion(NamedTuple):
    """`errors` are the RMSE on held-out entries, in deviations of the known ones."""

    values: np.ndarray
    ranks: Ranks
    errors: dict[Ranks, float]
    n_iter: int
    converged: bool


def completed(
    values: np.ndarray,
    gaps: np.ndarray,
    ranks: Ranks | None,
    tol: float,
    max_iter: int,
    rng: "np.random.Generator",
) -> Completion:
    """`values`, which is overwritten, with its gaps filled."""
    held = held_out(gaps, rng)
    truth = values[held]
    deviation = float(values[~gaps].std()) or float(np.abs(values).max()) or 1.0
    filling = Filling(values, gaps | held)
    errors: dict[Ranks, float] = {}
    best = None
    stale = 0
    for tried in _fitted_in_turn(filling, ranks, tol):
        misses = frobenius_norm(values[held] - truth) if truth.size else deviation
        error = misses / math.sqrt(max(1, truth.size)) / deviation
        least = min(errors.values(), default=math.inf)
        errors[tried] = error
        if error < least:
            best = tried
            best_fills = values[gaps]
        stale = 0 if error < (1 - _LEAST_GAIN) * least else stale + 1
        if stale == _PATIENCE or error < _EXACT:
            break

    assert best is not None
    values[held] = truth
    filling = Filling(values, gaps)
    values[gaps] = best_fills
    model = filling.fit(dict(enumerate(best)), tol, max_iter)
    return Completion(values, best, errors, model.n_iter, model.converged)


def held_out(gaps: np.ndarray, rng: "np.random.Generator") -> np.ndarray:
    """Known entries to test on, in the pattern of the gaps.

    Scattered entries are easier to fill than clouds or lost runs, and would choose
    ranks too high for those.
    """
    known = ~gaps
    wanted = _HELD_SHARE * np.count_nonzero(known)
    held = np.zeros(gaps.shape, bool)
    axes = tuple(range(gaps.ndim))
    for _ in range(_MOST_SHIFTS):
        held |= np.roll(gaps, tuple(rng.integers(gaps.shape)), axes) & known
        if np.count_nonzero(held) >= wanted:
            break
    count = np.count_nonzero(held)
    if count > wanted:
        boxes = rng.random(np.minimum(gaps.shape, _SEGMENTS)) < wanted / count
        segments = [
            np.arange(side) * min(side, _SEGMENTS) // side for side in gaps.shape
        ]
        held &= boxes[np.ix_(*segments)]
    lacking = wanted / 10 - np.count_nonzero(held)
    if lacking > 0:
        held.flat[rng.integers(gaps.size, size=math.ceil(lacking))] = True
        held &= known
    for axis in axes:
        held.swapaxes(0, axis)[empty_slices(gaps | held, axis)] = False
    return held


def _fitted_in_turn(
    filling: Filling, ranks: Ranks | None, tol: float
) -> Iterator[Ranks]:
    """Fit the ranks given, or else ever larger ones, and yield each once fitted."""
    if ranks:
        filling.fit_ranks(dict(enumerate(ranks)), tol, _SEARCH_STEPS)
        yield ranks
        return
    shape = filling.values.shape
    ranks = (1,) * len(shape)
    budget = float(sum(shape))
    filling.fit(dict(enumerate(ranks)), tol, _SEARCH_STEPS)
    yield ranks
    while budget < filling.known:
        budget *= _GROWTH
        larger, start = _best_within(filling, ranks, min(budget, filling.known))
        if larger != ranks:
            ranks = larger
            filling.fit(dict(enumerate(ranks)), tol, _SEARCH_STEPS, start)
            yield ranks


def _best_within(
    filling: Filling, ranks: Ranks, budget: float
) -> tuple[Ranks, dict[int, np.ndarray]]:
    """Of the ranks near these with few enough parameters, those that lose least."""
    shape = filling.values.shape
    most = np.minimum(shape, 2 * np.array(ranks) + 1).tolist()
    core, factors = truncated(Held(filling.values), dict(enumerate(most)))
    grid = np.ix_(*(np.arange(1, rank + 1) for rank in most))
    losses = block_losses((core.values / filling.norm) ** 2)
    losses[parameter_count(shape, grid) > budget] = math.inf
    corner = np.unravel_index(losses.argmin(), losses.shape)
    ranks = tuple(int(place) + 1 for place in corner)
    return ranks, {axis: factors[axis][:, :rank] for axis, rank in enumerate(ranks)}
