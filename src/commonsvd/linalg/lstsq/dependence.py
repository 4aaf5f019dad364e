"""Whether columns that are dependent in norm are so in every row, or only seem so beside heavy rows or an offset."""

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import to_numpy
from commonsvd.linalg.lstsq.normal_equations import ScaledFactors
from commonsvd.linalg.lstsq.solution import LIKE_SIZES, spread, worst_share
from commonsvd.linalg.products.dense import EPSILON, epsilon

_LAST_DIGITS = 2048  # a column that varies by more roundings than this has a singular value that is surely real
_ROUNDINGS = (
    64  # what a computed null vector, and a row's product with it, may be off by
)


def is_plainly_dependent(source: Source, factors: ScaledFactors, cutoff: float) -> bool:
    """Whether a random null vector of the factor takes each row to the rounding of that row's own terms."""
    basis = factors.project / np.linalg.norm(factors.project, axis=0)
    null = np.random.default_rng(0).standard_normal(len(basis))
    for _ in range(2):
        null -= basis @ (basis.T @ null)
    noise = _ROUNDINGS * EPSILON * factors.condition
    null[np.abs(null) < noise * np.abs(null).max()] = 0
    if (
        spread(factors.scales[null != 0]) > LIKE_SIZES
    ):  # one dependence could then hide another that is false
        return False
    null *= factors.scales

    def share(chunk: Chunk) -> float:
        rows = to_numpy(chunk.values)
        return worst_share(rows @ null, np.abs(rows) @ np.abs(null))

    return source.reduce(share, max, check=False) < max(
        cutoff, noise
    ) and not has_far_column(source)


def has_far_column(source: Source) -> bool:
    """Whether some column varies, but only in its last digits."""

    def extremes(chunk: Chunk) -> np.ndarray:
        rows = to_numpy(chunk.values)
        return np.stack([rows.max(axis=0), -rows.min(axis=0)])

    high, negated_low = source.reduce(
        extremes, lambda a, b: np.maximum(a, b), check=False
    )
    half_ranges = high / 2 + negated_low / 2
    return bool(
        (
            (half_ranges > 0)
            & (half_ranges < _LAST_DIGITS * epsilon(source.dtype) * np.abs(high))
        ).any()
    )
