"""Learning a mixture of bases.

As in k-means, rounds alternate between assigning the matrices and improving each basis
on its own members. The bases are seeded one by one, where those so far serve worst. The
least useful is then swapped for a new seed for as long as that helps.
"""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from commonsvd.basis.mixtures.mixture import Mixture, spread_in
from commonsvd.basis.mixtures.sampling import draw_units
from commonsvd.basis.model.rotations import Point, Rotations
from commonsvd.basis.model.spectrum import with_stable_signs
from commonsvd.basis.refine.driver import Run
from commonsvd.basis.refine.penalties import Absolute, Penalty, Quartic
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.solvers.polar import polar_steps
from commonsvd.basis.refine.solvers.quasi_newton import quasi_newton
from commonsvd.engine.blas import single_blas
from commonsvd.engine.checks import check_count, check_positive, check_seed
from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.settings import settings
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.source import Source
from commonsvd.engine.threads import parallel_map
from commonsvd.engine.thresholds import MIXTURE_SAVING, THREADED_MIXTURE_VALUES
from commonsvd.errors import ConvergenceWarning, InputError
from commonsvd.kernels.products import product_sums, squared_norms, two_sided

_SAMPLES_PER_BASIS = 1000  # a scale, which is a mean, is then good to a few per cent
_CORNER = 0.5  # of |x|, in units of each coefficient's scale
_LEAST_SCALE = 0.25  # of the mean, so that exact zeros do not outweigh everything else

# A basis's members change in every round, so each solve makes only a few steps.
_FIRST_TOL = 1e-4
_FIRST_STEPS = 20
_IMPROVING_TOL = 1e-6
_SEEDING_STEPS = 3
_ROUND_STEPS = 2

# Seeds and swaps need only show which basin they are in: few rounds, and loosely.
_SEEDING_ROUNDS = 3
_TRIAL_ROUNDS = 3
_TRIAL_LOOSENESS = 10  # times the final tolerance
_FAILED_SWAPS = 4  # in a row: two tries for each of the two least useful bases

_SHARE_DECIMALS = 12  # so that rounding does not order bases of equal use


class MixtureComponent(NamedTuple):
    """One basis, and for every matrix of the sample the logarithm of its spread."""

    U: np.ndarray
    V: np.ndarray
    scales: np.ndarray
    costs: np.ndarray


def _costs(components: list[MixtureComponent]) -> np.ndarray:
    """A row for each basis, and a column for each matrix."""
    return np.stack([component.costs for component in components])


def _smallest(values: np.ndarray, count: int | None = None) -> np.ndarray:
    """The positions of the `count` smallest values, the earlier of equals first."""
    return np.argsort(values, kind="stable")[:count]


@dataclass(frozen=True)
class _MixtureSample:
    """Matrices of unit norm, with weights that sum to one."""

    A: np.ndarray
    weights: np.ndarray
    rng: np.random.Generator
    compiled: bool

    def cost(self, components: list[MixtureComponent]) -> float:
        """The mean cost, with each matrix in its best basis."""
        return float(self.weights @ _costs(components).min(axis=0))

    def seed(
        self, others: list[MixtureComponent], n_bases: int, shrink: int = 1
    ) -> MixtureComponent:
        """A basis for matrices that the others serve badly.

        It aims at a cluster that is `shrink` times smaller than the mean one.
        """
        present = _costs(others).min(axis=0) if others else np.zeros(len(self.A))
        size = math.ceil(len(self.A) / (n_bases * shrink))
        worst_served = _smallest(-present, size * (n_bases - len(others)))
        # Only the core of the cluster is trusted: a half of it, and then two thirds.
        component = self._first(self._alike(worst_served, math.ceil(size / 2)))
        for _ in range(_SEEDING_ROUNDS):
            most_helped = _smallest(component.costs - present, math.ceil(2 * size / 3))
            component = self.improve(component, most_helped, _SEEDING_STEPS)
        return component

    def _alike(self, pool: np.ndarray, size: int) -> np.ndarray:
        """Those of the pool whose rows and columns run most like a random one's."""
        chances = self.weights[pool] / self.weights[pool].sum()
        pick = self.A[self.rng.choice(pool, p=chances)]
        A = self.A[pool]
        likeness = squared_norms(pick.T @ A) + squared_norms(A @ pick.T)
        return pool[_smallest(-likeness, size)]

    def improve(
        self, component: MixtureComponent, members: np.ndarray, steps: int
    ) -> MixtureComponent:
        """Lower the members' cost by a few steps of L-BFGS."""
        if not len(members):
            return component
        # Dividing each by its spread turns the sum of logarithms into a plain sum.
        A = self.A[members] * np.exp(-component.costs[members])[:, None, None]
        weights = self.weights[members]
        problem = _problem(A, weights, Absolute(A[0].size / component.scales, _CORNER))
        run = Run(quasi_newton(problem, (component.U, component.V)))
        run.advance(_IMPROVING_TOL, steps)
        return self._component(run.point, A, weights)

    def alternate(
        self, components: list[MixtureComponent], tol: float, max_rounds: int
    ) -> tuple[list[MixtureComponent], int, float]:
        """The components after some rounds, the rounds made, and the last's gain."""
        mapping = parallel_map if self.A.size > THREADED_MIXTURE_VALUES else map
        cost = self.cost(components)
        gain = math.inf
        rounds = 0
        while gain > tol and rounds < max_rounds:
            labels = _costs(components).argmin(axis=0)
            jobs = [
                (component, np.flatnonzero(labels == label), _ROUND_STEPS)
                for label, component in enumerate(components)
            ]
            improved = list(mapping(lambda job: self.improve(*job), jobs))
            gain = cost - self.cost(improved)
            rounds += 1
            if gain > 0:
                components = improved
                cost -= gain
        return components, rounds, gain

    def without_least_useful(
        self, components: list[MixtureComponent], place: int
    ) -> list[MixtureComponent]:
        """Leave out the basis whose matrices lose least by moving to another.

        With `place` 1 it is the next such basis, and so on.
        """
        costs = _costs(components)
        best, second = np.partition(costs, 1, axis=0)[:2]
        labels = costs.argmin(axis=0)
        losses = np.bincount(labels, self.weights * (second - best), len(components))
        dropped = _smallest(losses)[place % len(components)]
        return components[:dropped] + components[dropped + 1 :]

    def _first(self, members: np.ndarray) -> MixtureComponent:
        """The members' common SVD, refined under −Σc⁴.

        That finds sparse bases, which have no spectrum to show them.
        """
        A = self.A[members]
        weights = self.weights[members] / self.weights[members].max()
        left, right, _ = product_sums(A, np.sqrt(weights), self.compiled)
        problem = _problem(A, weights, Quartic())
        problem = replace(problem, scatter=(left, right), total_weight=weights.sum())
        start = np.linalg.eigh(left).eigenvectors, np.linalg.eigh(right).eigenvectors
        run = Run(polar_steps(problem, start))
        run.advance(_FIRST_TOL, _FIRST_STEPS)
        return self._component(run.point, A, weights)

    def _component(
        self, point: Point, A: np.ndarray, weights: np.ndarray
    ) -> MixtureComponent:
        """These bases, with the scales that the members `A` have in them."""
        U, V = point
        sizes = np.abs(two_sided(U, A, V, compiled=self.compiled))
        scales = np.tensordot(weights / weights.sum(), sizes, 1)
        # A few matrices cannot vouch for a small scale.
        scales += scales.mean() * (_LEAST_SCALE + 1 / len(A))
        scales /= np.exp(np.log(scales).mean())
        costs = np.log(spread_in(U, V, scales, self.A, self.compiled))
        return MixtureComponent(U, V, scales, costs)


def _problem(A: np.ndarray, weights: np.ndarray, penalty: Penalty) -> Problem:
    source = ArraySource(A, "X", A.dtype)
    source.weights = weights
    return Problem(source, penalty, Rotations(A.shape[1:]), top_weight=weights.max())


def _learn(
    sample: _MixtureSample, n_bases: int, tol: float, max_iter: int
) -> tuple[list[MixtureComponent], int, float]:
    """The components, the number of final rounds, and what the last one gained."""
    components: list[MixtureComponent] = []
    for _ in range(n_bases):
        components.append(sample.seed(components, n_bases))
    loose_tol = _TRIAL_LOOSENESS * tol
    components, _, _ = sample.alternate(components, loose_tol, max_iter)
    if n_bases > 1:
        components = _swap_least_useful(sample, components, loose_tol)
    return sample.alternate(components, tol, max_iter)


def _swap_least_useful(
    sample: _MixtureSample, components: list[MixtureComponent], tol: float
) -> list[MixtureComponent]:
    """Move bases to where one is missing, which rounds alone cannot do."""
    n_bases = len(components)
    failures = 0
    for _ in range(n_bases + 2 * _FAILED_SWAPS):
        kept = sample.without_least_useful(components, failures // 2)
        seed = sample.seed(kept, n_bases, shrink=1 + failures)
        trial, _, _ = sample.alternate([*kept, seed], tol, _TRIAL_ROUNDS)
        if sample.cost(trial) < sample.cost(components) - tol:
            failures = 0
        else:
            failures += 1
        components = min(components, trial, key=sample.cost)
        if failures == _FAILED_SWAPS:
            break
    return components


def _as_mixture(sample: _MixtureSample, components: list[MixtureComponent]) -> Mixture:
    """The most used basis first; in each the largest vectors first, signs settled."""
    labels = _costs(components).argmin(axis=0)
    shares = np.bincount(labels, sample.weights, len(components))
    lefts = []
    rights = []
    all_scales = []
    for index in _smallest(-shares.round(_SHARE_DECIMALS)):
        U, V, scales, _ = components[index]
        rows = _smallest(-(scales**2).sum(axis=1))
        columns = _smallest(-(scales**2).sum(axis=0))
        U, V = with_stable_signs(U[:, rows], V[:, columns])
        lefts.append(U)
        rights.append(V)
        all_scales.append(scales[np.ix_(rows, columns)])
    return Mixture(np.stack(lefts), np.stack(rights), np.stack(all_scales))


def fit_mixture(
    source: Source,
    n_bases: int,
    max_samples: int | str | None = "auto",
    tol: float = 1e-3,
    max_iter: int = 100,
    random_state: Any = 0,
) -> tuple[Mixture, int]:
    """The mixture and the number of final rounds, for `BasisMixture`'s arguments."""
    n_bases = check_count(n_bases, "n_bases", most=source.length)
    rng = check_seed(random_state)
    tol = check_positive(tol, "tol")
    max_iter = check_count(max_iter, "max_iter")
    if max_samples == "auto":
        max_samples = n_bases * _SAMPLES_PER_BASIS
    if max_samples is not None:
        max_samples = check_count(max_samples, "max_samples", least=n_bases)

    A, weights = draw_units(source, max_samples)
    if not len(A):
        raise InputError(
            "the matrices of positive weight are all zero, so they define no basis: "
            "check the data"
        )
    compiled = worth_compiling(MIXTURE_SAVING * n_bases * A.size)
    with settings(device="cpu", single_call=not compiled), single_blas():
        sample = _MixtureSample(A, weights / weights.sum(), rng, compiled)
        components, rounds, gain = _learn(sample, n_bases, tol, max_iter)
    if gain > tol:
        message = (
            f"the mixture still gained {gain:.1e} in round {rounds}, "
            f"and tol is {tol:g}: raise max_iter"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return _as_mixture(sample, components), rounds
