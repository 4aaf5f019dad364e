"""The texts of an index, and passages of them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.applications.search.words import Analyzer, split_words
from commonsvd.errors import InputError

_SNIPPET = 160  # characters
_LEAD = 40  # of them, before the match
_STEM = 4  # a stem's first letters are nearly always those of its words


def check_texts(texts: Any) -> list[str]:
    if isinstance(texts, str):
        return [texts]
    if isinstance(texts, bytes | os.PathLike | Mapping) or not isinstance(texts, Iterable) or hasattr(texts, "columns"):
        raise InputError(f"texts is a {type(texts).__name__}: pass a list of strings, or one column of a table")
    checked = list(texts)
    if not checked:
        raise InputError("texts is empty: pass at least one string")
    for position, text in enumerate(checked):
        if not isinstance(text, str):
            raise InputError(f'texts[{position}] is {text!r:.40}, not a string: pass "" for an empty document')
    return checked


@dataclass(frozen=True)
class Documents:
    """Texts end to end as UTF-8, which is compact, and quick to save and load."""

    content: np.ndarray
    bounds: np.ndarray

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Documents":
        encoded = [text.encode(errors="replace") for text in texts]
        return cls(np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)]))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> str:
        index = range(len(self))[index]
        return self.content[self.bounds[index] : self.bounds[index + 1]].tobytes().decode()

    def __add__(self, other: "Documents") -> "Documents":
        bounds = np.concatenate([self.bounds, self.bounds[-1] + other.bounds[1:]])
        return Documents(np.concatenate([self.content, other.content]), bounds)


def snippet(text: str, terms: list[str], analyzer: Analyzer) -> str:
    """The passage around the first of `terms` that the text holds, or else its opening."""
    lowered = text.lower().replace("i\u0307", "i")  # the one letter that grows, and would shift the positions
    found = next((place for term in terms if (place := _find(lowered, term, analyzer)) >= 0), 0)
    start = 0 if found < _LEAD else max(text.find(" ", found - _LEAD, found) + 1, found - _LEAD)
    words = text[start : start + 4 * _SNIPPET].split()
    passage = " ".join(words)
    if len(passage) > _SNIPPET or text[start + 4 * _SNIPPET :].strip():
        passage = passage[: cut if (cut := passage.rfind(" ", _SNIPPET - _LEAD, _SNIPPET)) > 0 else _SNIPPET] + "…"
    return "…" + passage if text[:start].strip() else passage


def _find(text: str, term: str, analyzer: Analyzer) -> int:
    place = -1
    while (place := text.find(term[:_STEM], place + 1)) >= 0:
        inside = place and term.isascii() and text[place - 1].isascii() and text[place - 1].isalnum()
        if not inside and term in analyzer.terms(split_words(text[place : place + 60].split()[0])):
            break
    return place
