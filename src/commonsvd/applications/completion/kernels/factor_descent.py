"""Stochastic gradient descent on the factors of a sparse matrix."""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel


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
    """One pass over the entries, in place, that returns their mean squared error. Column 0 holds the biases."""
    keep, total = 1 - step * penalty, 0.0
    for entry in range(len(values)):
        i, j = rows[entry], columns[entry]
        error = values[entry] - left[i, 0] - right[j, 0]
        for a in range(1, left.shape[1]):
            error -= left[i, a] * right[j, a]
        total += error * error
        move = step * min(
            max(error, -4.0), 4.0
        )  # an outlier must not throw the factors off
        left[i, 0] = keep * left[i, 0] + move
        right[j, 0] = keep * right[j, 0] + move
        for a in range(1, left.shape[1]):
            left[i, a], right[j, a] = (
                keep * left[i, a] + move * right[j, a],
                keep * right[j, a] + move * left[i, a],
            )
    return total / max(len(values), 1)
