"""Symbols to bits and back."""

from collections.abc import Iterator

import numpy as np

from commonsvd.applications.bitstream import ans
from commonsvd.applications.codec.container import damaged
from commonsvd.applications.codec.kernels import block_rates
from commonsvd.applications.codec.kernels.block_rates import (
    FACTS,
    HISTORY,
    LARGEST_SIZE,
    LEVELS,
)
from commonsvd.applications.codec.kernels.block_symbols import code_labels, code_values
from commonsvd.applications.codec.layout import BlockLayout, Symbols
from commonsvd.applications.codec.model import TOKEN_STARTS, TOKEN_WIDTHS, CodecModel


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


def _code(
    coder: ans.Coder, model: CodecModel, layout: BlockLayout, symbols: Symbols
) -> None:
    scores = (model.class_scores, model.end_scores)
    waves = np.array(layout.waves)
    code_labels(coder, waves, symbols.labels, symbols.neighbours, scores)
    code_values(
        coder,
        symbols.labels,
        symbols.values,
        _empty_history(symbols),
        model.history_weights,
        model.size_gains,
        model.tables,
        TOKEN_STARTS,
        TOKEN_WIDTHS,
    )


def write(model: CodecModel, layout: BlockLayout, symbols: Symbols) -> bytes:
    """The symbols of one tile as little-endian words."""
    # A block has two labels, and a token and plain bits for each of its values.
    ends = symbols.labels[1]
    coder = ans.new_encoder(2 * len(ends) + 2 * int(ends.sum()))
    _code(coder, model, layout, symbols)
    return ans.pack(coder)


def read(model: CodecModel, layout: BlockLayout, data: bytes | memoryview) -> Symbols:
    """The inverse of `write`.

    Any bits decode to symbols within range, so the kernels need no checks.
    """
    coder = ans.new_decoder(data)
    symbols = Symbols.blank(layout.neighbours, model.classes)
    _code(coder, model, layout, symbols)
    if not ans.is_spent(coder):
        raise damaged("its bits do not end where its blocks do")
    return symbols
