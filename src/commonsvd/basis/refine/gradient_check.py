"""Checking an objective's gradient against differences of its value."""

import numpy as np

from commonsvd.basis.model.options import Rank
from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.objectives import ObjectiveOption, check_objective
from commonsvd.basis.refine.problem import Problem
from commonsvd.basis.refine.starts import StartOption, first_basis, pose, source_for
from commonsvd.engine.checks import check_seed
from commonsvd.types import Data, RandomState

_DIRECTIONS = 4  # one might happen to be orthogonal to the error

# Curvature spoils a long step and rounding a short one, so the best of these counts.
_STEPS = (1e-5, 1e-3, 1e-7)
_SURELY_RIGHT = 1e-7  # an error so small that the other steps need not be tried

# Slopes are compared with at least this share of the objective's size, because one that
# no rotation changes has no slope at all.
_LEAST_SLOPE = 1e-6


def check_gradient(
    A: Data,
    objective: ObjectiveOption,
    start: StartOption = None,
    *,
    weights: Data | None = None,
    symmetric: bool = False,
    rank: Rank = None,
    random_state: RandomState = 0,
) -> float:
    """The relative error of an objective's gradient.

    It is measured in float64, against central differences along a few random rotations.

    Parameters
    ----------
    A : array_like of shape (K, n, m)
        The set, as for `refine`.
    objective : str, Objective, callable or pair of callables
        As for `refine`.
    start : "identity", Basis, pair (U, V) or array_like of shape (n, r), optional
        Where to check, given as for `refine`. By default at random bases, because the
        gradient vanishes at an optimum whether it is right or not.
    weights, symmetric, rank
        As for `refine`.
    random_state : int, Generator or None, default 0
        The seed of those bases and of the directions.

    Returns
    -------
    float
        Less than about 1e-6 for a right gradient, and usually more than 0.01 for a
        wrong one.

    Raises
    ------
    InputError
        If `refine` would refuse the arguments, or the objective returns a wrong shape.

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> A = np.random.default_rng(0).normal(size=(5, 4, 3))
    >>> cs.check_gradient(A, cs.Objective(np.cosh, np.sinh)) < 1e-6
    True
    >>> cs.check_gradient(A, cs.Objective(np.cosh, np.tanh)) < 1e-6
    False
    """
    source = source_for(A, start, symmetric).weighted(weights)
    rng = check_seed(random_state)
    source.require_repeatable("A gradient check")
    source.dtype = np.dtype(np.float64)
    first = first_basis(source, "identity" if start is None else start, rank, symmetric)
    problem, point, _ = pose(source, first, check_objective(objective), symmetric)
    if start is None:
        (point,) = problem.rotations.random(rng, 1)

    at = problem.evaluate(point)
    directions = rng.standard_normal((_DIRECTIONS, len(at.gradient)))
    slopes = directions @ at.gradient
    floor = _LEAST_SLOPE * problem.size_of(at) + np.finfo(float).tiny
    errors = []
    for step in _STEPS:
        rises = [_rise(problem, point, step * direction) for direction in directions]
        measured = np.array(rises) / step
        scale = max(np.abs(measured).max(), np.abs(slopes).max(), floor)
        errors.append(np.abs(measured - slopes).max() / scale)
        if errors[-1] < _SURELY_RIGHT:
            break
    return float(min(errors))


def _rise(problem: Problem, point: Point, angles: np.ndarray) -> float:
    """The change in value over a turn by `angles` that is centred on the point."""
    ahead = problem.evaluate(problem.rotations.move(point, 0.5 * angles))
    behind = problem.evaluate(problem.rotations.move(point, -0.5 * angles))
    return ahead.value - behind.value
