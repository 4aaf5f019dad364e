"""From a solver's last point to a result: its order, its ties and its history."""

import math
from dataclasses import dataclass, replace

import numpy as np

from commonsvd.basis.csvd.energy import with_energy
from commonsvd.basis.csvd.precision import trusted_count
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.diagnosis import Diagnosis
from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.passes import accumulate
from commonsvd.basis.model.rotations import Point
from commonsvd.basis.model.routes import IN_DOUBLE, describe_route
from commonsvd.basis.model.spectrum import Spectrum, energy_along, with_stable_signs
from commonsvd.basis.refine.driver import Run, Status
from commonsvd.basis.refine.joint_ties import (
    Ties,
    settle_ties,
    tie_diagnosis,
    tied_groups,
    tied_pairs,
)
from commonsvd.basis.refine.penalties import EnergyLost, OffDiagonal
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.reduction import HeldSet
from commonsvd.basis.refine.refined_basis import RefinedBasis
from commonsvd.engine.sources.source import Source
from commonsvd.kernels.arrays import double, real_dtype, to_numpy
from commonsvd.kernels.scaling import in_data_units

# The energy off the diagonal, as a share of all, below which a shortened set or rounded
# vectors may understate it.
_FAINT_REMAINDER = 1e-6


@dataclass(frozen=True)
class Outcome:
    """Where a search ended. `held` is the set as the Jacobi sweeps saw it."""

    problem: Problem
    held: HeldSet | None
    run: Run
    method: str
    status: Status


def finish(
    outcome: Outcome, source: Source, first: Basis, spans: Point | None
) -> RefinedBasis:
    """The result for `source`. `spans` are those that `pose` gave with the problem."""
    problem = outcome.problem
    penalty = problem.penalty
    point = outcome.run.point
    scatter = _scatter_at(problem, point)

    # The user's objective may depend on the order and the signs, so they are kept.
    is_own = penalty.degree is None
    if is_own:
        turns = np.eye(len(point[0])), np.eye(len(point[1]))
    else:
        turns = _largest_first(problem, scatter)
    diagnosis = None
    ties: Ties = ()
    is_joint = isinstance(penalty, OffDiagonal) and problem.rotations.symmetric
    if is_joint and not problem.rotations.unitary:
        eps = _data_rounding(source, first)
        turns, ties, diagnosis = _with_ties(outcome, turns[0], scatter[0], eps)

    U, V = _times(spans, _times(point, turns))
    if not is_own:
        U, V = with_stable_signs(U, V)
    U = source.result(U.copy())
    V = source.result(V.copy())

    log_weight = math.log2(problem.top_weight)
    energy_exponent = 2 * problem.exponent + log_weight
    with np.errstate(over="ignore"):
        left = in_data_units(energy_along(turns[0], scatter[0]), energy_exponent)
        right = in_data_units(energy_along(turns[1], scatter[1]), energy_exponent)
        left_values = source.result(left, real_dtype(source.dtype))
        right_values = source.result(right, real_dtype(source.dtype))
    history = _checked_history(outcome, (to_numpy(U), to_numpy(V)), spans)
    if penalty.degree is not None:
        history = in_data_units(history, penalty.degree * problem.exponent + log_weight)

    found = RefinedBasis(
        U=U,
        V=V,
        left_values=left_values,
        right_values=right_values,
        mean=first.mean,
        whitening=first.whitening,
        diagnosis=diagnosis,
        route=_route(outcome, source),
        objective_name=penalty.name,
        method=outcome.method,
        history=history,
        status=outcome.status,
        ties=ties,
    )
    found = with_energy(source, found)
    return found.with_labels(first.expected.axes).with_labels(source.labels)


def _route(outcome: Outcome, source: Source) -> str:
    problem = outcome.problem
    precision = IN_DOUBLE if problem.source.dtype != source.dtype else None
    if outcome.method == "alternating":  # it has no kernel
        return describe_route(outcome.method, precision, compiled=False)
    compiled = outcome.method == "jacobi" or problem.compiled
    return describe_route(outcome.method, precision, compiled)


def _times(first: Point | None, second: Point) -> Point:
    """The product on each side, where None stands for the identity."""
    if first is None:
        return second
    return first[0] @ second[0], first[1] @ second[1]


def _scatter_at(problem: Problem, point: Point) -> Point:
    """L and R of the coefficients in the bases `point`."""
    U, V = point
    left = U.conj().T @ problem.side_scatter[0] @ U
    right = V.conj().T @ problem.side_scatter[1] @ V
    dtype = problem.source.dtype
    if all(trusted_count(S.diagonal().real, dtype) == len(S) for S in (left, right)):
        return left, right

    # Some vectors are faint. Sum again in these bases, where no large term rounds them.
    source = problem.source.widened()
    sums = accumulate(source, Recipe(), problem.preparation, frame=point)
    factor = problem.energy / sums.trace
    turned = replace(problem, scatter=(sums.left * factor, sums.right * factor))
    return turned.side_scatter


def _largest_first(problem: Problem, scatter: Point) -> Point:
    """Turns that order the vectors by falling energy.

    Vectors that the objective leaves free become principal axes.
    """
    penalty = problem.penalty
    L, R = scatter
    left = np.eye(len(L))
    right = np.eye(len(R))
    if isinstance(penalty, EnergyLost):
        rows, columns = penalty.rank
        return _principal(left[:, :rows], L), _principal(right[:, :columns], R)
    if not isinstance(penalty, OffDiagonal):
        return left[:, _falling(L.diagonal())], right[:, _falling(R.diagonal())]

    # The two vectors of each diagonal entry must move together.
    count = min(problem.rotations.shape)
    order = _falling(L.diagonal()[:count] + R.diagonal()[:count])
    left = np.hstack([left[:, order], _principal(left[:, count:], L)])
    right = np.hstack([right[:, order], _principal(right[:, count:], R)])
    return left, right


def _falling(energies: np.ndarray) -> np.ndarray:
    return np.argsort(-energies.real, kind="stable")


def _principal(span: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """The principal axes of `scatter` within a span."""
    if span.shape[1] <= 1:
        return span
    return span @ Spectrum.of(span.T @ scatter @ span).vectors


def _data_rounding(source: Source, first: Basis) -> float:
    """The relative rounding of the whitened matrices."""
    eps = float(np.finfo(source.dtype).eps)
    if first.whitening is None:
        return eps
    condition = float(np.linalg.cond(first.whitening[0]))
    # It is capped, because a channel's units change the condition and not the rounding.
    return min(eps**0.5, eps * condition**2)


def _with_ties(
    outcome: Outcome, turn: np.ndarray, scatter: np.ndarray, eps: float
) -> tuple[Point, Ties, Diagnosis]:
    """For a joint diagonalisation: the turns with ties settled, and their report."""
    problem = outcome.problem
    last = outcome.run.point[0]
    U = last @ turn
    exact, tied = tied_pairs(problem, outcome.held, U, eps)
    ties = tied_groups(tied)
    if ties:
        turn = last.T @ settle_ties(U, exact)
    shares = energy_along(turn, scatter) / problem.energy
    return (turn, turn), ties, tie_diagnosis(shares, ties, problem.count)


def _checked_history(
    outcome: Outcome, vectors: Point, spans: Point | None
) -> np.ndarray:
    """The history in working units.

    Where the solver's last value may be off, that of `vectors` on the set replaces it.
    """
    problem = outcome.problem
    history = np.array(outcome.run.history)
    if isinstance(problem.penalty, EnergyLost):
        return history - problem.energy  # what is reported is minus the energy kept

    is_diagonal = isinstance(problem.penalty, OffDiagonal)
    is_faint = is_diagonal and history[-1] < _FAINT_REMAINDER * problem.energy
    # On the way, the values of polar steps are only upper bounds.
    is_bound = outcome.method == "polar" and outcome.status != "converged"
    if not (is_faint or is_bound):
        return history

    point = double(vectors[0]), double(vectors[1])
    if spans is not None:
        point = spans[0].conj().T @ point[0], spans[1].conj().T @ point[1]
    precise = replace(problem, source=problem.source.widened())
    history[-1] = precise.evaluate(point).exact
    return np.maximum(history, history[-1])
