"""Exponentials and powers that vectorise.

Without AVX-512, NumPy computes them one value at a time.
"""

import math

import numpy as np

from commonsvd.kernels.cpu.jit import kernel

# Coefficients for Horner's rule, the highest first, and enough of them for float64.
# Taylor's series of 2^x, for |x| ≤ ½.
_EXPONENTIAL_TERMS = 13
_EXPONENTIAL = np.array(
    [math.log(2) ** k / math.factorial(k) for k in reversed(range(_EXPONENTIAL_TERMS))]
)
# log₂ x = 2·atanh(r)/ln 2 with r = (x − 1)/(x + 1), in powers of r², for √½ ≤ x < √2.
_LOGARITHM_TERMS = 10
_LOGARITHM = np.array(
    [2 / math.log(2) / (2 * k + 1) for k in reversed(range(_LOGARITHM_TERMS))]
)
_LOG2_E = 1 / math.log(2)

# The layout of a float64.
_FRACTION_BITS = 52
_EXPONENT_BIAS = 1023
_LEAST_EXPONENT = -1021  # stays normal when multiplied by √½
_LEAST_NORMAL = 2.3e-308  # rounded up

_ROUNDER = 1.5 * 2.0**52  # adding it leaves a number's nearest integer in the low bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_HALF_ROOT_BITS = int(np.float64(0.5**0.5).view(np.int64))


@kernel(forceinline=True, fastmath={"contract"})
def exp2(x: float) -> float:
    """For x ≤ 0; zero below the normal range."""
    shifted = x + _ROUNDER
    rest = x - (shifted - _ROUNDER)
    series = 0.0
    for k in range(_EXPONENTIAL_TERMS):
        series = series * rest + _EXPONENTIAL[k]
    biased = np.float64(shifted).view(np.int64) + _EXPONENT_BIAS
    scale = np.int64(biased << _FRACTION_BITS).view(np.float64)
    return 0.0 if x < _LEAST_EXPONENT else series * scale


@kernel(forceinline=True, fastmath={"contract"})
def log2(x: float) -> float:
    """For a normal x > 0."""
    bits = np.float64(x).view(np.int64)
    whole = (bits - _HALF_ROOT_BITS) >> _FRACTION_BITS
    near_one = np.int64(bits - (whole << _FRACTION_BITS)).view(np.float64)
    ratio = (near_one - 1) / (near_one + 1)
    series = 0.0
    for k in range(_LOGARITHM_TERMS):
        series = series * (ratio * ratio) + _LOGARITHM[k]
    fraction = series * ratio
    exponent = np.int64(whole + _ROUNDER_BITS).view(np.float64) - _ROUNDER
    return fraction + exponent


@kernel
def raise_to(values: np.ndarray, power: float) -> None:
    """Replace each x of a vector, from 0 to 1, by x^power.

    Subnormal numbers count as zero.
    """
    for index in range(len(values)):
        x = np.float64(values[index])
        values[index] = exp2(power * log2(x)) * (x > _LEAST_NORMAL)


@kernel
def decay(exponents: np.ndarray) -> None:
    """Replace each x ≤ 0 of a vector by exp(x)."""
    for index in range(len(exponents)):
        exponents[index] = exp2(exponents[index] * _LOG2_E)
