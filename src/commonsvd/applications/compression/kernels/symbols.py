"""Bits and whole numbers, coded with odds that follow what has been seen.

Each function serves both directions, so that the two cannot drift apart. It takes
the value, which the decoder ignores, and returns it. Any stream decodes to values
within range.
"""

from typing import Any

import numpy as np

from commonsvd.applications.bitstream.ans import (
    PRECISION,
    TOTAL,
    Coder,
    code_interval,
    fill_starts,
    peek,
    step,
)
from commonsvd.kernels.cpu.jit import kernel

# Tokens are the numbers themselves, then one for each octave beyond, then an escape.
DIRECT = 20
TOKENS = 32
_ESCAPE = TOKENS - 1
_ESCAPE_BITS = 6
_LONGEST = 52  # bits, which a float64 holds exactly
_BITS_AT_ONCE = 16

GUESS_BITS = 6  # the top bits of a slot give the token at which the search starts
_RAREST = 2.0**-16  # the least chance of a bit
_SLOWEST_RATE = 1 / 512  # at which the odds of a bit follow the data
_LONGEST_WAIT = 256  # tokens between two updates of a table
_MEMORY = 8192  # tokens, beyond which the counts of a table are halved


@step
def code_bit(coder: Coder, odds: np.ndarray, context: int, bit: bool) -> bool:
    """`odds[context]` is the chance of a one, and the rate at which it adapts."""
    chance = odds[context, 0]
    rate = odds[context, 1]
    split = TOTAL - int(chance * TOTAL)
    if coder.decoding:
        bit = peek(coder) >= split
    code_interval(coder, split * bit, split + bit * (TOTAL - 2 * split))
    aim = _RAREST + bit * (1 - 2 * _RAREST)
    odds[context, 0] = chance + rate * (aim - chance)
    if rate > _SLOWEST_RATE:
        odds[context, 1] = rate / (1 + rate)
    return bit


@step
def code_plain(coder: Coder, count: int, number: int) -> int:
    """The `count` low bits of a number, all equally likely."""
    result = 0
    for done in range(0, count, _BITS_AT_ONCE):
        bits = min(count - done, _BITS_AT_ONCE)
        spare = PRECISION - bits
        part = (number >> done) & ((1 << bits) - 1)
        if coder.decoding:
            part = peek(coder) >> spare
        code_interval(coder, part << spare, 1 << spare)
        result |= part << done
    return result


@kernel(_nrt=False)
def _refresh(tables: Any, context: int) -> None:
    """Make a table's intervals from its counts. A young table does so more often."""
    counts, starts, guesses, waits = tables
    fill_starts(counts[context], starts[context])
    token = 0
    for top in range(1 << GUESS_BITS):
        while starts[context, token + 1] <= top << (PRECISION - GUESS_BITS):
            token += 1
        guesses[context, top] = token
    seen = 0.0
    for token in range(TOKENS):
        seen += counts[context, token]
    waits[context] = min(int(seen) // 8 + 1, _LONGEST_WAIT)
    if seen > _MEMORY:
        for token in range(TOKENS):
            counts[context, token] *= 0.5


@step
def _code_token(coder: Coder, tables: Any, context: int, token: int) -> int:
    counts, starts, guesses, waits = tables
    if waits[context] == 0:
        _refresh(tables, context)
    if coder.decoding:
        slot = peek(coder)
        token = int(guesses[context, slot >> (PRECISION - GUESS_BITS)])
        while starts[context, token + 1] <= slot:
            token += 1
    start = starts[context, token]
    code_interval(coder, start, starts[context, token + 1] - start)
    counts[context, token] += 1
    waits[context] -= 1
    return token


@step
def code_number(coder: Coder, tables: Any, context: int, number: int) -> int:
    """A number from zero up. `tables` is (counts, starts, guesses, waits)."""
    excess = number - DIRECT + 1
    octave = 0
    token = number
    if excess > 0:
        while excess >> (octave + 1):
            octave += 1
        token = min(DIRECT + octave, _ESCAPE)
    token = _code_token(coder, tables, context, token)
    if token < DIRECT:
        return token
    if token == _ESCAPE:
        octave = min(code_plain(coder, _ESCAPE_BITS, octave), _LONGEST)
    else:
        octave = token - DIRECT
    return (1 << octave) + code_plain(coder, octave, excess) + DIRECT - 1
