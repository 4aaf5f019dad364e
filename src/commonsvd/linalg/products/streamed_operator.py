"""A matrix that is read a chunk of rows at a time: a memory map, a Dask array or a stream."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import LOADED_BYTES, SMALL_BYTES
from commonsvd.kernels.arrays import Array, is_tensor, like, namespace, numpy_dtype
from commonsvd.linalg.products.dense import (
    adjoint,
    column_products,
    compressed,
    double,
    length,
    scaled,
    unit_scale,
)
from commonsvd.linalg.products.operators import DenseOperator, Operator


def is_worth_loading(source: Source) -> bool:
    """Whether a source is so small that passes would cost more than the work, or small and wider than it is long."""
    wide = source.length is not None and source.length < math.prod(source.item_shape)
    return not source.on_device and source.size * source.dtype.itemsize <= (
        LOADED_BYTES if wide else SMALL_BYTES
    )


def widened(matrix: Operator) -> Operator:
    """The same in double precision. A large dense matrix is converted a chunk at a time, in every pass."""
    if (
        not isinstance(matrix, DenseOperator)
        or 8 * math.prod(matrix.shape) <= 4 * LOADED_BYTES
    ):
        return matrix.widened()
    streamed = SourceOperator(
        ArraySource(matrix.matrix, "A", numpy_dtype(matrix.model)).widened()
    )
    streamed.scale *= matrix.scale
    return streamed


def flat_rows(chunk: Chunk) -> Array:
    return chunk.values.reshape(len(chunk.values), -1)


def _prepared(chunk: Chunk, shift: np.ndarray | None, scale: float) -> Array:
    rows = flat_rows(chunk)
    rows = scaled(rows if shift is None else rows - like(shift, rows), scale)
    return (
        rows
        if chunk.weights is None
        else rows * like(np.sqrt(chunk.weights)[:, None], rows)
    )


class SourceOperator(Operator):
    """The flattened items of a source, less `shift` and times the roots of their weights. A product is a pass.

    Functions of chunks do not refer to the operator, or a cluster would be sent the whole source with every task.
    """

    block = 16
    gram_side = 2048
    pooled = True

    def __init__(self, source: Source, shift: np.ndarray | None = None) -> None:
        source.require_repeatable("A truncated SVD")
        host = np.empty(0, source.dtype)
        self.source, self.shift = source, shift
        self.model = source.result(host) if source.on_device else host
        count, size = source.reduce(
            lambda chunk: (len(chunk.values), length(_prepared(chunk, shift, 1))),
            lambda a, b: (a[0] + b[0], math.hypot(a[1], b[1])),
        )
        self.shape, self.scale = (count, math.prod(source.item_shape)), unit_scale(size)
        self.size, self.prepare = (
            size * self.scale,
            partial(_prepared, shift=shift, scale=self.scale),
        )

    def _reduce(
        self,
        term: Callable[[Array, int], Array],
        height: int = 0,
        merge: Any = operator.add,
    ) -> Array:
        prepare, chunk_bytes = (
            self.prepare,
            max(4 << 20, height * self.shape[1] * self.source.dtype.itemsize),
        )
        return self.source.reduce(
            lambda chunk: double(term(prepare(chunk), chunk.start)),
            merge,
            chunk_bytes=chunk_bytes,
            check=False,
        )

    def times(self, block: Array) -> Array:
        require_memory(
            24 * self.shape[0] * block.shape[1],
            "The left singular vectors",
            "ask for fewer",
        )
        prepare = self.prepare
        product = self.source.map(
            lambda chunk: prepare(chunk) @ like(block, chunk.values),
            (block.shape[1],),
            check=False,
        )
        return like(product.detach() if is_tensor(product) else product, self.model)

    def adjoint_times(self, block: Array) -> Array:
        return like(
            self._reduce(
                lambda rows, at: adjoint(rows) @ like(block[at : at + len(rows)], rows)
            ),
            self.model,
        )

    def normal(self, block: Array) -> Array:
        return like(
            self._reduce(
                lambda rows, _: adjoint(rows) @ (rows @ like(block, rows)),
                8 * self.block,
            ),
            self.model,
        )

    def is_better_transposed(self, rank: int | float) -> bool:
        return False  # that would take two passes for each step

    def widened(self) -> Operator:
        return SourceOperator(self.source.widened(), self.shift)

    def norm(self) -> float:
        return self.size

    def gram(self) -> Array:
        require_memory(
            64 * self.shape[1] ** 2,
            f"So many components of {self.shape[1]} columns",
            "ask for fewer",
        )
        return like(
            self._reduce(lambda rows, _: column_products(rows), self.shape[1]),
            self.model,
        )

    def factor(self) -> Array:
        return self._reduce(
            lambda rows, _: compressed(rows),
            2 * self.shape[1],
            lambda a, b: compressed(namespace(a).concat([a, b])),
        )
