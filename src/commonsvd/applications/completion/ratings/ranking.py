"""A model for ranking: a filtered SVD of who liked what.

A rating counts by its quantile among all ratings, plus a little, events by the
logarithm of their number, and a gap as zero, which gives a user's row q. The scores are
q·V·diag(gains)·Vᵀ. The gains are those that best find choices which were hidden.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from commonsvd.applications.completion.ratings import reranking
from commonsvd.applications.completion.ratings.factors import rough_svd
from commonsvd.applications.completion.ratings.observations import select_entries
from commonsvd.engine.threads import parallel_map
from commonsvd.linalg.products.sparse_operator import entry_rows, with_values

_RANK = 128  # well past the last knee of `_FILTERS`
_LEVELS = 1024  # quantiles; far finer than any scale of ratings
_INTEREST = 0.3  # even the lowest rating shows that the user chose the item
_ACTIVITY_POWER = 0.25  # the most active users would otherwise set the directions alone
_LEAST_KNEE = 1e-2  # of the largest singular value; the rough SVD resolves no less
_LEAST_GAIN = 1e-3  # a direction with less hardly moves a score, and is not stored

# The trial of the filters, whose dense scores are bounded by these users and items.
_PROBED_USERS = 1000
_PROBED_ITEMS = 3000
_PROBED_LIST = 20  # about as many recommendations as a user looks at
_HIDDEN_SHARE = 0.2  # of a probed user's ratings; the rest still show the taste
_NEGLIGIBLE_SHARE = 0.01  # of all ratings; fewer make no difference to the directions
_STANDARD_ERRORS = 2  # by which a filter must beat the first, so as not to be luck

# A filter is σᵖ / (σᵖ + σⱼᵖ), given as (p, j): ridge regression where p = 2, and nearly
# truncation where p is large.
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
    """What scores the items for a user.

    Attributes
    ----------
    levels : ndarray or None
        Evenly spaced quantiles of the ratings. None for events.
    vectors : ndarray of shape (items, directions)
        V·√gains.
    reranker : Reranker or None
        None where there were too few users to learn one, or it did worse.
    """

    levels: np.ndarray | None
    vectors: np.ndarray
    reranker: reranking.Reranker | None = None

    def liking(self, values: np.ndarray) -> np.ndarray:
        return _liking(self.levels, values)


def _liking(levels: np.ndarray | None, ratings: np.ndarray) -> np.ndarray:
    """Each rating's quantile, in the middle of its ties, plus `_INTEREST`.

    Without `levels` they are counts of events, of which each further one says less.
    """
    if levels is None:
        return np.log2(1 + ratings).astype(np.float32)
    first = np.searchsorted(levels, ratings, "left")
    last = np.searchsorted(levels, ratings, "right")
    return (first + last).astype(np.float32) / (2 * len(levels)) + _INTEREST


def damped(liking: csr_array) -> csr_array:
    """With less weight on the most active users."""
    counts = np.diff(liking.indptr)
    user_weights = np.maximum(counts, 1).astype(np.float32) ** -_ACTIVITY_POWER
    return with_values(liking, liking.data * np.repeat(user_weights, counts))


def _directions(liking: csr_array, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """The singular values, relative to the largest, and the right vectors."""
    _, S, Vh = rough_svd(damped(liking), rank)
    return S / S[0], Vh.T


def _gains(values: np.ndarray, power: int, knee: int) -> np.ndarray:
    """One of `_FILTERS`, applied to relative singular values."""
    raised = values.astype(np.float64) ** power
    at_knee = raised[min(knee, len(values) - 1)]
    at_knee = max(at_knee, _LEAST_KNEE**power)
    return (raised / (raised + at_knee)).astype(np.float32)


def _best_filter(
    values: np.ndarray, V: np.ndarray, shown: csr_array, hidden: csr_array
) -> tuple[int, int]:
    """The filter with the best recall, if it beats the first beyond chance.

    A user's recall is the share of hidden liking that a short list holds.
    """
    if hidden.nnz == 0:
        return _FILTERS[0]
    popular = np.argsort(-shown.sum(axis=0), kind="stable")[:_PROBED_ITEMS]
    users = np.flatnonzero(np.diff(hidden.indptr))
    wanted = hidden[users][:, popular].toarray() ** 2
    wanted /= hidden[users].power(2).sum(axis=1)[:, None]
    rated = shown[users][:, popular].nonzero()
    tastes = shown[users] @ V
    length = min(_PROBED_LIST, 1 + len(popular) // 10)

    def recalls(candidate: tuple[int, int]) -> np.ndarray:
        scores = (tastes * _gains(values, *candidate)) @ V[popular].T
        scores[rated] = -np.inf
        last_listed = np.partition(scores, -length, axis=1)[:, -length, None]
        return np.sum(wanted, axis=1, where=scores >= last_listed)

    found = np.array(parallel_map(recalls, _FILTERS))
    lead = found - found[0]
    margin = _STANDARD_ERRORS * lead.std(axis=1) / np.sqrt(len(users))
    return _FILTERS[int(np.argmax(lead.mean(axis=1) - margin))]


def _filtered(
    liking: csr_array, values: np.ndarray, V: np.ndarray, best: tuple[int, int]
) -> reranking.Features:
    """V·√gains, with a reranker that has yet to get its weights."""
    gains = _gains(values, *best)
    kept = gains > _LEAST_GAIN
    vectors = np.ascontiguousarray(V[:, kept] * np.sqrt(gains[kept]))
    others = np.array([_gains(values, *other) for other in reranking.FILTERS])
    reranker = reranking.unweighted(liking, others[:, kept] / gains[kept])
    return reranking.Features(reranker, vectors)


def fit_ranking(
    history: csr_array, rng: np.random.Generator, events: bool, rank: int | None = None
) -> Ranking:
    """Choose the filter and the reranker on hidden choices, and apply them to all."""
    levels = None
    if not events:
        midpoints = (2 * np.arange(_LEVELS) + 1) * history.nnz // (2 * _LEVELS)
        levels = np.sort(history.data)[midpoints]
    liking = with_values(history, _liking(levels, history.data))

    probed = rng.permutation(history.shape[0]) < _PROBED_USERS
    drawn = rng.random(history.nnz, np.float32) < _HIDDEN_SHARE
    is_hidden = probed[entry_rows(history)] & drawn
    is_hidden[0] = False  # something must be left
    shown = select_entries(liking, ~is_hidden)
    hidden = select_entries(liking, is_hidden)
    values, V = _directions(shown, rank or _RANK)
    best = _best_filter(values, V, shown, hidden)
    weights = reranking.learn_weights(_filtered(shown, values, V, best), shown, hidden)

    if is_hidden.mean() > _NEGLIGIBLE_SHARE:
        values, V = _directions(liking, rank or _RANK)
    final = _filtered(liking, values, V, best)
    if weights is None:
        return Ranking(levels, final.vectors)
    return Ranking(levels, final.vectors, replace(final.reranker, weights=weights))
