"""Kernel PCA in the span of a few rows, for data too long for passes over the whole kernel matrix."""

import math
import operator
from dataclasses import dataclass

import numpy as np

from commonsvd.engine.inputs import as_source
from commonsvd.engine.source import Chunk, Source
from commonsvd.kernels.arrays import Array, is_tensor, like, to_numpy
from commonsvd.linalg.dense import double, epsilon, padded
from commonsvd.linalg.kernel_pca.functions import DEVICE_TILE, TILE, Expansion, Kernel, is_long_job, reach
from commonsvd.linalg.kernel_pca.tiles import KernelMatrix
from commonsvd.linalg.lanczos import Eigenpairs, top_eigenpairs
from commonsvd.linalg.truncated import Stopping

SAMPLE_ROWS = 20_000
_PIVOT_FLOOR = 1e-11  # of k(x, x): a row this near the span adds only rounding
_SINGLE_LANDMARKS = 1000  # fewer are fast enough in double precision
ITERATION_SHARE = 0.15  # of the tolerance; the rest is the landmarks'
_SAMPLE_SPREAD = 0.25  # how far a sample can spread eigenvalues that are equal
_SAFETY = 1.2  # on an error that is estimated from a sample


class Landmarks:
    """Rows chosen by randomly pivoted Cholesky, with the matrix that makes their kernel functions orthonormal."""

    def __init__(self, kernel: Kernel, pool: np.ndarray, generator: np.random.Generator) -> None:
        self.kernel, self.pool, self.generator = kernel, pool, generator
        self.rows, self.whitening = pool[:0], np.empty((0, 0))

    def matrix(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.kernel.between(self.kernel.lift(left), self.kernel.lift(right, right=True))

    def features(self, rows: np.ndarray) -> np.ndarray:
        return self.matrix(rows, self.rows) @ self.whitening if len(self.rows) else np.empty((len(rows), 0))

    def grow(self, total: int) -> bool:
        """Draw rows in proportion to their distance from the span, up to `total`. False if none is left outside."""
        from scipy.linalg.lapack import dpstrf, dtrtri

        while (room := min(total - len(self.rows), 512)) > 0:
            offered = self.pool[self.generator.permutation(len(self.pool))[: 2 * room + 200]]
            features, diagonal = self.features(offered), self.kernel.diagonal(offered)
            distances = diagonal - np.vecdot(features, features)
            outside = np.flatnonzero(distances > _PIVOT_FLOOR * np.maximum(diagonal, np.median(diagonal)))
            if not len(outside):
                return False
            # By the distance and not its square, which would spend landmarks on outliers that carry little variance.
            waits = self.generator.exponential(size=len(outside)) / np.sqrt(distances[outside])
            drawn = outside[np.argsort(waits)[:room]]
            lengths = np.sqrt(diagonal[drawn])
            rest = self.matrix(offered[drawn], offered[drawn]) - features[drawn] @ features[drawn].T
            upper, order, rank, _ = dpstrf(rest / lengths / lengths[:, None], tol=_PIVOT_FLOOR / 2)
            if not rank:
                return False
            order = order[:rank] - 1
            inverse = np.triu(dtrtri(upper[:rank, :rank])[0]) / lengths[order, None]
            above = -(self.whitening @ features[drawn[order]].T) @ inverse
            self.whitening = np.block([[self.whitening, above], [np.zeros((rank, len(self.rows))), inverse]])
            self.rows = np.concatenate([self.rows, offered[drawn[order]]])
        return True

    def allows_single(self, tol: float) -> bool:
        """Whether kernel values in single precision, magnified by the whitening, stay well within the tolerance."""
        if self.kernel.name != "rbf" or len(self.rows) < _SINGLE_LANDMARKS:
            return False
        noise = epsilon(np.float32) * reach(self.kernel.lift(self.rows))
        return noise * float(self.whitening.diagonal().max()) < 3 * tol

    def covariance_times(self, source: Source, block: np.ndarray, single: bool) -> np.ndarray:
        """The centred features' scatter matrix times a block, in one pass."""
        kernel, centres, coefficients = self.kernel, self.kernel.lift(self.rows, right=True), self.whitening @ block
        centres = centres.astype(np.float32) if single else centres
        compiled = is_long_job(20 * (source.length or 0) * len(centres))

        def sums(chunk: Chunk) -> np.ndarray:
            return _products(kernel, chunk, centres, coefficients, compiled)

        total = source.reduce(sums, operator.add, chunk_bytes=4096 * source.item_shape[0] * source.dtype.itemsize)
        means = total[:, -1] / (source.length if source.weights is None else source.weights.sum())
        return self.whitening.T @ (total[:, :-1] - np.outer(means, total[:, -1] @ coefficients))

    def eigenpairs(
        self, source: Source, count: int, stopping: Stopping, start: np.ndarray | None, residual: float
    ) -> Eigenpairs:
        """To a relative `residual`. `start` may come from before landmarks were added."""
        single = self.allows_single(stopping.tol)
        start = None if start is None else padded(start, len(self.rows))
        return top_eigenpairs(
            lambda block: self.covariance_times(source, block, single), len(self.rows), min(count, len(self.rows)),
            tol=residual, max_iter=stopping.max_iter, random_state=self.generator, start=start, warn=False,
            pooled=True,
        )  # fmt: skip

    def expansion(self, vectors: np.ndarray) -> Expansion:
        return Expansion(self.kernel, self.rows, self.whitening @ vectors, np.zeros(vectors.shape[1]))


def _products(kernel: Kernel, chunk: Chunk, centres: Array, coefficients: Array, compiled: bool) -> np.ndarray:
    """Kᵀ W [K C, 1] for a chunk's rows, a few at a time so that K stays in cache."""
    lifted = like(kernel.lift(chunk.values), chunk.values, centres.dtype)
    centres, total = like(centres, lifted), 0
    coefficients = like(np.c_[coefficients, np.zeros(len(centres))], lifted)
    weights = None if chunk.weights is None else like(chunk.weights[:, None], lifted)
    step = max(128, (DEVICE_TILE if is_tensor(lifted) else TILE) ** 2 // len(centres))
    for at in range(0, len(lifted), step):
        values = kernel.between(lifted[at : at + step], centres, compiled)
        scores = values @ coefficients
        scores[:, -1] = 1
        total += (scores if weights is None else scores * weights[at : at + step]).mT @ values
    return to_numpy(double(total)).T


def take_rows(source: Source, chosen: np.ndarray) -> np.ndarray:
    """The rows at ascending positions, as float64 on the host."""

    def pick(chunk: Chunk) -> list[np.ndarray]:
        first, stop = np.searchsorted(chosen, [chunk.start, chunk.start + len(chunk.values)])
        return [to_numpy(double(chunk.values[(chosen[first:stop] - chunk.start).tolist()]))]

    return np.concatenate(source.reduce(pick, operator.add))


@dataclass
class Trial:
    """Landmarks, with a sample's leading eigenvectors in their span and the relative error of its eigenvalues."""

    landmarks: Landmarks
    start: np.ndarray
    error: float
    gap: float  # at least this share of the last wanted eigenvalue parts it from those that `start` leaves out


def choose_landmarks(kernel: Kernel, source: Source, count: int, stopping: Stopping, memory: float) -> Trial:
    """Add landmarks until a sample shows that they are enough, or they fill the memory allowed."""
    generator = stopping.generator()
    sizes = to_numpy(source.map(lambda chunk: kernel.diagonal(chunk.values), (), dtype=np.float64))
    # Rows that are long in feature space can make a component by themselves, so they are likelier to be drawn.
    chances = np.minimum(SAMPLE_ROWS * (1 + sizes / (sizes.mean() or 1)) / (2 * len(sizes)), 1)
    pooled, sampled = (np.flatnonzero(generator.random(len(sizes)) < chances) for _ in range(2))
    landmarks, rows = Landmarks(kernel, take_rows(source, pooled), generator), take_rows(source, sampled)
    sample, exact = as_source(rows, "X", 2).weighted(1 / chances[sampled]), KernelMatrix(kernel, rows)
    most, total = max(math.isqrt(int(memory) // 24), 2 * count), max(256, 4 * count)
    start, allowed = None, (1 - ITERATION_SHARE) * stopping.tol
    while True:
        more = landmarks.grow(min(total, most))
        pairs = landmarks.eigenpairs(sample, count + 6, stopping, start, math.sqrt(stopping.tol) / 10)
        start = pairs.vectors
        error = _SAFETY * _shortfall(landmarks.expansion(pairs.vectors[:, :count]), sample, exact, pairs.values[:count])
        if error <= allowed or total >= most or not more:
            last = pairs.values[:count][-1]
            gap = 1 - _SAMPLE_SPREAD - pairs.values[-1] / last if last > 0 else 0.0
            return Trial(landmarks, start[:, : count + 5], error, max(float(gap), 0.0))
        total = int(total * min(4.5, max(1.1, 1.05 * math.sqrt(error / allowed))))


def _shortfall(expansion: Expansion, sample: Source, exact: KernelMatrix, values: np.ndarray) -> float:
    """By what share the true kernel's Rayleigh quotients exceed the eigenvalues found. Sampling inflates it."""
    real = values > 1e-12 * values[0]
    scores = to_numpy(expansion(sample))[:, real]
    weighted = (scores - np.average(scores, axis=0, weights=sample.weights)) * np.asarray(sample.weights)[:, None]
    quotients = (weighted * exact.times(weighted)).sum(axis=0) / values[real]
    return float(np.abs(quotients / values[real] - 1).max(initial=0))
