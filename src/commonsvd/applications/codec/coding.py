"""Whole images to bytes and back.

Tiles are coded apart, which bounds the memory and lets threads share the work.
"""

import math

import numpy as np

from commonsvd.applications.codec import blocks, container, entropy
from commonsvd.applications.codec.container import (
    COARSEST_STEP,
    FINEST_STEP,
    FULL_STRENGTH,
    STRONGEST,
    CodedTile,
    ImageHeader,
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

# The search for a PSNR. Slopes are in dB for each octave of the step.
_PSNR_TOLERANCE = 0.05  # dB above the target; such a difference cannot be seen
_MOST_TRIALS = 10  # each is a whole encoding
_DB_PER_OCTAVE = 6.02  # 20·log10(2), the slope of a fine quantiser
_STEP_PER_ERROR = 4  # about √12, the step of a uniform quantiser over its RMSE
_START_SLOPE = 4.5  # less than a fine quantiser's, as most coefficients are zero
_LEAST_SLOPE = 1.0  # these two keep a flat or a noisy secant from misleading
_MOST_SLOPE = 30.0
_LONGEST_MOVE = 12  # octaves; an exact copy has an infinite PSNR

_LEAST_ENERGY = 1e-9  # avoids 0/0 where the final filter changes nothing


def encode(
    model: CodecModel, picture: Picture, step: float
) -> tuple[bytes, np.ndarray]:
    """The file, and the image that it decodes to."""
    step = min(max(step, FINEST_STEP), COARSEST_STEP)
    header = picture.header(float(np.float32(step)))  # as the file will hold it
    decoded = np.empty(header.shape, header.dtype)

    def encode_window(window: tuple[slice, slice]) -> CodedTile:
        return _encode_tile(model, header, picture.pixels[window], decoded[window])

    with single_blas():
        tiles = list(shown_map("Encoding", encode_window, list(header.windows())))
    return container.pack(header, tiles, model.fingerprint), decoded


def encode_to_psnr(
    model: CodecModel, picture: Picture, target: float
) -> tuple[bytes, np.ndarray]:
    """The smallest result found that reaches the target, and of those the nearest.

    The finest step is exact, so one always does. The search is the secant method on
    log2(step), with bisection where that leaves the bracket. It aims at the middle of
    the tolerance above the target.
    """
    finest = math.log2(FINEST_STEP)
    coarsest = math.log2(COARSEST_STEP)
    margin = _PSNR_TOLERANCE / 2
    octave = math.log2(_STEP_PER_ERROR * white(picture.pixels))
    octave -= target / _DB_PER_OCTAVE
    slope = _START_SLOPE
    fine_enough = -math.inf
    too_coarse = math.inf
    best = None
    best_rank = (math.inf, math.inf)
    previous: tuple[float, float] | None = None
    for _ in range(_MOST_TRIALS):
        octave = min(max(octave, finest), coarsest)
        data, decoded = encode(model, picture, 2**octave)
        excess = psnr(picture.pixels, decoded) - target
        excess = min(excess, _LONGEST_MOVE * slope) - margin
        if excess >= -margin:
            fine_enough = octave
            # On a small image, a coarser step may give a larger file or a higher PSNR.
            if (len(data), excess) < best_rank:
                best_rank = (len(data), excess)
                best = (data, decoded)
            if excess <= margin or octave == coarsest:
                break
        else:
            too_coarse = octave

        if previous is not None:
            last_octave, last_excess = previous
            if last_octave != octave:
                secant = (last_excess - excess) / (octave - last_octave)
                slope = min(max(secant, _LEAST_SLOPE), _MOST_SLOPE)
        previous = (octave, excess)
        octave += excess / slope
        if not fine_enough < octave < too_coarse:
            octave = (fine_enough + too_coarse) / 2
    if best is None:
        return encode(model, picture, FINEST_STEP)
    return best


def decode(model: CodecModel, data: bytes) -> np.ndarray:
    """The image in a file that `encode` wrote with this model."""
    header, tiles = container.unpack(data, model.fingerprint)
    decoded = np.empty(header.shape, header.dtype)

    def decode_window(job: tuple[CodedTile, tuple[slice, slice]]) -> None:
        tile, window = job
        _decode_tile(model, header, tile, decoded[window])

    jobs = list(zip(tiles, header.windows(), strict=True))
    list(shown_map("Decoding", decode_window, jobs))
    return decoded


def _encode_tile(
    model: CodecModel, header: ImageHeader, pixels: np.ndarray, out: np.ndarray
) -> CodedTile:
    """Code `pixels`, and write to `out` what the decoder will make of them."""
    originals = to_planes(pixels, header)
    layout = BlockLayout([plane.shape for plane in originals])
    limits = layout.spread(plane_limits(header))
    symbols, rebuilt = blocks.quantise(model, layout, layout.cut(originals), limits)
    pairs = _with_corrections(model, layout, symbols, rebuilt)
    strength = _filter_strength(originals, pairs)
    _finish(pairs, strength, header, out)
    return CodedTile(strength, entropy.write(model, layout, symbols))


def _filter_strength(
    originals: list[np.ndarray], pairs: list[tuple[np.ndarray, np.ndarray]]
) -> int:
    """The least-squares factor on the final filter's correction.

    With it, the filter does no harm to images unlike those that it learned from.
    """
    height, width = originals[0].shape
    agreement = 0.0
    energy = _LEAST_ENERGY
    for original, (plane, correction) in zip(originals, pairs, strict=True):
        error = original - plane[:height, :width]
        change = correction[:height, :width]
        agreement += float(np.vdot(error, change))
        energy += float(np.vdot(change, change))
    strength = round(FULL_STRENGTH * agreement / energy)
    return min(max(strength, 0), STRONGEST)


def _decode_tile(
    model: CodecModel, header: ImageHeader, tile: CodedTile, out: np.ndarray
) -> None:
    limits = plane_limits(header)
    layout = BlockLayout([out.shape[:2]] * len(limits))
    symbols = entropy.read(model, layout, tile.bits)
    rebuilt = np.empty((layout.count, 64), np.float32)
    blocks.rebuild(model, symbols, layout.spread(limits), rebuilt, 0, layout.count)
    pairs = _with_corrections(model, layout, symbols, rebuilt)
    _finish(pairs, tile.strength, header, out)


def _with_corrections(
    model: CodecModel, layout: BlockLayout, symbols: Symbols, rebuilt: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each decoded plane, with what the final filter would add to it."""

    def both(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        plane = join(rebuilt, grid)
        return plane, blocks.correction(model, plane, symbols.labels[1, grid])

    return parallel_map(both, layout.grids)


def _finish(
    pairs: list[tuple[np.ndarray, np.ndarray]],
    strength: int,
    header: ImageHeader,
    out: np.ndarray,
) -> None:
    """Apply the final filter, and write the pixels to `out`."""
    factor = np.float32(strength / FULL_STRENGTH)
    planes = [plane + factor * correction for plane, correction in pairs]
    from_planes(planes, header, out)
