"""The entropy coder: asymmetric numeral systems, in 32-bit words with a 64-bit state.

A symbol is an interval of the numbers below 2²⁴, as wide as it is likely. The coder is
a stack, so the encoder only lists the intervals, and `pack` codes the list backward.
The steps are kernels, so that a model may change with every symbol.
"""

from typing import NamedTuple

import numpy as np

from commonsvd.kernels.cpu.jit import kernel

PRECISION = 24
TOTAL = 1 << PRECISION
WORD_BYTES = 4
STATE = 0
POSITION = 1

# Unsigned, since Numba would mix a signed number and the state into a float.
_PRECISION = np.uint64(PRECISION)
_SLOT_MASK = np.uint64(TOTAL - 1)
_WORD_BITS = np.uint64(32)
_HEADROOM = np.uint64(64 - PRECISION)
_ONE = np.uint64(1)

# Without reference counts, which would cost more than a step itself.
step = kernel(forceinline=True, _nrt=False)


class Coder(NamedTuple):
    """`registers` has the state and a position in `words`, which are the list of
    intervals while encoding and the stream while decoding.
    """

    registers: np.ndarray
    words: np.ndarray
    decoding: bool


@step
def peek(coder: Coder) -> int:
    """A number within the interval of the next symbol to decode."""
    return int(np.int64(coder.registers[STATE] & _SLOT_MASK))


@step
def code_interval(coder: Coder, start: int, width: int) -> None:
    """Remove the interval that holds `peek`, or list one, for which there is room."""
    registers, words, decoding = coder
    at = registers[POSITION]
    if decoding:
        state = registers[STATE]
        within = (state & _SLOT_MASK) - np.uint64(start)
        state = (state >> _PRECISION) * np.uint64(width) + within
        if not state >> _WORD_BITS and at:
            state = (state << _WORD_BITS) | np.uint64(words[at - _ONE])
            registers[POSITION] = at - _ONE
        registers[STATE] = state
    else:
        words[at] = start
        words[at + _ONE] = width
        registers[POSITION] = at + _ONE + _ONE


@step
def fill_starts(odds: np.ndarray, starts: np.ndarray) -> None:
    """Intervals in proportion to `odds`, none empty, and the end of the last."""
    total = 0.0
    for symbol in range(len(odds)):
        total += odds[symbol]
    scale = (TOTAL - len(odds)) / total
    below = 0.0
    for symbol in range(len(odds)):
        starts[symbol] = int(below * scale) + symbol
        below += odds[symbol]
    starts[len(odds)] = TOTAL


@kernel(_nrt=False)
def _code_backward(intervals: np.ndarray, stream: np.ndarray) -> tuple[int, int]:
    """The number of words written, and the final state."""
    state = np.uint64(0)
    count = 0
    for index in range(len(intervals) - 1, -1, -1):
        width = np.uint64(intervals[index, 1])
        if state >> _HEADROOM >= width:
            stream[count] = np.uint32(state)
            count += 1
            state >>= _WORD_BITS
        within = state % width + np.uint64(intervals[index, 0])
        state = (state // width << _PRECISION) | within
    return count, state  # type: ignore[return-value]


def new_encoder(most_symbols: int) -> Coder:
    return Coder(np.zeros(2, np.uint64), np.empty(2 * most_symbols, np.uint32), False)


def pack(coder: Coder) -> bytes:
    """The stream of the listed intervals, as little-endian words."""
    intervals = coder.words[: coder.registers[POSITION]].reshape(-1, 2)
    stream = np.empty(len(intervals) + 2, np.uint32)
    count, state = _code_backward(intervals, stream)
    while state:
        state, stream[count] = divmod(state, 1 << 32)
        count += 1
    return stream[:count].astype("<u4").tobytes()


def new_decoder(data: bytes | memoryview) -> Coder:
    """Zero bytes at the end of the last word may have been left off."""
    data = bytes(data) + bytes(-len(data) % WORD_BYTES)
    words = np.frombuffer(data, "<u4").astype(np.uint32)
    state = int.from_bytes(data[-2 * WORD_BYTES :], "little")
    return Coder(np.array([state, max(len(words) - 2, 0)], np.uint64), words, True)


def is_spent(coder: Coder) -> bool:
    """Whether the stream ended with its last symbol, as one from `pack` does."""
    registers, words, _ = coder
    return not registers.any() and (len(words) == 0 or words[-1] != 0)
