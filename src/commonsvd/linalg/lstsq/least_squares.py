"""The pseudoinverse and least squares."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import import_module
from typing import Any, Generic, overload

import numpy as np
from numpy.typing import ArrayLike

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
    double,
    first_tensor,
    is_tensor,
    like,
    needs_gradient,
    numpy_dtype,
    to_numpy,
)
from commonsvd.kernels.pairwise import untracked
from commonsvd.linalg.lstsq.direct import direct_inverse, direct_solution
from commonsvd.linalg.lstsq.large import large_solution
from commonsvd.linalg.lstsq.pseudoinverse import balanced_inverse, needs_balancing
from commonsvd.linalg.lstsq.scaling import LIKE_SIZES, column_scales
from commonsvd.linalg.lstsq.small import small_solution
from commonsvd.linalg.lstsq.solution import LeastSquaresRoute, Solution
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
from commonsvd.summaries import summary_html
from commonsvd.types import ArrayT, Data, InexactArray, Shaped, TensorT


@dataclass(frozen=True, eq=False)
class LeastSquares(Generic[ArrayT]):
    """What `lstsq` returns.

    Attributes
    ----------
    x : array of shape (n,) or (n, k)
        The solution: a vector, or a column for each right-hand side.
    residual : scalar, or array of shape (k,)
        ‖b − Ax‖, for each right-hand side.
    rank : int or None
        The rank of A with its columns, and if need be its rows, scaled to one size.
        None if a large sparse problem was not filled in.
    left_out : tuple
        The columns that are zero or hold only rounding, and whose coefficients are
        therefore 0: their labels in a data frame, and otherwise their positions.
    route : str
        What gave x: "lapack" for a small problem; "cholesky", "qr" or, for a wide
        matrix, "svd", each with corrections; "preconditioned" where those fail their
        check; "lsmr" or "sparse-lu" for a large sparse problem; and "zero" if every
        column was left out.
    terms : Labels or None
        The labels of A's columns, if it had any.
    targets : Labels or None
        Those of b's.

    Examples
    --------
    >>> fit = lstsq([[1, 0], [1, 0], [1, 0]], [1, 2, 6])
    >>> fit.x, fit.rank, fit.left_out
    (array([3., 0.]), 1, (1,))
    """

    x: ArrayT
    residual: ArrayT
    rank: int | None
    left_out: tuple[Any, ...]
    route: LeastSquaresRoute
    _condition: Callable[[], float] = field(repr=False)
    terms: Labels | None = field(default=None, repr=False)
    targets: Labels | None = field(default=None, repr=False)

    def to_pandas(self) -> Any:
        """`x` with the labels of the columns of A and of b.

        Returns
        -------
        pandas.Series of shape (n,), or pandas.DataFrame of shape (n, k)
            An axis without labels is numbered from 0.

        Examples
        --------
        >>> import pandas as pd
        >>> A = pd.DataFrame({"one": [1, 1, 1], "time": [0, 1, 2]})
        >>> lstsq(A, [1, 3, 5]).to_pandas().round(6).to_dict()
        {'one': 1.0, 'time': 2.0}
        """
        return as_frame(self.x, self.terms, self.targets)

    @cached_property
    def condition(self) -> float:
        """The largest singular value of A over the smallest that counts.

        It is an estimate where `rank` is None.
        """
        return self._condition()

    def _repr_html_(self) -> str:
        x = to_numpy(self.x)
        columns: dict[Any, Any] = {"term": list(self.terms or range(len(x)))}
        if x.ndim == 1:
            columns["x"] = x
        else:
            targets = self.targets or range(x.shape[1])
            for target, solution in zip(targets, x.T, strict=True):
                columns[f"x for {target}"] = solution
        facts = {
            "residual": to_numpy(self.residual),
            "rank": self.rank,
            "left_out": ", ".join(map(str, self.left_out)) or None,
            "route": self.route,
        }
        return summary_html("Least squares", facts, columns)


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
    matrices = _entries(A).reshape(-1, height, width)[ill_conditioned]
    matrices = matrices.astype(inverses.dtype, copy=False)
    for k in np.flatnonzero(needs_balancing(matrices, inverses[ill_conditioned])):
        inverses[ill_conditioned[k]] = balanced_inverse(matrices[k], cutoff)
    return like(inverses.reshape(inverse.shape), inverse)


def _entries(A: Any) -> np.ndarray:
    """A matrix or a stack that has been checked before, dense and on the host."""
    if type(A) is np.ndarray or is_tensor(A):
        return to_numpy(A)
    return to_numpy(as_dense(open_matrix(A)[0]))


@overload
def lstsq(  # type: ignore[overload-overlap]
    A: TensorT,
    b: TensorT | ArrayLike | Shaped,
    *,
    rtol: float | None = ...,
    tol: float = ...,
    max_iter: int = ...,
) -> LeastSquares[TensorT]: ...
@overload
def lstsq(  # type: ignore[overload-overlap]
    A: Data,
    b: TensorT,
    *,
    rtol: float | None = ...,
    tol: float = ...,
    max_iter: int = ...,
) -> LeastSquares[TensorT]: ...
@overload
def lstsq(
    A: Data,
    b: ArrayLike | Shaped,
    *,
    rtol: float | None = ...,
    tol: float = ...,
    max_iter: int = ...,
) -> LeastSquares[InexactArray]: ...
def lstsq(
    A: Any,
    b: Any,
    *,
    rtol: float | None = None,
    tol: float = 1e-14,
    max_iter: int = 20_000,
) -> LeastSquares[Any]:
    """The x that minimises ‖b − Ax‖, and the shortest such x if there are several.

    Parameters
    ----------
    A : matrix of shape (m, n)
        Real or complex, in any form that `svd` takes. Its columns may be in any units.
    b : array-like of shape (m,) or (m, k)
        A vector, or a column for each right-hand side. Tensors A and b that require a
        gradient get it.
    rtol : float, optional
        Once the columns are scaled to one size, singular values up to this share of the
        largest count as zero.
    tol : float, default 1e-14
        For a sparse matrix too large to fill in: the relative change to A and b for
        which x is exact.
    max_iter : int, default 20_000
        The most steps for such a matrix.

    Returns
    -------
    LeastSquares
        A result with `x`, `residual`, `rank`, `condition`, `left_out` and `route`. It
        holds tensors if A or b is one.

    Raises
    ------
    InputError
        If A is a stack, A and b differ in their rows, or either holds NaN or infinity.

    Warns
    -----
    AccuracyWarning
        If no route gives a solution that passes its check.
    ConvergenceWarning
        If `max_iter` steps are too few.

    Examples
    --------
    >>> fit = lstsq([[1, 0], [1, 1], [1, 2]], [1, 3, 5])
    >>> fit.x, fit.rank
    (array([1., 2.]), 2)
    """
    row_labels, terms = (None, None, *labels_of(A))[-2:]
    b = aligned(b, "b", row_labels, "A")
    given = as_array(b, "b", (1, 2), allow_complex=True)
    columns = double(given.reshape(len(given), -1))
    scales = column_scales(columns)
    targets = columns * scales
    found, dtype = _solved(A, targets, given.dtype, rtol, Stopping(tol, max_iter))
    if found.warning is not None:
        warnings.warn(found.warning, stacklevel=2)

    model = first_tensor(A, b, default=given)
    x = like(found.x / scales, model, dtype)
    residual = like(found.residual / scales, model, np.finfo(dtype).dtype)
    if needs_gradient(A, b):
        x, residual = _tracked(A, b, targets, rtol, found, x, residual)
    if given.ndim == 1:
        x = x[:, 0]
        residual = residual[0]

    left_out: tuple[Any, ...] = found.left_out
    if terms:
        left_out = tuple(terms[column] for column in found.left_out)
    b_labels = labels_of(b)
    return LeastSquares(
        x=x,
        residual=residual,
        rank=found.rank,
        left_out=left_out,
        route=found.route,
        _condition=found.condition,
        terms=terms,
        targets=b_labels[1] if len(b_labels) > 1 else None,
    )


def _solved(
    A: Any, targets: np.ndarray, dtype: np.dtype, rtol: float | None, stopping: Stopping
) -> tuple[Solution, np.dtype]:
    """The solution for right-hand sides of size about one, and its final dtype."""
    if is_small_array(A) and rtol is None and len(A) == len(targets):
        result_dtype = np.result_type(working_dtype(A.dtype, "A"), dtype)
        found = small_solution(A, targets, result_dtype)
        if found is not None:
            return found, result_dtype

    matrix, stacked = open_matrix(untracked(A))
    if stacked:
        raise InputError(
            "A is a stack of matrices: pass one matrix, or use pinv(A) @ b"
        )
    shape = matrix_shape(matrix)
    if len(targets) != shape[0]:
        raise InputError(
            f"A has {shape[0]} rows but b has {len(targets)}: "
            "pass one value of b for each row"
        )
    if isinstance(matrix, Operator):
        cells = math.prod(shape)
        if cells > DIRECT_LSTSQ_VALUES or cells * min(shape) > DIRECT_LSTSQ_WORK:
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
    """x and the residual as functions of A and b, by a pseudoinverse as large as A."""
    from commonsvd.linalg.lstsq.gradients import tracked_solution

    if found.rank is None:
        raise InputError(
            "A is too large to fill in, which the gradient for b needs: pass b.detach()"
        )
    matrix = _entries(A)
    used = ~np.isin(np.arange(len(x)), found.left_out)
    precision = np.result_type(numpy_dtype(x), np.float64)
    inverse = like(direct_inverse(matrix, rtol, targets, used), x, precision)
    if not is_tensor(A):
        A = like(matrix, inverse)
    if not is_tensor(b):
        b = like(as_array(b, "b", (1, 2), allow_complex=True), inverse)
    return tracked_solution(A, b.reshape(len(b), -1), inverse, found.rank, x, residual)
