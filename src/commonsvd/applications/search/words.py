"""What counts as a word, and which words count as one term."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import regex
import Stemmer

from commonsvd.applications.search.stop_words import STOP_WORDS
from commonsvd.engine.checks import check_choice
from commonsvd.errors import InputError

# Scripts that do not set their words apart. Their letters and pairs of letters stand in for words.
_SCRIPTS = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_UNSPACED = rf"[[{_SCRIPTS}]&&[\p{{Lo}}\p{{Lm}}\p{{Nl}}]]"
_LETTER = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]"
_WORD = regex.compile(rf"(?V1)(?:({_UNSPACED}\p{{M}}*))+|{_LETTER}[{_LETTER}\p{{M}}]*")
_SILENT = regex.compile(r"[\u00ad\u200c\u200d\u2060\p{Variation_Selector}]|(?<=\w)['’](?:s|t|d|m|re|ve|ll)\b")


def _fold(text: str) -> str:
    """One spelling for forms that differ in case, width or composition."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold()).replace("i\u0307", "i")


def split_words(text: str) -> list[str]:
    words = []
    for match in _WORD.finditer(_SILENT.sub("", _fold(text))):
        letters = match.captures(1)
        words += [*letters, *map(str.__add__, letters, letters[1:])] if letters else [match[0]]
    return words


def choose_language(language: str | None, words: list[str], totals: np.ndarray) -> str | None:
    """For "auto": English, unless another language's function words are clearly the commoner in the corpus."""
    if check_choice(language, "language", ["auto", None, *Stemmer.algorithms()]) != "auto":
        return language
    common = {words[i]: float(totals[i]) for i in np.flatnonzero(totals >= totals.sum() / 2000)}
    seen = {name: [common[word] for word in _stop_words(name) if word in common] for name in STOP_WORDS}
    best = max(seen, key=lambda name: sum(seen[name]))
    clear = len(seen[best]) >= 3 and sum(seen[best]) > max(1.5 * sum(seen["english"]), 0.1 * totals.sum())
    return best if clear else "english"


def _stop_words(language: str | None) -> list[str]:
    return sorted(set(_fold(STOP_WORDS.get(language or "", "")).split()))


@dataclass(frozen=True)
class Analyzer:
    """The rules that turn words into terms. An index keeps its own, so later changes to the lists cannot affect it."""

    stemmer: str | None
    stop_words: list[str]

    @classmethod
    def of(cls, language: str | None, stem: bool, stop_words: bool | Iterable[str]) -> "Analyzer":
        if isinstance(stop_words, str):
            raise InputError(f"stop_words is {stop_words!r}: pass True, False or a list, and name the language apart")
        if not isinstance(stop_words, Iterable):
            stops = _stop_words(language if stop_words else None)
        else:
            stops = sorted(set(split_words(" ".join(stop_words))))
        return cls(language if stem else None, stops)

    def terms(self, words: list[str]) -> list[str | None]:
        """Each word's stem, or None for a stop word."""
        # A stemmer must not be shared between threads, and a new one costs little.
        stems = Stemmer.Stemmer(self.stemmer, 0).stemWords(words) if self.stemmer else words
        stops = set(self.stop_words)
        return [None if word in stops else stem or word for word, stem in zip(words, stems, strict=True)]
