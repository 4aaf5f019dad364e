"""Learning each class's predictor and basis from the blocks that chose it.

All sizes are in steps. A row of `inputs` is a block's 64 pixels and then its border.
"""

from copy import deepcopy

import numpy as np

from commonsvd.applications.codec.kernels.block_pixels import BORDER
from commonsvd.basis.model.cosine import dct_basis

DCT = np.kron(dct_basis(8), dct_basis(8)).T

# The predictor and the principal axes.
_MEMORY = 0.5  # the share of earlier rounds' sums that is kept
_RESIDUAL_WEIGHT = 10  # a block counts for half at an RMS residual of 0.3, about a zero
_RIDGE = 2.0  # pulls a class with few blocks towards the predictor that it began with
_RELATIVE_RIDGE = 1e-6  # outweighs the rounding of float32 sums
_LEAN = 100.0  # blocks' worth of leaning toward the present basis

# The Newton step on a basis.
_ENERGY_FLOOR = 0.01  # no block is expected to be exactly zero
_PROFILE_FLOOR = 0.05  # so that nearly empty blocks hardly shape the profile
_SIZE_WEIGHT = 2.5  # a coefficient counts for half near 0.63, where it becomes a one
_CURVATURE_MEMORY = 0.8  # earlier rounds add up, so that the steps shrink
_DAMPING = 5  # holds still a pair of vectors that few blocks use
_LARGEST_ANGLE = 0.3  # radians; beyond it the quadratic model does not hold
_TINY = 1e-9  # avoids 0/0 for a class of empty blocks

_NEEDED = 0.2  # the fourth power of 2/3, about the least size that is coded
_LEADING = 12  # coefficients by which a class is split; their 78 products are cheap


class BlockClass:
    """A predictor and a basis, with the sums from which they are estimated."""

    def __init__(self, predictor: np.ndarray, basis: np.ndarray) -> None:
        self.predictor = predictor
        self.prior_predictor = predictor
        self.basis = basis
        self.scatter = np.zeros((64 + BORDER, 64 + BORDER))
        self.curvature = np.zeros((64, 64))

    def residuals(self, inputs: np.ndarray) -> np.ndarray:
        return inputs[:, :64] - inputs[:, 64:] @ self.predictor.astype(np.float32)

    def coefficients(self, inputs: np.ndarray) -> np.ndarray:
        return self.residuals(inputs) @ self.basis.T.astype(np.float32)

    def fit_predictor(self, inputs: np.ndarray) -> None:
        """Least squares, with less weight on large residuals.

        Their bits grow only with their logarithm.
        """
        energy = np.square(self.residuals(inputs)).mean(axis=1, keepdims=True)
        weighted = inputs / np.sqrt(1 + _RESIDUAL_WEIGHT * energy)
        self.scatter = _MEMORY * self.scatter + weighted.T @ weighted
        gram = self.scatter[64:, 64:]
        moments = self.scatter[64:, :64]
        ridge = _RIDGE + _RELATIVE_RIDGE * gram.diagonal().max()
        self.predictor = np.linalg.solve(
            gram + ridge * np.eye(BORDER), moments + ridge * self.prior_predictor
        )

    def fit_basis(self, count: int) -> None:
        """The principal axes of the weighted residuals.

        With a small `count` of blocks they move little.
        """
        to_coefficients = np.vstack([np.eye(64), -self.predictor]) @ self.basis.T
        covariance = to_coefficients.T @ self.scatter @ to_coefficients
        covariance += np.diag(covariance.diagonal() * _LEAN / (count + 1))
        _, axes = np.linalg.eigh(covariance)
        self.basis = axes.T @ self.basis

    def sharpen_basis(self, inputs: np.ndarray) -> None:
        """A damped Newton step toward sparser coefficients, on every pair's angle."""
        coefficients = self.coefficients(inputs)
        squares = np.square(coefficients)

        # A square is expected to be its block's energy times its position's profile.
        energy = squares.mean(axis=1, keepdims=True) + _ENERGY_FLOOR
        profile = (squares / (energy + _PROFILE_FLOOR)).sum(axis=0)
        expected = energy * profile / (profile.mean() + _TINY)
        # A coefficient that is small, and expected to be, costs its square. A large
        # one costs only bits.
        weights = 1 / (1 + _SIZE_WEIGHT * (squares + expected))

        pull = (weights * coefficients).T @ coefficients
        cross = weights.T @ squares
        own = np.add.outer(cross.diagonal(), cross.diagonal())
        curvature = np.abs(cross + cross.T - own)
        self.curvature = _CURVATURE_MEMORY * self.curvature + curvature
        angles = (pull.T - pull) / (self.curvature + _DAMPING)

        # The Cayley transform makes a rotation of the angles.
        half = np.clip(angles, -_LARGEST_ANGLE, _LARGEST_ANGLE) / 2
        half = (half - half.T) / 2  # rounding must not spoil the orthogonality
        rotation = np.linalg.solve(np.eye(64) - half, np.eye(64) + half)
        self.basis = rotation @ self.basis

    def sort_basis(self, inputs: np.ndarray) -> np.ndarray:
        """Put the most needed vectors first. Returns the coefficients in that order."""
        coefficients = self.coefficients(inputs)
        fourth = np.square(np.square(coefficients))
        soft_counts = (fourth / (fourth + _NEEDED)).sum(axis=0)
        order = np.argsort(-soft_counts, kind="stable")
        self.basis = self.basis[order]
        return coefficients[:, order]

    def split(self, inputs: np.ndarray) -> tuple["BlockClass", np.ndarray]:
        """A copy of this class, and the half of the blocks that it takes.

        They part along the direction in which their covariances differ most.
        """
        leading = self.coefficients(inputs)[:, :_LEADING]
        leading /= np.sqrt(np.square(leading).sum(axis=1, keepdims=True) + 1)
        first, second = np.triu_indices(_LEADING)
        products = leading[:, first] * leading[:, second]
        products -= products.mean(axis=0)
        _, axes = np.linalg.eigh(products.T @ products)
        side = products @ axes[:, -1]
        self.scatter /= 4  # each half soon forgets the blocks of the other
        return deepcopy(self), side > np.median(side)
