"""The one rule that fixes the signs of singular vectors and eigenvectors."""

import numpy as np

NEAR_TIE = 0.99


def stable_signs(vectors: np.ndarray) -> np.ndarray:
    """For each column, the factor of modulus one that makes its leading entry positive; shape (..., 1, columns).

    The leading entry is the first within 1% of the largest, so that rounding cannot choose between equal entries.
    """
    size = np.abs(vectors)
    first = np.argmax(size >= NEAR_TIE * size.max(axis=-2, keepdims=True), axis=-2, keepdims=True)
    leading = np.take_along_axis(vectors, first, axis=-2)
    return np.conj(np.sign(np.where(leading == 0, 1, leading)))
