"""Singular values without their vectors."""

from typing import Any, overload

import numpy as np

from commonsvd.engine.checks import as_array, computed
from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.sources.inputs import is_small_array
from commonsvd.engine.sources.resident import in_memory
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import (
    JACOBI_STACK_LENGTH,
    LANE_VALUES_CELLS,
    STACK_VALUES_SAVING,
)
from commonsvd.kernels.arrays import Array, is_tensor, real_dtype
from commonsvd.kernels.dense_factors import safe_svd
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.svd.decomposition import Rank, Which, svd, with_same_values
from commonsvd.linalg.svd.inputs import as_dense, open_matrix
from commonsvd.linalg.svd.stopping import MAX_ITER
from commonsvd.linalg.svd.thin import graded_values, is_resolved
from commonsvd.types import Data, FloatArray, RandomState, TensorLike, TensorT

_CHUNK_BYTES = 2 << 20


@overload
def svdvals(
    A: TensorT | list[TensorT],
    rank: Rank | None = ...,
    *,
    which: Which = ...,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> TensorT: ...


@overload
def svdvals(
    A: Data,
    rank: Rank | None = ...,
    *,
    which: Which = ...,
    tol: float = ...,
    max_iter: int = ...,
    random_state: RandomState = ...,
) -> FloatArray: ...


def svdvals(
    A: Data | TensorLike,
    rank: Rank | None = None,
    *,
    which: Which = "largest",
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    random_state: RandomState = 0,
) -> Any:
    """The singular values alone, largest first.

    Parameters
    ----------
    A : array_like of shape (..., n, m)
        Anything that `svd` takes. A tall matrix on disk is read once, in chunks.
    rank : int, float, "auto" or None
        How many, as for `svd`. None gives all min(n, m).
    which : {"largest", "smallest"}
        The end of the spectrum from which `rank` counts.
    tol : float
        The relative error allowed in each value of a truncation.
    max_iter : int
        The most products with a block of vectors.
    random_state : int, Generator, RandomState or None
        Seed of the first block.

    Returns
    -------
    ndarray or tensor of shape (..., k)

    Raises
    ------
    InputError
        If A is not a finite matrix or stack, or if `rank` is out of range.

    Examples
    --------
    >>> svdvals([[3, 0], [0, 4], [0, 0]])
    array([4., 3.])
    """
    if rank is None and which == "largest":
        if is_small_array(A):
            return _dense_values(as_array(A, "A", 2))
        matrix, stacked = open_matrix(A)
        if not getattr(matrix, "needs_gradient", False):
            return (
                _stack_values(matrix).reshape(*stacked, -1)
                if stacked
                else _values(matrix)
            )
    return svd(
        A, rank, which=which, tol=tol, max_iter=max_iter, random_state=random_state
    ).S


def _values(matrix: Operator | Source) -> Array:
    values = safe_svd(with_same_values(matrix), compute_uv=False)
    is_held = isinstance(matrix, Operator) or in_memory(matrix) is not None
    if is_held and not is_resolved(values):
        values = graded_values(as_dense(matrix), values)
    if isinstance(matrix, Operator):
        return values.astype(real_dtype(matrix.model.dtype))
    return matrix.result(values, real_dtype(matrix.dtype))


def _dense_values(matrix: np.ndarray) -> np.ndarray:
    values = safe_svd(matrix, compute_uv=False)
    return values if is_resolved(values) else graded_values(matrix, values)


def _stack_values(source: Source) -> Array:
    rows, columns = source.item_shape
    in_lanes = (
        source.dtype.kind == "f"
        and (source.length or 0) >= JACOBI_STACK_LENGTH
        and rows * columns <= LANE_VALUES_CELLS
        and worth_compiling(
            source.size * STACK_VALUES_SAVING, (_trial_lanes,), source.choices
        )
    )

    def of_chunk(chunk: Chunk) -> Array:
        if in_lanes and not is_tensor(chunk.values):
            return _in_lanes(chunk)
        chunk.require_finite()
        return safe_svd(chunk.values, compute_uv=False)

    shape = (min(rows, columns),)
    dtype = real_dtype(source.dtype)
    values = source.map(
        of_chunk, shape, dtype=dtype, chunk_bytes=_CHUNK_BYTES, check=False
    )
    return computed(values)


def _in_lanes(chunk: Chunk) -> np.ndarray:
    """Side by side, with LAPACK for the matrices that the kernel gives up."""
    from commonsvd.kernels.cpu.vector.lane_values import singular_values

    values = singular_values(np.ascontiguousarray(chunk.values, np.float64))
    failed = ~(values[:, 0] > 0)
    if failed.any():
        chunk.require_finite()
        values[failed] = safe_svd(chunk.values[failed], compute_uv=False)
    return values


def _trial_lanes() -> None:
    """The smallest call that needs the kernel."""
    _in_lanes(Chunk(np.eye(2)[None], 0, None, "A"))
