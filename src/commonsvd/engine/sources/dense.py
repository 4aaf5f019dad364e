"""Sources over what can be sliced: arrays, tensors, lists, maps, HDF5 and Zarr."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from commonsvd.engine.checks import (
    as_numbers,
    raggedness,
    require_finite,
    working_dtype,
)
from commonsvd.engine.sources.source import Piece, Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    namespace,
    needs_gradient,
    numpy_dtype,
)

# A stored chunk is read whole if it is at most this many of ours, which bounds memory.
_MOST_CHUNKS_JOINED = 8

# Pages this many chunks back are taken to be done with. If not, they are read again.
_RELEASE_LAG = 8


class ArraySource(Source):
    """`data` needs only `shape`, `dtype` and slices along its first axis."""

    def __init__(self, data: Any, name: str, dtype: np.dtype) -> None:
        super().__init__(name, data.shape[0], tuple(data.shape[1:]), dtype)
        self.data = data
        self.copies = not (
            isinstance(data, np.ndarray)
            and data.dtype == dtype
            and data.flags.c_contiguous
        )
        if is_tensor(data):
            self.template = data.new_empty(0)

    @property
    def needs_gradient(self) -> bool:
        if self.template is None:
            return False
        if isinstance(self.data, MatrixList):
            return needs_gradient(*self.data.items)
        return needs_gradient(self.data)

    def pieces(self, count: int) -> Iterator[Piece]:
        length = self.data.shape[0]
        count = self._in_stored_chunks(count)
        is_mapped = isinstance(self.data, np.memmap)
        for start in range(0, length, count):
            stop = min(start + count, length)
            yield start, stop, self._reader(start, stop)
            if is_mapped:
                behind = max(0, start - _RELEASE_LAG * count)
                _release_pages(self.data[behind:start][:count])
        if is_mapped:
            _release_pages(self.data)

    def _in_stored_chunks(self, count: int) -> int:
        """A count near this one that splits none of HDF5's or Zarr's own chunks."""
        stored = getattr(self.data, "chunks", None)
        is_chunked = isinstance(stored, tuple) and isinstance(stored[0], int)
        if stored is None or not is_chunked or self.on_device:
            return count
        if stored[0] > _MOST_CHUNKS_JOINED * count:
            return _MOST_CHUNKS_JOINED * count
        return max(1, count // stored[0]) * stored[0]

    def _reader(self, start: int, stop: int) -> Callable[[], Any]:
        if isinstance(self.data, MatrixList):
            # Stacking holds the GIL, and threads would only fight over it: do it now.
            stacked = self.data[start:stop]
            return partial(stacked.__getitem__, slice(None))
        return partial(self.data.__getitem__, slice(start, stop))

    def load(self) -> np.ndarray:
        if type(self.data) is not np.ndarray or self.data.dtype != self.dtype:
            return super().load()
        require_finite(self.data, self.name)
        return self.data


def _release_pages(part: Any) -> None:
    """Stop a map's pages from counting as our memory. A touch brings them back."""
    if not hasattr(mmap, "MADV_DONTNEED"):
        return
    # A copy-on-write map holds the user's changes nowhere else.
    if not part.size or part.mode in (None, "c") or not part.flags.c_contiguous:
        return
    mapping = part
    while isinstance(mapping, np.ndarray):
        mapping = mapping.base
    if not isinstance(mapping, mmap.mmap):
        return
    origin = np.frombuffer(mapping, np.uint8).ctypes.data
    low, high = np.lib.array_utils.byte_bounds(part)
    first_page = (low - origin) // mmap.PAGESIZE * mmap.PAGESIZE
    mapping.madvise(mmap.MADV_DONTNEED, first_page, high - low)


def one_of_each(items: Sequence[Any], kind: Callable[[Any], Any]) -> list[Any]:
    """The first item of each kind, with no Python loop over a long list."""
    kinds = list(map(kind, items))
    if kinds.count(kinds[0]) == len(kinds):
        return [items[0]]
    return [items[kinds.index(each)] for each in set(kinds)]


class MatrixList:
    """A list of arrays seen as one array, stacked a chunk at a time."""

    def __init__(self, items: Sequence[Any], name: str) -> None:
        self.items = items
        self.name = name
        first = tuple(items[0].shape)
        if len(set(map(attrgetter("shape"), items))) > 1:
            raise InputError(raggedness(items, name))
        self.shape = (len(items), *first)
        examples = one_of_each(items, attrgetter("dtype"))
        dtypes = (
            working_dtype(numpy_dtype(item), name, allow_complex=True)
            for item in examples
        )
        self.dtype = np.result_type(*dtypes)
        self.alike = len(examples) == 1 and set(map(type, items)) == {np.ndarray}

    def __getitem__(self, run: slice) -> Array:
        items = self.items[run]
        if self.alike:
            # Twice as fast as stacking, but only for contiguous items.
            with suppress(TypeError):
                joined = np.frombuffer(b"".join(items), items[0].dtype)
                return joined.reshape(-1, *self.shape[1:])
        if all(map(is_tensor, items)):
            on_card = all(item.is_cuda for item in items)
            if on_card or needs_gradient(*items):
                return namespace(items[0]).stack(list(items))
        return as_numbers(items, self.name, run.start)
