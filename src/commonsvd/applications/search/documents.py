"""The texts of an index, and passages of them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.applications.search.index import as_list
from commonsvd.applications.search.spelling import fold, split_words
from commonsvd.applications.search.words import Analyzer
from commonsvd.engine.labels.containers import is_frame
from commonsvd.errors import InputError

_SNIPPET = 160  # characters, or two lines of a terminal
_LEAD = 40  # of them, before the match
_WINDOW = 4 * _SNIPPET  # characters that are read, as runs of spaces shrink to one
_STEM = 4  # a stem's first letters are nearly always those of its words
_PREFIX = 6  # the most letters that stemming takes from the front of a word
_WORD = 60  # characters; no word is longer


def check_texts(texts: Any) -> list[str]:
    """One string, or a collection of them, as a list."""
    if isinstance(texts, str):
        return [texts]
    holds_no_texts = is_frame(texts) or isinstance(texts, bytes | os.PathLike | Mapping)
    if holds_no_texts or not isinstance(texts, Iterable):
        raise InputError(
            f"texts is a {type(texts).__name__}: "
            "pass a list of strings, or one column of a table"
        )
    checked = as_list(texts)
    if not checked:
        raise InputError("texts is empty: pass at least one string")
    for position, text in enumerate(checked):
        if not isinstance(text, str):
            raise InputError(
                f"texts[{position}] is {text!r:.40}, not a string: "
                'pass "" for an empty document'
            )
    return checked


@dataclass(frozen=True)
class Documents:
    """Texts end to end as UTF-8, which is compact, and quick to save and load."""

    content: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Documents":
        encoded = [text.encode(errors="replace") for text in texts]
        content = np.frombuffer(b"".join(encoded), np.uint8)
        bounds = np.cumsum([0, *map(len, encoded)])
        return cls(content, bounds)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> str:
        index = range(len(self))[index]  # checks the index, and resolves a negative one
        encoded = self.content[self.bounds[index] : self.bounds[index + 1]]
        return encoded.tobytes().decode()

    def __add__(self, other: "Documents") -> "Documents":
        bounds = np.concatenate([self.bounds, self.bounds[-1] + other.bounds[1:]])
        return Documents(np.concatenate([self.content, other.content]), bounds)


def snippet(text: str, terms: list[str], analyzer: Analyzer) -> str:
    """The passage around the first of `terms` that the text holds, or its opening."""
    found = _first_match(text, terms, analyzer)
    start = 0
    if found >= _LEAD:
        after_space = text.find(" ", found - _LEAD, found) + 1
        start = max(after_space, found - _LEAD)

    passage = " ".join(text[start : start + _WINDOW].split())
    if len(passage) > _SNIPPET or text[start + _WINDOW :].strip():
        last_space = passage.rfind(" ", _SNIPPET - _LEAD, _SNIPPET)
        cut = last_space if last_space > 0 else _SNIPPET
        passage = passage[:cut] + "…"
    if text[:start].strip():
        passage = "…" + passage
    return passage


def _first_match(text: str, terms: list[str], analyzer: Analyzer) -> int:
    """Where the first of `terms` that the text holds is, or 0."""
    folded = fold(text, analyzer.version)
    for term in terms:
        place = _find(folded, term, analyzer)
        if place < 0:
            continue
        if place > 0 and len(folded) != len(text):
            return _unfolded(place, text, analyzer.version)
        return place
    return 0


def _unfolded(place: int, text: str, version: int) -> int:
    """Where a place of the folded text is in the text itself, by bisection."""
    start = 0
    stop = len(text)
    while stop - start > 1:
        middle = (start + stop) // 2
        length = len(fold(text[start:middle], version))
        if place < length:
            stop = middle
        else:
            start = middle
            place -= length
    return start


def _find(text: str, term: str, analyzer: Analyzer) -> int:
    """Where a folded text first has a word whose term this is, or −1."""
    opening = term[:_STEM]
    place = text.find(opening)
    while place >= 0:
        if _is_term_at(text, place, term, analyzer):
            break
        place = text.find(opening, place + 1)
    return place


def _is_term_at(text: str, place: int, term: str, analyzer: Analyzer) -> bool:
    """Whether the word at `place` gives `term`, with or without a prefix before it."""
    before = text[place - 1] if place else ""
    if term.isascii() and before.isascii() and before.isalnum():
        return False  # it is inside another word
    rest = text[place : place + _WORD].split()[0]
    prefix = text[max(place - _PREFIX, 0) : place + 1].split()[-1][:-1]
    words = split_words(f"{rest} {prefix}{rest}", analyzer.version)
    return term in analyzer.terms(words)
