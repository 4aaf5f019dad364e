"""The mean and the whole covariance of a narrow table with gaps.

Each step fills the gaps with their expected values, and adds their uncertainty to the
scatter of the filled rows. Without that, the variances would come out too small and
the correlations too large.
"""

import operator
from functools import partial

import numpy as np

from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.linalg.pca.gaps.conditioning import FullGaussian
from commonsvd.linalg.pca.gaps.filling import CONDITIONING_SAVING, Filler
from commonsvd.linalg.pca.gaps.fixed_point import fixed_point
from commonsvd.linalg.pca.moments import Spread
from commonsvd.linalg.svd.stopping import Stopping

# Rows and their products with the precision stay in the cache.
_CHUNK_BYTES = 512 << 10

# The rounding of a step, when the columns are exactly related.
_LEAST_TOL = 1e-7

# A variance further below zero comes from extrapolating too far.
_ROUNDING = 1e-10

_USUAL_PASSES = 20


def expected_spread(
    source: Source, start: Filler, count: int, weight: float, stopping: Stopping
) -> tuple[Spread, int]:
    """The spread that the complete rows are expected to have, and the passes taken.

    In the units of `start`, the known cells have mean zero and deviation one or zero.
    """
    width = len(start.mean)
    compiled = worth_compiling(count * width * _USUAL_PASSES * CONDITIONING_SAVING)

    def step(point: np.ndarray) -> np.ndarray | None:
        mean, covariance = _unpacked(point, width)
        if np.linalg.eigvalsh(covariance)[0] < -_ROUNDING:
            return None
        model = FullGaussian.of(covariance, weight)
        sums = partial(_chunk_sums, start, mean, model, compiled)
        moments = source.reduce(
            sums, operator.add, chunk_bytes=_CHUNK_BYTES, check=False
        )
        offset, products = _unpacked(moments / weight, width)
        values, vectors = np.linalg.eigh(products - np.outer(offset, offset))
        return np.append(mean + offset, vectors * values.clip(0) @ vectors.T)

    tol = max(stopping.tol, _LEAST_TOL) * width**0.5
    first = np.append(np.zeros(width), np.eye(width))
    last, passes = fixed_point(step, first, lambda _: tol, stopping.max_iter)

    mean, covariance = _unpacked(last, width)
    values, vectors = np.linalg.eigh(covariance)
    rows = np.sqrt(weight * values.clip(0))[:, None] * vectors.T
    return Spread(count, weight, mean, [rows]), passes


def _unpacked(point: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    return point[:width], point[width:].reshape(width, width)


def _chunk_sums(
    start: Filler, mean: np.ndarray, model: FullGaussian, compiled: bool, chunk: Chunk
) -> np.ndarray:
    """The expected sums of the rows less `mean`, and of their outer products."""
    rows = start.standard(chunk)
    rows -= mean
    products = model.fill(rows, chunk.weights, compiled)
    if chunk.weights is None:
        return np.append(np.ones(len(rows)) @ rows, products + rows.T @ rows)
    weighted = rows.T * chunk.weights
    return np.append(chunk.weights @ rows, products + weighted @ rows)
