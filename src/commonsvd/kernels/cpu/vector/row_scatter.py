"""Shifted rows' sums and outer products in one read.

BLAS is slow on a result this small, and needs a shifted copy.
"""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import Pointer, allocate, lane_count, read_only
from commonsvd.kernels.cpu.vector.simd import (
    fma,
    numbers,
    prefetch,
    shift,
    splat,
    vectors,
    width,
)

_ROWS = 64  # of a panel: it stays in the cache, and spreads the stores of a tile's sums


@kernel
def add_tile(
    lefts: Pointer,
    rights: Pointer,
    count: int,
    pitch: int,
    out: Pointer,
    ahead: Pointer,
) -> None:
    """Add the products of four columns with three vectors of columns.

    They are summed over `count` rows of `pitch` vectors, in twelve registers.
    """
    lanes = width(lefts)
    a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = d0 = d1 = d2 = splat(lefts, 0)
    for row in range(count):
        x = shift(lefts, row * pitch * lanes)
        y = shift(rights, row * pitch)
        prefetch(shift(ahead, row * lanes // 2))
        y0 = y[0]
        y1 = y[1]
        y2 = y[2]
        value = splat(x, x[0])
        a0 = fma(value, y0, a0)
        a1 = fma(value, y1, a1)
        a2 = fma(value, y2, a2)
        value = splat(x, x[1])
        b0 = fma(value, y0, b0)
        b1 = fma(value, y1, b1)
        b2 = fma(value, y2, b2)
        value = splat(x, x[2])
        c0 = fma(value, y0, c0)
        c1 = fma(value, y1, c1)
        c2 = fma(value, y2, c2)
        value = splat(x, x[3])
        d0 = fma(value, y0, d0)
        d1 = fma(value, y1, d1)
        d2 = fma(value, y2, d2)
    _add(out, a0, a1, a2)
    _add(shift(out, pitch), b0, b1, b2)
    _add(shift(out, 2 * pitch), c0, c1, c2)
    _add(shift(out, 3 * pitch), d0, d1, d2)


@kernel
def _add(out: Pointer, first: Pointer, second: Pointer, third: Pointer) -> None:
    out[0], out[1], out[2] = out[0] + first, out[1] + second, out[2] + third


@kernel
def _accumulate(
    rows: np.ndarray,
    centre: np.ndarray,
    panel: np.ndarray,
    flat: np.ndarray,
    out: np.ndarray,
) -> None:
    """`flat` is `panel` seen as numbers, with a column of ones after the rows' own."""
    columns = rows.shape[1]
    pitch = panel.shape[1]
    lanes = width(rows)
    for start in range(0, len(rows), _ROWS):
        count = min(_ROWS, len(rows) - start)
        for row in range(count):
            for column in range(columns):
                flat[row, column] = rows[start + row, column] - centre[column]
        # The next panel loads while this one is multiplied.
        ahead = shift(numbers(rows), (start + count) * columns)
        for i in range(0, columns, 4):
            for j in range(i // lanes, columns // lanes + 1, 3):
                target = shift(vectors(out), i * pitch + j)
                lefts = shift(numbers(flat), i)
                rights = shift(vectors(panel), j)
                add_tile(lefts, rights, count, pitch, target, ahead)
                ahead = shift(ahead, _ROWS * lanes // 2)


def shifted_products(
    rows: np.ndarray, centre: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Σ (x − centre) and Σ (x − centre)(x − centre)ᵀ of contiguous rows, as float64."""
    columns = rows.shape[1]
    # Room for the column of ones, and for tiles of 4×3 that reach over the edge.
    pitch = columns // lane_count(rows.dtype) + 3
    panel = allocate((_ROWS, pitch), rows.dtype, 0.0)
    out = allocate((columns + 3, pitch), rows.dtype, 0.0)
    flat = panel.reshape(_ROWS, -1)
    flat[:, columns] = 1
    _accumulate(read_only(rows), centre, panel, flat, out)
    sums = out.reshape(len(out), -1)[:columns].astype(np.float64, copy=False)
    upper = sums[:, :columns]
    return sums[:, columns], np.where(np.tri(columns, dtype=bool), upper.T, upper)
