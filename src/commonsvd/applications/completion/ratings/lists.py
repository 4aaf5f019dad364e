"""Lists of items: those that suit a user, and those that are like another."""

from functools import cached_property
from itertools import chain

import numpy as np
from scipy.sparse import csr_array

from commonsvd.applications.completion.ratings.factors import Side
from commonsvd.applications.completion.ratings.ranking import Ranking, damped
from commonsvd.applications.completion.ratings.reranking import (
    CANDIDATES,
    SCORES_AT_ONCE,
    Features,
)
from commonsvd.applications.search.index import best_first
from commonsvd.engine.blas import single_blas
from commonsvd.engine.threads import parallel_map
from commonsvd.linalg.products.sparse_operator import with_values

# An item's chance is multiplied by exp(_TILT × its standardised predicted rating),
# which is clipped so that no wild prediction outweighs the chance itself.
_TILT = 0.8
_LARGEST_TILTED_RATING = 5
_NEGLIGIBLE_CHANCE = 1e-4  # beside the largest: the rounding of float32 sums
_POPULARITY_WEIGHT = 1e-24  # so small that it orders only the items without a chance
_SUPPORT = 5  # users; a likeness that rests on so few counts half


class Lister:
    """Makes one fitted model's lists. Users and items are positions in `history`."""

    def __init__(
        self, history: csr_array, ranking: Ranking, users: Side, items: Side
    ) -> None:
        self.history = history
        self.ranking = ranking
        self.popularity = np.bincount(history.indices, minlength=history.shape[1])
        self.users = users.vectors
        # Products are formed in float64, so that a list hardly depends on the way in
        # which BLAS rounds for one user or for many. Newer items get zeros.
        newer = history.shape[1] - len(ranking.vectors)
        self.vectors = np.pad(ranking.vectors.astype(np.float64), ((0, newer), (0, 0)))
        self.items = items.vectors[:-1].astype(np.float64)  # less the unseen item
        reranker = ranking.reranker
        self.features = Features(reranker, ranking.vectors) if reranker else None

    def most_popular(self, k: int) -> np.ndarray:
        return np.array(best_first(self.popularity, k, -np.inf), np.intp)

    def for_users(self, rows: np.ndarray, k: int) -> list[np.ndarray]:
        """Each user's best `k` new items. The row −1 gets the most popular."""
        known = rows[rows >= 0]
        length = max(1, SCORES_AT_ONCE // len(self.vectors))
        blocks = [
            known[start : start + length] for start in range(0, len(known), length)
        ]
        with single_blas():
            found = parallel_map(lambda block: self._for_block(block, k), blocks)
        lists = chain.from_iterable(found)
        popular = self.most_popular(k) if len(known) < len(rows) else known[:0]
        return [next(lists) if row >= 0 else popular for row in rows]

    def _for_block(self, rows: np.ndarray, k: int) -> list[np.ndarray]:
        chosen = [self._chosen_by(row) for row in rows]
        tastes = np.array([liking @ self.vectors[items] for items, liking in chosen])
        chances = (tastes @ self.vectors.T).astype(np.float32)
        users = self.users[rows]
        users[:, 0] = 1  # picks each item's bias; the user's own would change no order
        ratings = (users @ self.items.T).astype(np.float32)
        tilts = _TILT * ratings.clip(-_LARGEST_TILTED_RATING, _LARGEST_TILTED_RATING)

        # Popularity decides among the items of which the ranking says nothing.
        sizes = np.abs(chances)
        is_ranked = sizes > _NEGLIGIBLE_CHANCE * sizes.max(axis=1, keepdims=True)
        fallback = (_POPULARITY_WEIGHT * self.popularity).astype(np.float32)
        scores = np.where(is_ranked, chances * np.exp(tilts), fallback)

        lists = []
        for user, (items, liking) in enumerate(chosen):
            scores[user, items] = -np.inf
            best = np.array(
                best_first(scores[user], max(k, CANDIDATES), -np.inf), np.intp
            )
            head = best[:CANDIDATES]
            head = head[is_ranked[user, head] & (chances[user, head] > 0)]
            best[: len(head)] = self._reranked(items, liking, head, tilts[user, head])
            lists.append(best[:k])
        return lists

    def _chosen_by(self, row: int) -> tuple[np.ndarray, np.ndarray]:
        """A user's items, and the liking for each."""
        own = slice(*self.history.indptr[row : row + 2])
        return self.history.indices[own], self.ranking.liking(self.history.data[own])

    def _reranked(
        self, items: np.ndarray, liking: np.ndarray, head: np.ndarray, tilts: np.ndarray
    ) -> np.ndarray:
        if self.features is None or not len(head):
            return head
        known = items < len(self.ranking.vectors)
        described = self.features.of(items[known], liking[known], head)
        logits = self.features.reranker.weights @ described + tilts
        return head[np.argsort(-logits, kind="stable")]

    @cached_property
    def _unit_columns(self) -> csr_array:
        """The liking, with the most active users damped, and columns of length one."""
        history = self.history
        weighted = damped(with_values(history, self.ranking.liking(history.data)))
        squares = np.bincount(history.indices, weighted.data**2, history.shape[1])
        return with_values(history, weighted.data / np.sqrt(squares[history.indices]))

    def like_item(self, column: int, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `k` other items that the same users choose, and their similarities."""
        units = self._unit_columns
        entries = np.flatnonzero(units.indices == column)
        theirs = units[np.searchsorted(units.indptr, entries, "right") - 1]
        cosines = units.data[entries] @ theirs
        shared = np.bincount(theirs.indices, minlength=len(cosines))
        similarities = cosines * shared / (shared + _SUPPORT)
        similarities[column] = 0
        best = np.array(best_first(similarities, k, 0), np.intp)
        return best, similarities[best]
