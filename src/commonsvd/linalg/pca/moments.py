"""The mean and spread of rows, in summaries that merge without losing digits.

Each chunk is centred on its own mean, so a large mean costs nothing. Two summaries are
merged by the update of Chan, Golub and LeVeque, in which the gap between their means
counts as one more row.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from commonsvd.engine.kernel_choices import scatter_compiled
from commonsvd.engine.sources.converted import ConvertedSource
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import (
    Array,
    double,
    like,
    namespace,
    numpy_dtype,
    real_dtype,
    to_numpy,
)
from commonsvd.kernels.row_sums import shifted_sums, weighted_row_sum
from commonsvd.linalg.pca.weighted_means import joined_mean, weight_and_mean
from commonsvd.linalg.products.dense import compressed, is_single
from commonsvd.linalg.products.streamed_operator import flat_rows

# A mean whose square is within this many variances costs a digit at most, and is not
# subtracted.
_NEAR_ZERO = 10

# A chunk has enough rows that their products outweigh merging the sums, and not so many
# that the sums lose digits. Wide rows may take more memory to get there.
_CHUNK_BYTES = 8 << 20
_CHUNK_ROWS = 1 << 15
_WIDE_CHUNK_BYTES = 64 << 20

# Rows from which the smallest is chosen as the anchor, and the usual size of a row is
# judged. The median of so many ignores up to four outliers.
_ANCHOR_SAMPLE = 9

# Rows that tell roughly where the mean is. A chunk of fewer than eight times as many is
# simply centred.
_CENTRE_SAMPLE = 32
_LEAST_SAMPLED_ROWS = 8 * _CENTRE_SAMPLE

# More blocks than this are joined, so that adding single rows does not slow down.
_MOST_BLOCKS = 256


@dataclass
class RowMean:
    """The number of rows, their total weight and their mean.

    `usual_size` is that of a row's largest entry. Outliers hardly move it, and it is
    infinite if it is not known.
    """

    count: int
    weight: float
    mean: np.ndarray
    usual_size: float = field(default=math.inf, kw_only=True)

    def merged(self, other: Any) -> "RowMean":
        count, weight, mean, _ = self._joined(other)
        return RowMean(count, weight, mean, usual_size=self._usual_size_with(other))

    def _usual_size_with(self, other: "RowMean") -> float:
        """The geometric mean, over the rows of both."""
        if math.inf in (self.usual_size, other.usual_size):
            return min(self.usual_size, other.usual_size)
        share = other.count / (self.count + other.count)
        return self.usual_size ** (1 - share) * other.usual_size**share

    def _joined(self, other: "RowMean") -> tuple[int, float, np.ndarray, np.ndarray]:
        """The joint count, weight and mean, and the row that the means' gap adds."""
        weight = self.weight + other.weight
        share = other.weight / weight if weight else 0.0
        mean = joined_mean(self.mean, other.mean, share)
        gap_row = math.sqrt(self.weight * share) * (other.mean - self.mean)
        return self.count + other.count, weight, mean, gap_row


@dataclass
class RowScatter(RowMean):
    """With the sum of the centred rows' outer products.

    It is quick, but squares the singular values.
    """

    scatter: Array

    def merged(self, other: "RowScatter") -> "RowScatter":
        with np.errstate(all="ignore"):
            count, weight, mean, gap_row = self._joined(other)
            gap_row = like(gap_row, self.scatter)
            scatter = self.scatter + other.scatter + gap_row[:, None] * gap_row
        return RowScatter(count, weight, mean, scatter)


@dataclass
class Spread(RowMean):
    """With blocks of rows that together have the centred rows' values and axes.

    Nothing is squared.
    """

    blocks: list[Array]

    def merged(self, other: "Spread") -> "Spread":
        count, weight, mean, gap_row = self._joined(other)
        gap_block = like(gap_row[None], self.blocks[0], gap_row.dtype)
        blocks = [*self.blocks, *other.blocks, gap_block]
        size = self._usual_size_with(other)
        joint = Spread(count, weight, mean, blocks, usual_size=size)
        # Compress only when that removes most of the rows, and more than a few.
        if sum(map(len, blocks)) > 4 * len(mean) + 64:
            joint.blocks = [compressed(joint.rows())]
        elif len(blocks) > _MOST_BLOCKS:
            joint.blocks = [joint.rows()]
        return joint

    def rows(self) -> Array:
        """The blocks as one matrix."""
        first = self.blocks[0]
        if len(self.blocks) == 1:
            return first
        blocks = [double(like(part, first, numpy_dtype(part))) for part in self.blocks]
        return namespace(first).concat(blocks)


def source_mean(source: Source) -> RowMean:
    return source.reduce(_chunk_mean, RowMean.merged)


def source_scatter(source: Source) -> RowScatter:
    if source.dtype.kind == "c":
        return _complex_scatter(source)
    return source.in_any_layout().reduce(
        partial(_chunk_scatter, compiled=scatter_compiled(source)),
        RowScatter.merged,
        chunk_bytes=_chunk_bytes(source),
        check=False,
    )


def _complex_scatter(source: Source) -> RowScatter:
    """Σ xᴴ x, from the scatter of the real and imaginary parts as columns."""
    parts = ConvertedSource(source, _chunk_parts, 2 * math.prod(source.item_shape))
    parts.dtype = real_dtype(source.dtype)
    sums = source_scatter(parts)
    real = sums.scatter[::2, ::2] + sums.scatter[1::2, 1::2]
    imaginary = sums.scatter[::2, 1::2] - sums.scatter[1::2, ::2]
    mean = sums.mean[::2] + 1j * sums.mean[1::2]
    with np.errstate(all="ignore"):
        return RowScatter(sums.count, sums.weight, mean, real + 1j * imaginary)


def _chunk_parts(chunk: Chunk) -> Array:
    chunk.require_finite()  # here, where a message can still name the right column
    rows = flat_rows(chunk)
    return rows.view(rows.real.dtype)


def source_spread(source: Source) -> Spread:
    return source.reduce(_chunk_spread, Spread.merged, chunk_bytes=_chunk_bytes(source))


def usual_size(sizes: np.ndarray) -> float:
    """The median of those that are not zero; infinite if there are none to tell."""
    sizes = np.sort(sizes[sizes > 0])
    return float(sizes[len(sizes) // 2]) if len(sizes) else math.inf


def spread_of(rows: Array, weights: np.ndarray | None = None) -> Spread:
    """The spread of rows, in one row fewer.

    Centring makes one row redundant. A Householder reflection turns the anchor row into
    zeros, which for the others amounts to a slightly different shift.
    """
    anchor, moved, summary = _anchored(rows, weights)
    offset = summary.mean  # the mean less the anchor
    remaining = offset  # the mean of `moved`
    if len(rows) > rows.shape[1] and not is_single(rows):
        # The rounding of so long a sum would pass for a component. What it has left is
        # small, and sums exactly enough.
        moved -= like(offset, rows)
        _, remaining = _weighted_mean(moved, weights)
        offset = offset + remaining

    anchor_root = 1.0 if weights is None else math.sqrt(weights[anchor])
    divisor = math.sqrt(summary.weight) + anchor_root
    reflection = offset * anchor_root / (divisor or 1)
    moved -= like(remaining - reflection, rows)
    if weights is not None:
        moved *= like(np.sqrt(weights)[:, None], rows)
    moved[anchor] = moved[0]  # so that the row to drop is the first

    mean = to_numpy(double(rows[anchor])) + offset
    return Spread(
        len(rows), summary.weight, mean, [moved[1:]], usual_size=summary.usual_size
    )


def _anchor(rows: Array, weights: np.ndarray | None) -> tuple[int, float]:
    """The row from which the others are measured, and a row's usual size.

    It is a small and heavy one, since an outlier would round all the others away.
    """
    if weights is None:
        heavy = np.arange(len(rows))
    else:
        heavy = np.flatnonzero(weights >= weights.max() / 2)
    sample = heavy[:: math.ceil(len(heavy) / _ANCHOR_SAMPLE)]
    sizes = np.abs(to_numpy(rows[sample.tolist()])).max(axis=1)
    return int(sample[np.argmin(sizes)]), usual_size(sizes)


def _anchored(rows: Array, weights: np.ndarray | None) -> tuple[int, Array, RowMean]:
    """An anchor row's position, a copy of the rows less it, and the mean of those.

    A constant column becomes exactly zero.
    """
    anchor, size = _anchor(rows, weights)
    moved = rows - rows[anchor]
    weight, offset = _weighted_mean(moved, weights)
    return anchor, moved, RowMean(len(rows), weight, offset, usual_size=size)


def _weighted_mean(rows: Array, weights: np.ndarray | None) -> tuple[float, np.ndarray]:
    """The total weight, and the mean on the host, summed in double precision."""
    weight, mean = weight_and_mean(rows, weights, weighted_row_sum)
    return weight, to_numpy(mean)


def _chunk_mean(chunk: Chunk) -> RowMean:
    rows = flat_rows(chunk)
    anchor, _, summary = _anchored(rows, chunk.weights)
    return replace(summary, mean=to_numpy(double(rows[anchor])) + summary.mean)


def _chunk_spread(chunk: Chunk) -> Spread:
    spread = spread_of(double(flat_rows(chunk)), chunk.weights)
    if spread.count > 2 * len(spread.mean):
        spread.blocks = [compressed(spread.blocks[0])]
    return spread


def _chunk_scatter(chunk: Chunk, compiled: bool) -> RowScatter:
    """Of an unchecked chunk: a value that is not finite shows in the sums."""
    rows = flat_rows(chunk)
    with np.errstate(all="ignore"):
        if chunk.weights is None and len(rows) >= _LEAST_SAMPLED_ROWS:
            weight: float = len(rows)
            mean, scatter = _plain_scatter(rows, compiled)
        else:
            spread = spread_of(rows, chunk.weights)
            centred = spread.rows()
            weight = spread.weight
            mean = spread.mean
            scatter = double(centred.mT @ centred)
        if not math.isfinite(scatter.diagonal().sum()) or not np.isfinite(mean).all():
            chunk.require_finite()
    return RowScatter(len(rows), weight, mean, scatter)


def _plain_scatter(rows: Array, compiled: bool) -> tuple[np.ndarray, Array]:
    """The mean and the scatter of unweighted rows, usually from one read of them.

    A few rows tell roughly where the mean is. If all the rows then show those to have
    misled, it is done again.
    """
    compiled = compiled and rows.flags.c_contiguous
    sample = to_numpy(rows[:: len(rows) // _CENTRE_SAMPLE])
    centre = sample[0] + (sample - sample[0]).mean(axis=0)
    if not compiled:  # subtracting would cost a copy of the rows
        variances = np.square(sample - centre).mean(axis=0)
        if np.all(centre**2 <= _NEAR_ZERO * variances):
            centre = np.zeros_like(centre)

    mean, scatter = _scatter_about(rows, centre, compiled)
    cancelled = len(rows) * (mean - centre) ** 2
    if (cancelled > 2 * _NEAR_ZERO * to_numpy(scatter.diagonal())).any():
        return _scatter_about(rows, mean.astype(centre.dtype), compiled)
    return mean, scatter


def _scatter_about(
    rows: Array, centre: np.ndarray, compiled: bool
) -> tuple[np.ndarray, Array]:
    """The mean and the scatter, from sums of the rows less `centre`."""
    sums, products = shifted_sums(rows, centre, compiled)
    mean = centre + to_numpy(sums) / len(rows)
    return mean, products - sums[:, None] * (sums / len(rows))


def _chunk_bytes(source: Source) -> int:
    width = math.prod(source.item_shape)
    row_bytes = width * source.dtype.itemsize
    usual = min(_CHUNK_BYTES, _CHUNK_ROWS * row_bytes)
    three_rows_a_column = min(3 * width * row_bytes, _WIDE_CHUNK_BYTES)
    return max(usual, three_rows_a_column)
