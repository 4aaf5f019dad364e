"""What `svd` returns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.kernels.arrays import Array, numpy_dtype, to_numpy
from commonsvd.linalg.dense import beyond, rank_cutoff
from commonsvd.linalg.operators import exact_products


@dataclass(frozen=True, eq=False)
class SVD:
    """A ≈ U diag(S) Vh. It unpacks as `U, S, Vh`.

    Attributes:
        U: Left singular vectors, as columns.
        S: Singular values, largest first.
        Vh: Right singular vectors, as rows.
        residual: For a truncation that was iterated, the largest ‖Av − σu‖ / σ or ‖Aᴴu − σv‖ / σ. It bounds the
            relative error of the singular values. Zero where the whole matrix was factorised.
        n_iter: Products with a block of vectors.
        converged: False if `max_iter` ended the iteration.
    """

    U: Array
    S: Array
    Vh: Array
    residual: float = 0.0
    n_iter: int = 0
    converged: bool = True

    def __iter__(self) -> Iterator[Array]:
        return iter((self.U, self.S, self.Vh))

    def __len__(self) -> int:
        return 3

    def __getitem__(self, index: Any) -> Any:
        return (self.U, self.S, self.Vh)[index]

    def leading(self, count: int) -> "SVD":
        """The first `count` triplets."""
        return replace(self, U=self.U[..., :count], S=self.S[..., :count], Vh=self.Vh[..., :count, :])

    def numerical_rank(self) -> np.ndarray:
        """How many of these singular values are more than rounding, for each matrix."""
        values = to_numpy(self.S)
        cutoff = rank_cutoff((self.U.shape[-2], self.Vh.shape[-1]), values.dtype)
        return beyond(values, cutoff).sum(-1)

    def terms(self) -> Iterator[Array]:
        """The rank-one matrices σ u vᴴ, largest first, one at a time."""
        for k in range(self.S.shape[-1]):
            yield self._sum(slice(k, k + 1))

    def reconstruct(self) -> Array:
        """The sum of the rank-one terms."""
        return self._sum(slice(self.S.shape[-1]))

    def _sum(self, run: slice) -> Array:
        left = self.U[..., run] * self.S[..., None, run]
        rows = left[..., :1].reshape(-1).shape[0]
        size = rows * self.Vh.shape[-1] * numpy_dtype(left).itemsize
        require_memory(size, "The dense matrix", "work with the factors that svd returns")
        with exact_products(left):
            return left @ self.Vh[..., run, :]
