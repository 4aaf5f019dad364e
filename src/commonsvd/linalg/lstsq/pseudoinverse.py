"""The check and the repair of a pseudoinverse from an SVD.

An SVD is accurate only beside the largest row and column.
"""

import numpy as np

from commonsvd.kernels.arrays import double
from commonsvd.linalg.lstsq.bands import BELOW_ROUNDING
from commonsvd.linalg.lstsq.direct import direct_inverse
from commonsvd.linalg.lstsq.scaling import LIKE_SIZES, safe_lengths
from commonsvd.linalg.products.dense import adjoint, epsilon

# Of each row's and column's own size, that a product of three matrices may be off.
_ROUNDINGS = 256
_SYMMETRY = 1e-3  # loose, since it only asks whether this may be a covariance
_CUTOFFS = 4  # the cutoff is a share of σ₁, which exceeds the usual size of a row


def needs_balancing(matrices: np.ndarray, inverses: np.ndarray) -> np.ndarray:
    """Which matrices of a stack miss A·A⁺·A = A in a small row or column."""
    magnitudes = double(np.abs(matrices))
    sizes = np.minimum(_entry_sizes(magnitudes), _entry_sizes(magnitudes.mT).mT)
    sizes[sizes == 0] = np.inf
    uneven = sizes.min(axis=(1, 2)) < magnitudes.max(axis=(1, 2)) / LIKE_SIZES

    tol = _ROUNDINGS * epsilon(matrices.dtype)
    matrices = double(matrices[uneven])
    inverses = double(inverses[uneven])
    with np.errstate(all="ignore"):
        if matrices.shape[1] >= matrices.shape[2]:
            restored = matrices @ (inverses @ matrices)
        else:
            restored = (matrices @ inverses) @ matrices
        is_close = np.abs(restored - matrices) <= tol * sizes[uneven]
    fails = np.zeros_like(uneven)
    fails[uneven] = ~is_close.all(axis=(1, 2))
    return fails


def _entry_sizes(magnitudes: np.ndarray) -> np.ndarray:
    """For each entry, its row's size times its column's once the rows are alike."""
    rows = magnitudes.max(axis=2, keepdims=True)
    columns = (magnitudes / np.where(rows > 0, rows, 1)).max(axis=1, keepdims=True)
    return rows * columns


def balanced_inverse(matrix: np.ndarray, cutoff: float) -> np.ndarray:
    """The pseudoinverse by the preconditioned route of least squares."""
    height, width = matrix.shape
    if height < width:
        return adjoint(balanced_inverse(adjoint(matrix), cutoff))
    magnitudes = double(np.abs(matrix))
    least = epsilon(matrix.dtype) ** BELOW_ROUNDING
    if height == width and np.allclose(magnitudes, magnitudes.T, _SYMMETRY, atol=0):
        least = 0  # a covariance holds the squares of roundings too
    rows = _is_rounding(safe_lengths(magnitudes.T), least, cutoff)
    columns = _is_rounding(safe_lengths(magnitudes), least, cutoff)
    cleared = matrix * ~(rows[:, None] | columns)
    return direct_inverse(cleared, rtol=None, targets=np.empty((height, 0)), used=None)


def _is_rounding(sizes: np.ndarray, least: float, cutoff: float) -> np.ndarray:
    """Which rows or columns are about one rounding of the others, with none between.

    sin(kπ) gives such a row. Ordinary rows are as small beside penalties, so these must
    also be tiny in themselves.
    """
    tiny = sizes < cutoff**0.5
    if tiny.all():
        return np.zeros_like(tiny)
    usual = np.median(sizes[~tiny])
    below = sizes < _CUTOFFS * cutoff * usual
    if (tiny & ~below).any():
        return np.zeros_like(tiny)
    return tiny & below & (sizes > least * usual)
