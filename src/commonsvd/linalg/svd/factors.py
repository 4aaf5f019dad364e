"""What `svd` returns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.frames import as_frame
from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, numpy_dtype, to_numpy
from commonsvd.linalg.products.dense import EPSILON, beyond, epsilon, rank_cutoff
from commonsvd.linalg.products.operators import exact_products

_JACOBI_ROUNDINGS = 128  # a stack may be rotated in its own precision, many times over
_LAPACK_ROUNDINGS = (
    128  # its iteration counts an entry as zero from about a hundred roundings down
)


@dataclass(frozen=True, eq=False)
class SVD:
    """A ≈ U diag(S) Vh. It unpacks as `U, S, Vh`.

    Attributes:
        U: Left singular vectors, as columns.
        S: Singular values, largest first.
        Vh: Right singular vectors, as rows.
        residual: A bound on the relative error of the singular values, and on ‖Av − σu‖ / σ and ‖Aᴴu − σv‖ / σ. It
            leaves out values beyond the numerical rank.
        n_iter: Products with a block of vectors.
        converged: False if `max_iter` ended the iteration.
        row_labels: The `Labels` of the matrix's rows, and so of U's, if it had any.
        column_labels: Those of its columns, and of Vh's.
    """

    U: Array
    S: Array
    Vh: Array
    _iteration_error: float = 0.0
    n_iter: int = 0
    converged: bool = True
    row_labels: Labels | None = None
    column_labels: Labels | None = None

    @property
    def residual(self) -> float:
        values = to_numpy(self.S).astype(np.float64)
        seen = (values > self._cutoff * values[..., :1]) & np.isfinite(values[..., :1])
        spread = np.divide(
            values[..., :1], values, out=np.zeros_like(values), where=seen
        ).max(initial=0.0)
        # Merely storing the vectors adds the rounding of σ₁ to every residual.
        roundings = 4 if values.ndim == 1 else _JACOBI_ROUNDINGS
        rounding = max(
            roundings * epsilon(numpy_dtype(self.S)),
            EPSILON * (_LAPACK_ROUNDINGS + max(self._shape)),
        )
        return self._iteration_error + rounding * float(spread)

    @property
    def _shape(self) -> tuple[int, int]:
        return self.U.shape[-2], self.Vh.shape[-1]

    @property
    def _cutoff(self) -> float:
        return rank_cutoff(self._shape, numpy_dtype(self.S))

    def __iter__(self) -> Iterator[Array]:
        return iter((self.U, self.S, self.Vh))

    def __len__(self) -> int:
        return 3

    def __getitem__(self, index: Any) -> Any:
        return (self.U, self.S, self.Vh)[index]

    def leading(self, count: int) -> "SVD":
        """The first `count` triplets."""
        return replace(
            self,
            U=self.U[..., :count],
            S=self.S[..., :count],
            Vh=self.Vh[..., :count, :],
        )

    def numerical_rank(self) -> np.ndarray:
        """How many of these singular values are more than rounding, for each matrix."""
        return beyond(to_numpy(self.S), self._cutoff).sum(-1)

    def to_pandas(self) -> tuple[Any, Any, Any]:
        """U, S and Vh as a DataFrame, a Series and a DataFrame, with the labels of the matrix."""
        if self.S.ndim > 1:
            raise InputError(
                "these are the factors of a stack, which make no table: factorise one matrix of it"
            )
        return (
            as_frame(self.U, self.row_labels),
            as_frame(self.S, None),
            as_frame(self.Vh, None, self.column_labels),
        )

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
        require_memory(
            size, "The dense matrix", "work with the factors that svd returns"
        )
        with exact_products(left):
            return left @ self.Vh[..., run, :]
