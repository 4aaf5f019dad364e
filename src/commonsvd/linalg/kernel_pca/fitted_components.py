"""The result of a kernel PCA."""

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from commonsvd.linalg.kernel_pca.functions import Expansion
from commonsvd.linalg.products.signs import stable_signs
from commonsvd.types import FloatArray

KernelRoute: TypeAlias = Literal["dense", "tiles", "landmarks", "features", "pca"]

_SYMMETRIC = 1e-6  # a skewness this small may be rounding, so it decides no sign


@dataclass(eq=False)
class KernelComponents:
    """The result of a kernel PCA, in float64 on the host.

    Attributes
    ----------
    expansion : Expansion
        Gives the scores of any rows.
    scores : ndarray of shape (n_samples, n_components)
        Those of the training rows.
    roots : ndarray of shape (n_components,)
        The roots of the eigenvalues; zero for one that is not positive beyond rounding.
    error : float
        A bound on the relative error of the eigenvalues that are not zero.
    negative : float
        The most negative eigenvalue that was seen and left out, or zero.
    route : {"dense", "tiles", "landmarks", "features", "pca"} or None
        What was decomposed: the whole kernel matrix in memory; that matrix tile by
        tile; its projection on landmarks; the finitely many features of a cosine or
        polynomial kernel; or, for the linear kernel, the rows themselves. None for a
        stored model that does not record it.
    """

    expansion: Expansion
    scores: FloatArray
    roots: FloatArray
    error: float
    negative: float = 0.0
    route: KernelRoute | None = None

    @property
    def eigenvalues(self) -> FloatArray:
        """Those of the centred kernel matrix, of shape (n_components,)."""
        with np.errstate(over="ignore"):
            return self.roots**2

    @property
    def vectors(self) -> FloatArray:
        """Its unit eigenvectors, of shape (n_samples, n_components)."""
        return self.scores / np.where(self.roots > 0, self.roots, 1)

    def positive(self) -> "KernelComponents":
        """Without the components that are zero, unless all are."""
        kept = slice(max(1, np.count_nonzero(self.roots)))
        expansion = replace(
            self.expansion,
            coefficients=self.expansion.coefficients[:, kept],
            offset=self.expansion.offset[kept],
        )
        return replace(
            self,
            expansion=expansion,
            scores=self.scores[:, kept],
            roots=self.roots[kept],
        )

    def oriented(self) -> "KernelComponents":
        """Centre the scores in place, and turn each one's longer tail positive.

        No order of the rows can change those signs.
        """
        mean = self.scores.mean(axis=0)
        self.scores -= mean
        unit = self.vectors
        skewness = np.einsum("ij,ij,ij->j", unit, unit, unit) * math.sqrt(len(unit))
        is_skewed = np.abs(skewness) > _SYMMETRIC
        signs = np.where(is_skewed, np.sign(skewness), stable_signs(unit)[0])
        self.scores *= signs
        self.expansion = replace(
            self.expansion,
            coefficients=self.expansion.coefficients * signs,
            offset=(self.expansion.offset + mean) * signs,
        )
        return self


def inverse_or_zero(roots: np.ndarray) -> np.ndarray:
    """1 / roots, with zero for the components that are left out."""
    return np.divide(1, roots, out=np.zeros(len(roots)), where=roots > 0)
