"""Σ|c|, by L-BFGS on a rounded version whose corner is sharpened in stages."""

import math
from dataclasses import replace

from commonsvd.basis.driver import Step, Steps
from commonsvd.basis.penalties import Absolute
from commonsvd.basis.problem import Problem
from commonsvd.basis.rotations import Point
from commonsvd.basis.solvers.quasi_newton import quasi_newton

_FIRST_CORNER = 0.5  # of the coefficients' root mean square, which is the working unit
_SHARPENING = 8


def sharpening_stages(problem: Problem, start: Point) -> Steps:
    """Each stage goes only as far as its rounding deserves. What one changes tells what the next could."""
    assert isinstance(problem.penalty, Absolute)
    count = problem.energy  # one for each coefficient, weighted
    corner, best, earlier = _FIRST_CORNER, Step(start, math.inf), math.inf
    while True:
        last = best
        for last in quasi_newton(problem.with_penalty(replace(problem.penalty, corner=corner)), best.point):
            best = min(last, best, key=lambda step: step.value)
            if last.gain < max(1e-9, 1e-3 * min(0.1, corner * count / last.value) ** 1.5):
                break
            yield Step(last.point, last.value)
        change, earlier = abs(earlier - last.value) / last.value / _SHARPENING, last.value
        yield Step(last.point, last.value, max(change, last.gain))
        corner = min(corner, best.value / count) / _SHARPENING
        if corner < problem.eps:
            yield Step(best.point, best.value, 0.0)
            return
