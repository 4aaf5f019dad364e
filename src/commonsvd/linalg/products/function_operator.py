"""A SciPy `LinearOperator`, whose functions are tested before they are trusted."""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_shape, require_finite, working_dtype
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, double, like, to_numpy
from commonsvd.linalg.products.dense import (
    adjoint,
    identity_blocks,
    largest,
    length,
    scaled,
    unit_scale,
)
from commonsvd.linalg.products.operators import Operator

Product = Callable[[np.ndarray], Any]

# Random vectors on each side with which the adjoint is tested. One could pass by luck.
_PROBES = 4

# Products that should be equal may differ by this share. It is well above the rounding
# of an operator that works in single precision, whatever it declares.
_MISMATCH = 2e-5


def is_operator(value: object) -> bool:
    """Whether it is a `LinearOperator`, found out without importing SciPy."""
    module = sys.modules.get("scipy.sparse.linalg")
    return isinstance(value, getattr(module, "LinearOperator", ()))


class FunctionOperator(Operator):
    """A matrix that is known only by the user's functions for its products."""

    def __init__(self, linear: Any, name: str = "A") -> None:
        check_shape(linear.shape, 2, name)
        self.linear = linear
        self.name = name
        self.shape = linear.shape
        self.model = np.empty(0, working_dtype(linear.dtype, name, allow_complex=True))
        self.forward = self._for_blocks(linear.matvec, linear.matmat, self.shape[1])
        self._test_adjoint()

    def _for_blocks(self, of_vector: Product, of_block: Product, side: int) -> Product:
        """`of_block` if it agrees with `of_vector`, or else that on each column.

        SciPy hands a `matvec` the columns of a block in the shape (n, 1), of which
        `numpy.fft.fft` changes nothing.
        """
        probes = like(np.random.default_rng(1).standard_normal((side, 2)), self.model)
        try:
            expected = to_numpy(of_vector(probes[:, 0].copy()))
        except (ValueError, IndexError, NotImplementedError):  # written for blocks only
            return of_block
        with suppress(ValueError, IndexError), np.errstate(all="ignore"):
            gap = largest(to_numpy(of_block(probes))[:, 0] - expected)
            disagree = gap > _MISMATCH * largest(expected)  # NaN is reported later
            if not disagree:
                return of_block

        def by_columns(block: np.ndarray) -> np.ndarray:
            return np.column_stack([of_vector(column.copy()) for column in block.T])

        return by_columns

    def _test_adjoint(self) -> None:
        """Refuse unless ⟨Ax, y⟩ = ⟨x, Aᴴy⟩ for random x and y.

        This also sets `scale`, from the first product, and `backward`.
        """
        rows, columns = self.shape
        generator = np.random.default_rng(0)
        x = like(generator.standard_normal((columns, _PROBES)), self.model)
        y = like(generator.standard_normal((rows, _PROBES)), self.model)
        image = self.times(x)
        self.scale = unit_scale(largest(image))
        try:
            linear = self.linear
            self.backward = self._for_blocks(linear.rmatvec, linear.rmatmat, rows)
            back = self.adjoint_times(y)
        except (NotImplementedError, TypeError) as error:
            raise InputError(
                f"{self.name} cannot multiply by its transpose: "
                "give the operator an rmatvec"
            ) from error

        forward = adjoint(double(y)) @ scaled(image, self.scale)
        backward = adjoint(double(back)) @ x
        size = max(length(forward), length(backward))
        gap = length(forward - backward)
        if gap > _MISMATCH * size:
            raise InputError(
                f"the rmatvec of {self.name} is not the adjoint of its matvec: "
                f"⟨Ax, y⟩ and ⟨x, Aᴴy⟩ differ by {gap / size:.0e} of their size. "
                "Pass the conjugate transpose, which is seldom the inverse"
            )

    def _checked(self, product: Any) -> np.ndarray:
        """What the user's function returned, scaled and in the working dtype."""
        product = to_numpy(product)
        require_finite(product, f"({self.name} @ block)")
        if product.dtype.kind == "c" and self.model.dtype.kind != "c":
            if largest(product.imag) > _MISMATCH * largest(product.real):
                raise InputError(
                    f"{self.name} is declared real but gives complex products: "
                    "give it a complex dtype"
                )
            product = product.real
        return like(scaled(product, self.scale), self.model)

    def widened(self) -> Operator:
        other = copy(self)
        other.model = double(self.model)
        return other

    # The functions get a copy, since they may overwrite their argument.
    def times(self, block: Array) -> Array:
        return self._checked(self.forward(np.array(block, order="C")))

    def adjoint_times(self, block: Array) -> Array:
        return self._checked(self.backward(np.array(block, order="C")))

    def norm(self) -> float:
        side = min(self.shape)
        product = self.times if side == self.shape[1] else self.adjoint_times
        blocks = identity_blocks(side, self.model)
        return math.hypot(*(length(product(block)) for block in blocks))
