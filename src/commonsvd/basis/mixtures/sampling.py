"""A weighted sample of a set that does not depend on the order of the set."""

import math
from functools import partial

import numpy as np

from commonsvd.basis.model.normalization import unit
from commonsvd.basis.model.passes import fixed_direction
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import like, to_numpy

_SAMPLE_COPIES = 6  # the sample, its members' copies and their coefficients

# Where in each step a matrix is drawn. At a half, equal weights could put a draw
# exactly between two matrices, and rounding would choose.
_DRAW_OFFSET = 0.49


def _keys(probe: np.ndarray, chunk: Chunk) -> list[np.ndarray]:
    """A number for each matrix that depends on its direction alone; NaN for zeros."""
    flat = unit(chunk.values).reshape(len(chunk.values), -1)
    keys = to_numpy(like(flat, flat, np.float64) @ like(probe, flat, np.float64))
    nonzero = to_numpy((flat != 0).any(1))
    return [np.where(nonzero, np.abs(keys), np.nan)]


def draw_units(source: Source, most: int | None) -> tuple[np.ndarray, np.ndarray]:
    """At most `most` matrices scaled to unit norm, and their weights.

    The matrices are sorted along a fixed pseudo-random direction, and drawn at even
    steps of their summed weight. Zero matrices and zero weights are left out.
    """
    source.require_repeatable("A mixture")
    count = min(most or math.inf, source.length or 0)
    if count:
        matrix_bytes = math.prod(source.item_shape) * source.dtype.itemsize
        needed = _SAMPLE_COPIES * count * matrix_bytes
        require_memory(needed, "The mixture's sample", "lower max_samples")

    probe = fixed_direction(source)
    keys = np.concatenate(source.reduce(partial(_keys, probe), list.__add__))
    if source.weights is None:
        weights = np.ones(len(keys))
    else:
        weights = source.weights / source.weights.max()
    (order,) = np.nonzero((weights > 0) & ~np.isnan(keys))
    order = order[np.argsort(keys[order], kind="stable")]
    weights = weights[order]
    if not len(order):
        return np.empty((0, *source.item_shape)), weights

    if most is not None and len(order) > most:
        reached = np.cumsum(weights)
        marks = (np.arange(most) + _DRAW_OFFSET) / most * reached[-1]
        drawn, counts = np.unique(np.searchsorted(reached, marks), return_counts=True)
        order = order[drawn]
        weights = counts.astype(np.float64)

    chosen = np.sort(order)
    units = unit(source.take(chosen, check=False))
    return units[np.searchsorted(chosen, order)], weights
