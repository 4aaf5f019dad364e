"""Rows in bands of like size, so that a few heavy ones, such as penalties, do not hide what the others say."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import to_numpy
from commonsvd.linalg.lstsq.doubled import unit_powers
from commonsvd.linalg.lstsq.normal_equations import ScaledFactors, column_scales
from commonsvd.linalg.lstsq.solution import LIKE_SIZES, spread
from commonsvd.linalg.products.dense import epsilon, safe_svd, triangular_factor

_CANCELLED = (
    16  # roundings of an ordinary row, which is what cancellation may leave of one
)
_MAX_SWEEPS = (
    16  # a full matrix needs two, and a rough answer serves for one with many zeros
)
_BAND_BITS = (
    8  # mixing rows within a band costs the lightest of them at most so many bits
)


@dataclass(frozen=True)
class Bands:
    """The rows of S = A·diag(scales), each with the number of its band. Band 0 is the heaviest."""

    scales: np.ndarray
    of_row: np.ndarray
    weights: np.ndarray  # the power of two that brings each band to a common size
    factor: np.ndarray  # few rows with the Gram matrix of the weighted S

    def rows(self, chunk: Chunk) -> np.ndarray:
        return to_numpy(chunk.values) * self.scales

    def of_chunk(self, chunk: Chunk) -> np.ndarray:
        return self.of_row[chunk.start :][: len(chunk.values)]

    def factors(
        self, source: Source, function: Callable[[Chunk], np.ndarray]
    ) -> list[np.ndarray]:
        """For each band, a triangular factor of its rows of `function(chunk)`."""

        def of_chunk(chunk: Chunk) -> list[np.ndarray]:
            rows, bands = function(chunk), self.of_chunk(chunk)
            return [
                triangular_factor(rows[bands == band])
                for band in range(len(self.weights))
            ]

        def merge(
            first: list[np.ndarray], second: list[np.ndarray]
        ) -> list[np.ndarray]:
            return [
                triangular_factor(np.concatenate(pair))
                for pair in zip(first, second, strict=True)
            ]

        return source.reduce(
            of_chunk, merge, chunk_bytes=chunk_bytes(source), check=False
        )

    def weighted(self, factors: list[np.ndarray]) -> list[np.ndarray]:
        return [
            weight * factor
            for weight, factor in zip(self.weights, factors, strict=True)
        ]


def chunk_bytes(source: Source) -> int:
    """Small enough for a chunk's slices to stay in cache, yet with more rows than a triangular factor."""
    width = source.item_shape[0]
    return max(1 << 19, 16 * width * min(width, source.length or 0))


def one_band(source: Source, factors: ScaledFactors) -> Bands:
    return Bands(
        factors.scales,
        np.zeros(source.length or 0, np.int16),
        np.ones(1),
        factors.factor,
    )


def best_bands(
    source: Source, factors: ScaledFactors, targets: np.ndarray, cutoff: float
) -> Bands:
    """Bands that raise the rank or lower the condition number by much, or else a single one."""
    best = one_band(source, factors)
    rank, loss = _rank_and_loss(best, cutoff)
    for units in (_geometric_units, _median_units, _given_units):
        if rank == min(len(best.of_row), len(best.scales)) and loss < LIKE_SIZES:
            break
        if (bands := _banded(source, units(source), targets)) is None:
            continue
        new_rank, new_loss = _rank_and_loss(bands, cutoff)
        # Where values lead down to the cutoff with no gap, any scaling moves a few across it, to no purpose.
        clear_rank = _rank_and_loss(bands, LIKE_SIZES * cutoff)[0]
        if clear_rank > rank or (clear_rank == rank and loss > LIKE_SIZES * new_loss):
            best, rank, loss = bands, new_rank, new_loss
    return best


def _rank_and_loss(bands: Bands, cutoff: float) -> tuple[int, float]:
    """The loss is the factor by which rounding may grow. The way back to the user's units tilts a null space."""
    values = safe_svd(bands.factor, compute_uv=False)
    rank = max(1, int((values > cutoff * values[0]).sum()))
    loss = float(values[0] / values[rank - 1])
    if rank < len(bands.scales):
        loss *= spread(bands.scales)
    return rank, loss


def _median_units(source: Source) -> np.ndarray:
    """Scales by each column's median entry, which a few heavy rows do not move."""
    medians = source.reduce(
        lambda chunk: [_medians(to_numpy(chunk.values))], operator.add, check=False
    )
    return unit_powers(_medians(np.array(medians, float)))


def _given_units(source: Source) -> np.ndarray:
    return np.ones(source.item_shape[0])


def _geometric_units(source: Source) -> np.ndarray:
    """Scales that, with one for each row, bring the entries' exponents nearest to zero (Curtis and Reid)."""

    def misfit(shifts: np.ndarray, chunk: Chunk) -> np.ndarray:
        rows = to_numpy(chunk.values)
        filled = rows != 0
        exponents = (np.frexp(rows)[1] + shifts) * filled
        of_rows = exponents.sum(axis=1, keepdims=True) / np.maximum(
            filled.sum(axis=1, keepdims=True), 1
        )
        return np.stack(
            [((exponents - of_rows) * filled).sum(axis=0), filled.sum(axis=0)]
        )

    shifts = np.zeros(source.item_shape[0])
    for _ in range(_MAX_SWEEPS):
        totals, counts = source.reduce(
            partial(misfit, shifts), operator.add, check=False
        )
        step = totals / np.maximum(counts, 1)
        shifts = shifts - step
        if np.abs(step).max() < 0.5:
            break
    return np.exp2(np.clip(np.rint(shifts), -1000, 1000))


def _medians(rows: np.ndarray) -> np.ndarray:
    """The lower median of each column's magnitudes, zeros aside."""
    ordered = np.sort(np.abs(rows), axis=0)
    above = np.count_nonzero(rows, axis=0) // 2
    return ordered[len(rows) - 1 - above, np.arange(rows.shape[1])]


def _banded(source: Source, scales: np.ndarray, targets: np.ndarray) -> Bands | None:
    def row_sizes(chunk: Chunk) -> list[np.ndarray]:
        with np.errstate(over="ignore"):
            return [np.abs(to_numpy(chunk.values) * scales).max(axis=1)]

    sizes = np.concatenate(source.reduce(row_sizes, operator.add, check=False))
    if not np.isfinite(sizes.max()):
        return None
    median = np.quantile(sizes[sizes > 0], 0.5, method="higher")
    sizes = _trusted(
        sizes, median, targets, len(sizes) > len(scales), epsilon(source.dtype)
    )
    steps, of_row = np.unique(
        np.rint((np.log2(median) - np.log2(sizes)) / _BAND_BITS), return_inverse=True
    )
    if len(steps) == 1:
        return None
    weights = np.exp2(np.minimum(_BAND_BITS * (steps - steps[0]), 1000))
    bands = Bands(
        scales * unit_powers(sizes.max()), of_row.astype(np.int16), weights, np.empty(0)
    )
    factor = triangular_factor(
        np.concatenate(bands.weighted(bands.factors(source, bands.rows)))
    )
    rescale = column_scales(factor)
    return replace(bands, scales=bands.scales * rescale, factor=factor * rescale)


def _trusted(
    sizes: np.ndarray, median: float, targets: np.ndarray, tall: bool, eps: float
) -> np.ndarray:
    """The rows' sizes, with the median for light rows that may carry the rounding of ordinary ones."""
    light = sizes < eps**0.75 * median
    if targets.shape[
        1
    ]:  # an equation in small units has a small b too, and a row that cancelled has not
        wanted = np.abs(targets).max(axis=1)
        usual = wanted[~light].max()
        rounding = light & (wanted > eps**0.5 * usual) & (wanted < usual / eps**0.5)
    else:  # rows that cancelled are few and about one rounding in size, and no others lead down to them
        rounding = (sizes > eps**1.25 * median) & (sizes < _CANCELLED * eps * median)
        leading_down = (sizes >= _CANCELLED * eps * median) & (
            sizes < eps**0.375 * median
        )
        rounding &= not leading_down.any() and 3 * rounding.sum() <= len(sizes)
    sizes = np.where(rounding | (sizes == 0), median, sizes)
    if (
        tall and sizes.min() >= eps**0.75 * median
    ):  # among many rows, some are this light by chance
        return np.maximum(sizes, median)
    return sizes
