"""From blocks to symbols and back. Pixels are in steps here, and centred on the middle of their range."""

import numpy as np

from commonsvd.applications.codec.kernels import block_pixels, block_rates
from commonsvd.applications.codec.kernels.block_pixels import BORDER, REACH
from commonsvd.applications.codec.layout import BlockLayout, Symbols
from commonsvd.applications.codec.model import BIT, FILTER_KINDS, CodecModel

_SHORTLIST = 4
_OCTAVE = 2.0
_RUN = 192  # blocks whose coefficients in every class stay in the cache


def quantise(
    model: CodecModel, layout: BlockLayout, source: np.ndarray, limits: np.ndarray
) -> tuple[Symbols, np.ndarray]:
    """The symbols for the blocks `source`, and the blocks that a decoder will make of them."""
    symbols, pixels = (
        Symbols.blank(layout.neighbours, model.classes),
        np.zeros_like(source),
    )
    runs = [
        (at, min(at + _RUN, stop))
        for start, stop in layout.waves
        for at in range(start, stop, _RUN)
    ]
    for start, stop in runs:
        inputs = np.empty((stop - start, 64 + BORDER), np.float32)
        block_pixels.gather(source, pixels, layout.neighbours, start, inputs)
        _choose(
            model,
            (inputs @ model.analysis).reshape(stop - start, 64, -1),
            symbols,
            start,
        )
        rebuild(model, symbols, limits, pixels, start, stop)
    return symbols, pixels


def _choose(
    model: CodecModel, coefficients: np.ndarray, symbols: Symbols, start: int
) -> None:
    """Rank all classes roughly, and try the best few with the real probabilities."""
    count, labels, neighbours = len(coefficients), symbols.labels, symbols.neighbours
    odds = np.empty((count, model.classes))
    block_rates.label_odds(0, labels, neighbours, start, model.class_scores, odds)
    class_costs = -BIT * np.log2(odds.astype(np.float32))
    rough = class_costs.copy()
    block_rates.rough_costs(coefficients, model.entry_prices, _OCTAVE * BIT, rough)
    shortlist = np.ascontiguousarray(np.argsort(rough)[:, :_SHORTLIST])
    history = np.zeros((count, block_rates.HISTORY), np.int16)
    block_rates.start_history(labels, neighbours, start, history)
    block_rates.choose(
        coefficients, shortlist, class_costs, start, neighbours, history, model.end_scores, model.history_weights,
        model.size_gains, model.prices, BIT, labels, symbols.values,
    )  # fmt: skip


def rebuild(
    model: CodecModel,
    symbols: Symbols,
    limits: np.ndarray,
    pixels: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Decode a run of blocks into `pixels`, each clipped to ± its limit."""
    block_pixels.rebuild(
        pixels,
        symbols.neighbours,
        limits,
        start,
        stop,
        symbols.labels,
        symbols.values,
        *model.synthesis,
    )


def correction(model: CodecModel, plane: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """What the final filter would add to a decoded plane, whose blocks have these ends."""
    result = np.empty_like(plane)
    block_pixels.filter_plane(
        np.pad(plane, REACH, "edge"), FILTER_KINDS[ends], model.filter_weights, result
    )
    return result
