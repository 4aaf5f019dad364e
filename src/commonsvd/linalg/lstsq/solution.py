"""What every route of least squares hands back, and when its corrections stop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from commonsvd.engine.sources.source import Chunk
from commonsvd.linalg.products.dense import EPSILON

LeastSquaresRoute: TypeAlias = Literal[
    "lapack", "cholesky", "qr", "svd", "preconditioned", "lsmr", "sparse-lu", "zero"
]

CENTRING_ADVICE = (
    "if a column lies far from zero, as times do, "
    "centre it before taking its powers or products"
)
# How well a random solution must come back. In a null space it is lost altogether.
RECOVERED = 1e-5

# A vector with this share of its squared length in a space lies in it.
IN_SPAN = 1 - 1e-11

_MAX_CORRECTIONS = 24  # at thirteen digits each, they span double precision's range
_SETTLED = 4 * EPSILON  # an entry that moves by less only changes its rounding


@dataclass(frozen=True)
class ColumnSpace:
    """Of a real matrix A."""

    root: np.ndarray | None  # (AᵀA)⁺ = root·rootᵀ. None if it is too large to find
    determined: np.ndarray  # which entries are the same in every best x
    has_constant: bool  # whether the columns can make the weighted column of ones


@dataclass(frozen=True)
class Solution:
    """For real or complex right-hand sides of size about one."""

    x: np.ndarray
    residual: np.ndarray
    rank: int | None
    condition: Callable[[], float]
    route: LeastSquaresRoute
    left_out: tuple[int, ...] = ()
    warning: Warning | None = None  # to be given if no other route does better
    # For real problems, from the weighted column of ones. It runs only when asked for.
    column_space: Callable[[np.ndarray], ColumnSpace] | None = None

    def with_complex_sides(self) -> "Solution":
        """From the solution for `real_sides`, that for the complex ones."""
        sides = self.x.shape[1] // 2
        x = self.x[:, :sides] + 1j * self.x[:, sides:]
        residual = np.hypot(self.residual[:sides], self.residual[sides:])
        return replace(self, x=x, residual=residual, column_space=None)


def real_sides(targets: np.ndarray) -> np.ndarray:
    """Complex right-hand sides of a real matrix, as twice as many real ones."""
    return np.hstack([targets.real, targets.imag])


def chunk_part(values: np.ndarray, chunk: Chunk) -> np.ndarray:
    """From values for all rows, those for the chunk's."""
    return values[chunk.start : chunk.start + len(chunk.values)]


class CorrectionMonitor:
    """Corrections go on while, in some column, the moving entries move ever less."""

    def __init__(self) -> None:
        self.count = 0
        self.least_step = np.array(np.inf)

    def continues(self, step: np.ndarray, solution: np.ndarray) -> bool:
        """Record the step that led to `solution`, and say whether to take another."""
        moving = np.abs(step) > _SETTLED * np.abs(solution)
        moved = np.abs(step).max(axis=0, initial=0, where=moving)
        is_converging = bool(((moved > 0) & (moved < self.least_step / 2)).any())
        self.count += 1
        self.least_step = np.minimum(self.least_step, moved)
        return is_converging and self.count < _MAX_CORRECTIONS
