"""The one rule that fixes the signs of singular vectors and eigenvectors."""

import numpy as np

NEAR_TIE = 0.99


def stable_signs(vectors: np.ndarray) -> np.ndarray:
    """For each column, the factor of modulus one that makes its leading entry positive; shape (..., 1, columns).

    The leading entry is the first within 1% of the largest, so that rounding cannot choose between equal entries.
    """
    size = np.abs(vectors)
    first = (size >= NEAR_TIE * size.max(axis=-2, keepdims=True)).argmax(
        axis=-2, keepdims=True
    )
    single = (
        vectors.ndim == 2
    )  # plain indexing takes a fifth of the time, which counts for a small matrix
    leading = (
        vectors[first, np.arange(vectors.shape[1])]
        if single
        else np.take_along_axis(vectors, first, axis=-2)
    )
    leading[leading == 0] = 1
    return np.sign(leading).conj()
