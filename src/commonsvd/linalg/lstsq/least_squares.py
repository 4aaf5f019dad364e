"""The pseudoinverse, and the choice of a route for least squares."""

import math
from collections.abc import Sequence
from importlib import import_module
from typing import Any, overload

import numpy as np

from commonsvd.engine.checks import as_array
from commonsvd.engine.sources.inputs import as_source, is_small_array
from commonsvd.engine.thresholds import DIRECT_LSTSQ_VALUES, DIRECT_LSTSQ_WORK
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    double,
    is_tensor,
    like,
    needs_gradient,
    numpy_dtype,
    to_numpy,
)
from commonsvd.linalg.lstsq.design import Design, design_operator, design_rows
from commonsvd.linalg.lstsq.direct import direct_inverse, direct_solution
from commonsvd.linalg.lstsq.large import large_solution
from commonsvd.linalg.lstsq.pseudoinverse import balanced_inverse, needs_balancing
from commonsvd.linalg.lstsq.scaling import LIKE_SIZES, column_scales
from commonsvd.linalg.lstsq.small import small_solution
from commonsvd.linalg.lstsq.solution import Solution
from commonsvd.linalg.products.dense import adjoint, beyond
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.svd.decomposition import (
    as_dense,
    check_cutoff,
    matrix_shape,
    open_matrix,
    svd,
)
from commonsvd.linalg.svd.factors import SVD
from commonsvd.linalg.svd.subspaces import Stopping
from commonsvd.types import Data, InexactArray, TensorT


@overload
def pinv(  # type: ignore[overload-overlap]
    A: TensorT | Sequence[TensorT], *, rtol: float | None = ...
) -> TensorT: ...
@overload
def pinv(A: Data, *, rtol: float | None = ...) -> InexactArray: ...
def pinv(A: Any, *, rtol: float | None = None) -> Array:
    """The Moore–Penrose pseudoinverse.

    Parameters
    ----------
    A : matrix of shape (m, n), or stack of shape (..., m, n)
        Anything that `svd` takes. A tensor that requires a gradient gets it.
    rtol : float, optional
        Singular values up to this share of the largest count as zero. By default, those
        count as zero that are rounding even when the rows and columns are scaled to one
        size.

    Returns
    -------
    array of shape (n, m) or (..., n, m)
        A tensor for a tensor, and otherwise a NumPy array.

    Raises
    ------
    InputError
        If A is empty or holds NaN or infinity, or `rtol` is not a valid share.

    Examples
    --------
    >>> pinv([[2, 0], [0, 0]])
    array([[0.5, 0. ],
           [0. , 0. ]])
    """
    if isinstance(A, list | tuple) and needs_gradient(*A):
        A = import_module("torch").stack(A)
    if not needs_gradient(A):
        return _inverse(A, rtol)
    from commonsvd.linalg.lstsq.gradients import tracked_inverse

    return tracked_inverse(A, _inverse(A.detach(), rtol))


def _inverse(A: Any, rtol: float | None) -> Array:
    """By the SVD, and again with balancing for the matrices where that falls short."""
    left, values, right = svd(A)
    height = left.shape[-2]
    width = right.shape[-1]
    cutoff = check_cutoff(rtol, (height, width), numpy_dtype(values))
    kept = beyond(values, cutoff)
    reciprocals = kept / (values + ~kept)  # zero where dropped, with no division by it
    inverse = SVD(adjoint(right), reciprocals, adjoint(left)).reconstruct()
    if rtol is not None:  # the user's cutoff is a share of the norm
        return inverse

    spectra = to_numpy(values).reshape(-1, min(height, width))
    ill_conditioned = np.flatnonzero(spectra[:, -1] < spectra[:, 0] / LIKE_SIZES)
    if not len(ill_conditioned):
        return inverse
    inverses = to_numpy(inverse).reshape(-1, width, height)
    matrices = dense_entries(A).reshape(-1, height, width)[ill_conditioned]
    matrices = matrices.astype(inverses.dtype, copy=False)
    for k in np.flatnonzero(needs_balancing(matrices, inverses[ill_conditioned])):
        inverses[ill_conditioned[k]] = balanced_inverse(matrices[k], cutoff)
    return like(inverses.reshape(inverse.shape), inverse)


def dense_entries(A: Any) -> np.ndarray:
    """A matrix or a stack that has been checked before, dense and on the host."""
    if type(A) is np.ndarray or is_tensor(A):
        return to_numpy(A)
    matrix, stacked = open_matrix(A)
    return to_numpy(as_dense(matrix)).reshape(*stacked, *matrix_shape(matrix))


def require_rows(matrix: Any, count: int) -> None:
    """Refuse unless a small array, or an opened matrix, has a row for each of b's."""
    height = len(matrix) if isinstance(matrix, np.ndarray) else matrix_shape(matrix)[0]
    if count != height:
        raise InputError(
            f"A has {height} rows but b has {count}: pass one value of b for each row"
        )


def is_filled_in(matrix: Operator) -> bool:
    """Whether a sparse matrix or an operator is small enough for the dense routes."""
    cells = math.prod(matrix.shape)
    work = cells * min(matrix.shape)
    return cells <= DIRECT_LSTSQ_VALUES and work <= DIRECT_LSTSQ_WORK


def solved(
    matrix: Any,
    targets: np.ndarray,
    weights: np.ndarray | None,
    intercept: bool,
    dtype: np.dtype,
    rtol: float | None,
    stopping: Stopping,
) -> tuple[Solution, np.dtype]:
    """The solution for an array or an opened matrix, and its final dtype.

    The `targets` are weighted already, and of size about one.
    """
    if is_small_array(matrix) and rtol is None:
        array = as_array(matrix, "A", 2)
        dtype = np.result_type(array.dtype, dtype)
        found = small_solution(design_rows(array, weights, intercept), targets, dtype)
        if found is not None:
            return found, dtype

    if isinstance(matrix, Operator):
        if not is_filled_in(matrix):
            dtype = np.result_type(matrix.model.dtype, dtype)
            design = design_operator(matrix, weights, intercept)
            return large_solution(design, targets, stopping, dtype), dtype
        matrix = as_dense(matrix)
    source = as_source(matrix, "A", 2, allow_complex=True)
    if weights is not None or intercept:
        source = Design(source, weights, intercept)
    dtype = np.result_type(source.dtype, dtype)
    return direct_solution(source, targets, rtol, dtype), dtype


def tracked(
    A: Array,
    b: Array,
    height: int,
    rtol: float | None,
    left_out: tuple[int, ...],
    x: Array,
    residual: Array,
) -> tuple[Array, Array]:
    """x and the residual as functions of tensors, by a pseudoinverse as large as A."""
    from commonsvd.linalg.lstsq.gradients import tracked_solution

    precision = np.result_type(numpy_dtype(x), np.float64)
    if A.ndim > 2:
        inverse = _inverse(A.detach(), rtol)
    else:
        targets = double(to_numpy(b))
        targets = targets * column_scales(targets)
        used = ~np.isin(np.arange(len(x)), left_out)
        inverse = direct_inverse(to_numpy(A), rtol, targets, used)
    return tracked_solution(A, b, like(inverse, x, precision), height, x, residual)
