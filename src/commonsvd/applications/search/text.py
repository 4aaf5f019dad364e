"""Latent semantic analysis, blended with BM25."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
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
from commonsvd.types import Data, FloatArray, IndexArray

# Pseudo-relevance feedback takes BM25's best documents, ten as is customary, and
# weights them by a high power of their scores so that the very best lead.
_FEEDBACK_DOCUMENTS = 10
_FEEDBACK_POWER = 4
_QUERY_BATCH = 16  # queries that share one read of their terms' postings
# With this share of a query's length in the components, they are trusted in full.
_FULL_REACH = 0.3
_NEGLIGIBLE_WEIGHT = 1e-6  # beside the largest: about the rounding of float32


class TextIndex(Index):
    """An index of texts. `commonsvd.LSA` documents it."""

    documents_: Documents
    vocabulary_: Vocabulary
    postings_: csr_array  # the counts, as (terms, documents)
    space_: LatentSpace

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
        weighting: Literal["log-entropy", "tf-idf", "count", "binary"] = "log-entropy",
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
        self, texts: Data, y: object = None, *, names: Iterable[Any] | None = None
    ) -> Self:
        """Index a corpus.

        Parameters
        ----------
        texts : iterable of str
            A string for each document.
        y : ignored
        names : iterable, optional
            A name for each document, to be shown in hits.

        Returns
        -------
        self

        Raises
        ------
        InputError
            If the texts, the names or a parameter cannot be used.
        """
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
        self.names_ = names
        self.documents_ = documents
        self.vocabulary_ = vocabulary
        self.sources_ = None
        self.vectors_ = self.space_.directions(counts)[0]
        self._set_postings(postings)
        return self

    @property
    def terms_(self) -> list[str]:
        """The stems that the columns of `components_` stand for."""
        return self.vocabulary_.terms[: len(self.space_.axes)]

    @property
    def components_(self) -> FloatArray:
        """The right singular vectors, with shape (n_components, n_terms)."""
        return self.space_.axes.T

    @property
    def singular_values_(self) -> FloatArray:
        """Those of the weighted counts, with shape (n_components,)."""
        return self.space_.singular_values

    def topics(self, n_words: int = 8) -> list[list[str]]:
        """For each component, the words that weigh most in it.

        Parameters
        ----------
        n_words : int, default 8
            The most words for each.

        Returns
        -------
        list of list of str
            Words on a component's negative side begin with "-".
        """
        check_is_fitted(self)
        words = self.vocabulary_.words
        topics = []
        for component in self.components_:
            topic = []
            for term in _leading_terms(abs(component), n_words):
                sign = "-" if component[term] < 0 else ""
                topic.append(sign + words[term])
            topics.append(topic)
        return topics

    def cluster_words(self, labels: ArrayLike, n_words: int = 8) -> list[list[str]]:
        """For each cluster, the words that most set it apart from the corpus.

        Parameters
        ----------
        labels : array_like of shape (n_documents,)
            The cluster of each document, as `cluster` gives them.
        n_words : int, default 8
            The most words for each.

        Returns
        -------
        list of list of str

        Raises
        ------
        InputError
            If the labels are not one whole number for each document.
        """
        check_is_fitted(self)
        weighted = self.space_.weigh(self._document_counts())
        means = membership(check_labels(labels, len(self.vectors_))) @ weighted
        n_clusters = means.shape[0]
        corpus_mean = weighted.mean(axis=0) if n_clusters > 1 else 0
        words = self.vocabulary_.words
        clusters = []
        for label in range(n_clusters):
            excess = means[[label]].toarray()[0] - corpus_mean
            clusters.append([words[term] for term in _leading_terms(excess, n_words)])
        return clusters

    def _document_counts(self) -> csr_array:
        """The counts of the indexed texts, as (documents, terms)."""
        return self.postings_.T.tocsr()

    def _checked_blend(self) -> float:
        if not isinstance(self.blend, Real) or not 0 <= float(self.blend) <= 1:
            raise InputError(
                f"blend is {self.blend!r}: "
                "pass a share from 0 (LSA alone) to 1 (BM25 alone)"
            )
        return float(self.blend)

    def _set_postings(self, postings: csr_array) -> None:
        """Replace the postings, and drop what was cached from the old ones."""
        self.postings_ = postings
        for derived in ("_bm25", "wordless_"):
            self.__dict__.pop(derived, None)

    @cached_property
    def _bm25(self) -> csr_array:
        return bm25(self.postings_)

    @cached_property
    def wordless_(self) -> IndexArray:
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
        blend = self._checked_blend()
        counts = self._count(queries)
        vectors, reach = self.space_.directions(counts)
        if np.float32(blend) == 0:  # as the scores hold it
            return vectors @ self.vectors_.T, reach == 0
        # The components say little about a query that lies mostly outside them, so
        # BM25 gets more of its score.
        trust = np.minimum(reach / _FULL_REACH, 1)
        bm25_shares = blend / (blend + (1 - blend) * trust)
        known_terms = np.diff(counts.indptr)
        scores = self._bm25_scores(counts)
        for row in np.flatnonzero(known_terms):
            vectors[row] += self._feedback(scores[row])
            scores[row] *= bm25_shares[row] / scores[row].max()
        latent_queries = (1 - bm25_shares[:, None]) * unit_rows(vectors)
        scores += latent_queries @ self.vectors_.T
        return scores, known_terms == 0

    def _bm25_scores(self, counts: csr_array) -> np.ndarray:
        """Each query's BM25 score for each document."""
        n_queries = counts.shape[0]
        scores = np.empty((n_queries, len(self.vectors_)), np.float32)
        table = self._bm25  # cached now, before the threads ask for it

        def fill(start: int) -> None:
            rows = slice(start, start + _QUERY_BATCH)
            batch = counts[rows] if n_queries > _QUERY_BATCH else counts
            terms, places = np.unique(batch.indices, return_inverse=True)
            repeats = np.zeros((len(terms), batch.shape[0]), np.float32)
            repeats[places, entry_rows(batch)] = batch.data
            scores[rows] = (table[terms].T @ repeats).T

        parallel_map(fill, range(0, n_queries, _QUERY_BATCH))
        return scores

    def _feedback(self, bm25_scores: np.ndarray) -> np.ndarray:
        """The weighted mean vector of the best exact matches."""
        best = contenders(bm25_scores, _FEEDBACK_DOCUMENTS, above=0)
        weights = (bm25_scores[best] / bm25_scores[best].max()) ** _FEEDBACK_POWER
        return weights @ self.vectors_[best] / weights.sum()

    def _snippets(self, query: str, positions: list[int]) -> Sequence[str | None]:
        found = self._count([query]).indices
        starts = self.postings_.indptr
        document_frequencies = starts[found + 1] - starts[found]
        rarest_first = found[np.argsort(document_frequencies)]
        terms = [self.vocabulary_.terms[term] for term in rarest_first]
        analyzer = self.vocabulary_.analyzer
        return [snippet(self.documents_[i], terms, analyzer) for i in positions]


def _leading_terms(weights: np.ndarray, n_words: int) -> list[int]:
    """Positions of the largest weights that are positive beyond rounding."""
    floor = _NEGLIGIBLE_WEIGHT * max(weights.max(), 0)
    return best_first(weights, check_count(n_words, "n_words"), above=floor)
