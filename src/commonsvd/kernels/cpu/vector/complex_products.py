"""Σ A Aᴴ and Σ Aᴴ A of complex matrices, by three real products where four are usual.

For A = X + iY, the real part of A Aᴴ is X Xᵀ + Y Yᵀ, and the imaginary part is
(X + Y)(X − Y)ᵀ − X Xᵀ + Y Yᵀ. Only the lower triangle of each product is needed.
"""

from typing import Any

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lane_products import SUM_LENGTH
from commonsvd.kernels.cpu.vector.lanes import (
    ADD_LOWER,
    Pointer,
    allocate,
    drain,
    multiply,
    pack,
    read_only,
    spread,
    vector_count,
)
from commonsvd.kernels.cpu.vector.row_products import drain_lower
from commonsvd.kernels.cpu.vector.simd import (
    as_numbers,
    gather,
    numbers,
    opaque,
    shift,
    splat,
    vectors,
    width,
)

# Up to this many entries, four copies of a group of matrices stay in the cache.
_LANE_ENTRIES = 1100
_DRAINED_MATRICES = 16


@kernel
def _lane_sums(
    parts: np.ndarray,
    roots: np.ndarray,
    norms: np.ndarray,
    work: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
) -> None:
    """`parts` has X and Y in turn along its rows. So has the copy with X ± Y."""
    count, n, doubled = parts.shape
    m = doubled // 2
    lanes = width(parts)
    pitch = doubled | 1
    groups = len(norms)
    left_sums = vectors(work)
    right_sums = shift(left_sums, 3 * n * n)
    group = shift(right_sums, 3 * m * m)
    mixed = shift(group, n * pitch)
    run = max(1, SUM_LENGTH // max(n, m))
    for g in range(groups):
        source = shift(numbers(parts), g * lanes * n * doubled)
        last = min(lanes, count - g * lanes) - 1
        root = vectors(roots)[g]
        vectors(norms)[g] = pack(source, last, n, doubled, root, (group, pitch, 1))
        for i in range(n):
            for j in range(m):
                at = opaque(i * pitch + 2 * j)
                x = group[at]
                y = group[at + 1]
                mixed[at] = x + y
                mixed[at + 1] = x - y
        for k in range(3):
            first = shift(group, k if k < 2 else n * pitch)
            second = shift(first, k // 2)
            out = shift(left_sums, k * n * n)
            multiply((first, pitch, 2), (second, pitch, 2), out, n, n, n, m, ADD_LOWER)
            out = shift(right_sums, k * m * m)
            multiply((first, 2, pitch), (second, 2, pitch), out, m, m, m, n, ADD_LOWER)
        if (g + 1) % run == 0 or g + 1 == groups:
            drain(left_sums, 3 * n * n, numbers(left))
            drain(right_sums, 3 * m * m, numbers(right))


@kernel
def _split(
    matrix: tuple[Pointer, int, int], rows: int, size: int, root: Any, out: Pointer
) -> None:
    """X, Y, X + Y and X − Y times `root`, one after another, with rows of vectors."""
    source, row_step, column_step = matrix
    lanes = width(source)
    across = -(-size // lanes)
    pitch = across | 1
    plane = rows * pitch
    factor = splat(source, root)
    for j in range(across):
        last = min(lanes, size - j * lanes) - 1
        for i in range(rows):
            at = shift(source, opaque(i) * row_step + j * lanes * column_step)
            x = gather(at, column_step, last) * factor
            y = gather(shift(at, 1), column_step, last) * factor
            place = i * pitch + j
            out[place] = x
            out[place + plane] = y
            out[place + 2 * plane] = x + y
            out[place + 3 * plane] = x - y


@kernel
def _add_products(planes: Pointer, rows: int, size: int, sums: Pointer) -> None:
    """Add the three products over the rows that `_split` has made."""
    lanes = width(planes)
    across = -(-size // lanes)
    pitch = across | 1
    for k in range(3):
        first = shift(planes, k * rows * pitch)
        second = shift(first, k // 2 * rows * pitch)
        x = (as_numbers(first), 1, pitch * lanes)
        out = shift(sums, k * size * across)
        multiply(x, (second, 1, pitch), out, across, size, across, rows, ADD_LOWER)


@kernel
def _row_sums(
    parts: np.ndarray, roots: np.ndarray, work: np.ndarray, out: np.ndarray, side: int
) -> None:
    """The three sums of one side, over matrices that are too large for the lanes."""
    count, n, doubled = parts.shape
    lanes = width(parts)
    size = out.shape[1]
    across = -(-size // lanes)
    rows = n if side else doubled // 2
    row_step = doubled if side else 2
    column_step = 2 if side else doubled
    sums = vectors(work)
    planes = shift(sums, 3 * size * across)
    for index in range(count):
        source = shift(numbers(parts), index * n * doubled)
        _split((source, row_step, column_step), rows, size, roots[index], planes)
        _add_products(planes, rows, size, sums)
        if (index + 1) % _DRAINED_MATRICES == 0 or index + 1 == count:
            for k in range(3):
                own = as_numbers(shift(sums, k * size * across))
                target = shift(numbers(out), k * size * size)
                drain_lower(own, size, across * lanes, target)


def _hermitian(products: np.ndarray) -> np.ndarray:
    """A Aᴴ, from the lower triangles of the three products of A's rows."""
    xx, yy, mixed = products
    below = np.tril(xx + yy + 1j * (mixed - xx + yy), -1)
    return below + below.conj().T + np.diag(xx.diagonal() + yy.diagonal())


def product_sums(
    A: np.ndarray, roots: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Σ r²·A Aᴴ, Σ r²·Aᴴ A and each ‖A‖²."""
    count, n, m = A.shape
    dtype = A.real.dtype
    parts = read_only(np.ascontiguousarray(A).view(dtype))
    if roots is None:
        roots = np.ones(count)
    left = np.zeros((3, n, n))
    right = np.zeros((3, m, m))
    if n * m <= _LANE_ENTRIES and max(n, m) ** 2 <= 2 * _LANE_ENTRIES:
        factors = spread(roots, dtype)
        norms = allocate(factors.shape[:1], dtype)
        # The sums, and a group of matrices with its copy.
        work = allocate((3 * (n * n + m * m) + 2 * n * (2 * m | 1),), dtype, 0)
        _lane_sums(parts, factors, norms, work, left, right)
        norms = norms.reshape(-1)[:count]
    else:
        flat = parts.reshape(count, -1)
        with np.errstate(over="ignore", invalid="ignore"):
            norms = np.vecdot(flat, flat)
        for side, (size, rows, out) in enumerate([(n, m, left), (m, n, right)]):
            pitch = vector_count(size, dtype) | 1
            work = allocate(((3 * size + 4 * rows) * pitch,), dtype, 0)
            _row_sums(parts, roots, work, out, side)
    with np.errstate(over="ignore", invalid="ignore"):
        return _hermitian(left), _hermitian(right).conj(), norms
