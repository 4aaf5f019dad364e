"""The built-in objectives, and the sums from which any objective's gradient follows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from commonsvd.engine.thresholds import FUSED_PENALTY_SIDE
from commonsvd.kernels.arrays import (
    Array,
    double,
    is_complex,
    like,
    namespace,
    to_numpy,
)
from commonsvd.kernels.products import squared_sizes, two_sided


class Terms(NamedTuple):
    """A value for each matrix of a stack, and derivatives for each coefficient.

    For complex coefficients, `first` is ∂f/∂Re + i·∂f/∂Im, and `second` is the mean of
    the second derivatives along all directions.
    """

    values: Array
    first: Array
    second: Array | None = None
    exact: Array | None = None  # the values before smoothing


class Sums(NamedTuple):
    """The objective over some matrices, and what gives its derivatives.

    `left` stacks Σ w C f′(C)ᴴ and, if it was asked for, Σ w abs(C)² f″(C)ᵀ. `right` is
    the same over columns.
    """

    value: float
    exact: float
    left: np.ndarray
    right: np.ndarray

    @np.errstate(invalid="ignore", over="ignore")
    def plus(self, other: "Sums") -> "Sums":
        return Sums(
            self.value + other.value,
            self.exact + other.exact,
            self.left + other.left,
            self.right + other.right,
        )


ChunkSums = Callable[[Array, np.ndarray | None], tuple]


def cross_sums(C: Array, D: Array) -> tuple[np.ndarray, np.ndarray]:
    """Σ C Dᴴ and Σ Cᴴ D, in double precision on the host."""
    if is_complex(D):
        left, right = _transposed_sums(C, D.conj())
        return left, right.conj()
    return _transposed_sums(C, D)


def _transposed_sums(C: Array, D: Array) -> tuple[np.ndarray, np.ndarray]:
    count, n, m = C.shape
    if n <= 2 * m:
        left = (C @ D.mT).sum(0)
    else:  # for tall matrices, a product for each would be far larger than the chunk
        left = C.mT.reshape(count * m, n).T @ D.mT.reshape(count * m, n)
    right = C.reshape(-1, m).T @ D.reshape(-1, m)
    return double(to_numpy(left)), double(to_numpy(right))


def matrix_totals(values: Array) -> Array:
    return values.reshape(len(values), -1).sum(1)


class Penalty(ABC):
    """What is minimised. It holds no data, as it is sent to a cluster's workers."""

    name: ClassVar[str]
    # The degree of homogeneity. With None, the coefficients keep the data's units.
    degree: ClassVar[int | None]
    tol: ClassVar[float] = 1e-10  # the default of `refine`
    whole_set = False

    @abstractmethod
    def terms(self, C: Array, curvature: bool) -> Terms: ...

    def fused(self, shape: tuple[int, ...]) -> bool:
        """Whether a compiled kernel can do all the work on a chunk."""
        return False

    def chunk_sums(
        self,
        U: np.ndarray,
        V: np.ndarray,
        dtype: np.dtype,
        curvature: bool,
        compiled: bool,
    ) -> ChunkSums:
        """The function from matrices and their weights to the fields of `Sums`."""
        return partial(self._sums, U, V, curvature, compiled)

    def _sums(
        self,
        U: np.ndarray,
        V: np.ndarray,
        curvature: bool,
        compiled: bool,
        A: Array,
        weights: Array,
    ) -> Sums:
        C = two_sided(U, A, V, compiled=compiled)
        terms = self.terms(C, curvature)
        weighted = C
        if weights is not None:
            weighted = C * like(weights, C)[:, None, None]
        products = [cross_sums(weighted, terms.first)]
        if terms.second is not None:
            squares = _real_products(weighted, C)
            products.append(cross_sums(squares, terms.second))
        value = _total(terms.values, weights)
        exact = value if terms.exact is None else _total(terms.exact, weights)
        lefts, rights = zip(*products, strict=True)
        return Sums(value, exact, np.array(lefts), np.array(rights))


def _real_products(C: Array, D: Array) -> Array:
    """The real part of c·d̄ for each entry."""
    if is_complex(C):
        return C.real * D.real + C.imag * D.imag
    return C * D


def _total(values: Array, weights: np.ndarray | None) -> float:
    values = like(values, values, np.float64)
    if weights is None:
        return float(values.sum())
    return float(values @ like(weights, values))


class _Fused(Penalty):
    """A penalty for which one kernel does all the work on a chunk."""

    corner: float = 0.0
    factors: np.ndarray | None = None

    def fused(self, shape: tuple[int, ...]) -> bool:
        return max(shape) <= FUSED_PENALTY_SIDE

    def chunk_sums(
        self,
        U: np.ndarray,
        V: np.ndarray,
        dtype: np.dtype,
        curvature: bool,
        compiled: bool,
    ) -> ChunkSums:
        if not (compiled and self.fused((len(U), len(V)))):
            return super().chunk_sums(U, V, dtype, curvature, compiled)
        from commonsvd.kernels.cpu.vector.rotation_sums import RotationSums

        return RotationSums(U, V, dtype, 1 + curvature, self.corner, self.factors)


class Quartic(_Fused):
    """−Σ c⁴."""

    name = "l4"
    degree = 4

    def terms(self, C: Array, curvature: bool) -> Terms:
        squares = squared_sizes(C)
        values = -matrix_totals(squares * squares)
        first = -4 * squares * C
        if not curvature:
            return Terms(values, first)
        return Terms(values, first, (-8 if is_complex(C) else -12) * squares)


@dataclass
class Absolute(_Fused):
    """Σ |factor·c|, with a parabola in place of each corner (Huber's function)."""

    factors: np.ndarray
    corner: float = 1.0
    name = "l1"
    degree = 1
    tol = 1e-5  # every further digit costs another stage of sharpening

    def terms(self, C: Array, curvature: bool) -> Terms:
        if is_complex(C):
            return self._complex_terms(C, curvature)
        factors = like(self.factors, C)
        scaled = C * factors
        size = abs(scaled)
        slope = (scaled / self.corner).clip(-1, 1)
        values = matrix_totals(slope * (scaled - self.corner / 2 * slope))
        second = None
        if curvature:
            second = (size < self.corner) * (factors**2 / self.corner)
        return Terms(values, slope * factors, second, matrix_totals(size))

    def _complex_terms(self, C: Array, curvature: bool) -> Terms:
        """The corner is the tip of a cone, whose wall curves around it."""
        factors = like(self.factors, C.real)
        size = abs(C) * factors
        radius = size.clip(self.corner, None)
        slope = size / radius
        values = matrix_totals(slope * (size - self.corner / 2 * slope))
        bend = factors**2 / radius
        second = None
        if curvature:
            second = bend / 2 + (size < self.corner) * bend / 2
        return Terms(values, C * bend, second, matrix_totals(size))


@dataclass
class _MaskedEnergy(Penalty):
    """Σ c² over the places where the mask is one."""

    mask: np.ndarray
    degree = 2

    def terms(self, C: Array, curvature: bool) -> Terms:
        twice = like(2 * self.mask, C.real)
        first = C * twice
        second = namespace(C).broadcast_to(twice, C.shape) if curvature else None
        return Terms(matrix_totals(_real_products(first, C)) / 2, first, second)


class OffDiagonal(_MaskedEnergy):
    """The energy off the diagonal."""

    name = "diagonal"

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(1 - np.eye(shape[0], shape[1]))


class EnergyLost(_MaskedEnergy):
    """The energy outside the leading block."""

    name = "energy"

    def __init__(self, shape: tuple[int, ...], rank: tuple[int, int]) -> None:
        super().__init__(np.ones(shape))
        self.mask[: rank[0], : rank[1]] = 0
        self.rank = rank
