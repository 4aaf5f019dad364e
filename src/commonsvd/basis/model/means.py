"""Weighted means that merge, and stay exact under a large offset."""

import math
from copy import copy
from dataclasses import dataclass

import numpy as np

from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.kernels.arrays import Array, like, to_numpy

_SINGLE_TERMS = 1 << 14


@dataclass(frozen=True)
class Mean:
    value: np.ndarray
    log_weight: float  # base 2; −∞ for no weight at all

    def __add__(self, other: "Mean") -> "Mean":
        if other.log_weight > self.log_weight:
            return other + self
        if other.log_weight == -math.inf:
            return self
        total = float(np.logaddexp2(self.log_weight, other.log_weight))
        return Mean(
            self.value + 2 ** (other.log_weight - total) * (other.value - self.value),
            total,
        )


def log_weights(chunk: Chunk, q: float = 1.0) -> np.ndarray | None:
    """log₂ of w^q."""
    with np.errstate(divide="ignore"):
        return None if chunk.weights is None else q * np.log2(chunk.weights)


def centred(A: Array, logs: np.ndarray | None) -> tuple[Mean, Array]:
    """The weighted mean of a chunk, and the chunk without it."""
    first, top = (0, 0.0) if logs is None else (int(logs.argmax()), float(logs.max()))
    if top == -math.inf:
        return Mean(np.zeros(A.shape[1:]), top), A
    weights = np.ones(len(A)) if logs is None else np.exp2(logs - top)
    total = float(weights.sum())
    rest = (
        A - A[first]
    )  # exact for values close together, so a constant set gives zeros
    shift = (like(weights / total, A) @ rest.reshape(len(A), -1)).reshape(A.shape[1:])
    rest -= shift
    return Mean(
        to_numpy(A[first]).astype(np.float64) + to_numpy(shift), top + math.log2(total)
    ), rest


def in_double(source: Source) -> Source:
    """The same data, read as float64."""
    if source.dtype == np.float64:
        return source
    wide = copy(source)
    wide.dtype, wide.copies = np.dtype(np.float64), True
    return wide


def weighted_mean(source: Source) -> np.ndarray:
    """In float64, because what is left of the matrices may be far smaller than it."""
    from commonsvd.linalg.pca.moments import source_mean

    relative = (
        source
        if source.weights is None
        else source.weighted(source.weights / source.weights.max())
    )
    return source_mean(in_double(relative)).mean.reshape(source.item_shape)


def plain_mean(source: Source) -> np.ndarray:
    """`weighted_mean` in one read, for a mean that is not going to be subtracted."""

    def of_chunk(chunk: Chunk) -> Mean:
        A, shares, top = (
            chunk.values,
            chunk.weights,
            1.0 if chunk.weights is None else chunk.weights.max() or 1.0,
        )
        shares = np.ones(len(A)) if shares is None else shares / top
        with np.errstate(all="ignore"):
            value = to_numpy(
                like(shares / (shares.sum() or 1), A) @ A.reshape(len(A), -1)
            ).astype(np.float64)
            if not np.isfinite(value).all() or not shares.all():
                chunk.require_finite()
            return Mean(
                value.reshape(A.shape[1:]), float(np.log2(top) + np.log2(shares.sum()))
            )

    chunk_bytes = CHUNK_BYTES * (1 if source.copies else 4)
    if source.dtype != np.float64:  # its sums must stay short
        chunk_bytes = min(CHUNK_BYTES, _SINGLE_TERMS * 4 * math.prod(source.item_shape))
    return source.reduce(
        of_chunk, Mean.__add__, chunk_bytes=chunk_bytes, check=False
    ).value


def minus(A: Array, matrix: np.ndarray) -> Array:
    """A − matrix in A's precision, without first rounding a float64 matrix that may be far larger than the result."""
    high = like(matrix, A)
    result = A - high
    if (low := matrix - to_numpy(high)).any():
        result -= like(low, A)
    return result
