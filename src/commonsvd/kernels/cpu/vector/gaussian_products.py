"""A Gaussian kernel matrix times a thin block, in float32.

Each small tile is computed and used in the first-level cache. For rows of few columns,
that takes no longer than reading it back from memory would.
"""

import numpy as np

from commonsvd.kernels.cpu.elementary import single_decay
from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import (
    ADD,
    OVERWRITE,
    allocate,
    drain,
    lane_count,
    multiply,
    vector_count,
)
from commonsvd.kernels.cpu.vector.simd import numbers, shift, vectors, width

# A tile's rows, and the vectors in each.
_HEIGHT = 24
_WIDTH = 8
_SUMMED_TILES = 16  # before their sums move to float64


def by_columns(rows: np.ndarray) -> np.ndarray:
    """The transpose in vectors, padded with zeros to whole tiles."""
    length, count = rows.shape
    columns = allocate((count, _pitch(length, rows.dtype)), rows.dtype, 0)
    columns.reshape(count, -1)[:, :length] = rows.T
    return columns


def _pitch(length: int, dtype: np.dtype) -> int:
    tiles = -(-vector_count(length, dtype) // _WIDTH)
    return tiles * _WIDTH + 1  # odd, to spread over the cache's sets


@kernel
def _strip_products(
    left: np.ndarray,
    right: np.ndarray,
    block: np.ndarray,
    top: int,
    tile: np.ndarray,
    sums: np.ndarray,
    image: np.ndarray,
    mirrored: np.ndarray,
) -> None:
    rows, depth = left.shape
    count, pitch, _ = block.shape
    own_pitch = mirrored.shape[1]
    lanes = width(left)
    along = (vectors(tile), _WIDTH, 1)
    down = (vectors(tile), 1, _WIDTH)
    for row in range(0, rows, _HEIGHT):
        height = min(_HEIGHT, rows - row)
        x = (shift(numbers(left), row * depth), depth, 1)
        own = (shift(numbers(block), top + row), pitch * lanes, 1)
        for index, column in enumerate(range(0, own_pitch - 1, _WIDTH)):
            y = (shift(vectors(right), column), 1, pitch)
            multiply(x, y, vectors(tile), _WIDTH, height, _WIDTH, depth, OVERWRITE)
            single_decay(tile)
            if column * lanes < top:
                out = shift(vectors(mirrored), column)
                multiply(own, down, out, own_pitch, count, _WIDTH, height, ADD)
            y = (shift(vectors(block), column), pitch, 1)
            multiply(along, y, vectors(sums), count, height, count, _WIDTH, ADD)
            if (index + 1) % _SUMMED_TILES == 0 or column + _WIDTH == own_pitch - 1:
                drain(vectors(sums), height * count, shift(numbers(image), row * count))


def strip_products(
    left: np.ndarray, right: np.ndarray, block: np.ndarray, top: int
) -> np.ndarray:
    """What a strip of K up to the diagonal, and its mirror image, add to K·block.

    K is exp(left·rightᵀ), and `left` holds only the strip's rows, from `top` on.
    `right` and `block` come from `by_columns`. A strip must begin where a tile does.
    """
    dtype = left.dtype
    count = len(block)
    end = top + len(left)
    assert top % (_WIDTH * lane_count(dtype)) == 0
    tile = allocate((_HEIGHT * _WIDTH,), dtype, 0).reshape(-1)
    sums = allocate((_HEIGHT * count,), dtype, 0)
    image = np.zeros((len(left), count))
    mirrored = allocate((count, _pitch(end, dtype)), dtype, 0)
    _strip_products(left, right, block, top, tile, sums, image, mirrored)
    part = mirrored.reshape(count, -1)[:, :end].T
    part[top:] = image
    return part
