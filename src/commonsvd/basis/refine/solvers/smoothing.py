"""Σ|c|, by L-BFGS on a rounded version whose corner is sharpened in stages."""

import math
from dataclasses import replace

from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.driver import Step, Steps
from commonsvd.basis.refine.penalties import Absolute
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.solvers.quasi_newton import quasi_newton

_FIRST_CORNER = 0.5  # of the coefficients' root mean square, which is the working unit
_SHARPENING = 8


def sharpening_stages(problem: Problem, start: Point) -> Steps:
    """Each stage goes only as far as its rounding deserves. What one changes tells what the next could."""
    assert isinstance(problem.penalty, Absolute)
    count = problem.energy  # one for each coefficient, weighted
    corner, best, earlier, change = (
        _FIRST_CORNER,
        Step(start, math.inf),
        math.inf,
        math.inf,
    )
    while True:
        last = best
        for last in quasi_newton(
            problem.with_penalty(replace(problem.penalty, corner=corner)), best.point
        ):
            best = min(last, best, key=lambda step: step.value)
            if last.gain < max(1e-14, min(1e-3, change / 100)):
                break
            yield Step(last.point, last.value)
        # A stage that made no step changes nothing, which is no proof that the next will not.
        least = max(last.gain, min(change, 1e-2) / _SHARPENING**2)
        change, earlier = (
            max(least, abs(earlier - last.value) / last.value / _SHARPENING),
            last.value,
        )
        yield Step(last.point, last.value, change)
        corner = min(corner, best.value / count) / _SHARPENING
        if corner < problem.eps:
            yield Step(best.point, best.value, 0.0)
            return
