"""Products over middle-sized matrices, one at a time, each row a run of vectors.

BLAS would copy both operands of every product again, which at these sizes takes as long
as the arithmetic.
"""

from typing import Any

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lane_products import SUM_LENGTH, mirrored
from commonsvd.kernels.cpu.vector.lanes import (
    ADD_LOWER,
    OVERWRITE,
    Pointer,
    allocate,
    lane_count,
    multiply,
    read_only,
    vector_count,
)
from commonsvd.kernels.cpu.vector.simd import (
    as_numbers,
    fma,
    gather,
    load,
    numbers,
    opaque,
    prefetch,
    scatter,
    shift,
    splat,
    store,
    total,
    vectors,
    width,
)

# Rows that one call of `multiply` should see, to spread the loads and stores of its
# sums.
_BATCH_ROWS = 64
_LEAST_LEAD = 256  # numbers that the prefetch runs ahead, however small a matrix is


@kernel(forceinline=True)
def _copy_rows(
    source: Pointer, n: int, m: int, factor: Any, inside: Any, out: Pointer, pitch: int
) -> Any:
    """Copy a matrix, times `factor`, and return its squared norm.

    `inside` marks the lanes of a row's remainder.
    """
    lanes = width(source)
    whole = m // lanes
    norm = splat(source, 0)
    for i in range(n):
        row = shift(source, i * m)
        part = splat(source, 0)
        for j in range(whole):
            at = shift(row, opaque(j) * lanes)
            prefetch(shift(at, n * m))
            value = load(at)
            scaled = value * factor
            part = fma(value, value, part)
            out[i * pitch + j] = scaled
        if whole * lanes < m:
            value = gather(shift(row, whole * lanes), 1, m - whole * lanes - 1) * inside
            scaled = value * factor
            part = fma(value, value, part)
            out[i * pitch + whole] = scaled
        norm += part
    return total(norm)


@kernel
def drain_lower(sums: Pointer, size: int, pitch: int, out: Pointer) -> None:
    """Add a lower triangle of sums to float64 numbers, and clear it."""
    for i in range(size):
        for j in range(i + 1):
            out[i * size + j] += sums[i * pitch + j]
            sums[i * pitch + j] = 0


@kernel
def _product_sums(
    A: np.ndarray,
    roots: np.ndarray,
    norms: np.ndarray,
    work: np.ndarray,
    batch: int,
    left: np.ndarray,
    right: np.ndarray,
) -> None:
    count, n, m = A.shape
    lanes = width(A)
    down = -(-n // lanes)
    across = -(-m // lanes)
    n_pitch = down | 1
    m_pitch = across | 1
    inside = vectors(work)[0]
    left_sums = shift(vectors(work), 1)
    right_sums = shift(left_sums, n * down)
    rows = shift(right_sums, m * across)
    columns = shift(rows, batch * n * m_pitch)
    for index, first in enumerate(range(0, count, batch)):
        length = min(batch, count - first)
        for k in range(length):
            copy = shift(rows, k * n * m_pitch)
            source = shift(numbers(A), (first + k) * n * m)
            root = splat(A, roots[first + k])
            norms[first + k] = _copy_rows(source, n, m, root, inside, copy, m_pitch)
            # Transpose the copy, one band of rows at a time.
            for i in range(down):
                band = as_numbers(shift(copy, i * lanes * m_pitch))
                last = min(lanes, n - i * lanes) - 1
                for j in range(m):
                    column = gather(shift(band, opaque(j)), m_pitch * lanes, last)
                    columns[(k * m + j) * n_pitch + i] = column
        x = (as_numbers(rows), 1, m_pitch * lanes)
        y = (rows, 1, m_pitch)
        multiply(x, y, right_sums, across, m, across, length * n, ADD_LOWER)
        x = (as_numbers(columns), 1, n_pitch * lanes)
        y = (columns, 1, n_pitch)
        multiply(x, y, left_sums, down, n, down, length * m, ADD_LOWER)
        if (index + 1) % (SUM_LENGTH // _BATCH_ROWS) == 0 or first + batch >= count:
            drain_lower(as_numbers(left_sums), n, down * lanes, numbers(left))
            drain_lower(as_numbers(right_sums), m, across * lanes, numbers(right))


def product_sums(
    A: np.ndarray, roots: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Σ r²·A Aᵀ, Σ r²·Aᵀ A and each ‖A‖², in one read."""
    count, n, m = A.shape
    n_pitch = vector_count(n, A.dtype) | 1
    m_pitch = vector_count(m, A.dtype) | 1
    batch = max(1, _BATCH_ROWS // max(n, m))
    # A mask for the last vector of a row, both sums, and the batch with its transpose.
    sums_size = n * n_pitch + m * m_pitch
    batch_size = batch * (n * m_pitch + m * n_pitch)
    work = allocate((1 + sums_size + batch_size,), A.dtype, 0)
    work[0, : m % lane_count(A.dtype)] = 1
    left = np.zeros((n, n))
    right = np.zeros((m, m))
    norms = np.empty(count, A.dtype)
    if roots is None:
        roots = np.ones(count)
    _product_sums(read_only(A), roots, norms, work, batch, left, right)
    return mirrored(left), mirrored(right), norms


@kernel
def _two_sided(
    left: np.ndarray,
    A: np.ndarray,
    right: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> bool:
    count, n, m = A.shape
    _, r, s = out.shape
    lanes = width(A)
    whole = s // lanes
    across = -(-s // lanes)
    pitch = right.shape[1]
    half = vectors(work)
    result = shift(vectors(work), n * pitch)
    probe = zero = splat(A, 0)
    for k in range(count):
        source = shift(numbers(A), k * n * m)
        for line in range(0, n * m, 2 * lanes):
            prefetch(shift(source, max(n * m, _LEAST_LEAD) + opaque(line)))
        x = (source, m, 1)
        y = (vectors(right), 1, pitch)
        multiply(x, y, half, pitch, n, across, m, OVERWRITE)
        x = (numbers(left), 1, r)
        y = (half, 1, pitch)
        multiply(x, y, result, pitch, r, across, n, OVERWRITE)
        # Every entry enters every coefficient, so one of them shows any NaN.
        probe = fma(result[0], zero, probe)
        for i in range(r):
            row = shift(numbers(out), (k * r + i) * s)
            for j in range(whole):
                store(shift(row, opaque(j) * lanes), result[i * pitch + j])
            if whole < across:
                rest = shift(row, whole * lanes)
                last = s - whole * lanes - 1
                scatter(rest, 1, last, result[i * pitch + whole])
    return total(probe) == 0


def two_sided(
    left: np.ndarray, A: np.ndarray, right: np.ndarray, out: np.ndarray
) -> bool:
    """Fill `out` with leftᵀ·A·right. Returns False if A may hold NaN or infinity."""
    n, r = left.shape
    m, s = right.shape
    padded = allocate((m, vector_count(s, A.dtype) | 1), A.dtype, 0)
    padded.reshape(m, -1)[:, :s] = right
    work = allocate((n + r, padded.shape[1]), A.dtype)
    return _two_sided(left.copy(), read_only(A), padded, work, out)
