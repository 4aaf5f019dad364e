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

# The same for float32, with Taylor's series of e^x for |x| ≤ ½ ln 2.
_SINGLE_TERMS = 8
_SINGLE_EXPONENTIAL = np.array(
    [1 / math.factorial(k) for k in reversed(range(_SINGLE_TERMS))], np.float32
)
_SINGLE_FRACTION_BITS = 23
_SINGLE_BIAS = 127
_SINGLE_LEAST = np.float32(-86)  # e^x is still normal
_SINGLE_ROUNDER = np.float32(1.5 * 2.0**23)
# ln 2 in two parts, of which the first is so short that its multiples are exact.
_LN2_HIGH = np.float32(355 / 512)
_LN2_LOW = np.float32(math.log(2) - 355 / 512)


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


@kernel(fastmath={"contract"})
def single_decay(exponents: np.ndarray) -> None:
    """`decay` in float32 throughout, which has twice the lanes and half the terms."""
    for index in range(len(exponents)):
        x = exponents[index]
        shifted = x * np.float32(_LOG2_E) + _SINGLE_ROUNDER
        whole = shifted - _SINGLE_ROUNDER
        rest = x - whole * _LN2_HIGH - whole * _LN2_LOW
        series = np.float32(0)
        for k in range(_SINGLE_TERMS):
            series = series * rest + _SINGLE_EXPONENTIAL[k]
        biased = np.float32(shifted).view(np.int32) + _SINGLE_BIAS
        scale = np.int32(biased << _SINGLE_FRACTION_BITS).view(np.float32)
        exponents[index] = np.float32(0) if x < _SINGLE_LEAST else series * scale


@kernel
def decay(exponents: np.ndarray) -> None:
    """Replace each x ≤ 0 of a vector by exp(x)."""
    for index in range(len(exponents)):
        exponents[index] = exp2(exponents[index] * _LOG2_E)
