"""A set, an objective and a geometry, joined into a function that solvers can call."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.rotations import Point, Rotations
from commonsvd.basis.model.spectrum import energy_along
from commonsvd.basis.refine.penalties import Penalty, Sums
from commonsvd.engine.kernel_choices import refinement_compiled
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import Array, like

T = TypeVar("T")

_CHUNK_BYTES = 1 << 20  # so that a set of a few megabytes is shared between threads
_FLAT = 1e-9  # the least curvature that is believed, as a share of the largest


@dataclass(frozen=True)
class Evaluation:
    """The objective at a point, and its derivative along each angle."""

    point: Point
    sums: Sums
    gradient: np.ndarray

    @property
    def value(self) -> float:
        """Smoothed, if the objective has corners."""
        return self.sums.value

    @property
    def exact(self) -> float:
        """Not smoothed."""
        return self.sums.exact


def _on_chunk(
    function: Callable[[Array, Any], T],
    preparation: Preparation,
    top_weight: float,
    chunk: Chunk,
) -> T | None:
    """`function` of a chunk's prepared matrices; None if none of them has weight."""
    A = preparation(chunk)
    weights = chunk.weights
    if weights is None:
        return function(A, None)
    if not weights.all():
        # What has no weight must have no say, even if its powers overflow.
        (kept,) = weights.nonzero()
        A = A[like(kept, A, np.int64)]
        weights = weights[kept]
    if len(weights) == 0:
        return None
    return function(A, weights / top_weight)


def _merge_present(
    merge: Callable[[T, T], T], first: T | None, second: T | None
) -> T | None:
    if first is None:
        return second
    if second is None:
        return first
    return merge(first, second)


def _add_sums(first: tuple, second: tuple) -> Sums:
    """The kernels give the fields of `Sums` as plain tuples."""
    return Sums(*first).plus(Sums(*second))


def _usable(sums: Sums) -> Sums:
    """A user's function may have a domain, outside which its sums are not finite.

    Curvatures can be done without, and a point with no gradient gets the value NaN.
    """
    if np.isfinite(sums.left).all() and np.isfinite(sums.right).all():
        return sums
    left = sums.left[:1]
    right = sums.right[:1]
    if np.isfinite(left).all() and np.isfinite(right).all():
        return sums._replace(left=left, right=right)
    return Sums(math.nan, math.nan, np.zeros_like(left), np.zeros_like(right))


@dataclass(frozen=True)
class Problem:
    """What a solver minimises. The set is checked already.

    It is worked on in units of 2^`exponent`, with weights in units of `top_weight`.

    Attributes
    ----------
    scatter
        L and R at p = 1 in those units, if they are known.
    total_weight
        The sum of the weights in those units.
    count
        The number of matrices of positive weight.
    """

    source: Source
    penalty: Penalty
    rotations: Rotations
    preparation: Preparation = field(default_factory=Preparation)
    exponent: float = 0.0
    top_weight: float = 1.0
    scatter: Point | None = None
    total_weight: float = 1.0
    count: int = 0

    @property
    def compiled(self) -> bool:
        """Whether the passes take the CPU's kernels."""
        return not self.rotations.unitary and refinement_compiled(self.source)

    @property
    def eps(self) -> float:
        return float(np.finfo(self.source.dtype).eps)

    @property
    def energy(self) -> float:
        """Σ w ‖A‖² in working units."""
        return self.total_weight * math.prod(self.rotations.shape)

    @property
    def work(self) -> int:
        """The multiplications in one transform of the set."""
        return self.count * math.prod(self.rotations.shape) * sum(self.rotations.shape)

    @property
    def side_scatter(self) -> Point:
        """What measures the energy along vectors: L and R, or their mean if U = V."""
        assert self.scatter is not None
        if not self.rotations.symmetric:
            return self.scatter
        mean = (self.scatter[0] + self.scatter[1]) / 2
        return mean, mean

    def with_penalty(self, penalty: Penalty) -> "Problem":
        return replace(self, penalty=penalty)

    def scaled(self, point: Point) -> Point:
        """The factors that give coefficients in working units.

        Each takes half of the scaling, so that neither overflows.
        """
        half = 1.0 if self.penalty.degree is None else 2.0 ** (-self.exponent / 2)
        return point[0] * half, point[1] * half

    def reduce(
        self,
        function: Callable[[Array, Any], T],
        merge: Callable[[T, T], T],
        chunk_bytes: int = _CHUNK_BYTES,
    ) -> T:
        """One pass: `function` of the prepared matrices and their positive weights."""
        top_weight = 1.0 if self.penalty.degree is None else self.top_weight
        work = partial(_on_chunk, function, self.preparation, top_weight)
        sums_bytes = 8 * sum(side * side for side in self.rotations.shape)
        result = self.source.reduce(
            work,
            partial(_merge_present, merge),
            chunk_bytes=max(chunk_bytes, sums_bytes),
            check=False,
        )
        assert result is not None
        return result

    def evaluate(self, point: Point, curvature: bool = False) -> Evaluation:
        """The value and the gradient in one pass; if asked, the curvatures too."""
        U, V = self.scaled(point)
        dtype = self.source.dtype
        function = self.penalty.chunk_sums(U, V, dtype, curvature, self.compiled)
        if self.penalty.whole_set:
            assert isinstance(self.source, ArraySource)
            fields = function(self.source.data, self.source.weights)
        else:
            fields = self.reduce(function, _add_sums)
        sums = _usable(Sums(*fields))
        gradient = self.rotations.per_angle(sums.left[0], sums.right[0], -1)
        return Evaluation(point, sums, gradient)

    def size_of(self, at: Evaluation) -> float:
        """What gains are measured against."""
        if self.penalty.degree is not None:
            return abs(at.exact) + self.rounding
        # A user's objective may hold any constant, so its size is taken from Σ c·f′(c).
        diagonal = at.sums.left[0].diagonal()
        return float(np.abs(diagonal).sum() + np.abs(at.gradient).sum())

    @property
    def rounding(self) -> float:
        """The size below which an energy that remains is rounding."""
        return self.eps * self.energy if self.penalty.degree == 2 else 0.0

    def curvatures(self, at: Evaluation) -> np.ndarray:
        """The second derivative along each angle, or else a guess at its size."""
        left = self._side_curvatures(at.point, at.sums.left, 0)
        right = self._side_curvatures(at.point, at.sums.right, 1)
        return self.rotations.per_angle(left, right, 1)

    def _side_curvatures(self, point: Point, sums: np.ndarray, side: int) -> np.ndarray:
        diagonal = sums[0].diagonal().real
        has_second_derivatives = len(sums) > 1
        if has_second_derivatives:
            return sums[1].real - diagonal
        energy = self.energies(point, side)
        energy = np.maximum(energy, _FLAT * energy.max())
        return (energy + energy[:, None]) * (np.abs(diagonal) / energy)

    def energies(self, point: Point, side: int) -> np.ndarray:
        """The energy along each vector of one side."""
        return energy_along(point[side], self.side_scatter[side])
