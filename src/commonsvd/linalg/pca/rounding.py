"""Which principal components are only rounding."""

import math

import numpy as np

from commonsvd.kernels.arrays import Array, double, to_numpy
from commonsvd.kernels.products import squared_sizes
from commonsvd.linalg.pca.moments import RowMean
from commonsvd.linalg.products.dense import EPSILON, epsilon, length, rank_cutoff

# The roundings that an entry may have gone through before it came here.
_ROUNDINGS = 4

# A component below this share of its columns' spread is what is left of an exact
# relation among them.
_CANCELLED = 0.01

# With a mean below this many deviations, even the crude bound on the error of centring
# is tiny.
_LARGE_OFFSET = 1e6

# Rows larger than this many usual ones are components of their own, and their rounding
# goes with them.
_OUTLYING = 100


def centring_error(summary: RowMean, axes: Array, values: np.ndarray) -> float:
    """The values' relative error from float64 sums over the rows, and their mean."""
    seen = (values > 0) & np.isfinite(values)
    if not seen.any():
        return 0.0
    root = math.sqrt(summary.weight)
    offset = length(summary.mean) / values[seen][-1] * root
    if offset > _LARGE_OFFSET:  # only the columns that an axis is made of count
        along_axes = np.abs(to_numpy(axes)[seen]) @ np.abs(summary.mean)
        offset = float((along_axes / values[seen]).max()) * root
    return EPSILON * (summary.count + offset)


def null_components(
    summary: RowMean, axes: Array, values: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """Which singular values the rounding of entries of this dtype could have made.

    Each is measured against the columns that its axis is made of, so that the units of
    the others play no part. All sizes below are in units of the largest value.
    """
    eps = epsilon(dtype)
    cutoff = rank_cutoff((summary.count, axes.shape[1]), np.float64)
    if values[0] == 0 or math.isinf(values[0]):
        return values <= cutoff * values[0]
    null = values == 0
    shares = values / values[0]
    root = math.sqrt(summary.weight)
    offsets = np.abs(summary.mean) / values[0] * root  # the norm of each column's mean

    # A bound for all columns together clears most components.
    of_one_column = eps * (offsets.max() + _ROUNDINGS)
    of_entries = of_one_column * _noise_growth(len(offsets), summary.count)
    most_noise = of_entries + EPSILON * length(offsets)
    doubtful = np.flatnonzero(~null & (shares <= max(most_noise, cutoff)))
    if not len(doubtful):
        return null

    # The size of each column, without its outliers.
    loadings = squared_sizes(to_numpy(double(axes)))
    spreads = np.sqrt(shares**2 @ loadings)
    usual = _OUTLYING * summary.usual_size / values[0] * root
    sizes = np.minimum(offsets + _ROUNDINGS * spreads, usual)

    # The noise along each doubtful axis. A Gaussian axis over c columns has fourth
    # powers that sum to 3 / c, which tells how many columns it is made of.
    own = loadings[doubtful]
    columns = np.minimum(3 / (own**2).sum(axis=1), len(offsets))
    noise = eps * np.sqrt(own @ sizes**2) * _noise_growth(columns, summary.count)
    noise += EPSILON * np.sqrt(own) @ np.minimum(offsets, usual)  # of batches' means

    # Columns that vary only in their last digit are taken at their word, unless others
    # vary far more.
    small = shares[doubtful]
    own_spreads = np.sqrt(own @ spreads**2)
    negligible = (small < _CANCELLED * own_spreads) | (small < _ROUNDINGS * eps)
    null[doubtful] = ((small <= noise) & negligible) | (small <= cutoff * own_spreads)
    return null


def _noise_growth(columns: np.ndarray | int, rows: int) -> np.ndarray:
    """The rounding that a component gathers from so many columns, over that of one.

    The largest singular value of noise goes as √rows + √columns.
    """
    return np.maximum(1, (1 + np.sqrt(columns / rows)) / 2)
