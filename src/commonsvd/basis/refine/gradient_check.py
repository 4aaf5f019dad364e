"""Checking an objective's gradient against differences of its value."""

from typing import Any

import numpy as np

from commonsvd.basis.model.options import Rank
from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.objectives import check_objective
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.starts import first_basis, pose, source_for
from commonsvd.engine.checks import check_seed

_DIRECTIONS = 4
_STEPS = (
    1e-5,
    1e-3,
    1e-7,
)  # curvature spoils a long step and rounding a short one, so the best counts
_SURELY_RIGHT = 1e-7


def check_gradient(
    A: Any,
    objective: Any,
    start: Any = None,
    *,
    weights: Any = None,
    symmetric: bool = False,
    rank: Rank = None,
    random_state: Any = 0,
) -> float:
    """The relative error of an objective's gradient, against central differences along a few random rotations.

    It is worked out in float64. A right gradient gives less than about 1e-6, and a wrong one usually more than 0.01.

    Args:
        A, objective, weights, symmetric, rank: As for `refine`.
        start: Where to check, given as for `refine`. By default at random bases, because the gradient vanishes at an
            optimum whether it is right or not.
        random_state: The seed of those bases and of the directions.

    Example:
        >>> import commonsvd as cs, numpy as np
        >>> A = np.random.default_rng(0).normal(size=(5, 4, 3))
        >>> cs.check_gradient(A, cs.Objective(np.cosh, np.sinh)) < 1e-6
        True
        >>> cs.check_gradient(A, cs.Objective(np.cosh, np.tanh)) < 1e-6
        False
    """
    source, rng = (
        source_for(A, start, symmetric).weighted(weights),
        check_seed(random_state),
    )
    source.require_repeatable("A gradient check")
    source.dtype = np.dtype(np.float64)
    first = first_basis(source, "identity" if start is None else start, rank, symmetric)
    problem, point, _ = pose(source, first, check_objective(objective), symmetric)
    at = problem.evaluate(
        problem.rotations.random(rng, 1)[0] if start is None else point
    )
    directions = rng.standard_normal((_DIRECTIONS, len(at.gradient)))
    slopes = directions @ at.gradient
    floor = (
        1e-6 * problem.size_of(at) + np.finfo(float).tiny
    )  # an objective that no rotation changes has no slope
    errors = []
    for step in _STEPS:
        measured = (
            np.array(
                [_rise(problem, at.point, step * direction) for direction in directions]
            )
            / step
        )
        errors.append(
            np.abs(measured - slopes).max()
            / max(np.abs(measured).max(), np.abs(slopes).max(), floor)
        )
        if errors[-1] < _SURELY_RIGHT:
            break
    return float(min(errors))


def _rise(problem: Problem, point: Point, angles: np.ndarray) -> float:
    ahead, behind = (
        problem.evaluate(problem.rotations.move(point, side * angles)).value
        for side in (0.5, -0.5)
    )
    return ahead - behind
