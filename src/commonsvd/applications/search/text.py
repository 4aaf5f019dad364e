"""Latent semantic analysis, blended with BM25."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, hstack

from commonsvd.applications.estimator import check_is_fitted
from commonsvd.applications.search.clusters import check_labels, membership
from commonsvd.applications.search.documents import Documents, check_texts, snippet
from commonsvd.applications.search.index import (
    Index,
    best_first,
    check_names,
    contenders,
    unit_rows,
)
from commonsvd.applications.search.latent import LatentSpace
from commonsvd.applications.search.vocabulary import Vocabulary
from commonsvd.applications.search.weights import WEIGHTINGS, bm25, term_weights
from commonsvd.engine.checks import check_choice, check_count
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.engine.threads import parallel_map
from commonsvd.errors import InputError
from commonsvd.linalg.products.sparse_operator import entry_rows

_FEEDBACK = 10  # documents
_QUERIES = 16  # share one read of their terms' postings
_REACHED = 0.3  # of a query's length; with this much in the components, they are trusted in full
_FOCUS = 4  # the power of their BM25 scores that weights them


class TextIndex(Index):
    """An index of texts. `commonsvd.LSA` documents it."""

    _stored = (
        "vectors_",
        "names_",
        "sources_",
        "documents_",
        "vocabulary_",
        "postings_",
        "space_",
    )
    _blank = "has no word that the index knows (stop words are not indexed)"

    def __init__(
        self,
        n_components: int | None = None,
        *,
        weighting: str = "log-entropy",
        center: bool = False,
        blend: float = 0.2,
        language: str | None = "auto",
        stem: bool = True,
        stop_words: bool | Sequence[str] = True,
        min_documents: int = 1,
    ) -> None:
        self.n_components = n_components
        self.weighting = weighting
        self.center = center
        self.blend = blend
        self.language = language
        self.stem = stem
        self.stop_words = stop_words
        self.min_documents = min_documents

    def fit(
        self, texts: Any, y: None = None, *, names: Iterable[Any] | None = None
    ) -> Self:
        """Index `texts`, any iterable of strings. `names` are shown in hits."""
        check_choice(self.weighting, "weighting", WEIGHTINGS)
        check_count(self.min_documents, "min_documents")
        self._checked_blend()
        if isinstance(texts, str):
            raise InputError(
                "texts is one string: pass a list with a string for each document"
            )
        names = aligned(names, "names", first_axis(texts), "texts")
        documents = Documents.of(check_texts(texts))
        names = check_names(names, len(documents))
        vocabulary, counts = Vocabulary.learn(
            documents, self.language, self.stem, self.stop_words
        )
        postings = counts.T.tocsr()
        weights = term_weights(postings, self.weighting, self.min_documents)
        self.space_ = LatentSpace.learn(
            postings.T.tocsr(), weights, self.weighting, self.n_components, self.center
        )
        self.names_, self.documents_, self.vocabulary_ = names, documents, vocabulary
        self.sources_ = None
        self.vectors_ = self.space_.directions(counts)[0]
        self._set_postings(postings)
        return self

    def transform(self, texts: Any) -> np.ndarray:
        """The coordinates of each text along the components, a row each."""
        check_is_fitted(self)
        return self.space_.coordinates(self._count(self._take(texts)))

    def fit_transform(
        self, texts: Any, y: None = None, *, names: Iterable[Any] | None = None
    ) -> np.ndarray:
        return self.fit(texts, names=names).space_.coordinates(self.postings_.T.tocsr())

    @property
    def terms_(self) -> list[str]:
        """The stems that the columns of `components_` stand for."""
        return self.vocabulary_.terms[: len(self.space_.axes)]

    @property
    def components_(self) -> np.ndarray:
        return self.space_.axes.T

    @property
    def singular_values_(self) -> np.ndarray:
        return self.space_.singular_values

    def topics(self, n_words: int = 8) -> list[list[str]]:
        """For each component, the words that weigh most in it. Those on its negative side begin with "-"."""
        check_is_fitted(self)
        words = self.vocabulary_.words
        return [
            ["-" * bool(row[i] < 0) + words[i] for i in _leading(abs(row), n_words)]
            for row in self.components_
        ]

    def cluster_words(self, labels: Any, n_words: int = 8) -> list[list[str]]:
        """For each cluster in `labels`, the words that most set it apart from the corpus."""
        check_is_fitted(self)
        weighted = self.space_.weigh(self.postings_.T.tocsr())
        means = membership(check_labels(labels, len(self.vectors_))) @ weighted
        usual = weighted.mean(axis=0) if means.shape[0] > 1 else 0
        excess = (
            means[[label]].toarray()[0] - usual for label in range(means.shape[0])
        )
        return [
            [self.vocabulary_.words[i] for i in _leading(row, n_words)]
            for row in excess
        ]

    def _checked_blend(self) -> float:
        if not isinstance(self.blend, Real) or not 0 <= float(self.blend) <= 1:
            raise InputError(
                f"blend is {self.blend!r}: pass a share from 0 (LSA alone) to 1 (BM25 alone)"
            )
        return float(self.blend)

    def _set_postings(self, postings: csr_array) -> None:
        self.postings_ = postings
        for derived in ("_bm25", "wordless_"):
            self.__dict__.pop(derived, None)

    @cached_property
    def _bm25(self) -> csr_array:
        return bm25(self.postings_)

    @cached_property
    def wordless_(self) -> np.ndarray:
        """Positions of the documents that hold no term."""
        return np.flatnonzero(self.postings_.sum(axis=0) == 0)

    def _empty_items(self) -> np.ndarray:
        return self.wordless_

    def _take(self, items: Any) -> Sequence[str]:
        return check_texts(items)

    def _count(self, texts: Sequence[str]) -> csr_array:
        return self.vocabulary_.count(Documents.of(texts))

    def _absorb(self, items: Sequence[str]) -> np.ndarray:
        documents = Documents.of(items)
        self.vocabulary_, counts = self.vocabulary_.grown(documents)
        earlier = self.postings_.copy()
        earlier.resize((counts.shape[1], earlier.shape[1]))
        self._set_postings(hstack([earlier, counts.T.tocsr()], format="csr"))
        self.documents_ += documents
        return self.space_.directions(counts)[0]

    def _score(self, queries: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        blend, counts = self._checked_blend(), self._count(queries)
        vectors, reach = self.space_.directions(counts)
        if np.float32(blend) == 0:  # as the scores hold it
            return vectors @ self.vectors_.T, reach == 0
        # The components say little about a query that lies mostly outside them, so BM25 gets more of its score.
        shares = blend / (blend + (1 - blend) * np.minimum(reach / _REACHED, 1))
        exact = self._matches(counts)
        for row in np.flatnonzero(np.diff(counts.indptr)):
            vectors[row] += self._feedback(exact[row])
            exact[row] *= shares[row] / exact[row].max()
        exact += ((1 - shares[:, None]) * unit_rows(vectors)) @ self.vectors_.T
        return exact, np.diff(counts.indptr) == 0

    def _matches(self, counts: csr_array) -> np.ndarray:
        """Each query's BM25 score for each document."""
        scores, table = (
            np.empty((counts.shape[0], len(self.vectors_)), np.float32),
            self._bm25,
        )

        def fill(start: int) -> None:
            batch = (
                counts[start : start + _QUERIES] if len(scores) > _QUERIES else counts
            )
            terms, places = np.unique(batch.indices, return_inverse=True)
            repeats = np.zeros((len(terms), batch.shape[0]), np.float32)
            repeats[places, entry_rows(batch)] = batch.data
            scores[start : start + _QUERIES] = (table[terms].T @ repeats).T

        parallel_map(fill, range(0, len(scores), _QUERIES))
        return scores

    def _feedback(self, matches: np.ndarray) -> np.ndarray:
        """The weighted mean vector of the best exact matches."""
        best = contenders(matches, _FEEDBACK, above=0)
        weights = (matches[best] / matches[best].max()) ** _FOCUS
        return weights @ self.vectors_[best] / weights.sum()

    def _snippets(self, query: str, positions: list[int]) -> Sequence[str | None]:
        found, ends = self._count([query]).indices, self.postings_.indptr
        terms = [
            self.vocabulary_.terms[i]
            for i in found[np.argsort(ends[found + 1] - ends[found])]
        ]  # rarest first
        return [
            snippet(self.documents_[i], terms, self.vocabulary_.analyzer)
            for i in positions
        ]


def _leading(weights: np.ndarray, count: int) -> list[int]:
    return best_first(
        weights, check_count(count, "n_words"), above=1e-6 * max(weights.max(), 0)
    )
