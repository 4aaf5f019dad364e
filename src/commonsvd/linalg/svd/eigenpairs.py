"""The leading eigenpairs of a Hermitian operator, with bounds on their errors."""

import math
from dataclasses import dataclass, replace

import numpy as np

from commonsvd.kernels.arrays import Array, like
from commonsvd.linalg.products.dense import descending_eigh


@dataclass
class Eigenpairs:
    """The largest eigenvalues of an operator M, and their vectors.

    Attributes
    ----------
    values : ndarray of shape (count,)
        Largest first.
    vectors : array or tensor of shape (size, count)
        Orthonormal columns.
    residuals : ndarray of shape (count,)
        Each ‖Mv − λv‖, apart from rounding.
    lowest : float
        The smallest eigenvalue seen on the way. The true one is no larger.
    n_iter : int
        Products with a block of vectors.
    converged : bool
        False if `max_iter` ended the iteration.
    margins : ndarray of shape (count,) or float
        How far above each value another may have been overlooked.
    following : float
        The next value after these, as far as it is known.
    by_lanczos : bool
        Whether they were iterated for, and not taken from the whole matrix.
    """

    values: np.ndarray
    vectors: Array
    residuals: np.ndarray
    lowest: float = 0.0
    n_iter: int = 0
    converged: bool = True
    margins: np.ndarray | float = 0.0
    following: float = -math.inf
    by_lanczos: bool = False

    @property
    def errors(self) -> np.ndarray:
        """Bounds on the errors of the values, apart from rounding."""
        return np.maximum(self.residuals, self.margins)

    def leading(self, count: int) -> "Eigenpairs":
        """The first `count` pairs."""
        following = self.following
        if count < len(self.values):
            following = self.values[count]
        margins = np.broadcast_to(self.margins, self.values.shape)
        return replace(
            self,
            values=self.values[:count],
            vectors=self.vectors[:, :count],
            residuals=self.residuals[:count],
            margins=margins[:count],
            following=following,
        )

    def divided(self, scale: float) -> "Eigenpairs":
        """The pairs of M / `scale`."""
        return replace(
            self,
            values=self.values / scale,
            residuals=self.residuals / scale,
            lowest=self.lowest / scale,
            margins=self.margins / scale,
            following=self.following / scale,
        )


def direct_eigenpairs(matrix: Array, count: int) -> Eigenpairs:
    """The `count` largest pairs of a Hermitian matrix, from its whole decomposition."""
    values, vectors = descending_eigh(matrix)
    every = Eigenpairs(values, vectors, np.zeros(len(values)), lowest=values[-1])
    pairs = every.leading(count)
    return replace(pairs, vectors=like(pairs.vectors, matrix))
