"""DCT-II, the fixed basis that learned ones are compared with."""

import numpy as np

from commonsvd.kernels.arrays import Array, to_numpy


def dct_basis(size: int) -> np.ndarray:
    """The orthonormal DCT-II vectors as columns, lowest frequency first."""
    vectors = np.cos(np.pi / size * np.outer(np.arange(size) + 0.5, np.arange(size)))
    return vectors / np.linalg.norm(vectors, axis=0)


def dct_cosines(vectors: Array) -> np.ndarray:
    """|cos| between each column and the DCT-II vector of the same position."""
    vectors = to_numpy(vectors)
    return np.abs(np.vecdot(vectors.T, dct_basis(len(vectors)).T[: vectors.shape[1]]))
