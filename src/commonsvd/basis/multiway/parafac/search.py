"""Several starts on a small Tucker core, and the best of them finished on the data."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from commonsvd.basis.multiway.axes import frobenius_norm
from commonsvd.basis.multiway.inputs import shape_of
from commonsvd.basis.multiway.parafac.alternation import Problem, alternate
from commonsvd.basis.multiway.parafac.gauss_newton import Contract, Run, gauss_newton
from commonsvd.basis.multiway.parafac.products import all_contractions
from commonsvd.basis.multiway.parafac.starts import starts
from commonsvd.basis.multiway.projections import Factors, Projection
from commonsvd.basis.multiway.tucker.gaps import Filling
from commonsvd.basis.multiway.tucker.given_ranks import truncated, working_order
from commonsvd.engine.checks import check_count, check_positive, check_seed
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import GAUSS_NEWTON_SIDE
from commonsvd.kernels.arrays import to_numpy

_SPARE = 2  # vectors of each axis beyond the rank, for components that noise outweighs
_CORE_TOL = 1e-4
_CORE_STEPS = 100
_MOST_STARTS = 8
_QUICK = 10  # steps: if the direct solution needs no more, the data has one clear model
_SAME_LOSS = 1e-3  # relative; two starts that end so near have found one minimum
_EXACT = 1e-12  # a loss that no other start can improve
_NEAR_DAMPING = 1e-3  # for a start that is nearly right
_TRIAL_SWEEPS = 30  # for each start on the data, before the best goes on alone
_TRIED_ON_DATA = 3
_FILL_TOL = 1e-3
_FILL_STEPS = 100


class Options(NamedTuple):
    rank: int
    n_starts: int | None
    tol: float
    max_iter: int
    rng: "np.random.Generator"

    @classmethod
    def checked(
        cls,
        source: Source,
        rank: Any,
        n_starts: Any,
        tol: Any,
        max_iter: Any,
        seed: Any,
    ) -> "Options":
        shape = shape_of(source)
        return cls(
            rank=check_count(rank, "rank", most=math.prod(shape) // max(shape)),
            n_starts=None if n_starts is None else check_count(n_starts, "n_starts"),
            tol=check_positive(tol, "tol"),
            max_iter=check_count(max_iter, "max_iter"),
            rng=check_seed(seed),
        )


def suits_gauss_newton(ndim: int, rank: int) -> bool:
    return ndim * rank**2 <= GAUSS_NEWTON_SIDE


def fit_by_gauss_newton(
    data: Projection, contract: Contract, norm: float, options: Options
) -> Run:
    """A model of the data over its `norm`, as `contract` has it too."""
    candidates = _from_core(*_compressed(data, options.rank), norm, options)
    runs = [
        gauss_newton(contract, start, options.tol, options.max_iter, _NEAR_DAMPING)
        for start in candidates[:2]
    ]
    return min(runs, key=attrgetter("loss"))


def fit_by_alternation(data: Projection, problem: Problem, options: Options) -> Run:
    """A model of a `problem`. `data` holds its values."""
    rank, n_starts, tol, max_iter, rng = options
    shape = problem.values.shape
    if problem.known is None:
        core, bases = _compressed(data, rank)
    else:
        filling = Filling(problem.values.copy(), problem.known == 0)
        core, bases, *_ = filling.fit_ranks(_sides(shape, rank), _FILL_TOL, _FILL_STEPS)
    count = n_starts or _TRIED_ON_DATA
    candidates = _from_core(core, bases, 1.0, options)[: max(1, count - 1)]
    if problem.nonnegative:
        candidates = list(map(_made_positive, candidates))
    if problem.nonnegative or problem.known is not None:
        # The core knows nothing of signs, and only guesses at the gaps.
        while len(candidates) < count:
            candidates.append([rng.random((side, rank)) / side**0.5 for side in shape])
    sweeps = min(_TRIAL_SWEEPS, max_iter)
    trials = [alternate(problem, start, tol, sweeps) for start in candidates]
    best = min(trials, key=attrgetter("loss"))
    if best.converged or sweeps == max_iter:
        return best
    finished = alternate(problem, best.factors, tol, max_iter - sweeps)
    return finished._replace(n_iter=sweeps + finished.n_iter)


def _sides(shape: Sequence[int], rank: int) -> dict[int, int]:
    return {axis: min(side, rank + _SPARE) for axis, side in enumerate(shape)}


def _compressed(data: Projection, rank: int) -> tuple[np.ndarray, Factors]:
    """The core is tiny, so the shortest axis, whose basis costs least, goes first."""
    order = working_order(data, np.argsort(data.shape).tolist())
    core, bases = truncated(data, _sides(data.shape, rank), order)
    return to_numpy(core.values), bases


def _from_core(
    core: np.ndarray, bases: Factors, norm: float, options: Options
) -> list[list[np.ndarray]]:
    """The factors at each minimum found, the best first, for the data over `norm`."""
    size = frobenius_norm(core)
    core = core / size
    solve: Callable[..., Run] = partial(alternate, Problem(core))
    if suits_gauss_newton(core.ndim, options.rank):
        solve = partial(gauss_newton, partial(all_contractions, core))

    minima: list[Run] = []
    count = options.n_starts or _MOST_STARTS
    for start, is_direct in islice(starts(core, options.rank, options.rng), count):
        run = solve(start, _CORE_TOL, _CORE_STEPS)
        twins = [
            place
            for place, other in enumerate(minima)
            if math.isclose(run.loss, other.loss, rel_tol=_SAME_LOSS, abs_tol=_EXACT)
        ]
        if not twins:
            minima = sorted([*minima, run], key=attrgetter("loss"))
        is_clear = is_direct and run.n_iter <= _QUICK
        if not options.n_starts and (is_clear or 0 in twins or run.loss < _EXACT):
            break
    scale = (size / norm) ** (1 / core.ndim)
    return [
        [bases[axis] @ factor * scale for axis, factor in enumerate(run.factors)]
        for run in minima
    ]


def _made_positive(factors: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each vector with the sign that keeps most of it, and the rest made small."""
    positive = []
    for factor in factors:
        leaning = np.vecdot(factor.T, np.abs(factor.T))
        turned = np.where(leaning < 0, -factor, factor)
        positive.append(np.maximum(turned, np.abs(factor) / 100))
    return positive
