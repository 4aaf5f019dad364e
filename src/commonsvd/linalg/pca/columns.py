"""The mean and the deviation of each column, and rows in those units."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.engine.checks import require_finite
from commonsvd.engine.sources.converted import ConvertedSource
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.sources.sparse_runs import SparseRuns
from commonsvd.kernels.arrays import Array, double, like, to_numpy
from commonsvd.linalg.pca.moments import RowMean, Spread, spread_of
from commonsvd.linalg.products.dense import column_lengths, epsilon
from commonsvd.linalg.products.sparse_operator import (
    column_means,
    split_shift,
    with_values,
)
from commonsvd.linalg.products.streamed_operator import flat_rows

# Between the inverse of this and itself, a norm has lost no square to the range.
_SAFE_NORM = 1e140


@dataclass
class Columns(RowMean):
    """With the norm of each centred column."""

    norms: np.ndarray

    def merged(self, other: "Columns") -> "Columns":
        count, weight, mean, gap_row = self._joined(other)
        norms = np.hypot(np.hypot(self.norms, other.norms), np.abs(gap_row))
        return Columns(count, weight, mean, norms)


def columns_of(rows: Source | Any, weights: np.ndarray | None = None) -> Columns:
    """By one pass over a source, which has its own weights, or over CSR rows."""
    if isinstance(rows, SparseRuns):
        parts = rows.each_run(lambda run, _, weights: _of_sparse(run, weights))
        return functools.reduce(Columns.merged, parts)
    if isinstance(rows, Source):
        return rows.reduce(_of_chunk, Columns.merged)
    return _of_sparse(rows, weights)


def column_norms(rows: Array) -> np.ndarray:
    """On the host, whatever the size of each column."""
    with np.errstate(over="ignore"):
        norms = column_lengths(rows) if len(rows) else np.zeros(rows.shape[1])
    doubtful = np.flatnonzero((norms < 1 / _SAFE_NORM) | (norms > _SAFE_NORM))
    if len(doubtful) and len(rows):
        columns = np.abs(to_numpy(double(rows[:, doubtful.tolist()])))
        sizes = columns.max(axis=0)
        norms[doubtful] = sizes * column_lengths(columns / np.where(sizes, sizes, 1))
    return norms


def unit_scales(summary: RowMean, norms: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The columns' standard deviations, given their centred norms.

    A constant column gets one. A column that varies only by the rounding of `dtype`
    gets at least its own size, so that the rounding does not become a component.
    """
    deviations = norms / math.sqrt(max(summary.weight - 1, 0) or 1)
    sizes = np.abs(summary.mean)
    is_rounding = deviations <= epsilon(dtype) * sizes
    scale = np.where(is_rounding, np.maximum(sizes, 1), deviations)
    return np.where(deviations == 0, 1, scale)


def in_units(summary: RowMean, scale: np.ndarray) -> RowMean:
    """The summary of the rows over `scale`."""
    return RowMean(summary.count, summary.weight, summary.mean / scale)


def standard_spread(spread: Spread, dtype: np.dtype) -> tuple[Spread, np.ndarray]:
    """The spread of the columns over their deviations, and those."""
    rows = spread.rows()
    scale = unit_scales(spread, column_norms(rows), dtype)
    blocks = [rows / like(scale, rows)]
    return Spread(spread.count, spread.weight, spread.mean / scale, blocks), scale


def standard_source(source: Source, mean: np.ndarray, scale: np.ndarray) -> Source:
    """The rows less `mean` and over `scale`."""
    convert = functools.partial(_standard_rows, mean, scale)
    return ConvertedSource(source, convert, len(mean))


def standard_sparse(
    rows: Any, mean: np.ndarray, scale: np.ndarray
) -> tuple[Any, np.ndarray]:
    """CSR rows and a shift, whose difference is the rows less `mean`, over `scale`."""
    rows, shift = split_shift(with_values(rows, double(rows.data)), mean)
    return with_values(rows, rows.data / scale[rows.indices]), shift / scale


def with_gaps(chunk: Chunk) -> np.ndarray:
    """A chunk's rows on the host, which may hold NaN but no infinity."""
    rows = to_numpy(chunk.values)
    if np.isinf(rows).any():
        require_finite(np.where(np.isnan(rows), 0, rows), chunk.name, chunk.start)
    return rows


def _standard_rows(mean: np.ndarray, scale: np.ndarray, chunk: Chunk) -> Array:
    rows = flat_rows(chunk)
    centred = rows - like(mean, rows, mean.dtype)
    centred /= like(scale, centred)
    return like(centred, rows)


def _of_chunk(chunk: Chunk) -> Columns:
    spread = spread_of(double(flat_rows(chunk)), chunk.weights)
    norms = column_norms(spread.rows())
    return Columns(spread.count, spread.weight, spread.mean, norms)


def _of_sparse(rows: Any, weights: np.ndarray | None) -> Columns:
    count, width = rows.shape
    weight = float(count if weights is None else weights.sum())
    if not weight:
        return Columns(count, 0, np.zeros(width), np.zeros(width))
    mean = column_means(rows, weights)
    rows, shift = split_shift(with_values(rows, double(rows.data)), mean)

    # Each column is summed in units of its largest entry, so that no square overflows.
    sizes = np.maximum(np.abs(shift), np.finfo(np.float64).tiny)
    np.maximum.at(sizes, rows.indices, np.abs(rows.data))
    entries = rows.data / sizes[rows.indices]
    row_weights = np.ones(count) if weights is None else weights
    squares = row_weights @ with_values(rows, entries**2)
    squares -= weight * (shift / sizes) ** 2
    return Columns(count, weight, mean, sizes * np.sqrt(np.maximum(squares, 0)))
