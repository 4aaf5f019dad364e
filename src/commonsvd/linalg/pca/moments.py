"""The mean and spread of rows, in summaries that merge without losing digits to a large mean."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import COMPILED_SCATTER_WIDTH, SCATTER_SAVING
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    namespace,
    numpy_dtype,
    to_numpy,
)
from commonsvd.kernels.products import gram
from commonsvd.linalg.products.dense import compressed, double
from commonsvd.linalg.products.streamed_operator import flat_rows

_NEAR_ZERO = 10  # a mean whose square is within this many variances costs a digit at most, and is not subtracted
_CHUNK_BYTES, _CHUNK_ROWS = 8 << 20, 1 << 15
_SAMPLE = 9  # rows from which the smallest is chosen as the anchor, and the usual size of a row is judged
_SUMMED_ROWS = 256  # in single precision, before the sum goes on in double


@dataclass
class RowMean:
    count: int
    weight: float
    mean: np.ndarray
    usual_size: float = field(
        default=math.inf, kw_only=True
    )  # of a row's largest entry; outliers hardly move it

    def _usual_size_with(self, other: "RowMean") -> float:
        """The geometric mean."""
        sizes = self.usual_size, other.usual_size
        if math.inf in sizes:
            return min(sizes)
        share = other.count / (self.count + other.count)
        return sizes[0] ** (1 - share) * sizes[1] ** share

    def merged(self, other: Any) -> "RowMean":
        return RowMean(
            *self._joined(other)[:3], usual_size=self._usual_size_with(other)
        )

    def _joined(self, other: "RowMean") -> tuple[int, float, np.ndarray, np.ndarray]:
        """The joint count, weight and mean, and the row that the gap between the means adds to the spread."""
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight if weight else 0.0
        mean = other.mean if share == 1 else self.mean + share * gap
        return (
            self.count + other.count,
            weight,
            mean,
            math.sqrt(self.weight * share) * gap,
        )


@dataclass
class RowScatter(RowMean):
    """With the sum of the centred rows' outer products. It is quick, but squares the singular values."""

    scatter: Array

    def merged(self, other: "RowScatter") -> "RowScatter":
        with np.errstate(all="ignore"):
            count, weight, mean, gap = self._joined(other)
            gap = like(gap, self.scatter)
            return RowScatter(
                count, weight, mean, self.scatter + other.scatter + gap[:, None] * gap
            )


@dataclass
class Spread(RowMean):
    """With blocks of rows that together have the centred rows' singular values and axes. Nothing is squared."""

    blocks: list[Array]

    def merged(self, other: "Spread") -> "Spread":
        count, weight, mean, gap = self._joined(other)
        model = self.blocks[0]
        joint = Spread(
            count,
            weight,
            mean,
            [*self.blocks, *other.blocks, like(gap[None], model, np.float64)],
        )
        joint.usual_size = self._usual_size_with(other)
        if sum(map(len, joint.blocks)) > 4 * len(mean) + 64:
            joint.blocks = [compressed(joint.rows())]
        elif len(joint.blocks) > 256:
            joint.blocks = [joint.rows()]
        return joint

    def rows(self) -> Array:
        first, *rest = self.blocks
        return (
            namespace(first).concat(
                [like(block, first, np.float64) for block in self.blocks]
            )
            if rest
            else first
        )


def usual_size(sizes: np.ndarray) -> float:
    """The median of those that are not zero; infinite if there are none to tell."""
    sizes = np.sort(sizes[sizes > 0])
    return float(sizes[len(sizes) // 2]) if len(sizes) else math.inf


def _anchor(rows: Array, weights: np.ndarray | None) -> tuple[int, float]:
    """The row from which the others are measured, and a row's usual size. An outlier would round them all away."""
    heavy = (
        np.arange(len(rows))
        if weights is None
        else np.flatnonzero(weights >= weights.max() / 2)
    )
    chosen = heavy[:: -(-len(heavy) // _SAMPLE)]
    sizes = np.abs(to_numpy(rows[chosen.tolist()])).max(axis=1)
    return int(chosen[np.argmin(sizes)]), usual_size(sizes)


def _weighted_sum(weights: np.ndarray, rows: Array) -> Array:
    """In double precision. In single, the roundings of a long run of equal terms would add up."""
    weights = like(weights, rows)
    whole = len(rows) - len(rows) % _SUMMED_ROWS
    if not whole or is_tensor(rows) or rows.dtype != np.float32:
        return double(weights @ rows)
    runs = weights[:whole].reshape(-1, 1, _SUMMED_ROWS) @ rows[:whole].reshape(
        -1, _SUMMED_ROWS, rows.shape[1]
    )
    return runs.sum(axis=(0, 1), dtype=np.float64) + weights[whole:] @ rows[whole:]


def _anchored(rows: Array, weights: np.ndarray | None) -> tuple[int, Array, RowMean]:
    """An anchor row's position, a copy of the rows less it, and their mean. A constant column becomes exactly zero."""
    anchor, size = _anchor(rows, weights)
    weights = np.ones(len(rows)) if weights is None else weights
    moved, weight = rows - rows[anchor], float(weights.sum())
    offset = _weighted_sum(weights / (weight or 1), moved)
    return anchor, moved, RowMean(len(rows), weight, to_numpy(offset), usual_size=size)


def spread_of(rows: Array, weights: np.ndarray | None = None) -> Spread:
    """The spread of rows in one row fewer: a reflection turns the row that centring makes redundant into zeros."""
    anchor, moved, offset = _anchored(rows, weights)
    root = 1.0 if weights is None else math.sqrt(weights[anchor])
    left_in = offset.mean
    if len(rows) > rows.shape[1] and numpy_dtype(rows) == np.float64:
        # The rounding of so long a sum would pass for a component. What it has left is small, and sums exactly enough.
        moved -= like(offset.mean, rows)
        shares = (np.ones(len(rows)) if weights is None else weights) / (
            offset.weight or 1
        )
        left_in = to_numpy(_weighted_sum(shares, moved))
        offset.mean = offset.mean + left_in
    moved -= like(
        left_in - offset.mean * root / (math.sqrt(offset.weight) + root or 1), rows
    )
    if weights is not None:
        moved *= like(np.sqrt(weights)[:, None], rows)
    moved[anchor] = moved[0]
    mean = to_numpy(double(rows[anchor])) + offset.mean
    return Spread(
        len(rows), offset.weight, mean, [moved[1:]], usual_size=offset.usual_size
    )


def _chunk_spread(chunk: Chunk) -> Spread:
    spread = spread_of(double(flat_rows(chunk)), chunk.weights)
    if spread.count > 2 * len(spread.mean):
        spread.blocks = [compressed(spread.blocks[0])]
    return spread


def _chunk_mean(chunk: Chunk) -> RowMean:
    rows = flat_rows(chunk)
    anchor, _, offset = _anchored(rows, chunk.weights)
    return replace(offset, mean=to_numpy(double(rows[anchor])) + offset.mean)


def _chunk_scatter(chunk: Chunk, compiled: bool) -> RowScatter:
    rows = flat_rows(chunk)
    with np.errstate(all="ignore"):
        if chunk.weights is not None or len(rows) < 256:
            spread = spread_of(rows, chunk.weights)
            weight, mean, scatter = (
                spread.weight,
                spread.mean,
                double(spread.blocks[0].mT @ spread.blocks[0]),
            )
        else:
            weight, (mean, scatter) = len(rows), _plain_scatter(rows, compiled)
        if not math.isfinite(scatter.diagonal().sum()) or not np.isfinite(mean).all():
            chunk.require_finite()
    return RowScatter(len(rows), weight, mean, scatter)


def _plain_scatter(rows: Array, compiled: bool) -> tuple[np.ndarray, Array]:
    """A few rows tell roughly where the mean is. If all rows then show them to have misled, it is done again."""
    compiled = compiled and rows.flags.c_contiguous
    sample = to_numpy(rows[:: len(rows) // 32])
    centre = sample[0] + (sample - sample[0]).mean(axis=0)
    if not compiled and np.all(
        centre**2 <= _NEAR_ZERO * np.square(sample - centre).mean(axis=0)
    ):
        centre = np.zeros_like(centre)
    mean, scatter = _scatter_about(rows, centre, compiled)
    misled = len(rows) * (mean - centre) ** 2 > 2 * _NEAR_ZERO * to_numpy(
        scatter.diagonal()
    )
    return (
        _scatter_about(rows, mean.astype(centre.dtype), compiled)
        if misled.any()
        else (mean, scatter)
    )


def _scatter_about(
    rows: Array, centre: np.ndarray, compiled: bool
) -> tuple[np.ndarray, Array]:
    """The mean and the scatter, from sums of the rows less `centre`."""
    if compiled:
        from commonsvd.kernels.cpu.vector.row_scatter import shifted_products

        sums, products = shifted_products(rows, centre)
    else:
        rows = rows - like(centre, rows) if centre.any() else rows
        sums, products = (
            _weighted_sum(np.ones(len(rows)), rows),
            like(gram(rows), rows, np.float64),
        )
    return centre + to_numpy(sums) / len(rows), products - sums[:, None] * (
        sums / len(rows)
    )


def _chunk_bytes(source: Source) -> int:
    """Enough rows that their products outweigh merging the sums, and not so many that the sums lose digits."""
    width = math.prod(source.item_shape)
    row_bytes = width * source.dtype.itemsize
    return max(
        min(_CHUNK_BYTES, _CHUNK_ROWS * row_bytes), min(3 * width * row_bytes, 64 << 20)
    )


def source_mean(source: Source) -> RowMean:
    return source.reduce(_chunk_mean, RowMean.merged)


def source_scatter(source: Source) -> RowScatter:
    narrow = (
        math.prod(source.item_shape) <= COMPILED_SCATTER_WIDTH and not source.on_device
    )
    compiled = narrow and worth_compiling(min(source.size, 1e9) * SCATTER_SAVING)
    return source.in_any_layout().reduce(
        partial(_chunk_scatter, compiled=compiled),
        RowScatter.merged,
        chunk_bytes=_chunk_bytes(source),
        check=False,
    )


def source_spread(source: Source) -> Spread:
    return source.reduce(_chunk_spread, Spread.merged, chunk_bytes=_chunk_bytes(source))
