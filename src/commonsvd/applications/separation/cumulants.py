"""Fourth cumulants of a whitened signal, as the set of matrices that JADE takes.

A pair is two channels k ≤ l, and the pairs are in the order of `triu_indices`.
"""

from collections.abc import Iterator

import numpy as np

from commonsvd.kernels.arrays import Array, like, namespace, to_numpy

_SAMPLES = 1024  # at a time, so that their products stay in the cache
_GROUP = 4  # channels in one product: more would repeat moments, fewer starve BLAS


def _groups(side: int) -> Iterator[tuple[int, int, int]]:
    """The start and stop of each group of channels, and the first pair from there."""
    for start in range(0, side, _GROUP):
        yield start, min(start + _GROUP, side), _first_pair(start, side)


def _first_pair(channel: int, side: int) -> int:
    return channel * (2 * side - channel + 1) // 2


def fourth_moments(Y: Array) -> np.ndarray:
    """Σ yᵢ yⱼ yₖ yₗ at [i, j, pair], filled in at least where i ≤ j ≤ k ≤ l.

    Those are all that differ. Single precision is far finer than their sampling error.
    """
    xp = namespace(Y)
    side = Y.shape[1]
    pairs = _first_pair(side, side)
    sums = like(np.zeros((side, side, pairs)), Y)
    scratch = like(np.empty((pairs, _SAMPLES), np.float32), Y, np.float32)
    for first in range(0, len(Y), _SAMPLES):
        part = Y[first : first + _SAMPLES]
        channels = xp.empty_like(scratch[:side, : len(part)])
        channels[...] = part.mT
        products = scratch[:, : len(part)]
        for k in range(side):
            rows = products[_first_pair(k, side) : _first_pair(k + 1, side)]
            xp.multiply(channels[k:], channels[k], out=rows)
        for start, stop, pair in _groups(side):
            left = channels[:stop, None] * channels[start:stop]
            moments = left.reshape(-1, len(part)) @ products[pair:].mT
            sums[:stop, start:stop, pair:] += moments.reshape(stop, stop - start, -1)
    return to_numpy(sums)


def pair_numbers(side: int) -> np.ndarray:
    """At [k, l] and [l, k], the position of that pair."""
    first, second = np.triu_indices(side)
    numbers = np.empty((side, side), np.int32)
    numbers[first, second] = numbers[second, first] = np.arange(len(first))
    return numbers


def cumulant_matrices(moments: np.ndarray) -> np.ndarray:
    """For each pair (k, l), the matrix of cum(yᵢ, yⱼ, yₖ, yₗ); from mean moments."""
    side, _, pairs = moments.shape
    numbers = pair_numbers(side)
    first, second = np.array(np.triu_indices(side), np.int32)

    # Two pairs make four channels, which are put in rising order.
    lowest = np.minimum.outer(first, first)
    highest = np.maximum.outer(second, second)
    middle = np.maximum.outer(first, first), np.minimum.outer(second, second)
    pair = numbers.take(np.maximum(*middle) * side + highest)
    table = moments.take((lowest * side + np.minimum(*middle)) * pairs + pair)

    # Less the moments of white Gaussian noise.
    squares = numbers.diagonal()
    table[np.ix_(squares, squares)] -= 1
    table[np.diag_indices(pairs)] -= 1 + (first == second)
    return table.take(numbers, axis=1)


def turned_cumulants(matrices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those of the signals that these orthonormal filters give."""
    inner = (rows @ matrices @ rows.T)[pair_numbers(rows.shape[1])]
    outer = rows @ inner.transpose(2, 3, 0, 1) @ rows.T
    return outer[np.triu_indices(len(rows))]


def pair_weights(side: int) -> np.ndarray:
    """A pair of two channels stands for both of its orders."""
    first, second = np.triu_indices(side)
    return np.where(first == second, 1.0, 2.0)


def kurtoses(matrices: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The excess kurtosis of what each filter of length one gives."""
    side = rows.shape[1]
    first, second = np.triu_indices(side)
    products = rows[:, first] * rows[:, second] * pair_weights(side)
    return np.vecdot(products @ matrices[:, first, second], products)
