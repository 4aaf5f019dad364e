"""The vectors that a matrix takes to zero."""

import math
from typing import Any, overload

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.thresholds import DIRECT_NULL_SPACE_WORK
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, double, like
from commonsvd.kernels.dense_factors import safe_svd
from commonsvd.linalg.products.dense import adjoint, beyond, row_signs
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.products.sparse_operator import SparseOperator
from commonsvd.linalg.svd.decomposition import check_cutoff, with_same_values
from commonsvd.linalg.svd.inputs import as_dense, matrix_shape, open_matrix
from commonsvd.linalg.svd.smallest.routes import accepted, is_worth_iterating, search_of
from commonsvd.linalg.svd.stopping import MAX_ITER, Stopping
from commonsvd.types import Data, InexactArray, RandomState, TensorLike, TensorT

_FIRST_COUNT = 4  # values sought beyond those that the shape makes zero
_GROWTH = 3  # of the count, while all values are zero
_TOL = 1e-3  # of the first value that is not zero, which only has to show that
_SQUARE_CELL_BYTES = 48  # the right vectors, their copy and LAPACK's workspace


@overload
def null_space(  # type: ignore[overload-overlap]
    A: TensorT,
    *,
    rtol: float | None = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> TensorT: ...


@overload
def null_space(
    A: Data,
    *,
    rtol: float | None = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> InexactArray: ...


def null_space(
    A: Data | TensorLike,
    *,
    rtol: float | None = None,
    max_iter: int = MAX_ITER,
    random_state: RandomState = 0,
) -> Any:
    """An orthonormal basis of the x with Ax = 0.

    Parameters
    ----------
    A : array_like of shape (n, m)
        Any one matrix that `svd` takes. A large sparse one is not filled in.
    rtol : float, optional
        Singular values up to this share of the largest count as zero. The default is
        that of `matrix_rank`.
    max_iter : int
        The most products with a block of vectors, in each search of a large matrix.
    random_state : int, Generator, RandomState or None
        Seed of the first block.

    Returns
    -------
    ndarray or tensor of shape (m, m − rank)
        The vectors, as columns. They have no gradient.

    Raises
    ------
    InputError
        If A is not one finite matrix, or the basis cannot fit in memory.

    Warns
    -----
    ConvergenceWarning
        If `max_iter` ends the iteration. The basis may then lack some vectors.

    Examples
    --------
    >>> null_space([[1, 1, 0], [0, 0, 1]]).round(3) + 0
    array([[ 0.707],
           [-0.707],
           [ 0.   ]])
    """
    stopping = Stopping(_TOL, max_iter, random_state)
    matrix, stacked = open_matrix(A)
    if stacked:
        raise InputError(
            "A is a stack, whose null spaces may differ in size: pass one matrix, or "
            'use svd(A, k, which="smallest")'
        )
    dtype = matrix.model.dtype if isinstance(matrix, Operator) else matrix.dtype
    cutoff = check_cutoff(rtol, matrix_shape(matrix), dtype)

    rows = None
    if isinstance(matrix, Operator):
        rows = _by_iteration(matrix, cutoff, stopping)
    if rows is None:
        rows = _from_whole(matrix, cutoff)
    if len(rows):
        rows = rows * row_signs(rows)
    if isinstance(matrix, Operator):
        return like(adjoint(rows), matrix.model)
    return matrix.result(adjoint(rows))


def _from_whole(matrix: Any, cutoff: float) -> Array:
    height, width = matrix_shape(matrix)
    require_memory(_SQUARE_CELL_BYTES * width**2, f"The null space of {width} columns")
    dense = with_same_values(matrix) if height >= width else as_dense(matrix)
    _, values, right = safe_svd(double(dense), full_matrices=height < width)
    return right[int(beyond(values, cutoff).sum()) :]


def _by_iteration(matrix: Operator, cutoff: float, stopping: Stopping) -> Array | None:
    """More and more of the smallest triplets, until one is not zero."""
    height, width = matrix.shape
    if math.prod(matrix.shape) * width <= DIRECT_NULL_SPACE_WORK:
        return None
    if height < width:
        if not isinstance(matrix, SparseOperator):
            return None
        square = matrix.rows.tocsr(copy=True)
        square.resize(width, width)
        matrix = SparseOperator(square, matrix.scale, None)

    count = _FIRST_COUNT + max(width - height, 0)
    search = None
    while is_worth_iterating(matrix, count):
        search = search or search_of(matrix, stopping)
        found = search.triplets(count)
        if not accepted(found, search):
            return None
        is_null = search.are_below(found.values, cutoff)
        if not is_null.all():
            return np.ascontiguousarray(found.right[is_null])
        count *= _GROWTH
    return None
