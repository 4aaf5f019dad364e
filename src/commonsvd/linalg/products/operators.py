"""A matrix as the products that truncated methods need, whether it is dense, streamed or only a function."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import copy
from typing import Any

import numpy as np

from commonsvd.engine.blas import single_blas
from commonsvd.engine.checks import (
    check_shape,
    is_masked_array,
    require_finite,
    working_dtype,
)
from commonsvd.engine.memory import require_memory
from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import (
    DENSE_PRODUCT_SAVING,
    FEW_TRIPLETS,
    POOLED_VALUES,
)
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    namespace,
    numpy_dtype,
    to_numpy,
)
from commonsvd.linalg.products.dense import (
    adjoint,
    column_products,
    compressed,
    double,
    largest,
    length,
    scaled,
    unit_scale,
)
from commonsvd.linalg.products.panels import normal_product, over_runs

Product = Callable[[np.ndarray], Any]

_PROBES = 4  # random vectors on each side with which an operator's adjoint is tested
_ADJOINT_GAP = 2e-5  # well above the rounding of an operator that works in single precision, whatever it declares


def is_operator(value: object) -> bool:
    return isinstance(
        value, getattr(sys.modules.get("scipy.sparse.linalg"), "LinearOperator", ())
    )


def exact_products(data: Any) -> AbstractContextManager[None]:
    """Keeps products with a tensor, or with a source's tensors, at full accuracy even if TF32 is switched on."""
    if not is_tensor(getattr(data, "template", data)):
        return nullcontext()
    from commonsvd.kernels.gpu.torch_products import full_precision

    return full_precision()


def in_memory(source: Source) -> Array | None:
    """The source's values, not yet checked, if they lie where the work is done and need no reading."""
    data: Any = source.data if isinstance(source, ArraySource) else None
    if is_tensor(data):
        return (
            like(data.detach(), data, source.dtype)
            if source.on_device
            else like(data, np.empty(0, source.dtype))
        )
    if source.on_device or not isinstance(data, np.ndarray) or is_masked_array(data):
        return None
    if isinstance(data, np.memmap) and data.dtype != source.dtype:
        return None
    return np.asarray(data, source.dtype)


def gathered(source: Source) -> Array:
    """All of a source's values, checked, and on the device if they are there already."""
    if (values := in_memory(source)) is None:
        return source.load()
    require_finite(values, source.name)
    return values


class Operator(ABC):
    """`scale` times the user's matrix. The scale is a power of two that keeps squares representable."""

    shape: tuple[int, int]
    model: Array  # an empty array with the dtype and the device of the blocks
    scale = 1.0
    block = 8  # vectors that one pass over the matrix handles for little more than the cost of one
    gram_side = (
        0  # up to this side, forming AᴴA costs less than iterating for even one vector
    )
    pooled = False  # whether products run on the engine's threads
    at_hand = False  # whether a product costs in proportion to its vectors, with no reading or launching to share

    @abstractmethod
    def times(self, block: Array) -> Array: ...

    @abstractmethod
    def adjoint_times(self, block: Array) -> Array: ...

    @abstractmethod
    def norm(self) -> float:
        """The Frobenius norm."""

    def normal(self, block: Array) -> Array:
        return self.adjoint_times(self.times(block))

    def block_for(self, count: int) -> int:
        """Few triplets need hardly more steps with a small block, which saves work if the matrix is at hand."""
        return 4 if count <= FEW_TRIPLETS and self.at_hand else self.block

    def gram(self) -> Array:
        return self.adjoint_times(self.dense())

    def dense(self) -> Array:
        require_memory(
            24 * math.prod(self.shape),
            f"So many components of a {self.shape} matrix",
            "ask for fewer",
        )
        return self.times(like(np.eye(self.shape[1]), self.model))

    def unscaled(self) -> Array:
        """The user's matrix, dense."""
        wide = self.shape[0] < self.shape[1]
        return scaled(
            adjoint(self.adjoint().dense()) if wide else self.dense(), 1 / self.scale
        )

    def factor(self) -> Array:
        """A few rows with the matrix's singular values and right singular vectors."""
        return compressed(self.dense())

    def is_better_transposed(self, rank: int | float) -> bool:
        """Iterations run on right singular vectors, which should be the shorter ones."""
        return self.shape[0] < self.shape[1]

    def has_long_sums(self, tol: float) -> bool:
        """Whether it is known beforehand that products in single precision can fall far short of `tol`."""
        return False

    def widened(self) -> "Operator":
        """The same in double precision."""
        raise NotImplementedError

    def adjoint(self) -> "Operator":
        return _Adjoint(self)


class _Adjoint(Operator):
    def __init__(self, original: Operator) -> None:
        self.original, self.model, self.scale, self.block = (
            original,
            original.model,
            original.scale,
            original.block,
        )
        self.shape = (original.shape[1], original.shape[0])

    def times(self, block: Array) -> Array:
        return self.original.adjoint_times(block)

    def adjoint_times(self, block: Array) -> Array:
        return self.original.times(block)

    def norm(self) -> float:
        return self.original.norm()


class DenseOperator(Operator):
    gram_side = 300

    def __init__(self, matrix: Array, name: str = "A") -> None:
        if not is_tensor(matrix) and not matrix.flags.forc:
            matrix = np.ascontiguousarray(matrix)
        self.squares = _sum_of_squares(matrix)
        if (
            not 2.0**-32
            < self.squares
            < (2.0**64 if numpy_dtype(matrix).char in "fF" else 2.0**400)
        ):
            require_finite(matrix, name)
            self.scale = unit_scale(largest(matrix))
            matrix = scaled(matrix, self.scale)
            self.squares = _sum_of_squares(matrix)
        self.matrix, self.shape, self.model = matrix, tuple(matrix.shape), matrix[:0, 0]
        self.pooled = not is_tensor(matrix) and matrix.size > POOLED_VALUES
        self.compiled = (
            self.pooled
            and matrix.dtype.kind == "f"
            and worth_compiling(matrix.size * DENSE_PRODUCT_SAVING)
        )
        self.block = 32 if is_tensor(matrix) else 16 if matrix.itemsize == 4 else 8
        self.at_hand = not is_tensor(matrix)

    def times(self, block: Array) -> Array:
        if (
            self.compiled
            and block.shape[1] <= self.block
            and block.dtype == self.matrix.dtype
        ):
            return normal_product(self.matrix, block, True)[
                0
            ]  # even with the way back, BLAS is slower
        return (block.mT @ self.matrix.mT).mT

    def adjoint_times(self, block: Array) -> Array:
        return adjoint(adjoint(block) @ self.matrix)

    def normal(self, block: Array) -> Array:
        return (
            normal_product(self.matrix, block, self.compiled)[1]
            if self.pooled
            else super().normal(block)
        )

    def norm(self) -> float:
        return math.sqrt(self.squares)

    def gram(self) -> Array:
        return like(column_products(self.matrix), self.model)

    def stays_pooled(self, count: int) -> bool:
        """Whether so many triplets can come from `pooled_gram` with no need to wake BLAS's threads afterwards."""
        return self.pooled and self.shape[1] <= self.gram_side and count <= self.block

    def pooled_gram(self) -> Array:
        """By runs of rows, since BLAS shares out a narrow product badly."""
        parts = over_runs(
            lambda run: column_products(self.matrix[run]),
            self.shape[0],
            self.matrix.size,
        )
        return like(sum(parts), self.model)

    def dense(self) -> Array:
        return self.matrix

    def widened(self) -> Operator:
        other = DenseOperator(double(self.matrix))
        other.scale *= self.scale
        return other

    def is_better_transposed(self, rank: int | float) -> bool:
        if (
            self.compiled
            and isinstance(rank, int)
            and min(self.shape) > self.gram_side + 24 * rank
        ):
            return (
                not self.matrix.flags.c_contiguous
            )  # the vectors are a small part of the work, and the layout counts
        return super().is_better_transposed(rank)

    def adjoint(self) -> Operator:
        other = object.__new__(DenseOperator)
        vars(other).update(
            vars(self), matrix=adjoint(self.matrix), shape=self.shape[::-1]
        )
        return other


def _sum_of_squares(matrix: Array) -> float:
    if is_tensor(matrix):
        return float(
            double(namespace(matrix).linalg.vector_norm(matrix, axis=1)).square().sum()
        )
    flat = matrix.ravel(order="K")
    step = 1 << (
        30 if flat.dtype.char in "dD" else 14
    )  # a long sum in single precision loses digits

    def of_run(run: slice) -> float:
        values = flat[run]
        return sum(
            float(np.vdot(part := values[at : at + step], part).real)
            for at in range(0, len(values), step)
        )

    with single_blas() if len(flat) > POOLED_VALUES else nullcontext():
        return sum(over_runs(of_run, len(flat), len(flat) // 4))


class FunctionOperator(Operator):
    """A SciPy `LinearOperator`."""

    def __init__(self, linear: Any, name: str = "A") -> None:
        check_shape(linear.shape, 2, name)
        self.linear, self.name, self.shape = linear, name, linear.shape
        self.model = np.empty(0, working_dtype(linear.dtype, name, allow_complex=True))
        self.forward = self._for_blocks(linear.matvec, linear.matmat, self.shape[1])
        self._test_adjoint()

    def _for_blocks(self, of_vector: Product, of_block: Product, side: int) -> Product:
        """`of_block` if it agrees with `of_vector`, or else that on each column.

        SciPy hands a `matvec` the columns of a block in the shape (n, 1), of which `numpy.fft.fft` changes nothing.
        """
        block = like(np.random.default_rng(1).standard_normal((side, 2)), self.model)
        try:
            expected = to_numpy(of_vector(block[:, 0].copy()))
        except (ValueError, IndexError, NotImplementedError):  # written for blocks only
            return of_block
        with suppress(ValueError, IndexError), np.errstate(all="ignore"):
            if not largest(
                to_numpy(of_block(block))[:, 0] - expected
            ) > _ADJOINT_GAP * largest(expected):
                return of_block
        return lambda block: np.column_stack(
            [of_vector(column.copy()) for column in block.T]
        )

    def _test_adjoint(self) -> None:
        """Refuse unless ⟨Ax, y⟩ = ⟨x, Aᴴy⟩ for random x and y. The first product also sets the scale."""
        generator = np.random.default_rng(0)
        x, y = (
            like(generator.standard_normal((side, _PROBES)), self.model)
            for side in self.shape[::-1]
        )
        image = self.times(x)
        self.scale = unit_scale(largest(image))
        try:
            self.backward = self._for_blocks(
                self.linear.rmatvec, self.linear.rmatmat, self.shape[0]
            )
            back = self.adjoint_times(y)
        except (NotImplementedError, TypeError) as error:
            raise InputError(
                f"{self.name} cannot multiply by its transpose: give the operator an rmatvec"
            ) from error
        forward = adjoint(double(y)) @ scaled(image, self.scale)
        backward = adjoint(double(back)) @ x
        size = max(length(forward), length(backward))
        if (gap := length(forward - backward)) > _ADJOINT_GAP * size:
            raise InputError(
                f"the rmatvec of {self.name} is not the adjoint of its matvec: ⟨Ax, y⟩ and ⟨x, Aᴴy⟩ differ by "
                f"{gap / size:.0e} of their size. Pass the conjugate transpose, which is seldom the inverse"
            )

    def _checked(self, product: Any) -> np.ndarray:
        require_finite(product := to_numpy(product), f"({self.name} @ block)")
        if product.dtype.kind == "c" and self.model.dtype.kind != "c":
            if largest(product.imag) > _ADJOINT_GAP * largest(product.real):
                raise InputError(
                    f"{self.name} is declared real but gives complex products: give it a complex dtype"
                )
            product = product.real
        return like(scaled(product, self.scale), self.model)

    def widened(self) -> Operator:
        other = copy(self)
        other.model = double(self.model)
        return other

    def times(self, block: Array) -> Array:
        return self._checked(self.forward(np.array(block, order="C")))

    def adjoint_times(self, block: Array) -> Array:
        return self._checked(self.backward(np.array(block, order="C")))

    def norm(self) -> float:
        side = min(self.shape)
        product = self.times if side == self.shape[1] else self.adjoint_times
        blocks = (
            like(np.eye(side, min(64, side - at), -at), self.model)
            for at in range(0, side, 64)
        )
        return math.hypot(*(length(product(block)) for block in blocks))
