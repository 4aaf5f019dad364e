"""What `svd` returns."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Generic

import numpy as np

from commonsvd.engine.device import exact_products
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.frames import as_frame
from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, numpy_dtype, to_numpy
from commonsvd.linalg.products.dense import EPSILON, beyond, epsilon, rank_cutoff
from commonsvd.summaries import summary_html
from commonsvd.types import ArrayT, IndexArray

# Ends the route of float32 input for which single precision was not enough.
IN_DOUBLE = ", redone in float64"

# Merely storing the vectors adds a few roundings of σ₁ to every residual.
_STORAGE_ROUNDINGS = 4

# A stack may be rotated in its own precision, many times over.
_JACOBI_ROUNDINGS = 128

# LAPACK's iteration counts an entry as zero from about a hundred roundings down.
_LAPACK_ROUNDINGS = 128


@dataclass(frozen=True, eq=False)
class SVD(Generic[ArrayT]):
    """A ≈ U diag(S) Vh. It unpacks as `U, S, Vh`.

    The factors are tensors if A was one, and otherwise NumPy arrays.

    Attributes
    ----------
    U : array of shape (..., n, k)
        Left singular vectors, as columns. In the long form it is (..., n, n).
    S : array of shape (..., k)
        Singular values, largest first.
    Vh : array of shape (..., k, m)
        Right singular vectors, as rows. In the long form it is (..., m, m).
    residual : float
        A bound on the relative error of the singular values, and on ‖Av − σu‖ / σ and
        ‖Aᴴu − σv‖ / σ. It leaves out values beyond the numerical rank.
    n_iter : int
        Products with a block of vectors.
    converged : bool
        False if `max_iter` ended the iteration.
    row_labels : Labels or None
        The labels of the matrix's rows, and so of U's, if it had any.
    column_labels : Labels or None
        Those of its columns, and of Vh's.
    route : str
        Which route ran: "lapack", "jacobi", "gram", "qr", "lanczos" or "lobpcg",
        followed by ", deflated", ", factorised" and ", redone in float64" where they
        apply.

    Examples
    --------
    >>> import commonsvd as cs
    >>> result = cs.svd([[3, 0], [0, 4]])
    >>> result.S, result.route
    (array([4., 3.]), 'lapack')
    """

    U: ArrayT
    S: ArrayT
    Vh: ArrayT
    _iteration_error: float = 0.0
    n_iter: int = 0
    converged: bool = True
    row_labels: Labels | None = None
    column_labels: Labels | None = None
    route: str = "lapack"
    # σ₁, in the shape (..., 1), if these are the smallest triplets.
    _largest: Any = field(default=None, repr=False)

    @property
    def residual(self) -> float:
        """A bound on the relative error of the singular values."""
        values = to_numpy(self.S).astype(np.float64)
        first = self._first
        seen = (values > self._cutoff * first) & np.isfinite(first)
        ratios = np.divide(first, values, out=np.zeros_like(values), where=seen)
        condition = float(ratios.max(initial=0.0))

        roundings = _STORAGE_ROUNDINGS if values.ndim == 1 else _JACOBI_ROUNDINGS
        in_own_precision = roundings * epsilon(numpy_dtype(self.S))
        in_lapack = EPSILON * (_LAPACK_ROUNDINGS + max(self._shape))
        return self._iteration_error + max(in_own_precision, in_lapack) * condition

    @property
    def _first(self) -> np.ndarray:
        if self._largest is not None:
            return self._largest
        return to_numpy(self.S)[..., :1].astype(np.float64)

    @property
    def _factors(self) -> tuple[Array, Array, Array]:
        return self.U, self.S, self.Vh

    @property
    def _shape(self) -> tuple[int, int]:
        U, _, Vh = self._factors
        return U.shape[-2], Vh.shape[-1]

    @property
    def _count(self) -> int:
        _, S, _ = self._factors
        return S.shape[-1]

    @property
    def _cutoff(self) -> float:
        return rank_cutoff(self._shape, numpy_dtype(self.S))

    def __iter__(self) -> Iterator[ArrayT]:
        return iter(self._factors)

    def __len__(self) -> int:
        return 3

    def __getitem__(self, index: Any) -> Any:
        return self._factors[index]

    def leading(self, count: int) -> "SVD[ArrayT]":
        """Keep only the largest triplets.

        Parameters
        ----------
        count : int
            How many.

        Returns
        -------
        SVD
            Its factors are views of these.
        """
        U, S, Vh = self._factors
        return replace(self, U=U[..., :count], S=S[..., :count], Vh=Vh[..., :count, :])

    def numerical_rank(self) -> IndexArray:
        """How many of these singular values are more than rounding.

        Returns
        -------
        ndarray of shape (...)
            One count for each matrix.

        Raises
        ------
        InputError
            If the largest value has overflowed.
        """
        values = np.concatenate([self._first, to_numpy(self.S)], axis=-1)
        return beyond(values, self._cutoff)[..., 1:].sum(-1)

    def to_pandas(self) -> tuple[Any, Any, Any]:
        """The factors with the labels of the matrix.

        Returns
        -------
        U : DataFrame of shape (n, k)
        S : Series of shape (k,)
        Vh : DataFrame of shape (k, m)

        Raises
        ------
        InputError
            If these are the factors of a stack.
        """
        U, S, Vh = self._factors
        if S.ndim > 1:
            raise InputError(
                "these are the factors of a stack, which make no table: "
                "factorise one matrix of it"
            )
        return (
            as_frame(U, self.row_labels),
            as_frame(S, None),
            as_frame(Vh, None, self.column_labels),
        )

    def terms(self) -> Iterator[ArrayT]:
        """The rank-one matrices σ u vᴴ, largest first, one at a time.

        Yields
        ------
        array of shape (..., n, m)
        """
        for k in range(self._count):
            yield self._sum(slice(k, k + 1))

    def reconstruct(self) -> ArrayT:
        """The sum of the rank-one terms.

        Returns
        -------
        array of shape (..., n, m)
            It is dense, and is refused beforehand if it cannot fit in memory.

        Examples
        --------
        >>> import commonsvd as cs
        >>> abs(cs.svd([[3, 0], [0, 4]], 1).reconstruct())
        array([[0., 0.],
               [0., 4.]])
        """
        return self._sum(slice(self._count))

    def _sum(self, run: slice) -> Array:
        """The sum of a run of the rank-one terms."""
        U, S, Vh = self._factors
        left = U[..., run] * S[..., None, run]
        rows = math.prod(left[..., :1].shape)
        size = rows * Vh.shape[-1] * numpy_dtype(left).itemsize
        require_memory(
            size, "The dense matrix", "work with the factors that svd returns"
        )
        with exact_products(left):
            return left @ Vh[..., run, :]

    def _repr_html_(self) -> str:
        n, m = self._shape
        values = to_numpy(self.S)
        facts = {
            "matrices": math.prod(values.shape[:-1]) if values.ndim > 1 else None,
            "singular_values": values,
            "residual": self.residual,
            "converged": self.converged,
            "route": self.route,
        }
        return summary_html(f"SVD of {n}×{m}, {self._count} values", facts)
