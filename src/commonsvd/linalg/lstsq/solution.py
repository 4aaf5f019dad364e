"""What every route of least squares hands back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from commonsvd.linalg.lstsq.doubled import unit_powers
from commonsvd.linalg.products.dense import EPSILON

LIKE_SIZES = (
    2.0**10
)  # within this ratio, an error that is small beside one row or column is so beside all
_MAX_CORRECTIONS = (
    24  # at thirteen digits each, they span the range of double precision
)
CENTRE = "if a column lies far from zero, as times do, centre it before taking its powers or products"


@dataclass(frozen=True)
class Solution:
    """For real or complex right-hand sides of size about one."""

    x: np.ndarray
    residual: np.ndarray
    rank: int | None
    condition: Callable[[], float]
    left_out: tuple[int, ...] = ()
    doubt: Warning | None = (
        None  # what the user must be told, if no other route does better
    )


class Progress:
    """Decides whether corrections go on: while, in some column, the entries that still move do so ever less."""

    def __init__(self) -> None:
        self.count, self.least = 0, np.array(np.inf)

    def continues(self, step: np.ndarray, solution: np.ndarray) -> bool:
        moving = np.abs(step) > 4 * EPSILON * np.abs(solution)
        moved = np.abs(step).max(axis=0, initial=0, where=moving)
        gaining = bool(((moved > 0) & (moved < self.least / 2)).any())
        self.count, self.least = self.count + 1, np.minimum(self.least, moved)
        return gaining and self.count < _MAX_CORRECTIONS


def column_lengths(matrix: np.ndarray) -> np.ndarray:
    """Euclidean norms, free of overflow and underflow."""
    scales = unit_powers(np.abs(matrix).max(axis=0, initial=0))
    return np.linalg.norm(matrix * scales, axis=0) / scales


def spread(scales: np.ndarray) -> float:
    """The largest over the smallest."""
    return float(scales.max()) / float(scales.min())


def worst_share(errors: np.ndarray, sizes: np.ndarray) -> float:
    """The largest |error| / size. No error in something of no size counts as none."""
    with np.errstate(over="ignore"):
        return float(
            (np.abs(errors) / np.maximum(sizes, np.finfo(float).tiny / EPSILON)).max(
                initial=0
            )
        )


def with_floor(solution: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """|solution| in scaled variables, raised to what is rounding both in those and in the user's.

    An entry that should be zero never quite is, so a check against its own size could not pass.
    """
    sizes, scales = np.abs(solution), scales[:, None] / scales.max()
    with np.errstate(all="ignore"):
        floor = np.fmin(sizes.max(axis=0), (sizes * scales).max(axis=0) / scales)
    return np.maximum(sizes, EPSILON * floor)
