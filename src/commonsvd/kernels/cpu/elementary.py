"""Exponentials and powers that vectorise. Without AVX-512, NumPy computes them one value at a time."""

import math

import numpy as np

from commonsvd.kernels.cpu.jit import kernel

_EXPONENTIAL = np.array(
    [math.log(2) ** power / math.factorial(power) for power in range(12, -1, -1)]
)
_LOGARITHM = np.array(
    [2 / math.log(2) / power for power in range(19, 0, -2)]
)  # the series of atanh
_LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2.0**52  # adding it leaves a number's nearest integer in the low bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_HALF_ROOT_BITS = int(np.float64(0.5**0.5).view(np.int64))


@kernel(forceinline=True, fastmath={"contract"})
def _exp2(x: float) -> float:
    """For x ≤ 0; zero below the normal range."""
    shifted = x + _ROUNDER
    rest, series = x - (shifted - _ROUNDER), 0.0
    for k in range(13):
        series = series * rest + _EXPONENTIAL[k]
    scale = np.int64((np.float64(shifted).view(np.int64) + 1023) << 52).view(np.float64)
    return 0.0 if x < -1021 else series * scale


@kernel(forceinline=True, fastmath={"contract"})
def _log2(x: float) -> float:
    """For a normal x > 0."""
    bits = np.float64(x).view(np.int64)
    whole = (bits - _HALF_ROOT_BITS) >> 52
    near_one = np.int64(bits - (whole << 52)).view(np.float64)
    ratio, series = (near_one - 1) / (near_one + 1), 0.0
    for k in range(10):
        series = series * (ratio * ratio) + _LOGARITHM[k]
    return series * ratio + (
        np.int64(whole + _ROUNDER_BITS).view(np.float64) - _ROUNDER
    )


@kernel
def raise_to(values: np.ndarray, power: float) -> None:
    """Replace each x of a vector, from 0 to 1, by x^power. Subnormal numbers count as zero."""
    for index in range(len(values)):
        x = np.float64(values[index])
        values[index] = _exp2(power * _log2(x)) * (x > 2.3e-308)


@kernel
def decay(exponents: np.ndarray) -> None:
    """Replace each x ≤ 0 of a contiguous array by exp(x)."""
    flat = exponents.reshape(-1)
    for index in range(len(flat)):
        flat[index] = _exp2(flat[index] * _LOG2_E)
