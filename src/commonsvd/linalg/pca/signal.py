"""How many components stand above white noise."""

import math
from collections.abc import Callable

import numpy as np

from commonsvd.kernels.arrays import to_numpy
from commonsvd.linalg.pca.gaussian import rest_norm
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.svd.noise_floor import count_above_noise, optimal_threshold

# A drop by this factor to a flat floor is the end of the signal, wherever it comes.
_CLEAR_DROP = 3

# No axis gives a constant column more weight than this.
_NO_WEIGHT = 1e-14

# The components found first, where all of them would cost too much.
_FIRST_COUNT = 32


def count_from_spectrum(found: Principal) -> int:
    """For a fit whose `spectrum` is known. It is one at least."""
    values = found.spectrum
    assert values is not None
    rank = int(np.count_nonzero(values))
    rows = max(round(found.freedom), rank, 1)
    # A constant column adds a value of zero, which tells nothing about the noise.
    spreads = np.abs(to_numpy(found.axes[:rank])).max(axis=0, initial=0)
    columns = max(int(np.count_nonzero(spreads > _NO_WEIGHT)), rank)
    values = values[: min(rows, columns)]
    if rank < 2:
        return 1
    if 2 * rank < len(values):
        return rank
    independent = (rank, max(rows, columns))  # without redundant rows or columns
    late = _late_floor(values, (rows, columns))
    return late or max(1, count_above_noise(values[:rank], independent))


def _late_floor(values: np.ndarray, shape: tuple[int, int]) -> int | None:
    """Where a flat floor begins in the second half, which the median would miss."""
    short, long = sorted(shape)
    if long < 2 * short:  # the smallest values of noise are then far apart themselves
        return None
    for count in range(len(values) // 2, len(values) - 1):
        if values[count - 1] > _CLEAR_DROP * values[count]:
            floor = values[count:]
            if floor[0] <= _CLEAR_DROP * floor[-1]:
                return count
    return None


def leading_above_noise(fit: Callable[[int], Principal], most: int) -> Principal:
    """Ask `fit` for more and more components, until the last is noise.

    The level of the noise is that of all that they leave out.
    """
    count = min(_FIRST_COUNT, most)
    while True:
        found = fit(count)
        signal = _count_by_rest(found)
        if signal < count or count == most:
            return found.leading(max(signal, 1))
        count = min(2 * count, most)


def _count_by_rest(found: Principal) -> int:
    rows = max(round(found.freedom), 1)
    columns = len(found.mean)
    rest = rest_norm(found)
    for count in range(len(found.axes), 0, -1):
        value = found.singular_values[count - 1]
        cells = max(rows - count, 1) * max(columns - count, 1)
        if value > optimal_threshold(rest / math.sqrt(cells), (rows, columns)):
            return count
        rest = math.hypot(rest, value)
    return 0
