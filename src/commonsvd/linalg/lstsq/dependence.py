"""Whether columns that are dependent in norm are so in every row.

They may only seem so beside heavy rows or an offset.
"""

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import to_numpy
from commonsvd.linalg.lstsq.normal_equations import ScaledFactors
from commonsvd.linalg.lstsq.scaling import LIKE_SIZES, dynamic_range, worst_share
from commonsvd.linalg.products.dense import EPSILON, epsilon

# A column that varies by more roundings has a singular value that is surely real.
_LAST_DIGITS = 2048
_ROUNDINGS = 64  # what a computed null vector, and a row's product with it, are off by


def is_plainly_dependent(source: Source, factors: ScaledFactors, cutoff: float) -> bool:
    """Whether a random null vector takes each row to the rounding of its own terms."""
    basis = factors.project / np.linalg.norm(factors.project, axis=0)
    null = np.random.default_rng(0).standard_normal(len(basis))
    for _ in range(2):  # the second projection removes the rounding of the first
        null -= basis @ (basis.T @ null)
    noise = _ROUNDINGS * EPSILON * factors.condition
    null[np.abs(null) < noise * np.abs(null).max()] = 0
    if dynamic_range(factors.scales[null != 0]) > LIKE_SIZES:
        return False  # one dependence could hide another that is false
    null *= factors.scales

    def share(chunk: Chunk) -> float:
        rows = to_numpy(chunk.values)
        return worst_share(rows @ null, np.abs(rows) @ np.abs(null))

    holds_in_rows = source.reduce(share, max, check=False) < max(cutoff, noise)
    return holds_in_rows and not has_far_column(source)


def has_far_column(source: Source) -> bool:
    """Whether some column varies, but only in its last digits."""

    def extremes(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        rows = to_numpy(chunk.values)
        return rows.min(axis=0), rows.max(axis=0)

    def merge(first: tuple, second: tuple) -> tuple[np.ndarray, np.ndarray]:
        return np.minimum(first[0], second[0]), np.maximum(first[1], second[1])

    low, high = source.reduce(extremes, merge, check=False)
    half_ranges = high / 2 - low / 2  # the whole range may overflow
    last_digits = _LAST_DIGITS * epsilon(source.dtype) * np.abs(high)
    return bool(((half_ranges > 0) & (half_ranges < last_digits)).any())
