"""Rows in bands of like size.

A few heavy rows, such as penalties, then do not hide what the others say.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import to_numpy
from commonsvd.kernels.dense_factors import safe_svd, triangular_factor
from commonsvd.linalg.lstsq.normal_equations import ScaledFactors, numerical_rank
from commonsvd.linalg.lstsq.scaling import (
    LIKE_SIZES,
    MAX_EXPONENT,
    column_scales,
    dynamic_range,
    unit_powers,
)
from commonsvd.linalg.lstsq.solution import chunk_part
from commonsvd.linalg.products.dense import epsilon

_BAND_BITS = 8  # mixing rows within a band costs the lightest at most so many bits
_MAX_SWEEPS = 16  # a full matrix needs two, and a rough answer serves for a sparse one
_CHUNK_BYTES = 1 << 19  # a chunk's slices stay in cache
_CHUNK_BYTES_A_CELL = 16  # of a triangular factor: twice its rows, in float64

_CANCELLED = 16  # roundings of an ordinary row: what cancellation may leave of one
# A row's size beside the median, as a power of epsilon.
_SMALL = 0.375  # half way down to a light row
_LIGHT = 0.75  # lighter than any row is by chance
BELOW_ROUNDING = 1.25  # lighter than any row that cancelled


@dataclass(frozen=True)
class RowBands:
    """The rows of S = A·diag(scales), each with its band. Band 0 is the heaviest."""

    scales: np.ndarray
    of_row: np.ndarray
    weights: np.ndarray  # the power of two that brings each band to a common size
    factor: np.ndarray  # few rows with the Gram matrix of the weighted S

    def rows(self, chunk: Chunk) -> np.ndarray:
        """The chunk's rows of S."""
        return to_numpy(chunk.values) * self.scales

    def of_chunk(self, chunk: Chunk) -> np.ndarray:
        """The band of each of the chunk's rows."""
        return chunk_part(self.of_row, chunk)

    def factors(
        self, source: Source, function: Callable[[Chunk], np.ndarray]
    ) -> list[np.ndarray]:
        """For each band, a triangular factor of its rows of `function(chunk)`."""
        numbers = range(len(self.weights))

        def of_chunk(chunk: Chunk) -> list[np.ndarray]:
            rows = function(chunk)
            bands = self.of_chunk(chunk)
            return [triangular_factor(rows[bands == band]) for band in numbers]

        def merge(first: list, second: list) -> list[np.ndarray]:
            pairs = zip(first, second, strict=True)
            return [triangular_factor(np.concatenate(pair)) for pair in pairs]

        size = chunk_bytes(source)
        return source.reduce(of_chunk, merge, chunk_bytes=size, check=False)

    def weighted(self, factors: list[np.ndarray]) -> list[np.ndarray]:
        """The bands' factors, brought to a common size."""
        pairs = zip(self.weights, factors, strict=True)
        return [weight * factor for weight, factor in pairs]


def chunk_bytes(source: Source) -> int:
    """The size of a chunk for passes in doubled precision."""
    width = source.item_shape[0]
    factor_cells = width * min(width, source.length or 0)
    return max(_CHUNK_BYTES, _CHUNK_BYTES_A_CELL * factor_cells)


def one_band(source: Source, factors: ScaledFactors) -> RowBands:
    """All rows together, with the scales and the factor that are at hand."""
    of_row = np.zeros(source.length or 0, np.int16)
    return RowBands(factors.scales, of_row, np.ones(1), factors.factor)


def best_bands(
    source: Source, factors: ScaledFactors, targets: np.ndarray, cutoff: float
) -> RowBands:
    """Bands that raise the rank or much lower the condition number, or else one."""
    best = one_band(source, factors)
    rank, loss = _rank_and_loss(best, cutoff)
    full_rank = min(len(best.of_row), len(best.scales))
    for units in (_geometric_units, _median_units, _given_units):
        if rank == full_rank and loss < LIKE_SIZES:
            break
        bands = _banded(source, units(source), targets)
        if bands is None:
            continue
        new_rank, new_loss = _rank_and_loss(bands, cutoff)
        # Where values lead down to the cutoff with no gap, any scaling moves a few
        # across it, to no purpose.
        clear_rank, _ = _rank_and_loss(bands, LIKE_SIZES * cutoff)
        loses_less = loss > LIKE_SIZES * new_loss
        if clear_rank > rank or (clear_rank == rank and loses_less):
            best = bands
            rank = new_rank
            loss = new_loss
    return best


def _rank_and_loss(bands: RowBands, cutoff: float) -> tuple[int, float]:
    """The rank, and the factor by which rounding may grow."""
    values = safe_svd(bands.factor, compute_uv=False)
    rank = max(1, numerical_rank(values, cutoff))
    loss = float(values[0] / values[rank - 1])
    if rank < len(bands.scales):  # the way back to the user's units tilts a null space
        loss *= dynamic_range(bands.scales)
    return rank, loss


def _median_units(source: Source) -> np.ndarray:
    """Scales by each column's median entry, which a few heavy rows do not move."""

    def of_chunk(chunk: Chunk) -> list[np.ndarray]:
        return [_medians(to_numpy(chunk.values))]

    medians = source.reduce(of_chunk, operator.add, check=False)
    return unit_powers(_medians(np.array(medians, float)))


def _given_units(source: Source) -> np.ndarray:
    return np.ones(source.item_shape[0])


def _geometric_units(source: Source) -> np.ndarray:
    """Curtis and Reid's scales, which with one for each row bring exponents near 0."""
    shifts = np.zeros(source.item_shape[0])
    for _ in range(_MAX_SWEEPS):
        of_chunk = partial(_exponent_sums, shifts)
        totals, counts = source.reduce(of_chunk, operator.add, check=False)
        step = totals / np.maximum(counts, 1)
        shifts = shifts - step
        if np.abs(step).max() < 0.5:  # the shifts are rounded to whole numbers
            break
    return np.exp2(np.clip(np.rint(shifts), -MAX_EXPONENT, MAX_EXPONENT))


def _exponent_sums(shifts: np.ndarray, chunk: Chunk) -> np.ndarray:
    """Each column's sum of exponents beyond their rows' means, and its nonzeros."""
    rows = to_numpy(chunk.values)
    nonzero = rows != 0
    exponents = (np.frexp(rows)[1] + shifts) * nonzero
    row_counts = np.maximum(nonzero.sum(axis=1, keepdims=True), 1)
    row_means = exponents.sum(axis=1, keepdims=True) / row_counts
    deviations = (exponents - row_means) * nonzero
    return np.stack([deviations.sum(axis=0), nonzero.sum(axis=0)])


def _medians(rows: np.ndarray) -> np.ndarray:
    """The lower median of each column's magnitudes, zeros aside."""
    ordered = np.sort(np.abs(rows), axis=0)
    above = np.count_nonzero(rows, axis=0) // 2
    return ordered[len(rows) - 1 - above, np.arange(rows.shape[1])]


def _banded(source: Source, scales: np.ndarray, targets: np.ndarray) -> RowBands | None:
    """The bands for these column scales. None if there is only one, or on overflow."""

    def row_sizes(chunk: Chunk) -> list[np.ndarray]:
        with np.errstate(over="ignore"):
            return [np.abs(to_numpy(chunk.values) * scales).max(axis=1)]

    sizes = np.concatenate(source.reduce(row_sizes, operator.add, check=False))
    if not np.isfinite(sizes.max()):
        return None
    median = np.quantile(sizes[sizes > 0], 0.5, method="higher")
    is_tall = len(sizes) > len(scales)
    sizes = _trusted_sizes(sizes, median, targets, is_tall, epsilon(source.dtype))

    row_levels = np.rint((np.log2(median) - np.log2(sizes)) / _BAND_BITS)
    levels, of_row = np.unique(row_levels, return_inverse=True)
    if len(levels) == 1:
        return None
    weights = np.exp2(np.minimum(_BAND_BITS * (levels - levels[0]), MAX_EXPONENT))
    scales = scales * unit_powers(sizes.max())
    bands = RowBands(scales, of_row.astype(np.int16), weights, np.empty(0))
    by_band = bands.weighted(bands.factors(source, bands.rows))
    factor = triangular_factor(np.concatenate(by_band))
    rescale = column_scales(factor)
    return replace(bands, scales=scales * rescale, factor=factor * rescale)


def _trusted_sizes(
    sizes: np.ndarray, median: float, targets: np.ndarray, is_tall: bool, eps: float
) -> np.ndarray:
    """The rows' sizes, with the median for those that may be others' rounding."""
    light = eps**_LIGHT * median
    if targets.shape[1]:
        cancelled = _cancelled_by_targets(sizes < light, targets, eps)
    else:
        cancelled = _cancelled_by_sizes(sizes, median, eps)
    sizes = np.where(cancelled | (sizes == 0), median, sizes)
    if is_tall and sizes.min() >= light:  # among many rows, some are small by chance
        return np.maximum(sizes, median)
    return sizes


def _cancelled_by_targets(
    is_light: np.ndarray, targets: np.ndarray, eps: float
) -> np.ndarray:
    """An equation in small units has a small b too; a row that cancelled has not."""
    wanted = np.abs(targets).max(axis=1)
    usual = wanted[~is_light].max()
    return is_light & (wanted > eps**0.5 * usual) & (wanted < usual / eps**0.5)


def _cancelled_by_sizes(sizes: np.ndarray, median: float, eps: float) -> np.ndarray:
    """Such rows are few, about one rounding in size, and none lead down to them."""
    rounding = _CANCELLED * eps * median
    cancelled = (sizes > eps**BELOW_ROUNDING * median) & (sizes < rounding)
    in_between = (sizes >= rounding) & (sizes < eps**_SMALL * median)
    if in_between.any() or 3 * cancelled.sum() > len(sizes):
        return np.zeros_like(cancelled)
    return cancelled
