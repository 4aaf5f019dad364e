"""What a fit keeps, in place of its data, for standard errors and R²."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from commonsvd.linalg.lstsq.scaling import safe_lengths
from commonsvd.linalg.lstsq.solution import ColumnSpace

# Of ‖b‖: what a rounded mean leaves of a constant, which has no variation to explain.
MEAN_ROUNDING = 1e-14


@dataclass(frozen=True, eq=False)
class Uncertainty:
    """For k right-hand sides of one problem, or of each in a stack.

    Attributes
    ----------
    variation : ndarray of shape (..., k)
        The weighted norm of b, about its mean if the model has a constant.
    total_freedom : ndarray of shape (...)
        The degrees of freedom of that norm.
    freedom : ndarray of shape (...)
        Those of the residual.
    unit_errors : ndarray of shape (..., n), or None
        The standard errors at a residual variance of one. They are infinite for a term
        that the data do not determine.
    root : ndarray of shape (n, rank), or None
        The covariance at that variance is root·rootᵀ.
    """

    variation: np.ndarray
    total_freedom: np.ndarray
    freedom: np.ndarray
    unit_errors: np.ndarray | None = None
    root: np.ndarray | None = None

    @classmethod
    def of_space(
        cls, space: ColumnSpace, variation: np.ndarray, rows: int, used: float
    ) -> "Uncertainty":
        """For one problem, whose fit has `used` so many degrees of freedom."""
        errors = None
        if space.root is not None:
            errors = np.where(space.determined, safe_lengths(space.root.T), np.inf)
        total_freedom = np.array(rows - space.has_constant, float)
        freedom = np.array(max(rows - used, 0), float)
        return cls(variation, total_freedom, freedom, errors, space.root)


@dataclass(frozen=True)
class TargetSizes:
    """The weighted norms of b's columns, about zero and about their means."""

    about_zero: np.ndarray
    about_mean: np.ndarray
    height: int
    weights: np.ndarray | None

    @classmethod
    def of(
        cls, targets: np.ndarray, scales: np.ndarray, weights: np.ndarray | None
    ) -> "TargetSizes":
        """From columns that are weighted, and brought near one by `scales`."""
        if weights is None:
            centred = targets - targets[0]
            centred -= centred.sum(axis=0) / len(targets)
        else:
            unit = np.sqrt(weights / weights.sum())
            centred = targets - unit[:, None] * (unit @ targets)
        about_zero = np.sqrt(np.vecdot(targets.T, targets.T).real) / scales
        about_mean = np.sqrt(np.vecdot(centred.T, centred.T).real) / scales
        about_mean *= about_mean > MEAN_ROUNDING * about_zero
        # The caller may go on to change its weights.
        kept = None if weights is None else weights.copy()
        return cls(about_zero, about_mean, len(targets), kept)

    @property
    def unit(self) -> np.ndarray:
        """The weighted column of ones."""
        return np.ones(self.height) if self.weights is None else np.sqrt(self.weights)

    @property
    def rows(self) -> int:
        """How many rows count."""
        return int(np.count_nonzero(self.unit))

    def uncertainty(self, space_of: Callable[[np.ndarray], ColumnSpace]) -> Uncertainty:
        """That of an ordinary fit."""
        with np.errstate(all="ignore"):
            space = space_of(self.unit)
        variation = self.about_mean if space.has_constant else self.about_zero
        rank = len(space.determined) if space.root is None else space.root.shape[1]
        return Uncertainty.of_space(space, variation, self.rows, rank)
