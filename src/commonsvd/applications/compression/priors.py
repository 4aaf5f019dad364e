"""The odds with which every field starts. They are part of the format.

Only sums, products and quotients make them, so that every machine finds the same.
"""

from functools import cache

import numpy as np

from commonsvd.applications.bitstream.ans import TOTAL
from commonsvd.applications.compression.kernels.contexts import (
    CONTEXTS,
    LEAST_EXPONENT,
    PER_OCTAVE,
    PLAIN_CONTEXTS,
)
from commonsvd.applications.compression.kernels.rows import (
    BITS,
    SEGMENT_BITS,
    SIGN_BITS,
    ZERO_BITS,
)
from commonsvd.applications.compression.kernels.symbols import (
    DIRECT,
    GUESS_BITS,
    TOKENS,
)

_WEIGHT = 48  # a table's prior counts as this many tokens
_FLOOR = 2.0**-13  # the least share of a token
_FIRST_RATE = 1 / 4
_FIRST_SIGN_RATE = 1 / 16  # signs are seldom far from even


def _expected_size(context: int) -> float:
    """The middle of a context's range."""
    if context >= PLAIN_CONTEXTS:
        context -= PER_OCTAVE  # after the loss of its low bits
    octave, part = divmod(context, PER_OCTAVE)
    start = 2**octave / 2**-LEAST_EXPONENT
    return start * (1 + (part + 0.5) / PER_OCTAVE) - 0.75 / 2**-LEAST_EXPONENT


def _shares(context: int, odd: int) -> list[float]:
    """Nearly a geometric distribution, with fewer zeros and a longer tail."""
    size = _expected_size(context)
    shares = []
    left = 1.0
    for token in range(TOKENS):
        if token >= DIRECT:
            onward = 0.5
        elif token == 0 and context < PLAIN_CONTEXTS:
            onward = size * (1 + size / (1 + size)) * (1 + 1.5 * odd)
        else:
            onward = size * size / (size + 0.5) + token / 16
        shares.append(left / (1 + onward) + _FLOOR)
        left = left * onward / (1 + onward)
    return shares


@cache
def token_shares() -> np.ndarray:
    """For the even and the odd quantiser, and each context, the share of each token."""
    return np.array([[_shares(c, odd) for c in range(CONTEXTS)] for odd in (0, 1)])


@cache
def _first_odds() -> np.ndarray:
    odds = np.empty((BITS, 2))
    odds[:] = 0.5, _FIRST_RATE
    odds[SIGN_BITS:, 1] = _FIRST_SIGN_RATE
    for index in range(ZERO_BITS - SEGMENT_BITS):
        size = _expected_size(min(2 * index, PLAIN_CONTEXTS))
        odds[SEGMENT_BITS + index, 0] = size / (1 + size)
    return odds


def new_model() -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """The odds of the bits, and the tables of the tokens, as the kernels take them."""
    counts = _WEIGHT * token_shares().reshape(-1, TOKENS)
    starts = np.full((len(counts), TOKENS + 1), TOTAL, np.int32)
    guesses = np.zeros((len(counts), 1 << GUESS_BITS), np.uint8)
    waits = np.zeros(len(counts), np.int32)
    return _first_odds().copy(), (counts, starts, guesses, waits)
