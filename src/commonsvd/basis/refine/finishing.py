"""From a solver's last point to a result: its order, its ties, and an objective that is checked on the whole set."""

import math
from dataclasses import dataclass, replace

import numpy as np

from commonsvd.basis.csvd.energy import with_energy
from commonsvd.basis.csvd.precision import trusted_count
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.diagnosis import Diagnosis, SideDiagnosis
from commonsvd.basis.model.means import in_double
from commonsvd.basis.model.options import Recipe
from commonsvd.basis.model.passes import accumulate
from commonsvd.basis.model.rotations import Point
from commonsvd.basis.model.spectrum import Spectrum, energy_along, with_stable_signs
from commonsvd.basis.refine.driver import Run
from commonsvd.basis.refine.joint_ties import settle_ties, tied_pairs
from commonsvd.basis.refine.penalties import EnergyLost, OffDiagonal
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.reduction import Held
from commonsvd.basis.refine.refined_basis import RefinedBasis
from commonsvd.engine.sources.source import Source
from commonsvd.kernels.arrays import to_numpy
from commonsvd.kernels.scaling import in_data_units

# The energy off the diagonal, as a share of all, below which a shortened set or rounded vectors may understate it.
_FAINT_REMAINDER = 1e-6


@dataclass(frozen=True)
class Outcome:
    """Where a search ended. `held` is the set as the Jacobi sweeps saw it."""

    problem: Problem
    held: Held | None
    run: Run
    method: str
    status: str


def finish(
    outcome: Outcome, source: Source, first: Basis, spans: Point | None
) -> RefinedBasis:
    """The result for `source`. `spans` turn the problem's points into bases of the set, as `pose` gave them."""
    problem, point = outcome.problem, outcome.run.point
    penalty, log_weight = problem.penalty, math.log2(problem.top_weight)
    own = (
        penalty.degree is None
    )  # then the order and the signs may matter, so they are left alone
    scatter = _scatter_at(problem, point)
    turns = (
        (np.eye(len(point[0])), np.eye(len(point[1])))
        if own
        else _largest_first(problem, scatter)
    )
    diagnosis = None
    if isinstance(penalty, OffDiagonal) and problem.rotations.symmetric:
        turns, diagnosis = _with_ties(
            outcome, turns[0], scatter[0], _data_rounding(source, first)
        )
    U, V = _times(spans, _times(point, turns))
    U, V = (U, V) if own else with_stable_signs(U, V)
    U, V = source.result(U.copy()), source.result(V.copy())
    with np.errstate(over="ignore"):
        energies = map(energy_along, turns, scatter)
        left, right = (
            source.result(in_data_units(side, 2 * problem.exponent + log_weight))
            for side in energies
        )
    history = _checked_history(outcome, (to_numpy(U), to_numpy(V)), spans)
    if penalty.degree is not None:
        history = in_data_units(history, penalty.degree * problem.exponent + log_weight)
    found = RefinedBasis(
        U=U,
        V=V,
        left_values=left,
        right_values=right,
        mean=first.mean,
        whitening=first.whitening,
        diagnosis=diagnosis,
        objective_name=penalty.name,
        method=outcome.method,
        history=history,
        status=outcome.status,
    )
    return (
        with_energy(source, found)
        .with_labels(first.expected.axes)
        .with_labels(source.labels)
    )


def _times(first: Point | None, second: Point) -> Point:
    return second if first is None else (first[0] @ second[0], first[1] @ second[1])


def _scatter_at(problem: Problem, point: Point) -> Point:
    """L and R of the coefficients. If some vectors are faint they are summed again, where no large term rounds them."""
    left, right = (
        vectors.T @ side @ vectors
        for vectors, side in zip(point, problem.side_scatter, strict=True)
    )
    if all(
        trusted_count(side.diagonal(), problem.source.dtype) == len(side)
        for side in (left, right)
    ):
        return left, right
    sums = accumulate(
        in_double(problem.source), Recipe(), problem.preparation, frame=point
    )
    factor = problem.energy / sums.trace
    return replace(
        problem, scatter=(sums.left * factor, sums.right * factor)
    ).side_scatter


def _largest_first(problem: Problem, scatter: Point) -> Point:
    """Turns that order the vectors by falling energy. Those that the objective leaves free become principal axes."""
    penalty = problem.penalty
    left, right = (np.eye(len(side)) for side in scatter)
    if isinstance(penalty, EnergyLost):
        rows, columns = penalty.rank
        return _principal(left[:, :rows], scatter[0]), _principal(
            right[:, :columns], scatter[1]
        )
    energies = [side.diagonal() for side in scatter]
    if not isinstance(penalty, OffDiagonal):
        return left[:, _falling(energies[0])], right[:, _falling(energies[1])]
    count = min(problem.rotations.shape)
    order = _falling(energies[0][:count] + energies[1][:count])
    return (
        np.hstack([left[:, order], _principal(left[:, count:], scatter[0])]),
        np.hstack([right[:, order], _principal(right[:, count:], scatter[1])]),
    )


def _falling(energies: np.ndarray) -> np.ndarray:
    return np.argsort(-energies, kind="stable")


def _principal(span: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    return (
        span @ Spectrum.of(span.T @ scatter @ span).vectors
        if span.shape[1] > 1
        else span
    )


def _data_rounding(source: Source, first: Basis) -> float:
    """That of the whitened matrices. It is capped, because a channel's units change the condition and not this."""
    eps = float(np.finfo(source.dtype).eps)
    if first.whitening is None:
        return eps
    return min(eps**0.5, eps * float(np.linalg.cond(first.whitening[0])) ** 2)


def _with_ties(
    outcome: Outcome, turn: np.ndarray, scatter: np.ndarray, eps: float
) -> tuple[Point, Diagnosis]:
    problem, last = outcome.problem, outcome.run.point[0]
    U = last @ turn
    U, ties = settle_ties(U, *tied_pairs(problem, outcome.held, U, eps))
    if ties:
        turn = last.T @ U
    shares = energy_along(turn, scatter) / problem.energy
    side = SideDiagnosis(
        shares, len(shares), ties, ties, len(shares) - int(np.cumprod(shares > 0).sum())
    )
    return (turn, turn), Diagnosis(problem.count, None, side, side, {})


def _checked_history(
    outcome: Outcome, vectors: Point, spans: Point | None
) -> np.ndarray:
    """The history in working units. Where the solver's last value may be off, that of `vectors` on all of the set."""
    problem, history = outcome.problem, np.array(outcome.run.history)
    if isinstance(problem.penalty, EnergyLost):
        return history - problem.energy
    is_faint = (
        isinstance(problem.penalty, OffDiagonal)
        and history[-1] < _FAINT_REMAINDER * problem.energy
    )
    is_rough = (
        outcome.method == "polar" and outcome.status != "converged"
    )  # its values on the way are upper bounds
    if not (is_faint or is_rough):
        return history
    point = vectors[0].astype(np.float64), vectors[1].astype(np.float64)
    if spans is not None:
        point = spans[0].T @ point[0], spans[1].T @ point[1]
    history[-1] = (
        replace(problem, source=in_double(problem.source)).evaluate(point).exact
    )
    return np.maximum(history, history[-1])
