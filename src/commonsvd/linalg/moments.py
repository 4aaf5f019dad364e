"""The mean and spread of rows, in summaries that merge without losing digits to a large mean."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.source import Chunk, Source
from commonsvd.kernels.arrays import Array, like, namespace, to_numpy
from commonsvd.kernels.products import gram
from commonsvd.linalg.dense import compressed, double
from commonsvd.linalg.streamed import flat_rows

_NEAR_ZERO = 10  # a mean whose square is within this many variances costs a digit at most, and is not subtracted
_CHUNK_BYTES, _CHUNK_ROWS = 8 << 20, 1 << 15
_COMPILED_WIDTH = 200


@dataclass
class Mean:
    count: int
    weight: float
    mean: np.ndarray

    def _joined(self, other: "Mean") -> tuple[int, float, np.ndarray, np.ndarray]:
        """The joint count, weight and mean, and the row that the gap between the means adds to the spread."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        mean = other.mean if share == 1 else self.mean + share * gap
        return self.count + other.count, weight, mean, math.sqrt(self.weight * share) * gap


@dataclass
class Scatter(Mean):
    """With the sum of the centred rows' outer products. It is quick, but squares the singular values."""

    scatter: Array

    def merged(self, other: "Scatter") -> "Scatter":
        with np.errstate(all="ignore"):
            count, weight, mean, gap = self._joined(other)
            gap = like(gap, self.scatter)
            return Scatter(count, weight, mean, self.scatter + other.scatter + gap[:, None] * gap)


@dataclass
class Spread(Mean):
    """With blocks of rows that together have the centred rows' singular values and axes. Nothing is squared."""

    blocks: list[Array]

    def merged(self, other: "Spread") -> "Spread":
        count, weight, mean, gap = self._joined(other)
        model = self.blocks[0]
        joint = Spread(count, weight, mean, [*self.blocks, *other.blocks, like(gap[None], model, np.float64)])
        if sum(map(len, joint.blocks)) > 4 * len(mean) + 64:
            joint.blocks = [compressed(joint.rows())]
        elif len(joint.blocks) > 256:
            joint.blocks = [joint.rows()]
        return joint

    def rows(self) -> Array:
        first, *rest = self.blocks
        return namespace(first).concat([like(block, first, np.float64) for block in self.blocks]) if rest else first


def _anchored(rows: Array, weights: np.ndarray | None) -> tuple[np.ndarray, Array, Mean]:
    """The weights, a copy of the rows less the heaviest, and their mean. A constant column becomes exactly zero."""
    weights = np.ones(len(rows)) if weights is None else weights
    anchor, weight = rows[int(weights.argmax())], float(weights.sum())
    moved = rows - anchor
    offset = like(weights / (weight or 1), rows) @ moved
    return weights, moved, Mean(len(rows), weight, to_numpy(double(offset)))


def spread_of(rows: Array, weights: np.ndarray | None = None) -> Spread:
    """The spread of rows in one row fewer: a reflection turns the row that centring makes redundant into zeros."""
    given, (weights, moved, offset) = weights, _anchored(rows, weights)
    heaviest = int(weights.argmax())
    root = math.sqrt(weights[heaviest])
    moved -= like(offset.mean * (1 - root / (math.sqrt(offset.weight) + root or 1)), rows)
    if given is not None:
        moved *= like(np.sqrt(weights)[:, None], rows)
        moved[heaviest] = moved[0]
    return Spread(len(rows), offset.weight, to_numpy(double(rows[heaviest])) + offset.mean, [moved[1:]])


def _chunk_spread(chunk: Chunk) -> Spread:
    spread = spread_of(double(flat_rows(chunk)), chunk.weights)
    if spread.count > 2 * len(spread.mean):
        spread.blocks = [compressed(spread.blocks[0])]
    return spread


def _chunk_mean(chunk: Chunk) -> Mean:
    weights, _, offset = _anchored(rows := flat_rows(chunk), chunk.weights)
    return Mean(offset.count, offset.weight, to_numpy(double(rows[int(weights.argmax())])) + offset.mean)


def _chunk_scatter(chunk: Chunk, compiled: bool) -> Scatter:
    rows = flat_rows(chunk)
    with np.errstate(all="ignore"):
        if chunk.weights is not None or len(rows) < 256:
            spread = spread_of(rows, chunk.weights)
            weight, mean, scatter = spread.weight, spread.mean, double(spread.blocks[0].mT @ spread.blocks[0])
        else:
            weight, (mean, scatter) = len(rows), _plain_scatter(rows, compiled)
        if not math.isfinite(scatter.diagonal().sum()) or not np.isfinite(mean).all():
            chunk.require_finite()
    return Scatter(len(rows), weight, mean, scatter)


def _plain_scatter(rows: Array, compiled: bool) -> tuple[np.ndarray, Array]:
    """A few rows tell roughly where the mean is, and whether it is far enough from zero to matter."""
    sample = to_numpy(rows[:: len(rows) // 32])
    centre = sample[0] + (sample - sample[0]).mean(axis=0)
    if compiled and rows.flags.c_contiguous:
        from commonsvd.kernels.row_scatter import shifted_products

        sums, products = shifted_products(rows, centre)
    else:
        if np.all(centre**2 <= _NEAR_ZERO * np.square(sample - centre).mean(axis=0)):
            centre = np.zeros_like(centre)
        else:
            rows = rows - like(centre, rows)
        sums, products = double(like(np.ones(len(rows)), rows) @ rows), like(gram(rows), rows, np.float64)
    return centre + to_numpy(sums) / len(rows), products - sums[:, None] * (sums / len(rows))


def _chunk_bytes(source: Source) -> int:
    """Enough rows that their products outweigh merging the sums, and not so many that the sums lose digits."""
    width = math.prod(source.item_shape)
    row_bytes = width * source.dtype.itemsize
    return max(min(_CHUNK_BYTES, _CHUNK_ROWS * row_bytes), min(3 * width * row_bytes, 64 << 20))


def source_mean(source: Source) -> Mean:
    return source.reduce(_chunk_mean, lambda a, b: Mean(*a._joined(b)[:3]))


def source_scatter(source: Source) -> Scatter:
    narrow = math.prod(source.item_shape) <= _COMPILED_WIDTH and not source.on_device
    compiled = narrow and worth_compiling(min(source.size, 1e9) * 1e-9)
    return source.in_any_layout().reduce(
        partial(_chunk_scatter, compiled=compiled), Scatter.merged, chunk_bytes=_chunk_bytes(source), check=False
    )


def source_spread(source: Source) -> Spread:
    return source.reduce(_chunk_spread, Spread.merged, chunk_bytes=_chunk_bytes(source))
