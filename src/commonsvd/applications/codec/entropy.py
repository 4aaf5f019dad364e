"""Symbols to bits and back.

Labels go a wave at a time and values a position at a time, so that each call to the
coder handles many symbols.
"""

from collections.abc import Iterator

import numpy as np

from commonsvd.applications.bitstream import ans, runs
from commonsvd.applications.codec.container import damaged
from commonsvd.applications.codec.kernels import block_rates
from commonsvd.applications.codec.kernels.block_rates import (
    FACTS,
    HISTORY,
    LARGEST_SIZE,
    LEVELS,
)
from commonsvd.applications.codec.layout import BlockLayout, Symbols
from commonsvd.applications.codec.model import (
    TOKEN_STARTS,
    TOKEN_WIDTHS,
    CodecModel,
    tokens_of,
)


def _empty_history(symbols: Symbols) -> np.ndarray:
    """Each block's history before any of its values is known."""
    history = np.zeros((len(symbols.values), HISTORY), np.int16)
    block_rates.start_history(symbols.labels, symbols.neighbours, 0, history)
    return history


def history_of(symbols: Symbols) -> np.ndarray:
    """Each block's history once all its values are known."""
    history = _empty_history(symbols)
    history[:, FACTS : FACTS + 64] = np.minimum(np.abs(symbols.values), LARGEST_SIZE)
    return history


def positions(
    model: CodecModel, symbols: Symbols, history: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each position: the blocks with a value there, and how many each table has.

    The blocks are sorted by table.
    """
    active = np.arange(len(history))
    for position in range(symbols.labels[1, :-1].max()):
        blocks = np.empty_like(active)
        counts = np.zeros(2 * LEVELS, np.int64)
        kept = block_rates.sort_by_context(
            position,
            symbols.labels,
            history,
            model.history_weights,
            model.size_gains,
            active,
            blocks,
            counts,
        )
        active = active[:kept]
        yield position, blocks[:kept], counts


def _label_runs(
    model: CodecModel, layout: BlockLayout, symbols: Symbols
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Views of the labels in coding order, each with its odds given those before."""
    stages = [(0, model.class_scores), (1, model.end_scores)]
    if model.classes == 1:
        del stages[0]  # the only class takes no bits
    for start, stop in layout.waves:
        for stage, scores in stages:
            odds = np.empty((stop - start, scores.shape[2]))
            block_rates.label_odds(
                stage, symbols.labels, symbols.neighbours, start, scores, odds
            )
            yield symbols.labels[stage, start:stop], odds


def write(model: CodecModel, layout: BlockLayout, symbols: Symbols) -> bytes:
    """The symbols of one tile as little-endian words."""
    # A block has two labels, and a token and plain bits for each of its values.
    ends = symbols.labels[1]
    coder = ans.new_encoder(2 * len(ends) + 2 * int(ends.sum()))
    for run, odds in _label_runs(model, layout, symbols):
        runs.code_by_odds(coder, odds, run)

    for position, blocks, counts in positions(model, symbols, history_of(symbols)):
        values = symbols.values[blocks, position]
        tokens = tokens_of(np.abs(values))
        runs.code_by_tables(coder, model.tables, counts, tokens)
        # A value that is not zero adds its place in the token's range, and its sign.
        used = tokens > 0
        values = values[used]
        tokens = tokens[used]
        plain = 2 * (np.abs(values) - TOKEN_STARTS[tokens]) + (values < 0)
        runs.code_evenly(coder, 2 * TOKEN_WIDTHS[tokens], plain)
    return ans.pack(coder)


def read(model: CodecModel, layout: BlockLayout, data: bytes | memoryview) -> Symbols:
    """The inverse of `write`.

    Any bits decode to symbols within range, so the kernels need no checks.
    """
    coder = ans.new_decoder(data)
    symbols = Symbols.blank(layout.neighbours, model.classes)
    for run, odds in _label_runs(model, layout, symbols):
        runs.code_by_odds(coder, odds, run)
    history = _empty_history(symbols)
    for position, blocks, counts in positions(model, symbols, history):
        tokens = np.empty(len(blocks), np.int32)
        runs.code_by_tables(coder, model.tables, counts, tokens)
        used = np.flatnonzero(tokens > 0)
        blocks = blocks[used]
        tokens = tokens[used]
        plain = np.empty_like(tokens)
        runs.code_evenly(coder, 2 * TOKEN_WIDTHS.take(tokens), plain)
        block_rates.record(
            position, blocks, TOKEN_STARTS.take(tokens), plain, symbols.values, history
        )
    if not ans.is_spent(coder):
        raise damaged("its bits do not end where its blocks do")
    return symbols
