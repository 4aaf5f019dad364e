"""Choosing the power p of the common SVD by an objective."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.energies import unit_vectors
from commonsvd.basis.model.passes import products_compiled
from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.structured import stays_structured
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.engine.sources.structured.base import StructuredSource
from commonsvd.kernels.arrays import double, like, numpy_dtype, real_dtype, to_numpy
from commonsvd.kernels.products import squared_norms, squared_sizes, two_sided
from commonsvd.kernels.scaling import balance

POWERS = (1.0, 0.5, 2.0, 4.0, 0.25, 8.0)  # the first of equals wins


def _log_quartics(
    preparation: Preparation, bases: list[Any], compiled: bool, chunk: Chunk
) -> np.ndarray:
    """log₂ Σ w c⁴ in each pair of bases: a logarithm, so that any units will do."""
    A, exponents = balance(preparation(chunk))
    with np.errstate(divide="ignore"):
        logs = 4 * to_numpy(exponents)
        if chunk.weights is not None:
            logs = logs + np.log2(chunk.weights)
        top = logs.max()
        if top == -math.inf:
            return np.full(len(bases), top)

        weights = like(np.exp2(logs - top), A, real_dtype(numpy_dtype(A)))
        sums = []
        for U, V in bases:
            C = two_sided(U, A, V, compiled=compiled)
            squares = squared_sizes(C.reshape(len(A), -1))
            sums.append(float(weights @ (squares * squares).sum(1)))
        return top + np.log2(sums)


def _structured_score(source: StructuredSource, U: Any, V: Any) -> float:
    """As `_log_quartics`, for a whole set and one pair of bases."""
    sums = np.empty(len(source.exponents))
    for places, coefficients in source.coefficients(U, V):
        sums[places] = squared_norms(squared_sizes(double(coefficients)))
    with np.errstate(divide="ignore"):
        logs = np.log2(sums) + 4 * source.exponents
        if source.weights is not None:
            logs += np.log2(source.weights)
    return float(np.logaddexp2.reduce(logs))


def _add_logarithms(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.logaddexp2(first, second)


def choose_power(source: Source, fit: Callable[[float], Basis]) -> Basis:
    """Of the bases that `fit` gives for a few powers, that with the largest Σ w c⁴.

    That is the paper's own score.
    """
    source.require_repeatable('p="auto"')
    bases = [fit(power) for power in POWERS]
    vectors = [unit_vectors(basis) for basis in bases]
    if stays_structured(source, bases[0]):
        scores = np.array([_structured_score(source, *pair) for pair in vectors])
    else:
        preparation = Preparation(bases[0].mean, bases[0].whitening)
        work = partial(_log_quartics, preparation, vectors, products_compiled(source))
        # Each chunk is transformed once for each power, so it should stay in the cache.
        scores = source.reduce(work, _add_logarithms, chunk_bytes=CHUNK_BYTES // 8)

    # Scores that agree in two thirds of their digits are equals.
    rounding = np.finfo(source.dtype).eps ** (2 / 3)
    is_best = scores >= scores.max() - rounding
    return bases[int(np.argmax(is_best))]
