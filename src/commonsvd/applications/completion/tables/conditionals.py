"""What a mixture of Gaussians expects of rows with gaps."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.threads import ordered_map
from commonsvd.engine.thresholds import CLUSTER_SAVING

_NEGLIGIBLE = 1e-5  # a cluster so much less likely than the best gets no share of a row
_BLOCK_ROWS = 4096  # a task long enough to outweigh laying the clusters out
_BLOCK_NUMBERS = 1 << 20  # bounds the systems that NumPy holds at once


class _Precisions(NamedTuple):
    """A mixture's form for conditioning, in units in which no variance exceeds one."""

    means: np.ndarray
    matrices: np.ndarray
    log_peaks: np.ndarray  # of each cluster's weighted density, up to a constant


@dataclass(frozen=True)
class GaussianMixture:
    """Clusters of the rows of a standardised table.

    Attributes
    ----------
    weights : ndarray of shape (clusters,)
    means : ndarray of shape (clusters, columns)
    covariances : ndarray of shape (clusters, columns, columns)
    """

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    @cached_property
    def _unit(self) -> float:
        return float(np.sqrt(np.trace(self.covariances, axis1=1, axis2=2).max()))

    @cached_property
    def _precisions(self) -> _Precisions:
        scaled = self.covariances.astype(np.float64) / self._unit**2
        roots = np.linalg.cholesky(scaled).diagonal(axis1=1, axis2=2)
        log_peaks = np.log(self.weights) - np.log(roots).sum(axis=1)
        means = self.means.astype(np.float64) / self._unit
        return _Precisions(means, np.linalg.inv(scaled), log_peaks)

    def fills(self, rows: "GappedRows") -> np.ndarray:
        """The expected value of each gap, and zero in the other cells."""
        return self._unit * np.concatenate(list(self._expect(rows, False)))

    def moments(self, rows: "GappedRows") -> np.ndarray:
        """For each cluster, the sum over its rows of E[z zᵀ], z = (row − mean, 1)."""
        units = np.append(np.full(self.means.shape[1], self._unit), 1)
        return reduce(np.add, self._expect(rows, True)) * np.outer(units, units)

    def _expect(self, rows: "GappedRows", with_moments: bool) -> Iterator[np.ndarray]:
        numbers_per_row = self.covariances.size
        length = max(1, _BLOCK_NUMBERS // numbers_per_row)
        expect = _expect
        work = rows.passes * len(rows.values) * numbers_per_row
        if worth_compiling(work * CLUSTER_SAVING):
            from commonsvd.applications.completion.kernels import cluster_moments

            length = _BLOCK_ROWS
            expect = cluster_moments.expect
        means, matrices, log_peaks = self._precisions
        model = means, matrices, log_peaks  # a kernel takes only plain tuples

        def block(start: int) -> np.ndarray:
            run = slice(start, start + length)
            values = rows.values[run] / self._unit
            gaps = rows.orders[run], rows.gap_counts[run]
            return expect(values, *gaps, model, _NEGLIGIBLE, with_moments)

        return ordered_map(block, range(0, len(rows.values), length))


class GappedRows:
    """Rows with NaNs, each with its columns in an order that puts the gaps first.

    `passes` is about how often they will be walked.
    """

    def __init__(self, values: np.ndarray, passes: int = 1) -> None:
        self.values = np.ascontiguousarray(values)
        known = ~np.isnan(self.values)
        self.orders = np.argsort(known, axis=1, kind="stable")
        self.gap_counts = known.shape[1] - np.count_nonzero(known, axis=1)
        self.passes = passes


def _expect(
    rows: np.ndarray,
    orders: np.ndarray,
    gap_counts: np.ndarray,
    model: tuple[np.ndarray, np.ndarray, np.ndarray],
    negligible: float,
    with_moments: bool,
) -> np.ndarray:
    """What the kernel `expect` does, for jobs too small to load it."""
    means, precisions, log_peaks = model
    gaps = np.isnan(rows)
    among_gaps = gaps[:, :, None] & gaps[:, None, :]
    # The axes are cluster, row and column. Known cells pad each system with I.
    systems = np.where(among_gaps, precisions[:, None], np.eye(rows.shape[1]))
    covariances = np.linalg.inv(systems) * among_gaps
    deviations = np.where(gaps, 0, rows - means[:, None])
    deviations -= np.einsum("krij,krj->kri", covariances, deviations @ precisions)

    distances = np.sum(deviations * (deviations @ precisions), axis=2)
    logs = log_peaks[:, None] - (distances + np.linalg.slogdet(systems).logabsdet) / 2
    shares = np.exp(logs - logs.max(axis=0))
    shares[shares <= negligible] = 0
    shares /= shares.sum(axis=0)
    if not with_moments:
        return gaps * np.einsum("kr,kri->ri", shares, means[:, None] + deviations)

    extended = np.dstack([deviations, np.ones(shares.shape)])
    moments = (shares[:, :, None] * extended).mT @ extended
    moments[:, :-1, :-1] += np.einsum("kr,krij->kij", shares, covariances)
    return moments
