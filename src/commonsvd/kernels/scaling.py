"""Keeping squares of very large and small matrices in range, by powers of two."""

import math

import numpy as np

from commonsvd.kernels.arrays import Array, like, namespace, numpy_dtype, real_dtype

# Squared norms that leave room, in float32 and in float64, for long sums above them
# and for the squares of rounding errors below them.
_SINGLE_RANGE = (1e-16, 1e24)
_DOUBLE_RANGE = (1e-200, 1e200)

# Any float64 overflows or underflows well before this, and it fits a C int.
_LARGEST_EXPONENT = 9999


class NotFiniteError(ArithmeticError):
    """A chunk holds NaN or infinity. The caller knows where, and words the message."""


def safe_range(A: Array) -> tuple[float, float]:
    """Squared norms between these can be summed, and keep small singular values."""
    is_single = real_dtype(numpy_dtype(A)) == np.float32
    return _SINGLE_RANGE if is_single else _DOUBLE_RANGE


def in_range(A: Array, squared_norms: Array) -> bool:
    """Whether every matrix is within the safe range, or is zero."""
    low, high = safe_range(A)
    if not float(squared_norms.max()) < high:
        return False
    return float(squared_norms.min()) > low or not bool(A[squared_norms <= low].any())


def balance(A: Array) -> tuple[Array, Array]:
    """Each matrix divided by a power of two near its largest entry.

    With them come the float64 exponents: −∞ for a zero matrix.
    """
    xp = namespace(A)
    largest = like(xp.max(xp.abs(A.reshape(len(A), -1)), axis=1), A, np.float64)
    if not math.isfinite(float(largest.max())):
        raise NotFiniteError
    exponents = xp.floor(xp.log2(xp.where(largest > 0, largest, 1.0)))
    # In two steps, because the reciprocal of a subnormal number overflows.
    half = xp.floor(exponents / 2)
    first = like(2.0**-half, A)[:, None, None]
    second = like(2.0 ** (half - exponents), A)[:, None, None]
    scaled = A * first * second
    return scaled, xp.where(largest > 0, exponents, -math.inf)


def in_data_units(values: np.ndarray, exponent: float) -> np.ndarray:
    """values·2^exponent: infinite or zero only if it cannot be represented."""
    whole = max(-_LARGEST_EXPONENT, min(_LARGEST_EXPONENT, math.floor(exponent)))
    with np.errstate(over="ignore"):
        return np.ldexp(values * 2 ** (exponent % 1), whole)
