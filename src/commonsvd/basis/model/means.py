"""Weighted means that merge, and stay exact under a large offset."""

import math
from dataclasses import dataclass

import numpy as np

from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.kernels.arrays import Array, double, like, to_numpy
from commonsvd.linalg.pca.weighted_means import joined_mean, weight_and_mean

_SINGLE_TERMS = 1 << 14  # the most in one float32 sum, whose rounding grows with them


@dataclass(frozen=True)
class Mean:
    """The mean of some matrices. Their weight is a logarithm, as w^q may overflow."""

    value: np.ndarray
    log_weight: float  # base 2; −∞ for no weight at all

    def __add__(self, other: "Mean") -> "Mean":
        if other.log_weight > self.log_weight:
            return other + self
        if other.log_weight == -math.inf:
            return self
        total = float(np.logaddexp2(self.log_weight, other.log_weight))
        share = 2 ** (other.log_weight - total)
        return Mean(joined_mean(self.value, other.value, share), total)


def log_weights(chunk: Chunk, q: float = 1.0) -> np.ndarray | None:
    """log₂ of w^q."""
    if chunk.weights is None:
        return None
    with np.errstate(divide="ignore"):
        return q * np.log2(chunk.weights)


def centred(A: Array, logs: np.ndarray | None) -> tuple[Mean, Array]:
    """The mean of a chunk under the weights 2^logs, and the chunk without it."""
    if logs is None:
        logs = np.zeros(len(A))
    heaviest = int(logs.argmax())
    top = float(logs[heaviest])
    if top == -math.inf:
        return Mean(np.zeros(A.shape[1:]), top), A

    # This is exact for values close together, so a constant set gives zeros.
    rest = A - A[heaviest]
    total, shift = weight_and_mean(rest, np.exp2(logs - top))
    rest -= shift
    value = double(to_numpy(A[heaviest])) + to_numpy(shift)
    return Mean(value, top + math.log2(total)), rest


def weighted_mean(source: Source) -> np.ndarray:
    """In float64, because what is left of the matrices may be far smaller than it."""
    from commonsvd.linalg.pca.moments import source_mean

    if source.dtype.kind == "c":
        return source.widened().reduce(_exact_chunk_mean, Mean.__add__).value
    if source.weights is not None:
        source = source.weighted(source.weights / source.weights.max())
    return source_mean(source.widened()).mean.reshape(source.item_shape)


def _exact_chunk_mean(chunk: Chunk) -> Mean:
    mean, _ = centred(chunk.values, log_weights(chunk))
    return mean


def plain_mean(source: Source) -> np.ndarray:
    """`weighted_mean` in one read, for a mean that is not going to be subtracted."""
    if source.is_single:
        matrix_bytes = source.dtype.itemsize * math.prod(source.item_shape)
        chunk_bytes = min(CHUNK_BYTES, _SINGLE_TERMS * matrix_bytes)
    elif source.copies:
        chunk_bytes = CHUNK_BYTES
    else:
        chunk_bytes = 4 * CHUNK_BYTES  # nothing is held, so the cache does not matter
    mean = source.reduce(
        _plain_chunk_mean, Mean.__add__, chunk_bytes=chunk_bytes, check=False
    )
    return mean.value


def _plain_chunk_mean(chunk: Chunk) -> Mean:
    top = 1.0
    weights = np.ones(len(chunk.values))
    if chunk.weights is not None:
        top = chunk.weights.max() or 1.0
        weights = chunk.weights / top
    with np.errstate(all="ignore"):
        total, mean = weight_and_mean(chunk.values, weights)
        value = to_numpy(mean)
        # The mean shows a value that is not finite, unless that has no weight.
        if not np.isfinite(value).all() or not weights.all():
            chunk.require_finite()
        return Mean(double(value), float(np.log2(top) + np.log2(total)))


def minus(A: Array, matrix: np.ndarray) -> Array:
    """A − matrix in A's precision.

    The float64 matrix may be far larger than the result, so what rounding it to A's
    precision leaves out is subtracted too.
    """
    high = like(matrix, A)
    low = matrix - to_numpy(high)
    result = A - high
    if low.any():
        result -= like(low, A)
    return result
