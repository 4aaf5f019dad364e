"""A model for ranking: a filtered SVD of who liked what.

A rating counts by its quantile among all ratings, plus a little, and a gap as zero, which gives a user's row q.
The scores are q·V·diag(gains)·Vᵀ. The gains are those that best find ratings which were hidden.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from commonsvd.applications.completion.ratings.factors import rough_svd
from commonsvd.applications.completion.ratings.observations import select_entries
from commonsvd.engine.threads import parallel_map
from commonsvd.linalg.products.sparse_operator import entry_rows, with_values

_RANK = 128
_LEVELS = 1024
_INTEREST = 0.3  # even the lowest rating shows that the user chose the item
_ACTIVITY_POWER = 0.25  # the most active users would otherwise set the directions alone
_PROBED_USERS, _PROBED_ITEMS, _PROBED_LIST = 1000, 3000, 20
# A filter is σᵖ / (σᵖ + σⱼᵖ), given as (p, j): ridge regression where p = 2, and nearly truncation where p is large.
_FILTERS = (
    (2, 4),
    (2, 1),
    (2, 12),
    (2, 36),
    (4, 12),
    (4, 36),
    (16, 3),
    (16, 6),
    (16, 12),
    (16, 24),
    (16, 48),
)


@dataclass(frozen=True)
class Ranking:
    """`levels` are evenly spaced quantiles of the ratings, and `vectors` is V·√gains, with a row for each item."""

    levels: np.ndarray
    vectors: np.ndarray

    def scores(self, items: np.ndarray, ratings: np.ndarray, count: int) -> np.ndarray:
        """A score for each of `count` items, given one user's ratings. Items newer than the model score zero."""
        known = items < len(self.vectors)
        taste = _liking(self.levels, ratings[known]) @ self.vectors[items[known]]
        return np.pad(
            np.einsum("ij,j->i", self.vectors, taste), (0, count - len(self.vectors))
        )


def _liking(levels: np.ndarray, ratings: np.ndarray) -> np.ndarray:
    places = np.searchsorted(levels, ratings, "left") + np.searchsorted(
        levels, ratings, "right"
    )
    return places.astype(np.float32) / (2 * len(levels)) + _INTEREST


def _directions(liking: csr_array) -> tuple[np.ndarray, np.ndarray]:
    counts = np.diff(liking.indptr)
    weighted = liking.data * np.repeat(
        np.maximum(counts, 1).astype(np.float32) ** -_ACTIVITY_POWER, counts
    )
    _, S, Vh = rough_svd(with_values(liking, weighted), _RANK)
    return S / S[0], Vh.T


def _gains(values: np.ndarray, power: int, knee: int) -> np.ndarray:
    raised = values.astype(np.float64) ** power
    return (
        raised / (raised + max(raised[min(knee, len(values) - 1)], 1e-2**power))
    ).astype(np.float32)


def _best_filter(
    values: np.ndarray, V: np.ndarray, shown: csr_array, hidden: csr_array
) -> tuple[int, int]:
    """The filter whose short lists hold most of each user's hidden liking, if it beats the first beyond chance."""
    if hidden.nnz == 0:
        return _FILTERS[0]
    popular = np.argsort(-shown.sum(axis=0), kind="stable")[:_PROBED_ITEMS]
    users = np.flatnonzero(np.diff(hidden.indptr))
    wanted, rated = (
        hidden[users][:, popular].toarray() ** 2,
        shown[users][:, popular].nonzero(),
    )
    wanted /= hidden[users].power(2).sum(axis=1)[:, None]
    tastes, length = shown[users] @ V, min(_PROBED_LIST, 1 + len(popular) // 10)

    def recalls(candidate: tuple[int, int]) -> np.ndarray:
        scores = (tastes * _gains(values, *candidate)) @ V[popular].T
        scores[rated] = -np.inf
        return np.sum(
            wanted,
            axis=1,
            where=scores >= np.partition(scores, -length, axis=1)[:, -length, None],
        )

    found = np.array(parallel_map(recalls, _FILTERS))
    lead = found - found[0]
    return _FILTERS[
        int(np.argmax(lead.mean(axis=1) - 2 * lead.std(axis=1) / np.sqrt(len(users))))
    ]


def fit_ranking(history: csr_array, rng: np.random.Generator) -> Ranking:
    levels = np.sort(history.data)[
        (2 * np.arange(_LEVELS) + 1) * history.nnz // (2 * _LEVELS)
    ]
    liking = with_values(history, _liking(levels, history.data))
    probed = rng.permutation(history.shape[0]) < _PROBED_USERS
    hidden = probed[entry_rows(history)] & (rng.random(history.nnz, np.float32) < 0.2)
    hidden[0] = False  # something must be left
    shown = select_entries(liking, ~hidden)
    values, V = _directions(shown)
    best = _best_filter(values, V, shown, select_entries(liking, hidden))
    if hidden.mean() > 0.01:  # fewer make no difference to the directions
        values, V = _directions(liking)
    gains = _gains(values, *best)
    kept = gains > 1e-3
    return Ranking(levels, np.ascontiguousarray(V[:, kept] * np.sqrt(gains[kept])))
