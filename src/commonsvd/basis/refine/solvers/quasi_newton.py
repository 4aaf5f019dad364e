"""L-BFGS, preconditioned by the curvature of each pair of vectors.

It walks a `Surface`: the rotations of `refine`, or the filters of a joint
diagonalisation.
"""

import math
from collections import deque
from collections.abc import Generator
from typing import Any, Protocol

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
_VALUE_ROUNDING = 8  # times its noise, a value may rise and still count as level


class Measured(Protocol):
    """The objective at a point: smoothed and exact, and its gradient as one vector."""

    @property
    def point(self) -> Any: ...
    @property
    def value(self) -> float: ...
    @property
    def exact(self) -> float: ...
    @property
    def gradient(self) -> np.ndarray: ...


class Axes:
    """Coordinates in which the Hessian is nearly diagonal: here, the steps' own."""

    def slopes(self, gradient: np.ndarray) -> np.ndarray:
        """The derivatives along these axes."""
        return gradient

    def step(self, lengths: np.ndarray) -> np.ndarray:
        """The step that goes so far along each axis."""
        return lengths


class Surface(Protocol):
    """An objective, and the way in which its points move."""

    most_steps_unmeasured: int  # between two measurements of the curvatures

    def evaluate(self, point: Any, curvature: bool) -> Any:
        """A `Measured`, with what `curvatures` needs if that is asked for."""

    def move(self, point: Any, step: np.ndarray) -> Any: ...

    def size_of(self, at: Any) -> float:
        """What gains are measured against."""

    def noise(self, at: Any) -> float:
        """How far rounding may move the value."""

    def curvatures(self, at: Any) -> tuple[np.ndarray, Axes]:
        """The second derivative along each axis, and those axes."""


class _Rotating:
    """A refinement's problem as a surface."""

    most_steps_unmeasured = _MOST_STEPS_UNMEASURED

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def evaluate(self, point: Point, curvature: bool) -> Evaluation:
        return self.problem.evaluate(point, curvature)

    def move(self, point: Point, step: np.ndarray) -> Point:
        return self.problem.rotations.move(point, step)

    def size_of(self, at: Evaluation) -> float:
        return self.problem.size_of(at)

    def noise(self, at: Evaluation) -> float:
        eps = self.problem.eps
        # A remaining energy is also rounded by products with the large coefficients.
        cross_term = math.sqrt(self.size_of(at) * self.problem.rounding / eps)
        return eps * (abs(at.value) + cross_term)

    def curvatures(self, at: Evaluation) -> tuple[np.ndarray, Axes]:
        return self.problem.curvatures(at), Axes()


class _InverseHessian:
    """A diagonal, corrected by the last few steps and their changes of gradient."""

    def __init__(self) -> None:
        # Each pair is a step, the change of gradient, and their inner product.
        self.pairs: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
        self.curvatures = np.empty(0)
        self.diagonal = np.empty(0)
        self.axes = Axes()

    def set_diagonal(
        self, curvatures: np.ndarray, axes: Axes, gradient: np.ndarray, floor: float
    ) -> None:
        """Take the largest curvature of the sinusoid that has these derivatives."""
        self.curvatures = curvatures
        self.axes = axes
        slopes = axes.slopes(gradient)
        self.diagonal = np.maximum(np.hypot(curvatures, _FREQUENCY * slopes), floor)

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
        vector = self.axes.step(self.axes.slopes(vector) / self.diagonal)
        if self.pairs:
            _, change, product = self.pairs[-1]
            slopes = self.axes.slopes(change)
            vector *= product / (slopes @ (slopes / self.diagonal))
        for step, change, product in self.pairs:
            beta = change @ vector / product
            vector += (alphas.pop() - beta) * step
        return vector


def quasi_newton(problem: Problem, start: Point) -> Steps:
    """`lbfgs` on the rotations."""
    return lbfgs(_Rotating(problem), start)


def lbfgs(surface: Surface, start: Any) -> Steps:
    """Each step is one pass over the set, whether its trial point is taken or not."""
    at = surface.evaluate(start, curvature=True)
    inverse = _InverseHessian()
    searches = 0
    curvatures_due = 0  # the number of searches after which they are measured again

    while at.gradient.size and surface.size_of(at) > 0:
        size = surface.size_of(at)
        if searches >= curvatures_due:
            floor = _LEAST_CURVATURE * size
            inverse.set_diagonal(*surface.curvatures(at), at.gradient, floor)
            wait = min(2 + searches // 4, surface.most_steps_unmeasured)
            curvatures_due = searches + wait
        direction = -inverse.times(at.gradient)
        gain = -float(direction @ at.gradient) / 2 / size

        saddle_curvature = -_SADDLE_CURVATURE * size / len(direction)
        if gain < _AT_REST and inverse.curvatures.min() < saddle_curvature:
            yield Step(at.point, at.exact)
            past = _past_saddle(surface, at, inverse.curvatures)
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
        found = yield from _line_search(surface, at, direction, with_curvature)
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


def _past_saddle(surface: Surface, at: Measured, curvatures: np.ndarray) -> Measured:
    """Turn the pair that curves down most, whose gradient a symmetry may cancel."""
    angles = np.zeros_like(curvatures)
    angles[curvatures.argmin()] = _LARGEST_ANGLE
    return surface.evaluate(surface.move(at.point, angles), curvature=True)


def _line_search(
    surface: Surface, at: Measured, direction: np.ndarray, curvature: bool
) -> Generator[Step, None, tuple[Measured, np.ndarray] | None]:
    """Shorten the step until it goes down, and yield for each trial that fails.

    Returns where the step ends and the step, or None if no length goes down.
    """
    slope = float(direction @ at.gradient)
    size = surface.size_of(at)
    noise = _VALUE_ROUNDING * surface.noise(at)

    length = 1.0
    while length > _SHORTEST_STEP:
        step = length * direction
        trial = surface.evaluate(surface.move(at.point, step), curvature)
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
