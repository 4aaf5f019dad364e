"""A matrix as the products that truncated methods need, and the dense case of that.

The modules beside this one hold the sparse, streamed, deflated and function cases.
"""

import math
from abc import ABC, abstractmethod
from copy import copy

import numpy as np

from commonsvd.engine.checks import require_finite
from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.memory import require_memory
from commonsvd.engine.panels import (
    DOUBLE_BLOCK,
    block_size,
    can_pool,
    normal_product,
    over_runs,
    sum_of_squares,
)
from commonsvd.engine.thresholds import (
    DENSE_GRAM_SIDE,
    DENSE_PRODUCT_SAVING,
    FEW_TRIPLETS,
    POOLED_VALUES,
    SIDE_PER_VECTOR,
)
from commonsvd.kernels import trials
from commonsvd.kernels.arrays import Array, double, like
from commonsvd.kernels.memory_layout import without_gaps
from commonsvd.kernels.row_sums import shifted_sums
from commonsvd.linalg.products.dense import (
    adjoint,
    column_products,
    compressed,
    is_single,
    largest,
    scaled,
    unit_scale,
)

# With its sum of squares in this range, a matrix needs no scaling: products with AᴴA
# stay well within its dtype.
_LEAST_SQUARES = 2.0**-32
_MOST_SINGLE_SQUARES = 2.0**64
_MOST_DOUBLE_SQUARES = 2.0**400


# Vectors in a block when few triplets are wanted: half of a cache line in float64.
_SMALL_BLOCK = 4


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
    block = DOUBLE_BLOCK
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
        matrix = without_gaps(matrix)

        # One pass shows an ordinary matrix to be finite and in range.
        self.squares = sum_of_squares(matrix)
        most = _MOST_SINGLE_SQUARES if is_single(matrix) else _MOST_DOUBLE_SQUARES
        if not _LEAST_SQUARES < self.squares < most:
            require_finite(matrix, name)
            self.scale = unit_scale(largest(matrix))
            matrix = scaled(matrix, self.scale)
            self.squares = sum_of_squares(matrix)

        self.matrix = matrix
        self.shape = tuple(matrix.shape)
        self.model = matrix[:0, 0]
        self.block = block_size(matrix)
        self.at_hand = can_pool(matrix)
        self.pooled = self.at_hand and matrix.size > POOLED_VALUES
        trial = (trials.thin_products, matrix.dtype)
        self.compiled = (
            self.pooled
            and matrix.dtype.kind == "f"
            and worth_compiling(matrix.size * DENSE_PRODUCT_SAVING, trial)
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

        matrix = self.matrix
        by_kernel = (
            self.compiled and matrix.flags.c_contiguous and not is_single(matrix)
        )

        def of_run(run: slice) -> Array:
            if by_kernel and matrix.flags.aligned:
                _, products = shifted_sums(matrix[run], np.zeros(self.shape[1]), True)
                return products
            return column_products(matrix[run])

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
