"""The pseudoinverse and least squares."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from commonsvd.engine.checks import as_array, working_dtype
from commonsvd.engine.inputs import as_source, is_small_array
from commonsvd.engine.labels import require_aligned
from commonsvd.engine.memory import require_memory
from commonsvd.engine.source import Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, is_tensor, like, numpy_dtype
from commonsvd.linalg.decomposition import as_dense, check_cutoff, matrix_shape, open_matrix, svd
from commonsvd.linalg.dense import EPSILON, adjoint, beyond, double, epsilon, safe_svd
from commonsvd.linalg.lsmr import iterated_solution
from commonsvd.linalg.normal_equations import Factors, column_scales, factorise, solve
from commonsvd.linalg.operators import Operator
from commonsvd.linalg.result import SVD
from commonsvd.linalg.truncated import Stopping

_DIRECT_WORK = 1e11  # rows × columns × the shorter side, up to which a sparse matrix is factorised
_DIRECT_VALUES = 5e7


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """What `lstsq` returns.

    Attributes:
        x: The solution: a vector, or a column for each right-hand side.
        residual: ‖b − Ax‖, for each right-hand side.
        rank: The rank of A with its columns scaled to one size. None if a large sparse problem was iterated.
    """

    x: Array
    residual: Array
    rank: int | None
    _condition: Callable[[], float] = field(repr=False)

    @cached_property
    def condition(self) -> float:
        """The largest singular value of A over the smallest that counts. An estimate where `rank` is None."""
        return self._condition()


def pinv(A: Any, *, rtol: float | None = None) -> Array:
    """The Moore–Penrose pseudoinverse.

    Args:
        A: Anything that `svd` takes.
        rtol: Singular values up to this share of the largest count as zero. The default is that of `matrix_rank`.

    >>> pinv([[2, 0], [0, 0]])
    array([[0.5, 0. ],
           [0. , 0. ]])
    """
    left, values, right = svd(A)
    kept = beyond(values, check_cutoff(rtol, (left.shape[-2], right.shape[-1]), numpy_dtype(values)))
    return SVD(adjoint(right), kept / (values + ~kept), adjoint(left)).reconstruct()


def lstsq(A: Any, b: Any, *, rtol: float | None = None, tol: float = 1e-14, max_iter: int = 20_000) -> LeastSquares:
    """The x that minimises ‖b − Ax‖, and the shortest such x if there are several.

    Args:
        A: A real or complex matrix, in any form that `svd` takes. Its columns may be in any units.
        b: A vector, or a column for each right-hand side.
        rtol: Once the columns are scaled to one size, singular values up to this share of the largest count as zero.
        tol: For a sparse matrix too large to factorise: the relative change to A and b for which x is exact.
        max_iter: The most steps for such a matrix.

    Returns:
        A result with `x`, `residual`, `rank` and `condition`.

    >>> fit = lstsq([[1, 0], [1, 1], [1, 2]], [1, 3, 5])
    >>> fit.x, fit.rank
    (array([1., 2.]), 2)
    """
    require_aligned(b, "b", A, "A")
    targets = as_array(b, "b", (1, 2), allow_complex=True)
    columns = double(targets.reshape(len(targets), -1))
    scales = column_scales(columns)
    found, dtype = _solved(A, columns * scales, targets.dtype, rtol, Stopping(tol, max_iter))
    model = A if is_tensor(A) else b if is_tensor(b) else targets
    x, residual = like(found.x / scales, model, dtype), like(found.residual / scales, model, np.finfo(dtype).dtype)
    if targets.ndim == 1:
        x, residual = x[:, 0], residual[0]
    return LeastSquares(x, residual, found.rank, found._condition)


def _solved(
    A: Any, targets: np.ndarray, dtype: np.dtype, rtol: float | None, stopping: Stopping
) -> tuple[LeastSquares, np.dtype]:
    """The solution for right-hand sides of size about one, and the dtype that it is to be given in."""
    if is_small_array(A) and rtol is None and len(A) == len(targets) and (found := _unrefined(A, targets)):
        return found, np.result_type(working_dtype(A.dtype, "A"), dtype)
    matrix, stacked = open_matrix(A)
    if stacked:
        raise InputError("A is a stack of matrices: pass one matrix, or use pinv(A) @ b")
    shape = matrix_shape(matrix)
    if len(targets) != shape[0]:
        raise InputError(f"A has {shape[0]} rows but b has {len(targets)}: pass one value of b for each row")
    if isinstance(matrix, Operator):
        if math.prod(shape) > _DIRECT_VALUES or math.prod(shape) * min(shape) > _DIRECT_WORK:
            x, residual, condition = iterated_solution(matrix, targets, stopping)
            return LeastSquares(x, residual, None, partial(float, condition)), np.result_type(matrix.model.dtype, dtype)
        matrix = as_source(as_dense(matrix), "A", 2, allow_complex=True)
    dtype = np.result_type(matrix.dtype, dtype)
    return _direct(matrix, targets, check_cutoff(rtol, shape, matrix.dtype), dtype), dtype


def _unrefined(A: np.ndarray, targets: np.ndarray) -> LeastSquares | None:
    """LAPACK's solution to a small problem, if its error bound leaves thirteen digits in every entry."""
    matrix = double(as_array(A, "A", 2))
    if len(matrix) <= matrix.shape[1] or targets.dtype.kind == "c":
        return None
    scales = column_scales(matrix)
    matrix = matrix * scales
    solution, squares, rank, values = np.linalg.lstsq(matrix, targets, 1e-3)
    if rank < len(scales):
        return None
    residual, sizes = np.sqrt(squares), np.abs(solution)
    bound = 2 * EPSILON * values[0] / values[-1] * (sizes.max(axis=0) + residual / values[-1])
    if (bound > 1e-13 * sizes).any():
        return None
    return LeastSquares(solution * scales[:, None], residual, int(rank), partial(_small_condition, matrix, scales))


def _small_condition(matrix: np.ndarray, scales: np.ndarray) -> float:
    return _condition(factorise(as_source(matrix / scales, "A", 2), EPSILON, matrix[:, :0]))


def _direct(source: Source, targets: np.ndarray, cutoff: float, dtype: np.dtype) -> LeastSquares:
    if source.dtype.kind == "c":  # as a real problem of twice the size
        matrix, width = as_dense(source), source.item_shape[0]
        matrix = like(matrix, np.empty(0, source.dtype))
        real = as_source(np.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]]), "A", 2)
        found = _direct(real, np.concatenate([targets.real, targets.imag]), cutoff, dtype)
        return LeastSquares(
            found.x[:width] + 1j * found.x[width:], found.residual, (found.rank or 0) // 2, found._condition
        )
    if targets.dtype.kind == "c":
        found, count = _direct(source, np.hstack([targets.real, targets.imag]), cutoff, dtype), targets.shape[1]
        residual = np.hypot(found.residual[:count], found.residual[count:])
        return LeastSquares(found.x[:, :count] + 1j * found.x[:, count:], residual, found.rank, found._condition)
    width = source.item_shape[0]
    require_memory(64 * width * min(width, len(targets)), f"Least squares with {width} unknowns")
    factors = factorise(source := source.in_any_layout(), cutoff, targets)
    solution, residual = solve(source, factors, targets, epsilon(dtype))
    return LeastSquares(
        solution * factors.scales[:, None], residual, factors.expand.shape[1], partial(_condition, factors)
    )


def _condition(factors: Factors) -> float:
    """‖A‖·‖A⁺‖. Two largest singular values are accurate where a smallest would not be."""
    if not factors.expand.size:
        return math.inf
    forward, backward = factors.factor / factors.scales, factors.expand * factors.scales[:, None]
    return math.prod(float(safe_svd(part, compute_uv=False)[0]) for part in (forward, backward))
