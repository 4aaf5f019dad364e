"""Even samples of a tile, from which the encoder makes its choices."""

import math

import numpy as np

_GOLDEN = (math.sqrt(5) - 1) / 2


def spread_picks(total: int, count: int, turn: int = 0) -> np.ndarray:
    """One of each of `count` equal runs, at a place that follows no period of the data.

    Another `turn` gives other places.
    """
    if count >= total:
        return np.arange(total)
    runs = np.arange(count)
    within = runs * runs * _GOLDEN + turn / 2
    within -= np.floor(within)
    return np.minimum(((runs + within) * (total / count)).astype(np.intp), total - 1)


def coprime_stride(total: int, count: int) -> int:
    """One that takes about `count` of `total` places, and follows none of the axes."""
    stride = total // count | 1
    while math.gcd(stride, total) > 1:
        stride += 2
    return stride


def some_values(values: np.ndarray, count: int) -> np.ndarray:
    return values.reshape(-1)[spread_picks(values.size, count)]


def fibres_at(values: np.ndarray, axis: int, picks: np.ndarray) -> np.ndarray:
    """A copy of some lines along `axis`, as the columns of a contiguous matrix."""
    length = values.shape[axis]
    stack = values.reshape(math.prod(values.shape[:axis]), length, -1)
    if len(picks) * length == values.size:
        return np.array(stack.transpose(1, 0, 2), order="C").reshape(length, -1)
    outer, inner = np.divmod(picks, stack.shape[2])
    return np.ascontiguousarray(stack[outer, :, inner].T)


def some_fibres(values: np.ndarray, axis: int, count: int, turn: int = 0) -> np.ndarray:
    total = values.size // values.shape[axis]
    return fibres_at(values, axis, spread_picks(total, count, turn))


def some_corners(values: np.ndarray, count: int, beyond: float) -> np.ndarray:
    """Values with those before them, in an array of shape (2, ..., 2, count).

    Index 1 on an axis is one step back along it. Past an edge the value is `beyond`.
    """
    picks = spread_picks(values.size, count)
    places = np.unravel_index(picks, values.shape)
    corners = picks
    for axis in reversed(range(values.ndim)):
        stride = math.prod(values.shape[axis + 1 :])
        back = np.where(places[axis] > 0, stride, values.size)
        corners = np.stack([corners, corners - back])
    found = values.reshape(-1).take(corners, mode="clip")
    found[corners < 0] = beyond
    return found
