"""Energy kept at a rank, by eigenproblems in turn (HOOI, GLRAM).

A step is one pass, and renews one side.
"""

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

_EIGENVALUE_ROUNDING = 1e-14  # some dozens of float64's eps, as a share of their sum


def _projected_scatter(
    other: np.ndarray, side: int, A: Array, weights: Any
) -> np.ndarray:
    """L of the matrices A V for side 0, or R of the matrices Uᴴ A for side 1."""
    if side == 0:
        A = A.mT  # the conjugate of the adjoint, which spares a copy of the chunk
    else:
        other = other.conj()
    rows = like(other.T, A) @ A
    if weights is not None:
        rows = rows * like(np.sqrt(weights), A)[:, None, None]
    return gram(rows) if side else gram(rows).conj()


def alternating_eigenvectors(problem: Problem, start: Point) -> Steps:
    """With one side fixed, the best other side is a set of leading eigenvectors."""
    assert isinstance(problem.penalty, EnergyLost)
    rank = problem.penalty.rank
    bases = list(start)
    gains = [math.inf, math.inf]  # of each side's last renewal
    # Rounded vectors are off in their energy by the square of their rounding.
    relative_rounding = _EIGENVALUE_ROUNDING + 10 * problem.eps**2

    for step, side in enumerate(itertools.cycle((0, 1))):
        other = bases[1 - side][:, : rank[1 - side]] * 2.0**-problem.exponent
        scatter = problem.reduce(partial(_projected_scatter, other, side), operator.add)
        vectors = bases[side][:, : rank[side]]
        kept_before = float(np.vdot(vectors, scatter @ vectors).real)
        if step == 0:
            yield Step(start, problem.energy - kept_before)

        values, vectors = np.linalg.eigh(scatter)
        bases[side] = vectors[:, ::-1]
        kept = float(values[-rank[side] :].sum())
        lost = problem.energy - kept
        gained = max(0.0, kept - kept_before - relative_rounding * kept)
        gains[side] = gained / (abs(lost) + problem.rounding)
        yield Step((bases[0], bases[1]), lost, sum(gains))
