"""Products over sets of middle-sized matrices, one at a time, with each row as a run of vectors.

BLAS would copy both operands of every product again, which at these sizes takes as long as the arithmetic.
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

_BATCH_ROWS = 64  # rows that one call of `multiply` should see, to spread the loads and stores of its sums


@kernel(forceinline=True)
def _copy_rows(
    source: Pointer, n: int, m: int, factor: Any, inside: Any, out: Pointer, pitch: int
) -> Any:
    """Copy a matrix, times `factor`, and return its squared norm. `inside` marks the lanes of a row's remainder."""
    lanes = width(source)
    whole, norm = m // lanes, splat(source, 0)
    for i in range(n):
        row, part = shift(source, i * m), splat(source, 0)
        for j in range(whole):
            at = shift(row, opaque(j) * lanes)
            prefetch(shift(at, n * m))
            value = load(at)
            out[i * pitch + j], part = value * factor, fma(value, value, part)
        if whole * lanes < m:
            value = gather(shift(row, whole * lanes), 1, m - whole * lanes - 1) * inside
            out[i * pitch + whole], part = value * factor, fma(value, value, part)
        norm += part
    return total(norm)


@kernel
def _drain(sums: Pointer, size: int, pitch: int, out: Pointer) -> None:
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
    (count, n, m), lanes = A.shape, width(A)
    down, across = -(-n // lanes), -(-m // lanes)
    n_pitch, m_pitch = down | 1, across | 1
    inside, left_sums = vectors(work)[0], shift(vectors(work), 1)
    right_sums = shift(left_sums, n * down)
    rows = shift(right_sums, m * across)
    columns = shift(rows, batch * n * m_pitch)
    for index, first in enumerate(range(0, count, batch)):
        length = min(batch, count - first)
        for k in range(length):
            copy, source = (
                shift(rows, k * n * m_pitch),
                shift(numbers(A), (first + k) * n * m),
            )
            norms[first + k] = _copy_rows(
                source, n, m, splat(A, roots[first + k]), inside, copy, m_pitch
            )
            for i in range(down):
                band, last = (
                    as_numbers(shift(copy, i * lanes * m_pitch)),
                    min(lanes, n - i * lanes) - 1,
                )
                for j in range(m):
                    columns[(k * m + j) * n_pitch + i] = gather(
                        shift(band, opaque(j)), m_pitch * lanes, last
                    )
        x, y = (as_numbers(rows), 1, m_pitch * lanes), (rows, 1, m_pitch)
        multiply(x, y, right_sums, across, m, across, length * n, ADD_LOWER)
        x, y = (as_numbers(columns), 1, n_pitch * lanes), (columns, 1, n_pitch)
        multiply(x, y, left_sums, down, n, down, length * m, ADD_LOWER)
        if (index + 1) % (SUM_LENGTH // _BATCH_ROWS) == 0 or first + batch >= count:
            _drain(as_numbers(left_sums), n, down * lanes, numbers(left))
            _drain(as_numbers(right_sums), m, across * lanes, numbers(right))


def product_sums(
    A: np.ndarray, roots: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Σ r²·A Aᵀ, Σ r²·Aᵀ A and each ‖A‖², in one read."""
    (count, n, m), lanes = A.shape, lane_count(A.dtype)
    n_pitch, m_pitch, batch = (
        -(-n // lanes) | 1,
        -(-m // lanes) | 1,
        max(1, _BATCH_ROWS // max(n, m)),
    )
    work = allocate(
        (1 + n * n_pitch + m * m_pitch + batch * (n * m_pitch + m * n_pitch),),
        A.dtype,
        0,
    )
    work[0, : m % lanes] = 1
    left, right, norms = np.zeros((n, n)), np.zeros((m, m)), np.empty(count, A.dtype)
    _product_sums(
        read_only(A),
        np.ones(count) if roots is None else roots,
        norms,
        work,
        batch,
        left,
        right,
    )
    return mirrored(left), mirrored(right), norms


@kernel
def _two_sided(
    left: np.ndarray,
    A: np.ndarray,
    right: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> bool:
    (count, n, m), (_, r, s), lanes = A.shape, out.shape, width(A)
    whole, across, pitch = s // lanes, -(-s // lanes), right.shape[1]
    half, result = vectors(work), shift(vectors(work), n * pitch)
    probe = zero = splat(A, 0)
    for k in range(count):
        source = shift(numbers(A), k * n * m)
        for line in range(0, n * m, 2 * lanes):
            prefetch(shift(source, max(n * m, 256) + opaque(line)))
        multiply(
            (source, m, 1),
            (vectors(right), 1, pitch),
            half,
            pitch,
            n,
            across,
            m,
            OVERWRITE,
        )
        multiply(
            (numbers(left), 1, r),
            (half, 1, pitch),
            result,
            pitch,
            r,
            across,
            n,
            OVERWRITE,
        )
        probe = fma(
            result[0], zero, probe
        )  # every entry of the matrix enters every coefficient
        for i in range(r):
            row = shift(numbers(out), (k * r + i) * s)
            for j in range(whole):
                store(shift(row, opaque(j) * lanes), result[i * pitch + j])
            if whole < across:
                scatter(
                    shift(row, whole * lanes),
                    1,
                    s - whole * lanes - 1,
                    result[i * pitch + whole],
                )
    return total(probe) == 0


def two_sided(
    left: np.ndarray, A: np.ndarray, right: np.ndarray, out: np.ndarray
) -> bool:
    """Fill `out` with leftᵀ·A·right. Returns False if A may hold NaN or infinity."""
    (n, r), (m, s) = left.shape, right.shape
    padded = allocate((m, -(-s // lane_count(A.dtype)) | 1), A.dtype, 0)
    padded.reshape(m, -1)[:, :s] = right
    return _two_sided(
        left.copy(),
        read_only(A),
        padded,
        allocate((n + r, padded.shape[1]), A.dtype),
        out,
    )
