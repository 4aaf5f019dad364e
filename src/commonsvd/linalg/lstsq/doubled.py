"""Matrix products with about twice the usual digits, from ordinary ones.

Each factor is cut into slices so short that the leading products have no rounding at
all (Ozaki's scheme). A value is carried as a pair (high, low), whose sum is meant
exactly.
"""

import math
from typing import TypeAlias

import numpy as np

from commonsvd.kernels.arrays import Array, like, namespace, to_numpy
from commonsvd.linalg.lstsq.scaling import unit_powers

Pair: TypeAlias = tuple[Array, Array]

_FRACTION_BITS = 52  # of a float64


def two_sum(a: Array, b: Array) -> Pair:
    """The rounded sum, and its rounding error."""
    high = a + b
    part = high - a
    return high, (a - (high - part)) + (b - part)


def add_pairs(a: Pair, b: Pair) -> Pair:
    high, low = two_sum(a[0], b[0])
    return high, low + (a[1] + b[1])


def _slices(values: Array, bound: Array, bits: int) -> tuple[Array, Array, Array]:
    """Three parts that add up to `values`.

    The first two are `bits`-bit multiples of a power of two that `bound` sets.
    """
    # Adding the shift rounds to that multiple. With 1.5, the sum has the same exponent
    # for values of either sign.
    shift = like(np.ldexp(1.5, np.frexp(bound)[1] + _FRACTION_BITS - bits), values)
    first = values + shift
    first -= shift
    rest = values - first
    shift = shift * 2.0**-bits
    second = rest + shift
    second -= shift
    rest -= second
    return first, second, rest


class SlicedMatrix:
    """A float64 matrix with columns of like size, cut for products from either side."""

    def __init__(self, matrix: Array, bound: float) -> None:
        # A sum of products of two slices must fit in one fraction.
        carry_bits = math.ceil(math.log2(max(matrix.shape)))
        self.bits = (_FRACTION_BITS - carry_bits) // 2
        self.parts = _slices(matrix, np.array([bound]), self.bits)

    def times(
        self, high: Array, low: Array | float = 0.0, *, transposed: bool = False
    ) -> Pair:
        """The product with the columns `high + low`."""
        first, second, rest = self.parts
        if transposed:
            first, second, rest = (part.mT for part in self.parts)
        bound = to_numpy(namespace(high).max(abs(high), axis=0))
        top, middle, bottom = _slices(high, bound, self.bits)
        bottom += low
        total, error = two_sum(first @ top, first @ middle + second @ top)
        small_terms = first @ bottom + second @ (middle + bottom) + rest @ high
        return total, error + small_terms


def balanced_product(matrix: np.ndarray, block: np.ndarray) -> Pair:
    """matrix @ block, with the extra digits in every row, whatever the rows' sizes."""
    # The sizes of the block's rows move into the matrix's columns.
    sizes = np.abs(block * unit_powers(np.abs(block).max(axis=0))).max(axis=1)
    inner_scales = unit_powers(sizes)
    terms = matrix * ((sizes > 0) / inner_scales)
    row_scales = unit_powers(np.abs(terms).max(axis=1))[:, None]
    terms *= row_scales
    product = SlicedMatrix(terms, 1.0).times(block * inner_scales[:, None])
    high, low = two_sum(*product)
    return high / row_scales, low / row_scales


def difference(wanted: Array, fitted: Pair) -> Pair:
    """wanted − fitted, with all that fits in the high part."""
    high, low = two_sum(wanted, -fitted[0])
    return two_sum(high, low - fitted[1])


def accurate_residual(wanted: np.ndarray, matrix: np.ndarray, x: np.ndarray) -> Pair:
    """wanted − matrix @ x."""
    return difference(wanted, balanced_product(matrix, x))
