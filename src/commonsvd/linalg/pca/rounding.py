"""Which principal components are only rounding, and which values rounding cannot tell apart."""

import math
from typing import Any

import numpy as np

from commonsvd.kernels.arrays import Array, to_numpy
from commonsvd.linalg.products.dense import (
    EPSILON,
    double,
    epsilon,
    length,
    rank_cutoff,
)

_ROUNDINGS = 4  # that an entry may have gone through
_CANCELLED = 0.01  # of its columns' spread: a component this small is what is left of an exact relation among them
_LARGE_OFFSET = 1e6  # times a deviation; below it, even the crude bound on the error of centring is tiny
_OUTLYING = 100  # times a usual row: larger rows are components of their own, and their rounding goes with them


def equal_runs(values: np.ndarray, slack: np.ndarray | float) -> list[tuple[int, int]]:
    """Ranges (start, stop) of descending values in which each is within `slack` of the next."""
    close = values[:-1] - values[1:] <= slack
    if not close.any():
        return []
    edges = np.flatnonzero(np.diff(close, prepend=False, append=False))
    return [(int(start), int(stop) + 1) for start, stop in edges.reshape(-1, 2)]


def centring_error(mean: Any, axes: Array, values: np.ndarray) -> float:
    """The relative error in the singular values that float64 sums over the rows, and their rounded mean, may cause."""
    seen = (values > 0) & np.isfinite(values)
    if not seen.any():
        return 0.0
    root = math.sqrt(mean.weight)
    offset = length(mean.mean) / values[seen][-1] * root
    if offset > _LARGE_OFFSET:  # only the columns that an axis is made of count
        offset = (
            float(
                (np.abs(to_numpy(axes)[seen]) @ np.abs(mean.mean) / values[seen]).max()
            )
            * root
        )
    return EPSILON * (mean.count + offset)


def _gathered(columns: Any, rows: int) -> Any:
    """The rounding that a component gathers from so many columns, over that of one: σ₁ ∝ √rows + √columns."""
    return np.maximum(1, (1 + np.sqrt(columns / rows)) / 2)


def null_components(
    mean: Any, axes: Array, values: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """Which singular values the rounding of the entries could have made, for rows of this `Mean` and dtype.

    Each is measured against the columns that its axis is made of, so that the units of the others play no part.
    """
    eps, cutoff = epsilon(dtype), rank_cutoff((mean.count, axes.shape[1]), np.float64)
    if values[0] == 0 or math.isinf(values[0]):
        return values <= cutoff * values[0]
    shares, null = values / values[0], values == 0
    levels = np.abs(mean.mean) / values[0] * math.sqrt(mean.weight)
    most = eps * (levels.max() + _ROUNDINGS) * _gathered(
        len(levels), mean.count
    ) + EPSILON * length(levels)
    doubtful = np.flatnonzero(~null & (shares <= max(most, cutoff)))
    if not len(doubtful):
        return null
    squares, small = to_numpy(double(axes)) ** 2, shares[doubtful]
    spreads = np.sqrt(shares**2 @ squares)
    usual = _OUTLYING * mean.usual_size / values[0] * math.sqrt(mean.weight)
    sizes = np.minimum(levels + _ROUNDINGS * spreads, usual)
    columns = np.minimum(
        3 / (squares[doubtful] ** 2).sum(axis=1), len(levels)
    )  # in each axis, were it Gaussian
    noise = eps * np.sqrt(squares[doubtful] @ sizes**2) * _gathered(columns, mean.count)
    noise += (
        EPSILON * np.sqrt(squares[doubtful]) @ np.minimum(levels, usual)
    )  # the means of batches are rounded too
    along = np.sqrt(squares[doubtful] @ spreads**2)
    # Columns that vary only in their last digit are taken at their word, unless others vary far more.
    negligible = (small < _CANCELLED * along) | (small < _ROUNDINGS * eps)
    null[doubtful] = ((small <= noise) & negligible) | (small <= cutoff * along)
    return null
