"""A weighted sample of a set that does not depend on the order of the set."""

import math
from functools import partial

import numpy as np

from commonsvd.basis.model.normalization import unit
from commonsvd.basis.model.passes import fixed_direction
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import like, to_numpy


def _keys(probe: np.ndarray, chunk: Chunk) -> list[np.ndarray]:
    """A number for each matrix that depends on its direction alone; NaN for a zero matrix."""
    flat = unit(chunk.values).reshape(len(chunk.values), -1)
    keys = to_numpy(like(flat, flat, np.float64) @ like(probe, flat, np.float64))
    return [np.where(to_numpy((flat != 0).any(1)), np.abs(keys), np.nan)]


def _take(chosen: np.ndarray, chunk: Chunk) -> list[np.ndarray]:
    first, last = np.searchsorted(
        chosen, [chunk.start, chunk.start + len(chunk.values)]
    )
    if first == last:
        return []
    return [
        to_numpy(
            unit(
                chunk.values[
                    like(chosen[first:last] - chunk.start, chunk.values, np.int64)
                ]
            )
        )
    ]


def draw_units(source: Source, most: int | None) -> tuple[np.ndarray, np.ndarray]:
    """At most `most` matrices scaled to unit norm, and their weights. Zero matrices and zero weights are left out.

    The matrices are sorted along a fixed pseudo-random direction, and drawn at even steps of their summed weight.
    """
    source.require_repeatable("A mixture")
    size = math.prod(source.item_shape)
    if count := min(most or math.inf, source.length or 0):
        require_memory(
            6 * count * size * source.dtype.itemsize,
            "The mixture's sample",
            "lower max_samples",
        )
    probe = fixed_direction(source)
    keys = np.concatenate(source.reduce(partial(_keys, probe), list.__add__))
    weights = (
        np.ones(len(keys))
        if source.weights is None
        else source.weights / source.weights.max()
    )
    (order,) = np.nonzero((weights > 0) & ~np.isnan(keys))
    order = order[np.argsort(keys[order], kind="stable")]
    weights = weights[order]
    if not len(order):
        return np.empty((0, *source.item_shape)), weights
    if most is not None and len(order) > most:
        reached = np.cumsum(weights)
        drawn, counts = np.unique(
            np.searchsorted(reached, (np.arange(most) + 0.49) / most * reached[-1]),
            return_counts=True,
        )
        order, weights = order[drawn], counts.astype(np.float64)
    chosen = np.sort(order)
    A = np.concatenate(source.reduce(partial(_take, chosen), list.__add__, check=False))
    return A[np.searchsorted(chosen, order)], weights
