"""A few rows whose kernel functions nearly span those of all, and the passes that project the rows on them."""

import operator
from collections import deque

import numpy as np

from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import Array, is_tensor, like, namespace, to_numpy
from commonsvd.linalg.kernel_pca.functions import (
    DEVICE_TILE,
    TILE,
    Expansion,
    Kernel,
    is_long_job,
    reach,
)
from commonsvd.linalg.pca.moments import RowScatter
from commonsvd.linalg.products.dense import double, epsilon, padded
from commonsvd.linalg.svd.lanczos import Eigenpairs, top_eigenpairs
from commonsvd.linalg.svd.subspaces import Stopping

SAMPLE_ROWS = 20_000  # in the pool that landmarks are drawn from, and in a sample that measures their error
_PIVOT_FLOOR = 1e-11  # of k(x, x): a row this near the span adds only rounding
_SINGLE_LANDMARKS = 1000  # fewer are fast enough in double precision
_KEPT_PASSES = 6  # an iteration from a sample's vectors seldom takes more
_UNUSUAL = 10  # times the mean squared distance from the span; nearer rows are all alike worth a look
_SURVEY_VALUES = (
    1 << 21
)  # features held at a time: enough rows to outweigh merging their scatter matrices


class Landmarks:
    """Rows chosen by randomly pivoted Cholesky, with the matrix that makes their kernel functions orthonormal."""

    def __init__(
        self,
        kernel: Kernel,
        pool: np.ndarray,
        generator: np.random.Generator,
        needs: np.ndarray,
    ) -> None:
        self.kernel, self.generator = kernel, generator
        self.rows, self.whitening = pool[:0], np.empty((0, 0))
        self.refill(pool, needs)

    def refill(self, pool: np.ndarray, needs: np.ndarray) -> None:
        """Draw further landmarks from these rows, looking first at those whose need is great."""
        self.pool, self.needs = (
            pool,
            np.maximum(needs, 0) + np.finfo(np.float64).tiny ** 0.5,
        )

    def favour_far_rows(self) -> None:
        """Look first at those rows of the pool that are much farther from the span than is usual."""
        distances = np.concatenate(
            [
                self._distances(rows)
                for rows in np.array_split(self.pool, 1 + len(self.pool) // 2048)
            ]
        )
        self.refill(self.pool, distances + _UNUSUAL * distances.mean())

    def _distances(self, rows: np.ndarray) -> np.ndarray:
        return np.abs(
            self.kernel.diagonal(rows) - np.square(self.features(rows)).sum(axis=1)
        )

    def matrix(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self.kernel.between(
            self.kernel.lift(left), self.kernel.lift(right, right=True)
        )

    def features(self, rows: np.ndarray) -> np.ndarray:
        return (
            self.matrix(rows, self.rows) @ self.whitening
            if len(self.rows)
            else np.empty((len(rows), 0))
        )

    def grow(self, total: int) -> bool:
        """Draw rows in proportion to their distance from the span, up to `total`. False if none is left outside."""
        from scipy.linalg.lapack import dpstrf, dtrtri

        while (room := min(total - len(self.rows), 512)) > 0:
            turns = self.generator.exponential(size=len(self.pool)) / self.needs
            offered = self.pool[np.argsort(turns)[: 2 * room + 200]]
            features, diagonal = self.features(offered), self.kernel.diagonal(offered)
            distances = diagonal - np.vecdot(features, features)
            outside = np.flatnonzero(
                distances > _PIVOT_FLOOR * np.maximum(diagonal, np.median(diagonal))
            )
            if not len(outside):
                return False
            # By the distance and not its square, which would spend landmarks on outliers that carry little variance.
            waits = self.generator.exponential(size=len(outside)) / np.sqrt(
                distances[outside]
            )
            drawn = outside[np.argsort(waits)[:room]]
            lengths = np.sqrt(diagonal[drawn])
            rest = (
                self.matrix(offered[drawn], offered[drawn])
                - features[drawn] @ features[drawn].T
            )
            upper, order, rank, _ = dpstrf(
                rest / lengths / lengths[:, None], tol=_PIVOT_FLOOR / 2
            )
            if not rank:
                return False
            order = order[:rank] - 1
            inverse = np.triu(dtrtri(upper[:rank, :rank])[0]) / lengths[order, None]
            above = -(self.whitening @ features[drawn[order]].T) @ inverse
            self.whitening = np.block(
                [[self.whitening, above], [np.zeros((rank, len(self.rows))), inverse]]
            )
            self.rows = np.concatenate([self.rows, offered[drawn[order]]])
        return True

    def allows_single(self, tol: float) -> bool:
        """Whether kernel values in single precision, magnified by the whitening, stay well within the tolerance."""
        if not self.kernel.allows_single or len(self.rows) < _SINGLE_LANDMARKS:
            return False
        noise = epsilon(np.float32) * reach(self.kernel.lift(self.rows))
        return noise * float(self.whitening.diagonal().max()) < 3 * tol

    def covariance_times(
        self, source: Source, block: np.ndarray, single: bool
    ) -> np.ndarray:
        """The centred features' scatter matrix times a block, in one pass."""
        kernel, centres, coefficients = (
            self.kernel,
            self.kernel.lift(self.rows, right=True),
            self.whitening @ block,
        )
        centres = centres.astype(np.float32) if single else centres
        compiled = is_long_job(20 * (source.length or 0) * len(centres))

        def sums(chunk: Chunk) -> np.ndarray:
            return _products(kernel, chunk, centres, coefficients, compiled)

        total = source.reduce(
            sums,
            operator.add,
            chunk_bytes=4096 * source.item_shape[0] * source.dtype.itemsize,
        )
        means = total[:, -1] / (
            source.length if source.weights is None else source.weights.sum()
        )
        return self.whitening.T @ (
            total[:, :-1] - np.outer(means, total[:, -1] @ coefficients)
        )

    def survey(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """In one pass, the centred features' scatter matrix and every row's squared distance from the span."""
        kernel, whitening, centres = (
            self.kernel,
            self.whitening,
            self.kernel.lift(self.rows, right=True),
        )
        compiled = is_long_job((source.length or 0) * len(centres))

        def sums(chunk: Chunk) -> tuple[RowScatter, list[np.ndarray]]:
            lifted = kernel.lift(chunk.values)
            features = kernel.between(lifted, like(centres, lifted), compiled) @ like(
                whitening, lifted
            )
            distances = kernel.diagonal(chunk.values) - namespace(
                features
            ).linalg.vecdot(features, features)
            features -= (mean := features.mean(0))
            scatter = RowScatter(
                len(lifted),
                len(lifted),
                to_numpy(mean),
                to_numpy(features.mT @ features),
            )
            return scatter, [to_numpy(distances)]

        rows = max(512, _SURVEY_VALUES // len(centres))
        scatter, distances = source.reduce(
            sums,
            lambda first, second: (first[0].merged(second[0]), first[1] + second[1]),
            chunk_bytes=rows * source.item_shape[0] * source.dtype.itemsize,
        )
        return scatter.scatter, np.abs(np.concatenate(distances))

    def coordinates(self, rows: np.ndarray, block: np.ndarray) -> np.ndarray:
        """The rows' features, transposed, times a block."""
        sums = Expansion(self.kernel, rows, block, np.zeros(block.shape[1]))
        return self.whitening.T @ to_numpy(sums(as_source(self.rows, "X", 2)))

    def eigenpairs(
        self,
        source: Source,
        count: int,
        stopping: Stopping,
        start: np.ndarray | None,
        residual: float,
    ) -> tuple[Eigenpairs, np.ndarray]:
        """To a relative `residual`, with the residuals' Gram matrix. `start` may be from fewer landmarks."""
        single, size = self.allows_single(stopping.tol), len(self.rows)
        passes: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_KEPT_PASSES)

        def times(block: np.ndarray) -> np.ndarray:
            product = self.covariance_times(source, block, single)
            passes.append((block.copy(), product.copy()))
            return product

        pairs = top_eigenpairs(
            times, size, min(count, size), tol=residual, max_iter=stopping.max_iter, random_state=self.generator,
            start=None if start is None else padded(start, size), warn=False, pooled=True,
        )  # fmt: skip
        if (
            start is None or pairs.n_iter > _KEPT_PASSES
        ):  # any Gram matrix is below its diagonal times its side
            return pairs, np.diag(len(pairs.values) * pairs.residuals**2)
        # The vectors are combinations of the blocks, so their products are known without another pass.
        blocks, products = (np.hstack(side) for side in zip(*passes, strict=True))
        residuals = (
            products @ np.linalg.lstsq(blocks, pairs.vectors)[0]
            - pairs.vectors * pairs.values
        )
        return pairs, residuals.T @ residuals

    def expansion(self, vectors: np.ndarray) -> Expansion:
        return Expansion(
            self.kernel, self.rows, self.whitening @ vectors, np.zeros(vectors.shape[1])
        )


def _products(
    kernel: Kernel, chunk: Chunk, centres: Array, coefficients: Array, compiled: bool
) -> np.ndarray:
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
        total += (
            scores if weights is None else scores * weights[at : at + step]
        ).mT @ values
    return to_numpy(double(total)).T
