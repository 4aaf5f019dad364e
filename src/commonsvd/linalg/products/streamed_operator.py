"""A matrix read a chunk of rows at a time: a memory map, a Dask array or a stream."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.resident import chunk_model
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import (
    COPIED_BYTES,
    STREAMED_GRAM_SIDE,
)
from commonsvd.kernels.arrays import (
    Array,
    double,
    like,
    namespace,
    numpy_dtype,
)
from commonsvd.kernels.pairwise import untracked
from commonsvd.linalg.products.dense import (
    adjoint,
    column_products,
    compressed,
    length,
    scaled,
    unit_scale,
)
from commonsvd.linalg.products.operators import DenseOperator, Operator

# The least chunk of a sum: its products then outweigh the call and the merge.
_CHUNK_BYTES = 4 << 20


def widened(matrix: Operator) -> Operator:
    """The same in double precision.

    A large dense matrix is not copied, but converted a chunk at a time in every pass.
    """
    is_large = 8 * math.prod(matrix.shape) > COPIED_BYTES
    if not (isinstance(matrix, DenseOperator) and is_large):
        return matrix.widened()
    source = ArraySource(matrix.matrix, "A", numpy_dtype(matrix.model))
    streamed = SourceOperator(source.widened())
    streamed.scale *= matrix.scale
    return streamed


def flat_rows(chunk: Chunk) -> Array:
    return chunk.values.reshape(len(chunk.values), -1)


def _prepared(chunk: Chunk, shift: np.ndarray | None, scale: float) -> Array:
    """A chunk's rows, shifted, scaled, and times the roots of their weights."""
    rows = flat_rows(chunk)
    if shift is not None:
        rows = rows - like(shift, rows)
    rows = scaled(rows, scale)
    if chunk.weights is not None:
        rows = rows * like(np.sqrt(chunk.weights)[:, None], rows)
    return rows


def _count_and_norm(source: Source, shift: np.ndarray | None) -> tuple[int, float]:
    """The number and the Frobenius norm of the rows, by a pass that checks them."""

    def of_chunk(chunk: Chunk) -> tuple[int, float]:
        return len(chunk.values), length(_prepared(chunk, shift, 1))

    def merged(a: tuple[int, float], b: tuple[int, float]) -> tuple[int, float]:
        return a[0] + b[0], math.hypot(a[1], b[1])

    return source.reduce(of_chunk, merged)


class SourceOperator(Operator):
    """The flattened items of a source, less `shift`, times the roots of their weights.

    A product is a pass. Functions of chunks must not refer to the operator, or a
    cluster would be sent the whole source with every task.
    """

    block = 16  # wider than in memory, since a pass costs more than its arithmetic
    gram_side = STREAMED_GRAM_SIDE
    pooled = True

    def __init__(self, source: Source, shift: np.ndarray | None = None) -> None:
        source.require_repeatable("A truncated SVD")
        self.source = source
        self.shift = shift
        self.model = chunk_model(source)

        count, norm = _count_and_norm(source, shift)
        self.shape = (count, math.prod(source.item_shape))
        self.scale = unit_scale(norm)
        self.size = norm * self.scale
        self.prepare = partial(_prepared, shift=shift, scale=self.scale)

    def _reduce(
        self,
        term: Callable[[Array, int], Array],
        least_rows: int = 0,
        merge: Any = operator.add,
    ) -> Array:
        """Merge `term(rows, first row's position)` over chunks, in double precision."""
        prepare = self.prepare

        def of_chunk(chunk: Chunk) -> Array:
            return double(term(prepare(chunk), chunk.start))

        row_bytes = self.shape[1] * self.source.dtype.itemsize
        chunk_bytes = max(_CHUNK_BYTES, least_rows * row_bytes)
        return self.source.reduce(of_chunk, merge, chunk_bytes=chunk_bytes, check=False)

    def times(self, block: Array) -> Array:
        require_memory(
            24 * self.shape[0] * block.shape[1],  # with two copies, in float64
            "The left singular vectors",
            "ask for fewer",
        )
        prepare = self.prepare

        def of_chunk(chunk: Chunk) -> Array:
            return prepare(chunk) @ like(block, chunk.values)

        product = self.source.map(of_chunk, (block.shape[1],), check=False)
        return like(untracked(product), self.model)

    def adjoint_times(self, block: Array) -> Array:
        def term(rows: Array, start: int) -> Array:
            return adjoint(rows) @ like(block[start : start + len(rows)], rows)

        return like(self._reduce(term), self.model)

    def normal(self, block: Array) -> Array:
        def term(rows: Array, _: int) -> Array:
            return adjoint(rows) @ (rows @ like(block, rows))

        # A chunk is then several times larger than the term that it yields.
        return like(self._reduce(term, least_rows=8 * self.block), self.model)

    def is_better_transposed(self, rank: int | float) -> bool:
        return False  # that would take two passes for each step

    def widened(self) -> Operator:
        return SourceOperator(self.source.widened(), self.shift)

    def norm(self) -> float:
        return self.size

    def gram(self) -> Array:
        width = self.shape[1]
        require_memory(
            64 * width**2,  # eight in float64: partial sums, and the eigenproblem's
            f"So many components of {width} columns",
            "ask for fewer",
        )

        def term(rows: Array, _: int) -> Array:
            return column_products(rows)

        return like(self._reduce(term, least_rows=width), self.model)

    def factor(self) -> Array:
        def term(rows: Array, _: int) -> Array:
            return compressed(rows)

        def merge(a: Array, b: Array) -> Array:
            return compressed(namespace(a).concat([a, b]))

        return self._reduce(term, least_rows=2 * self.shape[1], merge=merge)
