"""Learning each class's predictor and basis from the blocks that chose it. All sizes are in steps."""

from copy import deepcopy

import numpy as np

from commonsvd.applications.codec.kernels.block_pixels import BORDER
from commonsvd.basis.model.cosine import dct_basis

DCT = np.kron(dct_basis(8), dct_basis(8)).T
_MEMORY = 0.5  # the share of earlier rounds' sums that is kept
_RIDGE = 2.0
_LEAN = 100.0  # blocks' worth of leaning toward the present basis


class BlockClass:
    """A predictor and a basis, with the sums from which they are estimated."""

    def __init__(self, predictor: np.ndarray, basis: np.ndarray) -> None:
        self.predictor = self.usual = predictor
        self.basis = basis
        self.scatter = np.zeros((64 + BORDER, 64 + BORDER))
        self.curvature = np.zeros((64, 64))

    def residuals(self, inputs: np.ndarray) -> np.ndarray:
        return inputs[:, :64] - inputs[:, 64:] @ self.predictor.astype(np.float32)

    def coefficients(self, inputs: np.ndarray) -> np.ndarray:
        return self.residuals(inputs) @ self.basis.T.astype(np.float32)

    def fit_predictor(self, inputs: np.ndarray) -> None:
        """Least squares, with less weight on large residuals, since bits grow only with their logarithm."""
        weighted = inputs / np.sqrt(
            1 + 10 * np.square(self.residuals(inputs)).mean(axis=1, keepdims=True)
        )
        self.scatter = _MEMORY * self.scatter + weighted.T @ weighted
        gram, moments = self.scatter[64:, 64:], self.scatter[64:, :64]
        ridge = _RIDGE + 1e-6 * gram.diagonal().max()
        self.predictor = np.linalg.solve(
            gram + ridge * np.eye(BORDER), moments + ridge * self.usual
        )

    def fit_basis(self, count: int) -> None:
        """The principal axes of the weighted residuals. With a small `count` of blocks they move little."""
        residual = np.vstack([np.eye(64), -self.predictor]) @ self.basis.T
        covariance = residual.T @ self.scatter @ residual
        covariance += np.diag(covariance.diagonal() * _LEAN / (count + 1))
        self.basis = np.linalg.eigh(covariance)[1].T @ self.basis

    def sharpen_basis(self, inputs: np.ndarray) -> None:
        """A damped Newton step toward sparser coefficients, which turns every pair of vectors a little."""
        coefficients = self.coefficients(inputs)
        squares = np.square(coefficients)
        energy = squares.mean(axis=1, keepdims=True) + 0.01
        profile = (squares / (energy + 0.05)).sum(axis=0)
        # A coefficient that is small, and expected to be, costs its square. A large one costs only bits.
        weights = 1 / (1 + 2.5 * (squares + energy * profile / (profile.mean() + 1e-9)))
        pull, cross = (weights * coefficients).T @ coefficients, weights.T @ squares
        curvature = np.abs(
            cross + cross.T - np.add.outer(cross.diagonal(), cross.diagonal())
        )
        self.curvature = 0.8 * self.curvature + curvature
        half = np.clip((pull.T - pull) / (self.curvature + 5), -0.3, 0.3) / 2
        half = (half - half.T) / 2  # rounding must not spoil the orthogonality
        self.basis = np.linalg.solve(np.eye(64) - half, np.eye(64) + half) @ self.basis

    def sort_basis(self, inputs: np.ndarray) -> np.ndarray:
        """Put the vectors that are most often needed first. Returns the coefficients in that order."""
        coefficients = self.coefficients(inputs)
        fourth = np.square(np.square(coefficients))
        order = np.argsort(-(fourth / (fourth + 0.2)).sum(axis=0), kind="stable")
        self.basis = self.basis[order]
        return coefficients[:, order]

    def split(self, inputs: np.ndarray) -> tuple["BlockClass", np.ndarray]:
        """A copy of this class, and the half of the blocks that it takes. They part where covariances differ most."""
        leading = self.coefficients(inputs)[:, :12]
        leading /= np.sqrt(np.square(leading).sum(axis=1, keepdims=True) + 1)
        first, second = np.triu_indices(12)
        products = leading[:, first] * leading[:, second]
        products -= products.mean(axis=0)
        side = products @ np.linalg.eigh(products.T @ products)[1][:, -1]
        self.scatter /= 4
        return deepcopy(self), side > np.median(side)
