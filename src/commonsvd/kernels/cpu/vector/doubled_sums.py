"""Aᵀ(b − Ax) with about twice the usual digits, in one read of A.

Each lane takes one row (Ogita, Rump and Oishi).
"""

from typing import Any

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import allocate, lane_count, read_only, spread
from commonsvd.kernels.cpu.vector.simd import (
    exact_fma,
    fma,
    gather,
    numbers,
    opaque,
    prefetch,
    shift,
    splat,
    vectors,
    width,
)

# Numbers that the prefetch runs ahead: 4 kB along rows, and less in each column, as
# all columns are then read at once.
_ROW_LEAD = 512
_COLUMN_LEAD = 64


@kernel(forceinline=True)
def add_product(high: Any, low: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """high + low + a·b, with both rounding errors moved into `low`."""
    product = a * b
    total = high + product
    part = total - high
    sum_error = (high - (total - part)) + (product - part)  # Knuth's TwoSum
    product_error = exact_fma(a, b, -product)
    return total, low + (sum_error + product_error)


@kernel
def _gradient(
    corner: np.ndarray,
    count: int,
    steps: tuple[int, int],
    factors: np.ndarray,
    wanted: np.ndarray,
    work: np.ndarray,
) -> None:
    """`corner` begins where the rows do.

    `factors` holds the columns' scales and −x. `wanted` becomes the residual.
    """
    columns = factors.shape[1]
    lanes = width(work)
    zero = splat(work, 0)
    row = vectors(work)
    highs = shift(vectors(work), columns)
    lows = shift(vectors(work), 2 * columns)
    for group in range(len(wanted)):
        start = shift(numbers(corner), group * lanes * steps[0])
        last = min(lanes, count - group * lanes) - 1
        high, low = vectors(wanted)[group], zero
        # One in the lanes that hold a row, and zero in those after the last.
        inside = vectors(work)[3 * columns + (last + 1 < lanes)]
        for j in range(columns):
            at = opaque(j)
            if steps[1] == 1:
                ahead = at * steps[1] * lanes + _ROW_LEAD
            else:
                ahead = at * steps[1] + _COLUMN_LEAD
            prefetch(shift(start, ahead))
            entries = gather(shift(start, at * steps[1]), steps[0], last)
            row[at] = entries * splat(work, factors[0, at]) * inside
            high, low = add_product(high, low, row[at], splat(work, factors[1, at]))
        high, low = add_product(high, zero, low, splat(work, 1))
        vectors(wanted)[group] = high
        for j in range(columns):
            at = opaque(j)
            high_sum = highs[at]
            low_sum = fma(row[at], low, lows[at])
            highs[at], lows[at] = add_product(high_sum, low_sum, row[at], high)


def gradient(
    rows: np.ndarray, scales: np.ndarray, b: np.ndarray, x: np.ndarray
) -> tuple[np.ndarray, float]:
    """Terms (columns, 8) whose exact sums are Sᵀ(b − Sx), and the squared residual.

    Here S = rows·diag(scales).
    """
    count, columns = rows.shape
    wanted = spread(b, rows.dtype)
    # A row, the sums' high and low parts, and masks for a full group and the last one.
    work = allocate((3 * columns + 2,), rows.dtype, 0)
    work[-2] = 1
    work[-1, : count % lane_count(rows.dtype)] = 1
    steps = rows.strides[0] // rows.itemsize, rows.strides[1] // rows.itemsize
    factors = np.array([scales, -x])
    _gradient(read_only(rows[0, :1]), count, steps, factors, wanted, work)
    highs = work[columns : 2 * columns]
    lows = work[2 * columns : 3 * columns]
    return np.hstack([highs, lows]), float(np.vdot(wanted, wanted))
