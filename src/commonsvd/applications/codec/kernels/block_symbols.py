"""A tile's symbols through the entropy coder, in either direction.

Labels go a wave at a time, and values a position at a time. The encoder reads the
arrays of symbols, and the decoder fills them.
"""

import numpy as np

from commonsvd.applications.bitstream.ans import Coder
from commonsvd.applications.bitstream.runs import (
    code_by_odds,
    code_by_tables,
    code_evenly,
)
from commonsvd.applications.codec.kernels.block_rates import (
    FACTS,
    LARGEST_SIZE,
    LEVELS,
    label_odds,
    sort_by_context,
)
from commonsvd.kernels.cpu.jit import kernel


@kernel
def code_labels(
    coder: Coder,
    waves: np.ndarray,
    labels: np.ndarray,
    neighbours: np.ndarray,
    scores: tuple[np.ndarray, np.ndarray],
) -> None:
    """Each wave's classes and then its ends, by their odds given those before."""
    first_stage = int(scores[0].shape[2] == 1)  # the only class takes no bits
    for wave in range(len(waves)):
        start = waves[wave, 0]
        stop = waves[wave, 1]
        for stage in range(first_stage, 2):
            odds = np.empty((stop - start, scores[stage].shape[2]), np.int32)
            label_odds(stage, labels, neighbours, start, scores[stage], odds)
            code_by_odds(coder, odds, labels[stage, start:stop])


@kernel(forceinline=True)
def _token_of(size: int, starts: np.ndarray) -> int:
    token = 0
    while token + 1 < len(starts) and starts[token + 1] <= size:
        token += 1
    return token


@kernel
def code_values(
    coder: Coder,
    labels: np.ndarray,
    values: np.ndarray,
    history: np.ndarray,
    weights: np.ndarray,
    gains: np.ndarray,
    tables: np.ndarray,
    token_starts: np.ndarray,
    token_widths: np.ndarray,
) -> None:
    """At each position the tokens, table by table, and then the plain bits.

    A value that is not zero has those for its place in the token's range, and last its
    sign. `history` is as before any value is known, and is filled on the way.
    """
    kept = len(values)
    active = np.arange(kept)
    blocks = np.empty(kept, np.int64)
    tokens = np.zeros(kept, np.int32)
    ranges = np.empty(kept, np.int32)
    plain = np.zeros(kept, np.int32)
    for position in range(64):
        counts = np.zeros(2 * LEVELS, np.int64)
        kept = sort_by_context(
            position, labels, history, weights, gains, active[:kept], blocks, counts
        )
        for i in range(0 if coder.decoding else kept):
            tokens[i] = _token_of(abs(values[blocks[i], position]), token_starts)
        code_by_tables(coder, tables, counts, tokens)

        used = 0
        for i in range(kept):
            token = tokens[i]
            blocks[used] = blocks[i]
            tokens[used] = token
            ranges[used] = 2 * token_widths[token]
            used += token > 0
        for i in range(0 if coder.decoding else used):
            value = values[blocks[i], position]
            plain[i] = 2 * (abs(value) - token_starts[tokens[i]]) + (value < 0)
        code_evenly(coder, ranges, plain[:used])

        for i in range(used):
            size = token_starts[tokens[i]] + (plain[i] >> 1)
            values[blocks[i], position] = size * (1 - 2 * (plain[i] & 1))
            history[blocks[i], FACTS + position] = min(size, LARGEST_SIZE)
