"""A source whose chunks are a function of another's, made anew in each pass."""

from collections.abc import Callable, Generator, Iterable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Piece, Source
from commonsvd.kernels.arrays import Array

T = TypeVar("T")


class ConvertedSource(Source):
    """The rows of `base` after `convert`, which gives `width` columns in their dtype.

    `convert` is handed unchecked chunks. It runs where the base's passes do, on a
    device or a cluster, so it must not hold the data.
    """

    def __init__(
        self, base: Source, convert: Callable[[Chunk], Array], width: int
    ) -> None:
        super().__init__(base.name, base.length, (width,), base.dtype)
        self.base = base
        self.convert = convert
        self.repeatable = base.repeatable
        self.weights = base.weights
        self.template = base.template
        self.labels = (base.item_names, None) if base.item_names else ()

    @property
    def on_device(self) -> bool:
        return self.base.on_device

    @property
    def needs_gradient(self) -> bool:
        return self.base.needs_gradient

    def pieces(self, count: int) -> Iterable[Piece]:
        raise NotImplementedError  # every pass is the base's own

    def weighted(self, weights: Any, name: str = "weights") -> Self:
        return self._on(self.base.weighted(weights, name))

    def widened(self) -> Self:
        return self._on(self.base.widened())

    def reduce(
        self,
        function: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        *,
        chunk_bytes: int = CHUNK_BYTES,
        check: bool = True,
    ) -> T:
        both = partial(_after, self.convert, function, check)
        return self.base.reduce(both, merge, chunk_bytes=chunk_bytes, check=False)

    def map(
        self,
        function: Callable[[Chunk], Array],
        item_shape: tuple[int, ...],
        *,
        dtype: Any = None,
        chunk_bytes: int = CHUNK_BYTES,
        check: bool = True,
    ) -> Array:
        both = partial(_after, self.convert, function, check)
        return self.base.map(
            both, item_shape, dtype=dtype, chunk_bytes=chunk_bytes, check=False
        )

    def stream(
        self,
        function: Callable[[Chunk], T],
        *,
        chunk_bytes: int = CHUNK_BYTES,
        check: bool = True,
    ) -> Generator[T, None, None]:
        both = partial(_after, self.convert, function, check)
        return self.base.stream(both, chunk_bytes=chunk_bytes, check=False)

    def _on(self, base: Source) -> Self:
        other = copy(self)
        other.base = base
        other.weights = base.weights
        other.dtype = base.dtype
        return other


def _after(
    convert: Callable[[Chunk], Array],
    function: Callable[[Chunk], T],
    check: bool,
    chunk: Chunk,
) -> T:
    converted = replace(chunk, values=convert(chunk))
    if check:
        converted.require_finite()
    return function(converted)
