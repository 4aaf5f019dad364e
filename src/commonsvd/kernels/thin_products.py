"""A·B and Aᵀ·(A·B) for a dense A and a thin B, in one read of A. BLAS would spend most of its time repacking A."""

import numpy as np

from commonsvd.kernels.jit import kernel
from commonsvd.kernels.lanes import Pointer
from commonsvd.kernels.simd import fma, numbers, opaque, shift, splat, vectors

BAND = 5  # rows taken together: their ten sums fill the registers


@kernel(forceinline=True)
def _band(
    rows: Pointer, last: int, length: int, block: Pointer, pitch: int, sums: Pointer, out: Pointer, ahead: int
) -> None:
    """For rows 0…last and two vectors at a time: of two columns of the block or, with `ahead`, of two of its rows.

    Missing rows repeat the last, with sums of zero.
    """
    zero = splat(rows, 0)
    p, q, r = rows, shift(rows, min(1, last) * length), shift(rows, min(2, last) * length)
    s, t = shift(rows, min(3, last) * length), shift(rows, last * length)
    p0 = p1 = q0 = q1 = r0 = r1 = s0 = s1 = t0 = t1 = zero
    for pair in range((length + ahead) >> ahead):
        i = opaque(pair << ahead)
        x, y, j = block[i * pitch], block[i * pitch + 1], min(i + 1, length - 1) if ahead else i
        p0, p1 = fma(splat(p, p[i]), x, p0), fma(splat(p, p[j]), y, p1)
        q0, q1 = fma(splat(p, q[i]), x, q0), fma(splat(p, q[j]), y, q1)
        r0, r1 = fma(splat(p, r[i]), x, r0), fma(splat(p, r[j]), y, r1)
        s0, s1 = fma(splat(p, s[i]), x, s0), fma(splat(p, s[j]), y, s1)
        t0, t1 = fma(splat(p, t[i]), x, t0), fma(splat(p, t[j]), y, t1)
    (q0, q1), (r0, r1) = (q0, q1) if last > 0 else (zero, zero), (r0, r1) if last > 1 else (zero, zero)
    (s0, s1), (t0, t1) = (s0, s1) if last > 2 else (zero, zero), (t0, t1) if last > 3 else (zero, zero)
    if ahead:
        p0, q0, r0, s0, t0 = p1, q1, r1, s1, t1 = p0 + p1, q0 + q1, r0 + r1, s0 + s1, t0 + t1
    sums[0], sums[pitch], sums[2 * pitch], sums[3 * pitch], sums[4 * pitch] = p0, q0, r0, s0, t0
    sums = shift(sums, 1 - ahead)
    sums[0], sums[pitch], sums[2 * pitch], sums[3 * pitch], sums[4 * pitch] = p1, q1, r1, s1, t1
    for pair in range((length + ahead) >> ahead):
        i = opaque(pair << ahead)
        x, y, j = out[i * pitch], out[i * pitch + 1], min(i + 1, length - 1) if ahead else i
        x, y = fma(splat(p, p[i]), p0, x), fma(splat(p, p[j]), p1, y)
        x, y = fma(splat(p, q[i]), q0, x), fma(splat(p, q[j]), q1, y)
        x, y = fma(splat(p, r[i]), r0, x), fma(splat(p, r[j]), r1, y)
        x, y = fma(splat(p, s[i]), s0, x), fma(splat(p, s[j]), s1, y)
        out[i * pitch], out[i * pitch + 1] = fma(splat(p, t[i]), t0, x), fma(splat(p, t[j]), t1, y)


@kernel
def there_and_back(rows: np.ndarray, block: np.ndarray, image: np.ndarray, out: np.ndarray) -> None:
    """image = rows·block and out += rowsᵀ·image, on arrays of vectors.

    `image` has `BAND` spare rows. `block` and `out` have one, which in `block` is zero.
    """
    (count, length), pitch = rows.shape, block.shape[1]
    for top in range(0, count, BAND):
        band, last = shift(numbers(rows), top * length), min(BAND, count - top) - 1
        sums = shift(vectors(image), top * pitch)
        if pitch == 1:
            _band(band, last, length, vectors(block), 1, sums, vectors(out), 1)
        for lane in range(0, pitch - 1, 2):
            _band(
                band, last, length, shift(vectors(block), lane), pitch, shift(sums, lane), shift(vectors(out), lane), 0
            )
