"""Symbols to bits and back, with constriction's ANS coder.

Labels go a wave at a time and values a position at a time, so that each call to the
coder handles many symbols.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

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
from commonsvd.errors import MissingExtraError


def _coders() -> tuple[Any, Any, Any]:
    """The coder's class, the model for any odds, and that for plain bits."""
    try:
        from constriction import stream
    except ImportError as error:
        raise MissingExtraError(
            "coding images needs constriction, which is not installed: "
            "run pip install constriction, or where it has no wheel, "
            "as for Linux on ARM, build it from its source with Rust"
        ) from error
    return (
        stream.stack.AnsCoder,
        stream.model.Categorical(perfect=False),
        stream.model.Uniform(),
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


def _tables(model: CodecModel, counts: np.ndarray) -> list[tuple[Any, int]]:
    """The tables in use at a position, each with its number of values."""
    return [
        (table, count)
        for table, count in zip(model.tables, counts.tolist(), strict=True)
        if count
    ]


def write(model: CodecModel, layout: BlockLayout, symbols: Symbols) -> bytes:
    """The symbols of one tile as little-endian words."""
    new_coder, any_odds, plain_bits = _coders()
    calls: list[tuple[Any, ...]] = []
    for run, odds in _label_runs(model, layout, symbols):
        calls.append((run, any_odds, odds))

    for position, blocks, counts in positions(model, symbols, history_of(symbols)):
        values = symbols.values[blocks, position]
        tokens = tokens_of(np.abs(values))
        start = 0
        for table, count in _tables(model, counts):
            calls.append((tokens[start : start + count], table))
            start += count
        # A value that is not zero adds its place in the token's range, and its sign.
        used = tokens > 0
        values = values[used]
        tokens = tokens[used]
        plain = 2 * (np.abs(values) - TOKEN_STARTS[tokens]) + (values < 0)
        calls.append((plain, plain_bits, 2 * TOKEN_WIDTHS[tokens]))

    coder = new_coder()
    for call in reversed(calls):  # a stack: the last in is the first out
        coder.encode_reverse(*call)
    return coder.get_compressed().astype("<u4").tobytes()


def read(model: CodecModel, layout: BlockLayout, data: bytes) -> Symbols:
    """The inverse of `write`.

    Any bits decode to symbols within range, so the kernels need no checks.
    """
    if data.endswith(bytes(4)):
        raise damaged("its bits end in an empty word")
    new_coder, any_odds, plain_bits = _coders()
    coder = new_coder(np.frombuffer(data, "<u4").astype(np.uint32))
    symbols = Symbols.blank(layout.neighbours, model.classes)
    for run, odds in _label_runs(model, layout, symbols):
        run[:] = coder.decode(any_odds, odds)
    history = _empty_history(symbols)
    for position, blocks, counts in positions(model, symbols, history):
        tokens = np.concatenate(
            [coder.decode(table, count) for table, count in _tables(model, counts)]
        )
        used = np.flatnonzero(tokens > 0)
        blocks = blocks[used]
        tokens = tokens[used]
        plain = coder.decode(plain_bits, 2 * TOKEN_WIDTHS.take(tokens))
        block_rates.record(
            position, blocks, TOKEN_STARTS.take(tokens), plain, symbols.values, history
        )
    if not coder.is_empty():
        raise damaged("its bits do not end where its blocks do")
    return symbols
