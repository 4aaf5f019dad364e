"""A matrix as the products that truncated methods need, and the dense case of that.

The modules beside this one hold the sparse, streamed, deflated and function cases.
"""

import math
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from typing import Any

import numpy as np

from commonsvd.engine.blas import single_blas
from commonsvd.engine.checks import is_masked_array, require_finite
from commonsvd.engine.memory import require_memory
from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import (
    DENSE_GRAM_SIDE,
    DENSE_PRODUCT_SAVING,
    FEW_TRIPLETS,
    POOLED_VALUES,
    SIDE_PER_VECTOR,
)
from commonsvd.kernels.arrays import Array, is_tensor, like, namespace
from commonsvd.linalg.products.dense import (
    adjoint,
    column_products,
    compressed,
    double,
    is_single,
    largest,
    scaled,
    unit_scale,
)
from commonsvd.linalg.products.panels import normal_product, over_runs

# With its sum of squares in this range, a matrix needs no scaling: products with AᴴA
# stay well within its dtype.
_LEAST_SQUARES = 2.0**-32
_MOST_SINGLE_SQUARES = 2.0**64
_MOST_DOUBLE_SQUARES = 2.0**400

# Values in one call of BLAS's dot. A longer sum in single precision loses digits, and
# one in double need only fit a 32-bit index.
_SINGLE_DOT_VALUES = 1 << 14
_DOUBLE_DOT_VALUES = 1 << 30

# Vectors in a block. On the host a row of it fills one cache line, and a device needs
# more work to cover each launch.
_SMALL_BLOCK = 4
_DOUBLE_BLOCK = 8
_SINGLE_BLOCK = 16
_TENSOR_BLOCK = 32


def exact_products(data: Any) -> AbstractContextManager[None]:
    """Keep products with a tensor, or a source of them, exact even if TF32 is on."""
    if not is_tensor(getattr(data, "template", data)):
        return nullcontext()
    from commonsvd.kernels.gpu.torch_products import full_precision

    return full_precision()


def in_memory(source: Source) -> Array | None:
    """The source's values, unchecked, if they lie where the work is done already."""
    if not isinstance(source, ArraySource):
        return None
    data: Any = source.data
    if is_tensor(data):
        if source.on_device:
            return like(data.detach(), data, source.dtype)
        return like(data, np.empty(0, source.dtype))
    if source.on_device or not isinstance(data, np.ndarray) or is_masked_array(data):
        return None
    if isinstance(data, np.memmap) and data.dtype != source.dtype:
        return None  # converting it would load it
    return np.asarray(data, source.dtype)


def gathered(source: Source) -> Array:
    """All of a source's values, checked, and on the device if they are there."""
    values = in_memory(source)
    if values is None:
        return source.load()
    require_finite(values, source.name)
    return values


class Operator(ABC):
    """`scale` times the user's matrix A.

    Attributes
    ----------
    shape : tuple of int
    model : array or tensor
        Empty, with the dtype and the device of the blocks.
    scale : float
        A power of two that keeps squares representable.
    block : int
        Vectors that one pass over the matrix handles for little more than one costs.
    gram_side : int
        Up to this side, forming AᴴA costs less than iterating for even one vector.
        Zero if it should never be formed.
    pooled : bool
        Whether products run on the engine's threads.
    at_hand : bool
        Whether a product costs in proportion to its vectors, with no reading or
        launching for them to share.
    """

    shape: tuple[int, int]
    model: Array
    scale = 1.0
    block = _DOUBLE_BLOCK
    gram_side = 0
    pooled = False
    at_hand = False

    @abstractmethod
    def times(self, block: Array) -> Array:
        """A·block."""

    @abstractmethod
    def adjoint_times(self, block: Array) -> Array:
        """Aᴴ·block."""

    @abstractmethod
    def norm(self) -> float:
        """The Frobenius norm."""

    def normal(self, block: Array) -> Array:
        """AᴴA·block."""
        return self.adjoint_times(self.times(block))

    def block_for(self, count: int) -> int:
        """The vectors in a block when iterating for so many triplets."""
        if count <= FEW_TRIPLETS and self.at_hand:
            return _SMALL_BLOCK
        return self.block

    def gram(self) -> Array:
        """AᴴA."""
        return self.adjoint_times(self.dense())

    def dense(self) -> Array:
        """The scaled matrix as an array."""
        require_memory(
            24 * math.prod(self.shape),  # it and two working copies, in float64
            f"So many components of a {self.shape} matrix",
            "ask for fewer",
        )
        return self.times(like(np.eye(self.shape[1]), self.model))

    def unscaled(self) -> Array:
        """The user's matrix as an array."""
        is_wide = self.shape[0] < self.shape[1]
        dense = adjoint(self.adjoint().dense()) if is_wide else self.dense()
        return scaled(dense, 1 / self.scale)

    def factor(self) -> Array:
        """A few rows with the matrix's singular values and right singular vectors."""
        return compressed(self.dense())

    def is_better_transposed(self, rank: int | float) -> bool:
        """Iterations run on right vectors, which should be the shorter ones."""
        return self.shape[0] < self.shape[1]

    def has_long_sums(self, tol: float) -> bool:
        """Whether single precision is known beforehand to miss `tol` by far."""
        return False

    def widened(self) -> "Operator":
        """The same in double precision."""
        raise NotImplementedError

    def adjoint(self) -> "Operator":
        return _Adjoint(self)


class _Adjoint(Operator):
    def __init__(self, original: Operator) -> None:
        self.original = original
        self.shape = (original.shape[1], original.shape[0])
        self.model = original.model
        self.scale = original.scale
        self.block = original.block

    def times(self, block: Array) -> Array:
        return self.original.adjoint_times(block)

    def adjoint_times(self, block: Array) -> Array:
        return self.original.times(block)

    def norm(self) -> float:
        return self.original.norm()


class DenseOperator(Operator):
    """An array or a tensor in memory."""

    gram_side = DENSE_GRAM_SIDE

    def __init__(self, matrix: Array, name: str = "A") -> None:
        on_host = not is_tensor(matrix)
        if on_host and not matrix.flags.forc:
            matrix = np.ascontiguousarray(matrix)

        # One pass shows an ordinary matrix to be finite and in range.
        self.squares = _sum_of_squares(matrix)
        most = _MOST_SINGLE_SQUARES if is_single(matrix) else _MOST_DOUBLE_SQUARES
        if not _LEAST_SQUARES < self.squares < most:
            require_finite(matrix, name)
            self.scale = unit_scale(largest(matrix))
            matrix = scaled(matrix, self.scale)
            self.squares = _sum_of_squares(matrix)

        self.matrix = matrix
        self.shape = tuple(matrix.shape)
        self.model = matrix[:0, 0]
        self.block = _block_size(matrix)
        self.at_hand = on_host
        self.pooled = on_host and matrix.size > POOLED_VALUES
        self.compiled = (
            self.pooled
            and matrix.dtype.kind == "f"
            and worth_compiling(matrix.size * DENSE_PRODUCT_SAVING)
        )

    def times(self, block: Array) -> Array:
        suits_kernel = block.shape[1] <= self.block and block.dtype == self.matrix.dtype
        if self.compiled and suits_kernel:
            # Even with the way back thrown away, the kernel is faster than BLAS.
            image, _ = normal_product(self.matrix, block, compiled=True)
            return image
        return (block.mT @ self.matrix.mT).mT

    def adjoint_times(self, block: Array) -> Array:
        return adjoint(adjoint(block) @ self.matrix)

    def normal(self, block: Array) -> Array:
        if not self.pooled:
            return super().normal(block)
        _, back = normal_product(self.matrix, block, self.compiled)
        return back

    def norm(self) -> float:
        return math.sqrt(self.squares)

    def gram(self) -> Array:
        return like(column_products(self.matrix), self.model)

    def stays_pooled(self, count: int) -> bool:
        """Whether `pooled_gram` gives so many triplets while BLAS's threads sleep."""
        return self.pooled and self.shape[1] <= self.gram_side and count <= self.block

    def pooled_gram(self) -> Array:
        """AᴴA by runs of rows, since BLAS shares out a narrow product badly."""

        def of_run(run: slice) -> Array:
            return column_products(self.matrix[run])

        parts = over_runs(of_run, self.shape[0], self.matrix.size)
        return like(sum(parts), self.model)

    def dense(self) -> Array:
        return self.matrix

    def widened(self) -> Operator:
        other = DenseOperator(double(self.matrix))
        other.scale *= self.scale
        return other

    def is_better_transposed(self, rank: int | float) -> bool:
        # Far beyond the Gram route, the vectors are a small part of the work. What
        # counts then is that the kernel reads the matrix in its own order.
        far_side = self.gram_side + 2 * SIDE_PER_VECTOR * rank
        if self.compiled and isinstance(rank, int) and min(self.shape) > far_side:
            return not self.matrix.flags.c_contiguous
        return super().is_better_transposed(rank)

    def adjoint(self) -> Operator:
        other = copy(self)
        other.matrix = adjoint(self.matrix)
        other.shape = (self.shape[1], self.shape[0])
        return other


def _block_size(matrix: Array) -> int:
    if is_tensor(matrix):
        return _TENSOR_BLOCK
    return _SINGLE_BLOCK if matrix.dtype == np.float32 else _DOUBLE_BLOCK


def _sum_of_squares(matrix: Array) -> float:
    if is_tensor(matrix):
        row_norms = namespace(matrix).linalg.vector_norm(matrix, axis=1)
        return float(double(row_norms).square().sum())
    flat = matrix.ravel(order="K")
    step = _SINGLE_DOT_VALUES if is_single(flat) else _DOUBLE_DOT_VALUES

    def of_run(run: slice) -> float:
        values = flat[run]
        parts = (values[start : start + step] for start in range(0, len(values), step))
        return sum(float(np.vdot(part, part).real) for part in parts)

    # A dot product is so little work that a thread needs four times the usual values.
    with single_blas() if len(flat) > POOLED_VALUES else nullcontext():
        return sum(over_runs(of_run, len(flat), len(flat) // 4))
