"""L-BFGS on the rotations, preconditioned by the curvature of each pair of vectors."""

import math
from collections import deque
from collections.abc import Generator

import numpy as np

from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.driver import Step, Steps
from commonsvd.basis.refine.problem import Evaluation, Problem

_MEMORY = 12
_LARGEST_ANGLE = 0.4
_QUADRATIC = 0.1  # a longer step says little about the curvature where it ends
_AT_REST = 1e-6
_SUFFICIENT = 1e-4
_SHORTEST = 1e-7  # of the step that was first tried


class _InverseHessian:
    """A diagonal, corrected by the last few steps and the changes of gradient that they made."""

    def __init__(self) -> None:
        self.pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
        self.curvatures = self.diagonal = np.empty(0)

    def measure(
        self, curvatures: np.ndarray, gradient: np.ndarray, floor: float
    ) -> None:
        # A pair's objective is near a sinusoid in four times the angle, whose steepness bounds its curvature.
        self.curvatures = curvatures
        self.diagonal = np.maximum(np.hypot(curvatures, 4 * gradient), floor)

    def learn(self, step: np.ndarray, change: np.ndarray) -> None:
        if (product := float(step @ change)) > 1e-10 * float(
            step @ (self.diagonal * step)
        ):
            self.pairs.append((step, change, product))
        else:  # the objective curves downward here: forget the past, and go further next time
            self.pairs.clear()
            self.diagonal = self.diagonal / 2

    def times(self, vector: np.ndarray) -> np.ndarray:
        shares = []
        for step, change, product in reversed(self.pairs):
            shares.append(step @ vector / product)
            vector = vector - shares[-1] * change
        vector = vector / self.diagonal
        if self.pairs:
            _, change, product = self.pairs[-1]
            vector *= product / (change @ (change / self.diagonal))
        for step, change, product in self.pairs:
            vector += (shares.pop() - change @ vector / product) * step
        return vector


def quasi_newton(problem: Problem, start: Point) -> Steps:
    """Each step is one pass over the set, whether its trial point is taken or not."""
    at, inverse = problem.evaluate(start, True), _InverseHessian()
    taken, due = 0, 0
    while (size := problem.size_of(at)) > 0 and at.gradient.size:
        if taken >= due:
            inverse.measure(problem.curvatures(at), at.gradient, 1e-9 * size)
            due = taken + min(2 + taken // 4, 8)
        direction = -inverse.times(at.gradient)
        gain = -float(direction @ at.gradient) / 2 / size
        if gain < _AT_REST and inverse.curvatures.min() < -1e-3 * size / len(direction):
            yield Step(at.point, at.exact)
            past = _past_saddle(problem, at, inverse.curvatures)
            inverse.curvatures = np.zeros(1)
            if past.value < at.value:
                at, due = past, taken
                inverse.pairs.clear()
            continue
        yield Step(at.point, at.exact, gain)
        direction *= _LARGEST_ANGLE / max(_LARGEST_ANGLE, np.abs(direction).max())
        taken += 1
        found = yield from _search(problem, at, direction, taken >= due)
        if found is None and not inverse.pairs:
            return
        if found is None:  # try once more, along the gradient
            inverse.pairs.clear()
            due = taken + 1
            continue
        if np.abs(found[1]).max() < _QUADRATIC:
            inverse.learn(found[1], found[0].gradient - at.gradient)
        at = found[0]
    yield Step(at.point, at.exact, 0.0)


def _past_saddle(
    problem: Problem, at: Evaluation, curvatures: np.ndarray
) -> Evaluation:
    """Turn the pair that curves down most. A set's symmetry can make its gradient vanish there."""
    angles = np.zeros_like(curvatures)
    angles[curvatures.argmin()] = _LARGEST_ANGLE
    return problem.evaluate(problem.rotations.move(at.point, angles), True)


def _search(
    problem: Problem, at: Evaluation, direction: np.ndarray, curvature: bool
) -> Generator[Step, None, tuple[Evaluation, np.ndarray] | None]:
    """Shorten the step until it goes down. Returns where it ends and the step, or None if no length does."""
    slope, length, size = float(direction @ at.gradient), 1.0, problem.size_of(at)
    noise = (
        8
        * problem.eps
        * (abs(at.value) + math.sqrt(size * problem.rounding / problem.eps))
    )
    while length > _SHORTEST:
        trial = problem.evaluate(
            problem.rotations.move(at.point, length * direction), curvature
        )
        rise, end_slope = trial.value - at.value, float(direction @ trial.gradient)
        # Where rounding hides the change in value, the slopes still tell.
        if rise < _SUFFICIENT * length * slope or (
            rise <= noise and abs(end_slope) < -0.9 * slope
        ):
            return trial, length * direction
        # If the slope has turned, the least value along this line is within the step.
        yield Step(
            at.point,
            at.exact,
            -slope * length / size if end_slope > 0 > slope else math.inf,
        )
        length *= (
            min(0.5, max(0.1, -slope * length / 2 / (rise - slope * length)))
            if rise > 0
            else 0.5
        )
    return None
