"""Counting words.

Texts are first cut at ASCII spaces and punctuation, which Arrow does quickly and on
several threads. The slow, Unicode-aware work is then done once for each distinct piece,
not once for each time it occurs.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import count, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from commonsvd.applications.search.documents import Documents
from commonsvd.applications.search.spelling import spaced_words
from commonsvd.engine.memory import require_memory
from commonsvd.engine.threads import ordered_map, parallel_map

_BATCH = 4 << 20  # bytes; large, since each batch lists its distinct pieces again
_BYTES_PER_BYTE = 6  # of text: its copy, its pieces and their numbers


def _blanked(byte: int) -> int:
    """A space for ASCII that parts words. The signs of "it's", "C++" and "C#" stay."""
    if byte > 127 or chr(byte).isalnum() or byte in b"'+#":
        return byte
    return ord(" ")


_CUT = bytes(map(_blanked, range(256))).lower()


def _tally(columns: np.ndarray, bounds: np.ndarray, width: int) -> csr_array:
    """Ones at `columns`, parted into rows at `bounds`. A product adds up repeats."""
    index_type = np.int32 if len(columns) < 2**31 else np.int64
    ones = np.ones(len(columns), np.float32)
    shape = (len(bounds) - 1, width)
    return csr_array((ones, columns, bounds.astype(index_type)), shape=shape)


def _numbering() -> dict[str, int]:
    """A dictionary that gives each new key the next number."""
    return defaultdict(count().__next__)


def _numbered(items: Iterable[str], numbers: dict[str, int]) -> np.ndarray:
    return np.fromiter(map(numbers.__getitem__, items), np.int32)


def _cut(
    content: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Each piece's number in turn, where each text begins, and the distinct pieces."""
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
    """The words of each piece as one string.

    A list for each would keep the garbage collector busy.
    """
    places = [
        place
        for place, piece in enumerate(pieces)
        if not (piece.isascii() and piece.isalnum())
    ]
    split = spaced_words([pieces[place] for place in places], version)
    spaced = list(pieces)
    for place, words in zip(places, split, strict=True):
        spaced[place] = words
    return spaced


def _batch_bounds(texts: Documents) -> list[np.ndarray]:
    """`texts.bounds`, in runs of whole texts of about `_BATCH` bytes."""
    targets = np.arange(_BATCH, len(texts.content), _BATCH)
    inner = np.searchsorted(texts.bounds, targets)
    edges = sorted({0, *inner.tolist(), len(texts)})
    return [texts.bounds[start : stop + 1] for start, stop in pairwise(edges)]


class WordCounts:
    """The words of some texts, in one `version` of the spelling.

    Attributes
    ----------
    words : list of str
        The distinct words.
    batches : list of (codes, bounds, numbers)
        For each batch of texts: its pieces in turn, where each text begins among
        them, and the number that each of its codes has among all distinct pieces.
    spelling : ndarray
        The words of each distinct piece in turn.
    bounds : ndarray
        Where each piece begins in `spelling`.
    """

    def __init__(self, texts: Documents, version: int) -> None:
        needed = _BYTES_PER_BYTE * len(texts.content)
        require_memory(needed, "Counting the words", "index a part of the texts")

        pieces = _numbering()
        self.batches = []
        cuts = ordered_map(partial(_cut, texts.content), _batch_bounds(texts))
        for codes, bounds, distinct in cuts:
            self.batches.append((codes, bounds, _numbered(distinct, pieces)))

        words = _numbering()
        spaced = _spaced(list(pieces), version)
        self.spelling = _numbered(" ".join(spaced).split(), words)
        lengths = [text.count(" ") + 1 if text else 0 for text in spaced]
        self.bounds = np.cumsum([0, *lengths])
        self.words = list(words)

    def totals(self) -> np.ndarray:
        """How often each word occurs in all."""
        pieces = np.zeros(len(self.bounds) - 1)
        for codes, _, numbers in self.batches:
            pieces[numbers] += np.bincount(codes, minlength=len(numbers))
        occurrences = np.repeat(pieces, np.diff(self.bounds))
        return np.bincount(self.spelling, occurrences, len(self.words))

    def by_text(self, columns: list[int], width: int) -> csr_array:
        """A row of counts for each text. Word j counts in `columns[j]`, unless −1."""
        targets = np.array(columns, np.int32)[self.spelling]
        counted = targets >= 0
        piece_bounds = np.append(0, np.cumsum(counted))[self.bounds]
        terms = _tally(targets[counted], piece_bounds, width)  # pieces × terms

        def batch_counts(batch: tuple[np.ndarray, np.ndarray, np.ndarray]) -> csr_array:
            codes, bounds, numbers = batch
            return _tally(numbers[codes], bounds, terms.shape[0]) @ terms

        parts = parallel_map(batch_counts, self.batches)
        return vstack(parts, format="csr") if len(parts) > 1 else parts[0]
