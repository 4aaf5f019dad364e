"""The source protocol: data that can be walked in chunks along its first axis."""

import functools
import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from copy import copy
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from commonsvd.engine.checks import as_numbers, check_weights, require_finite
from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.engine.labels.matching import aligned
from commonsvd.engine.memory import require_memory
from commonsvd.engine.progress import progress
from commonsvd.engine.settings import current
from commonsvd.engine.threads import ordered_map
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    namespace,
    require_supported_device,
)

T = TypeVar("T")

CHUNK_BYTES = (
    4 << 20
)  # large enough to hide Python's overhead, small enough to stay in the last-level cache

# glibc keeps freed blocks up to the size of the largest it has seen freed. Without this one, each chunk's temporaries
# would go back to the system and be faulted in again, which can take longer than the arithmetic.
np.empty(4 * CHUNK_BYTES, np.uint8)


@dataclass
class Chunk:
    """Consecutive items: floating-point, not to be written to, and contiguous unless the source is `in_any_layout`."""

    values: Array
    start: int
    weights: np.ndarray | None
    name: str
    out: np.ndarray | None = (
        None  # during `map`, where the result belongs; filling and returning it saves a copy
    )

    def require_finite(self) -> None:
        require_finite(self.values, self.name, self.start)


class Source(ABC):
    """Items (matrices of a set, rows of a table) of one shape. Chunks are NumPy arrays, or tensors on a device."""

    repeatable = True
    copies = True  # whether making a chunk allocates memory
    weights: np.ndarray | None = None
    any_layout = False
    labels: Axes = ()  # of the items, and then of each of their axes
    offset = (
        0  # where this source begins within a larger one, for positions in messages
    )
    template: Array = None  # an empty tensor, if results are to be tensors

    def __init__(
        self,
        name: str,
        length: int | None,
        item_shape: tuple[int, ...],
        dtype: np.dtype,
    ) -> None:
        self.name, self.length, self.item_shape, self.dtype = (
            name,
            length,
            item_shape,
            dtype,
        )

    @abstractmethod
    def pieces(self, count: int) -> Iterable[tuple[int, int, Callable[[], Any]]]:
        """(start, stop, read) for runs of at most `count` items. `read` is called on a worker thread."""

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
        return (
            math.inf
            if self.length is None
            else self.length * math.prod(self.item_shape)
        )

    @property
    def item_names(self) -> Labels | None:
        """The labels of a table's rows, or of a set's matrices."""
        return self.labels[0] if self.labels else None

    def weighted(self, weights: Any, name: str = "weights") -> Self:
        """The same data with a checked weight for each item. With None, it keeps any that it has."""
        other = copy(self)
        if weights is not None:
            other.weights = check_weights(
                aligned(weights, name, self.item_names, self.name), self.length, name
            )
        return other

    def widened(self) -> Self:
        """The same data, with chunks and results in double precision."""
        other = copy(self)
        other.dtype, other.copies = np.result_type(self.dtype, np.float64), True
        return other

    def in_any_layout(self) -> Self:
        """The same data for work that BLAS does alone, so that a data frame's columns are not turned into rows."""
        other = copy(self)
        other.any_layout = True
        return other

    def require_repeatable(self, reason: str) -> None:
        if not self.repeatable:
            raise InputError(
                f"{reason} needs a second pass, and {self.name} can be read only once: "
                "pass an array, a memory map, or commonsvd.Chunks(function_that_yields_chunks)"
            )

    def result(self, array: Any, dtype: Any = None) -> Array:
        """A result as the caller expects it: in the input's precision, and a tensor if the input was one."""
        return like(
            array,
            np.empty(0) if self.template is None else self.template,
            dtype or self.dtype,
        )

    def reduce(
        self,
        function: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        *,
        chunk_bytes: int = CHUNK_BYTES,
        check: bool = True,
    ) -> T:
        """Merge `function` of each chunk, in the data's order. With `check=False` the function must find NaNs."""
        with closing(
            self.stream(function, chunk_bytes=chunk_bytes, check=check)
        ) as results:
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
        """Join `function` of each chunk, which gives an array of `item_shape` for each item.

        If the source `needs_gradient`, chunks are tensors and the result keeps their graph.
        """
        dtype = np.dtype(dtype or self.dtype)
        if self.needs_gradient and dtype.kind in "fc":
            return self.result(self._map_with_gradient(function, check), dtype)
        if self.length is None:
            parts = self.stream(function, chunk_bytes=chunk_bytes, check=check)
            return self.result(
                np.concatenate([like(part, np.empty(0, dtype)) for part in parts]),
                dtype,
            )
        out = self._allocate((self.length, *item_shape), dtype)

        def fill(chunk: Chunk) -> None:
            target = out[chunk.start - self.offset :][: len(chunk.values)]
            chunk.out = None if is_tensor(chunk.values) else target
            if (part := function(chunk)) is not target:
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
            from commonsvd.engine.device import device_chunk_bytes, device_map

            pieces = self.pieces(
                self._items_in(device_chunk_bytes(self.template, chunk_bytes))
            )
            results = device_map(run, self._chunk, pieces, self.template)
        else:
            results = ordered_map(
                lambda piece: run(self._chunk(piece)),
                self.pieces(self._items_in(chunk_bytes)),
            )
        with progress(f"Reading {self.name}", self.length) as advance:
            for count, result in results:
                advance(count)
                yield result

    def load(self) -> np.ndarray:
        """Everything as one checked NumPy array, for methods that are sequential. Not to be written to."""
        if self.length is not None:
            require_memory(2 * self.size * self.dtype.itemsize, f"Loading {self.name}")
        return np.concatenate(
            list(self.stream(lambda chunk: like(chunk.values, np.empty(0, self.dtype))))
        )

    def _map_with_gradient(
        self, function: Callable[[Chunk], Array], check: bool
    ) -> Array:
        """In pieces as large as can be, since the graph keeps all of them anyway."""
        from commonsvd.kernels.gpu.torch_products import full_precision

        parts = []
        for start, stop, read in self.pieces(self.length or sys.maxsize):
            weights = None if self.weights is None else self.weights[start:stop]
            chunk = Chunk(
                self.result(read()).contiguous(),
                self.offset + start,
                weights,
                self.name,
            )
            if check:
                chunk.require_finite()
            with full_precision():
                parts.append(function(chunk))
        return namespace(parts[0]).concat(parts)

    def _items_in(self, chunk_bytes: int) -> int:
        """Chunks of even length, and independent of the thread count, so that sums round the same way."""
        most = max(1, chunk_bytes // (math.prod(self.item_shape) * self.dtype.itemsize))
        if self.length is None or self.length <= most:
            return most
        return math.ceil(self.length / (2 * math.ceil(self.length / (2 * most))))

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        if self.template is not None and self.on_device:
            return like(np.empty(0), self.template, dtype).new_empty(shape)
        require_memory(
            math.prod(shape) * dtype.itemsize, "The result", "work on a part at a time"
        )
        return np.empty(shape, dtype)

    def _chunk(self, piece: tuple[int, int, Callable[[], Any]]) -> Chunk:
        start, stop, read = piece
        values = read()
        if is_tensor(values) and self.on_device:
            values = like(values.detach(), values, self.dtype).contiguous()
        else:
            values = as_numbers(values, self.name, self.offset + start)
            by_columns = (
                self.any_layout
                and values.ndim == 2
                and values.strides[0] == values.itemsize
            )
            values = np.asarray(values, self.dtype, "K" if by_columns else "C")
            values = values if values.flags.aligned else values.copy()
        weights = None if self.weights is None else self.weights[start:stop]
        return Chunk(values, self.offset + start, weights, self.name)
