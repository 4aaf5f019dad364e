"""Rows over a model's columns, with their gaps at the values that it expects."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.sources.converted import ConvertedSource
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, double, like, needs_gradient, to_numpy
from commonsvd.linalg.pca.columns import column_norms, with_gaps
from commonsvd.linalg.pca.gaps.conditioning import FullGaussian, LowRankGaussian
from commonsvd.linalg.pca.gaussian import noise_deviation
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.signal import count_from_spectrum
from commonsvd.linalg.products.dense import EPSILON

# A row costs the cube of its gaps under a full covariance, which limits the columns.
_FULL_WIDTH = 100

# A row costs the square of the rank for each gap, and later components add little.
_MOST_RANK = 50

# Seconds that the kernel saves for each value of a table with gaps, in one pass.
CONDITIONING_SAVING = 5e-8


def suits_full_covariance(rows: float, width: int) -> bool:
    return width <= _FULL_WIDTH and rows >= 2 * width


def model_rank(found: Principal) -> int:
    """How many components predict the gaps. Enough must be left to tell the noise."""
    most = max(1, min(min(found.count, len(found.mean)) // 2, _MOST_RANK))
    if len(found.axes) <= most or found.spectrum is None:
        return min(len(found.axes), most)
    return min(count_from_spectrum(found), most)


@dataclass
class Filler:
    """Takes the `used` columns. `fill` works on them less `mean`, over `units`."""

    used: np.ndarray | None
    mean: np.ndarray
    units: np.ndarray
    fill: Callable[[np.ndarray], Any]

    def standard(self, chunk: Chunk) -> np.ndarray:
        """A copy on the host, in those units and with its gaps."""
        rows = to_numpy(chunk.values)
        if self.used is not None:
            rows = rows.compress(self.used, axis=1)
        rows = np.subtract(rows, self.mean, order="C")
        rows /= self.units
        return rows

    def filled_standard(self, chunk: Chunk) -> Array:
        rows = self.standard(chunk)
        self.fill(rows)
        return like(rows, chunk.values)

    def __call__(self, chunk: Chunk) -> Array:
        values = chunk.values
        rows = with_gaps(chunk)
        if self.used is not None:
            values = values[:, like(self.used, values, np.bool_)]
            rows = to_numpy(values)
        gaps = np.isnan(rows)
        if not gaps.any():
            return values
        if needs_gradient(values):
            raise InputError(
                f"{chunk.name} has gaps, whose values have no gradient: detach it"
            )
        standard = self.standard(chunk)
        self.fill(standard)
        return like(np.where(gaps, standard * self.units + self.mean, rows), values)

    def of(self, source: Source) -> Source:
        return ConvertedSource(source, self, len(self.mean))


def filled_rows(found: Principal, rows: Source) -> Source:
    """The rows, as `found` completes them."""
    width = len(found.mean)
    if found.remainder is None or not suits_full_covariance(found.count, width):
        leading = found.leading(model_rank(found))
        size = found.norm / math.sqrt(found.freedom or 1) or 1.0
        model = LowRankGaussian.of(
            to_numpy(double(leading.axes)),
            (leading.deviations / size) ** 2,
            (noise_deviation(leading) / size) ** 2,
        )
        return Filler(found.used, found.mean, found.units * size, model.fill).of(rows)

    kept = found.singular_values[:, None] * to_numpy(double(found.axes))
    factor = np.concatenate([kept, found.remainder])
    norms = column_norms(factor)
    varies = norms > width * EPSILON * norms.max()
    norms = np.where(varies, norms, 1)
    factor *= varies / norms
    full = FullGaussian.of(factor.T @ factor, found.freedom + 1)
    compiled = worth_compiling(min(rows.size, 1e9) * CONDITIONING_SAVING)
    fill = partial(full.fill, compiled=compiled)
    return Filler(found.used, found.mean, found.units * norms, fill).of(rows)
