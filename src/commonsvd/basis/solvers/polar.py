"""Long steps for −Σc⁴: U becomes U·polar(Σ C (C∘³)ᵀ − shift), and V likewise.

Without the shift this is the iteration of Zhai et al. (arXiv:1906.02435). The shift takes out what Gaussian
coefficients would put on the diagonal, as FastICA does, which about halves the number of passes.
"""

import math

import numpy as np

from commonsvd.basis.driver import Step, Steps
from commonsvd.basis.problem import Evaluation, Problem
from commonsvd.basis.rotations import Point, nearest_orthogonal
from commonsvd.basis.solvers.quasi_newton import quasi_newton

_MOST_STEPS = 30
_NEAR, _SLOW = 1e-4, 0.25  # near the optimum, L-BFGS takes over unless each step divides the gain by four


def _targets(problem: Problem, at: Evaluation) -> list[np.ndarray]:
    """For each side, the matrix whose polar factor is the next turn."""
    targets = []
    for side, sums in enumerate((at.sums.left, at.sums.right)):
        target, energy = -sums[0], problem.energies(at.point, side)
        gaussian = 12 * energy * energy.min() / (problem.total_weight * problem.rotations.shape[1 - side])
        targets.append(target - np.diag(np.minimum(gaussian, 0.85 * target.diagonal())))
    return targets


def polar_steps(problem: Problem, start: Point) -> Steps:
    """Polar steps while they pay, and L-BFGS from there."""
    at, earlier, rotations = problem.evaluate(start), math.inf, problem.rotations
    for _ in range(_MOST_STEPS):
        (left, right), size = _targets(problem, at), problem.size_of(at)
        curvatures = rotations.per_angle(*(side.diagonal() + np.zeros_like(side) for side in (left, right)), 1)
        gain = float(at.gradient @ (at.gradient / (curvatures + 1e-9 * size))) / 2 / size
        # Only a gain that fell quickly shows a minimum: at a saddle it is small from the first.
        slow = gain < _NEAR and not gain < _SLOW * earlier < math.inf
        yield Step(at.point, at.exact, math.inf if slow else gain)
        if slow:
            break
        U = at.point[0] @ nearest_orthogonal(left + right if rotations.symmetric else left)
        trial = problem.evaluate((U, U if rotations.symmetric else at.point[1] @ nearest_orthogonal(right)))
        if trial.value > at.value + 8 * problem.eps * size:
            yield Step(at.point, at.exact)
            break
        at, earlier = trial, gain
    yield from quasi_newton(problem, at.point)
