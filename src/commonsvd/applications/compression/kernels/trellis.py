"""Trellis-coded quantisation: the Viterbi search for the least error + price × bits.

It packs the values better than rounding does, by about a decibel. The decoder needs
none of this.
"""

from typing import Any

import numpy as np

from commonsvd.applications.compression.kernels.contexts import (
    NEXT_STATE,
    SEGMENT,
    context_of,
    count_above,
    expect_row,
    list_neighbours,
    step,
)
from commonsvd.kernels.cpu.jit import kernel

# Sizes are in steps. A segment is left empty if all its values are below the first
# figure, or below the second with few sizes around: no bits spent there would pay.
NEGLIGIBLE = 1.1
_ISOLATED = 1.9
_FEW = 0.03
_DEAD_ZONE = np.float32(0.8)  # smaller values are expected to become zero
_NEVER = np.float32(1e9)

# For each state and each of the two ways into it: the state before, and the parity.
_WAYS = np.array([np.argwhere(state == NEXT_STATE) for state in range(8)])


@step
def _costs(size: float, odd: int, prices: np.ndarray, context: int) -> Any:
    """The cost of the nearest even number and of the nearest odd one."""
    lower = int((size + odd) * np.float32(0.5))
    below = np.float32(size - max(2 * lower - odd, 0))
    above = np.float32(size - (2 * lower + 2 - odd))
    token = min(lower, prices.shape[2] - 2)
    down = below * below + prices[odd, context, token]
    up = above * above + prices[odd, context, token + 1]
    return (up, down) if lower & 1 else (down, up)


@step
def _advance(paths: Any, costs: Any) -> Any:
    """The best cost of each state after one more value, and a bit for each way in."""
    p0, p1, p2, p3, p4, p5, p6, p7 = paths
    even, odd, shifted_even, shifted_odd = costs
    # Written out from `_WAYS`, so that the costs stay in registers.
    a0, b0 = p0 + even, p4 + odd
    a1, b1 = p2 + even, p6 + odd
    a2, b2 = p0 + odd, p4 + even
    a3, b3 = p2 + odd, p6 + even
    a4, b4 = p3 + shifted_odd, p5 + shifted_even
    a5, b5 = p1 + shifted_even, p7 + shifted_odd
    a6, b6 = p3 + shifted_even, p5 + shifted_odd
    a7, b7 = p1 + shifted_odd, p7 + shifted_even
    ways = (b0 < a0) | (b1 < a1) << 1 | (b2 < a2) << 2 | (b3 < a3) << 3
    ways |= (b4 < a4) << 4 | (b5 < a5) << 5 | (b6 < a6) << 6 | (b7 < a7) << 7
    low = (min(a0, b0), min(a1, b1), min(a2, b2), min(a3, b3))
    high = (min(a4, b4), min(a5, b5), min(a6, b6), min(a7, b7))
    return low + high, ways


@step
def _rebased(paths: Any) -> Any:
    """Costs less the least of them, which keeps their precision in a long row."""
    p0, p1, p2, p3, p4, p5, p6, p7 = paths
    least = min(paths)
    low = (p0 - least, p1 - least, p2 - least, p3 - least)
    high = (p4 - least, p5 - least, p6 - least, p7 - least)
    return low + high


@step
def _is_empty(segment: np.ndarray, unit: float, around: float) -> bool:
    limit = _ISOLATED if around < _FEW else NEGLIGIBLE
    return count_above(segment, limit * unit) == 0


@step
def _search(
    row: np.ndarray,
    per_step: float,
    sums: np.ndarray,
    scale: np.float32,
    along: np.float32,
    prices: np.ndarray,
    ways: np.ndarray,
) -> int:
    """Fill `ways`, with −1 at the start of an empty segment. Returns the last state."""
    paths = (np.float32(0), _NEVER, _NEVER, _NEVER, _NEVER, _NEVER, _NEVER, _NEVER)
    recent = np.float32(0)
    for start in range(0, len(row), SEGMENT):
        stop = min(start + SEGMENT, len(row))
        around = (sums[(start + stop) // 2] + recent) * scale
        if _is_empty(row[start:stop], 1 / per_step, around):
            ways[start] = -1
            recent = np.float32(0)
            continue
        for index in range(start, stop):
            size = abs(row[index]) * per_step
            context = context_of((sums[index] + recent) * scale)[0]
            costs = _costs(size, 0, prices, context) + _costs(size, 1, prices, context)
            paths, ways[index] = _advance(paths, costs)
            recent = along * (recent + np.float32(size) * (size > _DEAD_ZONE))
        paths = _rebased(paths)
    state = 0
    while paths[state] > 0:
        state += 1
    return state


@step
def _trace_back(
    row: np.ndarray, per_step: float, ways: np.ndarray, state: int, out: np.ndarray
) -> None:
    for start in range((len(row) - 1) // SEGMENT * SEGMENT, -1, -SEGMENT):
        if ways[start] < 0:
            continue
        for index in range(min(start + SEGMENT, len(row)) - 1, start - 1, -1):
            way = (ways[index] >> state) & 1
            parity = _WAYS[state, way, 1]
            state = _WAYS[state, way, 0]
            odd = state & 1
            lower = int((abs(row[index]) * per_step + odd) * np.float32(0.5))
            number = lower + ((lower ^ parity) & 1)
            size = max(2 * number - odd, 0)
            out[index] = -size if row[index] < 0 else size


@kernel(_nrt=False)
def quantise_rows(
    coefficients: np.ndarray,
    per_step: float,
    prices: np.ndarray,
    strand: tuple[int, int],
    walk: Any,
    ways: np.ndarray,
    field: np.ndarray,
) -> None:
    """Fill a strand of `field`, which is zero, with coefficients in whole steps.

    `prices[odd, context, number]` is what a number's bits are worth in squared steps.
    """
    geometry, nearness, occupied, rows, weights, work, _ = walk
    along = nearness[-1]
    for index in range(strand[0], strand[1]):
        row = coefficients[index]
        if count_above(row, NEGLIGIBLE / per_step) == 0:
            continue
        count = list_neighbours(index, strand[0], geometry, nearness, rows, weights)
        scale = expect_row(field, occupied, rows[:count], weights, along, work)
        scale *= np.float32(0.5)
        state = _search(row, per_step, work[1], scale, along, prices, ways)
        _trace_back(row, per_step, ways, state, field[index])
        occupied[index] = count_above(field[index], 0) > 0
