"""The SVD of each matrix in a chunk, by the fastest route that is accurate for the power it will be raised to."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from commonsvd.kernels.arrays import Array, is_tensor, like, namespace, numpy_dtype
from commonsvd.kernels.gpu import fused
from commonsvd.kernels.products import gram

_JACOBI_RANK = {
    4: 144,
    8: 60,
}  # by bytes per number: beyond this, LAPACK's fewer flops win
_JACOBI_LENGTH = 192
_GRAM_RANK = 24


class Factors(Protocol):
    values: Array  # (rank, K); descending if they were made for the power 0

    def sums(self, roots: Array) -> tuple[np.ndarray, np.ndarray]:
        """Σ r²·p pᵀ and Σ r²·q qᵀ over the left and right vectors, with `roots` shaped like `values`. Call it once."""


@dataclass
class DenseFactors:
    left: Array  # (K, rank, n): vectors are rows
    values: Array
    right: Array

    def sums(self, roots: Array) -> tuple[np.ndarray, np.ndarray]:
        scale = like(roots.T, self.left)[:, :, None]
        return gram(self.left * scale), gram(self.right * scale)


def fits_jacobi(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    return min(shape) <= _JACOBI_RANK[dtype.itemsize] and max(shape) <= _JACOBI_LENGTH


def factorise(A: Array, squared_norms: Array, power: float, compiled: bool) -> Factors:
    """Factors good for the terms σ^(2·power). The squared norms must neither overflow nor underflow."""
    if is_tensor(A):
        return _tensor_factors(A, squared_norms, power)
    if compiled and fits_jacobi(A.shape[1:], A.dtype):
        from commonsvd.kernels.cpu.vector import jacobi

        return jacobi.factorise(A, squared_norms, power)
    if min(A.shape[1:]) < _GRAM_RANK:
        U, S, Vh = lapack_svd(A)
        return DenseFactors(U.mT, S.T, Vh)
    wide = A.shape[1] < A.shape[2]
    long, values, short = _through_gram(
        (A.mT if wide else A).astype(np.float64), _trusted_share(power, numpy_dtype(A))
    )
    return (
        DenseFactors(short, values.T, long)
        if wide
        else DenseFactors(long, values.T, short)
    )


def _tensor_factors(A: Array, squared_norms: Array, power: float) -> Factors:
    if power > 0 and fused.fits_rotations(A):
        from commonsvd.kernels.gpu import vetted

        if (factors := vetted.factorise(A, squared_norms)) is not None:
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

        U, S, Vh = map(
            np.stack,
            zip(
                *(svd(a, full_matrices=full, lapack_driver="gesvd") for a in A),
                strict=True,
            ),
        )
        return U, S, Vh


def _trusted_share(power: float, dtype: np.dtype) -> float:
    """The σ/σ₁ above which AᵀA serves: its eigenvalues put an error of eps·(σ/σ₁)^(2p − 2) into the terms."""
    if power >= 1:
        return 0.0
    allowed = 1e-12 if dtype == np.float64 else 1e-8
    return max(1e-4, (2.2e-16 / allowed) ** (1 / (2 - 2 * power)))


def _through_gram(
    X: np.ndarray, trusted: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Left vectors as rows, singular values and right vectors as rows, for tall matrices."""
    short = np.ascontiguousarray(np.linalg.eigh(X.mT @ X)[1].mT[:, ::-1])
    long = short @ X.mT
    values = np.sqrt(np.vecdot(long, long))
    long /= np.where(values > 0, values, 1)[:, :, None]
    doubtful = (values < trusted * values[:, :1]).sum(axis=1)
    for count in np.unique(doubtful[doubtful > 0]):
        # The space of the small values is right but its vectors are mixed: an SVD of that block alone parts them.
        which = np.flatnonzero(doubtful == count)
        sound, block = (
            long[which, :-count],
            long[which, -count:] * values[which, -count:, None],
        )
        turn, values[which, -count:], long[which, -count:] = lapack_svd(
            block - (block @ sound.mT) @ sound
        )
        short[which, -count:] = turn.mT @ short[which, -count:]
    return long, values, short
