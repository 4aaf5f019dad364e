"""Counting words.

Texts are first cut at ASCII spaces and punctuation, which Arrow does quickly and on several threads. The slow,
Unicode-aware work is then done once for each distinct piece, not once for each time it occurs.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from commonsvd.applications.search.documents import Documents
from commonsvd.applications.search.spelling import spaced_words
from commonsvd.engine.memory import require_memory
from commonsvd.engine.threads import ordered_map, parallel_map

_CUT = bytes(
    c if c > 127 or chr(c).isalnum() or c in b"'+#" else 32 for c in range(256)
).lower()
_BATCH = 4 << 20  # bytes


def _tally(columns: np.ndarray, bounds: np.ndarray, width: int) -> csr_array:
    """Ones at `columns`, parted into rows at `bounds`. A product with this matrix adds up the repeats."""
    bounds = bounds.astype(np.int32 if len(columns) < 2**31 else np.int64)
    return csr_array(
        (np.ones(len(columns), np.float32), columns, bounds),
        shape=(len(bounds) - 1, width),
    )


def _numbered(items: Iterable[str], numbers: dict[str, int]) -> np.ndarray:
    return np.fromiter(map(numbers.__getitem__, items), np.int32)


def _cut(
    content: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The number of each piece in turn, where each text's pieces begin, and the distinct pieces."""
    blanked = content[bounds[0] : bounds[-1]].tobytes().translate(_CUT)
    texts = pa.LargeStringArray.from_buffers(
        len(bounds) - 1, pa.py_buffer(bounds - bounds[0]), pa.py_buffer(blanked)
    )
    lists = pc.ascii_split_whitespace(texts)
    coded = lists.values.dictionary_encode()
    return (
        np.from_dlpack(coded.indices),
        np.from_dlpack(lists.offsets),
        coded.dictionary.to_pylist(),
    )


def _spaced(pieces: list[str], version: int) -> list[str]:
    """The words of each piece as one string, because a list for each would keep the garbage collector busy."""
    places = [
        place
        for place, piece in enumerate(pieces)
        if not (piece.isascii() and piece.isalnum())
    ]
    spaced = list(pieces)
    for place, words in zip(
        places, spaced_words([pieces[place] for place in places], version), strict=True
    ):
        spaced[place] = words
    return spaced


class WordCounts:
    """The `words` of some texts, with their `totals`, in one `version` of the spelling."""

    def __init__(self, texts: Documents, version: int) -> None:
        require_memory(
            6 * len(texts.content), "Counting the words", "index a part of the texts"
        )
        inner = np.searchsorted(
            texts.bounds, np.arange(_BATCH, len(texts.content), _BATCH)
        )
        runs = (
            texts.bounds[start : stop + 1]
            for start, stop in pairwise(sorted({0, *inner.tolist(), len(texts)}))
        )
        pieces: dict[str, int] = defaultdict(count().__next__)
        self.batches = [
            (codes, bounds, _numbered(distinct, pieces))
            for codes, bounds, distinct in ordered_map(
                lambda run: _cut(texts.content, run), runs
            )
        ]
        words: dict[str, int] = defaultdict(count().__next__)
        spaced = _spaced(list(pieces), version)
        self.spelling = _numbered(
            " ".join(spaced).split(), words
        )  # the words of each piece in turn
        self.bounds = np.cumsum(
            [0, *(text.count(" ") + 1 if text else 0 for text in spaced)]
        )
        self.words = list(words)

    def totals(self) -> np.ndarray:
        """How often each word occurs in all."""
        pieces = np.zeros(len(self.bounds) - 1)
        for codes, _, numbers in self.batches:
            pieces[numbers] += np.bincount(codes, minlength=len(numbers))
        return np.bincount(
            self.spelling, np.repeat(pieces, np.diff(self.bounds)), len(self.words)
        )

    def by_text(self, columns: list[int], width: int) -> csr_array:
        """A row of counts for each text. Word j counts in `columns[j]`, or nowhere if that is −1."""
        targets = np.array(columns, np.int32)[self.spelling]
        terms = _tally(
            targets[targets >= 0],
            np.append(0, np.cumsum(targets >= 0))[self.bounds],
            width,
        )

        def batch_counts(batch: tuple[np.ndarray, np.ndarray, np.ndarray]) -> csr_array:
            codes, bounds, numbers = batch
            return _tally(numbers[codes], bounds, terms.shape[0]) @ terms

        parts = parallel_map(batch_counts, self.batches)
        return vstack(parts, format="csr") if len(parts) > 1 else parts[0]
