"""The check of a pseudoinverse from an SVD, which is accurate only beside the largest row and column."""

import numpy as np

from commonsvd.linalg.lstsq.direct import direct_inverse
from commonsvd.linalg.lstsq.solution import LIKE_SIZES, column_lengths
from commonsvd.linalg.products.dense import adjoint, double, epsilon

_ROUNDINGS = 256  # of each row's and column's own size, that a product of three matrices may be off


def needs_balancing(matrices: np.ndarray, inverses: np.ndarray) -> np.ndarray:
    """Which matrices of a stack have rows or columns of unlike sizes, in which A·A⁺·A = A or its like fails."""
    magnitudes = double(np.abs(matrices))
    sizes = np.minimum(_entry_sizes(magnitudes), _entry_sizes(magnitudes.mT).mT)
    sizes[sizes == 0] = np.inf
    uneven = sizes.min(axis=(1, 2)) < magnitudes.max(axis=(1, 2)) / LIKE_SIZES
    tol = _ROUNDINGS * epsilon(matrices.dtype)
    matrices, inverses = double(matrices[uneven]), double(inverses[uneven])
    with np.errstate(all="ignore"):
        if matrices.shape[1] >= matrices.shape[2]:
            restored = matrices @ (inverses @ matrices)
        else:
            restored = (matrices @ inverses) @ matrices
        uneven[uneven] = ~(np.abs(restored - matrices) <= tol * sizes[uneven]).all(
            axis=(1, 2)
        )
    return uneven


def _entry_sizes(magnitudes: np.ndarray) -> np.ndarray:
    """For each entry, the size of its row times that of its column once the rows are of one size."""
    rows = magnitudes.max(axis=2, keepdims=True)
    return rows * (magnitudes / np.where(rows > 0, rows, 1)).max(axis=1, keepdims=True)


def balanced_inverse(matrix: np.ndarray, cutoff: float) -> np.ndarray:
    """The pseudoinverse by the careful route of least squares."""
    if matrix.shape[0] < matrix.shape[1]:
        return adjoint(balanced_inverse(adjoint(matrix), cutoff))
    magnitudes = double(np.abs(matrix))
    symmetric = len(matrix) == matrix.shape[1] and np.allclose(
        magnitudes, magnitudes.T, rtol=1e-3, atol=0
    )
    least = (
        0 if symmetric else epsilon(matrix.dtype) ** 1.25
    )  # a covariance holds the squares of roundings too
    rows, columns = (
        _is_rounding(column_lengths(part), least, cutoff)
        for part in (magnitudes.T, magnitudes)
    )
    matrix = matrix * ~(rows[:, None] | columns)
    return direct_inverse(matrix, None, np.empty((len(matrix), 0)), None)


def _is_rounding(sizes: np.ndarray, least: float, cutoff: float) -> np.ndarray:
    """Which rows or columns are about one rounding of the others in size, as sin(kπ) is, with none in between.

    Ordinary rows are as small beside penalties, so they must also be tiny in themselves.
    """
    tiny = sizes < cutoff**0.5
    if tiny.all():
        return ~tiny
    usual = np.median(sizes[~tiny])
    below = (
        sizes < 4 * cutoff * usual
    )  # the cutoff is a share of σ₁, which exceeds the usual size
    if (tiny & ~below).any():
        return np.zeros_like(tiny)
    return tiny & below & (sizes > least * usual)
