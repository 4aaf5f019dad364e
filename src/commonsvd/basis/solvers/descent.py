"""The paper's gradient descent, as a baseline: try a few step sizes along the gradient, and keep the best."""

from dataclasses import replace

import numpy as np

from commonsvd.basis.driver import Step, Steps
from commonsvd.basis.penalties import Absolute
from commonsvd.basis.problem import Problem
from commonsvd.basis.rotations import Point

_TRIED = (0.5, 1.0, 2.0)


def gradient_descent(problem: Problem, start: Point) -> Steps:
    """A step is three passes. |x| keeps its corner."""
    if isinstance(problem.penalty, Absolute):
        problem = problem.with_penalty(replace(problem.penalty, corner=problem.eps))
    at = problem.evaluate(start)
    yield Step(start, at.exact)
    angle = 0.1  # of the pair that turns most
    while (steepest := np.abs(at.gradient).max(initial=0)) > 0:
        direction = -at.gradient / steepest
        trials = {size: problem.evaluate(problem.rotations.move(at.point, size * angle * direction)) for size in _TRIED}
        size = min(trials, key=lambda size: trials[size].value)
        gain = -angle * float(direction @ at.gradient) / problem.size_of(at)
        at, angle = (trials[size], min(1.0, size * angle)) if trials[size].value < at.value else (at, angle / 8)
        yield Step(at.point, at.exact, gain)
    yield Step(at.point, at.exact, 0.0)
