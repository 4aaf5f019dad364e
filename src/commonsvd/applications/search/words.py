"""Which words count as one term."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import regex
import Stemmer

from commonsvd.applications.search.languages import (
    by_script,
    detect_languages,
    stop_words_of,
)
from commonsvd.applications.search.spelling import VERSION, split_words
from commonsvd.engine.checks import check_choice
from commonsvd.errors import InputError

# Light stemming. Snowball cuts an Arabic word differently with and without its article,
# so that the two do not match.
_ARABIC_PREFIXES = regex.compile(
    r"""(?x)
    ^ (?:
        ف? (?:[بك]?ال|لل) (?=..)  # the article, with a preposition that joins it
        | و (?=...)  # "and"
    )+
    """
)
# Those of adjectives, duals and plurals, and then that of the feminine or of a pronoun.
_ARABIC_ENDING = regex.compile(r"(?<=..)(?:ي|ات|ان|ون|ين){0,3}(?:ها|هم|ه)?$")


@dataclass(frozen=True)
class Analyzer:
    """The rules that turn words into terms.

    An index keeps its own, so later changes to the rules cannot affect it. `stemmer`
    serves the words of any script that `script_stemmers` does not list. `version` is
    that of the spelling.
    """

    stemmer: str | None
    stop_words: list[str]
    version: int = 1
    script_stemmers: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def learn(
        cls,
        words: list[str],
        totals: np.ndarray,
        language: str | None,
        stem: bool,
        stop_words: bool | Iterable[str],
    ) -> "Analyzer":
        """For a corpus in which each of the `words` occurs `totals` times."""
        algorithms = Stemmer.algorithms()
        check_choice(language, "language", ["auto", None, *algorithms])
        detected = detect_languages(words, totals) if language == "auto" else {}
        languages = detected.values() if detected else [language]
        stops = _chosen_stop_words(stop_words, languages)
        if not stem:
            return cls(None, stops, VERSION)
        stemmers = {
            script: name if name in algorithms else None
            for script, name in detected.items()
        }
        # The commonest script comes first.
        main_stemmer = next(iter(stemmers.values()), language)
        return cls(main_stemmer, stops, VERSION, stemmers)

    @cached_property
    def _stops(self) -> frozenset[str]:
        return frozenset(self.stop_words)

    def terms(self, words: list[str]) -> list[str | None]:
        """Each word's stem, or None for a stop word."""
        stems = np.array(words, object)
        for script, places in by_script(words).items():
            stemmer = self.script_stemmers.get(script, self.stemmer)
            stems[places] = self._stems(stems[places].tolist(), stemmer)
        stops = self._stops
        return [
            None if word in stops else stem or word
            for word, stem in zip(words, stems.tolist(), strict=True)
        ]

    def _stems(self, words: list[str], stemmer: str | None) -> list[str]:
        if stemmer is None:
            return words
        if stemmer == "arabic" and self.version > 1:
            return [_arabic_stem(word) for word in words]
        # A stemmer must not be shared between threads, and a new one costs little.
        return Stemmer.Stemmer(stemmer, 0).stemWords(words)


def _arabic_stem(word: str) -> str:
    return _ARABIC_ENDING.sub("", _ARABIC_PREFIXES.sub("", word))


def _chosen_stop_words(
    stop_words: bool | Iterable[str], languages: Iterable[str | None]
) -> list[str]:
    if isinstance(stop_words, str):
        raise InputError(
            f"stop_words is {stop_words!r}: "
            "pass True, False or a list, and name the language apart"
        )
    if isinstance(stop_words, Iterable):
        return sorted(set(split_words(" ".join(stop_words))))
    if not stop_words:
        return []
    return sorted({word for language in languages for word in stop_words_of(language)})
