"""The SVD, the best approximation of a given rank, and the numerical rank."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from commonsvd.engine.checks import (
    as_array,
    as_numbers,
    check_choice,
    check_positive,
    is_sparse,
)
from commonsvd.engine.labels.containers import labels_of, unwrapped
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.dense import MatrixList
from commonsvd.engine.sources.inputs import as_source, is_small_array
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import DIRECT_SVD_WORK
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    namespace,
    needs_gradient,
    numpy_dtype,
    to_numpy,
)
from commonsvd.linalg.products.dense import (
    compressed,
    numerical_ranks,
    rank_cutoff,
    with_signs,
)
from commonsvd.linalg.products.operators import (
    DenseOperator,
    FunctionOperator,
    Operator,
    exact_products,
    gathered,
    in_memory,
    is_operator,
)
from commonsvd.linalg.products.sparse_operator import as_csr, sparse_operator
from commonsvd.linalg.products.streamed_operator import SourceOperator, is_worth_loading
from commonsvd.linalg.svd.factors import SVD
from commonsvd.linalg.svd.lanczos import MAX_ITER
from commonsvd.linalg.svd.stacks import stack_ranks, stack_svd
from commonsvd.linalg.svd.subspaces import Stopping
from commonsvd.linalg.svd.thin import is_resolved, thin_svd
from commonsvd.linalg.svd.truncated import check_rank, truncated_svd


def svd(
    A: Any,
    rank: int | float | str | None = None,
    *,
    full_matrices: bool = False,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    random_state: Any = 0,
) -> SVD:
    """The singular value decomposition A = U diag(S) Vh, whole or truncated.

    Args:
        A: A real or complex matrix: dense, sparse, a tensor, a memory map, a Dask array or a SciPy `LinearOperator`.
            Leading axes make a stack of matrices.
        rank: None for the thin form; a count; a share of the energy between 0 and 1; or "auto" for the short form,
            which ends at the numerical rank. In a stack, all keep as many as the matrix that needs most.
        full_matrices: Give the long form, with square U and Vh.
        tol: The relative error allowed in each singular value of a truncation.
        max_iter: The most products with a block of vectors.
        random_state: Seed of the first block.

    Returns:
        A result that unpacks as `U, S, Vh`, and has `residual`, `converged`, `terms()` and `reconstruct()`.

    >>> U, S, Vh = svd([[2, 1, 3, 0, 3], [1, 0, 1, 1, 2], [3, 2, 5, -1, 4]], rank="auto")
    >>> S.round(3)
    array([9.06, 1.71])
    """
    if rank is None and is_small_array(A) and not full_matrices:
        return SVD(*with_signs(*thin_svd(as_array(A, "A", 2))))
    stopping = Stopping(tol, max_iter, random_state)
    if full_matrices and rank is not None:
        raise InputError(
            "the long form cannot be truncated: leave out rank or full_matrices"
        )
    matrix, stacked = open_matrix(A)
    result = _factors(
        matrix, stacked, _checked_rank(rank, matrix), full_matrices, stopping
    )
    if len(labels := getattr(matrix, "labels", ()) or labels_of(A)) >= 2:
        result = replace(result, row_labels=labels[-2], column_labels=labels[-1])
    if (tracked := _tracked(matrix, stacked)) is None:
        return result
    from commonsvd.linalg.svd.gradient import with_gradient

    return with_gradient(tracked, result)


def _checked_rank(rank: Any, matrix: Any) -> int | float | str | None:
    if isinstance(rank, str):
        return check_choice(rank, "rank", ["auto"])
    return None if rank is None else check_rank(rank, min(matrix_shape(matrix)))


def _tracked(matrix: Any, stacked: tuple[int, ...]) -> Array | None:
    """The input as one tensor, if torch is recording its gradient."""
    if not (isinstance(matrix, Source) and matrix.needs_gradient):
        return None
    whole = matrix.map(lambda chunk: chunk.values, matrix.item_shape, check=False)
    return whole.reshape(*stacked, *matrix_shape(matrix))


def _factors(
    matrix: Any,
    stacked: tuple[int, ...],
    rank: int | float | str | None,
    full_matrices: bool,
    stopping: Stopping,
) -> SVD:
    shape = matrix_shape(matrix)
    if stacked:
        flat = stack_svd(matrix, full_matrices)
        return _kept(
            SVD(*(part.reshape(*stacked, *part.shape[1:]) for part in flat)), rank
        )
    truncated = isinstance(rank, int | float)
    if not truncated or math.prod(shape) * min(shape) <= DIRECT_SVD_WORK:
        result = _kept(
            SVD(*with_signs(*thin_svd(as_dense(matrix, full_matrices), full_matrices))),
            rank,
        )
        if not truncated or is_resolved(result.S):
            return _as_given(result, matrix)
    assert isinstance(rank, int | float)
    with exact_products(matrix):
        result = truncated_svd(as_operator(matrix), rank, stopping)
    with_signs(*result)
    return _as_given(result, matrix)


def _kept(result: SVD, rank: int | float | str | None) -> SVD:
    return result if rank is None else result.leading(int(_counts(result, rank).max()))


def low_rank(
    A: Any,
    rank: int | float | str,
    *,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    random_state: Any = 0,
) -> Array:
    """The nearest matrix of the given rank, as a dense array.

    Args:
        A: Anything that `svd` takes.
        rank: A count, a share of the energy, or "auto" for the numerical rank.
        tol: The relative error allowed in each singular value.
        max_iter: The most products with a block of vectors.
        random_state: Seed of the first block.

    >>> low_rank([[2, 1, 3, 0, 3], [1, 0, 1, 1, 2], [3, 2, 5, -1, 4]], 1)[0, :3].round(3)
    array([1.973, 1.138, 3.111])
    """
    stopping = Stopping(tol, max_iter, random_state)
    rank = rank if isinstance(rank, str) else check_rank(rank, None)
    matrix, stacked = open_matrix(A)
    _checked_rank(rank, matrix)
    whole = (
        isinstance(rank, float) and stacked
    )  # a share of each matrix's energy needs all its values
    result = _factors(matrix, stacked, None if whole else rank, False, stopping)
    kept = np.arange(result.S.shape[-1]) < (
        _counts(result, rank)[..., None] if stacked else math.inf
    )
    if (tracked := _tracked(matrix, stacked)) is not None:
        from commonsvd.linalg.svd.gradient import nearest_with_gradient

        return nearest_with_gradient(tracked, result, like(kept, result.S))
    return replace(result, S=result.S * like(kept, result.S)).reconstruct()


def matrix_rank(A: Any, *, rtol: float | None = None) -> Any:
    """The number of singular values that are more than rounding.

    Args:
        A: Anything that `svd` takes. A stack gives an array of ranks.
        rtol: Values up to this share of the largest count as zero. The default depends on the dtype and on the shorter
            side, so more rows never lower the rank.

    >>> matrix_rank([[1, 2], [2, 4], [3, 6]])
    1
    """
    matrix, stacked = open_matrix(A)
    shape = matrix_shape(matrix)
    cutoff = check_cutoff(
        rtol,
        shape,
        matrix.model.dtype if isinstance(matrix, Operator) else matrix.dtype,
    )
    if stacked:
        return stack_ranks(matrix, cutoff).reshape(stacked)
    if isinstance(matrix, Source) and in_memory(matrix) is None and shape[0] > shape[1]:
        rows = SourceOperator(matrix).factor()
    else:
        rows = as_dense(matrix)
        rows = rows if shape[0] >= shape[1] else rows.mT
        rows = compressed(rows) if max(shape) > 2 * min(shape) + 200 else rows
    return int(numerical_ranks(rows, cutoff))


def check_cutoff(rtol: float | None, shape: tuple[int, ...], dtype: Any) -> float:
    return (
        rank_cutoff(shape, dtype)
        if rtol is None
        else 0.0
        if rtol == 0
        else check_positive(rtol, "rtol")
    )


def _counts(result: SVD, rank: int | float | str) -> np.ndarray:
    """How many triplets each matrix keeps."""
    values = to_numpy(result.S)
    if isinstance(rank, str):
        return np.asarray(result.numerical_rank())
    if isinstance(rank, int):
        return np.full(values.shape[:-1], rank)
    energy = np.cumsum(
        np.square(values / np.where(values[..., :1], values[..., :1], 1), dtype=float),
        axis=-1,
    )
    return np.asarray(
        (energy < rank * (1 - 8 * np.finfo(values.dtype).eps) * energy[..., -1:]).sum(
            -1
        )
        + 1
    )


def open_matrix(A: Any, name: str = "A") -> tuple[Any, tuple[int, ...]]:
    """A source of known length or an operator, and the leading axes if it is a stack."""
    A = unwrapped(A, name)
    if is_sparse(A):
        return sparse_operator(as_csr(A, name, allow_complex=True, merge=False)), ()
    if is_operator(A):
        return FunctionOperator(A, name), ()
    if (
        isinstance(A, list | tuple)
        and A
        and all(map(is_tensor, A))
        and (needs_gradient(*A) or A[0].ndim > 2)
    ):
        A = namespace(A[0]).stack(list(MatrixList(A, name).items))
    if isinstance(A, list | tuple) and not (A and hasattr(A[0], "shape")):
        A = as_numbers(A, name)
    shape = (
        (len(A), *A[0].shape)
        if isinstance(A, list | tuple)
        else tuple(getattr(A, "shape", ()))
    )
    stacked = ((A.length or 0, *A.item_shape) if isinstance(A, Source) else shape)[:-2]
    if len(stacked) > 1:
        A = (as_numbers(A, name) if isinstance(A, list | tuple) else A).reshape(
            math.prod(stacked), *shape[-2:]
        )
    source = as_source(A, name, 3 if stacked else 2, allow_complex=True)
    if source.length is None:
        source.require_repeatable("The SVD")
        source.length = source.reduce(lambda chunk: len(chunk.values), int.__add__)
    if (
        not stacked
        and in_memory(source) is None
        and is_worth_loading(source)
        and not source.needs_gradient
    ):
        loaded = as_source(source.load(), source.name, 2, allow_complex=True)
        loaded.template, loaded.labels = source.template, source.labels
        source = loaded
    return source, stacked


def matrix_shape(matrix: Any) -> tuple[int, ...]:
    return (
        matrix.shape
        if isinstance(matrix, Operator)
        else (matrix.length, *matrix.item_shape)[-2:]
    )


def as_operator(matrix: Operator | Source) -> Operator:
    if isinstance(matrix, Operator):
        return matrix
    if (values := in_memory(matrix)) is not None:
        return DenseOperator(values, matrix.name)
    return SourceOperator(matrix)


def as_dense(matrix: Operator | Source, full_matrices: bool = False) -> Array:
    """The whole matrix, if it and its factors fit in memory."""
    shape = matrix_shape(matrix)
    needed = (
        4 * math.prod(shape)
        + 5 * min(shape) ** 2
        + (2 * max(shape) ** 2 if full_matrices else 0)
    )
    remedy = (
        "leave out full_matrices"
        if full_matrices
        else "ask svd for a rank, to get only the largest values"
    )
    require_memory(
        8 * needed, f"The whole SVD of a {shape[0]}×{shape[1]} matrix", remedy
    )
    if isinstance(matrix, Source):
        return gathered(matrix)
    return matrix.unscaled()


def _as_given(result: SVD, matrix: Operator | Source) -> SVD:
    if isinstance(matrix, Operator) or (
        matrix.template is None and numpy_dtype(result.U) == matrix.dtype
    ):
        return result
    values = matrix.result(result.S, np.finfo(matrix.dtype).dtype)
    # torch conjugates lazily, and such a tensor refuses `.numpy()`.
    U, Vh = (
        side.resolve_conj() if is_tensor(side) else side
        for side in (result.U, result.Vh)
    )
    return replace(result, U=matrix.result(U), S=values, Vh=matrix.result(Vh))
