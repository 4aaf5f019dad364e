"""Singular vectors out of their lanes, with the signs that `linalg.signs` would give them."""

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
    """Fill contiguous U (K, n, rank) and Vh (K, rank, m) from `jacobi.factorise`'s vectors, which are changed."""
    count, n, rank = U.shape
    m, lanes, left_pitch, right_pitch = (
        Vh.shape[2],
        width(U),
        left.shape[2],
        right.shape[2],
    )
    zero, one = splat(U, 0), splat(U, 1)
    for group in range((count + lanes - 1) // lanes):
        lefts, rights = (
            shift(vectors(left), group * rank * left_pitch),
            shift(vectors(right), group * rank * right_pitch),
        )
        for k in range(rank):
            u, v = shift(lefts, k * left_pitch), shift(rights, k * right_pitch)
            size = leading = zero
            for j in range(m):
                size = maximum(size, abs(v[j]))
            for j in range(m - 1, -1, -1):
                leading = if_greater(
                    size * splat(U, near_tie), abs(v[j]), leading, v[j]
                )
            sign = if_greater(zero, leading, -one, one)
            for j in range(m):
                v[j] *= sign
            for i in range(n):
                u[i] *= sign
        first, last = group * lanes, min(lanes, count - group * lanes) - 1
        unpack(
            (lefts, 1, left_pitch), n, rank, shift(numbers(U), first * n * rank), last
        )
        unpack(
            (rights, right_pitch, 1),
            rank,
            m,
            shift(numbers(Vh), first * rank * m),
            last,
        )
