"""Fourth cumulants of a whitened signal, as a table of pairs by pairs.

A pair is two channels k ≤ l, and the pairs are in the order of `triu_indices`. Each row
of the table is the upper triangle of one of the matrices that JADE diagonalises.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from commonsvd.basis.refine.unmixing.losses import OffDiagonalByDifference, Sums
from commonsvd.kernels.arrays import Array, like, namespace, to_numpy

_SAMPLES = 1024  # at a time, so that their products stay in the cache
_GROUP = 4  # channels in one product: more would repeat moments, fewer starve BLAS
_SINGLE_SIDE = 12  # from here on, a rotation is faster in single precision


def _groups(side: int) -> Iterator[tuple[int, int, int]]:
    """The start and stop of each group of channels, and the first pair from there."""
    for start in range(0, side, _GROUP):
        yield start, min(start + _GROUP, side), _first_pair(start, side)


def _first_pair(channel: int, side: int) -> int:
    return channel * (2 * side - channel + 1) // 2


def _triangle(side: Array) -> Array:
    return side * (side + 1) // 2


def fourth_moments(Y: Array, compiled: bool = False) -> np.ndarray:
    """Σ yᵢ yⱼ yₖ yₗ at [j(j + 1)/2 + i, pair], filled in at least where i ≤ j ≤ k ≤ l.

    Those are all that differ. Single precision is far finer than their sampling error.
    """
    if compiled:
        from commonsvd.applications.separation.kernels import moment_sums

        return moment_sums.fourth_moments(Y)
    xp = namespace(Y)
    side = Y.shape[1]
    pairs = _triangle(side)
    sums = like(np.zeros((pairs, pairs)), Y)
    scratch = like(np.empty((2, pairs, _SAMPLES), np.float32), Y, np.float32)
    for first in range(0, len(Y), _SAMPLES):
        part = Y[first : first + _SAMPLES]
        earlier, later = scratch[:, :, : len(part)]
        channels = xp.empty_like(later[:side])
        channels[...] = part.mT
        for k in range(side):
            rows = earlier[_triangle(k) : _triangle(k + 1)]
            xp.multiply(channels[: k + 1], channels[k], out=rows)
            rows = later[_first_pair(k, side) : _first_pair(k + 1, side)]
            xp.multiply(channels[k:], channels[k], out=rows)
        for start, stop, pair in _groups(side):
            run = slice(_triangle(start), _triangle(stop))
            sums[run, pair:] += earlier[run] @ later[pair:].mT
    return to_numpy(sums)


def compile_moments() -> None:
    """The smallest call that needs the kernel."""
    fourth_moments(np.eye(2), compiled=True)


class Pairs:
    """The pairs of so many channels."""

    def __init__(self, side: int) -> None:
        self.first, self.second = np.array(np.triu_indices(side), np.int32)
        # At [k, l] and [l, k], the position of that pair.
        self.numbers = np.empty((side, side), np.int32)
        places = np.arange(len(self.first))
        self.numbers[self.first, self.second] = places
        self.numbers[self.second, self.first] = places
        # A pair of two channels stands for both of its orders.
        self.weights = np.where(self.first == self.second, 1, 2).astype(np.float32)

    def products(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """For each row a and its b, what a packed C is multiplied by to give aᵀ C b."""
        one = rows.take(self.first, axis=1) * others.take(self.second, axis=1)
        if rows is not others:
            one = (one + rows[:, self.second] * others[:, self.first]) / 2
        return one * self.weights


def cumulant_table(moments: np.ndarray, side: int) -> np.ndarray:
    """cum(yᵢ, yⱼ, yₖ, yₗ) for each two pairs; from the mean moments."""
    pairs = Pairs(side)
    first, second = pairs.first, pairs.second

    # Two pairs make four channels, which are put in rising order.
    lowest = np.minimum.outer(first, first)
    highest = np.maximum.outer(second, second)
    middle = np.maximum.outer(first, first), np.minimum.outer(second, second)
    row = _triangle(np.minimum(*middle)) + lowest
    column = pairs.numbers.take(np.maximum(*middle) * side + highest)
    table = moments.take(row.astype(np.intp) * len(first) + column)

    # Less the moments of white Gaussian noise.
    squares = pairs.numbers.diagonal()
    table[np.ix_(squares, squares)] -= 1
    table[np.diag_indices(len(first))] -= 1 + (first == second)
    return table


def turned_cumulants(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those of the signals that these orthonormal filters give."""
    new = Pairs(len(rows))
    turn = Pairs(rows.shape[1]).products(rows[new.first], rows[new.second])
    return turn @ table @ turn.T


def kurtoses(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The excess kurtosis of what each filter of length one gives."""
    squares = Pairs(rows.shape[1]).products(rows, rows)
    return np.vecdot(squares @ table, squares)


class CumulantSet:
    """JADE's matrices, as the Gram matrix of their triangles.

    That is all which a rotation's loss depends on, and makes a pass one small product.
    """

    def __init__(self, table: np.ndarray, side: int) -> None:
        self.side = side
        self.pairs = Pairs(side)
        self.dtype = np.dtype(np.float32 if side >= _SINGLE_SIDE else np.float64)
        roots = np.sqrt(self.pairs.weights, dtype=self.dtype)
        rows = table.astype(self.dtype) * roots[:, None]
        self.gram = rows.T @ rows

    def summed(self, function: Callable[[Array, np.ndarray], Sums]) -> Sums:
        return function(self.gram, self.pairs.weights)

    def common_vectors(self) -> np.ndarray:
        numbers = self.pairs.numbers
        squares = self.gram[numbers[:, None], numbers].sum(axis=2, dtype=float)
        return np.linalg.eigh(squares).eigenvectors.T[::-1].copy()

    def loss(self) -> "JadeLoss":
        energy = self.gram.diagonal().astype(float) @ self.pairs.weights
        return JadeLoss(float(energy), self.pairs)


@dataclass(frozen=True)
class JadeLoss(OffDiagonalByDifference):
    """The `energy` of a `CumulantSet`, less that on the diagonals."""

    pairs: Pairs

    def sums(self, filters: np.ndarray, gram: Array, weights: np.ndarray) -> Sums:
        rows = filters.astype(gram.dtype)
        squares = self.pairs.products(rows, rows)
        weighed = squares @ gram  # row i is Σ dᵢ·C over the set, packed
        products = weighed.take(self.pairs.numbers, axis=1) @ rows[:, :, None]
        return products[:, :, 0].astype(float), (weighed @ squares.T).astype(float)
