"""Sources that yield their own chunks."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Self

from commonsvd.engine.checks import as_numbers, check_shape, working_dtype
from commonsvd.engine.labels.axis import Labels, Refusal, order_of
from commonsvd.engine.labels.containers import labels_of
from commonsvd.engine.labels.matching import (
    Expected,
    first_axis,
    matched,
    with_rows_as_columns,
)
from commonsvd.engine.sources.source import Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import is_tensor, needs_gradient, numpy_dtype


@dataclass(frozen=True)
class Chunks:
    """Chunks of data that can be read more than once.

    Args:
        open: Returns a new iterator over the same chunks each time. A chunk of a set has the shape (k, n, m).
        length: The total number of items, if it is known. It gives the progress bar its end.
    """

    open: Callable[[], Iterable[Any]]
    length: int | None = None


def _callers_precision() -> AbstractContextManager[None]:
    if sys.modules.get("torch") is None:
        return nullcontext()
    from commonsvd.kernels.gpu.torch_products import callers_precision

    return callers_precision()


def _under_callers_settings(open_chunks: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    """The user's chunks. Their code may run a network, whose products are not ours to change."""
    with _callers_precision():
        chunks = iter(open_chunks())
    end = object()
    while True:
        with _callers_precision():
            chunk = next(chunks, end)
        if chunk is end:
            return
        yield chunk


class StreamSource(Source):
    """An iterator of chunks, which can be read once, or `Chunks`."""

    def __init__(
        self,
        data: Chunks | Iterable[Any],
        name: str,
        ndim: int,
        allow_complex: bool,
        expected: Expected,
        square: bool,
    ) -> None:
        self.name, self.ndim, self.allow_complex = name, ndim, allow_complex
        self.expected, self.square = expected, square
        self.weight_labels: Labels | None = None
        self.reopen = data.open if isinstance(data, Chunks) else None
        self.repeatable = self.reopen is not None
        chunks = self._arrays(
            data.open if isinstance(data, Chunks) else partial(iter, data)
        )
        first, first_names = next(chunks, (None, None))
        if first is None:
            raise InputError(
                f"{name} is empty: it yielded no data. An iterator can be read only once"
            )
        dtype = working_dtype(numpy_dtype(first), name, allow_complex=allow_complex)
        super().__init__(
            name,
            data.length if isinstance(data, Chunks) else None,
            tuple(first.shape[1:]),
            dtype,
        )
        self.template = first.new_empty(0) if is_tensor(first) else None
        self.unread = [
            chain([(first, first_names)], chunks)
        ]  # shared with weighted copies
        self.tracked = needs_gradient(first)
        self.labels = (None, *self.expected.axes) if any(self.expected.axes) else ()

    def weighted(self, weights: Any, name: str = "weights") -> Self:
        other = super().weighted(weights, name)
        other.weight_labels = (
            self.weight_labels if weights is None else first_axis(weights)
        )
        return other

    @property
    def needs_gradient(self) -> bool:
        return self.tracked

    def pieces(self, count: int) -> Iterator[tuple[int, int, Callable[[], Any]]]:
        if not self.unread:
            self.require_repeatable("This")
        chunks = (
            self.unread.pop()
            if self.unread or self.reopen is None
            else self._arrays(self.reopen)
        )
        expected = self.length if self.weights is None else len(self.weights)
        done = 0
        for chunk, names in chunks:
            self._check(chunk, done)
            self._require_weights_in_order(names, done)
            if expected is not None and done + len(chunk) > expected:
                raise InputError(self._miscount("more than", expected))
            for start in range(0, len(chunk), count):
                piece = chunk[start : start + count]
                # Copied now, because a producer may refill its buffer while a worker still reads it.
                piece = piece.clone() if is_tensor(piece) else piece.copy()
                yield (
                    done + start,
                    done + start + len(piece),
                    partial(piece.__getitem__, slice(None)),
                )
            done += len(chunk)
        if expected is not None and done != expected:
            raise InputError(self._miscount(f"{done} items, not", expected))
        self.length = done  # known from now on

    def _miscount(self, found: str, expected: int) -> str:
        remedy = (
            "every pass must yield the same data"
            if self.weights is None
            else "pass one weight for each item"
        )
        return f"{self.name} yielded {found} the {expected} expected: {remedy}"

    def _arrays(
        self, open_chunks: Callable[[], Any]
    ) -> Iterator[tuple[Any, Labels | None]]:
        """Each chunk in the order of the first that has labels, with the labels of its items."""
        done = 0
        for chunk in _under_callers_settings(open_chunks):
            chunk = matched(chunk, f"{self.name}[{done}]", self.expected)
            chunk = with_rows_as_columns(chunk, self.name) if self.square else chunk
            labels = labels_of(chunk)
            if not any(self.expected.axes):
                self.expected = Expected(
                    labels[1 - self.ndim :], f"{self.name}[{done}]"
                )
            self.expected = self.expected.refined(labels, f"{self.name}[{done}]")
            array = chunk if is_tensor(chunk) else as_numbers(chunk, self.name, done)
            if array.ndim == self.ndim - 1:
                array = array[None]
            if array.ndim == 0 or len(array):
                check_shape(tuple(array.shape), self.ndim, f"a chunk of {self.name}")
                done += len(array)
                yield array, labels[0] if len(labels) == self.ndim else None

    def _require_weights_in_order(self, names: Labels | None, start: int) -> None:
        """Weights cannot be matched to items that have not come yet. Each chunk may count its own from 0."""
        if (
            self.weight_labels is None
            or names is None
            or names.counted_from is not None
        ):
            return
        own = self.weight_labels
        part = Labels(own[start : start + len(names)], own.title, own.counted_from)
        if (
            order_of(
                part,
                names,
                Refusal("the weights", "rows", f"the chunk at {self.name}[{start}]"),
            )
            is not None
        ):
            raise InputError(
                f"the weights are in another order than the items of {self.name}: reorder them"
            )

    def _check(self, chunk: Any, start: int) -> None:
        where = f"{self.name}[{start}]"
        if (shape := tuple(chunk.shape[1:])) != self.item_shape:
            raise InputError(
                f"{where} has shape {shape} but {self.name}[0] has {self.item_shape}: crop or pad them to one shape"
            )
        dtype = working_dtype(
            numpy_dtype(chunk), where, allow_complex=self.dtype.kind == "c"
        )
        if dtype.itemsize > self.dtype.itemsize:
            raise InputError(
                f"{where} is {chunk.dtype} but earlier chunks are {self.dtype}: yield one dtype"
            )
