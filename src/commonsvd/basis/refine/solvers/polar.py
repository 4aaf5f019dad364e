"""Long steps for −Σc⁴: U becomes U·polar(Σ C (C∘³)ᵀ − shift), and V likewise.

Without the shift this is the iteration of Zhai et al. (arXiv:1906.02435). The shift
takes out what Gaussian coefficients would put on the diagonal, as FastICA does, which
about halves the number of passes.
"""

import math
from dataclasses import replace

import numpy as np

from commonsvd.basis.model.rotations import Point, nearest_orthogonal
from commonsvd.basis.refine.driver import Step, Steps
from commonsvd.basis.refine.problem import Evaluation, Problem
from commonsvd.basis.refine.solvers.quasi_newton import quasi_newton
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.resident import host_array
from commonsvd.engine.thresholds import (
    SINGLE_COPY_LEAST_SIDE,
    SINGLE_COPY_LEAST_WORK,
    SINGLE_COPY_MOST_BYTES,
)

# L-BFGS takes over after so many steps; or near the optimum, unless each step divides
# the gain by four.
_MOST_STEPS = 30
_NEAR_GAIN = 1e-4
_SLOW_RATE = 0.25

_SMALL_ANGLE = 0.1  # below it, the polar factor's first order serves and needs no SVD
_GAUSSIAN_MOMENT = 12  # the derivative's 4 times a Gaussian's fourth moment, 3
_COMPLEX_GAUSSIAN_MOMENT = 8  # that moment is 2 in the plane
_MOST_SHIFT = 0.85  # of a diagonal entry, which must stay positive
_LEAST_CURVATURE = 1e-9  # of the objective, so that a flat pair is no division by zero
_NO_SLOPE = 1e-13  # of the objective: a slope that is only rounding
_VALUE_ROUNDING = 8  # eps, by which a value may rise and still count as level

# Single precision finds the way down to this gain. Its values are good to this share.
_SINGLE_LEAST_GAIN = 2e-9
_SINGLE_ERROR = 1e-6

# The squares of a copy's entries must lie within float32's range.
_SINGLE_MOST_EXPONENT = 60


def _in_single(problem: Problem) -> Problem:
    """A copy in float32, whose passes take half the time, if it is worth making."""
    source = problem.source
    data = host_array(source)
    if data is None or data.dtype != np.float64:
        return problem
    if source.weights is not None or not problem.preparation.is_nothing:
        return problem
    if problem.work <= SINGLE_COPY_LEAST_WORK or data.shape[2] < SINGLE_COPY_LEAST_SIDE:
        return problem
    if data.nbytes > SINGLE_COPY_MOST_BYTES:
        return problem
    if abs(problem.exponent) > _SINGLE_MOST_EXPONENT:
        return problem
    single = ArraySource(data.astype(np.float32), source.name, np.dtype(np.float32))
    return replace(problem, source=single)


def _shifted_sum(problem: Problem, at: Evaluation, side: int) -> np.ndarray:
    """The matrix whose polar factor turns this side."""
    sums = at.sums.right if side else at.sums.left
    energy = problem.energies(at.point, side)
    terms = problem.total_weight * problem.rotations.shape[1 - side]
    moment = _COMPLEX_GAUSSIAN_MOMENT if problem.rotations.unitary else _GAUSSIAN_MOMENT
    gaussian = energy * (moment * energy.min() / terms)
    shift = np.minimum(gaussian, -_MOST_SHIFT * sums[0].diagonal().real)
    return -sums[0] - np.diag(shift)


def _propose(problem: Problem, at: Evaluation) -> tuple[Point, float]:
    """The next point, and the share of the objective that it should gain."""
    rotations = problem.rotations
    size = problem.size_of(at)
    left = _shifted_sum(problem, at, 0)
    right = _shifted_sum(problem, at, 1)

    curvatures = rotations.pair_sums(left.diagonal().real, right.diagonal().real)
    angles = -at.gradient / (curvatures + _LEAST_CURVATURE * size)
    gain = -float(at.gradient @ angles) / 2 / size
    if np.abs(angles).max(initial=0) < _SMALL_ANGLE:
        return rotations.move(at.point, angles), gain

    U, V = at.point
    if rotations.symmetric:
        U = U @ nearest_orthogonal(left + right)
        return (U, U), gain
    return (U @ nearest_orthogonal(left), V @ nearest_orthogonal(right)), gain


def polar_steps(problem: Problem, start: Point) -> Steps:
    """Polar steps while they pay, and L-BFGS from there."""
    at = problem.evaluate(start)
    single = _in_single(problem)
    evaluator = problem  # the one of the two that gave `at`
    earlier_gain = math.inf

    # An angle with no slope at all is held by a symmetry of the set, perhaps on a
    # saddle, which only L-BFGS's curvatures show.
    least_slope = np.abs(at.gradient).min(initial=math.inf)
    may_be_saddle = least_slope <= _NO_SLOPE * problem.size_of(at)

    for _ in range(_MOST_STEPS):
        point, gain = _propose(problem, at)
        is_fast = gain < _SLOW_RATE * earlier_gain < math.inf
        hand_over = gain < _NEAR_GAIN and (may_be_saddle or not is_fast)

        # A value from float32 is reported as an upper bound, and cannot end the run.
        error = 0.0 if evaluator is problem else _SINGLE_ERROR * abs(at.value)
        bound = at.value + error
        yield Step(at.point, bound, math.inf if hand_over or error else gain)
        if hand_over:
            break

        evaluator = single if gain > _SINGLE_LEAST_GAIN else problem
        trial = evaluator.evaluate(point)
        if trial.value > bound + _VALUE_ROUNDING * evaluator.eps * abs(at.value):
            yield Step(at.point, bound)
            break
        at = trial
        earlier_gain = gain
    yield from quasi_newton(problem, at.point)
