"""L-BFGS on the rotations, preconditioned by the curvature of each pair of vectors."""

import math
from collections import deque
from collections.abc import Generator

import numpy as np

from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.driver import Step, Steps
from commonsvd.basis.refine.problem import Evaluation, Problem

_MEMORY = 12  # past steps that correct the diagonal; L-BFGS usually keeps 5 to 20

# A pair's objective is near a sinusoid in four times the angle. So it bends over at
# about π/8, and a step beyond 0.1 says little about the curvature where it ends.
_FREQUENCY = 4
_LARGEST_ANGLE = 0.4
_QUADRATIC_ANGLE = 0.1

_LEAST_CURVATURE = 1e-9  # of the objective, so that a flat pair is no division by zero
_LEAST_SECANT = 1e-10  # of the diagonal's curvature: a step that finds less found none
_MOST_STEPS_UNMEASURED = 8  # curvatures make a pass dearer, and change ever more slowly

# A point with so little to gain is a saddle, if some pair curves down by this share of
# the objective for each angle.
_AT_REST = 1e-6
_SADDLE_CURVATURE = 1e-3

# The line search: the textbook constants of Wolfe's two conditions, and the usual
# safeguards on the factor by which interpolation shortens a step.
_SUFFICIENT_DECREASE = 1e-4
_SUFFICIENT_FLATTENING = 0.9
_LEAST_FACTOR = 0.1
_MOST_FACTOR = 0.5
_SHORTEST_STEP = 1e-7  # of the first trial; the search then gives up
_VALUE_ROUNDING = 8  # eps, by which a value may rise and still count as level


class _InverseHessian:
    """A diagonal, corrected by the last few steps and their changes of gradient."""

    def __init__(self) -> None:
        # Each pair is a step, the change of gradient, and their inner product.
        self.pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
        self.curvatures = np.empty(0)
        self.diagonal = np.empty(0)

    def set_diagonal(
        self, curvatures: np.ndarray, gradient: np.ndarray, floor: float
    ) -> None:
        """Take the largest curvature of the sinusoid that has these derivatives."""
        self.curvatures = curvatures
        self.diagonal = np.maximum(np.hypot(curvatures, _FREQUENCY * gradient), floor)

    def update(self, step: np.ndarray, change: np.ndarray) -> None:
        product = float(step @ change)
        if product > _LEAST_SECANT * float(step @ (self.diagonal * step)):
            self.pairs.append((step, change, product))
            return
        # The objective curves downward here: forget the past, and go further next time.
        self.pairs.clear()
        self.diagonal = self.diagonal / 2

    def times(self, vector: np.ndarray) -> np.ndarray:
        """The two-loop recursion."""
        alphas = []
        for step, change, product in reversed(self.pairs):
            alpha = step @ vector / product
            alphas.append(alpha)
            vector = vector - alpha * change
        vector = vector / self.diagonal
        if self.pairs:
            _, change, product = self.pairs[-1]
            vector *= product / (change @ (change / self.diagonal))
        for step, change, product in self.pairs:
            beta = change @ vector / product
            vector += (alphas.pop() - beta) * step
        return vector


def quasi_newton(problem: Problem, start: Point) -> Steps:
    """Each step is one pass over the set, whether its trial point is taken or not."""
    at = problem.evaluate(start, curvature=True)
    inverse = _InverseHessian()
    searches = 0
    curvatures_due = 0  # the number of searches after which they are measured again

    while at.gradient.size and problem.size_of(at) > 0:
        size = problem.size_of(at)
        if searches >= curvatures_due:
            floor = _LEAST_CURVATURE * size
            inverse.set_diagonal(problem.curvatures(at), at.gradient, floor)
            curvatures_due = searches + min(2 + searches // 4, _MOST_STEPS_UNMEASURED)
        direction = -inverse.times(at.gradient)
        gain = -float(direction @ at.gradient) / 2 / size

        saddle_curvature = -_SADDLE_CURVATURE * size / len(direction)
        if gain < _AT_REST and inverse.curvatures.min() < saddle_curvature:
            yield Step(at.point, at.exact)
            past = _past_saddle(problem, at, inverse.curvatures)
            inverse.curvatures = np.zeros(1)  # one attempt for each measurement
            if past.value < at.value:
                at = past
                curvatures_due = searches
                inverse.pairs.clear()
            continue
        yield Step(at.point, at.exact, gain)

        direction *= _LARGEST_ANGLE / max(_LARGEST_ANGLE, np.abs(direction).max())
        searches += 1
        with_curvature = searches >= curvatures_due
        found = yield from _line_search(problem, at, direction, with_curvature)
        if found is None:
            if not inverse.pairs:
                return
            # Try once more, along the gradient.
            inverse.pairs.clear()
            curvatures_due = searches + 1
            continue

        reached, step = found
        if np.abs(step).max() < _QUADRATIC_ANGLE:
            inverse.update(step, reached.gradient - at.gradient)
        at = reached
    yield Step(at.point, at.exact, 0.0)


def _past_saddle(
    problem: Problem, at: Evaluation, curvatures: np.ndarray
) -> Evaluation:
    """Turn the pair that curves down most, whose gradient a symmetry may cancel."""
    angles = np.zeros_like(curvatures)
    angles[curvatures.argmin()] = _LARGEST_ANGLE
    return problem.evaluate(problem.rotations.move(at.point, angles), curvature=True)


def _line_search(
    problem: Problem, at: Evaluation, direction: np.ndarray, curvature: bool
) -> Generator[Step, None, tuple[Evaluation, np.ndarray] | None]:
    """Shorten the step until it goes down, and yield for each trial that fails.

    Returns where the step ends and the step, or None if no length goes down.
    """
    slope = float(direction @ at.gradient)
    size = problem.size_of(at)
    # A remaining energy is also rounded by its products with the large coefficients.
    cross_term = math.sqrt(size * problem.rounding / problem.eps)
    noise = _VALUE_ROUNDING * problem.eps * (abs(at.value) + cross_term)

    length = 1.0
    while length > _SHORTEST_STEP:
        step = length * direction
        trial = problem.evaluate(problem.rotations.move(at.point, step), curvature)
        rise = trial.value - at.value
        end_slope = float(direction @ trial.gradient)
        if rise < _SUFFICIENT_DECREASE * length * slope:
            return trial, step
        # Where rounding hides the change in value, the slopes still tell.
        if rise <= noise and abs(end_slope) < -_SUFFICIENT_FLATTENING * slope:
            return trial, step

        # If the slope has turned, the least value along this line is within the step.
        gain = math.inf
        if end_slope > 0 > slope:
            gain = -slope * length / size
        yield Step(at.point, at.exact, gain)

        factor = _MOST_FACTOR
        if rise > 0:
            parabola_minimum = -slope * length / 2 / (rise - slope * length)
            factor = min(_MOST_FACTOR, max(_LEAST_FACTOR, parabola_minimum))
        length *= factor
    return None
