"""Telling values that stand apart from the far end of a heavy tail."""

import numpy as np

# In standard deviations. A normal value passes it once in 500 million.
LEAST_SCORE = 6.0
LEAST_RATIO = 2.0  # of a value that stands out to the largest ordinary one
_DEVIATION_PER_MEDIAN = 1.5  # a normal sample's deviation over its median magnitude
_TAIL_CELLS = 16  # enough for the tail index to within a quarter
_LEAST_CELLS = 5  # fewer have no tail to speak of
# What is left of a normal sample's deviation without its largest eighth.
_TRIMMED = 0.75
_SHORT = 100  # a column with fewer cells shows too little of its tail


def stand_out(sizes: np.ndarray, rarity: float, ordinary: float = 0.0) -> np.ndarray:
    """Which magnitudes lie far beyond the tail of the others in their column.

    Gaps are NaN. Outliers would hide each other, so the largest 1, 2, 3, ... are set
    aside in turn. Below them, Hill's estimator gives the weight of the tail, and so how
    far it could reach. A tail that follows a power law passes the limit with a
    probability near exp(-rarity). Sizes below `ordinary` count as no tail at all.
    """
    ordered, counts = _descending(sizes)
    medians = ordered[np.arange(len(counts)), counts // 2]
    large = sizes / (LEAST_SCORE * _DEVIATION_PER_MEDIAN) > medians
    if not large.any():
        return large

    # From here on, a row is a column of `sizes`, and a column a number set aside.
    most = _most_outliers(counts)
    aside = np.arange(1, max(1, most.max()) + 1)
    ranks = np.arange(2 * len(aside) + _TAIL_CELLS + 1).clip(max=ordered.shape[1] - 1)
    logs = np.log(np.maximum(ordered[:, ranks], np.finfo(np.float64).tiny))
    spacings = -np.diff(logs)
    tail_index = _hill_estimates(spacings, counts, aside)
    reach = tail_index * (rarity + np.log(aside))

    # Under a power law the spacing below the k largest shrinks as 1/k, so a wide one
    # sets all k apart.
    least_spacing = np.log(LEAST_RATIO)
    no_tail = ordered[:, ranks[aside]] < ordinary
    widest = np.where(no_tail, least_spacing, np.maximum(reach / aside, least_spacing))
    apart = spacings[:, aside - 1] > widest

    margins = np.where(apart, widest, np.maximum(reach, least_spacing))
    log_limits = np.where(aside <= most[:, None], logs[:, aside] + margins, np.inf)
    with np.errstate(over="ignore"):
        return large & (sizes > np.exp(log_limits.min(axis=1)))


def _hill_estimates(
    spacings: np.ndarray, counts: np.ndarray, aside: np.ndarray
) -> np.ndarray:
    """Each column's tail index without its `aside` largest, from log spacings."""
    weighted = spacings * np.arange(1, spacings.shape[1] + 1)
    sums = np.cumsum(weighted, axis=1)
    upper_half = (counts[:, None] - aside) // 2
    used = np.clip(upper_half, 1, np.maximum(_TAIL_CELLS, aside))
    last_sums = np.take_along_axis(sums, aside + used - 1, axis=1)
    estimates = (last_sums - sums[:, aside - 1]) / used
    # Among many columns, some look light by chance.
    return np.maximum(estimates, np.median(estimates, axis=0))


def is_short(table: np.ndarray) -> bool:
    """Whether the columns have so few cells that their tails are judged together."""
    return bool(np.count_nonzero(~np.isnan(table)) < _SHORT * table.shape[1])


def trimmed_scale(sizes: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, without the sizes that could be outliers."""
    ordered, counts = _descending(sizes)
    most = _most_outliers(counts)
    kept = np.where(np.arange(ordered.shape[1]) < most[:, None], 0, ordered)
    kept_counts = np.maximum(counts - most, 1)
    root_mean_square = np.hypot.reduce(kept, axis=1) / np.sqrt(kept_counts)
    return np.where(root_mean_square > 0, root_mean_square / _TRIMMED, 1)


def _descending(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column as a sorted row, with zeros for its gaps, and its count of values."""
    rows = np.ascontiguousarray(sizes.T)
    ordered = np.sort(np.fmax(rows, 0))[:, ::-1]
    counts = np.count_nonzero(~np.isnan(rows), axis=1)
    return ordered, counts


def _most_outliers(counts: np.ndarray) -> np.ndarray:
    """An eighth of a column, or up to three in a short one. More are ordinary data."""
    few = np.where(counts < _LEAST_CELLS, 0, np.minimum(3, counts // 4))
    return np.maximum(counts // 8, few)
