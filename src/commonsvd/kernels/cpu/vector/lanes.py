"""Matrices side by side, one in each lane of a vector.

A group of four to sixteen is one matrix of vectors, so any shape fills every lane. It
is given as (pointer, step between rows, step between columns). Swapping the steps
transposes it.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.native.processor import VECTOR_BYTES
from commonsvd.kernels.cpu.vector.simd import (
    element,
    fma,
    gather,
    gather_run,
    opaque,
    per_vector,
    prefetch,
    scatter,
    shift,
    splat,
    total,
    width,
)

Pointer: TypeAlias = Any
Matrix: TypeAlias = tuple[Pointer, int, int]

# What `multiply` does with its result.
OVERWRITE = 0
ADD = 1
ADD_LOWER = 2

_LEAST_LEAD = 64  # vectors that the prefetch runs ahead, however small a matrix is
_CACHE_LINE = 64  # bytes; an aligned vector never spans two


def lane_count(dtype: np.dtype) -> int:
    return VECTOR_BYTES // dtype.itemsize


def vector_count(length: int, dtype: np.dtype) -> int:
    """How many vectors hold this many numbers."""
    return -(-length // lane_count(dtype))


def allocate(
    shape: tuple[int, ...], dtype: np.dtype, fill: float | None = None
) -> np.ndarray:
    """An aligned array of vectors; the lanes are its extra last axis."""
    size = math.prod(shape) * VECTOR_BYTES
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    array = raw[start : start + size].view(dtype).reshape(*shape, lane_count(dtype))
    if fill is not None:
        array.fill(fill)
    return array


def spread(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """One number for each matrix as one vector for each group, padded with zeros."""
    array = allocate((vector_count(len(values), dtype),), dtype)
    array[-1] = 0
    array.reshape(-1)[: len(values)] = values
    return array


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba would compile a kernel again for a writable array."""
    view = array.view()
    view.flags.writeable = False
    return view


@kernel(forceinline=True)
def _prefetch_later(source: Pointer, size: int, index: int) -> None:
    """A part of a later group: the hardware cannot guess the strides of a gather."""
    prefetch(shift(source, (max(size, _LEAST_LEAD) + index) * width(source)))


@kernel(forceinline=True)
def _next_place(
    place: tuple[int, int], columns: int, row_step: int, column_step: int
) -> tuple[int, int]:
    """The offset and the column of a matrix's next entry, row by row."""
    offset, column = place
    if column + 1 < columns:
        return offset + column_step, column + 1
    return offset + row_step - column * column_step, 0


@kernel(forceinline=True)
def pack(
    source: Pointer, last: int, rows: int, columns: int, factor: Any, out: Matrix
) -> Any:
    """Copy matrices 0…last, times `factor`, into the lanes.

    Returns their squared norms, without the factor.
    """
    target, row_step, column_step = out
    size = rows * columns
    lanes = width(source)
    norms = splat(source, 0)
    place = (0, 0)
    whole = size - size % lanes
    for start in range(0, whole, lanes):
        run = gather_run(shift(source, opaque(start)), size, last)
        part = splat(source, 0)
        for k in range(lanes):
            _prefetch_later(source, size, start + k)
            target[place[0]] = run[k] * factor
            part = fma(run[k], run[k], part)
            place = _next_place(place, columns, row_step, column_step)
        norms += part
    for index in range(whole, size):
        _prefetch_later(source, size, index)
        value = gather(shift(source, opaque(index)), size, last)
        target[place[0]] = value * factor
        norms = fma(value, value, norms)
        place = _next_place(place, columns, row_step, column_step)
    return norms


@kernel(forceinline=True)
def unpack(matrix: Matrix, rows: int, columns: int, target: Pointer, last: int) -> None:
    """Copy lanes 0…last out to consecutive matrices."""
    source, row_step, column_step = matrix
    for i in range(rows):
        for j in range(columns):
            scatter(
                shift(target, i * columns + j),
                rows * columns,
                last,
                source[i * row_step + j * column_step],
            )


@kernel(forceinline=True)
def multiply(
    x: Matrix,
    y: Matrix,
    out: Pointer,
    pitch: int,
    rows: int,
    columns: int,
    inner: int,
    mode: int,
) -> None:
    """out[i·pitch + j] = Σ_k x[i, k]·y[j, k] in each lane, that is x·yᵀ.

    x may also be a matrix of plain numbers. `ADD` adds to `out`, and `ADD_LOWER` does
    so for at least its lower triangle. Tiles of 4×2 sums stay in registers; at an edge
    the last row or column is repeated, which stores the same value twice.
    """
    left, left_row, left_step = x
    right, right_row, right_step = y
    zero = splat(out, 0)
    for i0 in range(0, rows, 4):
        i1 = min(i0 + 1, rows - 1)
        i2 = min(i0 + 2, rows - 1)
        i3 = min(i0 + 3, rows - 1)
        x0 = shift(left, i0 * left_row)
        x1 = shift(left, i1 * left_row)
        x2 = shift(left, i2 * left_row)
        x3 = shift(left, i3 * left_row)
        o0 = shift(out, i0 * pitch)
        o1 = shift(out, i1 * pitch)
        o2 = shift(out, i2 * pitch)
        o3 = shift(out, i3 * pitch)
        end = i3 // per_vector(left) + 2 if mode == ADD_LOWER else columns + 1
        for half in range(end >> 1):
            j0 = 2 * half
            j1 = min(2 * half + 1, columns - 1)
            y0 = shift(right, j0 * right_row)
            y1 = shift(right, j1 * right_row)
            # The tile: a0…a3 are the sums of column j0, and b0…b3 those of j1.
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
            x_at = y_at = 0
            for _ in range(inner):
                a = y0[y_at]
                b = y1[y_at]
                c0 = element(x0, x_at)
                c1 = element(x1, x_at)
                c2 = element(x2, x_at)
                c3 = element(x3, x_at)
                a0 = fma(c0, a, a0)
                b0 = fma(c0, b, b0)
                a1 = fma(c1, a, a1)
                b1 = fma(c1, b, b1)
                a2 = fma(c2, a, a2)
                b2 = fma(c2, b, b2)
                a3 = fma(c3, a, a3)
                b3 = fma(c3, b, b3)
                x_at = opaque(x_at + left_step)
                y_at = opaque(y_at + right_step)
            if mode != OVERWRITE:
                a0 = a0 + o0[j0]
                a1 = a1 + o1[j0]
                a2 = a2 + o2[j0]
                a3 = a3 + o3[j0]
                b0 = b0 + o0[j1]
                b1 = b1 + o1[j1]
                b2 = b2 + o2[j1]
                b3 = b3 + o3[j1]
            o0[j0] = a0
            o1[j0] = a1
            o2[j0] = a2
            o3[j0] = a3
            o0[j1] = b0
            o1[j1] = b1
            o2[j1] = b2
            o3[j1] = b3


@kernel(forceinline=True)
def dot(x: Pointer, y: Pointer, length: int) -> Any:
    even = odd = splat(x, 0)
    for half in range(length >> 1):
        e = opaque(2 * half)
        even = fma(x[e], y[e], even)
        odd = fma(x[e + 1], y[e + 1], odd)
    if length & 1:
        even = fma(x[length - 1], y[length - 1], even)
    return even + odd


@kernel(forceinline=True)
def rotate(x: Pointer, y: Pointer, length: int, c: Any, s: Any) -> None:
    """Turn two runs of vectors by the angle whose cosine is c and whose sine is s."""
    for half in range(length >> 1):
        e = opaque(2 * half)
        # Two entries a turn: all four loads come before the first store.
        x0 = x[e]
        y0 = y[e]
        x1 = x[e + 1]
        y1 = y[e + 1]
        new_x0 = fma(c, x0, s * y0)
        new_x1 = fma(c, x1, s * y1)
        new_y0 = fma(-s, x0, c * y0)
        new_y1 = fma(-s, x1, c * y1)
        x[e] = new_x0
        x[e + 1] = new_x1
        y[e] = new_y0
        y[e + 1] = new_y1
    if length & 1:
        x0 = x[length - 1]
        y0 = y[length - 1]
        new_x0 = fma(c, x0, s * y0)
        new_y0 = fma(-s, x0, c * y0)
        x[length - 1] = new_x0
        y[length - 1] = new_y0


@kernel
def drain(sums: Pointer, count: int, out: Pointer) -> None:
    """Add the lanes of `count` vectors to float64 numbers, and clear them.

    Done often, it keeps float32 sums short.
    """
    for index in range(count):
        out[index] += total(sums[index])
        sums[index] = splat(sums, 0)
