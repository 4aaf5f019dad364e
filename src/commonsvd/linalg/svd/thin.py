"""The whole SVD of one dense matrix.

An ordinary SVD errs by the rounding of the largest value. If small values are lost in
that because some rows or columns are huge (the matrix is graded), it is done again by
pivoted QR, which keeps their digits.
"""

from dataclasses import dataclass

import numpy as np

from commonsvd.engine.thresholds import TALL_SVD_ROWS, TALL_SVD_WORK
from commonsvd.kernels.arrays import Array, double, like, numpy_dtype, to_numpy
from commonsvd.kernels.dense_factors import panel_svd, safe_svd
from commonsvd.linalg.products.dense import (
    adjoint,
    column_products,
    descending_eigh,
    epsilon,
    equilibrated_cholesky,
    rank_cutoff,
    unscaled,
)
from commonsvd.linalg.products.operators import DenseOperator, Operator

# LAPACK's error is some eps·σ₁, so values above this share of σ₁ have seven digits.
RESOLVED = 1e-8

# Rows or columns that differ in size by less have at most three digits to gain.
_UNEQUAL = 1e-3

# Down to this share of the largest, a Gram matrix's eigenvalues keep four digits, so
# that its eigenvectors have nearly orthogonal images.
_LEAST_SQUARE = 1e-12

# The condition number up to which images count as nearly orthogonal: their Cholesky
# factor then loses less than a digit.
_IMAGE_CONDITION = 4

# An image shorter than this many roundings of the longest has no direction to trust.
_IMAGE_ROUNDINGS = 100


@dataclass(frozen=True)
class _Grading:
    """The largest entry of each row and of each column."""

    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, dense: Array) -> "_Grading":
        sizes = np.abs(to_numpy(dense))
        return cls(sizes.max(axis=1), sizes.max(axis=0))

    @property
    def is_steep(self) -> bool:
        """Whether some row or column is far smaller than another, and yet not zero."""
        for sizes in (self.rows, self.columns):
            small = (sizes > 0) & (sizes < _UNEQUAL * sizes.max())
            if small.any():
                return True
        return False


def thin_svd(dense: Array, full_matrices: bool = False) -> tuple[Array, Array, Array]:
    """The SVD of a checked dense matrix, with arbitrary signs."""
    left, values, right = _normwise_svd(dense, full_matrices)
    if is_resolved(values):
        return left, values, right
    grading = _Grading.of(dense)
    if not grading.is_steep:
        return left, values, right
    U, S, Vh = _graded_svd(to_numpy(double(dense)), grading, full_matrices)
    return like(U, left), unscaled(S, 1, values), like(Vh, right)


def graded_values(dense: Array, values: Array) -> Array:
    """LAPACK's `values`, or those of `thin_svd` if the matrix is graded."""
    grading = _Grading.of(dense)
    if not grading.is_steep:
        return values
    _, S, _ = _graded_svd(to_numpy(double(dense)), grading, full_matrices=False)
    return unscaled(S, 1, values)


def rounding_errors(dense: Array, values: np.ndarray, right: Array) -> np.ndarray:
    """How far the values from `thin_svd` may be off.

    Each column of the matrix is taken to be right to its own rounding.
    """
    cutoff = rank_cutoff(dense.shape, np.float64)
    errors = np.full(len(values), cutoff * values[0])
    if is_resolved(values) or not _Grading.of(dense).is_steep:
        return errors
    # A value errs only with the columns that its right vector is made of.
    weights = np.abs(to_numpy(right)) ** 2
    column_squares = (values / values[0]) ** 2 @ weights
    return errors * np.sqrt(weights @ column_squares + cutoff**2)


def is_resolved(values: Array) -> bool:
    """Whether all these descending values are well above the rounding of the first."""
    return bool(values[-1] >= RESOLVED * values[0])


def restricted_svd(matrix: Operator, right: Array) -> tuple[Array, np.ndarray, Array]:
    """The SVD of the matrix restricted to orthonormal columns near its right vectors.

    Their images are nearly orthogonal, so the Gram matrix of those loses no digits of
    the small values.
    """
    image = matrix.times(right)
    triangle = _image_factor(image, epsilon(numpy_dtype(right)))
    if triangle is None:
        left, values, rotation = panel_svd(double(image), _with_small_values)
        left = like(left, image)
    else:
        inner, values, rotation = _with_small_values(triangle)
        weights = np.linalg.solve(triangle, inner)
        left = (like(weights.T, image) @ image.mT).mT
    return left, to_numpy(values), like(rotation, right) @ adjoint(right)


def _image_factor(image: Array, eps: float) -> np.ndarray | None:
    """The R of image = QR by Cholesky, or None if that would lose digits."""
    gram = to_numpy(column_products(image))
    triangle = equilibrated_cholesky(gram, _IMAGE_CONDITION)
    if triangle is None:
        return None
    if triangle.diagonal().real.min() < _IMAGE_ROUNDINGS * eps * abs(triangle).max():
        return None
    return triangle


def _normwise_svd(dense: Array, full_matrices: bool) -> tuple[Array, Array, Array]:
    """With errors near the rounding of the largest value."""
    rows, columns = dense.shape
    if columns > 2 * rows:
        left, values, right = _normwise_svd(dense.mT, full_matrices)
        return right.mT, values, left.mT
    is_small = rows < TALL_SVD_ROWS and rows * columns**2 < TALL_SVD_WORK
    if full_matrices or is_small or rows < 2 * columns:
        return safe_svd(dense, full_matrices=full_matrices)

    # The Gram matrix only chooses a basis, so this is as accurate as LAPACK's SVD.
    matrix = DenseOperator(double(dense))
    squares, vectors = descending_eigh(matrix.gram())
    if squares[-1] > _LEAST_SQUARE * squares[0]:
        left, values, right = restricted_svd(matrix, vectors)
    else:
        left, values, right = panel_svd(matrix.dense())
    values = unscaled(to_numpy(values), matrix.scale, dense)
    return like(left, dense), values, like(right, dense)


def _with_small_values(factor: Array) -> tuple[Array, Array, Array]:
    """The SVD of a small matrix whose columns may be of very different lengths."""
    left, values, right = safe_svd(factor)
    if is_resolved(values):
        return left, values, right
    U, S, Vh = _pivoted_svd(to_numpy(factor))
    return like(U, left), like(S, values), like(Vh, right)


def _graded_svd(
    dense: np.ndarray, grading: _Grading, full_matrices: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The SVD of a matrix whose rows and columns may both be graded.

    With the largest rows first, Householder reflections err in each row and column
    only by its own rounding.
    """
    if dense.shape[0] < dense.shape[1]:
        transposed = _Grading(grading.columns, grading.rows)
        left, values, right = _graded_svd(dense.T, transposed, full_matrices)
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
    """The SVD by way of QR with column pivoting.

    Pivoting grades the triangle. QR iteration (gesvd) then keeps its small values, as
    divide and conquer does not.
    """
    from scipy.linalg import qr, svd

    mode = "full" if full_matrices else "economic"
    basis, triangle, order = qr(dense, mode=mode, pivoting=True, check_finite=False)
    side = min(dense.shape)
    inner, values, right = svd(
        triangle[:side], full_matrices=False, lapack_driver="gesvd", check_finite=False
    )
    basis[:, :side] = basis[:, :side] @ inner
    return basis, values, right[:, np.argsort(order)]
