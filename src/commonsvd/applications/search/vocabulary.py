"""The terms of an index."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from commonsvd.applications.search.counting import WordCounts
from commonsvd.applications.search.documents import Documents
from commonsvd.applications.search.spelling import VERSION
from commonsvd.applications.search.words import Analyzer
from commonsvd.errors import InputError


@dataclass(frozen=True)
class Vocabulary:
    """`terms` are stems, in column order. `words` has the commonest word for each."""

    analyzer: Analyzer
    terms: list[str]
    words: list[str]

    @classmethod
    def learn(
        cls,
        texts: Documents,
        language: str | None,
        stem: bool,
        stop_words: bool | Iterable[str],
    ) -> tuple["Vocabulary", csr_array]:
        """The vocabulary of `texts`, and their counts in it."""
        found = WordCounts(texts, VERSION)
        totals = found.totals()
        analyzer = Analyzer.learn(found.words, totals, language, stem, stop_words)
        vocabulary, counts = cls(analyzer, [], [])._extended(found, totals)
        if not vocabulary.terms:
            raise InputError(
                "the texts hold no words other than stop words: "
                "check them, or keep the stop words"
            )
        return vocabulary, counts

    def grown(self, texts: Documents) -> tuple["Vocabulary", csr_array]:
        """With the new terms of `texts` at its end, and their counts in it."""
        found = WordCounts(texts, self.analyzer.version)
        return self._extended(found, found.totals())

    def count(self, texts: Documents) -> csr_array:
        """Counts of the known terms, a row for each text."""
        found = WordCounts(texts, self.analyzer.version)
        return self._merged(found, self.analyzer.terms(found.words))

    @cached_property
    def _columns(self) -> dict[str | None, int]:
        return {term: column for column, term in enumerate(self.terms)}

    def _merged(self, found: WordCounts, terms: list[str | None]) -> csr_array:
        """Counts by text, in which the words of one term are added up."""
        columns = self._columns
        return found.by_text([columns.get(term, -1) for term in terms], len(self.terms))

    def _extended(
        self, found: WordCounts, totals: np.ndarray
    ) -> tuple["Vocabulary", csr_array]:
        words = found.words
        terms = self.analyzer.terms(words)
        # Sorted, so that the order of the documents leaves no trace. The commonest
        # word for a term comes last, and so is the one that stays.
        backwards = sorted(range(len(words)), key=words.__getitem__, reverse=True)
        by_word = np.array(backwards, np.int64)
        by_total = by_word[np.argsort(totals[by_word], kind="stable")]
        shown = {terms[i]: words[i] for i in by_total.tolist()}

        known = self._columns
        new = sorted(term for term in shown if term is not None and term not in known)
        new_words = [shown[term] for term in new]
        larger = Vocabulary(self.analyzer, self.terms + new, self.words + new_words)
        return larger, larger._merged(found, terms)
