"""The SVD, the best approximation of a given rank, and the numerical rank."""

import math
from dataclasses import replace
from typing import Any, Literal, TypeAlias, overload

import numpy as np

from commonsvd.engine.checks import as_array, check_choice, check_count, check_positive
from commonsvd.engine.device import exact_products
from commonsvd.engine.labels.containers import labels_of
from commonsvd.engine.sources.inputs import is_small_array
from commonsvd.engine.sources.resident import in_memory
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import DIRECT_SVD_WORK
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, like, numpy_dtype, to_numpy
from commonsvd.kernels.memory_layout import with_conjugate_applied
from commonsvd.linalg.products.dense import (
    compressed_if_tall,
    numerical_ranks,
    rank_cutoff,
    with_signs,
)
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.products.streamed_operator import SourceOperator
from commonsvd.linalg.svd.factors import SVD
from commonsvd.linalg.svd.inputs import (
    as_dense,
    as_operator,
    matrix_shape,
    open_matrix,
    tracked_tensor,
)
from commonsvd.linalg.svd.shares import counts_for_share
from commonsvd.linalg.svd.stacks import stack_ranks, stack_svd
from commonsvd.linalg.svd.stopping import MAX_ITER, Stopping
from commonsvd.linalg.svd.thin import is_resolved, thin_svd
from commonsvd.linalg.svd.truncated import check_rank, truncated_svd
from commonsvd.types import Data, FloatArray, RandomState, TensorLike, TensorT

# A count, a share of the energy, or the numerical rank.
Rank: TypeAlias = int | np.integer[Any] | float | np.floating[Any] | Literal["auto"]
Which: TypeAlias = Literal["largest", "smallest"]
_CheckedRank: TypeAlias = int | float | str


@overload
def svd(
    A: TensorT | list[TensorT],
    rank: Rank | None = ...,
    *,
    which: Which = ...,
    full_matrices: bool = ...,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> SVD[TensorT]: ...


@overload
def svd(
    A: Data,
    rank: Rank | None = ...,
    *,
    which: Which = ...,
    full_matrices: bool = ...,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> SVD[FloatArray]: ...


def svd(
    A: Data | TensorLike,
    rank: Rank | None = None,
    *,
    which: Which = "largest",
    full_matrices: bool = False,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    random_state: RandomState = 0,
) -> SVD[Any]:
    """The singular value decomposition A = U diag(S) Vh, whole or truncated.

    Parameters
    ----------
    A : array_like of shape (..., n, m)
        A real or complex matrix: dense, sparse, a tensor, a memory map, a Dask array
        or a SciPy `LinearOperator`. Leading axes make a stack of matrices.
    rank : int, float, "auto" or None
        None for the thin form; a count; a share of the energy between 0 and 1; or
        "auto" for the short form, which ends at the numerical rank. In a stack, all
        keep as many as the matrix that needs most.
    which : {"largest", "smallest"}
        The end of the spectrum from which a count is taken. The smallest of the
        min(n, m) triplets also come with their largest first.
    full_matrices : bool
        Give the long form, with square U and Vh.
    tol : float
        The relative error allowed in each singular value of a truncation.
    max_iter : int
        The most products with a block of vectors.
    random_state : int, Generator, RandomState or None
        Seed of the first block.

    Returns
    -------
    SVD
        It unpacks as `U, S, Vh`, of shapes (..., n, k), (..., k) and (..., k, m), and
        has `residual`, `converged`, `route`, `terms()` and `reconstruct()`.

    Raises
    ------
    InputError
        If A is not a finite matrix or stack, if `rank` is out of range, or if it is
        given together with `full_matrices`.

    Warns
    -----
    ConvergenceWarning
        If `max_iter` ends the iteration.
    AccuracyWarning
        If rounding keeps the smallest values of a truncation from meeting `tol`.

    Examples
    --------
    >>> A = [[2, 1, 3, 0, 3], [1, 0, 1, 1, 2], [3, 2, 5, -1, 4]]
    >>> U, S, Vh = svd(A, rank="auto")
    >>> S.round(3)
    array([9.06, 1.71])
    """
    is_smallest = check_choice(which, "which", ["largest", "smallest"]) == "smallest"
    if is_smallest:
        check_count(rank, 'rank, with which="smallest",')
    if rank is None and is_small_array(A) and not full_matrices:
        return _whole_svd(as_array(A, "A", 2))
    stopping = Stopping(tol, max_iter, random_state)
    if full_matrices and rank is not None:
        raise InputError(
            "the long form cannot be truncated: leave out rank or full_matrices"
        )
    matrix, stacked = open_matrix(A)
    wanted = None if rank is None else _checked_rank(rank, matrix)
    tracked = tracked_tensor(matrix, stacked)
    if is_smallest:
        result = _smallest(matrix, stacked, int(wanted or 0), stopping, tracked)
    else:
        result = _factors(matrix, stacked, wanted, full_matrices, stopping)

    labels = getattr(matrix, "labels", ()) or labels_of(A)
    if len(labels) >= 2:
        result = replace(result, row_labels=labels[-2], column_labels=labels[-1])
    if tracked is None or is_smallest:
        return result
    from commonsvd.linalg.svd.gradient import with_gradient

    return with_gradient(tracked, result)


@overload
def low_rank(
    A: TensorT | list[TensorT],
    rank: Rank,
    *,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> TensorT: ...


@overload
def low_rank(
    A: Data,
    rank: Rank,
    *,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> FloatArray: ...


def low_rank(
    A: Data | TensorLike,
    rank: Rank,
    *,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    random_state: RandomState = 0,
) -> Any:
    """The nearest matrix of the given rank, as a dense array.

    Parameters
    ----------
    A : array_like of shape (..., n, m)
        Anything that `svd` takes.
    rank : int, float or "auto"
        A count, a share of the energy, or "auto" for the numerical rank. In a stack,
        each matrix keeps as many triplets as it needs itself.
    tol : float
        The relative error allowed in each singular value.
    max_iter : int
        The most products with a block of vectors.
    random_state : int, Generator, RandomState or None
        Seed of the first block.

    Returns
    -------
    ndarray or tensor of shape (..., n, m)

    Raises
    ------
    InputError
        If A is not a finite matrix or stack, or if `rank` is out of range.

    Examples
    --------
    >>> A = [[2, 1, 3, 0, 3], [1, 0, 1, 1, 2], [3, 2, 5, -1, 4]]
    >>> low_rank(A, 1)[0, :3].round(3)
    array([1.973, 1.138, 3.111])
    """
    stopping = Stopping(tol, max_iter, random_state)
    if not isinstance(rank, str):
        check_rank(rank, None)  # before any data is read
    matrix, stacked = open_matrix(A)
    wanted = _checked_rank(rank, matrix)

    # A share of each matrix's energy needs all of its values.
    needs_all = bool(stacked) and isinstance(wanted, float)
    result = _factors(matrix, stacked, None if needs_all else wanted, False, stopping)
    counts = _counts(result, wanted)[..., None] if stacked else math.inf
    kept = like(np.arange(result.S.shape[-1]) < counts, result.S)

    tracked = tracked_tensor(matrix, stacked)
    if tracked is None:
        return replace(result, S=result.S * kept).reconstruct()
    from commonsvd.linalg.svd.gradient import nearest_with_gradient

    return nearest_with_gradient(tracked, result, kept)


def matrix_rank(A: Data | TensorLike, *, rtol: float | None = None) -> Any:
    """The number of singular values that are more than rounding.

    Parameters
    ----------
    A : array_like of shape (..., n, m)
        Anything that `svd` takes.
    rtol : float, optional
        Values up to this share of the largest count as zero. The default depends on
        the dtype and on the shorter side, so more rows never lower the rank.

    Returns
    -------
    int, or ndarray or tensor of shape (...)
        The rank; for a stack, that of each matrix.

    Raises
    ------
    InputError
        If A is not a finite matrix or stack, or if `rtol` is negative.

    Examples
    --------
    >>> matrix_rank([[1, 2], [2, 4], [3, 6]])
    1
    """
    matrix, stacked = open_matrix(A)
    dtype = matrix.model.dtype if isinstance(matrix, Operator) else matrix.dtype
    cutoff = check_cutoff(rtol, matrix_shape(matrix), dtype)
    if stacked:
        return stack_ranks(matrix, cutoff).reshape(stacked)
    return int(numerical_ranks(with_same_values(matrix), cutoff))


def check_cutoff(rtol: float | None, shape: tuple[int, ...], dtype: Any) -> float:
    """The share of the largest singular value up to which others count as zero."""
    if rtol is None:
        return rank_cutoff(shape, dtype)
    if rtol == 0:
        return 0.0
    return check_positive(rtol, "rtol")


def _checked_rank(rank: Rank, matrix: Any) -> _CheckedRank:
    if isinstance(rank, str):
        return check_choice(rank, "rank", ["auto"])
    return check_rank(rank, min(matrix_shape(matrix)))


def _factors(
    matrix: Any,
    stacked: tuple[int, ...],
    rank: _CheckedRank | None,
    full_matrices: bool,
    stopping: Stopping,
) -> SVD:
    """The factors of an opened matrix or stack, by the route that suits it."""
    if stacked:
        flat = stack_svd(matrix, full_matrices)
        U, S, Vh = (part.reshape(*stacked, *part.shape[1:]) for part in flat)
        return _cut(replace(flat, U=U, S=S, Vh=Vh), rank)

    if rank is None or isinstance(rank, str):
        result = _whole_svd(as_dense(matrix, full_matrices), full_matrices)
        return _as_given(_cut(result, rank), matrix)

    shape = matrix_shape(matrix)
    if math.prod(shape) * min(shape) <= DIRECT_SVD_WORK:
        result = _cut(_whole_svd(as_dense(matrix)), rank)
        if is_resolved(result.S):
            return _as_given(result, matrix)

    with exact_products(matrix):
        result = truncated_svd(as_operator(matrix), rank, stopping)
    with_signs(*result)
    return _as_given(result, matrix)


def _smallest(
    matrix: Any,
    stacked: tuple[int, ...],
    count: int,
    stopping: Stopping,
    tracked: Array,
) -> SVD:
    """The last triplets: by iterating, or else cut from the whole SVD."""
    if not stacked and tracked is None:
        from commonsvd.linalg.svd.smallest.routes import (
            is_worth_iterating,
            smallest_svd,
        )

        if is_worth_iterating(matrix, count):
            result = smallest_svd(matrix, count, stopping)
            if result is not None:
                with_signs(*result)
                return _as_given(result, matrix)

    whole = _factors(matrix, stacked, None, False, stopping)
    if tracked is not None:
        from commonsvd.linalg.svd.gradient import with_gradient

        whole = with_gradient(tracked, whole)
    U, S, Vh = whole
    return replace(
        whole,
        U=U[..., -count:],
        S=S[..., -count:],
        Vh=Vh[..., -count:, :],
        _largest=to_numpy(S)[..., :1].astype(np.float64),
    )


def _whole_svd(dense: Array, full_matrices: bool = False) -> SVD:
    U, S, Vh = with_signs(*thin_svd(dense, full_matrices))
    return SVD(U, S, Vh, route="lapack")


def _cut(result: SVD, rank: _CheckedRank | None) -> SVD:
    """A whole SVD, cut to as many triplets as any of its matrices keeps."""
    if rank is None:
        return result
    return result.leading(int(_counts(result, rank).max()))


def _counts(result: SVD, rank: _CheckedRank) -> np.ndarray:
    """How many triplets each matrix keeps."""
    if isinstance(rank, str):
        return np.asarray(result.numerical_rank())
    if isinstance(rank, int):
        return np.full(result.S.shape[:-1], rank)
    return counts_for_share(to_numpy(result.S), rank)


def with_same_values(matrix: Operator | Source) -> Array:
    """A dense matrix with the same singular values, and fewer rows if that pays."""
    rows, columns = matrix_shape(matrix)
    if isinstance(matrix, Source) and in_memory(matrix) is None and rows > columns:
        return SourceOperator(matrix).factor()
    dense = as_dense(matrix)
    return compressed_if_tall(dense if rows >= columns else dense.mT)


def _as_given(result: SVD, matrix: Operator | Source) -> SVD:
    """The factors in the library, on the device and in the dtype of the input."""
    if isinstance(matrix, Operator):
        return result
    if matrix.template is None and numpy_dtype(result.U) == matrix.dtype:
        return result
    return replace(
        result,
        U=matrix.result(with_conjugate_applied(result.U)),
        S=matrix.result(result.S, np.finfo(matrix.dtype).dtype),
        Vh=matrix.result(with_conjugate_applied(result.Vh)),
    )
