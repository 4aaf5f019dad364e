"""The texts of an index, and passages of them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.applications.search.index import as_list
from commonsvd.applications.search.spelling import fold, split_words
from commonsvd.applications.search.words import Analyzer
from commonsvd.errors import InputError

_SNIPPET = 160  # characters
_LEAD = 40  # of them, before the match
_STEM = 4  # a stem's first letters are nearly always those of its words
_PREFIX = 6  # the most letters that stemming takes from the front of a word
_WORD = 60  # characters; no word is longer


def check_texts(texts: Any) -> list[str]:
    if isinstance(texts, str):
        return [texts]
    is_frame = hasattr(type(texts), "columns")
    if (
        is_frame
        or isinstance(texts, bytes | os.PathLike | Mapping)
        or not isinstance(texts, Iterable)
    ):
        raise InputError(
            f"texts is a {type(texts).__name__}: pass a list of strings, or one column of a table"
        )
    checked = as_list(texts)
    if not checked:
        raise InputError("texts is empty: pass at least one string")
    for position, text in enumerate(checked):
        if not isinstance(text, str):
            raise InputError(
                f'texts[{position}] is {text!r:.40}, not a string: pass "" for an empty document'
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
        return cls(
            np.frombuffer(b"".join(encoded), np.uint8),
            np.cumsum([0, *map(len, encoded)]),
        )

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> str:
        index = range(len(self))[index]
        return (
            self.content[self.bounds[index] : self.bounds[index + 1]].tobytes().decode()
        )

    def __add__(self, other: "Documents") -> "Documents":
        bounds = np.concatenate([self.bounds, self.bounds[-1] + other.bounds[1:]])
        return Documents(np.concatenate([self.content, other.content]), bounds)


def snippet(text: str, terms: list[str], analyzer: Analyzer) -> str:
    """The passage around the first of `terms` that the text holds, or else its opening."""
    folded = fold(text, analyzer.version)
    found = next(
        (place for term in terms if (place := _find(folded, term, analyzer)) >= 0), 0
    )
    if found and len(folded) != len(text):
        found = _unfolded(found, text, analyzer.version)
    start = (
        0
        if found < _LEAD
        else max(text.find(" ", found - _LEAD, found) + 1, found - _LEAD)
    )
    words = text[start : start + 4 * _SNIPPET].split()
    passage = " ".join(words)
    if len(passage) > _SNIPPET or text[start + 4 * _SNIPPET :].strip():
        passage = (
            passage[
                : cut
                if (cut := passage.rfind(" ", _SNIPPET - _LEAD, _SNIPPET)) > 0
                else _SNIPPET
            ]
            + "…"
        )
    return "…" + passage if text[:start].strip() else passage


def _unfolded(place: int, text: str, version: int) -> int:
    """Where a place of the folded text is in the text itself, by bisection."""
    start, stop = 0, len(text)
    while stop - start > 1:
        middle = (start + stop) // 2
        length = len(fold(text[start:middle], version))
        if place < length:
            stop = middle
        else:
            start, place = middle, place - length
    return start


def _find(text: str, term: str, analyzer: Analyzer) -> int:
    place = -1
    while (place := text.find(term[:_STEM], place + 1)) >= 0:
        inside = (
            place
            and term.isascii()
            and text[place - 1].isascii()
            and text[place - 1].isalnum()
        )
        if inside:
            continue
        rest = text[place : place + _WORD].split()[0]
        prefix = text[max(place - _PREFIX, 0) : place + 1].split()[-1][:-1]
        if term in analyzer.terms(
            split_words(f"{rest} {prefix}{rest}", analyzer.version)
        ):
            break
    return place
