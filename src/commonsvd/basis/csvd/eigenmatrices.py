"""PCA over a set of matrices."""

import math
from typing import Any, Generic, NamedTuple, overload

from commonsvd.basis.model.options import check_ranks
from commonsvd.engine.sources.inputs import as_source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import to_numpy
from commonsvd.linalg.pca.routes import pca
from commonsvd.summaries import summary_html
from commonsvd.types import ArrayT, Data, FloatArray, TensorT

_TOL = 1e-10  # the caller cannot set it, so an iteration runs to nearly full precision


class Eigenmatrices(NamedTuple, Generic[ArrayT]):
    """The result of `eigenmatrices`.

    Attributes
    ----------
    matrices : ndarray or tensor of shape (rank, n, m)
        The orthonormal matrices.
    variances : ndarray or tensor of shape (rank,)
        The variance along each, largest first.
    """

    matrices: ArrayT
    variances: ArrayT

    def _repr_html_(self) -> str:
        matrices: Any = self.matrices
        count, n, m = matrices.shape
        facts = {"variances": to_numpy(self.variances)}
        return summary_html(f"{count} eigenmatrices of {n}×{m}", facts)


@overload
def eigenmatrices(  # type: ignore[overload-overlap]
    A: TensorT | list[TensorT],
    weights: Data | None = ...,
    *,
    rank: int | float | None = ...,
) -> Eigenmatrices[TensorT]: ...


@overload
def eigenmatrices(
    A: Data, weights: Data | None = ..., *, rank: int | float | None = ...
) -> Eigenmatrices[FloatArray]: ...


def eigenmatrices(
    A: Any, weights: Data | None = None, *, rank: int | float | None = None
) -> Eigenmatrices[Any]:
    """The orthonormal matrices along which a set varies about its mean.

    Parameters
    ----------
    A : array_like of shape (K, n, m)
        The set, in any form that `csvd` takes.
    weights : array_like of shape (K,), optional
        One weight for each matrix. Only their ratios matter.
    rank : int or float, optional
        How many to find: a count, or a share of the variance. By default min(K, n·m).

    Returns
    -------
    matrices : ndarray or tensor of shape (rank, n, m)
        The orthonormal matrices.
    variances : ndarray or tensor of shape (rank,)
        The variance along each, largest first.

    Raises
    ------
    InputError
        If the set is not finite, or `rank` is a pair or exceeds min(K, n·m).

    Examples
    --------
    >>> import commonsvd as cs, numpy as np
    >>> A = [t * np.eye(2) for t in (1.0, 2.0, 3.0)]
    >>> matrices, variances = cs.eigenmatrices(A, rank=1)
    >>> matrices.shape, variances.round(6)
    ((1, 2, 2), array([2.]))
    """
    source = as_source(A, allow_complex=True).weighted(weights)
    if isinstance(rank, tuple | list):
        raise InputError(
            f"rank is {rank}: pass a count of eigenmatrices, or a share of the variance"
        )
    size = math.prod(source.item_shape)
    most = min(source.length or size, size)
    checked_rank, _ = check_ranks(rank, (most,))
    found = pca(source, checked_rank, tol=_TOL)
    matrices = found.axes.reshape(-1, *source.item_shape)
    return Eigenmatrices(matrices, found.typed(found.variances))
