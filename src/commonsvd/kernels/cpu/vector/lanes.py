"""Matrices side by side: a group of four or eight is one matrix of vectors, so any shape fills every lane.

A matrix of vectors is given as (pointer, step between rows, step between columns). Swapping the steps transposes it.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.simd import (
    VECTOR_BYTES,
    element,
    fma,
    gather,
    opaque,
    per_vector,
    prefetch,
    scatter,
    shift,
    splat,
    total,
)

Pointer: TypeAlias = Any
Matrix: TypeAlias = tuple[Pointer, int, int]

OVERWRITE, ADD, ADD_LOWER = 0, 1, 2


def lane_count(dtype: np.dtype) -> int:
    return VECTOR_BYTES // dtype.itemsize


def allocate(
    shape: tuple[int, ...], dtype: np.dtype, fill: float | None = None
) -> np.ndarray:
    """An aligned array of vectors; the lanes are its extra last axis."""
    size = math.prod(shape) * VECTOR_BYTES
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    array = raw[start : start + size].view(dtype).reshape(*shape, lane_count(dtype))
    if fill is not None:
        array.fill(fill)
    return array


def spread(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """One number for each matrix as one vector for each group, with zeros in the last group's spare lanes."""
    array = allocate((-(-len(values) // lane_count(dtype)),), dtype)
    array[-1] = 0
    array.reshape(-1)[: len(values)] = values
    return array


def read_only(array: np.ndarray) -> np.ndarray:
    """Numba compiles once for writable arrays and once for read-only ones, so always give it the second kind."""
    view = array.view()
    view.flags.writeable = False
    return view


@kernel(forceinline=True)
def pack(
    source: Pointer, last: int, rows: int, columns: int, factor: Any, out: Matrix
) -> Any:
    """Copy matrices 0…last, times `factor`, into the lanes. Returns their squared norms, without the factor."""
    target, row_step, column_step = out
    size, lanes = rows * columns, last + 1
    norms = splat(source, 0)
    for i in range(rows):
        row = splat(source, 0)
        for j in range(columns):
            index = opaque(i * columns + j)
            prefetch(
                shift(source, (size + index) * lanes)
            )  # the next group: the hardware cannot guess these strides
            value = gather(shift(source, index), size, last)
            target[i * row_step + j * column_step] = value * factor
            row = fma(value, value, row)
        norms += row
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
    """out[i·pitch + j] = Σ_k x[i, k]·y[j, k] in each lane, that is x·yᵀ. x may also be a matrix of plain numbers.

    `ADD` adds to `out`, and `ADD_LOWER` does so for at least its lower triangle. Tiles of 4×2 sums stay in registers;
    at an edge the last row or column is repeated, which stores the same value twice.
    """
    (left, left_row, left_step), (right, right_row, right_step) = x, y
    zero = splat(out, 0)
    for i0 in range(0, rows, 4):
        i1, i2, i3 = min(i0 + 1, rows - 1), min(i0 + 2, rows - 1), min(i0 + 3, rows - 1)
        x0, x1 = shift(left, i0 * left_row), shift(left, i1 * left_row)
        x2, x3 = shift(left, i2 * left_row), shift(left, i3 * left_row)
        o0, o1, o2, o3 = (
            shift(out, i0 * pitch),
            shift(out, i1 * pitch),
            shift(out, i2 * pitch),
            shift(out, i3 * pitch),
        )
        for half in range(
            (i3 // per_vector(left) + 2 if mode == ADD_LOWER else columns + 1) >> 1
        ):
            j0, j1 = 2 * half, min(2 * half + 1, columns - 1)
            y0, y1 = shift(right, j0 * right_row), shift(right, j1 * right_row)
            a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = zero
            at = to = 0
            for _ in range(inner):
                a, b = y0[to], y1[to]
                c0, c1, c2, c3 = (
                    element(x0, at),
                    element(x1, at),
                    element(x2, at),
                    element(x3, at),
                )
                a0, b0, a1, b1 = (
                    fma(c0, a, a0),
                    fma(c0, b, b0),
                    fma(c1, a, a1),
                    fma(c1, b, b1),
                )
                a2, b2, a3, b3 = (
                    fma(c2, a, a2),
                    fma(c2, b, b2),
                    fma(c3, a, a3),
                    fma(c3, b, b3),
                )
                at, to = opaque(at + left_step), opaque(to + right_step)
            if mode != OVERWRITE:
                a0, a1, a2, a3 = a0 + o0[j0], a1 + o1[j0], a2 + o2[j0], a3 + o3[j0]
                b0, b1, b2, b3 = b0 + o0[j1], b1 + o1[j1], b2 + o2[j1], b3 + o3[j1]
            o0[j0], o1[j0], o2[j0], o3[j0], o0[j1], o1[j1], o2[j1], o3[j1] = (
                a0,
                a1,
                a2,
                a3,
                b0,
                b1,
                b2,
                b3,
            )


@kernel(forceinline=True)
def rotate(x: Pointer, y: Pointer, length: int, c: Any, s: Any) -> None:
    """Turn two runs of vectors by the angle whose cosine is c and whose sine is s."""
    for half in range(length >> 1):
        e = opaque(2 * half)
        u, v, w, z = x[e], y[e], x[e + 1], y[e + 1]
        x[e], x[e + 1], y[e], y[e + 1] = (
            fma(c, u, s * v),
            fma(c, w, s * z),
            fma(-s, u, c * v),
            fma(-s, w, c * z),
        )
    if length & 1:
        u, v = x[length - 1], y[length - 1]
        x[length - 1], y[length - 1] = fma(c, u, s * v), fma(-s, u, c * v)


@kernel
def drain(sums: Pointer, count: int, out: Pointer) -> None:
    """Add the lanes of `count` vectors to float64 numbers, and clear them. Done often, it keeps float32 sums short."""
    for index in range(count):
        out[index] += total(sums[index])
        sums[index] = splat(sums, 0)
