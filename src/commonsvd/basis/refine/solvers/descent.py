"""The paper's gradient descent, as a baseline.

It tries a few step sizes along the gradient, and keeps the best.
"""

from dataclasses import replace

import numpy as np

from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.driver import Step, Steps
from commonsvd.basis.refine.penalties import Absolute
from commonsvd.basis.refine.problem import Problem

# A step's size is the angle, in radians, of the pair of vectors that turns most.
_FIRST_ANGLE = 0.1
_LARGEST_ANGLE = 1.0  # beyond it the gradient says nothing
_SMALLEST_ANGLE = 1e-10  # if so short a step does not go down, the descent has stalled
_TRIED_FACTORS = (0.5, 1.0, 2.0)
_BACKTRACKING = 8  # after a failure, the longest trial is half of the last shortest


def gradient_descent(problem: Problem, start: Point) -> Steps:
    """A step is three passes. |x| keeps its corner, where the descent then stalls."""
    if isinstance(problem.penalty, Absolute):
        problem = problem.with_penalty(replace(problem.penalty, corner=problem.eps))
    at = problem.evaluate(start)
    angle = _FIRST_ANGLE
    while angle > _SMALLEST_ANGLE:
        steepest = np.abs(at.gradient).max(initial=0)
        if steepest == 0:
            yield Step(at.point, at.exact, 0.0)
            return
        # Judged by the gradient, because a short step gains little wherever it is.
        relative_gradient = at.gradient / problem.size_of(at)
        gain = float(np.sum(relative_gradient**2)) * max(problem.rotations.shape)
        yield Step(at.point, at.exact, gain)

        angles = -angle / steepest * at.gradient
        trials = {}
        for factor in _TRIED_FACTORS:
            point = problem.rotations.move(at.point, factor * angles)
            trials[factor] = problem.evaluate(point)
        best_factor = min(trials, key=lambda factor: trials[factor].value)
        if trials[best_factor].value < at.value:
            at = trials[best_factor]
            angle = min(_LARGEST_ANGLE, best_factor * angle)
        else:
            angle /= _BACKTRACKING
