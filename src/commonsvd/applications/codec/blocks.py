"""From blocks to symbols and back.

Pixels are in steps here, and centred on the middle of their range.
"""

import numpy as np

from commonsvd.applications.codec.kernels import block_pixels, block_rates
from commonsvd.applications.codec.kernels.block_pixels import BORDER, REACH
from commonsvd.applications.codec.layout import BlockLayout, Symbols
from commonsvd.applications.codec.model import BIT, FILTER_KINDS, CodecModel
from commonsvd.engine.panels import over_runs

_SHORTLIST = 4  # classes that are tried in full, each at the cost of a quantisation
_BITS_PER_OCTAVE = 2.0  # of a value's size, as in an exponential Golomb code
_FILTER_WORK = 4  # for each pixel, in values of a plain pass over an array
_RUN = 192  # blocks whose coefficients in every class stay in the cache


def quantise(
    model: CodecModel, layout: BlockLayout, source: np.ndarray, limits: np.ndarray
) -> tuple[Symbols, np.ndarray]:
    """The symbols for the blocks `source`, and what a decoder will make of them."""
    symbols = Symbols.blank(layout.neighbours, model.classes)
    pixels = np.zeros_like(source)
    for wave_start, wave_stop in layout.waves:
        for start in range(wave_start, wave_stop, _RUN):
            stop = min(start + _RUN, wave_stop)
            inputs = np.empty((stop - start, 64 + BORDER), np.float32)
            block_pixels.gather(source, pixels, layout.neighbours, start, inputs)
            coefficients = (inputs @ model.analysis).reshape(stop - start, 64, -1)
            _choose(model, coefficients, symbols, start)
            rebuild(model, symbols, limits, pixels, start, stop)
    return symbols, pixels


def _choose(
    model: CodecModel, coefficients: np.ndarray, symbols: Symbols, start: int
) -> None:
    """Rank all classes roughly, and try the best few with the real probabilities."""
    count = len(coefficients)
    labels = symbols.labels
    neighbours = symbols.neighbours
    odds = np.empty((count, model.classes))
    block_rates.label_odds(0, labels, neighbours, start, model.class_scores, odds)
    class_costs = -BIT * np.log2(odds.astype(np.float32))
    rough = class_costs.copy()
    octave_price = _BITS_PER_OCTAVE * BIT
    block_rates.rough_costs(coefficients, model.entry_prices, octave_price, rough)
    shortlist = np.ascontiguousarray(np.argsort(rough)[:, :_SHORTLIST])
    history = np.zeros((count, block_rates.HISTORY), np.int16)
    block_rates.start_history(labels, neighbours, start, history)
    block_rates.choose(
        coefficients,
        shortlist,
        class_costs,
        start,
        neighbours,
        history,
        model.end_scores,
        model.history_weights,
        model.size_gains,
        model.prices,
        BIT,
        labels,
        symbols.values,
    )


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
    """What the final filter would add to a plane whose blocks have these ends."""
    padded = np.pad(plane, REACH, "edge")
    result = np.empty_like(plane)
    kinds = FILTER_KINDS[ends]

    def fill(run: slice) -> None:
        below = slice(8 * run.start, None)
        weights = model.filter_weights
        block_pixels.filter_plane(padded[below], kinds[run], weights, result[below])

    over_runs(fill, len(kinds), plane.size * _FILTER_WORK)
    return result
