"""What a route's factors say of A's columns, for the statistics of a fit."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from commonsvd.kernels.dense_factors import safe_svd, triangular_factor
from commonsvd.linalg.lstsq.doubled import balanced_product
from commonsvd.linalg.lstsq.normal_equations import ScaledFactors
from commonsvd.linalg.lstsq.solution import IN_SPAN, ColumnSpace


def column_space(
    factors: ScaledFactors, expand: np.ndarray, scales: np.ndarray, unit: np.ndarray
) -> ColumnSpace:
    """For the `expand` that a route has used. `unit` is the weighted column of ones."""
    root = expand * scales[:, None]
    width, rank = root.shape
    if rank == width and factors.factor.diagonal().all():
        determined = np.ones(width, bool)
        along = np.linalg.solve(factors.factor.T, factors.sums)
    else:
        _, values, right = safe_svd(factors.factor)
        determined = np.square(right[:rank]).sum(axis=0) > IN_SPAN
        along = right[:rank] @ factors.sums / values[:rank]
    has_constant = along @ along > IN_SPAN * (unit @ unit)
    return ColumnSpace(root, determined, bool(has_constant))


def refined_space(
    space_of: Callable[[np.ndarray], ColumnSpace], matrix: np.ndarray, unit: np.ndarray
) -> ColumnSpace:
    """With the digits that factorising has lost, which A·root shows."""
    space = space_of(unit)
    if space.root is None or not space.root.size:
        return space
    nearly_orthonormal, _ = balanced_product(matrix, space.root)
    correction = np.linalg.inv(triangular_factor(nearly_orthonormal))
    return replace(space, root=space.root @ correction)


def padded_space(
    space_of: Callable[[np.ndarray], ColumnSpace], used: np.ndarray, unit: np.ndarray
) -> ColumnSpace:
    """From the space of the `used` columns, that of all."""
    space = space_of(unit)
    determined = used.copy()
    determined[used] = space.determined
    if space.root is None:
        return replace(space, determined=determined)
    root = np.zeros((len(used), space.root.shape[1]))
    root[used] = space.root
    return replace(space, root=root, determined=determined)
