"""Σ|c|, by L-BFGS on a rounded version whose corner is sharpened in stages."""

import math
from dataclasses import replace

from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.driver import Step, Steps
from commonsvd.basis.refine.penalties import Absolute
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.solvers.quasi_newton import quasi_newton

_FIRST_CORNER = 0.5  # of the coefficients' root mean square, which is the working unit
_SHARPENING = 8  # few stages, and each still starts near its minimum

# A stage is solved to a hundredth of what it may change, within these limits: roughly
# at first, and never beyond float64's rounding.
_STAGE_MARGIN = 100
_LOOSEST_TOL = 1e-3
_TIGHTEST_TOL = 1e-14
_LARGE_CHANGE = 1e-2  # stands in for the change of a stage before the first


def sharpening_stages(problem: Problem, start: Point) -> Steps:
    """Each stage goes only as far as its rounded corner deserves.

    What one stage changes tells what the next could.
    """
    assert isinstance(problem.penalty, Absolute)
    n_coefficients = problem.energy  # in working units, one for each, weighted
    corner = _FIRST_CORNER
    best = Step(start, math.inf)
    earlier_value = math.inf
    change = math.inf  # what the next stage could gain, as a share of the objective

    while True:
        stage = problem.with_penalty(replace(problem.penalty, corner=corner))
        tol = max(_TIGHTEST_TOL, min(_LOOSEST_TOL, change / _STAGE_MARGIN))
        last = best
        for last in quasi_newton(stage, best.point):
            best = min(last, best, key=lambda step: step.value)
            if last.gain < tol:
                break
            yield Step(last.point, last.value)

        # A stage that made no step changed nothing, and still the next one may.
        least_change = max(last.gain, min(change, _LARGE_CHANGE) / _SHARPENING**2)
        measured_change = abs(earlier_value - last.value) / last.value
        change = max(least_change, measured_change / _SHARPENING)
        earlier_value = last.value
        yield Step(last.point, last.value, change)

        mean_size = best.value / n_coefficients
        corner = min(corner, mean_size) / _SHARPENING
        if corner < problem.eps:
            yield Step(best.point, best.value, 0.0)
            return
