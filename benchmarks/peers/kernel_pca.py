"""RBF kernel PCA from a stored kernel matrix and block Lanczos steps, in NumPy."""

import numpy as np

from benchmarks.peers.threads import CACHE_BYTES, on_threads, slices


class BlockKernelPCA:
    """The kernel has the precision `dtype`, and `tol` is the relative error allowed
    in each eigenvalue.
    """

    def __init__(self, count, gamma=None, tol=1e-4, dtype=np.float32):
        self.count, self.gamma, self.tol, self.dtype = count, gamma, tol, dtype

    def fit(self, X):
        X = np.asarray(X, float)
        self.mean_ = X.mean(axis=0)
        self.scale_ = np.sqrt(2 * (self.gamma or 1 / X.shape[1]))
        left = self._lifted(X)
        self.right_ = np.vstack([left.T[:-2], left.T[-1], left.T[-2]])
        K = np.empty((len(X), len(X)), self.dtype)
        row_means = np.empty(len(X))
        ones = np.ones(len(X), self.dtype)

        def fill(piece):
            np.matmul(left[piece], self.right_, out=K[piece])
            np.exp(K[piece], out=K[piece])
            row_means[piece] = K[piece] @ ones / len(X)

        on_threads(fill, slices(K, 4 * CACHE_BYTES))
        self.eigenvalues_, self.eigenvectors_ = _largest_of_centred(
            K, self.count, self.tol
        )
        self.weights_ = self.eigenvectors_ / np.sqrt(self.eigenvalues_)
        self.offset_ = row_means @ self.weights_
        return self

    def fit_transform(self, X):
        self.fit(X)
        return self.eigenvectors_ * np.sqrt(self.eigenvalues_)

    def transform(self, X):
        left = self._lifted(np.asarray(X, float))
        weights = self.weights_.astype(self.dtype)

        def scores(piece):
            block = left[piece] @ self.right_
            return np.exp(block, out=block) @ weights

        step = max(16, 4 * CACHE_BYTES // self.right_[0].nbytes)
        pieces = [slice(start, start + step) for start in range(0, len(left), step)]
        return np.concatenate(on_threads(scores, pieces)) - self.offset_

    def _lifted(self, X):
        """Two more columns, with which one product gives −γ‖x − y‖²."""
        X = (X - self.mean_) * self.scale_
        return np.column_stack([X, -np.vecdot(X, X) / 2, np.ones(len(X))]).astype(
            self.dtype
        )


def _largest_of_centred(K, count, tol):
    """Eigenpairs of the centred matrix, which is never formed: the vectors are kept
    free of the constant instead.
    """
    size = len(K)
    width = min(max(16, count + 6), size - 1)
    block = np.random.default_rng(0).standard_normal((width, size))
    basis, images = np.empty((2, 0, size))
    while True:
        block = _orthonormal(block, basis)
        block = _orthonormal(block, basis)
        image = (block.astype(K.dtype) @ K).astype(float)
        image -= image.mean(axis=1, keepdims=True)
        basis, images = np.vstack([basis, block]), np.vstack([images, image])
        values, mixes = np.linalg.eigh(basis @ images.T)
        values, mixes = values[::-1], mixes.T[::-1][:count]
        vectors = mixes @ basis
        residuals = np.linalg.norm(
            mixes @ images - values[:count, None] * vectors, axis=1
        )
        gaps = values[:count] - values[count]
        errors = residuals**2 / np.maximum(gaps, residuals)
        room = size - 1 - len(basis)
        if (errors <= tol * values[:count]).all() or not room:
            return values[:count], vectors.T
        block = image[:room]


def _orthonormal(block, basis):
    """Rows orthogonal to each other, to `basis` and to the constant.

    A second call mends the rounding of the first.
    """
    block = block - block.mean(axis=1, keepdims=True)
    block -= (block @ basis.T) @ basis
    squares, turn = np.linalg.eigh(block @ block.T)
    squares = np.maximum(squares, 1e-15 * squares[-1])
    return (turn / np.sqrt(squares)).T @ block
