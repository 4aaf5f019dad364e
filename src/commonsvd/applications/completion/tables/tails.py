"""Telling values that stand apart from the far end of a heavy tail."""

import numpy as np

LEAST_SCORE = (
    6.0  # in standard deviations; a normal value passes it once in 500 million
)
LEAST_RATIO = 2.0  # of a value that stands out to the largest ordinary one
_TAIL_CELLS = 16  # enough for the weight of a tail to within a quarter
_LEAST_CELLS = 5  # fewer have no tail to speak of
_TRIMMED = (
    0.75  # what is left of a normal sample's deviation without its largest eighth
)
_SHORT = 100  # a column with fewer cells shows too little of its tail


def stand_out(sizes: np.ndarray, rarity: float, ordinary: float = 0.0) -> np.ndarray:
    """Which of these magnitudes, with NaN for gaps, lie far beyond the tail of the others in their column.

    Outliers would hide each other, so the largest 1, 2, 3, ... are set aside in turn. Below them, Hill's estimator
    gives the weight of the tail, and so how far it could reach. A tail that follows a power law passes the limit with
    a probability near exp(-rarity). Sizes below `ordinary` count as no tail at all.
    """
    ordered, counts = _descending(sizes)
    medians = ordered[np.arange(len(counts)), counts // 2]
    large = (
        sizes / (LEAST_SCORE * 1.5) > medians
    )  # 1.5 medians are a standard deviation
    if not large.any():
        return large
    most = _most_outliers(counts)
    aside = np.arange(1, max(1, most.max()) + 1)
    ranks = np.arange(2 * len(aside) + _TAIL_CELLS + 1).clip(max=ordered.shape[1] - 1)
    logs = np.log(np.maximum(ordered[:, ranks], np.finfo(np.float64).tiny))
    gaps = -np.diff(logs)
    sums = np.cumsum(gaps * np.arange(1, len(ranks)), axis=1)
    used = np.clip((counts[:, None] - aside) // 2, 1, np.maximum(_TAIL_CELLS, aside))
    weights = (
        np.take_along_axis(sums, aside + used - 1, axis=1) - sums[:, aside - 1]
    ) / used
    weights = np.maximum(
        weights, np.median(weights, axis=0)
    )  # among many columns, some look light by chance
    reach = weights * (rarity + np.log(aside))

    # Under a power law the gap below the k largest shrinks as 1/k, so a wide one sets all k apart.
    least_gap = np.log(LEAST_RATIO)
    least_gaps = np.where(
        ordered[:, ranks[aside]] < ordinary,
        least_gap,
        np.maximum(reach / aside, least_gap),
    )
    apart = gaps[:, aside - 1] > least_gaps
    limits = logs[:, aside] + np.where(apart, least_gaps, np.maximum(reach, least_gap))
    limits = np.where(aside <= most[:, None], limits, np.inf).min(axis=1)
    with np.errstate(over="ignore"):
        return large & (sizes > np.exp(limits))


def is_short(table: np.ndarray) -> bool:
    """Whether the columns have so few known cells that their tails are better judged together."""
    return bool(np.count_nonzero(~np.isnan(table)) < _SHORT * table.shape[1])


def trimmed_scale(sizes: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, from its magnitudes without those that could be outliers."""
    ordered, counts = _descending(sizes)
    most = _most_outliers(counts)
    kept = np.where(np.arange(ordered.shape[1]) < most[:, None], 0, ordered)
    root_mean_square = np.hypot.reduce(kept, axis=1) / np.sqrt(
        np.maximum(counts - most, 1)
    )
    return np.where(root_mean_square > 0, root_mean_square / _TRIMMED, 1)


def _descending(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column as a sorted row that ends in zeros for its gaps, and its number of values."""
    rows = np.ascontiguousarray(sizes.T)
    return np.sort(np.fmax(rows, 0))[:, ::-1], np.count_nonzero(~np.isnan(rows), axis=1)


def _most_outliers(counts: np.ndarray) -> np.ndarray:
    """An eighth of a column, or up to three in a short one. More are a part of the data."""
    few = np.where(counts < _LEAST_CELLS, 0, np.minimum(3, counts // 4))
    return np.maximum(counts // 8, few)
