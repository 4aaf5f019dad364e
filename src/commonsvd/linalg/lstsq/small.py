"""Least squares for a small, well-conditioned matrix, by one call of LAPACK."""

from functools import partial

import numpy as np

from commonsvd.engine.sources.inputs import as_source
from commonsvd.linalg.lstsq.normal_equations import (
    CERTIFIED_ERROR,
    condition_number,
    factorise,
)
from commonsvd.linalg.lstsq.scaling import column_scales, rounded, safe_lengths
from commonsvd.linalg.lstsq.solution import IN_SPAN, ColumnSpace, Solution
from commonsvd.linalg.products.dense import EPSILON, epsilon

_CUTOFF = 1e-3  # with a smaller singular value the error bound cannot pass
_CLOSE_FIT = 1e-3  # in a smaller residual, the rounding of x shows
_SCALE_SLACK = 4  # a ratio of two powers of two misses that of the sizes by less


def small_solution(
    matrix: np.ndarray, targets: np.ndarray, dtype: np.dtype
) -> Solution | None:
    """LAPACK's solution, if its error bound leaves thirteen digits in every entry."""
    height, width = matrix.shape
    if height <= width or targets.dtype.kind == "c":
        return None
    scales = column_scales(matrix)
    least_ratio = _SCALE_SLACK * height**0.5 * epsilon(dtype) ** 0.5
    if scales.min() < least_ratio * scales.max():  # a column may be rounding
        return None

    matrix = matrix * scales
    solution, squares, rank, values = np.linalg.lstsq(matrix, targets, _CUTOFF)
    if rank < width:
        return None
    residual = np.sqrt(squares)
    sizes = np.abs(solution)
    # The first-order bound: 2εκ (‖x‖ + ‖r‖ / σₘᵢₙ).
    magnified = 2 * EPSILON * values[0] / values[-1]
    bound = magnified * (sizes.max(axis=0) + residual / values[-1])
    if (bound > CERTIFIED_ERROR * sizes).any():
        return None

    if residual.min() < _CLOSE_FIT:
        solution = rounded(solution, dtype)
        residual = safe_lengths(targets - matrix @ solution)
    condition = partial(_unscaled_condition, matrix, scales)
    space = partial(_column_space, matrix, scales)
    x = solution * scales[:, None]
    return Solution(x, residual, width, condition, "lapack", column_space=space)


def _column_space(
    matrix: np.ndarray, scales: np.ndarray, unit: np.ndarray
) -> ColumnSpace:
    basis, triangle = np.linalg.qr(matrix)
    root = np.linalg.inv(triangle) * scales[:, None]
    along = unit @ basis
    has_constant = bool(along @ along > IN_SPAN * (unit @ unit))
    return ColumnSpace(root, np.ones(len(root), bool), has_constant)


def _unscaled_condition(matrix: np.ndarray, scales: np.ndarray) -> float:
    no_targets = matrix[:, :0]
    factors = factorise(as_source(matrix / scales, "A", 2), EPSILON, no_targets)
    return condition_number(factors.scales, factors.factor, factors.expand)
