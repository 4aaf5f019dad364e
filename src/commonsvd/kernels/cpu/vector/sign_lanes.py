"""Singular vectors out of their lanes, with the signs that all results are given.

The first of a right vector's largest entries is positive.
"""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import unpack
from commonsvd.kernels.cpu.vector.simd import (
    if_greater,
    maximum,
    numbers,
    shift,
    splat,
    vectors,
    width,
)


@kernel
def unpack_signed(
    left: np.ndarray, right: np.ndarray, U: np.ndarray, Vh: np.ndarray, near_tie: float
) -> None:
    """Fill contiguous U (K, n, rank) and Vh (K, rank, m) from vectors in lanes.

    Those come from `jacobi.factorise`, and are changed.
    """
    count, n, rank = U.shape
    m = Vh.shape[2]
    lanes = width(U)
    left_pitch = left.shape[2]
    right_pitch = right.shape[2]
    zero = splat(U, 0)
    one = splat(U, 1)
    for group in range((count + lanes - 1) // lanes):
        lefts = shift(vectors(left), group * rank * left_pitch)
        rights = shift(vectors(right), group * rank * right_pitch)
        for k in range(rank):
            u = shift(lefts, k * left_pitch)
            v = shift(rights, k * right_pitch)
            size = leading = zero
            for j in range(m):
                size = maximum(size, abs(v[j]))
            for j in range(m - 1, -1, -1):
                threshold = size * splat(U, near_tie)
                leading = if_greater(threshold, abs(v[j]), leading, v[j])
            sign = if_greater(zero, leading, -one, one)
            for j in range(m):
                v[j] *= sign
            for i in range(n):
                u[i] *= sign
        first = group * lanes
        last = min(lanes, count - group * lanes) - 1
        target = shift(numbers(U), first * n * rank)
        unpack((lefts, 1, left_pitch), n, rank, target, last)
        target = shift(numbers(Vh), first * rank * m)
        unpack((rights, right_pitch, 1), rank, m, target, last)
