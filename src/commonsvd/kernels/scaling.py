"""Keeping squares of very large and very small matrices in range, by exact powers of two."""

import math

import numpy as np

from commonsvd.kernels.arrays import Array, like, namespace, numpy_dtype


class NotFiniteError(ArithmeticError):
    """A chunk holds NaN or infinity. The caller knows the chunk's place, and words the message."""


def safe_range(A: Array) -> tuple[float, float]:
    """Squared norms between these can be summed and keep their small singular values."""
    return (1e-16, 1e24) if numpy_dtype(A).itemsize == 4 else (1e-200, 1e200)


def in_range(A: Array, squared_norms: Array) -> bool:
    low, high = safe_range(A)
    if not float(squared_norms.max()) < high:
        return False
    return float(squared_norms.min()) > low or not bool(A[squared_norms <= low].any())


def balance(A: Array) -> tuple[Array, Array]:
    """Each matrix divided by a power of two near its largest entry, and the float64 exponents: −∞ for zero."""
    xp = namespace(A)
    largest = like(xp.max(xp.abs(A.reshape(len(A), -1)), axis=1), A, np.float64)
    if not math.isfinite(float(largest.max())):
        raise NotFiniteError
    exponents = xp.floor(xp.log2(xp.where(largest > 0, largest, 1.0)))
    half = xp.floor(
        exponents / 2
    )  # in two steps, because the reciprocal of a subnormal number overflows
    scaled = (
        A
        * like(2.0**-half, A)[:, None, None]
        * like(2.0 ** (half - exponents), A)[:, None, None]
    )
    return scaled, xp.where(largest > 0, exponents, -math.inf)


def in_data_units(values: np.ndarray, exponent: float) -> np.ndarray:
    """values·2^exponent, which is infinite or zero only if it cannot be represented."""
    with np.errstate(over="ignore"):
        return np.ldexp(
            values * 2 ** (exponent % 1), max(-9999, min(9999, math.floor(exponent)))
        )
