"""Distances and exponentials for the tiles of a kernel matrix, on either device."""

import sys

import numpy as np

from commonsvd.kernels.arrays import Array, is_tensor

TILE = 384  # a square of this side stays in the processor's cache
DEVICE_TILE = 8192  # large enough to outweigh the launch of each operation
_LARGEST_DISTANCE = 1e154  # its square is still finite


def tile_side(model: Array) -> int:
    """The side of a tile for arrays of this kind."""
    return DEVICE_TILE if is_tensor(model) else TILE


def untracked(values: Array) -> Array:
    """The values, without torch's record of how they were computed."""
    return values.detach() if is_tensor(values) else values


def row_major(block: Array) -> Array:
    """The block in C order, copied only if need be."""
    return block.contiguous() if is_tensor(block) else np.ascontiguousarray(block)


def squared_distances(left: Array, right: Array) -> Array:
    """From dense rows' differences, which lose nothing to a distant origin."""
    if is_tensor(left):
        distances = sys.modules["torch"].cdist(
            left, right, compute_mode="donot_use_mm_for_euclid_dist"
        )
        # An infinite square would make the gradient NaN.
        return distances.clamp(max=_LARGEST_DISTANCE) ** 2

    from scipy.spatial.distance import cdist

    return cdist(left, right, "sqeuclidean")


def exponential(exponents: Array, compiled: bool) -> Array:
    """exp, in place. `compiled` allows the Numba kernel."""
    if is_tensor(exponents):
        return exponents.exp_()
    if compiled and exponents.flags.c_contiguous:
        from commonsvd.kernels.cpu.elementary import decay, single_decay

        function = single_decay if exponents.dtype == np.float32 else decay
        function(exponents.reshape(-1))
        return exponents
    return np.exp(exponents, out=exponents)
