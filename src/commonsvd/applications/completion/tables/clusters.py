"""Fitting a mixture of Gaussians to a standardised table with gaps, by EM.

A cluster has few rows for its covariance, which is therefore shrunk: towards the
correlations that all clusters share, at the cluster's own scale in each column. The
directions in which its rows do spread survive that, and the rest sink to a noise level.
Cutting each cluster to a fixed rank predicted held-out cells worse.
"""

import numpy as np

from commonsvd.applications.completion.tables.conditionals import (
    GappedRows,
    GaussianMixture,
)

PASSES = 10  # more fit the known cells better, but hardly the hidden ones
_PRIOR_ROWS = 0.5  # for each column: rows' worth of pull towards the shared covariance
_SIZE_PRIOR_ROWS = 2  # the same for a cluster's overall size
_SCALE_PRIOR_ROWS = 4  # and for its scale in one column
_NOISE_SHARE = 3e-3  # of each variance, added so that float32 can invert the result
LEAST_VARIANCE = 1e-4  # a cluster whose rows tie in a column would else shrink to them
_START_VARIANCE = 1e-2  # added to the start, whose fills lie exactly in a subspace
_EMPTY = 1e-3  # rows; keeps the mean of a cluster without any where it is


class ClusterFitter:
    """Fits mixtures to one table. `first_fill` is the table with its gaps filled."""

    def __init__(self, table: np.ndarray, first_fill: np.ndarray) -> None:
        # Runs of rows with equally many gaps let the processor predict its branches.
        order = np.argsort(np.isnan(table).sum(axis=1), kind="stable")
        self.rows = GappedRows(table[order].astype(np.float32), PASSES)
        self.first_fill = first_fill
        # Half-whitened, so that strong and weak directions both count in a distance.
        variances, axes = np.linalg.eigh(first_fill.T @ first_fill / len(table))
        self.points = (
            first_fill @ (axes * (variances + _START_VARIANCE) ** -0.25) @ axes.T
        )

    def fit(self, count: int, seed: int) -> GaussianMixture:
        return self.improved(self._start(count, np.random.default_rng(seed)), PASSES)

    def improved(self, mixture: GaussianMixture, passes: int) -> GaussianMixture:
        for _ in range(passes):
            mixture = _maximise(mixture.means, mixture.moments(self.rows))
        return mixture

    def _start(self, count: int, rng: np.random.Generator) -> GaussianMixture:
        """One step of k-means from random rows.

        The columns get random weights, so that the members of an ensemble differ.
        """
        rows, columns = self.points.shape
        points = self.points * rng.exponential(size=columns)
        chosen = rng.choice(rows, count, replace=False)
        centres = points[chosen]
        nearest = np.argmax(points @ centres.T - np.sum(centres**2, axis=1) / 2, axis=1)
        nearest[chosen] = np.arange(count)  # repeated rows would leave a cluster empty

        sizes = np.bincount(nearest)
        sums = [np.bincount(nearest, column) for column in self.first_fill.T]
        means = np.column_stack(sums) / sizes[:, None]
        deviations = self.first_fill - means[nearest]
        shared = deviations.T @ deviations / rows + _START_VARIANCE * np.eye(columns)
        return GaussianMixture(sizes / rows, means, np.tile(shared, (count, 1, 1)))


def _maximise(means: np.ndarray, moments: np.ndarray) -> GaussianMixture:
    """The M-step, from `GaussianMixture.moments` about these means."""
    moments = moments.astype(np.float64)
    sizes = moments[:, -1, -1]
    sums = moments[:, -1, :-1]
    steps = sums / (sizes[:, None] + _EMPTY)
    scatters = moments[:, :-1, :-1] - sums[:, :, None] * steps[:, None, :]

    columns = means.shape[1]
    pull = _PRIOR_ROWS * columns
    covariances = scatters + pull * _prior_covariances(scatters, sizes)
    covariances /= (sizes + pull)[:, None, None]
    covariances = _with_noise((covariances + covariances.mT) / 2)
    weights = (sizes + 1) / np.sum(sizes + 1)
    return GaussianMixture(weights, means + steps, covariances)


def _with_noise(covariances: np.ndarray) -> np.ndarray:
    identity = np.eye(covariances.shape[-1])
    return covariances * (1 + _NOISE_SHARE * identity) + LEAST_VARIANCE * identity


def _prior_covariances(scatters: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The pooled covariance, stretched to each cluster's spread in each column."""
    pooled = _with_noise(scatters.sum(axis=0) / sizes.sum())
    distances = np.einsum("kij,ij->k", scatters, np.linalg.inv(pooled)) / len(pooled)
    overall = (distances + _SIZE_PRIOR_ROWS) / (sizes + _SIZE_PRIOR_ROWS)
    squares = scatters.diagonal(axis1=1, axis2=2) / pooled.diagonal()
    squares = squares + _SCALE_PRIOR_ROWS * overall[:, None]
    scales = np.sqrt(squares / (sizes[:, None] + _SCALE_PRIOR_ROWS))
    return pooled * scales[:, :, None] * scales[:, None, :]
