"""The codec's pixels: predicting 8×8 blocks, rebuilding them, and the final filter.

Each sum here is float32 in a fixed order with no fused operation, so every machine gets
the same bits. That order, and the constants, are a part of the file format.
"""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel

# Two lines of pixels around a block, as (neighbour, pixel in it). Neighbours are left,
# above, above left and above right.
_LINES = np.array(
    [(0, 8 * row + column) for column in (7, 6) for row in range(8)]
    + [(1, 8 * row + column) for row in (7, 6) for column in range(8)]
    + [(2, 8 * row + column) for row in (7, 6) for column in (7, 6)]
    + [(3, 8 * row + column) for row in (7, 6) for column in range(8)]
)
BORDER = len(_LINES)

# The final filter weighs the differences from the pixels in a diamond around each one.
REACH = 3  # the diamond's radius
_SIDE = 8 + 2 * REACH  # of the window that a block's pixels need
_RUN = 8 * _SIDE  # a block's rows in that window, with the gaps between them
_NEAR = [
    (y, x)
    for y in range(-REACH, REACH + 1)
    for x in range(-REACH, REACH + 1)
    if 0 < abs(y) + abs(x) <= REACH
]
_OFFSETS = np.array([(REACH + y) * _SIDE + REACH + x for y, x in _NEAR])
# In steps. A larger difference is an edge of the image, not an error of the coding.
_CLIPS = np.array([0.25, 1.0], np.float32)
TAPS = len(_OFFSETS) * len(_CLIPS)


@kernel
def _border(
    pixels: np.ndarray, neighbours: np.ndarray, block: int, out: np.ndarray
) -> np.float32:
    """Write the border less its level, and return that level.

    The level is the mean of the nearest line to the left and above. A missing
    neighbour repeats the nearest pixel.
    """
    left = neighbours[block, 0]
    above = neighbours[block, 1]
    for i in range(BORDER):
        side = _LINES[i, 0]
        if neighbours[block, side] >= 0:
            out[i] = pixels[neighbours[block, side], _LINES[i, 1]]
        elif above >= 0:
            corner = 63 if side == 3 else 56  # its bottom right or bottom left
            out[i] = pixels[above, corner]
        elif left >= 0:
            out[i] = pixels[left, 7]  # its top right
        else:
            out[i] = np.float32(0)
    level = np.float32(0)
    for i in range(8):
        level += out[i] + out[16 + i]
    level *= np.float32(1 / 16)
    for i in range(BORDER):
        out[i] -= level
    return level


@kernel
def gather(
    source: np.ndarray,
    pixels: np.ndarray,
    neighbours: np.ndarray,
    start: int,
    out: np.ndarray,
) -> None:
    """For the blocks from `start` on: 64 source pixels and then the decoded border.

    Both are less the border's level.
    """
    for row in range(len(out)):
        level = _border(pixels, neighbours, start + row, out[row, 64:])
        for i in range(64):
            out[row, i] = source[start + row, i] - level


@kernel
def rebuild(
    pixels: np.ndarray,
    neighbours: np.ndarray,
    limits: np.ndarray,
    start: int,
    stop: int,
    labels: np.ndarray,
    values: np.ndarray,
    predictors: np.ndarray,
    bases: np.ndarray,
) -> None:
    """Decode blocks in order: the prediction plus basis vectors times the values."""
    border = np.empty(BORDER, np.float32)
    total = np.empty(64, np.float32)
    for block in range(start, stop):
        kind = labels[0, block]
        limit = limits[block]
        level = _border(pixels, neighbours, block, border)
        for i in range(64):
            total[i] = 0
        for j in range(0, BORDER, 4):  # four at a time saves most of the stores
            a = border[j]
            b = border[j + 1]
            c = border[j + 2]
            d = border[j + 3]
            for i in range(64):
                part = total[i] + a * predictors[kind, j, i]
                part += b * predictors[kind, j + 1, i]
                part += c * predictors[kind, j + 2, i]
                total[i] = part + d * predictors[kind, j + 3, i]
        for j in range(labels[1, block]):
            if values[block, j]:
                factor = np.float32(values[block, j])
                for i in range(64):
                    total[i] += factor * bases[kind, j, i]
        for i in range(64):
            pixels[block, i] = min(max(total[i] + level, -limit), limit)


@kernel
def _window(padded: np.ndarray, row: int, column: int, out: np.ndarray) -> None:
    """Copy one block and its surroundings, flattened."""
    for y in range(_SIDE):
        line = padded[8 * row + y, 8 * column :]
        for x in range(_SIDE):
            out[y * _SIDE + x] = line[x]


@kernel
def filter_inputs(padded: np.ndarray, out: np.ndarray) -> None:
    """What `filter_plane` weighs: clipped differences from nearby pixels.

    `out` is (block rows, block columns, 64, TAPS).
    """
    window = np.empty(_SIDE * _SIDE, np.float32)
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            _window(padded, row, column, window)
            for pixel in range(64):
                at = pixel // 8 * _SIDE + pixel % 8
                for tap in range(TAPS):
                    near = window[at + _OFFSETS[tap // 2]]
                    difference = near - window[at + REACH * _SIDE + REACH]
                    clip = _CLIPS[tap % 2]
                    out[row, column, pixel, tap] = min(max(difference, -clip), clip)


@kernel
def filter_plane(
    padded: np.ndarray, kinds: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """The correction to each pixel.

    `weights` is (kinds, TAPS, 8 rows padded to the window's width).
    """
    # A block is one run through its flattened window, gaps included, because that loop
    # vectorises.
    window = np.zeros(_SIDE * (_SIDE + 1), np.float32)
    total = np.empty(_RUN, np.float32)
    centre = window[REACH * _SIDE + REACH :]
    low = _CLIPS[0]
    high = _CLIPS[1]
    for row in range(kinds.shape[0]):
        for column in range(kinds.shape[1]):
            _window(padded, row, column, window)
            kind = kinds[row, column]
            for i in range(_RUN):
                total[i] = 0
            for tap in range(len(_OFFSETS)):
                near = window[_OFFSETS[tap] :]
                for i in range(_RUN):
                    difference = near[i] - centre[i]
                    small = min(max(difference, -low), low)
                    large = min(max(difference, -high), high)
                    total[i] += (
                        weights[kind, 2 * tap, i] * small
                        + weights[kind, 2 * tap + 1, i] * large
                    )
            for y in range(8):
                line = out[8 * row + y, 8 * column :]
                for x in range(8):
                    line[x] = total[y * _SIDE + x]
