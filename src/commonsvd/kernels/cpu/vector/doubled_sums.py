"""Aᵀ(b − Ax) with about twice the usual digits, in one read of A. Each lane takes one row (Ogita, Rump and Oishi)."""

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


@kernel(forceinline=True)
def _add_product(high: Any, low: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """high + low + a·b, with the rounding errors of the product and of the sum moved into `low`."""
    product = a * b
    total = high + product
    part = total - high
    return total, low + (
        ((high - (total - part)) + (product - part)) + exact_fma(a, b, -product)
    )


@kernel
def _gradient(
    corner: np.ndarray,
    count: int,
    steps: tuple[int, int],
    factors: np.ndarray,
    wanted: np.ndarray,
    work: np.ndarray,
) -> None:
    """`corner` begins where the rows do. `factors` holds the columns' scales and −x. `wanted` becomes the residual."""
    columns, lanes, zero = factors.shape[1], width(work), splat(work, 0)
    row, highs, lows = (
        vectors(work),
        shift(vectors(work), columns),
        shift(vectors(work), 2 * columns),
    )
    for group in range(len(wanted)):
        start, last = (
            shift(numbers(corner), group * lanes * steps[0]),
            min(lanes, count - group * lanes) - 1,
        )
        high, low, inside = (
            vectors(wanted)[group],
            zero,
            vectors(work)[3 * columns + (last + 1 < lanes)],
        )
        for j in range(columns):
            at = opaque(j)
            prefetch(
                shift(
                    start,
                    at * steps[1] * lanes + 512
                    if steps[1] == 1
                    else at * steps[1] + 64,
                )
            )
            row[at] = (
                gather(shift(start, at * steps[1]), steps[0], last)
                * splat(work, factors[0, at])
                * inside
            )
            high, low = _add_product(high, low, row[at], splat(work, factors[1, at]))
        high, low = _add_product(high, zero, low, splat(work, 1))
        vectors(wanted)[group] = high
        for j in range(columns):
            at = opaque(j)
            highs[at], lows[at] = _add_product(
                highs[at], fma(row[at], low, lows[at]), row[at], high
            )


def gradient(
    rows: np.ndarray, scales: np.ndarray, b: np.ndarray, x: np.ndarray
) -> tuple[np.ndarray, float]:
    """For S = rows·diag(scales): terms (columns, 8) whose exact sums are Sᵀ(b − Sx), and the squared residual."""
    (count, columns), wanted = rows.shape, spread(b, rows.dtype)
    work = allocate((3 * columns + 2,), rows.dtype, 0)
    work[-2], work[-1, : count % lane_count(rows.dtype)] = 1, 1
    steps = rows.strides[0] // rows.itemsize, rows.strides[1] // rows.itemsize
    _gradient(
        read_only(rows[0, :1]), count, steps, np.array([scales, -x]), wanted, work
    )
    return np.hstack(
        [work[columns : 2 * columns], work[2 * columns : 3 * columns]]
    ), float(np.vdot(wanted, wanted))
