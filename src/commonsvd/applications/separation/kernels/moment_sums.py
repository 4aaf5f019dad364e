"""Fourth moments as sums of products of pair products, which stay in the cache."""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import (
    allocate,
    lane_count,
    read_only,
    vector_count,
)
from commonsvd.kernels.cpu.vector.row_scatter import add_tile
from commonsvd.kernels.cpu.vector.simd import (
    load,
    numbers,
    shift,
    splat,
    store,
    vectors,
    width,
)

_ROWS = 96  # of a panel: three vectors of each stay in the first-level cache
_TILE_COLUMNS = 4
_TILE_VECTORS = 3


@kernel
def _accumulate(
    samples: np.ndarray,
    side: int,
    reach: np.ndarray,
    earlier: np.ndarray,
    later: np.ndarray,
    out: np.ndarray,
) -> None:
    """Tile t of the later pairs meets the first `reach[t]` of the earlier ones.

    Whole vectors are read and written, so each run spills into the next one's place.
    """
    pitch = out.shape[1]
    lanes = width(samples)
    length = len(samples) - lanes  # the other rows are room to read into
    for start in range(0, length, _ROWS):
        count = min(_ROWS, length - start)
        for row in range(count):
            y = shift(numbers(samples), (start + row) * side)
            left = shift(numbers(earlier), row * pitch * lanes)
            right = shift(numbers(later), row * pitch * lanes)
            for k in range(side):
                value = splat(y, y[k])
                for at in range(0, k + 1, lanes):
                    store(shift(left, at), value * load(shift(y, at)))
                for at in range(0, side - k, lanes):
                    store(shift(right, at), value * load(shift(y, k + at)))
                left = shift(left, k + 1)
                right = shift(right, side - k)
        for tile in range(len(reach)):
            rights = shift(vectors(later), tile * _TILE_VECTORS)
            for first in range(0, reach[tile], _TILE_COLUMNS):
                lefts = shift(numbers(earlier), first)
                target = shift(vectors(out), first * pitch + tile * _TILE_VECTORS)
                add_tile(lefts, rights, count, pitch, target, lefts)


def fourth_moments(Y: np.ndarray) -> np.ndarray:
    """As the function of this name in `cumulants`."""
    single = np.dtype(np.float32)
    count, side = Y.shape
    first, _ = np.triu_indices(side)
    pairs = len(first)
    tile_pairs = _TILE_VECTORS * lane_count(single)
    ends = np.minimum(np.arange(0, pairs, tile_pairs) + tile_pairs, pairs)
    channels = first[ends - 1] + 1
    reach = channels * (channels + 1) // 2

    # An odd pitch spreads the rows of a panel over the cache's sets.
    pitch = vector_count(pairs, single) + _TILE_VECTORS | 1
    earlier, later = allocate((2, _ROWS, pitch), single, 0)
    out = allocate((pairs + _TILE_COLUMNS, pitch), single, 0)
    samples = np.zeros((count + lane_count(single), side), single)
    samples[:count] = Y
    _accumulate(read_only(samples), side, reach, earlier, later, out)
    return out.reshape(len(out), -1)[:pairs, :pairs].astype(np.float64)
