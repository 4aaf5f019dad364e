"""A few rows whose kernel functions nearly span those of all (Nyström's method).

A row's features are its coordinates in an orthonormal basis of that span. The passes
here project all rows on it.
"""

import operator
from collections import deque

import numpy as np

from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.tile_passes import is_long_job
from commonsvd.kernels.arrays import Array, double, like, namespace, to_numpy
from commonsvd.kernels.pairwise import tile_side
from commonsvd.linalg.kernel_pca.functions import (
    Expansion,
    Kernel,
    largest_exponent,
    row_bytes,
)
from commonsvd.linalg.pca.moments import RowScatter
from commonsvd.linalg.products.dense import epsilon, padded
from commonsvd.linalg.svd.lanczos import Eigenpairs, top_eigenpairs
from commonsvd.linalg.svd.subspaces import Stopping

# In the pool that landmarks are drawn from, and in a sample that measures their error.
SAMPLE_ROWS = 20_000

_PIVOT_FLOOR = 1e-11  # of k(x, x): a row this near the span adds only rounding
_BATCH = 512  # landmarks that are drawn before the distances are brought up to date
_SPARE_CANDIDATES = 200  # so that even a small batch has a choice
_LEAST_PRIORITY = np.finfo(np.float64).tiny ** 0.5  # keeps quotients by it finite
# Times the mean squared distance from the span. Nearer rows are all alike worth a look.
_UNUSUAL = 10
_SINGLE_LANDMARKS = 1000  # fewer are fast enough in double precision
_SINGLE_SLACK = 3  # tolerances: the estimate of the rounding is a worst case
_KEPT_PASSES = 6  # an iteration from a sample's vectors seldom takes more
_USUAL_PASSES = 20  # over which loading the compiled exponential is repaid

# Rows at a time: enough to outweigh the calls, and few enough to hold their features.
_POOL_CHUNK_ROWS = 2048
_PASS_CHUNK_ROWS = 4096
_LEAST_TILE_ROWS = 128
_LEAST_SURVEY_ROWS = 512
_SURVEY_VALUES = 1 << 21  # enough features to outweigh merging their scatter matrices

_Survey = tuple[RowScatter, list[np.ndarray]]


def sample_rows() -> int:
    """The usual size of a sample, read at each use so that one setting serves all."""
    return SAMPLE_ROWS


class Landmarks:
    """Rows chosen from a pool by randomly pivoted Cholesky.

    `whitening` is the inverse of their Cholesky factor: it makes their kernel functions
    orthonormal.
    """

    def __init__(
        self,
        kernel: Kernel,
        pool: np.ndarray,
        generator: np.random.Generator,
        priorities: np.ndarray,
    ) -> None:
        self.kernel = kernel
        self.generator = generator
        self.rows = pool[:0]
        self.whitening = np.empty((0, 0))
        self.refill(pool, priorities)

    def refill(self, pool: np.ndarray, priorities: np.ndarray) -> None:
        """Draw further landmarks from these rows, looking first at high priorities."""
        self.pool = pool
        self.priorities = np.maximum(priorities, 0) + _LEAST_PRIORITY

    def favour_far_rows(self) -> None:
        """Look first at those rows of the pool that are unusually far from the span."""
        chunks = np.array_split(self.pool, 1 + len(self.pool) // _POOL_CHUNK_ROWS)
        distances = np.concatenate([self._distances(rows) for rows in chunks])
        self.refill(self.pool, distances + _UNUSUAL * distances.mean())

    def _distances(self, rows: np.ndarray) -> np.ndarray:
        """The rows' squared distances from the span."""
        within = np.square(self.features(rows)).sum(axis=1)
        return np.abs(self.kernel.diagonal(rows) - within)

    def matrix(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The kernel's values between two blocks of rows."""
        kernel = self.kernel
        return kernel.between(kernel.lift(left), kernel.lift(right, right=True))

    def features(self, rows: np.ndarray) -> np.ndarray:
        """The rows' coordinates in the span."""
        if not len(self.rows):
            return np.empty((len(rows), 0))
        return self.matrix(rows, self.rows) @ self.whitening

    def grow(self, total: int) -> bool:
        """Add landmarks up to `total`. False if no row is left outside the span."""
        while len(self.rows) < total:
            batch = min(total - len(self.rows), _BATCH)
            if not self._add_batch(batch):
                return False
        return True

    def _draw(self, weights: np.ndarray, count: int) -> np.ndarray:
        """Positions drawn without replacement, in proportion to their weights."""
        waits = self.generator.exponential(size=len(weights)) / weights
        return np.argsort(waits)[:count]

    def _add_batch(self, count: int) -> bool:
        """Draw up to `count` rows by their distance from the span. False if none is."""
        offered = self._draw(self.priorities, 2 * count + _SPARE_CANDIDATES)
        candidates = self.pool[offered]
        features = self.features(candidates)
        diagonal = self.kernel.diagonal(candidates)
        distances = diagonal - np.vecdot(features, features)
        floor = _PIVOT_FLOOR * np.maximum(diagonal, np.median(diagonal))
        outside = np.flatnonzero(distances > floor)
        if not len(outside):
            return False
        # By the distance and not its square, which would spend landmarks on outliers
        # that carry little variance.
        chosen = outside[self._draw(np.sqrt(distances[outside]), count)]
        lengths = np.sqrt(diagonal[chosen])
        return self._extend(candidates[chosen], features[chosen], lengths)

    def _extend(
        self, rows: np.ndarray, features: np.ndarray, lengths: np.ndarray
    ) -> bool:
        """One block step of Cholesky, on those rows that are independent."""
        from scipy.linalg.lapack import dpstrf, dtrtri

        complement = self.matrix(rows, rows) - features @ features.T
        normalised = complement / lengths / lengths[:, None]
        upper, pivots, rank, _ = dpstrf(normalised, tol=_PIVOT_FLOOR / 2)
        if not rank:
            return False
        kept = pivots[:rank] - 1  # LAPACK counts from one
        inverse = np.triu(dtrtri(upper[:rank, :rank])[0]) / lengths[kept, None]
        above = -(self.whitening @ features[kept].T) @ inverse
        below = np.zeros((rank, len(self.rows)))
        self.whitening = np.block([[self.whitening, above], [below, inverse]])
        self.rows = np.concatenate([self.rows, rows[kept]])
        return True

    def allows_single(self, tol: float) -> bool:
        """Whether single precision, magnified by the whitening, stays within `tol`."""
        if not self.kernel.allows_single or len(self.rows) < _SINGLE_LANDMARKS:
            return False
        noise = epsilon(np.float32) * largest_exponent(self.kernel.lift(self.rows))
        return noise * float(self.whitening.diagonal().max()) < _SINGLE_SLACK * tol

    def covariance_times(
        self, source: Source, block: np.ndarray, single: bool
    ) -> np.ndarray:
        """The centred features' scatter matrix times a block, in one pass."""
        kernel = self.kernel  # so that a worker is not sent the whole pool
        coefficients = self.whitening @ block
        centres = kernel.lift(self.rows, right=True)
        if single:
            centres = centres.astype(np.float32)
        compiled = is_long_job(_USUAL_PASSES * (source.length or 0) * len(centres))

        def of_chunk(chunk: Chunk) -> np.ndarray:
            return _normal_product(kernel, chunk, centres, coefficients, compiled)

        chunk_bytes = _PASS_CHUNK_ROWS * row_bytes(source)
        total = source.reduce(of_chunk, operator.add, chunk_bytes=chunk_bytes)
        products = total[:, :-1]
        sums = total[:, -1]
        weight = source.length if source.weights is None else source.weights.sum()
        centred = products - np.outer(sums / weight, sums @ coefficients)
        return self.whitening.T @ centred

    def survey(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """In one pass, the features' scatter matrix and the rows' squared distances."""
        kernel = self.kernel  # so that a worker is not sent the whole pool
        whitening = self.whitening
        centres = kernel.lift(self.rows, right=True)
        compiled = is_long_job((source.length or 0) * len(centres))

        def of_chunk(chunk: Chunk) -> _Survey:
            lifted = kernel.lift(chunk.values)
            features = kernel.between(lifted, like(centres, lifted), compiled)
            features = features @ like(whitening, lifted)
            within = namespace(features).linalg.vecdot(features, features)
            distances = kernel.diagonal(chunk.values) - within
            mean = features.mean(0)
            features -= mean
            gram = to_numpy(features.mT @ features)
            scatter = RowScatter(len(lifted), len(lifted), to_numpy(mean), gram)
            return scatter, [to_numpy(distances)]

        def merge(first: _Survey, second: _Survey) -> _Survey:
            return first[0].merged(second[0]), first[1] + second[1]

        chunk_rows = max(_LEAST_SURVEY_ROWS, _SURVEY_VALUES // len(centres))
        chunk_bytes = chunk_rows * row_bytes(source)
        scatter, distances = source.reduce(of_chunk, merge, chunk_bytes=chunk_bytes)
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
        """The scatter matrix's leading pairs, and the Gram matrix of their residuals.

        They are iterated to a relative `residual`. `start` may be from fewer landmarks.
        """
        size = len(self.rows)
        single = self.allows_single(stopping.tol)
        blocks: deque[np.ndarray] = deque(maxlen=_KEPT_PASSES)
        products: deque[np.ndarray] = deque(maxlen=_KEPT_PASSES)

        def times(block: np.ndarray) -> np.ndarray:
            product = self.covariance_times(source, block, single)
            blocks.append(block.copy())
            products.append(product.copy())
            return product

        pairs = top_eigenpairs(
            times,
            size,
            min(count, size),
            tol=residual,
            max_iter=stopping.max_iter,
            random_state=self.generator,
            start=None if start is None else padded(start, size),
            warn=False,
            pooled=True,
        )
        if start is None or pairs.n_iter > _KEPT_PASSES:
            # Any Gram matrix is below its diagonal times its side.
            return pairs, np.diag(len(pairs.values) * pairs.residuals**2)
        # The vectors are combinations of the blocks, so their products are known
        # without another pass.
        combination = np.linalg.lstsq(np.hstack(blocks), pairs.vectors)[0]
        residuals = np.hstack(products) @ combination - pairs.vectors * pairs.values
        return pairs, residuals.T @ residuals

    def expansion(self, vectors: np.ndarray) -> Expansion:
        """The functions that give any row's features times `vectors`."""
        offset = np.zeros(vectors.shape[1])
        return Expansion(self.kernel, self.rows, self.whitening @ vectors, offset)


def _normal_product(
    kernel: Kernel, chunk: Chunk, centres: Array, coefficients: Array, compiled: bool
) -> np.ndarray:
    """Kᵀ W [K C, 1] for a chunk's rows, a few at a time so that K stays in cache."""
    lifted = like(kernel.lift(chunk.values), chunk.values, centres.dtype)
    centres = like(centres, lifted)
    coefficients = like(np.c_[coefficients, np.zeros(len(centres))], lifted)
    weights = None if chunk.weights is None else like(chunk.weights[:, None], lifted)
    step = max(_LEAST_TILE_ROWS, tile_side(lifted) ** 2 // len(centres))
    total: Array = 0
    for start in range(0, len(lifted), step):
        part = slice(start, start + step)
        values = kernel.between(lifted[part], centres, compiled)
        scores = values @ coefficients
        scores[:, -1] = 1
        if weights is not None:
            scores = scores * weights[part]
        total += scores.mT @ values
    return to_numpy(double(total)).T
