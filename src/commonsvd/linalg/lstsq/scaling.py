"""Scaling by powers of two, which changes no digit, and sizes that do not overflow."""

import numpy as np

from commonsvd.kernels.arrays import double
from commonsvd.linalg.products.dense import EPSILON, column_lengths, epsilon

# Within this ratio, an error that is small beside one row or column is so beside all.
LIKE_SIZES = 2.0**10
MAX_EXPONENT = 1000  # such a power of two and its inverse are both normal numbers


def unit_powers(sizes: np.ndarray) -> np.ndarray:
    """The powers of two that bring these sizes near one."""
    exponents = np.frexp(sizes)[1]
    exponents = np.minimum(np.maximum(exponents, -MAX_EXPONENT), MAX_EXPONENT)
    return np.ldexp(1.0, -exponents)


def column_scales(matrix: np.ndarray) -> np.ndarray:
    """The powers of two that bring each column's largest entry near one.

    A zero column counts as the smallest.
    """
    sizes = np.abs(matrix).max(axis=0)
    if np.count_nonzero(sizes) < len(sizes):
        sizes[sizes == 0] = sizes.min(initial=sizes.max() or 1, where=sizes > 0)
    return unit_powers(sizes)


def safe_lengths(matrix: np.ndarray) -> np.ndarray:
    """`column_lengths` for columns that may be empty, or whose squares may overflow."""
    if not len(matrix):
        return np.zeros(matrix.shape[1])
    scales = unit_powers(np.abs(matrix).max(axis=0))
    return column_lengths(matrix * scales) / scales


def dynamic_range(scales: np.ndarray) -> float:
    """The largest over the smallest."""
    return float(scales.max()) / float(scales.min())


def worst_share(errors: np.ndarray, sizes: np.ndarray) -> float:
    """The largest |error| / size. No error in something of no size counts as none."""
    least_size = np.finfo(float).tiny / EPSILON
    with np.errstate(over="ignore"):
        shares = np.abs(errors) / np.maximum(sizes, least_size)
    return float(shares.max(initial=0))


def with_floor(solution: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """|solution|, raised to what is rounding in both scaled and user's variables.

    An entry that should be zero never quite is, so a check against its own size could
    not pass.
    """
    sizes = np.abs(solution)
    scales = scales[:, None] / scales.max()
    with np.errstate(all="ignore"):
        in_user_units = (sizes * scales).max(axis=0) / scales
        floor = np.fmin(sizes.max(axis=0), in_user_units)
    return np.maximum(sizes, EPSILON * floor)


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Real values with only the digits that `dtype` holds, whatever their range."""
    if epsilon(dtype) == EPSILON:
        return values
    fractions, exponents = np.frexp(values)
    return np.ldexp(double(fractions.astype(np.float32)), exponents)
