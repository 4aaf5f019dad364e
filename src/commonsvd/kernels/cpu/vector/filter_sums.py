"""The sums behind Pham's loss and its gradient, in one read of a set.

The filters lie along the lanes. A complex matrix is read as real and imaginary parts in
turn, and its products with the filters have their two parts side by side.
"""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import (
    OVERWRITE,
    allocate,
    lane_count,
    multiply,
    read_only,
    vector_count,
)
from commonsvd.kernels.cpu.vector.simd import fma, numbers, shift, splat, vectors

_DOUBLE = np.dtype(np.float64)


@kernel
def _pham_sums(
    C: np.ndarray,
    weights: np.ndarray,
    work: np.ndarray,
    diagonals: np.ndarray,
) -> None:
    """`work` holds the filters' columns, the sums, a product and its right factor."""
    count, side, inner = C.shape
    pitch = work.shape[2]
    across = diagonals.shape[1]
    used = across * (inner // side)
    left = vectors(work)
    sums = shift(left, side * pitch)
    products = shift(sums, side * pitch)
    right = (shift(products, side * pitch), 1, pitch)
    for k in range(count):
        matrix = (shift(numbers(C), k * side * inner), inner, 1)
        multiply(matrix, right, products, pitch, side, used, inner, OVERWRITE)
        for first in range(across):
            diagonal = splat(C, 0)
            for part in range(first, used, across):
                for at in range(part, side * pitch, pitch):
                    diagonal = fma(left[at], products[at], diagonal)
            vectors(diagonals)[k * across + first] = diagonal
            slope = splat(C, weights[k]) / diagonal
            for part in range(first, used, across):
                for at in range(part, side * pitch, pitch):
                    sums[at] = fma(slope, products[at], sums[at])


def pham_sums(
    filters: np.ndarray, C: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Entry (i, i) of each B C Bᴴ as row i, and Σ w/dᵢ·C bᵢᴴ as row i."""
    count, side, _ = C.shape
    is_complex = C.dtype.kind == "c"
    parts = 1 + is_complex
    across = vector_count(side, _DOUBLE)
    pitch = parts * across | 1  # an odd one spreads the rows over the cache's sets
    work = allocate((3 + parts, side, pitch), _DOUBLE, 0)
    left, sums = work[:2].reshape(2, side, -1)
    right = work[3:].reshape(parts * side, -1)
    real = np.s_[:, :side]
    offset = across * lane_count(_DOUBLE)
    imaginary = np.s_[:, offset : offset + side]

    left[real] = filters.real.T
    if is_complex:
        left[imaginary] = -filters.imag.T
        right[1::2][real] = filters.imag.T
        right[1::2][imaginary] = filters.real.T
    right[::parts] = left

    diagonals = allocate((count, across), _DOUBLE)
    matrices = read_only(np.ascontiguousarray(C).view(_DOUBLE))
    _pham_sums(matrices, read_only(np.ascontiguousarray(weights)), work, diagonals)
    summed = sums[real] + 1j * sums[imaginary] if is_complex else sums[real]
    return diagonals.reshape(count, -1)[real].T, summed.T
