"""Direct optimisation of a common basis."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.options import Rank
from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.driver import Run, Steps, best_run
from commonsvd.basis.refine.finishing import Outcome, finish
from commonsvd.basis.refine.objectives import Objective, check_objective
from commonsvd.basis.refine.penalties import EnergyLost, Quartic
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.reduction import Held, can_hold, hold
from commonsvd.basis.refine.refined_basis import RefinedBasis
from commonsvd.basis.refine.solvers.alternation import alternating_eigenvectors
from commonsvd.basis.refine.solvers.descent import gradient_descent
from commonsvd.basis.refine.solvers.jacobi import jacobi_sweeps
from commonsvd.basis.refine.solvers.polar import polar_steps
from commonsvd.basis.refine.solvers.quasi_newton import quasi_newton
from commonsvd.basis.refine.solvers.smoothing import sharpening_stages
from commonsvd.basis.refine.starts import first_basis, pose, source_for
from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.checks import (
    check_choice,
    check_count,
    check_positive,
    check_seed,
)
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import CHEAP_STARTS_WORK
from commonsvd.errors import ConvergenceWarning, InputError

_SOLVERS: dict[str, Callable[[Problem, Point], Steps]] = {
    "lbfgs": quasi_newton,
    "polar": polar_steps,
    "alternating": alternating_eigenvectors,
    "gradient": gradient_descent,
}
METHODS = ("auto", "jacobi", *_SOLVERS)
_FAINT_LOSS = 1e-6  # of the energy: the difference of two energies leaves ten digits of such a loss
_CACHED = 160_000  # numbers: sweeps beat polar steps while the set stays in the cache


def refine(
    A: Any,
    start: Any = None,
    *,
    objective: Any = "l4",
    weights: Any = None,
    symmetric: bool = False,
    rank: Rank = None,
    method: str = "auto",
    n_starts: int | str | None = None,
    tol: float | None = None,
    max_iter: int = 5000,
    random_state: Any = 0,
) -> RefinedBasis:
    """Minimise an objective of the coefficients Uᵀ A V over orthogonal U and V.

    The result is never worse than its start.

    Args:
        A: The set, as for `csvd`. It must be readable more than once.
        start: None for the common SVD, "identity", a `Basis`, a pair (U, V), or one matrix for both. A basis's
            centring and whitening are kept. A truncated one is turned within its span, except under "energy".
        objective: "l4" is −Σ w c⁴, "l1" is Σ w |c|, "diagonal" is the energy off the diagonal, and "energy" is minus
            the energy kept at the rank. Or your own: an `Objective`, a pair (f, f′), or f of each coefficient.
        weights: One weight of zero or more for each matrix.
        symmetric: Keep U = V.
        rank: How many vectors of the start to keep, as for `csvd`.
        method: "auto" picks among "lbfgs", "polar" (for "l4"), "jacobi" (for "l4" and "diagonal") and "alternating"
            (for "energy"). "gradient" is the paper's gradient descent.
        n_starts: How many starts to try; all but the first are random. "auto" gives a small problem up to 24.
            That is the default without a start, and a given start runs alone.
        tol: Stop when about this share of the objective is left to gain. By default 1e-10, or 1e-5 for "l1".
        max_iter: The most iterations. Reaching it gives a `ConvergenceWarning`.
        random_state: The seed of the random starts.

    Example:
        >>> import commonsvd as cs, numpy as np
        >>> basis = cs.refine([[[1.0, 1.0], [1.0, 1.0]], [[1.0, -1.0], [-1.0, 1.0]]])
        >>> round(basis.objective, 6), basis.converged
        (-32.0, True)
    """
    source = source_for(A, start, symmetric).weighted(weights)
    search = Search(
        method,
        1 if n_starts is None and start is not None else n_starts,
        tol,
        max_iter,
        random_state,
    )
    objective = check_objective(objective)
    source.require_repeatable("Refinement")
    with quiet_blas(max(source.item_shape)):
        return search.run(
            source, first_basis(source, start, rank, symmetric), objective, symmetric
        )


@dataclass(frozen=True)
class Search:
    """How to look for the optimum. The fields are `refine`'s arguments."""

    method: str
    n_starts: Any
    tol: float | None
    max_iter: int
    random_state: Any

    def __post_init__(self) -> None:
        check_choice(self.method, "method", METHODS)
        check_count(self.max_iter, "max_iter")
        check_count(1 if self.n_starts in (None, "auto") else self.n_starts, "n_starts")
        check_positive(1 if self.tol is None else self.tol, "tol")

    def run(
        self, source: Source, first: Basis, objective: str | Objective, symmetric: bool
    ) -> RefinedBasis:
        problem, point, spans = pose(source, first, objective, symmetric)
        method = _method(problem, self.method)
        tol = self.tol or max(problem.penalty.tol, problem.eps**1.4)
        held = hold(problem, point) if method == "jacobi" else None
        run = self._best(problem, point, method, tol, held)
        status = (
            "converged" if run.gain <= tol else "stalled" if run.stalled else "max_iter"
        )
        if status != "converged":
            warnings.warn(_unfinished(run, tol), ConvergenceWarning, stacklevel=3)
        return finish(Outcome(problem, held, run, method, status), source, first, spans)

    def _best(
        self,
        problem: Problem,
        point: Point,
        method: str,
        tol: float,
        held: Held | None = None,
    ) -> Run:
        count = self.n_starts
        if count in (None, "auto"):
            count = _usual_starts(problem, method)
        rng, starts = check_seed(self.random_state), [point]
        if count > 2 and method == "lbfgs" and problem.penalty.name == "l1":
            quartic = problem.with_penalty(
                Quartic()
            )  # it is quick to search widely, and its optima are sparse too
            starts.append(
                Search("auto", None, None, 100, rng)
                ._best(quartic, point, _method(quartic, "auto"), 1e-4)
                .point
            )
        if count > 1:
            starts += problem.rotations.random(rng, count - len(starts), beside=point)
        if method == "jacobi":
            solver: Any = partial(jacobi_sweeps, problem, held or hold(problem, point))
        else:
            sharpened = method == "lbfgs" and problem.penalty.name == "l1"
            solver = partial(
                sharpening_stages if sharpened else _SOLVERS[method], problem
            )
        return best_run(map(solver, starts), tol, self.max_iter, 8 * problem.eps)


def _usual_starts(problem: Problem, method: str) -> int:
    side = max(problem.rotations.shape)
    wanted = min(6, side)
    if method == "jacobi" and problem.penalty.name == "l4":
        wanted = min(
            24, 4 * side
        )  # −c⁴ has far more local minima than the others, and a start by sweeps costs little
    elif problem.penalty.degree is None:
        wanted = max(
            4, wanted
        )  # the user's objective may depend on the signs of both determinants
    return max(1, min(wanted, int(CHEAP_STARTS_WORK / problem.work)))


def _method(problem: Problem, asked: str) -> str:
    """The solver. It depends on the problem alone, so that every back end takes the same path."""
    name = problem.penalty.name
    suitable = ["jacobi"] * can_hold(problem) + ["polar"] * (name == "l4")
    suitable += ["alternating"] * (
        name == "energy" and not problem.rotations.symmetric
    ) + ["lbfgs", "gradient"]
    if asked == "auto":
        if suitable[0] == "alternating" and _loses_little(problem):
            return "lbfgs"
        return (
            "polar"
            if name == "l4"
            and problem.count * math.prod(problem.rotations.shape) > _CACHED
            else suitable[0]
        )
    if asked not in suitable:
        raise InputError(
            f"method {asked!r} does not suit this objective and set: choose one of {', '.join(suitable)}"
        )
    return asked


def _loses_little(problem: Problem) -> bool:
    """Whether the energy beyond the rank is too faint for eigenvalues, which only know the energy kept."""
    assert isinstance(problem.penalty, EnergyLost)
    sides = zip(problem.side_scatter, problem.penalty.rank, strict=True)
    lost = max(np.linalg.eigvalsh(scatter)[:-rank].sum() for scatter, rank in sides)
    return bool(lost < _FAINT_LOSS * problem.energy)


def _unfinished(run: Run, tol: float) -> str:
    where = f"after {len(run.history) - 1} iterations"
    if run.stalled:
        remedy = "smooth its corners, or test it with check_gradient"
        return f"no step along the gradient lowered the objective {where}, and tol is {tol:g}: {remedy}"
    last = (run.history[-2] - run.history[-1]) / (abs(run.history[-1]) or 1)
    return f"not converged {where}: the last gained {last:.1e} of the objective, and tol is {tol:g}. Raise max_iter"
