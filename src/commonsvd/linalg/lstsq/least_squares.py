"""The pseudoinverse and least squares."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from commonsvd.engine.checks import as_array, working_dtype
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.containers import labels_of
from commonsvd.engine.labels.frames import as_frame
from commonsvd.engine.labels.matching import aligned
from commonsvd.engine.sources.inputs import as_source, is_small_array
from commonsvd.engine.thresholds import DIRECT_LSTSQ_VALUES, DIRECT_LSTSQ_WORK
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    needs_gradient,
    numpy_dtype,
    to_numpy,
)
from commonsvd.linalg.lstsq.direct import (
    direct_inverse,
    direct_solution,
    small_solution,
)
from commonsvd.linalg.lstsq.large import large_solution
from commonsvd.linalg.lstsq.normal_equations import column_scales
from commonsvd.linalg.lstsq.pseudoinverse import balanced_inverse, needs_balancing
from commonsvd.linalg.lstsq.solution import LIKE_SIZES, Solution
from commonsvd.linalg.products.dense import adjoint, beyond, double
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


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """What `lstsq` returns.

    Attributes:
        x: The solution: a vector, or a column for each right-hand side.
        residual: ‖b − Ax‖, for each right-hand side.
        rank: The rank of A with its columns, and if need be its rows, scaled to one size. None if a large sparse
            problem was not filled in.
        left_out: The columns that are zero or hold only rounding, and whose coefficients are therefore 0: their
            labels in a data frame, and otherwise their positions.
        terms: The `Labels` of A's columns, if it had any.
        targets: Those of b's.
    """

    x: Array
    residual: Array
    rank: int | None
    left_out: tuple[Any, ...]
    _condition: Callable[[], float] = field(repr=False)
    terms: Labels | None = field(default=None, repr=False)
    targets: Labels | None = field(default=None, repr=False)

    def to_pandas(self) -> Any:
        """`x` as a Series or a DataFrame, with the labels of the columns of A and of b."""
        return as_frame(self.x, self.terms, self.targets)

    @cached_property
    def condition(self) -> float:
        """The largest singular value of A over the smallest that counts. An estimate where `rank` is None."""
        return self._condition()


def pinv(A: Any, *, rtol: float | None = None) -> Array:
    """The Moore–Penrose pseudoinverse.

    Args:
        A: Anything that `svd` takes. A tensor that requires a gradient gets it.
        rtol: Singular values up to this share of the largest count as zero. By default, those count as zero that are
            rounding even when the rows and columns are scaled to one size.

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
    left, values, right = svd(A)
    shape = (left.shape[-2], right.shape[-1])
    cutoff = check_cutoff(rtol, shape, numpy_dtype(values))
    kept = beyond(values, cutoff)
    inverse = SVD(adjoint(right), kept / (values + ~kept), adjoint(left)).reconstruct()
    if rtol is not None:  # the user's cutoff is a share of the norm
        return inverse
    sizes = to_numpy(values).reshape(-1, min(shape))
    (doubtful,) = (sizes[:, -1] < sizes[:, 0] / LIKE_SIZES).nonzero()
    if not len(doubtful):
        return inverse

    matrices = _entries(A).reshape(-1, *shape)
    inverses = to_numpy(inverse).reshape(-1, *shape[::-1])
    chosen = matrices[doubtful].astype(inverses.dtype, copy=False)
    for k in np.flatnonzero(needs_balancing(chosen, inverses[doubtful])):
        inverses[doubtful[k]] = balanced_inverse(chosen[k], cutoff)
    return like(inverses.reshape(inverse.shape), inverse)


def _entries(A: Any) -> np.ndarray:
    """A matrix or a stack that has been checked before, dense and on the host."""
    if type(A) is np.ndarray or is_tensor(A):
        return to_numpy(A)
    return to_numpy(as_dense(open_matrix(A)[0]))


def lstsq(
    A: Any,
    b: Any,
    *,
    rtol: float | None = None,
    tol: float = 1e-14,
    max_iter: int = 20_000,
) -> LeastSquares:
    """The x that minimises ‖b − Ax‖, and the shortest such x if there are several.

    Args:
        A: A real or complex matrix, in any form that `svd` takes. Its columns may be in any units.
        b: A vector, or a column for each right-hand side. Tensors A and b that require a gradient get it.
        rtol: Once the columns are scaled to one size, singular values up to this share of the largest count as zero.
        tol: For a sparse matrix too large to fill in: the relative change to A and b for which x is exact.
        max_iter: The most steps for such a matrix.

    Returns:
        A result with `x`, `residual`, `rank`, `condition` and `left_out`.

    >>> fit = lstsq([[1, 0], [1, 1], [1, 2]], [1, 3, 5])
    >>> fit.x, fit.rank
    (array([1., 2.]), 2)
    """
    rows, terms = (None, None, *labels_of(A))[-2:]
    b = aligned(b, "b", rows, "A")
    targets = as_array(b, "b", (1, 2), allow_complex=True)
    columns = double(targets.reshape(len(targets), -1))
    scales = column_scales(columns)
    found, dtype = _solved(
        A, columns * scales, targets.dtype, rtol, Stopping(tol, max_iter)
    )
    if found.doubt is not None:
        warnings.warn(found.doubt, stacklevel=2)
    model = A if is_tensor(A) else b if is_tensor(b) else targets
    x, residual = (
        like(found.x / scales, model, dtype),
        like(found.residual / scales, model, np.finfo(dtype).dtype),
    )
    if needs_gradient(A, b):
        x, residual = _tracked(A, b, columns * scales, rtol, found, x, residual)
    if targets.ndim == 1:
        x, residual = x[:, 0], residual[0]
    left_out = found.left_out
    if terms:
        left_out = tuple(terms[column] for column in left_out)
    return LeastSquares(
        x,
        residual,
        found.rank,
        left_out,
        found.condition,
        terms,
        next(iter(labels_of(b)[1:]), None),
    )


def _solved(
    A: Any, targets: np.ndarray, dtype: np.dtype, rtol: float | None, stopping: Stopping
) -> tuple[Solution, np.dtype]:
    """The solution for right-hand sides of size about one, and the dtype that it is to be given in."""
    if is_small_array(A) and rtol is None and len(A) == len(targets):
        result_dtype = np.result_type(working_dtype(A.dtype, "A"), dtype)
        if found := small_solution(A, targets, result_dtype):
            return found, result_dtype
    matrix, stacked = open_matrix(A.detach() if is_tensor(A) else A)
    if stacked:
        raise InputError(
            "A is a stack of matrices: pass one matrix, or use pinv(A) @ b"
        )
    shape = matrix_shape(matrix)
    if len(targets) != shape[0]:
        raise InputError(
            f"A has {shape[0]} rows but b has {len(targets)}: pass one value of b for each row"
        )
    if isinstance(matrix, Operator):
        if (
            math.prod(shape) > DIRECT_LSTSQ_VALUES
            or math.prod(shape) * min(shape) > DIRECT_LSTSQ_WORK
        ):
            dtype = np.result_type(matrix.model.dtype, dtype)
            return large_solution(matrix, targets, stopping, dtype), dtype
        matrix = as_source(as_dense(matrix), "A", 2, allow_complex=True)
    dtype = np.result_type(matrix.dtype, dtype)
    return direct_solution(matrix, targets, rtol, dtype), dtype


def _tracked(
    A: Any,
    b: Any,
    targets: np.ndarray,
    rtol: float | None,
    found: Solution,
    x: Array,
    residual: Array,
) -> tuple[Array, Array]:
    """x and the residual as functions of A and b. That takes the pseudoinverse, which is as large as A."""
    from commonsvd.linalg.lstsq.gradients import tracked_solution

    if found.rank is None:
        raise InputError(
            "A is too large to fill in, which the gradient for b needs: pass b.detach()"
        )
    matrix = _entries(A)
    used = ~np.isin(np.arange(len(x)), found.left_out)
    inverse = like(
        direct_inverse(matrix, rtol, targets, used),
        x,
        np.result_type(numpy_dtype(x), np.float64),
    )
    if not is_tensor(A):
        A = like(matrix, inverse)
    if not is_tensor(b):
        b = like(as_array(b, "b", (1, 2), allow_complex=True), inverse)
    return tracked_solution(A, b.reshape(len(b), -1), inverse, found.rank, x, residual)
