"""Whole images to bytes and back. Tiles are coded apart, which bounds the memory and lets threads share the work."""

import math

import numpy as np

from commonsvd.applications.codec import blocks, container, entropy
from commonsvd.applications.codec.container import (
    COARSEST_STEP,
    FINEST_STEP,
    STRONGEST,
    Header,
    Tile,
)
from commonsvd.applications.codec.layout import BlockLayout, Symbols, join
from commonsvd.applications.codec.model import CodecModel
from commonsvd.applications.codec.pictures import (
    Picture,
    from_planes,
    plane_limits,
    to_planes,
)
from commonsvd.applications.codec.quality import psnr, white
from commonsvd.engine.blas import single_blas
from commonsvd.engine.progress import shown_map
from commonsvd.engine.threads import parallel_map

_PSNR_TOLERANCE = 0.05
_MOST_TRIALS = 10


def encode(
    model: CodecModel, picture: Picture, step: float
) -> tuple[bytes, np.ndarray]:
    """The file, and the image that it decodes to."""
    header = picture.header(
        float(np.float32(min(max(step, FINEST_STEP), COARSEST_STEP)))
    )
    decoded = np.empty(header.shape, header.dtype)
    jobs = [(picture.pixels[window], decoded[window]) for window in header.windows()]
    with single_blas():
        tiles = list(
            shown_map("Encoding", lambda job: _encode_tile(model, header, *job), jobs)
        )
    return container.pack(header, tiles, model.fingerprint), decoded


def encode_to_psnr(
    model: CodecModel, picture: Picture, target: float
) -> tuple[bytes, np.ndarray]:
    """`encode` at the coarsest step found that reaches the target. The finest step is exact, so one always does."""
    finest, coarsest = math.log2(FINEST_STEP), math.log2(COARSEST_STEP)
    octave = math.log2(4 * white(picture.pixels)) - target / 6.02
    enough, short, best = -math.inf, math.inf, None
    slope, before = 4.5, None  # dB for each octave of the step
    for _ in range(_MOST_TRIALS):
        octave = min(max(octave, finest), coarsest)
        result = encode(model, picture, 2**octave)
        excess = (
            min(psnr(picture.pixels, result[1]) - target, 12 * slope)
            - _PSNR_TOLERANCE / 2
        )
        if excess >= -_PSNR_TOLERANCE / 2:
            enough, best = octave, result
            if excess <= _PSNR_TOLERANCE / 2 or octave == coarsest:
                break
        else:
            short = octave
        if before and before[0] != octave:
            slope = min(max((before[1] - excess) / (octave - before[0]), 1.0), 30.0)
        before, octave = (octave, excess), octave + excess / slope
        if not enough < octave < short:
            octave = (enough + short) / 2
    return best or encode(model, picture, FINEST_STEP)


def decode(model: CodecModel, data: bytes) -> np.ndarray:
    header, tiles = container.unpack(data, model.fingerprint)
    decoded = np.empty(header.shape, header.dtype)
    jobs = [
        (tile, decoded[window])
        for tile, window in zip(tiles, header.windows(), strict=True)
    ]
    list(shown_map("Decoding", lambda job: _decode_tile(model, header, *job), jobs))
    return decoded


def _encode_tile(
    model: CodecModel, header: Header, pixels: np.ndarray, out: np.ndarray
) -> Tile:
    originals = to_planes(pixels, header)
    layout = BlockLayout([plane.shape for plane in originals])
    symbols, rebuilt = blocks.quantise(
        model, layout, layout.cut(originals), layout.spread(plane_limits(header))
    )
    pairs = _with_corrections(model, layout, symbols, rebuilt)
    # The filter is applied as strongly as helps, so that it does no harm to images unlike those it learned from.
    inside, agreement, energy = np.s_[: len(pixels), : pixels.shape[1]], 0.0, 1e-9
    for original, (plane, change) in zip(originals, pairs, strict=True):
        agreement += float(np.vdot(original - plane[inside], change[inside]))
        energy += float(np.vdot(change[inside], change[inside]))
    strength = min(max(round(16 * agreement / energy), 0), STRONGEST)
    _finish(pairs, strength, header, out)
    return Tile(strength, entropy.write(model, layout, symbols))


def _decode_tile(
    model: CodecModel, header: Header, tile: Tile, out: np.ndarray
) -> None:
    limits = plane_limits(header)
    layout = BlockLayout([out.shape[:2]] * len(limits))
    symbols = entropy.read(model, layout, tile.bits)
    rebuilt = np.empty((layout.count, 64), np.float32)
    blocks.rebuild(model, symbols, layout.spread(limits), rebuilt, 0, layout.count)
    _finish(
        _with_corrections(model, layout, symbols, rebuilt), tile.strength, header, out
    )


def _with_corrections(
    model: CodecModel, layout: BlockLayout, symbols: Symbols, rebuilt: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    def both(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        plane = join(rebuilt, grid)
        return plane, blocks.correction(model, plane, symbols.labels[1, grid])

    return parallel_map(both, layout.grids)


def _finish(
    pairs: list[tuple[np.ndarray, np.ndarray]],
    strength: int,
    header: Header,
    out: np.ndarray,
) -> None:
    from_planes(
        [plane + np.float32(strength / 16) * change for plane, change in pairs],
        header,
        out,
    )
