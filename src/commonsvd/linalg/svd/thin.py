"""The whole SVD of one dense matrix, in which a huge row or column costs the small values no digits."""

from dataclasses import dataclass

import numpy as np

from commonsvd.kernels.arrays import Array, like, numpy_dtype, to_numpy
from commonsvd.linalg.products.dense import (
    adjoint,
    column_products,
    descending_eigh,
    double,
    epsilon,
    equilibrated_cholesky,
    panel_svd,
    rank_cutoff,
    safe_svd,
    unscaled,
)
from commonsvd.linalg.products.operators import DenseOperator, Operator

RESOLVED = 1e-8  # LAPACK's error is some eps·σ₁, so values above this share of σ₁ have seven digits
_UNEQUAL = 1e-3  # rows or columns that differ in size by less have at most three digits to gain


@dataclass(frozen=True)
class _Grading:
    """The largest entry of each row and of each column."""

    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, dense: Array) -> "_Grading":
        sizes = np.abs(to_numpy(dense))
        return cls(sizes.max(axis=1), sizes.max(axis=0))

    def __bool__(self) -> bool:
        return any(
            ((sizes > 0) & (sizes < _UNEQUAL * sizes.max())).any()
            for sizes in (self.rows, self.columns)
        )


def thin_svd(dense: Array, full_matrices: bool = False) -> tuple[Array, Array, Array]:
    """The SVD of a checked dense matrix, with arbitrary signs."""
    left, values, right = _normwise_svd(dense, full_matrices)
    if is_resolved(values) or not (grading := _Grading.of(dense)):
        return left, values, right
    factors = _graded_svd(to_numpy(double(dense)), grading, full_matrices)
    return (
        like(factors[0], left),
        unscaled(factors[1], 1, values),
        like(factors[2], right),
    )


def rounding_errors(dense: Array, values: np.ndarray, right: Array) -> np.ndarray:
    """How far the values from `thin_svd` may be off, if each column of the matrix is right to its own rounding."""
    cutoff = rank_cutoff(dense.shape, np.float64)
    errors = np.full(len(values), cutoff * values[0])
    if is_resolved(values) or not _Grading.of(dense):
        return errors
    squares = np.abs(to_numpy(right)) ** 2
    return errors * np.sqrt(squares @ ((values / values[0]) ** 2 @ squares) + cutoff**2)


def is_resolved(values: Array) -> bool:
    """Whether all of these descending singular values stand well above the rounding of the first."""
    return bool(values[-1] >= RESOLVED * values[0])


def restricted_svd(matrix: Operator, right: Array) -> tuple[Array, np.ndarray, Array]:
    """The SVD of the matrix restricted to some orthonormal columns near its right singular vectors.

    Their images are nearly orthogonal, so the Gram matrix of those loses no digits of the small values.
    """
    image = matrix.times(right)
    factor = equilibrated_cholesky(to_numpy(column_products(image)), 4)
    if (
        factor is None
        or factor.diagonal().real.min()
        < 100 * epsilon(numpy_dtype(right)) * abs(factor).max()
    ):
        left, values, turn = panel_svd(double(image), _with_small_values)
        return like(left, image), to_numpy(values), like(turn, right) @ adjoint(right)
    inner, values, turn = _with_small_values(factor)
    left = (like(np.linalg.solve(factor, inner).T, image) @ image.mT).mT
    return left, values, like(turn, right) @ adjoint(right)


def _normwise_svd(dense: Array, full_matrices: bool) -> tuple[Array, Array, Array]:
    """With errors near the rounding of the largest value."""
    rows, columns = dense.shape
    if columns > 2 * rows:
        left, values, right = _normwise_svd(dense.mT, full_matrices)
        return right.mT, values, left.mT
    if (
        full_matrices
        or rows < 2 * columns
        or (rows < 512 and rows * columns**2 < 300_000)
    ):
        return safe_svd(dense, full_matrices=full_matrices)
    # The Gram matrix only chooses a basis, so this is as accurate as LAPACK's SVD.
    matrix = DenseOperator(double(dense))
    squares, vectors = descending_eigh(matrix.gram())
    if squares[-1] > 1e-12 * squares[0]:
        left, values, right = restricted_svd(matrix, vectors)
    else:
        left, values, right = panel_svd(matrix.dense())
    return (
        like(left, dense),
        unscaled(to_numpy(values), matrix.scale, dense),
        like(right, dense),
    )


def _with_small_values(factor: Array) -> tuple[Array, Array, Array]:
    """The SVD of a small matrix whose columns may be of very different lengths."""
    left, values, right = safe_svd(factor)
    if is_resolved(values):
        return left, values, right
    graded = _pivoted_svd(to_numpy(factor))
    return like(graded[0], left), like(graded[1], values), like(graded[2], right)


def _graded_svd(
    dense: np.ndarray, grading: _Grading, full_matrices: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With the largest rows first, Householder reflections err in each row and column only by its own rounding."""
    if dense.shape[0] < dense.shape[1]:
        left, values, right = _graded_svd(
            dense.T, _Grading(grading.columns, grading.rows), full_matrices
        )
        return right.T, values, left.T
    order = np.argsort(-grading.rows, kind="stable")
    if full_matrices:
        left, values, right = _pivoted_svd(dense[order], full_matrices=True)
    else:
        left, values, right = panel_svd(dense[order], _pivoted_svd)
    return left[np.argsort(order)], values, right


def _pivoted_svd(
    dense: np.ndarray, full_matrices: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pivoting grades the triangle, whose small values QR iteration then keeps, as divide and conquer does not."""
    from scipy.linalg import qr, svd

    basis, triangle, order = qr(
        dense,
        mode="full" if full_matrices else "economic",
        pivoting=True,
        check_finite=False,
    )
    side = min(dense.shape)
    inner, values, right = svd(
        triangle[:side], full_matrices=False, lapack_driver="gesvd", check_finite=False
    )
    basis[:, :side] = basis[:, :side] @ inner
    return basis, values, right[:, np.argsort(order)]
