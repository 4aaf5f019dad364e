"""The expected values of a row's gaps, given its known cells, under two Gaussians.

Rows are centred, in float64 and on the host, and they are filled in place.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

# The least ridge on a correlation matrix. Its inverse then keeps half of the digits.
_LEAST_RIDGE = 1e-8

# Each takes a factor of two or more off a ridge that the rows do not need.
_RIDGE_STEPS = 12

# The same for the small system of each row, relative to its diagonal.
_LEAST_NOISE = 1e-12

# From this width, a row's own product costs less than one product for all the rows.
_WIDE_ROW = 1000

# Values in the small matrices of the rows that are solved at once.
_BATCH_VALUES = 1 << 20


@dataclass
class FullGaussian:
    """With any covariance, for columns in units of about their deviations.

    A covariance of few rows has directions that look far surer than they are. So each
    column counts as blurred by a `ridge`: a share of what the others cannot predict.
    """

    precision: np.ndarray
    ridge: np.ndarray

    @classmethod
    def of(cls, covariance: np.ndarray, rows: float) -> "FullGaussian":
        share = min(len(covariance) / rows, 0.5)
        ridge = np.full(len(covariance), share)
        for _ in range(_RIDGE_STEPS):
            precision = np.linalg.inv(covariance + np.diag(ridge))
            ridge = share / precision.diagonal() + _LEAST_RIDGE
        return cls(np.linalg.inv(covariance + np.diag(ridge)), ridge)

    def fill(
        self,
        rows: np.ndarray,
        weights: np.ndarray | None = None,
        compiled: bool = False,
    ) -> np.ndarray:
        """Returns the weighted sum of the gaps' covariances."""
        if weights is None:
            weights = np.ones(len(rows))
        gaps = np.isnan(rows)
        np.copyto(rows, 0, where=gaps)
        slopes = rows @ self.precision
        spread = -np.diag(self.ridge * (weights @ gaps))
        if compiled:
            from commonsvd.kernels.cpu.conditioning import condition_rows

            condition_rows(rows, gaps, slopes, self.precision, weights, spread)
            return spread

        counts = gaps.sum(axis=1)
        for count in np.unique(counts[counts > 0]):
            alike = np.flatnonzero(counts == count)
            batches = 1 + len(alike) * count**2 // _BATCH_VALUES
            for batch in np.array_split(alike, batches):
                columns = np.nonzero(gaps[batch])[1].reshape(-1, count)
                cells = columns[:, :, None] * len(spread) + columns[:, None, :]
                covariances = np.linalg.inv(self.precision.take(cells))
                own = batch[:, None], columns
                rows[own] = -(covariances @ slopes[own][:, :, None])[:, :, 0]
                covariances *= weights[batch, None, None]
                sums = np.bincount(cells.ravel(), covariances.ravel(), spread.size)
                spread += sums.reshape(spread.shape)
        return spread


@dataclass
class LowRankGaussian:
    """With the covariance loadings @ loadings.T + noise · I."""

    loadings: np.ndarray
    noise: float

    @classmethod
    def of(
        cls, axes: np.ndarray, variances: np.ndarray, noise: float
    ) -> "LowRankGaussian":
        signal = variances > noise
        loadings = axes[signal].T * np.sqrt(variances[signal] - noise)
        return cls(np.ascontiguousarray(loadings), noise)

    def fill(self, rows: np.ndarray) -> None:
        gaps = np.isnan(rows)
        np.copyto(rows, 0, where=gaps)
        rank = self.loadings.shape[1]
        if not rank:
            return
        ridge = np.diag(self.noise + _LEAST_NOISE * self._gram.diagonal())
        factors = rows @ self.loadings
        gapped = np.flatnonzero(gaps.any(axis=1))
        batches = 1 + len(gapped) * rank**2 // _BATCH_VALUES
        for batch in np.array_split(gapped, batches):
            systems = self._known_products(gaps[batch]) + ridge
            factors[batch] = np.linalg.solve(systems, factors[batch, :, None])[:, :, 0]
        rows += gaps * (factors @ self.loadings.T)

    @cached_property
    def _gram(self) -> np.ndarray:
        return self.loadings.T @ self.loadings

    @cached_property
    def _outer_products(self) -> np.ndarray:
        """The upper triangle of each column's outer product."""
        first, second = np.triu_indices(self.loadings.shape[1])
        return self.loadings[:, first] * self.loadings[:, second]

    def _known_products(self, gaps: np.ndarray) -> np.ndarray:
        """For each row, the Gram matrix of its known columns' loadings."""
        width, rank = self.loadings.shape
        products = np.empty((len(gaps), rank, rank))
        if width < _WIDE_ROW:
            first, second = np.triu_indices(rank)
            triangles = (~gaps).astype(np.float64) @ self._outer_products
            products[:, first, second] = triangles
            products[:, second, first] = triangles
            return products
        for row, product in zip(gaps, products, strict=True):
            has_few = 2 * np.count_nonzero(row) < width
            part = self.loadings.compress(row if has_few else ~row, axis=0)
            product[...] = self._gram - part.T @ part if has_few else part.T @ part
        return products
