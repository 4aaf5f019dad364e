"""The choice of a solver and of its starts, and the run from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias, get_args

import numpy as np

from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import CountOption
from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.driver import Steps, best_run
from commonsvd.basis.refine.finishing import Outcome, finish
from commonsvd.basis.refine.objectives import (
    Objective,
)
from commonsvd.basis.refine.penalties import EnergyLost, Quartic
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.reduction import HeldSet, can_hold, hold
from commonsvd.basis.refine.refined_basis import RefinedBasis
from commonsvd.basis.refine.solvers.alternation import alternating_eigenvectors
from commonsvd.basis.refine.solvers.descent import gradient_descent
from commonsvd.basis.refine.solvers.jacobi import jacobi_sweeps
from commonsvd.basis.refine.solvers.polar import polar_steps
from commonsvd.basis.refine.solvers.quasi_newton import quasi_newton
from commonsvd.basis.refine.solvers.smoothing import sharpening_stages
from commonsvd.basis.refine.starts import pose
from commonsvd.engine.checks import (
    check_choice,
    check_count,
    check_positive,
    check_seed,
)
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import CHEAP_STARTS_WORK, JACOBI_CACHED_VALUES
from commonsvd.errors import InputError
from commonsvd.types import RandomState

Method: TypeAlias = Literal[
    "auto", "jacobi", "lbfgs", "polar", "alternating", "subspace", "gradient"
]
METHODS = get_args(Method)

# The solvers that need nothing but the problem and a start.
_SOLVERS: dict[str, Callable[[Problem, Point], Steps]] = {
    "lbfgs": quasi_newton,
    "polar": polar_steps,
    "alternating": alternating_eigenvectors,
    "gradient": gradient_descent,
}


# Alternation finds the energy lost as a difference of two energies. If the loss is this
# share of the whole, ten digits of it are left, which the default tolerance needs.
_FAINT_LOSS = 1e-6

# The default tolerance is at least eps to this power. Near a minimum the gain is the
# square of the gradient, so it is known to better than eps. For float32 this is 2e-10.
_TOLERANCE_EXPONENT = 1.4

# Two values of an objective within this many eps of each other count as equal.
_VALUE_ROUNDING = 8

# The most starts that "auto" tries. −Σc⁴ has far more local minima than the other
# objectives, and a start by Jacobi sweeps costs little, so that pair gets more.
_USUAL_STARTS = 6
_QUARTIC_STARTS = 24
_QUARTIC_STARTS_PER_VECTOR = 4

# No rotation changes the sign of det U or det V. The user's objective may depend on
# them, so it needs a start for each of the four pairs of signs.
_SIGN_PAIRS = 4

# A start need only lie in the right basin, so the search that supplies one is rough.
_WARM_START_TOL = 1e-4
_WARM_START_MAX_ITER = 100


@dataclass(frozen=True)
class Search:
    """How to look for the minimum. The fields are `refine`'s arguments."""

    method: str
    n_starts: CountOption
    tol: float | None
    max_iter: int
    random_state: RandomState

    def __post_init__(self) -> None:
        check_choice(self.method, "method", METHODS)
        check_count(self.max_iter, "max_iter")
        if self.n_starts not in (None, "auto"):
            check_count(self.n_starts, "n_starts")
        if self.tol is not None:
            check_positive(self.tol, "tol")

    def run(
        self, source: Source, first: Basis, objective: str | Objective, symmetric: bool
    ) -> RefinedBasis:
        """Minimise the objective on this set, starting from the basis `first`."""
        problem, start, spans = pose(source, first, objective, symmetric)
        outcome = self._minimise(problem, start)
        outcome.run.warn_unless_converged(self._tolerance(problem), stacklevel=3)
        return finish(outcome, source, first, spans)

    def _minimise(self, problem: Problem, start: Point) -> Outcome:
        """Run the solver from `start` and from any further starts; keep the best."""
        method = _choose_method(problem, self.method)
        tol = self._tolerance(problem)

        # Jacobi sweeps work on a copy of the set in memory, which all starts share.
        held = None
        if method == "jacobi":
            held = hold(problem, start)

        solver = _solver(problem, method, held)
        starts = self._starting_points(problem, method, start)
        noise = _VALUE_ROUNDING * problem.eps
        run = best_run(map(solver, starts), tol, self.max_iter, noise)
        return Outcome(problem, held, run, method, run.status(tol))

    def _tolerance(self, problem: Problem) -> float:
        """The user's; or else the objective's own, as far as the precision allows."""
        if self.tol is not None:
            return self.tol
        return max(problem.penalty.tol, problem.eps**_TOLERANCE_EXPONENT)

    def _starting_points(
        self, problem: Problem, method: str, first: Point
    ) -> list[Point]:
        """`first`, then a warm start where one helps, and random ones for the rest."""
        count = self.n_starts
        if count is None or count == "auto":
            count = _default_start_count(problem, method)
        rng = check_seed(self.random_state)

        starts = [first]
        if count > 2 and _needs_smoothing(problem, method):
            starts.append(_quartic_warm_start(problem, first, rng))
        if count > len(starts):
            starts += problem.rotations.random(rng, count - len(starts), beside=first)
        return starts


# ---- The solver


def _choose_method(problem: Problem, asked: str) -> str:
    """The name of the solver.

    It depends on the problem alone, so that every back end takes the same path.
    """
    suitable = _suitable_methods(problem)
    if asked in suitable:
        return asked
    if asked != "auto":
        raise InputError(
            f"method {asked!r} does not suit this objective and set: "
            f"choose one of {', '.join(suitable)}"
        )

    # The most specialised solver is the best, with two exceptions.
    preferred = suitable[0]
    if preferred == "alternating" and _loses_little_energy(problem):
        return "lbfgs"
    set_size = problem.count * math.prod(problem.rotations.shape)
    if problem.penalty.name == "l4" and set_size > JACOBI_CACHED_VALUES:
        return "polar"
    return preferred


def _suitable_methods(problem: Problem) -> list[str]:
    """The solvers that can take this problem, the most specialised first."""
    methods = []
    if can_hold(problem):
        methods.append("jacobi")
    if problem.penalty.name == "l4":
        methods.append("polar")
    if problem.penalty.name == "energy" and not problem.rotations.symmetric:
        methods.append("alternating")
    return [*methods, "lbfgs", "gradient"]


def _loses_little_energy(problem: Problem) -> bool:
    """Whether the energy beyond the rank is too faint for alternation to measure."""
    assert isinstance(problem.penalty, EnergyLost)
    losses = []
    for scatter, rank in zip(problem.side_scatter, problem.penalty.rank, strict=True):
        ascending = np.linalg.eigvalsh(scatter)
        losses.append(ascending[:-rank].sum())
    return bool(max(losses) < _FAINT_LOSS * problem.energy)


def _needs_smoothing(problem: Problem, method: str) -> bool:
    """L-BFGS needs a smooth objective, and Σ|c| has a corner wherever a c is zero."""
    return method == "lbfgs" and problem.penalty.name == "l1"


def _solver(
    problem: Problem, method: str, held: HeldSet | None
) -> Callable[[Point], Steps]:
    """The function that takes a start, and yields the method's steps from there."""
    if method == "jacobi":
        assert held is not None
        return partial(jacobi_sweeps, problem, held)
    if _needs_smoothing(problem, method):
        return partial(sharpening_stages, problem)
    return partial(_SOLVERS[method], problem)


# ---- Further starts


def _default_start_count(problem: Problem, method: str) -> int:
    """As many starts as the objective calls for, while their cost goes unnoticed."""
    side = max(problem.rotations.shape)
    wanted = min(_USUAL_STARTS, side)
    if problem.penalty.name == "l4" and method == "jacobi":
        wanted = min(_QUARTIC_STARTS, _QUARTIC_STARTS_PER_VECTOR * side)
    elif problem.penalty.name == "own":
        wanted = max(_SIGN_PAIRS, wanted)

    affordable = int(CHEAP_STARTS_WORK / problem.work)
    return max(1, min(wanted, affordable))


def _quartic_warm_start(
    problem: Problem, first: Point, rng: np.random.Generator
) -> Point:
    """A start for Σ|c|: a minimum of −Σc⁴, which is sparse too and quick to find."""
    search = Search(
        method="auto",
        n_starts="auto",
        tol=_WARM_START_TOL,
        max_iter=_WARM_START_MAX_ITER,
        random_state=rng,
    )
    outcome = search._minimise(problem.with_penalty(Quartic()), first)
    return outcome.run.point
