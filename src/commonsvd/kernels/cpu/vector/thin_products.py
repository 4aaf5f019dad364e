"""A·B and Aᵀ·(A·B) for a dense A and a thin B, in one read of A.

BLAS would spend most of its time repacking A. Here three rows of A meet four columns of
B at a time: their twelve sums fill the registers.
"""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.native.processor import VECTOR_BYTES
from commonsvd.kernels.cpu.vector.lanes import (
    Pointer,
    allocate,
    read_only,
    vector_count,
)
from commonsvd.kernels.cpu.vector.simd import (
    fma,
    load,
    numbers,
    opaque,
    prefetch,
    shift,
    splat,
    store,
    total,
    width,
)

# Rows, and vectors of each, that share one load of B into the first-level cache.
_BAND = 12
_TILE = 1024 // VECTOR_BYTES

# A band of longer rows is gone from the cache before the way back. It may as well be
# higher then, so that B is read less often.
_LONG_ROW_BYTES = 24 << 10
_HIGH_BAND = 48


@kernel(forceinline=True)
def _fetch(rows: Pointer, index: int) -> None:
    p, q, r = rows
    prefetch(shift(p, index))
    prefetch(shift(q, index))
    prefetch(shift(r, index))


@kernel(forceinline=True)
def _forward_tile(
    rows: Pointer, x: Pointer, pitch: int, length: int, sums: Pointer, lead: int
) -> None:
    """Add to `sums` the products of rows p, q, r with B's columns x, y, z, w."""
    p, q, r = rows
    y = shift(x, pitch)
    z = shift(x, 2 * pitch)
    w = shift(x, 3 * pitch)
    p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = r0 = r1 = r2 = r3 = splat(x, 0)
    for step in range(length // width(x)):
        i = opaque(step * width(x))
        _fetch(rows, i + lead)
        a = load(shift(p, i))
        b = load(shift(q, i))
        c = load(shift(r, i))
        v = load(shift(x, i))
        p0 = fma(a, v, p0)
        q0 = fma(b, v, q0)
        r0 = fma(c, v, r0)
        v = load(shift(y, i))
        p1 = fma(a, v, p1)
        q1 = fma(b, v, q1)
        r1 = fma(c, v, r1)
        v = load(shift(z, i))
        p2 = fma(a, v, p2)
        q2 = fma(b, v, q2)
        r2 = fma(c, v, r2)
        v = load(shift(w, i))
        p3 = fma(a, v, p3)
        q3 = fma(b, v, q3)
        r3 = fma(c, v, r3)
    for index, vector in enumerate((p0, p1, p2, p3, q0, q1, q2, q3, r0, r1, r2, r3)):
        sums[index] += total(vector)


@kernel(forceinline=True)
def _adjoint_tile(
    rows: Pointer, x: Pointer, pitch: int, length: int, sums: Pointer, lead: int
) -> None:
    """Add to the columns x, y, z, w the rows p, q, r, weighted by `sums`."""
    p, q, r = rows
    y = shift(x, pitch)
    z = shift(x, 2 * pitch)
    w = shift(x, 3 * pitch)
    p0 = splat(x, sums[0])
    p1 = splat(x, sums[1])
    p2 = splat(x, sums[2])
    p3 = splat(x, sums[3])
    q0 = splat(x, sums[4])
    q1 = splat(x, sums[5])
    q2 = splat(x, sums[6])
    q3 = splat(x, sums[7])
    r0 = splat(x, sums[8])
    r1 = splat(x, sums[9])
    r2 = splat(x, sums[10])
    r3 = splat(x, sums[11])
    for step in range(length // width(x)):
        i = opaque(step * width(x))
        _fetch(rows, i + lead)
        a = load(shift(p, i))
        b = load(shift(q, i))
        c = load(shift(r, i))
        store(shift(x, i), fma(c, r0, fma(b, q0, fma(a, p0, load(shift(x, i))))))
        store(shift(y, i), fma(c, r1, fma(b, q1, fma(a, p1, load(shift(y, i))))))
        store(shift(z, i), fma(c, r2, fma(b, q2, fma(a, p2, load(shift(z, i))))))
        store(shift(w, i), fma(c, r3, fma(b, q3, fma(a, p3, load(shift(w, i))))))


@kernel
def _band(
    rows: Pointer,
    count: int,
    length: int,
    block: np.ndarray,
    sums: np.ndarray,
    back: bool,
) -> None:
    """The products of `count` rows with the block's rows, into `sums`.

    With `back` it is the reverse: the rows, weighted by `sums`, into `block`.
    """
    pitch = block.shape[1]
    band = sums.shape[1]
    # What loads meanwhile: the next band, or the next tile of long rows.
    lead = band * length if band == _BAND else _TILE * width(block)
    for start in range(0, length, _TILE * width(block)):
        size = min(_TILE * width(block), length - start)
        for top in range(0, count, 3):
            p = shift(rows, top * length + start)
            last = min(3, count - top) - 1
            three = p, shift(p, min(1, last) * length), shift(p, last * length)
            for left in range(0, len(block), 4):
                x = shift(numbers(block), left * pitch + start)
                own = shift(numbers(sums), left * band + 4 * top)
                if back:
                    _adjoint_tile(three, x, pitch, size, own, lead)
                else:
                    _forward_tile(three, x, pitch, size, own, lead)


@kernel
def _normal_product(
    A: np.ndarray,
    columns: np.ndarray,
    image: np.ndarray,
    returning: np.ndarray,
    out: np.ndarray,
    sums: np.ndarray,
) -> None:
    count, length = A.shape
    whole = length - length % width(A)
    band = sums.shape[1]
    for top in range(0, count, band):
        rows = shift(numbers(A), top * length)
        height = min(band, count - top)
        sums.fill(0)
        _band(rows, height, length, columns, sums, np.bool_(False))
        for column in range(len(columns)):
            own = sums[column >> 2, :, column & 3]
            for row in range(height):
                for i in range(whole, length):
                    own[row] += A[top + row, i] * columns[column, i]
                image[top + row, column] = own[row]
                own[row] = returning[top + row, column]
                for i in range(whole, length):
                    out[column, i] += A[top + row, i] * own[row]
            # Missing rows repeat the last, and must add nothing.
            for row in range(height, band):
                own[row] = 0
        _band(rows, height, length, out, sums, np.bool_(True))


def normal_product(
    A: np.ndarray, block: np.ndarray, other: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A·block and Aᵀ·A·block, or with `other`, A·block and Aᵀ·other.

    A is real and contiguous.
    """
    length, count = block.shape
    tiles = -(-count // 4)
    padded = 4 * tiles
    pitch = vector_count(length, A.dtype) | 1  # odd, to spread over the cache's sets
    columns, out = allocate((2, padded, pitch), A.dtype, 0).reshape(2, padded, -1)
    columns[:count, :length] = block.T
    image = np.empty((len(A), padded), A.dtype)
    returning = image
    if other is not None:
        returning = np.zeros_like(image)
        returning[:, :count] = other
    band = _HIGH_BAND if length * A.itemsize > _LONG_ROW_BYTES else _BAND
    sums = np.empty((tiles, band, 4), A.dtype)
    _normal_product(read_only(A), columns, image, returning, out, sums)
    return image[:, :count], out[:count, :length].T
