"""Runs of symbols whose odds are known beforehand, a whole run in each call.

Each function serves both directions. The encoder reads `symbols`, and the decoder fills
them, with values within range whatever its stream holds.
"""

import numpy as np

from commonsvd.applications.bitstream.ans import (
    TOTAL,
    Coder,
    code_interval,
    fill_starts,
    peek,
    step,
)
from commonsvd.kernels.cpu.jit import kernel


@step
def _code_symbol(coder: Coder, starts: np.ndarray, symbol: int) -> int:
    if coder.decoding:
        slot = peek(coder)
        symbol = 0
        while starts[symbol + 1] <= slot:
            symbol += 1
    code_interval(coder, starts[symbol], starts[symbol + 1] - starts[symbol])
    return symbol


@kernel
def code_by_odds(coder: Coder, odds: np.ndarray, symbols: np.ndarray) -> None:
    """Each symbol has its own row of `odds`."""
    starts = np.empty(odds.shape[1] + 1, np.int32)
    for index in range(len(symbols)):
        fill_starts(odds[index], starts)
        symbols[index] = _code_symbol(coder, starts, symbols[index])


@kernel(_nrt=False)
def code_by_tables(
    coder: Coder, tables: np.ndarray, counts: np.ndarray, symbols: np.ndarray
) -> None:
    """The first `counts[0]` symbols share the first of the `tables`, and so on.

    They come from `as_tables`.
    """
    index = 0
    for table in range(len(counts)):
        for _ in range(counts[table]):
            symbols[index] = _code_symbol(coder, tables[table], symbols[index])
            index += 1


@kernel(_nrt=False)
def code_evenly(coder: Coder, ranges: np.ndarray, symbols: np.ndarray) -> None:
    """Each symbol is below its range, and the last of a range takes the spare slots."""
    for index in range(len(symbols)):
        last = ranges[index] - 1
        width = np.int64(np.uint32(TOTAL) // np.uint32(ranges[index]))
        if coder.decoding:
            symbols[index] = min(np.uint32(peek(coder)) // np.uint32(width), last)
        start = symbols[index] * width
        code_interval(coder, start, width if symbols[index] < last else TOTAL - start)


def as_tables(frequencies: np.ndarray) -> np.ndarray:
    """For each row, the start of each symbol's interval and the end of the last."""
    tables = np.empty((len(frequencies), frequencies.shape[1] + 1), np.int32)
    for row, starts in zip(frequencies.astype(np.float64), tables, strict=True):
        fill_starts(row, starts)
    return tables
