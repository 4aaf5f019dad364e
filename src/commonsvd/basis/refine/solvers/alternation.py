"""Energy kept at a rank, by eigenproblems in turn (HOOI, GLRAM). A step is one pass, and renews one side."""

import itertools
import math
import operator
from functools import partial
from typing import Any

import numpy as np

from commonsvd.basis.model.rotations import Point
from commonsvd.basis.refine.driver import Step, Steps
from commonsvd.basis.refine.penalties import EnergyLost
from commonsvd.basis.refine.problem import Problem
from commonsvd.kernels.arrays import Array, like
from commonsvd.kernels.products import gram


def _projected_scatter(
    other: np.ndarray, side: int, A: Array, weights: Any
) -> np.ndarray:
    """L of the matrices A V, or R of the matrices Uᵀ A."""
    rows = like(other.T, A) @ (A if side else A.mT)
    return gram(
        rows if weights is None else rows * like(np.sqrt(weights), A)[:, None, None]
    )


def alternating_eigenvectors(problem: Problem, start: Point) -> Steps:
    assert isinstance(problem.penalty, EnergyLost)
    bases, rank, gains = list(start), problem.penalty.rank, [math.inf, math.inf]
    for side in itertools.cycle((0, 1)):
        other = bases[1 - side][:, : rank[1 - side]] * 2.0**-problem.exponent
        scatter = problem.reduce(partial(_projected_scatter, other, side), operator.add)
        vectors = bases[side][:, : rank[side]]
        before = float(np.vdot(vectors, scatter @ vectors))
        if gains[0] == math.inf:
            yield Step(start, problem.energy - before)
        values, vectors = np.linalg.eigh(scatter)
        bases[side], kept = vectors[:, ::-1], float(values[-rank[side] :].sum())
        lost = problem.energy - kept
        rounding = (1e-14 + 10 * problem.eps**2) * kept
        gains[side] = max(0.0, kept - before - rounding) / (
            abs(lost) + problem.rounding
        )
        yield Step((bases[0], bases[1]), lost, sum(gains))
