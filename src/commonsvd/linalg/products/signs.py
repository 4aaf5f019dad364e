"""The one rule that fixes the signs of singular vectors and eigenvectors."""

import numpy as np

# Entries within 1% of the largest count as equal to it: far more than any rounding.
NEAR_TIE = 0.99


def stable_signs(vectors: np.ndarray) -> np.ndarray:
    """For each column, the factor of modulus one that makes its leading entry positive.

    The leading entry is the first within 1% of the largest, so that rounding cannot
    choose between equal entries. The result has the shape (..., 1, columns).
    """
    sizes = np.abs(vectors)
    is_large = sizes >= NEAR_TIE * sizes.max(axis=-2, keepdims=True)
    first = is_large.argmax(axis=-2, keepdims=True)
    if vectors.ndim == 2:
        # Plain indexing takes a fifth of the time, which counts for a small matrix.
        leading = vectors[first, np.arange(vectors.shape[1])]
    else:
        leading = np.take_along_axis(vectors, first, axis=-2)
    leading[leading == 0] = 1
    return np.sign(leading).conj()
