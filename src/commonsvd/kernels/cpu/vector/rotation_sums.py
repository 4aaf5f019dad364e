"""One fused read of a set: its coefficients, a penalty on each, and the sums that give the penalty's derivatives.

A few matrices at a time are laid out as (row, matrix, column), with each row padded to whole vectors. Every step is
then one plain matrix product that stays in the cache.
"""

from typing import Any

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import (
    ADD,
    OVERWRITE,
    Pointer,
    allocate,
    drain,
    lane_count,
    multiply,
    read_only,
)
from commonsvd.kernels.cpu.vector.simd import (
    fma,
    if_greater,
    maximum,
    minimum,
    numbers,
    opaque,
    prefetch,
    shift,
    splat,
    total,
    vectors,
    width,
)

_BATCH_BYTES = 10 << 10


@kernel(forceinline=True)
def _quartic(
    C: Pointer,
    D: Pointer,
    weights: Pointer,
    n: int,
    count: int,
    across: int,
    second: bool,
) -> float:
    """Put the first derivative of −w·c⁴ in D; or else the second, and square C. Returns the penalty."""
    value = splat(C, 0)
    for i in range(n):
        row = splat(C, 0)
        for k in range(count):
            factor, first = (
                splat(C, weights[k]) * splat(C, -12 if second else -4),
                (i * count + k) * across,
            )
            for at in range(first, first + across):
                c = C[at]
                if second:
                    C[at], D[at] = c * c, factor * c * c
                else:
                    D[at] = d = factor * c * (c * c)
                    row = fma(d, c, row)
        value += row
    return total(value) / 4


@kernel(forceinline=True)
def _huber(
    C: Pointer,
    D: Pointer,
    weights: Pointer,
    sizes: Any,
    factors: Pointer,
    corner: float,
    second: bool,
) -> Any:
    """The same for w·|factor·c|, rounded within `corner` of zero. Returns the rounded penalty and the exact one."""
    n, count, across = sizes
    zero, one, steep, half = (
        splat(C, 0),
        splat(C, 1),
        splat(C, 1 / corner),
        splat(C, -corner / 2),
    )
    smooth = exact = zero
    for i in range(n):
        smooth_row = exact_row = zero
        for k in range(count):
            weight, first = splat(C, weights[k]), (i * count + k) * across
            for j in range(across):
                c, factor = C[first + j], factors[i * across + j]
                z = c * factor
                if second:
                    C[first + j] = c * c
                    D[first + j] = if_greater(
                        one, abs(z) * steep, weight * steep * factor * factor, zero
                    )
                else:
                    slope = maximum(-one, minimum(one, z * steep))
                    D[first + j] = weight * slope * factor
                    smooth_row = fma(weight * slope, fma(slope, half, z), smooth_row)
                    exact_row = fma(weight, abs(z), exact_row)
        smooth, exact = smooth + smooth_row, exact + exact_row
    return total(smooth), total(exact)


@kernel
def _sums(
    A: np.ndarray,
    weights: np.ndarray,
    U: np.ndarray,
    V: np.ndarray,
    factors: np.ndarray,
    corner: float,
    work: np.ndarray,
    lanes: np.ndarray,
    right: np.ndarray,
    left: np.ndarray,
) -> tuple[float, float]:
    (length, n, m), batch, across = A.shape, work.shape[1], V.shape[1]
    C, D = vectors(work), shift(vectors(work), batch * n * across)
    smooth = exact = 0.0
    for first in range(0, length, batch):
        count, w = min(batch, length - first), shift(numbers(weights), first)
        wide = count * across
        for k in range(count):
            matrix = shift(numbers(A), (first + k) * n * m)
            for line in range(0, n * m, 2 * width(A)):
                prefetch(shift(matrix, batch * n * m + opaque(line)))
            multiply(
                (matrix, m, 1),
                (vectors(V), 1, across),
                shift(D, k * across),
                wide,
                n,
                across,
                m,
                OVERWRITE,
            )
        multiply((numbers(U), 1, n), (D, 1, wide), C, wide, n, wide, n, OVERWRITE)
        for order in range(len(left)):
            if corner > 0:
                rounded, value = _huber(
                    C, D, w, (n, count, across), vectors(factors), corner, order == 1
                )
            else:
                rounded = value = _quartic(C, D, w, n, count, across, order == 1)
            smooth, exact = smooth + rounded, exact + value
            multiply(
                (C, wide, 1),
                (D, wide, 1),
                shift(vectors(lanes), order * n * n),
                n,
                n,
                n,
                wide,
                ADD,
            )
            columns, out = (
                (numbers(work), 1, across * width(A)),
                shift(vectors(right), order * m * across),
            )
            multiply(columns, (D, 1, across), out, across, m, across, n * count, ADD)
    drain(vectors(lanes), left.size, numbers(left))
    return smooth, exact


def _padded(matrix: np.ndarray, dtype: np.dtype) -> np.ndarray:
    rows, columns = matrix.shape
    array = allocate((rows, -(-columns // lane_count(dtype))), dtype)
    flat = array.reshape(rows, -1)
    flat[:, :columns], flat[:, columns:] = matrix, 0
    return array


class RotationSums:
    """The sums over a chunk for the coefficients C = Uᵀ A V, under −c⁴ or, with a `corner`, under |factor·c|."""

    def __init__(
        self,
        U: np.ndarray,
        V: np.ndarray,
        dtype: np.dtype,
        orders: int,
        corner: float,
        factors: np.ndarray | None,
    ) -> None:
        self.U, self.V = np.array(U, dtype, order="C"), _padded(V, dtype)
        self.factors = self.V if factors is None else _padded(factors, dtype)
        self.orders, self.corner = orders, float(corner)
        self.arguments = U, V, dtype, orders, corner, factors

    def __reduce__(self) -> tuple:
        # Built again on a worker, because a copy would lose its alignment.
        return RotationSums, self.arguments

    def __call__(
        self, A: np.ndarray, weights: np.ndarray | None
    ) -> tuple[float, float, np.ndarray, np.ndarray]:
        """The rounded and the exact penalty; Σ C f′ᵀ and Σ C² f″ᵀ; Σ Cᵀ f′ and Σ C²ᵀ f″."""
        (length, n, m), across, orders = A.shape, self.V.shape[1], self.orders
        batch = (
            max(3, _BATCH_BYTES // (n * self.V[0].nbytes)) | 1
        )  # odd, so that rows spread over the cache's sets
        work, lanes = (
            allocate((2, batch, n * across), A.dtype),
            allocate((orders, n, n), A.dtype, 0),
        )
        right, left = (
            allocate((orders, m, across), A.dtype, 0),
            np.zeros((orders, n, n)),
        )
        weights = (
            np.ones(length, A.dtype) if weights is None else weights.astype(A.dtype)
        )
        smooth, exact = _sums(
            read_only(A),
            weights,
            self.U,
            self.V,
            self.factors,
            self.corner,
            work,
            lanes,
            right,
            left,
        )
        return (
            smooth,
            exact,
            left,
            right.reshape(orders, m, -1)[:, :, :m].astype(np.float64),
        )
