"""The paper's Fig. 2: the common basis of the eigenmatrices of 8×8 image blocks, beside DCT-II."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.basis.csvd.decomposition import csvd, mean_svd
from commonsvd.basis.csvd.eigenmatrices import eigenmatrices
from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.cosine import dct_basis, dct_cosines


@dataclass(frozen=True)
class BlockStudy:
    """The eigenmatrices of some blocks, and bases for them by name. The first is the paper's."""

    matrices: np.ndarray
    bases: dict[str, Basis]

    def rows(self) -> list[dict[str, Any]]:
        """How near each basis is to DCT-II, and the mean share of an eigenmatrix that its largest coefficient holds."""
        return [
            {
                "block_basis": name,
                "smallest_cosine_to_DCT": round(
                    min(dct_cosines(basis.U).min(), dct_cosines(basis.V).min()), 4
                ),
                "share_in_one_entry": round(
                    (basis.transform(self.matrices) ** 2).max(axis=(1, 2)).mean(), 3
                ),
            }
            for name, basis in self.bases.items()
        ]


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
