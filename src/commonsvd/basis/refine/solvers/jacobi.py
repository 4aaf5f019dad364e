"""Jacobi rotations, for off-diagonal energy and for −Σc⁴ on small sets. A step is one sweep over all pairs."""

import math
from typing import Any

import numpy as np

from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.driver import Step, Steps
from commonsvd.basis.refine.penalties import Quartic
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.reduction import HeldSet

_MOST_BOOST = 1.7


def _side_by_side(C: np.ndarray) -> np.ndarray:
    from commonsvd.kernels.cpu.vector.lanes import allocate, lane_count

    count, n, m = C.shape
    stack = allocate((n, m, -(-count // lane_count(C.dtype))), C.dtype)
    flat = stack.reshape(n, m, -1)
    flat[:, :, :count], flat[:, :, count:] = C.transpose(1, 2, 0), 0
    return stack


def _sweep(problem: Problem) -> Any:
    from commonsvd.kernels.cpu.vector import sweeps

    if isinstance(problem.penalty, Quartic):
        return sweeps.quartic_sweep
    return (
        sweeps.symmetric_sweep
        if problem.rotations.symmetric
        else sweeps.two_sided_sweep
    )


def _boosted(boost: float, rate: float) -> float:
    """Young's over-relaxation factor, from the rate at which errors fell under the present one."""
    if not boost - 1 < rate < 1:
        return boost
    plain = (rate + boost - 1) ** 2 / (rate * boost**2)
    return min(_MOST_BOOST, 2 / (1 + math.sqrt(max(0.0, 1 - plain))))


def jacobi_sweeps(problem: Problem, held: HeldSet, start: Point) -> Steps:
    """No sweep goes uphill, so the points that it yields share the arrays that it turns."""
    C, sweep = held.matrices, _sweep(problem)
    if start is not held.frame:
        C = (start[0].T @ held.frame[0]) @ C @ (held.frame[1].T @ start[1])
    left = start[0].T.copy()
    right = left if problem.rotations.symmetric else start[1].T.copy()
    arguments = (
        (_side_by_side(C), left, right)
        if len(left) >= len(right)
        else (_side_by_side(C.mT), right, left)
    )
    point, floor = (left.T, right.T), 1e-16 * problem.rounding + 1e-300
    value, boost, earlier = sweep(*arguments, 0.0), 1.0, math.inf
    yield Step(start, value + held.constant)
    while True:
        value, before = sweep(*arguments, boost), value
        gain = max(0.0, before - value - 100 * floor) / (abs(value) + floor)
        if 0 < gain < 1e-2 and earlier < 1e-1:
            boost = _boosted(boost, math.sqrt(gain / earlier))
        rate = (
            min(0.5, 4 * gain / earlier) if earlier < 1e-2 else 0.5
        )  # generous, because convergence slows
        earlier = gain or math.inf
        yield Step(point, value + held.constant, gain * rate / (1 - rate))
