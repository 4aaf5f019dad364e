"""The mean and covariance of each row's gaps, under a Gaussian's precision matrix."""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel


@kernel
def _invert(matrix: np.ndarray, size: int, pivot_row: np.ndarray) -> None:
    """The leading block of a positive definite matrix, in place, by Gauss–Jordan."""
    for pivot in range(size):
        inverse = 1 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1
        for b in range(size):
            pivot_row[b] = matrix[pivot, b] * inverse
        for a in range(size):
            factor = matrix[a, pivot]
            matrix[a, pivot] = 0
            for b in range(size):
                matrix[a, b] -= factor * pivot_row[b]
        for b in range(size):
            matrix[pivot, b] = pivot_row[b]


@kernel
def condition_rows(
    rows: np.ndarray,
    gaps: np.ndarray,
    slopes: np.ndarray,
    precision: np.ndarray,
    weights: np.ndarray,
    spread: np.ndarray,
) -> None:
    """Fill the gaps, and add their weighted covariances to `spread`.

    `slopes` is the product of the rows, with zeros in the gaps, and `precision`.
    """
    count, width = rows.shape
    columns = np.empty(width, np.uint32)
    block = np.empty((width, width))
    pivot_row = np.empty(width)
    for row in range(count):
        size = 0
        for column in range(width):
            columns[size] = column
            size += gaps[row, column]
        for a in range(size):
            for b in range(size):
                block[a, b] = precision[columns[a], columns[b]]
        _invert(block, size, pivot_row)
        for a in range(size):
            expected = 0.0
            for b in range(size):
                expected -= block[a, b] * slopes[row, columns[b]]
                spread[columns[a], columns[b]] += weights[row] * block[a, b]
            rows[row, columns[a]] = expected
