"""The SVD of each matrix in a chunk.

It takes the fastest route that is accurate for the power that it will be raised to.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from commonsvd.kernels.arrays import (
    Array,
    double,
    is_complex,
    is_tensor,
    like,
    namespace,
    numpy_dtype,
    real_dtype,
)
from commonsvd.kernels.gpu import fused
from commonsvd.kernels.products import gram

# The shorter side, by bytes per number, beyond which LAPACK's fewer flops beat Jacobi.
_JACOBI_RANK = {4: 144, 8: 144}
_JACOBI_LENGTH = 192  # the longer side: a group of matrices must stay in the cache
_GRAM_RANK = 24  # from this side on, the eigenproblem of AᵀA is faster than the SVD

_EPS = 2.2e-16  # of float64, in which AᵀA is formed
# The error allowed in the terms, for data in double and in single precision.
_DOUBLE_ERROR = 1e-12
_SINGLE_ERROR = 1e-8
_LEAST_TRUSTED_SHARE = 1e-4  # at this σ/σ₁, AᵀA leaves half the digits of σ²


class StackFactors(Protocol):
    """The SVDs of a stack of matrices, laid out as suits the kernel that made them."""

    values: Array  # (rank, K); descending if they were made for the power 0

    def sums(self, roots: Array) -> tuple[np.ndarray, np.ndarray]:
        """Σ r²·p pᴴ and Σ r²·q qᴴ over the left and right vectors.

        `roots` is shaped like `values`. Call this once: it may overwrite the vectors.
        """


@dataclass
class DenseFactors:
    left: Array  # (K, rank, n): vectors are rows, conjugated
    values: Array
    right: Array

    def sums(self, roots: Array) -> tuple[np.ndarray, np.ndarray]:
        scale = like(roots.T, self.left)[:, :, None]
        return gram(self.left * scale), gram(self.right * scale)


def fits_jacobi(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    return min(shape) <= _JACOBI_RANK[dtype.itemsize] and max(shape) <= _JACOBI_LENGTH


def factorise(
    A: Array, squared_norms: Array, power: float, compiled: bool
) -> StackFactors:
    """Factors good for the terms σ^(2·power).

    The squared norms must neither overflow nor underflow.
    """
    is_real = not is_complex(A)
    if is_tensor(A) and is_real:
        return _tensor_factors(A, squared_norms, power)
    if compiled and is_real and fits_jacobi(A.shape[1:], A.dtype):
        from commonsvd.kernels.cpu.vector import jacobi

        return jacobi.factorise(A, squared_norms, power)
    if is_tensor(A) or min(A.shape[1:]) < _GRAM_RANK:
        U, S, Vh = lapack_svd(A)
        return DenseFactors(U.mT.conj(), S.T, Vh)
    is_wide = A.shape[1] < A.shape[2]
    tall = A.mT.conj() if is_wide else A
    trusted = _trusted_share(power, real_dtype(numpy_dtype(A)))
    long, values, short = _through_gram(double(tall), trusted)
    if is_wide:
        return DenseFactors(short, values.T, long)
    return DenseFactors(long, values.T, short)


def _tensor_factors(A: Array, squared_norms: Array, power: float) -> StackFactors:
    if power > 0 and fused.fits_rotations(A):
        from commonsvd.kernels.gpu import vetted

        factors = vetted.factorise(A, squared_norms)
        if factors is not None:
            return factors
    from commonsvd.kernels.gpu.torch_jacobi import stack_svd

    left, values, right = stack_svd(A, squared_norms)
    return DenseFactors(left, values.T, right)


def lapack_svd(A: Array, full: bool = False) -> tuple[Array, Array, Array]:
    """LAPACK's fast driver on a stack, and its slower one if that does not converge."""
    try:
        return namespace(A).linalg.svd(A, full_matrices=full)
    except np.linalg.LinAlgError:
        from scipy.linalg import svd

        each = [svd(a, full_matrices=full, lapack_driver="gesvd") for a in A]
        U, S, Vh = zip(*each, strict=True)
        return np.stack(U), np.stack(S), np.stack(Vh)


def _trusted_share(power: float, dtype: np.dtype) -> float:
    """The σ/σ₁ above which AᵀA serves.

    Its eigenvalues put an error of eps·(σ/σ₁)^(2p − 2) into the terms.
    """
    if power >= 1:
        return 0.0
    allowed = _DOUBLE_ERROR if dtype == np.float64 else _SINGLE_ERROR
    share = (_EPS / allowed) ** (1 / (2 - 2 * power))
    return max(_LEAST_TRUSTED_SHARE, share)


def _through_gram(
    X: np.ndarray, trusted: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tall matrices' left vectors, singular values and right vectors, in rows."""
    adjoint = X.mT.conj()
    _, eigenvectors = np.linalg.eigh(adjoint @ X)
    short = np.ascontiguousarray(eigenvectors.mT[:, ::-1].conj())
    long = short @ adjoint
    values = np.sqrt(np.vecdot(long, long).real)
    long /= np.where(values > 0, values, 1)[:, :, None]
    doubtful = (values < trusted * values[:, :1]).sum(axis=1)
    for count in np.unique(doubtful[doubtful > 0]):
        # The space of the small values is right but its vectors are mixed: an SVD of
        # that block alone parts them.
        which = np.flatnonzero(doubtful == count)
        sound = long[which, :-count]
        block = long[which, -count:] * values[which, -count:, None]
        block = block - (block @ sound.mT.conj()) @ sound
        rotation, block_values, block_vectors = lapack_svd(block)
        values[which, -count:] = block_values
        long[which, -count:] = block_vectors
        short[which, -count:] = rotation.mT.conj() @ short[which, -count:]
    return long, values, short
