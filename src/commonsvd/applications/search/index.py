"""What text and image search share: unit vectors, the top k, clusters, additions."""

import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from commonsvd.applications.estimator import ApplicationModel, check_is_fitted
from commonsvd.applications.search.clusters import cluster_vectors
from commonsvd.engine.checks import check_count
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.engine.memory import require_memory
from commonsvd.errors import AccuracyWarning, InputError
from commonsvd.summaries import summary_html
from commonsvd.types import Data, FloatArray, IndexArray

# `contenders` takes the maxima of blocks of scores. Several blocks for each wanted
# score keep its bound tight, and tiny blocks would cost more than they save.
_LARGEST_BLOCK = 1024
_SMALLEST_BLOCK = 32
_BLOCKS_PER_HIT = 4


class Hit(NamedTuple):
    """One result of a search.

    Attributes
    ----------
    index : int
        The item's position in the index.
    score : float
        Higher for a better match.
    name : str
        The name given for the item, or else its position.
    snippet : str or None
        For a text, a passage that matches.
    """

    index: int  # type: ignore[assignment]
    score: float
    name: str
    snippet: str | None = None


class Hits(list[Hit]):
    """The results of a search: a list of `Hit`, best first.

    Attributes
    ----------
    reason : str or None
        If there are no hits, why.
    """

    reason: str | None = None

    def _repr_html_(self) -> str:
        columns: dict[str, list[Any]] = {
            "name": [hit.name for hit in self],
            "score": [hit.score for hit in self],
        }
        if any(hit.snippet for hit in self):
            columns["snippet"] = [hit.snippet or "" for hit in self]
        return summary_html(f"{len(self)} hits", {"reason": self.reason}, columns)


def unit_rows(rows: np.ndarray, least: Any = 0.0) -> np.ndarray:
    """Rows of length one, as float32.

    A row no longer than `least` is rounding noise, and becomes zero.
    """
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    divisors = np.where(lengths > least, lengths, np.inf)
    return (rows / divisors[:, None]).astype(np.float32, copy=False)


def contenders(scores: np.ndarray, k: int, above: float) -> np.ndarray:
    """Positions of the k highest scores over `above`, and of any that tie with them.

    They come in the order of `scores`.
    """
    bound = _bound_on_kth(scores, k)
    found = np.flatnonzero(scores >= bound if bound > above else scores > above)
    if len(found) <= k:
        return found
    candidates = scores[found]
    kth_highest = np.partition(candidates, -k)[-k]
    return found[candidates >= kth_highest]


def _bound_on_kth(scores: np.ndarray, k: int) -> float:
    """A cheap lower bound on the kth highest score: the kth highest block maximum."""
    block = min(_LARGEST_BLOCK, len(scores) // (_BLOCKS_PER_HIT * k))
    maxima = scores
    if block >= _SMALLEST_BLOCK:
        maxima = np.maximum.reduceat(scores, np.arange(0, len(scores), block))
    if k >= len(maxima):
        return -np.inf
    return np.partition(maxima, -k)[-k]


def best_first(scores: np.ndarray, k: int, above: float) -> list[int]:
    """Positions of at most k scores over `above`. Equal scores keep their order."""
    found = contenders(scores, k, above)
    order = np.argsort(-scores[found], kind="stable")
    return found[order[:k]].tolist()


def as_list(items: Iterable[Any]) -> list[Any]:
    """Python's own values. Other libraries' columns would give theirs in wrappers."""
    for method in ("to_pylist", "to_list"):
        if hasattr(items, method):
            return getattr(items, method)()
    if hasattr(items, "coords") and hasattr(items, "to_numpy"):  # xarray
        return list(items.to_numpy())
    return list(items)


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
    """Items as unit vectors.

    A subclass says how items become vectors, and how queries score them.
    """

    vectors_: FloatArray
    names_: list[str] | None
    # By these the commands know each item's file again; "" for an item without one.
    sources_: list[str] | None = None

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
        """For each of these items, a passage that matches the query."""
        return [None] * len(positions)

    def name(self, index: int) -> str:
        """The name given for an item, or else its position.

        Parameters
        ----------
        index : int
            The item's position.

        Returns
        -------
        str
        """
        return str(index) if self.names_ is None else self.names_[index]

    def similarity(self, queries: Data) -> FloatArray:
        """The score of every item for each query.

        Parameters
        ----------
        queries : texts or images
            One or several. A blank query scores zero, with an `AccuracyWarning`.

        Returns
        -------
        ndarray of shape (n_queries, n_items)

        Raises
        ------
        InputError
            If a query cannot be read, or the scores would not fit in memory.
        """
        check_is_fitted(self)
        checked = self._take(queries)
        require_memory(
            8 * len(checked) * len(self.vectors_),  # two arrays of float32
            "The scores",
            "pass fewer queries at a time",
        )
        scores, blank = self._score(checked)
        if blank.any():
            message = (
                f"query {blank.argmax()} {self._blank}, so it scores zero "
                f"({blank.sum()} such in all)"
            )
            warnings.warn(message, AccuracyWarning, stacklevel=2)
        return scores

    def search(
        self,
        query: str | os.PathLike[str] | Data,
        k: int = 10,
        *,
        min_score: float = -np.inf,
    ) -> Hits:
        """The best items for one query.

        Parameters
        ----------
        query : text or image
            One text, or one image.
        k : int, default 10
            The most hits to return. Equal scores come in the order of the index.
        min_score : float, optional
            Leave out hits that score no more than this.

        Returns
        -------
        Hits
            A list of hits with `index`, `score`, `name` and `snippet`. If it is empty,
            its `reason` says why.

        Raises
        ------
        InputError
            If the query cannot be read, or `k` is not a count.
        """
        check_is_fitted(self)
        k = check_count(k, "k")
        (scores,), (blank,) = self._score(self._take([query]))
        hits = Hits()
        if blank:
            hits.reason = f"the query {self._blank}"
            return hits
        scores[self._empty_items()] = -np.inf
        best = best_first(scores, k, min_score)
        for index, snippet in zip(best, self._snippets(query, best), strict=True):
            hits.append(Hit(index, float(scores[index]), self.name(index), snippet))
        if not hits:
            hits.reason = f"nothing scores above {min_score:g}"
        return hits

    def cluster(
        self,
        n: int,
        *,
        method: Literal["auto", "kmeans", "ward"] = "auto",
        metric: Literal["cosine", "spearman"] = "cosine",
        random_state: int = 0,
    ) -> IndexArray:
        """Group the items.

        Parameters
        ----------
        n : int
            How many clusters.
        method : {"auto", "kmeans", "ward"}, default "auto"
            The memory of "ward" grows with the square of the count. "auto" is k-means,
            started from Ward's clusters of at most 4,000 items.
        metric : {"cosine", "spearman"}, default "cosine"
            "spearman" is the rank correlation of the coordinates.
        random_state : int, default 0
            Seeds k-means, and the choice of those items.

        Returns
        -------
        ndarray of shape (n_items,)
            A label for each item: 0 for the largest cluster up to n − 1, or −1 for an
            item with no vector.

        Raises
        ------
        InputError
            If an option cannot be used.
        """
        check_is_fitted(self)
        return cluster_vectors(self.vectors_, n, method, metric, random_state)

    def add(self, items: Data, names: Iterable[Any] | None = None) -> Self:
        """Append items, placed in the coordinates that `fit` learned.

        Not to be called while other threads search.

        Parameters
        ----------
        items : texts or images
            One or several.
        names : iterable, optional
            A name for each, to be shown in hits.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If an item cannot be read, or the names are not one for each.
        """
        check_is_fitted(self)
        names = aligned(names, "names", first_axis(items), "items")
        checked = self._take(items)
        names = check_names(names, len(checked))
        before, width = self.vectors_.shape
        after = before + len(checked)
        require_memory(4 * after * width, "The larger index")  # of float32
        self.vectors_ = np.concatenate([self.vectors_, self._absorb(checked)])
        if names or self.names_:
            earlier = self.names_ or map(str, range(before))
            added = names or map(str, range(before, after))
            self.names_ = [*earlier, *added]
        if self.sources_:
            self.sources_ = self.sources_ + [""] * len(checked)
        return self
