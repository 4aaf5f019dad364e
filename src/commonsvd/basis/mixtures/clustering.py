"""Learning a mixture of bases, by turns: assign the matrices, then improve each basis on its own."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from commonsvd.basis.mixtures.mixture import Mixture, spread_in
from commonsvd.basis.mixtures.sampling import draw_units
from commonsvd.basis.model.rotations import Rotations
from commonsvd.basis.model.spectrum import with_stable_signs
from commonsvd.basis.refine.driver import Run
from commonsvd.basis.refine.penalties import Absolute, Quartic
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.solvers.polar import polar_steps
from commonsvd.basis.refine.solvers.quasi_newton import quasi_newton
from commonsvd.engine.blas import single_blas
from commonsvd.engine.checks import check_count, check_positive, check_seed
from commonsvd.engine.settings import settings, worth_compiling
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.source import Source
from commonsvd.engine.threads import parallel_map
from commonsvd.engine.thresholds import MIXTURE_SAVING, THREADED_MIXTURE_VALUES
from commonsvd.errors import ConvergenceWarning, InputError
from commonsvd.kernels.products import product_sums, squared_norms, two_sided

_SAMPLES_PER_BASIS = 1000
_CORNER = 0.5  # of |x|, in units of each coefficient's scale
_LEAST_SCALE = 0.25  # of the mean, so that exact zeros do not outweigh everything else
_SEEDING_ROUNDS = 3
_TRIAL_ROUNDS = 3
_FAILED_SWAPS = 4


class Part(NamedTuple):
    """One basis, and for every matrix of the sample the logarithm of its spread there."""

    U: np.ndarray
    V: np.ndarray
    scales: np.ndarray
    costs: np.ndarray


def _costs(parts: list[Part]) -> np.ndarray:
    return np.stack([part.costs for part in parts])


@dataclass(frozen=True)
class _Sample:
    """Matrices of unit norm, with weights that sum to one."""

    A: np.ndarray
    weights: np.ndarray
    rng: np.random.Generator
    compiled: bool

    def cost(self, parts: list[Part]) -> float:
        return float(self.weights @ _costs(parts).min(axis=0))

    def seed(self, others: list[Part], count: int, smaller: int = 1) -> Part:
        """A basis for matrices that the others serve badly, in a cluster `smaller` times smaller than the mean."""
        present = _costs(others).min(axis=0) if others else np.zeros(len(self.A))
        size = -(-len(self.A) // (count * smaller))
        pool = np.argsort(-present, kind="stable")[: size * (count - len(others))]
        part = self._first(self._alike(pool, -(-size // 2)))
        for _ in range(_SEEDING_ROUNDS):
            part = self.improve(
                part,
                np.argsort(part.costs - present, kind="stable")[: -(-2 * size // 3)],
                3,
            )
        return part

    def _alike(self, pool: np.ndarray, size: int) -> np.ndarray:
        """Those of the pool whose rows and columns run most nearly as a random one's do."""
        pick, A = (
            self.A[
                self.rng.choice(pool, p=self.weights[pool] / self.weights[pool].sum())
            ],
            self.A[pool],
        )
        likeness = squared_norms(pick.T @ A) + squared_norms(A @ pick.T)
        return pool[np.argsort(-likeness, kind="stable")[:size]]

    def improve(self, part: Part, members: np.ndarray, steps: int) -> Part:
        """Lower the members' cost. Dividing each by its spread turns the sum of logarithms into a plain sum."""
        if not len(members):
            return part
        A, weights = (
            self.A[members] * np.exp(-part.costs[members])[:, None, None],
            self.weights[members],
        )
        problem = _problem(A, weights, Absolute(A[0].size / part.scales, _CORNER))
        return self._part(
            Run(quasi_newton(problem, part[:2])).advance(1e-6, steps).point, A, weights
        )

    def by_turns(
        self, parts: list[Part], tol: float, most: int
    ) -> tuple[list[Part], int, float]:
        """The parts after at most `most` rounds, the rounds made, and what the last one gained."""
        cost, gain, rounds = self.cost(parts), np.inf, 0
        run = parallel_map if self.A.size > THREADED_MIXTURE_VALUES else map
        while gain > tol and rounds < most:
            labels = _costs(parts).argmin(axis=0)
            jobs = [
                (part, np.flatnonzero(labels == label), 2)
                for label, part in enumerate(parts)
            ]
            improved = list(run(lambda job: self.improve(*job), jobs))
            gain, rounds = cost - self.cost(improved), rounds + 1
            if gain > 0:
                parts, cost = improved, cost - gain
        return parts, rounds, gain

    def without_least_useful(self, parts: list[Part], place: int) -> list[Part]:
        """Leave out the basis whose matrices lose least by moving, such as one that has none; or the next such."""
        costs = _costs(parts)
        best, second = np.partition(costs, 1, axis=0)[:2]
        losses = np.bincount(
            costs.argmin(axis=0), self.weights * (second - best), len(parts)
        )
        dropped = np.argsort(losses, kind="stable")[place % len(parts)]
        return [part for index, part in enumerate(parts) if index != dropped]

    def _first(self, members: np.ndarray) -> Part:
        """The common SVD, refined under −c⁴: that finds sparse bases, which have no spectrum to show them."""
        A, weights = (
            self.A[members],
            self.weights[members] / self.weights[members].max(),
        )
        left, right, _ = product_sums(A, np.sqrt(weights), self.compiled)
        problem = replace(
            _problem(A, weights, Quartic()),
            scatter=(left, right),
            total_weight=weights.sum(),
        )
        start = np.linalg.eigh(left)[1], np.linalg.eigh(right)[1]
        return self._part(
            Run(polar_steps(problem, start)).advance(1e-4, 20).point, A, weights
        )

    def _part(self, point: Any, A: np.ndarray, weights: np.ndarray) -> Part:
        scales = np.tensordot(
            weights / weights.sum(),
            np.abs(two_sided(point[0], A, point[1], None, self.compiled)),
            1,
        )
        scales += scales.mean() * (
            _LEAST_SCALE + 1 / len(A)
        )  # a few matrices cannot vouch for a small scale
        scales /= np.exp(np.log(scales).mean())
        return Part(
            point[0],
            point[1],
            scales,
            np.log(spread_in(point[0], point[1], scales, self.A, self.compiled)),
        )


def _problem(A: np.ndarray, weights: np.ndarray, penalty: Any) -> Problem:
    source = ArraySource(A, "X", A.dtype)
    source.weights = weights
    return Problem(source, penalty, Rotations(A.shape[1:]), top_weight=weights.max())


def _learn(
    sample: _Sample, count: int, tol: float, max_iter: int
) -> tuple[list[Part], int, float]:
    parts: list[Part] = []
    for _ in range(count):
        parts.append(sample.seed(parts, count))
    parts, failures = sample.by_turns(parts, 10 * tol, max_iter)[0], 0
    for _ in range(
        count + 2 * _FAILED_SWAPS if count > 1 else 0
    ):  # turns alone cannot move a basis to where one is missing
        kept = sample.without_least_useful(parts, failures // 2)
        trial = sample.by_turns(
            [*kept, sample.seed(kept, count, 1 + failures)], 10 * tol, _TRIAL_ROUNDS
        )[0]
        failures = (
            0 if sample.cost(trial) < sample.cost(parts) - 10 * tol else failures + 1
        )
        parts = min(parts, trial, key=sample.cost)
        if failures == _FAILED_SWAPS:
            break
    return sample.by_turns(parts, tol, max_iter)


def _tidy(sample: _Sample, parts: list[Part]) -> Mixture:
    """The most used basis first, and in each the largest vectors first, with settled signs."""
    shares = np.bincount(_costs(parts).argmin(axis=0), sample.weights, len(parts))
    bases = []
    for U, V, scales, _ in (
        parts[index] for index in np.argsort(-shares.round(12), kind="stable")
    ):
        rows, columns = (
            np.argsort(-(scales**2).sum(axis), kind="stable") for axis in (1, 0)
        )
        bases.append(
            (
                *with_stable_signs(U[:, rows], V[:, columns]),
                scales[np.ix_(rows, columns)],
            )
        )
    return Mixture(*map(np.stack, zip(*bases, strict=True)))


def fit_mixture(
    source: Source,
    n_bases: int,
    max_samples: int | str | None = "auto",
    tol: float = 1e-3,
    max_iter: int = 100,
    random_state: Any = 0,
) -> tuple[Mixture, int]:
    """The mixture and the number of final rounds. The arguments are those of `BasisMixture`."""
    count, rng = (
        check_count(n_bases, "n_bases", most=source.length),
        check_seed(random_state),
    )
    tol, max_iter = check_positive(tol, "tol"), check_count(max_iter, "max_iter")
    if max_samples is not None:
        max_samples = (
            count * _SAMPLES_PER_BASIS if max_samples == "auto" else max_samples
        )
        max_samples = check_count(max_samples, "max_samples", least=count)
    A, weights = draw_units(source, max_samples)
    if not len(A):
        raise InputError(
            "the matrices of positive weight are all zero, so they define no basis: check the data"
        )
    compiled = worth_compiling(MIXTURE_SAVING * count * A.size)
    with settings(device="cpu", single_call=not compiled), single_blas():
        sample = _Sample(A, weights / weights.sum(), rng, compiled)
        parts, rounds, gain = _learn(sample, count, tol, max_iter)
    if gain > tol:
        message = f"the mixture still gained {gain:.1e} in round {rounds}, and tol is {tol:g}: raise max_iter"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return _tidy(sample, parts), rounds
