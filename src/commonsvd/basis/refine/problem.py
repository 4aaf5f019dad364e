"""A set, an objective and a geometry, joined into a function that the solvers can call."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from commonsvd.basis.model.preparation import Preparation
from commonsvd.basis.model.rotations import Point, Rotations
from commonsvd.basis.model.spectrum import energy_along
from commonsvd.basis.refine.penalties import Penalty, Sums
from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import REFINEMENT_SAVING
from commonsvd.kernels.arrays import Array, is_tensor, like

T = TypeVar("T")

_CHUNK_BYTES = (
    1 << 20
)  # small enough that a set of a few megabytes is shared between threads
_FLAT = 1e-9  # the least curvature that is believed, as a share of the largest


@dataclass(frozen=True)
class Evaluation:
    """The objective at a point. `value` is smoothed if the objective has corners, and `exact` is not."""

    point: Point
    sums: Sums
    gradient: np.ndarray

    value = property(lambda self: self.sums.value)
    exact = property(lambda self: self.sums.exact)


def _on_chunk(
    function: Callable[[Array, Any], T],
    preparation: Preparation,
    top: float,
    chunk: Chunk,
) -> T | None:
    A, weights = preparation(chunk), chunk.weights
    if weights is None:
        return function(A, None)
    if (
        not weights.all()
    ):  # what has no weight must have no say, even if its powers overflow
        (kept,) = weights.nonzero()
        A, weights = A[like(kept, A, np.int64) if is_tensor(A) else kept], weights[kept]
    return function(A, weights / top) if len(weights) else None


def _merge_present(
    merge: Callable[[T, T], T], first: T | None, second: T | None
) -> T | None:
    return (
        second if first is None else first if second is None else merge(first, second)
    )


@dataclass(frozen=True)
class Problem:
    """The set is checked already. It is worked on in units of 2^`exponent`, with weights in units of `top_weight`.

    Attributes:
        scatter: L and R at p = 1 in those units, if they are known.
        total_weight: The sum of the weights in those units.
        count: The number of matrices of positive weight.
    """

    source: Source
    penalty: Penalty
    rotations: Rotations
    preparation: Preparation = Preparation()  # noqa: RUF009  (it is frozen)
    exponent: float = 0.0
    top_weight: float = 1.0
    scatter: Point | None = None
    total_weight: float = 1.0
    count: int = 0

    @property
    def compiled(self) -> bool:
        """A solver makes dozens of passes, and small ones lose most to NumPy's overhead."""
        return not self.source.on_device and worth_compiling(
            0.002 + REFINEMENT_SAVING * self.source.size
        )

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
        """What measures the energy along U's vectors and V's: L and R, or their mean if U = V."""
        assert self.scatter is not None
        return (
            ((self.scatter[0] + self.scatter[1]) / 2,) * 2
            if self.rotations.symmetric
            else self.scatter
        )

    def with_penalty(self, penalty: Penalty) -> "Problem":
        return replace(self, penalty=penalty)

    def scaled(self, point: Point) -> Point:
        """The factors that give coefficients in working units. Each takes half, so that neither overflows."""
        half = 1.0 if self.penalty.degree is None else 2.0 ** (-self.exponent / 2)
        return point[0] * half, point[1] * half

    def reduce(
        self,
        function: Callable[[Array, Any], T],
        merge: Callable[[T, T], T],
        chunk_bytes: int = _CHUNK_BYTES,
    ) -> T:
        """One pass: `function` of the prepared matrices of positive weight, and their weights."""
        work = partial(
            _on_chunk,
            function,
            self.preparation,
            1.0 if self.penalty.degree is None else self.top_weight,
        )
        chunk_bytes = max(
            chunk_bytes, 8 * sum(side * side for side in self.rotations.shape)
        )
        result = self.source.reduce(
            work, partial(_merge_present, merge), chunk_bytes=chunk_bytes, check=False
        )
        assert result is not None
        return result

    def evaluate(self, point: Point, curvature: bool = False) -> Evaluation:
        """The value and the gradient in one pass, and the curvatures too if they are asked for and can be had."""
        compiled = self.compiled
        function = self.penalty.chunk_sums(
            *self.scaled(point), self.source.dtype, curvature, compiled
        )
        if self.penalty.whole_set:
            assert isinstance(self.source, ArraySource)
            sums = Sums(*function(self.source.data, self.source.weights))
        else:
            sums = Sums(*self.reduce(function, lambda a, b: Sums(*a).plus(Sums(*b))))
        if not (np.isfinite(sums.left).all() and np.isfinite(sums.right).all()):
            sums = self._usable(sums)
        return Evaluation(
            point, sums, self.rotations.per_angle(sums.left[0], sums.right[0], -1)
        )

    @staticmethod
    def _usable(sums: Sums) -> Sums:
        """A user's function may have a domain. Curvatures can be done without, and a point with no gradient cannot."""
        left, right = sums.left[:1], sums.right[:1]
        if np.isfinite(left).all() and np.isfinite(right).all():
            return sums._replace(left=left, right=right)
        return Sums(math.nan, math.nan, np.zeros_like(left), np.zeros_like(right))

    def size_of(self, at: Evaluation) -> float:
        """What gains are measured against. A user's objective may hold any constant, so there it is Σ c·f′(c)."""
        if self.penalty.degree is None:
            return float(
                np.abs(at.sums.left[0].diagonal()).sum() + np.abs(at.gradient).sum()
            )
        return abs(at.exact) + self.rounding

    @property
    def rounding(self) -> float:
        """The size below which an energy that remains is rounding."""
        return self.eps * self.energy if self.penalty.degree == 2 else 0.0

    def curvatures(self, at: Evaluation) -> np.ndarray:
        """The second derivative along each angle; or, without the objective's own, a guess at its size."""
        sides = []
        for index, sums in enumerate((at.sums.left, at.sums.right)):
            diagonal = sums[0].diagonal()
            if len(sums) > 1:
                sides.append(sums[1] - diagonal)
                continue
            energy = self.energies(at.point, index)
            energy = np.maximum(energy, _FLAT * energy.max())
            sides.append((energy + energy[:, None]) * (np.abs(diagonal) / energy))
        return self.rotations.per_angle(sides[0], sides[1], 1)

    def energies(self, point: Point, side: int) -> np.ndarray:
        """The energy along each vector of one side."""
        return energy_along(point[side], self.side_scatter[side])
