"""The built-in objectives, and the sums over a chunk from which any objective's derivatives follow."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from commonsvd.engine.thresholds import FUSED_PENALTY_SIDE
from commonsvd.kernels.arrays import Array, like, namespace, to_numpy
from commonsvd.kernels.products import two_sided


class Terms(NamedTuple):
    """A penalty on a stack of coefficients: a value for each matrix, and derivatives for each coefficient."""

    values: Array
    first: Array
    second: Array | None = None
    exact: Array | None = None  # the values before smoothing


class Sums(NamedTuple):
    """`left` stacks Σ w C f′(C)ᵀ and, if it was asked for, Σ w C² f″(C)ᵀ. `right` is the same over columns."""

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
    """Σ C Dᵀ and Σ Cᵀ D, as float64 on the host."""
    count, n, m = C.shape
    # For tall matrices a product for each would be far larger than the chunk.
    left = (
        (C @ D.mT).sum(0)
        if n <= 2 * m
        else C.mT.reshape(count * m, n).T @ D.mT.reshape(count * m, n)
    )
    return to_numpy(left).astype(np.float64), to_numpy(
        C.reshape(-1, m).T @ D.reshape(-1, m)
    ).astype(np.float64)


def matrix_totals(values: Array) -> Array:
    return values.reshape(len(values), -1).sum(1)


class Penalty(ABC):
    """What is minimised. It holds no data, because it is sent to a cluster's workers."""

    name: ClassVar[str]
    degree: ClassVar[
        int | None
    ]  # of homogeneity; with None the coefficients keep the data's units
    tol: ClassVar[float] = 1e-10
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
        """The function that gives the fields of `Sums` for matrices and their weights."""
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
        weights, weighted = (
            (None, C)
            if weights is None
            else (weights, C * like(weights, C)[:, None, None])
        )
        products = [cross_sums(weighted, terms.first)]
        if terms.second is not None:
            products.append(cross_sums(weighted * C, terms.second))
        value = _total(terms.values, weights)
        exact = value if terms.exact is None else _total(terms.exact, weights)
        return Sums(value, exact, *map(np.array, zip(*products, strict=True)))


def _total(values: Array, weights: np.ndarray | None) -> float:
    values = like(values, values, np.float64)
    return float(values.sum() if weights is None else values @ like(weights, values))


class _Fused(Penalty):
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

    name, degree = "l4", 4

    def terms(self, C: Array, curvature: bool) -> Terms:
        squares = C * C
        return Terms(
            -matrix_totals(squares * squares),
            -4 * squares * C,
            -12 * squares if curvature else None,
        )


@dataclass
class Absolute(_Fused):
    """Σ |factor·c|, with a parabola in place of each corner (Huber's function)."""

    factors: np.ndarray
    corner: float = 1.0
    name, degree, tol = "l1", 1, 1e-5

    def terms(self, C: Array, curvature: bool) -> Terms:
        factors = like(self.factors, C)
        scaled = C * factors
        slope, size = (scaled / self.corner).clip(-1, 1), abs(scaled)
        second = (
            (size < self.corner) * (factors**2 / self.corner) if curvature else None
        )
        values = matrix_totals(slope * (scaled - self.corner / 2 * slope))
        return Terms(values, slope * factors, second, matrix_totals(size))


@dataclass
class _MaskedEnergy(Penalty):
    """Σ c² over the places where the mask is one."""

    mask: np.ndarray
    degree = 2

    def terms(self, C: Array, curvature: bool) -> Terms:
        twice = like(2 * self.mask, C)
        first = C * twice
        second = namespace(C).broadcast_to(twice, C.shape) if curvature else None
        return Terms(matrix_totals(first * C) / 2, first, second)


class OffDiagonal(_MaskedEnergy):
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
