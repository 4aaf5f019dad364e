"""The Gaussian kernel's exponential in double precision, which NumPy computes one value at a time without AVX-512."""

import math

import numpy as np

from commonsvd.kernels.jit import kernel

_FLOOR = -48.0  # exp of this is far below the rounding of a kernel whose diagonal is one
_TAYLOR = tuple(1 / math.factorial(power) for power in range(16, -1, -1))


@kernel(fastmath={"contract"})
def decay(exponents: np.ndarray) -> None:
    """Replace each x ≤ 0 of a vector by exp(x), to 1e-14, as the 64th power of a Taylor series."""
    for index in range(len(exponents)):
        x = exponents[index]
        small = (_FLOOR if x < _FLOOR else 0.0 if x > 0 else x) / 64
        value = 0.0
        for coefficient in _TAYLOR:
            value = value * small + coefficient
        for _ in range(6):
            value *= value
        exponents[index] = value
