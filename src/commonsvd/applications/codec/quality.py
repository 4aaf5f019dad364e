"""The one definition of PSNR, for every command and function that reports it."""

import math

import numpy as np

_PIECE = 1 << 20  # values whose errors are in memory at once


def white(pixels: np.ndarray) -> float:
    """The peak of PSNR, which follows from the values and not from their type.

    Whole numbers take the white of the fewest of 8, 10, 12, ... bits that hold them, so
    that 12-bit data in a 16-bit file has 4095. Fractions have no bit depth: they take
    their own range, and at least 1.
    """
    extent = pixels.max().item() - min(pixels.min().item(), 0)
    if pixels.dtype.kind == "f" and (pixels != np.rint(pixels)).any():
        return max(extent, 1.0)
    bits = max(int(extent).bit_length(), 8)
    return 2 ** (bits + bits % 2) - 1


def psnr(original: np.ndarray, copy: np.ndarray) -> float:
    """The peak signal-to-noise ratio of a copy in dB, over all channels.

    It is infinite for an exact copy.
    """
    peak = float(white(original))
    rows = max(1, _PIECE // original[0].size)
    squares = 0.0
    for top in range(0, len(original), rows):
        band = slice(top, top + rows)
        errors = np.subtract(original[band], copy[band], dtype=float)
        squares += float(np.square(errors / peak).sum())
    if squares == 0:
        return math.inf
    return 10 * math.log10(original.size / squares)
