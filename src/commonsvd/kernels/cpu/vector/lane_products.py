"""Products over sets of small matrices, laid side by side."""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import (
    ADD_LOWER,
    OVERWRITE,
    allocate,
    drain,
    multiply,
    pack,
    read_only,
    spread,
    vector_count,
)
from commonsvd.kernels.cpu.vector.simd import fma, numbers, shift, splat, vectors, width

SUM_LENGTH = 1024  # terms added in working precision before the sum moves to float64
_CACHED_VECTORS = 512  # 16 kB, which stay in the first-level cache together
_LEAST_RUN = 8  # terms of one product: with fewer, storing its sums would dominate


@kernel
def _mirror(lower: np.ndarray) -> None:
    for i in range(len(lower)):
        for j in range(i):
            lower[j, i] = lower[i, j]


def mirrored(lower: np.ndarray) -> np.ndarray:
    """The matrix, with its lower triangle copied over its upper one in place."""
    _mirror(lower)
    return lower


@kernel
def _product_sums(
    A: np.ndarray,
    roots: np.ndarray,
    norms: np.ndarray,
    work: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
) -> None:
    count, n, m = A.shape
    lanes = width(A)
    pitch = m | 1  # odd, so that a column spreads over the cache's sets
    groups = len(norms)
    left_sums = vectors(work)
    right_sums = shift(left_sums, n * n)
    group = shift(left_sums, n * n + m * m)
    rows = (group, pitch, 1)
    columns = (group, 1, pitch)
    run = max(1, SUM_LENGTH // max(n, m))
    for first in range(0, groups, run):
        for g in range(first, min(first + run, groups)):
            source = shift(numbers(A), g * lanes * n * m)
            last = min(lanes, count - g * lanes) - 1
            vectors(norms)[g] = pack(source, last, n, m, vectors(roots)[g], rows)
            multiply(rows, rows, left_sums, n, n, n, m, ADD_LOWER)
            multiply(columns, columns, right_sums, m, m, m, n, ADD_LOWER)
        drain(left_sums, n * n, numbers(left))
        drain(right_sums, m * m, numbers(right))


def product_sums(
    A: np.ndarray, roots: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Σ r²·A Aᵀ, Σ r²·Aᵀ A and each ‖A‖², in one read."""
    count, n, m = A.shape
    factors = spread(np.ones(count, A.dtype) if roots is None else roots, A.dtype)
    norms = allocate(factors.shape[:1], A.dtype)
    left = np.zeros((n, n))
    right = np.zeros((m, m))
    # Both sums, and one group of matrices.
    work = allocate((n * n + m * m + n * (m | 1),), A.dtype, 0)
    _product_sums(read_only(A), factors, norms, work, left, right)
    return mirrored(left), mirrored(right), norms.reshape(-1)[:count]


@kernel
def _kept_norms(
    left: np.ndarray,
    A: np.ndarray,
    right: np.ndarray,
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    count, n, m = A.shape
    r = left.shape[1]
    s = right.shape[1]
    lanes = width(A)
    groups = out.shape[1]
    n_pitch = n | 1
    m_pitch = m | 1
    coefficients = vectors(work)
    half = shift(coefficients, r * s)
    rows = (shift(half, s * n_pitch), m_pitch, 1)
    for g in range(groups):
        source = shift(numbers(A), g * lanes * n * m)
        last = min(lanes, count - g * lanes) - 1
        vectors(out)[groups + g] = pack(source, last, n, m, splat(A, 1), rows)
        multiply((numbers(right), 1, s), rows, half, n_pitch, s, n, m, OVERWRITE)
        x = (numbers(left), 1, r)
        y = (half, n_pitch, 1)
        multiply(x, y, coefficients, s, r, s, n, OVERWRITE)
        kept = splat(A, 0)
        for i in range(r):
            row = splat(A, 0)
            for j in range(i * s, i * s + s):
                row = fma(coefficients[j], coefficients[j], row)
            kept += row
        vectors(out)[g] = kept


def kept_norms(
    left: np.ndarray, A: np.ndarray, right: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each ‖leftᵀ·A·right‖² and each ‖A‖², in one read."""
    count, n, m = A.shape
    r = left.shape[1]
    s = right.shape[1]
    work = allocate((r * s + s * (n | 1) + n * (m | 1),), A.dtype)
    out = allocate((2, vector_count(count, A.dtype)), A.dtype)
    _kept_norms(left.copy(), read_only(A), right.copy(), work, out)
    kept, norms = out.reshape(2, -1)[:, :count]
    return kept, norms


@kernel
def _outer_sum(
    factors: np.ndarray, roots: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    groups, rank, pitch, _ = factors.shape
    size = len(out)
    count = groups * rank
    run = max(_LEAST_RUN, _CACHED_VECTORS // pitch)
    group = row = 0
    for index, first in enumerate(range(0, count, run)):
        start = shift(vectors(factors), first * pitch)
        length = min(run, count - first)
        for i in range(length):
            root = vectors(roots)[row * groups + group]
            group, row = (group + 1, 0) if row + 1 == rank else (group, row + 1)
            for j in range(size):
                start[i * pitch + j] *= root
        columns = (start, 1, pitch)
        multiply(columns, columns, vectors(work), size, size, size, length, ADD_LOWER)
        if index % (SUM_LENGTH // run) == 0 or first + run >= count:
            drain(vectors(work), size * size, numbers(out))


def outer_sum(factors: np.ndarray, size: int, roots: np.ndarray) -> np.ndarray:
    """Σ r²·x xᵀ over Jacobi's vectors x of `size` entries, which are overwritten."""
    rank, count = roots.shape
    out = np.zeros((size, size))
    padded = allocate((rank, len(factors)), factors.dtype)
    padded.reshape(rank, -1)[:, :count] = roots
    padded.reshape(rank, -1)[:, count:] = 0
    _outer_sum(factors, padded, allocate((size, size), factors.dtype, 0), out)
    return mirrored(out)
