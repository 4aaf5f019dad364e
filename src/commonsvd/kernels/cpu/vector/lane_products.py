"""Products over sets of small matrices, laid side by side."""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.native.processor import VECTOR_BYTES
from commonsvd.kernels.cpu.vector.lanes import (
    ADD,
    OVERWRITE,
    Matrix,
    Pointer,
    allocate,
    drain,
    lane_count,
    multiply,
    pack,
    read_only,
    spread,
    vector_count,
)
from commonsvd.kernels.cpu.vector.simd import (
    fma,
    numbers,
    opaque,
    shift,
    splat,
    vectors,
    width,
)

SUM_LENGTH = 1024  # terms added in working precision before the sum moves to float64
_CACHED_VECTORS = (16 << 10) // VECTOR_BYTES  # these stay in the first-level cache
_BATCH_VECTORS = 100  # small matrices are packed so many at a time, for longer products
_LEAST_RUN = 8  # terms of one product: with fewer, storing its sums would dominate


def mirrored(triangle: np.ndarray) -> np.ndarray:
    """The symmetric matrix of which this is one triangle, with zeros for the other."""
    whole = triangle + triangle.T
    np.fill_diagonal(whole, triangle.diagonal())
    return whole


@kernel(forceinline=True)
def _add_corner(x: Matrix, out: Pointer, pitch: int, rows: int, inner: int) -> None:
    """Add the upper triangle of x·xᵀ for up to four rows. The last is repeated."""
    x0, row_step, step = x
    i1 = min(1, rows - 1)
    i2 = min(2, rows - 1)
    i3 = min(3, rows - 1)
    x1 = shift(x0, i1 * row_step)
    x2 = shift(x0, i2 * row_step)
    x3 = shift(x0, i3 * row_step)
    o1 = shift(out, i1 * pitch)
    o2 = shift(out, i2 * pitch)
    o3 = shift(out, i3 * pitch)
    aa, ab, ac, ad = out[0], out[i1], out[i2], out[i3]
    bb, bc, bd = o1[i1], o1[i2], o1[i3]
    cc, cd, dd = o2[i2], o2[i3], o3[i3]
    at = 0
    for _ in range(inner):
        a, b, c, d = x0[at], x1[at], x2[at], x3[at]
        aa, ab, ac, ad = fma(a, a, aa), fma(a, b, ab), fma(a, c, ac), fma(a, d, ad)
        bb, bc, bd = fma(b, b, bb), fma(b, c, bc), fma(b, d, bd)
        cc, cd, dd = fma(c, c, cc), fma(c, d, cd), fma(d, d, dd)
        at = opaque(at + step)
    out[0], out[i1], out[i2], out[i3] = aa, ab, ac, ad
    o1[i1], o1[i2], o1[i3] = bb, bc, bd
    o2[i2], o2[i3], o3[i3] = cc, cd, dd


@kernel(forceinline=True)
def _add_gram(x: Matrix, out: Pointer, size: int, inner: int) -> None:
    """Add the upper triangle of x·xᵀ to the square `out`, in each lane."""
    start, row_step, step = x
    for top in range(0, size, 4):
        band = (shift(start, top * row_step), row_step, step)
        corner = shift(out, top * (size + 1))
        _add_corner(band, corner, size, size - top, inner)
        if top + 4 < size:
            rest = (shift(start, (top + 4) * row_step), row_step, step)
            multiply(band, rest, shift(corner, 4), size, 4, size - top - 4, inner, ADD)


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
    groups = len(norms)
    without_root = groups - len(roots)  # these groups share the first
    left_sums = vectors(work)
    right_sums = shift(left_sums, n * n)
    packed = shift(left_sums, n * n + m * m)
    terms = 0
    for first in range(0, groups, batch):
        length = min(batch, groups - first)
        # Side by side, the groups are one wide matrix and, read otherwise, a tall one.
        pitch = m | 1 if batch == 1 else m  # odd spreads a column over the cache's sets
        for k in range(length):
            g = first + k
            source = shift(numbers(A), g * lanes * n * m)
            last = min(lanes, count - g * lanes) - 1
            root = vectors(roots)[max(g - without_root, 0)]
            place = (shift(packed, k * m), length * pitch, 1)
            vectors(norms)[g] = pack(source, last, n, m, root, place)
        rows = (packed, length * pitch, 1)
        columns = (packed, 1, pitch)
        _add_gram(rows, left_sums, n, length * m)
        _add_gram(columns, right_sums, m, length * n)
        terms += length * max(n, m)
        if terms >= SUM_LENGTH or first + batch >= groups:
            drain(left_sums, n * n, numbers(left))
            drain(right_sums, m * m, numbers(right))
            terms = 0


def product_sums(
    A: np.ndarray, roots: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Σ r²·A Aᵀ, Σ r²·Aᵀ A and each ‖A‖², in one read."""
    count, n, m = A.shape
    lanes = lane_count(A.dtype)
    if roots is None:
        roots = np.ones(min(count, lanes + (count - 1) % lanes + 1), A.dtype)
    norms = allocate((vector_count(count, A.dtype),), A.dtype)
    left = np.zeros((n, n))
    right = np.zeros((m, m))
    batch = max(1, _BATCH_VECTORS // (n * m))
    # Both sums, and one batch of groups.
    work = allocate((n * n + m * m + batch * n * (m | 1),), A.dtype, 0)
    factors = spread(roots, A.dtype)
    _product_sums(read_only(A), factors, norms, work, batch, left, right)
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
        _add_gram((start, 1, pitch), vectors(work), size, length)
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
