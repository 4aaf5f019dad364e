"""The Gaussian kernel's exponential in double precision, which NumPy computes one value at a time without AVX-512."""

import math

import numpy as np

from commonsvd.kernels.jit import kernel

_FLOOR = -48.0  # exp of this is far below the rounding of a kernel whose diagonal is one
_TAYLOR = np.array([1 / math.factorial(power) for power in range(12, 0, -1)])


@kernel(fastmath={"contract"})
def decay(exponents: np.ndarray) -> None:
    """Replace each x ≤ 0 of a vector by exp(x), to within the rounding of one, as a Taylor series squared six times."""
    for index in range(len(exponents)):
        x = exponents[index]
        small = (_FLOOR if x < _FLOOR else x) / 64
        less_one = 0.0  # squaring in this form loses no digits near x = 0
        for k in range(12):
            less_one = less_one * small + _TAYLOR[k]
        less_one *= small
        for _ in range(6):
            less_one *= less_one + 2
        exponents[index] = less_one + 1
