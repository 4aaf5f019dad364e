"""Long steps for −Σc⁴: U becomes U·polar(Σ C (C∘³)ᵀ − shift), and V likewise.

Without the shift this is the iteration of Zhai et al. (arXiv:1906.02435). The shift takes out what Gaussian
coefficients would put on the diagonal, as FastICA does, which about halves the number of passes.
"""

import math
from dataclasses import replace

import numpy as np

from commonsvd.basis.model.rotations import Point, nearest_orthogonal
from commonsvd.basis.refine.driver import Step, Steps
from commonsvd.basis.refine.problem import Evaluation, Problem
from commonsvd.basis.refine.solvers.quasi_newton import quasi_newton
from commonsvd.engine.sources.dense import ArraySource

_MOST_STEPS = 30
_NEAR, _SLOW = (
    1e-4,
    0.25,
)  # near the optimum, L-BFGS takes over unless each step divides the gain by four
_SMALL_ANGLE = 0.1
_ROUGH_GAIN = 2e-9  # single precision finds the way this far; its values are good to about _ROUGH_ERROR
_ROUGH_ERROR = 1e-6
_SINGLE_LEAST_WORK, _ROUGH_SIDE, _ROUGH_BYTES = 1e6, 12, 256 << 20


def _rough(problem: Problem) -> Problem:
    """A copy in single precision, whose passes take half the time, if the set is an array that is worth copying."""
    data = getattr(problem.source, "data", None)
    if (
        type(data) is not np.ndarray
        or not problem.preparation.is_nothing
        or problem.source.on_device
    ):
        return problem
    worth = (
        problem.work > _SINGLE_LEAST_WORK
        and data.shape[2] >= _ROUGH_SIDE
        and data.nbytes <= _ROUGH_BYTES
    )
    if (
        not worth
        or data.dtype != np.float64
        or problem.source.weights is not None
        or abs(problem.exponent) > 60
    ):
        return problem
    return replace(
        problem,
        source=ArraySource(
            data.astype(np.float32), problem.source.name, np.dtype(np.float32)
        ),
    )


def _shifts(problem: Problem, at: Evaluation) -> list[np.ndarray]:
    shifts = []
    for side, sums in enumerate((at.sums.left, at.sums.right)):
        energy = problem.energies(at.point, side)
        gaussian = energy * (
            12
            * energy.min()
            / (problem.total_weight * problem.rotations.shape[1 - side])
        )
        shifts.append(np.minimum(gaussian, -0.85 * sums[0].diagonal()))
    return shifts


def _propose(problem: Problem, at: Evaluation) -> tuple[Point, float]:
    """The next point, and the share of the objective that it should gain."""
    rotations, size, shifts = (
        problem.rotations,
        problem.size_of(at),
        _shifts(problem, at),
    )
    left, right = (
        -sums[0] - np.diag(shift)
        for sums, shift in zip(at.sums[2:], shifts, strict=True)
    )
    angles = -at.gradient / (
        rotations.pair_sums(left.diagonal(), right.diagonal()) + 1e-9 * size
    )
    gain = -float(at.gradient @ angles) / 2 / size
    if (
        np.abs(angles).max(initial=0) < _SMALL_ANGLE
    ):  # the polar factor to first order, without its SVD
        return rotations.move(at.point, angles), gain
    U = at.point[0] @ nearest_orthogonal(left + right if rotations.symmetric else left)
    return (
        U,
        U if rotations.symmetric else at.point[1] @ nearest_orthogonal(right),
    ), gain


def polar_steps(problem: Problem, start: Point) -> Steps:
    """Polar steps while they pay, and L-BFGS from there."""
    at, earlier, rough, used = (
        problem.evaluate(start),
        math.inf,
        _rough(problem),
        problem,
    )
    # An angle with no slope at all is held by a symmetry of the set, perhaps on a saddle, which only curvatures show.
    held = np.abs(at.gradient).min(initial=math.inf) <= 1e-13 * problem.size_of(at)
    for _ in range(_MOST_STEPS):
        point, gain = _propose(problem, at)
        slow = gain < _NEAR and (held or not gain < _SLOW * earlier < math.inf)
        error = 0.0 if used is problem else _ROUGH_ERROR * abs(at.value)
        yield Step(at.point, at.value + error, math.inf if slow or error else gain)
        if slow:
            break
        used = rough if gain > _ROUGH_GAIN else problem
        trial = used.evaluate(point)
        if trial.value > at.value + error + 8 * used.eps * abs(at.value):
            yield Step(at.point, at.value + error)
            break
        at, earlier = trial, gain
    yield from quasi_newton(problem, at.point)
