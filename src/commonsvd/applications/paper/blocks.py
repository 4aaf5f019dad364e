"""The paper's Fig. 2: the common basis of 8×8 blocks' eigenmatrices, beside DCT-II."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.basis.csvd.decomposition import csvd, mean_svd
from commonsvd.basis.csvd.eigenmatrices import eigenmatrices
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.cosine import dct_basis, dct_cosines


@dataclass(frozen=True)
class BlockStudy:
    """The eigenmatrices of some blocks, and bases by name, the paper's first."""

    matrices: np.ndarray
    bases: dict[str, Basis]

    def rows(self) -> list[dict[str, Any]]:
        """How near each basis is to DCT-II, and how much one coefficient holds."""
        rows = []
        for name, basis in self.bases.items():
            cosine = min(dct_cosines(basis.U).min(), dct_cosines(basis.V).min())
            largest = (basis.transform(self.matrices) ** 2).max(axis=(1, 2))
            row = {
                "block_basis": name,
                "smallest_cosine_to_DCT": round(cosine, 4),
                "share_in_one_entry": round(largest.mean(), 3),
            }
            rows.append(row)
        return rows


def study_blocks(blocks: Any) -> BlockStudy:
    matrices, variances = eigenmatrices(blocks)
    cosines = dct_basis(matrices.shape[1])
    bases = {
        "p = q = 1": csvd(matrices, variances),
        "p = q = 1/2": csvd(matrices, variances, p=0.5, q=0.5),
        "SVD of the mean": mean_svd(matrices, variances),
        "DCT-II": Basis(U=cosines, V=cosines, left_values=None, right_values=None),
    }
    return BlockStudy(matrices, bases)
