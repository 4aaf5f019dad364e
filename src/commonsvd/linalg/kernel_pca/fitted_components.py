"""The result of a kernel PCA."""

import math
from dataclasses import dataclass, replace

import numpy as np

from commonsvd.linalg.kernel_pca.functions import Expansion
from commonsvd.linalg.products.signs import stable_signs


@dataclass(eq=False)
class KernelComponents:
    """The result of a kernel PCA, in float64 on the host.

    Attributes:
        expansion: Gives the scores of any rows.
        scores: Those of the training rows.
        roots: The roots of the eigenvalues; zero for one that is not positive beyond rounding.
        error: A bound on the relative error of the eigenvalues that are not zero.
        negative: The most negative eigenvalue that was seen and left out, or zero.
    """

    expansion: Expansion
    scores: np.ndarray
    roots: np.ndarray
    error: float
    negative: float = 0.0
    route: str | None = None

    @property
    def eigenvalues(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.roots**2

    @property
    def vectors(self) -> np.ndarray:
        return self.scores / np.where(self.roots > 0, self.roots, 1)

    def positive(self) -> "KernelComponents":
        """Without the components that are zero, unless all are."""
        kept, whole = slice(max(1, np.count_nonzero(self.roots))), self.expansion
        expansion = replace(
            whole, coefficients=whole.coefficients[:, kept], offset=whole.offset[kept]
        )
        return replace(
            self,
            expansion=expansion,
            scores=self.scores[:, kept],
            roots=self.roots[kept],
        )

    def oriented(self) -> "KernelComponents":
        """Centred, and with each score's longer tail on the positive side, which no order of the rows can change."""
        mean = self.scores.mean(axis=0)
        self.scores -= mean
        unit = self.vectors
        skew = np.einsum("ij,ij,ij->j", unit, unit, unit) * math.sqrt(len(unit))
        signs = np.where(np.abs(skew) > 1e-6, np.sign(skew), stable_signs(unit)[0])
        self.scores *= signs
        coefficients, offset = self.expansion.coefficients, self.expansion.offset + mean
        self.expansion = replace(
            self.expansion, coefficients=coefficients * signs, offset=offset * signs
        )
        return self
