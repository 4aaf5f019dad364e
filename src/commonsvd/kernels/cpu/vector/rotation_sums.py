"""One read of a set for its coefficients, their penalty, and its derivatives' sums.

A few matrices at a time are laid out as (row, matrix, column), with each row padded to
whole vectors. Every step is then one plain matrix product that stays in the cache.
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
    multiply,
    read_only,
    vector_count,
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

_BATCH_BYTES = 10 << 10  # two arrays of this size stay in the first-level cache
_LEAST_BATCH = 3  # matrices, however large: they share each load of the sums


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
    """Put the first derivative of −w·c⁴ in D; or else the second, and square C.

    Returns the penalty.
    """
    value = splat(C, 0)
    for i in range(n):
        row = splat(C, 0)
        for k in range(count):
            factor = splat(C, weights[k]) * splat(C, -12 if second else -4)
            first = (i * count + k) * across
            for at in range(first, first + across):
                c = C[at]
                if second:
                    square = c * c
                    curvature = factor * c * c
                    C[at] = square
                    D[at] = curvature
                else:
                    slope = factor * c * (c * c)
                    D[at] = slope
                    row = fma(slope, c, row)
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
    """The same for w·|factor·c|, rounded within `corner` of zero.

    Returns the rounded penalty and the exact one.
    """
    n, count, across = sizes
    zero = splat(C, 0)
    one = splat(C, 1)
    steep = splat(C, 1 / corner)
    half = splat(C, -corner / 2)
    smooth = exact = zero
    for i in range(n):
        smooth_row = exact_row = zero
        for k in range(count):
            weight = splat(C, weights[k])
            first = (i * count + k) * across
            for j in range(across):
                c = C[first + j]
                factor = factors[i * across + j]
                z = c * factor
                if second:
                    C[first + j] = c * c
                    distance = abs(z) * steep  # below one within the corner
                    curvature = weight * steep * factor * factor
                    D[first + j] = if_greater(one, distance, curvature, zero)
                else:
                    slope = maximum(-one, minimum(one, z * steep))
                    D[first + j] = weight * slope * factor
                    smooth_row = fma(weight * slope, fma(slope, half, z), smooth_row)
                    exact_row = fma(weight, abs(z), exact_row)
        smooth = smooth + smooth_row
        exact = exact + exact_row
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
    length, n, m = A.shape
    batch = work.shape[1]
    across = V.shape[1]
    C = vectors(work)
    D = shift(vectors(work), batch * n * across)
    smooth = exact = 0.0
    for first in range(0, length, batch):
        count = min(batch, length - first)
        w = shift(numbers(weights), first)
        wide = count * across
        for k in range(count):
            matrix = shift(numbers(A), (first + k) * n * m)
            for line in range(0, n * m, 2 * width(A)):
                prefetch(shift(matrix, batch * n * m + opaque(line)))
            x = (matrix, m, 1)
            y = (vectors(V), 1, across)
            multiply(x, y, shift(D, k * across), wide, n, across, m, OVERWRITE)
        multiply((numbers(U), 1, n), (D, 1, wide), C, wide, n, wide, n, OVERWRITE)
        for order in range(len(left)):
            if corner > 0:
                rounded, value = _huber(
                    C, D, w, (n, count, across), vectors(factors), corner, order == 1
                )
            else:
                rounded = value = _quartic(C, D, w, n, count, across, order == 1)
            smooth = smooth + rounded
            exact = exact + value
            out = shift(vectors(lanes), order * n * n)
            multiply((C, wide, 1), (D, wide, 1), out, n, n, n, wide, ADD)
            columns = (numbers(work), 1, across * width(A))
            out = shift(vectors(right), order * m * across)
            multiply(columns, (D, 1, across), out, across, m, across, n * count, ADD)
    drain(vectors(lanes), left.size, numbers(left))
    return smooth, exact


def _padded(matrix: np.ndarray, dtype: np.dtype) -> np.ndarray:
    rows, columns = matrix.shape
    array = allocate((rows, vector_count(columns, dtype)), dtype)
    flat = array.reshape(rows, -1)
    flat[:, :columns] = matrix
    flat[:, columns:] = 0
    return array


class RotationSums:
    """The sums over a chunk for the coefficients C = Uᵀ A V.

    The penalty is −c⁴ or, with a `corner`, |factor·c|.
    """

    def __init__(
        self,
        U: np.ndarray,
        V: np.ndarray,
        dtype: np.dtype,
        orders: int,
        corner: float,
        factors: np.ndarray | None,
    ) -> None:
        self.U = np.array(U, dtype, order="C")
        self.V = _padded(V, dtype)
        self.factors = self.V if factors is None else _padded(factors, dtype)
        self.orders = orders
        self.corner = float(corner)
        self.arguments = U, V, dtype, orders, corner, factors

    def __reduce__(self) -> tuple:
        # Built again on a worker, because a copy would lose its alignment.
        return RotationSums, self.arguments

    def __call__(
        self, A: np.ndarray, weights: np.ndarray | None
    ) -> tuple[float, float, np.ndarray, np.ndarray]:
        """The rounded and exact penalties; Σ C f′ᵀ, Σ C² f″ᵀ; Σ Cᵀ f′, Σ C²ᵀ f″."""
        length, n, m = A.shape
        across = self.V.shape[1]
        batch = max(_LEAST_BATCH, _BATCH_BYTES // (n * self.V[0].nbytes))
        batch |= 1  # odd, so that rows spread over the cache's sets
        work = allocate((2, batch, n * across), A.dtype)
        lanes = allocate((self.orders, n, n), A.dtype, 0)
        right = allocate((self.orders, m, across), A.dtype, 0)
        left = np.zeros((self.orders, n, n))
        if weights is None:
            weights = np.ones(length, A.dtype)
        else:
            weights = weights.astype(A.dtype)
        penalty = (self.U, self.V, self.factors, self.corner)
        smooth, exact = _sums(read_only(A), weights, *penalty, work, lanes, right, left)
        right = right.reshape(self.orders, m, -1)[:, :, :m].astype(np.float64)
        return smooth, exact, left, right
