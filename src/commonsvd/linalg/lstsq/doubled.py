"""Matrix products with about twice the usual digits, from ordinary ones.

Each factor is cut into slices so short that the leading products have no rounding at all (Ozaki's scheme). A value is
carried as a pair (high, low), whose sum is meant exactly.
"""

import math
from typing import TypeAlias

import numpy as np

from commonsvd.kernels.arrays import Array, like, namespace, to_numpy

Pair: TypeAlias = tuple[Array, Array]


def two_sum(a: Array, b: Array) -> Pair:
    """The rounded sum, and its rounding error."""
    high = a + b
    part = high - a
    return high, (a - (high - part)) + (b - part)


def add_pairs(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a[0], b[0])
    return high, low + (a[1] + b[1])


def _slices(values: Array, bound: Array, bits: int) -> tuple[Array, Array, Array]:
    """Three parts that add up to `values`. The first two are `bits`-bit multiples of a power of two set by `bound`."""
    magnet = like(
        np.ldexp(1.5, np.frexp(bound)[1] + 52 - bits), values
    )  # adding it rounds to that multiple
    first = values + magnet
    first -= magnet
    rest, magnet = values - first, magnet * 2.0**-bits
    second = rest + magnet
    second -= magnet
    rest -= second
    return first, second, rest


class SlicedMatrix:
    """A float64 matrix whose columns are of like size, ready for accurate products from either side."""

    def __init__(self, matrix: Array, bound: float) -> None:
        self.bits = (52 - math.ceil(math.log2(max(matrix.shape)))) // 2
        self.parts = _slices(matrix, np.array([bound]), self.bits)

    def times(
        self, high: Array, low: Array | float = 0.0, *, transposed: bool = False
    ) -> Pair:
        """The product with the columns `high + low`."""
        first, second, rest = (
            (part.mT for part in self.parts) if transposed else self.parts
        )
        bound = to_numpy(namespace(high).max(abs(high), axis=0))
        top, middle, bottom = _slices(high, bound, self.bits)
        bottom += low
        total, error = two_sum(first @ top, first @ middle + second @ top)
        return total, error + (
            first @ bottom + second @ (middle + bottom) + rest @ high
        )


def unit_powers(sizes: np.ndarray) -> np.ndarray:
    """The powers of two that bring these sizes near one. They and their inverses are representable."""
    return np.ldexp(1.0, -np.minimum(np.maximum(np.frexp(sizes)[1], -1000), 1000))


def balanced_product(matrix: np.ndarray, block: np.ndarray) -> Pair:
    """matrix @ block, with the extra digits in every row, however unlike the rows and the entries are in size."""
    sizes = np.abs(block * unit_powers(np.abs(block).max(axis=0))).max(axis=1)
    inner = unit_powers(sizes)
    terms = matrix * ((sizes > 0) / inner)
    outer = unit_powers(np.abs(terms).max(axis=1))[:, None]
    terms *= outer
    high, low = two_sum(*SlicedMatrix(terms, 1.0).times(block * inner[:, None]))
    return high / outer, low / outer


def difference(wanted: Array, fitted: Pair) -> Pair:
    """wanted − fitted, with all that fits in the high part."""
    high, low = two_sum(wanted, -fitted[0])
    return two_sum(high, low - fitted[1])
