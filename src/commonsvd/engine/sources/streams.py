"""Sources that yield their own chunks."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, Self

from commonsvd.engine.checks import as_numbers, check_shape, working_dtype
from commonsvd.engine.labels.axis import Axes, Labels, Refusal, order_of
from commonsvd.engine.labels.containers import labels_of
from commonsvd.engine.labels.matching import (
    Expected,
    first_axis,
    matched,
    with_rows_as_columns,
)
from commonsvd.engine.sources.ragged import matched_on_side, require_shared
from commonsvd.engine.sources.source import Piece, Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import is_tensor, needs_gradient, numpy_dtype


@dataclass(frozen=True)
class Chunks:
    """Chunks of data that can be read more than once.

    Parameters
    ----------
    open : callable
        Returns a new iterator over the same chunks each time. A chunk of a set has the
        shape (k, n, m), and a chunk of a table (rows, columns).
    length : int, optional
        The total number of items, if it is known. It gives the progress bar its end.

    Examples
    --------
    >>> import numpy as np
    >>> import commonsvd as cs
    >>> def read():
    ...     for seed in range(3):
    ...         yield np.random.default_rng(seed).normal(size=(10, 5, 4))
    >>> cs.csvd(cs.Chunks(read, length=30)).U.shape
    (5, 5)
    """

    open: Callable[[], Iterable[Any]]
    length: int | None = None


def _callers_precision() -> AbstractContextManager[None]:
    if sys.modules.get("torch") is None:
        return nullcontext()
    from commonsvd.kernels.gpu.torch_products import callers_precision

    return callers_precision()


def _under_callers_settings(open_chunks: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    """The user's chunks, made in their own precision: they may run a network."""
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
        free_axis: int | None = None,
    ) -> None:
        self.free_axis = free_axis
        self.name = name
        self.ndim = ndim
        self.allow_complex = allow_complex
        self.expected = expected
        self.square = square
        self.weight_labels: Labels | None = None
        self.reopen: Callable[[], Iterable[Any]] | None = None
        length = None
        if isinstance(data, Chunks):
            self.reopen = data.open
            length = data.length
            chunks = self._arrays(data.open)
        else:
            chunks = self._arrays(partial(iter, data))
        self.repeatable = self.reopen is not None
        first, first_names = next(chunks, (None, None))
        if first is None:
            raise InputError(
                f"{name} is empty: it yielded no data. "
                "An iterator can be read only once"
            )
        dtype = working_dtype(numpy_dtype(first), name, allow_complex=allow_complex)
        super().__init__(name, length, tuple(first.shape[1:]), dtype)
        self.template = first.new_empty(0) if is_tensor(first) else None
        # The pass that has been begun, in a list that weighted copies share.
        self.unread = [chain([(first, first_names)], chunks)]
        self.tracked = needs_gradient(first)
        self.labels = (None, *self.expected.axes) if any(self.expected.axes) else ()

    def weighted(self, weights: Any, name: str = "weights") -> Self:
        other = super().weighted(weights, name)
        if weights is not None:
            other.weight_labels = first_axis(weights)
        return other

    @property
    def needs_gradient(self) -> bool:
        return self.tracked

    def pieces(self, count: int) -> Iterator[Piece]:
        chunks = self._next_pass()
        expected = self.length if self.weights is None else len(self.weights)
        done = 0
        for chunk, names in chunks:
            self._check(chunk, done)
            self._require_weights_in_order(names, done)
            if expected is not None and done + len(chunk) > expected:
                raise InputError(self._miscount("more than", expected))
            for start in range(0, len(chunk), count):
                piece = chunk[start : start + count]
                # Copied now: a producer may refill its buffer while a worker reads it.
                piece = piece.clone() if is_tensor(piece) else piece.copy()
                read = partial(piece.__getitem__, slice(None))
                yield done + start, done + start + len(piece), read
            done += len(chunk)
        if expected is not None and done != expected:
            raise InputError(self._miscount(f"{done} items, not", expected))
        self.length = done  # known from now on

    def _next_pass(self) -> Iterator[tuple[Any, Labels | None]]:
        if self.unread:
            return self.unread.pop()
        self.require_repeatable("This")
        assert self.reopen is not None
        return self._arrays(self.reopen)

    def _miscount(self, found: str, expected: int) -> str:
        if self.weights is None:
            remedy = "every pass must yield the same data"
        else:
            remedy = "pass one weight for each item"
        return f"{self.name} yielded {found} the {expected} expected: {remedy}"

    def _arrays(
        self, open_chunks: Callable[[], Any]
    ) -> Iterator[tuple[Any, Labels | None]]:
        """Each chunk in the order of the first with labels, and its items' labels."""
        done = 0
        for chunk in _under_callers_settings(open_chunks):
            where = f"{self.name}[{done}]"
            if self.free_axis is None:
                chunk, labels = self._in_order(chunk, where)
            else:
                chunk, labels = self._in_order_on_side(chunk, where, 1 - self.free_axis)
            array = chunk if is_tensor(chunk) else as_numbers(chunk, self.name, done)
            if array.ndim == self.ndim - 1:  # a single item
                array = array[None]
            if array.ndim > 0 and not len(array):
                continue
            check_shape(tuple(array.shape), self.ndim, f"a chunk of {self.name}")
            done += len(array)
            item_names = labels[0] if len(labels) == self.ndim else None
            yield array, item_names

    def _in_order(self, chunk: Any, where: str) -> tuple[Any, Axes]:
        chunk = matched(chunk, where, self.expected)
        if self.square:
            chunk = with_rows_as_columns(chunk, self.name)
        labels = labels_of(chunk)
        if not any(self.expected.axes):
            self.expected = Expected(labels[1 - self.ndim :], where)
        self.expected = self.expected.refined(labels, where)
        return chunk, labels

    def _in_order_on_side(self, chunk: Any, where: str, side: int) -> tuple[Any, Axes]:
        known = self.expected.axes[side] if self.expected.axes else None
        chunk, own = matched_on_side(chunk, where, side, known, self.expected.owner)
        if own and (known is None or known.counted_from is not None):
            self.expected = Expected((None, own) if side else (own, None), where)
        return chunk, labels_of(chunk)

    def _require_weights_in_order(self, names: Labels | None, start: int) -> None:
        """Weights cannot be matched to items that have not come yet."""
        own = self.weight_labels
        if own is None or names is None:
            return
        if names.counted_from is not None:  # each chunk may count its own items from 0
            return
        part = Labels(own[start : start + len(names)], own.title, own.counted_from)
        refusal = Refusal("the weights", "rows", f"the chunk at {self.name}[{start}]")
        if order_of(part, names, refusal) is not None:
            raise InputError(
                f"the weights are in another order than the items of {self.name}: "
                "reorder them"
            )

    def _check(self, chunk: Any, start: int) -> None:
        where = f"{self.name}[{start}]"
        shape = tuple(chunk.shape[1:])
        if self.free_axis is not None:
            require_shared(shape, self.item_shape, 1 - self.free_axis, where, self.name)
        elif shape != self.item_shape:
            raise InputError(
                f"{where} has shape {shape} but {self.name}[0] has {self.item_shape}: "
                "crop or pad them to one shape"
            )
        dtype = working_dtype(
            numpy_dtype(chunk), where, allow_complex=self.dtype.kind == "c"
        )
        if dtype.itemsize > self.dtype.itemsize:
            raise InputError(
                f"{where} is {chunk.dtype} but earlier chunks are {self.dtype}: "
                "yield one dtype"
            )
