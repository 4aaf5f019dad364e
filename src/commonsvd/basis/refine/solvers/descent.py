"""The paper's gradient descent, as a baseline: try a few step sizes along the gradient, and keep the best."""

from dataclasses import replace

import numpy as np

from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.driver import Step, Steps
from commonsvd.basis.refine.penalties import Absolute
from commonsvd.basis.refine.problem import Problem

_TRIED = (0.5, 1.0, 2.0)
_SMALLEST_ANGLE = 1e-10


def gradient_descent(problem: Problem, start: Point) -> Steps:
    """A step is three passes. |x| keeps its corner, so there the descent ends by stalling at one."""
    if isinstance(problem.penalty, Absolute):
        problem = problem.with_penalty(replace(problem.penalty, corner=problem.eps))
    at, angle = problem.evaluate(start), 0.1  # the angle of the pair that turns most
    while angle > _SMALLEST_ANGLE:
        size, steepest = problem.size_of(at), np.abs(at.gradient).max(initial=0)
        if steepest == 0:
            yield Step(at.point, at.exact, 0.0)
            return
        # Judged by the gradient, because a short step gains little whether or not the optimum is near.
        yield Step(
            at.point,
            at.exact,
            float(np.sum((at.gradient / size) ** 2)) * max(problem.rotations.shape),
        )
        angles = -angle / steepest * at.gradient
        trials = {
            factor: problem.evaluate(problem.rotations.move(at.point, factor * angles))
            for factor in _TRIED
        }
        factor = min(trials, key=lambda factor: trials[factor].value)
        at, angle = (
            (trials[factor], min(1.0, factor * angle))
            if trials[factor].value < at.value
            else (at, angle / 8)
        )
