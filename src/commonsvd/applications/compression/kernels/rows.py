"""Coding the rows of a field of whole numbers, each given its neighbours."""

from typing import Any

import numpy as np

from commonsvd.applications.bitstream.ans import POSITION, Coder
from commonsvd.applications.compression.kernels.contexts import (
    CONTEXTS,
    NEXT_STATE,
    SEGMENT,
    context_of,
    count_above,
    expect_row,
    list_neighbours,
    step,
)
from commonsvd.applications.compression.kernels.symbols import (
    code_bit,
    code_number,
    code_plain,
)
from commonsvd.kernels.cpu.jit import kernel

# Where each kind of bit has its contexts.
ROW_BITS = 0
SEGMENT_BITS = ROW_BITS + 2
ZERO_BITS = SEGMENT_BITS + CONTEXTS
SIGN_BITS = ZERO_BITS + 3
BITS = SIGN_BITS + 3**4

# The most that one number can add: a segment's bit, a zero's, a token, an escape, four
# parts of high bits, three of low bits, a sign, and a row's bit.
MOST_SYMBOLS = 13

_QUIET = np.float32(2)  # expected sum of a segment, below which it may well be empty
_LARGEST = (1 << 53) - 1  # keeps a forged number from overflowing


@step
def _sign(value: float) -> int:
    return 1 + (value > 0) - (value < 0)


@step
def _code_size(
    coder: Coder, model: Any, expected: np.float32, odd: int, zeros: int, size: int
) -> int:
    """`odd` tells the quantiser, and `zeros` counts those among two neighbours."""
    odds, tables = model
    context, low_bits = context_of(expected)
    context += odd * CONTEXTS
    if low_bits == 0:
        return code_number(coder, tables, context, size)
    # Zeros beside an edge would otherwise pay for the low bits.
    if not code_bit(coder, odds, ZERO_BITS + zeros, size > 0):
        return 0
    high = code_number(coder, tables, context, (size - 1) >> low_bits)
    low = code_plain(coder, low_bits, size - 1)
    return (((high << low_bits) | low) & _LARGEST) + 1


@step
def _code_row(
    coder: Coder,
    model: Any,
    lines: Any,
    sums: np.ndarray,
    scale: np.float32,
    along: np.float32,
    trellis: bool,
) -> None:
    """`lines` are the row, and the rows before it on the two nearest axes."""
    row, above, behind = lines
    odds = model[0]
    state = 0
    recent = np.float32(0)  # the weighted sum of the row's earlier sizes
    left = before_left = 1
    for start in range(0, len(row), SEGMENT):
        stop = min(start + SEGMENT, len(row))
        expected = recent
        for index in range(start, stop):
            expected += sums[index]
        if expected * scale < _QUIET:
            used = not coder.decoding and count_above(row[start:stop], 0) > 0
            context = SEGMENT_BITS + context_of(expected * scale)[0] // 2
            if not code_bit(coder, odds, context, used):
                recent = np.float32(0)
                left = before_left = 1
                continue
        for index in range(start, stop):
            value = row[index]
            odd = state & 1
            size = (int(abs(value)) + odd) >> trellis
            zeros = (left == 1) + (above[index] == 0)
            expected = (sums[index] + recent) * scale
            size = _code_size(coder, model, expected, odd, zeros, size)
            state = NEXT_STATE[state, size & 1] * trellis
            sign = 1
            if size:
                size = (size << trellis) - odd
                context = 3 * _sign(above[index]) + _sign(behind[index])
                context = SIGN_BITS + 9 * context + 3 * left + before_left
                sign = 2 * code_bit(coder, odds, context, value > 0)
                row[index] = size * (sign - 1)
            before_left = left
            left = sign
            recent = along * (recent + np.float32(size))


@kernel(_nrt=False)
def code_rows(
    coder: Coder,
    model: Any,
    field: np.ndarray,
    span: tuple[int, int, int],
    walk: Any,
    trellis: bool,
) -> int:
    """Code some rows, which must be zero to decode. Returns the row that comes next.

    `span` has the first row of the strand, the first to code, and the one to stop at.
    The encoder ends early if its list is full. `walk` is from `Neighbourhood.walk`.
    With `trellis`, the field holds the values of the eight-state quantiser, which
    starts each row in state 0.
    """
    origin, first, stop = span
    geometry, nearness, occupied, rows, weights, work, blank = walk
    along = nearness[-1]
    room = len(coder.words) - 2 * MOST_SYMBOLS * field.shape[1]
    for row in range(first, stop):
        if not coder.decoding and np.int64(coder.registers[POSITION]) > room:
            return row
        count = list_neighbours(row, origin, geometry, nearness, rows, weights)
        busy = 0
        for index in range(count):
            busy += occupied[rows[index]]
        if busy <= 1:
            used = not coder.decoding and count_above(field[row], 0) > 0
            if not code_bit(coder, model[0], ROW_BITS + busy, used):
                continue
        scale = expect_row(field, occupied, rows[:count], weights, along, work)
        if trellis:
            scale *= np.float32(0.5)  # a value is twice the number that is coded
        above = behind = blank
        for axis in range(geometry.shape[1]):
            stride = geometry[1, axis]
            if row // stride % geometry[0, axis] and row - stride >= origin:
                behind = above
                above = field[row - stride]
        lines = (field[row], above, behind)
        _code_row(coder, model, lines, work[1], scale, along, trellis)
        occupied[row] = count_above(field[row], 0) > 0
    return stop
