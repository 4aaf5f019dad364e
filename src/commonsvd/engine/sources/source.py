"""The source protocol: data that can be walked in chunks along its first axis."""

import functools
import math
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from copy import copy
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from commonsvd.engine.checks import as_numbers, check_weights
from commonsvd.engine.chunk import Chunk
from commonsvd.engine.device import device_chunk_bytes, device_map
from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.engine.labels.matching import aligned
from commonsvd.engine.memory import keep_freed_blocks, require_memory
from commonsvd.engine.progress import progress
from commonsvd.engine.settings import current
from commonsvd.engine.threads import ordered_map
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    namespace,
    real_dtype,
    require_supported_device,
    to_numpy,
)

T = TypeVar("T")

# (start, stop, read): a run of items, and the function that reads it.
Piece: TypeAlias = tuple[int, int, Callable[[], Any]]

# Large enough to hide Python's overhead, small enough to stay in the last-level cache.
CHUNK_BYTES = 4 << 20

# glibc serves smaller blocks from its heap anyway.
_SMALL_BLOCK_BYTES = 128 << 10


class Source(ABC):
    """Items of one shape: the matrices of a set, or the rows of a table.

    A subclass supplies `pieces`. Chunks are NumPy arrays, or tensors on a device.
    """

    repeatable = True
    copies = True  # whether making a chunk allocates memory
    weights: np.ndarray | None = None
    any_layout = False
    labels: Axes = ()  # of the items, and then of each of their axes
    free_axis: int | None = None  # of an item, if its length there may differ
    offset = 0  # where this source begins within a larger one, for messages
    template: Array = None  # an empty tensor, if results are to be tensors

    def __init__(
        self,
        name: str,
        length: int | None,
        item_shape: tuple[int, ...],
        dtype: np.dtype,
    ) -> None:
        self.name = name
        self.length = length
        self.item_shape = item_shape
        self.dtype = dtype
        self.choices: dict[Any, bool] = {}  # of kernels; copies share them
        if self.size * dtype.itemsize > _SMALL_BLOCK_BYTES:
            keep_freed_blocks()

    @abstractmethod
    def pieces(self, count: int) -> Iterable[Piece]:
        """Runs of at most `count` items. Each is read on a worker thread."""

    @property
    def on_device(self) -> bool:
        """Whether chunks are tensors."""
        if self.template is not None and self.template.device.type != "cpu":
            require_supported_device(self.template)
            return True
        return current().device != "cpu"

    @property
    def needs_gradient(self) -> bool:
        """Whether the items are tensors whose gradient torch is recording."""
        return False

    @property
    def size(self) -> float:
        """The number of values; infinite if that is unknown."""
        if self.length is None:
            return math.inf
        return self.length * math.prod(self.item_shape)

    @property
    def rank_bound(self) -> float:
        """The most that the ranks of a set's matrices can add up to."""
        if self.length is None or self.free_axis is not None:
            return math.inf
        return self.length * min(self.item_shape)

    @property
    def is_single(self) -> bool:
        """Whether the values are in single precision, real or complex."""
        return real_dtype(self.dtype) == np.float32

    @property
    def item_names(self) -> Labels | None:
        """The labels of a table's rows, or of a set's matrices."""
        return self.labels[0] if self.labels else None

    def weighted(self, weights: Any, name: str = "weights") -> Self:
        """The same data with a checked weight for each item. None keeps its own."""
        other = copy(self)
        if weights is not None:
            weights = aligned(weights, name, self.item_names, self.name)
            other.weights = check_weights(weights, self.length, name)
        return other

    def widened(self) -> Self:
        """The same data, with chunks and results in double precision."""
        return self.promoted(np.float64)

    def promoted(self, least: Any) -> Self:
        """The same data, in a dtype that also holds values of the dtype `least`."""
        dtype = np.result_type(self.dtype, least)
        if dtype == self.dtype:
            return self
        other = copy(self)
        other.dtype = dtype
        other.copies = True
        return other

    def unpadded(self) -> Self:
        """The same data, in chunks whose matrices all have their own shape."""
        return self

    def in_any_layout(self) -> Self:
        """The same data for work that BLAS does alone.

        A data frame's columns are then not turned into rows.
        """
        other = copy(self)
        other.any_layout = True
        return other

    def require_repeatable(self, reason: str) -> None:
        if not self.repeatable:
            raise InputError(
                f"{reason} needs a second pass, and {self.name} can be read only once: "
                "pass an array, a memory map, "
                "or commonsvd.Chunks(function_that_yields_chunks)"
            )

    def result(self, array: Any, dtype: Any = None) -> Array:
        """A result in the input's precision, and a tensor if the input was one."""
        model = np.empty(0) if self.template is None else self.template
        return like(array, model, dtype or self.dtype)

    def reduce(
        self,
        function: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        *,
        chunk_bytes: int = CHUNK_BYTES,
        check: bool = True,
    ) -> T:
        """Merge `function` of each chunk, in the data's order.

        With `check=False` the function itself must find NaN and infinity.
        """
        results = self.stream(function, chunk_bytes=chunk_bytes, check=check)
        with closing(results):
            return functools.reduce(merge, results)

    def map(
        self,
        function: Callable[[Chunk], Array],
        item_shape: tuple[int, ...],
        *,
        dtype: Any = None,
        chunk_bytes: int = CHUNK_BYTES,
        check: bool = True,
    ) -> Array:
        """Join `function` of each chunk, which gives `item_shape` for each item.

        If the source `needs_gradient`, chunks are tensors and the result keeps their
        graph.
        """
        dtype = np.dtype(dtype or self.dtype)
        if self.needs_gradient and dtype.kind in "fc":
            tracked = self.parts_with_gradient(function, check)
            return self.result(namespace(tracked[0]).concat(tracked), dtype)
        if self.length is None:
            parts = self.stream(function, chunk_bytes=chunk_bytes, check=check)
            model = np.empty(0, dtype)
            joined = np.concatenate([like(part, model) for part in parts])
            return self.result(joined, dtype)
        out = self._allocate((self.length, *item_shape), dtype)

        def fill(chunk: Chunk) -> None:
            target = out[chunk.start - self.offset :][: len(chunk.values)]
            chunk.out = None if is_tensor(chunk.values) else target
            part = function(chunk)
            if part is not target:
                target[...] = like(part, target)

        self.reduce(fill, lambda *_: None, chunk_bytes=chunk_bytes, check=check)
        return self.result(out, dtype)

    def stream(
        self,
        function: Callable[[Chunk], T],
        *,
        chunk_bytes: int = CHUNK_BYTES,
        check: bool = True,
    ) -> Generator[T, None, None]:
        """`function` of each chunk, in order, with only a few chunks in memory."""

        def run(chunk: Chunk) -> tuple[int, T]:
            if check:
                chunk.require_finite()
            return len(chunk.values), function(chunk)

        results: Iterator[tuple[int, T]]
        if self.on_device:
            chunk_bytes = device_chunk_bytes(self.template, chunk_bytes)
            pieces = self.pieces(self._items_in(chunk_bytes))
            results = device_map(run, self._chunk, pieces, self.template)
        else:
            pieces = self.pieces(self._items_in(chunk_bytes))
            results = ordered_map(lambda piece: run(self._chunk(piece)), pieces)
        with progress(f"Reading {self.name}", self.length) as advance:
            for count, result in results:
                advance(count)
                yield result

    def load(self) -> np.ndarray:
        """Everything as one checked NumPy array, which is not to be written to."""
        if self.length is not None:
            require_memory(2 * self.size * self.dtype.itemsize, f"Loading {self.name}")
        model = np.empty(0, self.dtype)
        parts = self.stream(lambda chunk: like(chunk.values, model))
        return np.concatenate(list(parts))

    def take(self, positions: np.ndarray, *, check: bool = True) -> np.ndarray:
        """The items at ascending positions, as a NumPy array. It may cost a pass."""
        pick = functools.partial(_items_at, positions)
        return np.concatenate(self.reduce(pick, operator.add, check=check))

    def parts_with_gradient(
        self, function: Callable[[Chunk], Array], check: bool = False
    ) -> list[Array]:
        """In pieces as large as can be, since the graph keeps all of them anyway."""
        from commonsvd.kernels.gpu.torch_products import full_precision

        parts = []
        for start, stop, read in self.pieces(self.length or sys.maxsize):
            values = self.result(read()).contiguous()
            weights = self._weights_of(start, stop)
            chunk = Chunk(values, self.offset + start, weights, self.name)
            if check:
                chunk.require_finite()
            with full_precision():
                parts.append(function(chunk))
        return parts

    def _items_in(self, chunk_bytes: int) -> int:
        """The length of a chunk, for an even number of chunks of about one length.

        It does not depend on the thread count, so that sums round the same way.
        """
        item_bytes = math.prod(self.item_shape) * self.dtype.itemsize
        most = max(1, chunk_bytes // item_bytes)
        if self.length is None or self.length <= most:
            return most
        chunk_count = 2 * math.ceil(self.length / (2 * most))
        return math.ceil(self.length / chunk_count)

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        if self.template is not None and self.on_device:
            return like(np.empty(0), self.template, dtype).new_empty(shape)
        require_memory(
            math.prod(shape) * dtype.itemsize, "The result", "work on a part at a time"
        )
        return np.empty(shape, dtype)

    def _weights_of(self, start: int, stop: int) -> np.ndarray | None:
        return None if self.weights is None else self.weights[start:stop]

    def _chunk(self, piece: Piece) -> Chunk:
        """Read a piece, and give it the working dtype and layout."""
        start, stop, read = piece
        values = read()
        if is_tensor(values) and self.on_device:
            values = like(values.detach(), values, self.dtype).contiguous()
        else:
            values = self._laid_out(as_numbers(values, self.name, self.offset + start))
        weights = self._weights_of(start, stop)
        return Chunk(values, self.offset + start, weights, self.name)

    def _laid_out(self, values: np.ndarray) -> np.ndarray:
        by_columns = values.ndim == 2 and values.strides[0] == values.itemsize
        if self.any_layout and by_columns:
            values = np.asarray(values, self.dtype, "K")
        else:
            values = np.asarray(values, self.dtype, "C")
        return values if values.flags.aligned else values.copy()


def _items_at(positions: np.ndarray, chunk: Chunk) -> list[np.ndarray]:
    """The chunk's items that are at these positions of its source."""
    ends = [chunk.start, chunk.start + len(chunk.values)]
    first, stop = np.searchsorted(positions, ends)
    index = like(positions[first:stop] - chunk.start, chunk.values, np.int64)
    return [to_numpy(chunk.values[index])]
