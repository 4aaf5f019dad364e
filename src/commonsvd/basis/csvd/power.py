"""Choosing the power p of the common SVD by an objective."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from commonsvd.basis.model.basis import Basis
from commonsvd.basis.model.passes import products_compiled
from commonsvd.basis.model.preparation import Preparation
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.kernels.arrays import like, to_numpy
from commonsvd.kernels.products import two_sided
from commonsvd.kernels.scaling import balance

POWERS = (1.0, 0.5, 2.0, 4.0, 0.25, 8.0)  # the first of equals wins


def _log_quartics(
    preparation: Preparation, bases: list[Any], compiled: bool, chunk: Chunk
) -> np.ndarray:
    """log₂ Σ w c⁴ in each pair of bases: a logarithm, so that any units will do."""
    A, exponents = balance(preparation(chunk))
    with np.errstate(divide="ignore"):
        logs = 4 * to_numpy(exponents) + (
            0 if chunk.weights is None else np.log2(chunk.weights)
        )
        if (top := logs.max()) == -math.inf:
            return np.full(len(bases), top)
        weights, sums = like(np.exp2(logs - top), A), []
        for U, V in bases:
            squares = two_sided(U, A, V, compiled=compiled).reshape(len(A), -1) ** 2
            sums.append(float(weights @ (squares * squares).sum(1)))
        return top + np.log2(sums)


def choose_power(source: Source, fit: Callable[[float], Basis]) -> Basis:
    """The basis, among those that `fit` gives for a few powers, with the largest Σ w c⁴: the paper's own score."""
    source.require_repeatable('p="auto"')
    bases = [fit(power) for power in POWERS]
    vectors = [(to_numpy(basis.U), to_numpy(basis.V)) for basis in bases]
    work = partial(
        _log_quartics,
        Preparation(bases[0].mean, bases[0].whitening),
        vectors,
        products_compiled(source),
    )
    scores = source.reduce(
        work, lambda a, b: np.logaddexp2(a, b), chunk_bytes=CHUNK_BYTES // 8
    )
    return bases[
        int(np.argmax(scores >= scores.max() - np.finfo(source.dtype).eps ** (2 / 3)))
    ]
