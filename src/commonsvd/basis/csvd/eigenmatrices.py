"""PCA over a set of matrices."""

from typing import Any, NamedTuple

from commonsvd.basis.model.options import check_ranks
from commonsvd.engine.sources.inputs import as_source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array
from commonsvd.linalg.pca.routes import pca


class Eigenmatrices(NamedTuple):
    matrices: Array
    variances: Array


def eigenmatrices(
    A: Any, weights: Any = None, *, rank: int | float | None = None
) -> Eigenmatrices:
    """The orthonormal matrices along which a set varies about its mean, and the variance along each, largest first.

    Args:
        A: The set, as for `csvd`.
        weights: One weight for each matrix. Only their ratios matter.
        rank: How many to find: a count, or a share of the variance. By default min(K, n·m).

    Example:
        >>> import commonsvd as cs, numpy as np
        >>> matrices, variances = cs.eigenmatrices([t * np.eye(2) for t in (1.0, 2.0, 3.0)], rank=1)
        >>> matrices.shape, variances.round(6)
        ((1, 2, 2), array([2.]))
    """
    source = as_source(A).weighted(weights)
    if isinstance(rank, tuple | list):
        raise InputError(
            f"rank is {rank}: pass a count of eigenmatrices, or a share of the variance"
        )
    most = source.item_shape[0] * source.item_shape[1]
    found = pca(
        source, check_ranks(rank, (min(source.length or most, most),))[0], tol=1e-10
    )
    return Eigenmatrices(
        found.axes.reshape(-1, *source.item_shape), found.typed(found.variances)
    )
