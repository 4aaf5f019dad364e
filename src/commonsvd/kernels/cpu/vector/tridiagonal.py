"""Turning the rows of matrices in lanes until they are nearly orthogonal.

Their Gram matrix is made tridiagonal by reflections, and then diagonal by QR steps. The
rows follow each of these. That takes a third of the work of the Jacobi sweeps that it
replaces, and one sweep afterwards restores the digits that the Gram matrix has lost.
"""

from typing import Any

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import ADD_LOWER, Pointer, dot, multiply, rotate
from commonsvd.kernels.cpu.vector.simd import (
    any_greater,
    as_numbers,
    fma,
    if_greater,
    maximum,
    opaque,
    shift,
    splat,
    sqrt,
    width,
)

_STEPS_PER_ROW = 4  # a safeguard: under two are usual, and the sweeps finish any rest


def work_size(count: int) -> int:
    """The vectors that `nearly_orthogonal` needs for so many rows."""
    return count * (count | 1) + 3 * count


@kernel(forceinline=True)
def _reflect_gram(gram: Pointer, pitch: int, size: int, v: Pointer, w: Pointer) -> None:
    """H·G·H for H = I − v vᵀ, on the lower triangle of the leading block."""
    for i in range(size):
        row = shift(gram, i * pitch)
        v_i = v[i]
        along = row[i] * v_i
        for j in range(i):
            at = opaque(j)
            entry = row[at]
            along = fma(entry, v[at], along)
            w[at] = fma(entry, v_i, w[at])
        w[i] = along
    half = dot(v, w, size) * splat(v, -0.5)
    for i in range(size):
        w[i] = fma(half, v[i], w[i])
    for i in range(size):
        row = shift(gram, i * pitch)
        v_i = -v[i]
        w_i = -w[i]
        for j in range(i + 1):
            at = opaque(j)
            row[at] = fma(v_i, w[at], fma(w_i, v[at], row[at]))


@kernel(forceinline=True)
def _reflect_rows(rows: Pointer, size: int, length: int, v: Pointer) -> None:
    """H·X for the first rows, four columns at a time; the last may be repeated."""
    pitch = length | 1
    for j0 in range(0, length, 4):
        j1 = min(j0 + 1, length - 1)
        j2 = min(j0 + 2, length - 1)
        j3 = min(j0 + 3, length - 1)
        a0 = a1 = a2 = a3 = splat(v, 0)
        for i in range(size):
            row = shift(rows, opaque(i * pitch))
            a0 = fma(-v[i], row[j0], a0)
            a1 = fma(-v[i], row[j1], a1)
            a2 = fma(-v[i], row[j2], a2)
            a3 = fma(-v[i], row[j3], a3)
        for i in range(size):
            row = shift(rows, opaque(i * pitch))
            new0 = fma(v[i], a0, row[j0])
            new1 = fma(v[i], a1, row[j1])
            new2 = fma(v[i], a2, row[j2])
            new3 = fma(v[i], a3, row[j3])
            row[j0] = new0
            row[j1] = new1
            row[j2] = new2
            row[j3] = new3


@kernel(forceinline=True)
def _reflector(x: Pointer, size: int, small: Any) -> Any:
    """Replace x by the v for which I − v vᵀ leaves only x's last entry; return that.

    Where x is small, v is zero.
    """
    zero = splat(x, 0)
    norm = sqrt(dot(x, x, size))
    last = x[size - 1]
    signed = if_greater(zero, last, -norm, norm)
    x[size - 1] = last + signed
    scale = splat(x, 1) / sqrt(norm * (norm + abs(last)))
    scale = if_greater(norm, small, scale, zero)
    for j in range(size):
        x[opaque(j)] *= scale
    return if_greater(norm, small, -signed, zero)


@kernel(forceinline=True)
def _wilkinson_shift(d: Pointer, e: Pointer, end: int, small: Any) -> Any:
    """For each lane's last block of 2×2 that is not diagonal yet."""
    zero = splat(d, 0)
    upper = lower = between = zero
    for i in range(end):
        size = abs(e[i])
        upper = if_greater(size, small, d[i], upper)
        lower = if_greater(size, small, d[i + 1], lower)
        between = if_greater(size, small, e[i], between)
        e[i] = if_greater(size, small, e[i], zero)
    gap = (upper - lower) * splat(d, 0.5)
    reach = maximum(abs(gap) + sqrt(fma(gap, gap, between * between)), small)
    return lower - between * between / if_greater(zero, gap, -reach, reach)


@kernel(forceinline=True)
def _qr_step(
    d: Pointer, e: Pointer, end: int, origin: Any, rows: Pointer, length: int
) -> None:
    """T − origin·I = QR, and T = RQ + origin·I, for T's diagonals d and e.

    The shift is explicit, so that a lane whose T has split needs no other code.
    """
    pitch = length | 1
    zero = splat(d, 0)
    one = splat(d, 1)
    pivot = d[0] - origin
    c = one
    s = zero
    for i in range(end):
        beside = e[i]
        below = d[i + 1] - origin
        radius = sqrt(fma(pivot, pivot, beside * beside))
        inverse = one / radius
        new_c = if_greater(abs(beside), zero, pivot * inverse, one)
        new_s = if_greater(abs(beside), zero, beside * inverse, zero)
        radius = if_greater(abs(beside), zero, radius, pivot)
        above = c * beside
        if i:
            e[i - 1] = s * radius
        turned = fma(new_c, above, new_s * below)
        d[i] = fma(c * new_c, radius, fma(new_s, turned, origin))
        c = new_c
        s = new_s
        pivot = fma(c, below, -s * above)
        rotate(shift(rows, i * pitch), shift(rows, (i + 1) * pitch), length, c, s)
    e[end - 1] = s * pivot
    d[end] = fma(c, pivot, origin)


@kernel(forceinline=True)
def _sort_rows(
    rows: Pointer, count: int, length: int, keys: Pointer, places: Pointer
) -> None:
    """Put each lane's rows in descending order of `keys`, which are overwritten."""
    zero = splat(rows, 0)
    one = splat(rows, 1)
    for i in range(count):
        place = zero
        for j in range(i):
            place += if_greater(keys[i], keys[opaque(j)], zero, one)
        for j in range(i + 1, count):
            place += if_greater(keys[opaque(j)], keys[i], one, zero)
        places[i] = place
    lanes = width(as_numbers(rows))
    pitch = length | 1
    column = as_numbers(keys)
    for e in range(length):
        for i in range(count):
            entries = as_numbers(shift(rows, i * pitch + e))
            targets = as_numbers(shift(places, i))
            for lane in range(lanes):
                column[int(targets[lane]) * lanes + lane] = entries[lane]
        for i in range(count):
            rows[i * pitch + e] = keys[i]


@kernel
def nearly_orthogonal(
    rows: Pointer, count: int, length: int, work: Pointer, negligible: float
) -> None:
    """Turn `count` rows until their products with each other are `negligible`.

    They are left longest first.
    """
    small = splat(rows, negligible)
    pitch = count | 1
    gram = work
    d = shift(work, count * pitch)
    e = shift(d, count)
    spare = shift(e, count)
    for index in range(count * pitch):
        gram[index] = splat(rows, 0)
    matrix = (rows, length | 1, 1)
    multiply(matrix, matrix, gram, pitch, count, count, length, ADD_LOWER)

    for size in range(count - 1, 1, -1):
        v = shift(gram, size * pitch)
        e[size - 1] = _reflector(v, size, small)
        _reflect_gram(gram, pitch, size, v, spare)
        _reflect_rows(rows, size, length, v)
    e[0] = gram[pitch]
    for i in range(count):
        d[i] = gram[i * pitch + i]

    end = count - 1
    for _ in range(_STEPS_PER_ROW * count):
        while end and not any_greater(abs(e[end - 1]), small):
            end -= 1
        if not end:
            break
        _qr_step(d, e, end, _wilkinson_shift(d, e, end, small), rows, length)
    _sort_rows(rows, count, length, d, spare)
