"""A matrix that is read a chunk of rows at a time: a memory map, a Dask array or a stream."""

import math
import operator
from collections.abc import Callable

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.source import Chunk, Source
from commonsvd.kernels.arrays import Array, like, namespace
from commonsvd.linalg.dense import adjoint, compressed, double, length, scaled, unit_scale
from commonsvd.linalg.operators import Operator

LOADED_BYTES = 256 << 20


def is_worth_loading(source: Source) -> bool:
    """Whether a source is small, and so wide that vectors as long as its rows would outweigh it."""
    wide = source.length is not None and source.length < math.prod(source.item_shape)
    return wide and not source.on_device and source.size * source.dtype.itemsize <= LOADED_BYTES


def flat_rows(chunk: Chunk) -> Array:
    return chunk.values.reshape(len(chunk.values), -1)


class SourceOperator(Operator):
    """The flattened items of a source, less `shift` and times the roots of their weights. A product is a pass."""

    block = 32
    gram_side = 2048
    pooled = True

    def __init__(self, source: Source, shift: np.ndarray | None = None) -> None:
        source.require_repeatable("A truncated SVD")
        self.source, self.shift = source, shift
        host = np.empty(0, source.dtype)
        on_device = source.on_device and source.template is not None
        self.model = like(host, source.template, source.dtype) if on_device else host
        count, size = source.reduce(
            lambda chunk: (len(chunk.values), length(self._rows(chunk))),
            lambda a, b: (a[0] + b[0], math.hypot(a[1], b[1])),
        )
        self.shape, self.scale = (count, math.prod(source.item_shape)), unit_scale(size)
        self.size = size * self.scale

    def _rows(self, chunk: Chunk) -> Array:
        rows = flat_rows(chunk)
        rows = scaled(rows if self.shift is None else rows - like(self.shift, rows), self.scale)
        return rows if chunk.weights is None else rows * like(np.sqrt(chunk.weights)[:, None], rows)

    def _sum(self, term: Callable[[Array, int], Array], height: int = 0) -> Array:
        chunk_bytes = max(4 << 20, height * self.shape[1] * self.source.dtype.itemsize)
        return self.source.reduce(
            lambda chunk: double(term(self._rows(chunk), chunk.start)),
            operator.add,
            chunk_bytes=chunk_bytes,
            check=False,
        )

    def times(self, block: Array) -> Array:
        def product(chunk: Chunk) -> Array:
            rows = self._rows(chunk)
            return rows @ like(block, rows)

        require_memory(24 * self.shape[0] * block.shape[1], "The left singular vectors", "ask for fewer")
        return like(self.source.map(product, (block.shape[1],), check=False), self.model)

    def adjoint_times(self, block: Array) -> Array:
        return like(self._sum(lambda rows, at: adjoint(rows) @ like(block[at : at + len(rows)], rows)), self.model)

    def normal(self, block: Array) -> Array:
        return like(self._sum(lambda rows, _: adjoint(rows) @ (rows @ like(block, rows)), 4 * self.block), self.model)

    def is_better_transposed(self, rank: int | float) -> bool:
        return False  # that would take two passes for each step

    def norm(self) -> float:
        return self.size

    def gram(self) -> Array:
        return like(self._sum(lambda rows, _: adjoint(rows) @ rows, self.shape[1]), self.model)

    def factor(self) -> Array:
        return self.source.reduce(
            lambda chunk: compressed(double(self._rows(chunk))),
            lambda a, b: compressed(namespace(a).concat([a, b])),
            chunk_bytes=max(4 << 20, 16 * self.shape[1] ** 2),
            check=False,
        )
