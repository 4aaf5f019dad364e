"""The Gaussian kernel's exponential. An absolute error near the rounding of one is enough there, and costs less."""

import math

import numpy as np

from commonsvd.kernels.jit import kernel

_FLOOR = -48.0  # exp of this is far below the rounding of one
_SERIES = {
    kind: tuple(kind(1 / (64**power * math.factorial(power))) for power in range(terms, 0, -1))
    for kind, terms in ((np.float32, 5), (np.float64, 11))
}


@kernel(fastmath={"contract"})
def _decay(exponents: np.ndarray, series: tuple[float, ...], floor: float, one: float) -> None:
    for index in range(len(exponents)):
        x = exponents[index]
        x = floor if x < floor else x
        less_one = series[0] * x  # exp(x / 64) − 1: squaring in this form loses no digits near x = 0
        for k in range(1, len(series)):
            less_one = (less_one + series[k]) * x
        for _ in range(6):
            less_one *= less_one + (one + one)
        exponents[index] = less_one + one


def decay(exponents: np.ndarray) -> None:
    """Replace each x ≤ 0 of a contiguous array by exp(x), as a Taylor series that is squared six times."""
    kind = exponents.dtype.type
    _decay(exponents.reshape(-1), _SERIES[kind], kind(_FLOOR), kind(1))
