"""Sources over anything that can be sliced: arrays, tensors, lists, memory maps, HDF5 and Zarr."""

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
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    namespace,
    needs_gradient,
    numpy_dtype,
)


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
        return (
            needs_gradient(*self.data.items)
            if isinstance(self.data, MatrixList)
            else needs_gradient(self.data)
        )

    def pieces(self, count: int) -> Iterator[tuple[int, int, Callable[[], Any]]]:
        length = self.data.shape[0]
        stored = getattr(self.data, "chunks", None)
        # HDF5 and Zarr decode whole stored chunks, so do not split one.
        if (
            isinstance(stored, tuple)
            and isinstance(stored[0], int)
            and not self.on_device
        ):
            count = (
                max(1, count // stored[0]) * stored[0]
                if stored[0] <= 8 * count
                else 8 * count
            )
        for start in range(0, length, count):
            stop = min(start + count, length)
            if isinstance(
                self.data, MatrixList
            ):  # stacking holds the GIL, and threads would only fight over it
                yield (
                    start,
                    stop,
                    partial(self.data[start:stop].__getitem__, slice(None)),
                )
            else:
                yield start, stop, partial(self.data.__getitem__, slice(start, stop))
            if isinstance(
                self.data, np.memmap
            ):  # those a little way back have been worked on by now
                _release_pages(self.data[max(0, start - 8 * count) : start][:count])
        if isinstance(self.data, np.memmap):
            _release_pages(self.data)

    def load(self) -> np.ndarray:
        if type(self.data) is not np.ndarray or self.data.dtype != self.dtype:
            return super().load()
        require_finite(self.data, self.name)
        return self.data


def _release_pages(part: Any) -> None:
    """Stop a map's pages from counting as this process's memory. Touching them again brings them back."""
    # A copy-on-write map holds the user's changes nowhere else.
    if (
        part.size
        and part.mode not in (None, "c")
        and part.flags.c_contiguous
        and hasattr(mmap, "MADV_DONTNEED")
    ):
        base = np.frombuffer(part._mmap, np.uint8).ctypes.data
        low, high = (address - base for address in np.lib.array_utils.byte_bounds(part))
        part._mmap.madvise(mmap.MADV_DONTNEED, low - low % mmap.PAGESIZE, high - low)


def one_of_each(items: Sequence[Any], kind: Callable[[Any], Any]) -> list[Any]:
    """The first item of each kind, with no Python loop over a long list."""
    kinds = list(map(kind, items))
    return (
        [items[0]]
        if kinds.count(kinds[0]) == len(kinds)
        else [items[kinds.index(each)] for each in set(kinds)]
    )


class MatrixList:
    """A list of arrays seen as one array, stacked a chunk at a time."""

    def __init__(self, items: Sequence[Any], name: str) -> None:
        self.items, self.name = items, name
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
            with suppress(
                TypeError
            ):  # twice as fast as stacking, but only for contiguous items
                return np.frombuffer(b"".join(items), items[0].dtype).reshape(
                    -1, *self.shape[1:]
                )
        if all(map(is_tensor, items)) and (
            needs_gradient(*items) or all(item.is_cuda for item in items)
        ):
            return namespace(items[0]).stack(list(items))
        return as_numbers(items, self.name, run.start)
