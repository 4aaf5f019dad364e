"""Jacobi rotations, for off-diagonal energy and for −Σc⁴ on small sets.

A step is one sweep over all pairs of vectors. When convergence turns linear, each angle
is lengthened by a factor, as in successive over-relaxation.
"""

import math
from typing import Any

import numpy as np

from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.driver import Step, Steps
from commonsvd.basis.refine.penalties import Quartic
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.reduction import HeldSet

_MOST_RELAXATION = 1.7  # well short of 2, where a rotation would gain nothing

# Two successive gains show the rate of convergence only once they are this small.
_SMALL_GAIN = 1e-2
_SMALL_EARLIER_GAIN = 1e-1

# What is left to gain is a geometric series. Its ratio is taken generously, because
# convergence slows; and at most a half, so the series is at most the last gain.
_RATE_MARGIN = 4
_MOST_RATE = 0.5


def _side_by_side(C: np.ndarray) -> np.ndarray:
    """The stack with the matrices along the SIMD lanes, padded with zero matrices."""
    from commonsvd.kernels.cpu.vector.lanes import allocate, lane_count

    count, n, m = C.shape
    groups = math.ceil(count / lane_count(C.dtype))
    stack = allocate((n, m, groups), C.dtype)
    flat = stack.reshape(n, m, -1)
    flat[:, :, :count] = C.transpose(1, 2, 0)
    flat[:, :, count:] = 0
    return stack


def _sweep_kernel(problem: Problem) -> Any:
    from commonsvd.kernels.cpu.vector import sweeps

    if isinstance(problem.penalty, Quartic):
        return sweeps.quartic_sweep
    if problem.rotations.symmetric:
        return sweeps.symmetric_sweep
    return sweeps.two_sided_sweep


def _next_relaxation(relaxation: float, rate: float) -> float:
    """Young's factor, from the rate at which errors fell under the present one."""
    if not relaxation - 1 < rate < 1:
        return relaxation
    plain_rate = (rate + relaxation - 1) ** 2 / (rate * relaxation**2)
    return min(_MOST_RELAXATION, 2 / (1 + math.sqrt(max(0.0, 1 - plain_rate))))


def _remaining_gain(gain: float, earlier_gain: float) -> float:
    """What all further sweeps should gain, from what the last two did."""
    rate = _MOST_RATE
    if earlier_gain < _SMALL_GAIN:
        rate = min(_MOST_RATE, _RATE_MARGIN * gain / earlier_gain)
    return gain * rate / (1 - rate)


def jacobi_sweeps(problem: Problem, held: HeldSet, start: Point) -> Steps:
    """No sweep goes uphill, so the points that it yields share the arrays it turns."""
    C = held.matrices
    if start is not held.frame:
        C = (start[0].T @ held.frame[0]) @ C @ (held.frame[1].T @ start[1])
    left = start[0].T.copy()
    right = left if problem.rotations.symmetric else start[1].T.copy()
    point = left.T, right.T

    # The kernels turn their arguments in place, and want the longer side first.
    sweep = _sweep_kernel(problem)
    if len(left) >= len(right):
        arguments = _side_by_side(C), left, right
    else:
        arguments = _side_by_side(C.mT), right, left

    # The energy of the entries' own rounding, and never zero, as it is a divisor.
    floor = 1e-16 * problem.rounding + 1e-300
    noise = 100 * floor
    value = sweep(*arguments, 0.0)  # a factor of zero turns nothing
    yield Step(start, value + held.constant)

    relaxation = 1.0
    earlier_gain = math.inf
    while True:
        before = value
        value = sweep(*arguments, relaxation)
        gain = max(0.0, before - value - noise) / (abs(value) + floor)
        if 0 < gain < _SMALL_GAIN and earlier_gain < _SMALL_EARLIER_GAIN:
            # A gain is the square of an error.
            relaxation = _next_relaxation(relaxation, math.sqrt(gain / earlier_gain))
        yield Step(point, value + held.constant, _remaining_gain(gain, earlier_gain))
        earlier_gain = gain if gain else math.inf
