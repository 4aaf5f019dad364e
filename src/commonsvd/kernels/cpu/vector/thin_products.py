"""A·B and Aᵀ·(A·B) for a dense A and a thin B, in one read of A. BLAS would spend most of its time repacking A.

Three rows of A meet four columns of B at a time: their twelve sums fill the registers.
"""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import Pointer, allocate, lane_count, read_only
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

_BAND, _TILE = (
    12,
    128,
)  # rows, and vectors of each, that share one load of B into the first-level cache


@kernel(forceinline=True)
def _there(rows: Pointer, x: Pointer, pitch: int, length: int, sums: Pointer) -> None:
    (p, q, r), y, z, w = rows, shift(x, pitch), shift(x, 2 * pitch), shift(x, 3 * pitch)
    p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = r0 = r1 = r2 = r3 = splat(x, 0)
    for step in range(length // width(x)):
        i = opaque(step * width(x))
        a, b, c, v = (
            load(shift(p, i)),
            load(shift(q, i)),
            load(shift(r, i)),
            load(shift(x, i)),
        )
        p0, q0, r0, v = fma(a, v, p0), fma(b, v, q0), fma(c, v, r0), load(shift(y, i))
        p1, q1, r1, v = fma(a, v, p1), fma(b, v, q1), fma(c, v, r1), load(shift(z, i))
        p2, q2, r2, v = fma(a, v, p2), fma(b, v, q2), fma(c, v, r2), load(shift(w, i))
        p3, q3, r3 = fma(a, v, p3), fma(b, v, q3), fma(c, v, r3)
    for index, vector in enumerate((p0, p1, p2, p3, q0, q1, q2, q3, r0, r1, r2, r3)):
        sums[index] += total(vector)


@kernel(forceinline=True)
def _back(
    rows: Pointer, x: Pointer, pitch: int, length: int, sums: Pointer, ahead: Pointer
) -> None:
    (p, q, r), y, z, w = rows, shift(x, pitch), shift(x, 2 * pitch), shift(x, 3 * pitch)
    p0, p1, p2, p3 = (
        splat(x, sums[0]),
        splat(x, sums[1]),
        splat(x, sums[2]),
        splat(x, sums[3]),
    )
    q0, q1, q2, q3 = (
        splat(x, sums[4]),
        splat(x, sums[5]),
        splat(x, sums[6]),
        splat(x, sums[7]),
    )
    r0, r1, r2, r3 = (
        splat(x, sums[8]),
        splat(x, sums[9]),
        splat(x, sums[10]),
        splat(x, sums[11]),
    )
    for step in range(length // width(x)):
        i = opaque(step * width(x))
        prefetch(shift(ahead, 3 * i))
        prefetch(shift(ahead, 3 * i + 2 * width(x)))
        a, b, c = load(shift(p, i)), load(shift(q, i)), load(shift(r, i))
        store(shift(x, i), fma(c, r0, fma(b, q0, fma(a, p0, load(shift(x, i))))))
        store(shift(y, i), fma(c, r1, fma(b, q1, fma(a, p1, load(shift(y, i))))))
        store(shift(z, i), fma(c, r2, fma(b, q2, fma(a, p2, load(shift(z, i))))))
        store(shift(w, i), fma(c, r3, fma(b, q3, fma(a, p3, load(shift(w, i))))))


@kernel
def _band(
    rows: Pointer, count: int, length: int, block: np.ndarray, sums: Pointer, back: bool
) -> None:
    """For `count` rows: their products with the block's rows into `sums`, or with `back`, the reverse into `block`."""
    pitch, ahead = (
        block.shape[1],
        shift(rows, _BAND * length),
    )  # the next band loads while this one is in the cache
    for start in range(0, length, _TILE * width(block)):
        size = min(_TILE * width(block), length - start)
        for left in range(0, len(block), 4):
            x = shift(numbers(block), left * pitch + start)
            for top in range(0, count, 3):
                p, last, own = (
                    shift(rows, top * length + start),
                    min(3, count - top) - 1,
                    shift(sums, left * _BAND + 4 * top),
                )
                three = p, shift(p, min(1, last) * length), shift(p, last * length)
                if back:
                    _back(
                        three,
                        x,
                        pitch,
                        size,
                        own,
                        shift(ahead, start * _BAND + top * size),
                    )
                else:
                    _there(three, x, pitch, size, own)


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
    for top in range(0, count, _BAND):
        rows, height = shift(numbers(A), top * length), min(_BAND, count - top)
        sums.fill(0)
        _band(rows, height, length, columns, numbers(sums), np.bool_(False))
        for column in range(len(columns)):
            own = sums[column >> 2, :, column & 3]
            for row in range(height):
                for i in range(whole, length):
                    own[row] += A[top + row, i] * columns[column, i]
                image[top + row, column] = own[row]
                own[row] = returning[top + row, column]
                for i in range(whole, length):
                    out[column, i] += A[top + row, i] * own[row]
            for row in range(
                height, _BAND
            ):  # missing rows repeat the last, and must add nothing
                own[row] = 0
        _band(rows, height, length, out, numbers(sums), np.bool_(True))


def normal_product(
    A: np.ndarray, block: np.ndarray, other: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A·block, and Aᵀ times `other` or else times that first product, for a contiguous real A."""
    (length, count), padded = block.shape, -(-block.shape[1] // 4) * 4
    pitch = (
        -(-length // lane_count(A.dtype)) | 1
    )  # odd, so that the columns spread over the cache's sets
    columns, out = allocate((2, padded, pitch), A.dtype, 0).reshape(2, padded, -1)
    columns[:count, :length], image = block.T, np.empty((len(A), padded), A.dtype)
    returning = image
    if other is not None:
        returning = np.zeros_like(image)
        returning[:, :count] = other
    _normal_product(
        read_only(A),
        columns,
        image,
        returning,
        out,
        np.empty((padded // 4, _BAND, 4), A.dtype),
    )
    return image[:, :count], out[:count, :length].T
