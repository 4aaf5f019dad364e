"""Stochastic gradient descent on the factors of a sparse matrix."""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel

_LARGEST_ERROR = 4.0  # in standard deviations; an outlier must not throw factors off


@kernel
def descend(
    rows: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    step: float,
    penalty: float,
) -> float:
    """One pass over the entries, in place, that returns their mean squared error.

    Column 0 holds the biases.
    """
    keep = 1 - step * penalty
    total = 0.0
    for entry in range(len(values)):
        i = rows[entry]
        j = columns[entry]
        error = values[entry] - left[i, 0] - right[j, 0]
        for a in range(1, left.shape[1]):
            error -= left[i, a] * right[j, a]
        total += error * error
        move = step * min(max(error, -_LARGEST_ERROR), _LARGEST_ERROR)
        left[i, 0] = keep * left[i, 0] + move
        right[j, 0] = keep * right[j, 0] + move
        for a in range(1, left.shape[1]):
            new_left = keep * left[i, a] + move * right[j, a]
            new_right = keep * right[j, a] + move * left[i, a]
            left[i, a] = new_left
            right[j, a] = new_right
    return total / max(len(values), 1)
