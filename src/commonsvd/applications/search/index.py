"""What text and image search share: unit vectors, their cosines, the top k, clusters, and adding items."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from commonsvd.applications.estimator import ApplicationModel, check_is_fitted
from commonsvd.applications.search.clusters import cluster_vectors
from commonsvd.engine.checks import check_count
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.engine.memory import require_memory
from commonsvd.errors import AccuracyWarning, InputError

_BLOCK = 1024


class Hit(NamedTuple):
    """One result: the item's position in the index, its score and name, and for a text a passage that matches."""

    index: int  # type: ignore[assignment]
    score: float
    name: str
    snippet: str | None = None


class Hits(list[Hit]):
    """Results, best first. If there are none, `reason` says why."""

    reason: str | None = None


def unit_rows(rows: np.ndarray, least: Any = 0.0) -> np.ndarray:
    """Rows of length one, as float32. A row no longer than `least` is rounding noise, and becomes zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return (rows / np.where(lengths > least, lengths, np.inf)[:, None]).astype(
        np.float32, copy=False
    )


def contenders(scores: np.ndarray, k: int, above: float) -> np.ndarray:
    """Positions of the k highest scores over `above`, and of any that tie with them, in the order of `scores`."""
    # The kth highest of the blocks' maxima bounds the kth highest score, and is far cheaper to find.
    block = min(_BLOCK, len(scores) // (4 * k))
    maxima = (
        scores
        if block < 32
        else np.maximum.reduceat(scores, np.arange(0, len(scores), block))
    )
    bound = np.partition(maxima, -k)[-k] if k < len(maxima) else -np.inf
    found = np.flatnonzero(scores >= bound if bound > above else scores > above)
    return (
        found
        if len(found) <= k
        else found[scores[found] >= np.partition(scores[found], -k)[-k]]
    )


def best_first(scores: np.ndarray, k: int, above: float) -> list[int]:
    found = contenders(scores, k, above)
    return found[np.argsort(-scores[found], kind="stable")[:k]].tolist()


def as_list(items: Iterable[Any]) -> list[Any]:
    """Python's own values. Other libraries' columns would give theirs in wrappers."""
    for method in ("to_pylist", "to_list"):
        if hasattr(items, method):
            return getattr(items, method)()
    return list(
        items.to_numpy()
        if hasattr(items, "coords") and hasattr(items, "to_numpy")
        else items
    )


def check_names(names: Iterable[Any] | None, count: int) -> list[str] | None:
    if names is None:
        return None
    checked = [names] if isinstance(names, str) else list(map(str, as_list(names)))
    if len(checked) != count:
        raise InputError(
            f"names has {len(checked)} entries for {count} items: pass one for each"
        )
    return checked


class Index(ApplicationModel):
    """Items as unit vectors. A subclass says how items become vectors, and how queries score them."""

    vectors_: np.ndarray
    names_: list[str] | None
    sources_: list[str] | None = (
        None  # by which the commands know each item's file again; "" for none
    )
    _blank = ""  # why a query cannot be compared with anything

    def _take(self, items: Any) -> Sequence[Any]:
        """A checked sequence of items, from one or several."""
        raise NotImplementedError

    def _absorb(self, items: Sequence[Any]) -> np.ndarray:
        """The vectors of items that are being added."""
        raise NotImplementedError

    def _score(self, queries: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """Scores (queries, items), and whether each query is blank."""
        raise NotImplementedError

    def _empty_items(self) -> np.ndarray:
        """Positions of the items that no query can match."""
        return np.empty(0, np.int64)

    def _snippets(self, query: Any, positions: list[int]) -> Sequence[str | None]:
        return [None] * len(positions)

    def name(self, index: int) -> str:
        """The name given for an item, or else its position."""
        return str(index) if self.names_ is None else self.names_[index]

    def similarity(self, queries: Any) -> np.ndarray:
        """The score of every item for each query, with shape (queries, items). A blank query scores zero."""
        check_is_fitted(self)
        queries = self._take(queries)
        require_memory(
            8 * len(queries) * len(self.vectors_),
            "The scores",
            "pass fewer queries at a time",
        )
        scores, blank = self._score(queries)
        if blank.any():
            message = f"query {blank.argmax()} {self._blank}, so it scores zero ({blank.sum()} such in all)"
            warnings.warn(message, AccuracyWarning, stacklevel=2)
        return scores

    def search(self, query: Any, k: int = 10, *, min_score: float = -np.inf) -> Hits:
        """The best items for one query.

        Args:
            query: One text, or one image.
            k: The most hits to return. Equal scores come in the order of the index.
            min_score: Leave out hits that score no more than this.

        Returns:
            A list of hits with `index`, `score`, `name` and `snippet`. If it is empty, its `reason` says why.
        """
        check_is_fitted(self)
        k = check_count(k, "k")
        (scores,), (blank,) = self._score(self._take([query]))
        scores[self._empty_items()] = -np.inf
        best = [] if blank else best_first(scores, k, min_score)
        snippets = zip(best, self._snippets(query, best), strict=True)
        hits = Hits(
            Hit(i, float(scores[i]), self.name(i), snippet) for i, snippet in snippets
        )
        if not hits:
            hits.reason = (
                f"the query {self._blank}"
                if blank
                else f"nothing scores above {min_score:g}"
            )
        return hits

    def cluster(
        self,
        n: int,
        *,
        method: str = "auto",
        metric: str = "cosine",
        random_state: int = 0,
    ) -> np.ndarray:
        """A label for each item: 0 for the largest cluster up to n − 1, or −1 for an item with no vector.

        Args:
            n: How many clusters.
            method: "kmeans", "ward" (memory grows with the square of the count), or "auto": k-means, started from
                Ward's clusters of at most 4,000 items.
            metric: "cosine", or "spearman" for the rank correlation of the coordinates.
            random_state: Seeds k-means, and the choice of those items.
        """
        check_is_fitted(self)
        return cluster_vectors(self.vectors_, n, method, metric, random_state)

    def add(self, items: Any, names: Iterable[Any] | None = None) -> Self:
        """Append items, placed in the coordinates that `fit` learned. Not to be called while other threads search."""
        check_is_fitted(self)
        names = aligned(names, "names", first_axis(items), "items")
        items = self._take(items)
        names, before = check_names(names, len(items)), len(self.vectors_)
        require_memory(
            4 * (before + len(items)) * self.vectors_.shape[1], "The larger index"
        )
        self.vectors_ = np.concatenate([self.vectors_, self._absorb(items)])
        if names or self.names_:
            added = names or map(str, range(before, len(self.vectors_)))
            self.names_ = [*(self.names_ or map(str, range(before))), *added]
        if self.sources_:
            self.sources_ = self.sources_ + [""] * len(items)
        return self
