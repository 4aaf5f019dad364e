"""How far above its Ritz value an eigenvalue may lie that Lanczos has overlooked.

A small residual shows that a Ritz value is near some eigenvalue, not that no larger one
exists. But for any eigenpair (λ, z), the Lanczos relation gives

    zᴴ·(first block) = zᴴ·(next block)·G(λ)

where the transfer matrix G is small, and known from the projected problem. The first
block is random, so its overlap with z is hardly ever tiny. Hence no eigenvalue lies
where G is tiny.
"""

import math
from dataclasses import dataclass

import numpy as np

# The chance that a random block all but misses an eigenvector right at the margin.
# Further up, it is far less.
_RISK = 1e-4

# A margin is narrowed by less than G's slope suggests, so that the new one will pass.
_NARROWING_SLACK = 1.5


@dataclass
class Cycle:
    """The projected problem between two restarts.

    Attributes
    ----------
    values : ndarray of shape (m,)
        All Ritz values, largest first.
    entries : ndarray of shape (m, block)
        Each Ritz vector's coordinates in the cycle's first block.
    exits : ndarray of shape (block, m)
        Each Ritz vector's residual, in the block after the cycle.
    """

    values: np.ndarray
    entries: np.ndarray
    exits: np.ndarray

    def transfer(self, points: np.ndarray) -> np.ndarray:
        """G at each point, in the shape (points, block, block)."""
        distances = points[:, None, None] - self.values
        return (self.exits / distances) @ self.entries.conj()


def excluded(cycles: list[Cycle], margins: np.ndarray, size: int) -> bool:
    """Whether no eigenvalue is missed beyond `margins` above the leading values."""
    return bool((_overlaps(cycles, margins, size) <= 1).all())


def narrowed(
    cycles: list[Cycle], margins: np.ndarray, least: float, size: int
) -> np.ndarray:
    """Smaller margins that exclude as much, but none below `least`.

    Beside a Ritz value G is inversely proportional to the distance, so a margin can
    shrink by about the factor by which it has passed.
    """
    overlaps = _overlaps(cycles, margins, size)
    tried = np.maximum(_NARROWING_SLACK * overlaps * margins, least)
    tried = np.minimum(tried, margins)
    passed = _overlaps(cycles, tried, size) <= 1
    return np.where(passed, tried, margins)


def _overlaps(cycles: list[Cycle], margins: np.ndarray, size: int) -> np.ndarray:
    """The most that an eigenvector at each margin can overlap the first block.

    The unit is the least overlap that is plausible, so one or less rules it out.
    """
    values = cycles[-1].values[: len(margins)]
    gaps = -np.diff(values, prepend=math.inf)
    # Where the value above lies within the margin, it answers for this one.
    apart = (gaps > margins) & (margins > 0)
    points = values + np.minimum(margins, gaps / 2)
    points = points[apart]

    overlaps = np.zeros(len(margins))
    with np.errstate(all="ignore"):
        transfer = cycles[0].transfer(points)
        for cycle in cycles[1:]:
            transfer = cycle.transfer(points) @ transfer
        overlaps[apart] = np.linalg.norm(transfer, axis=(1, 2))
    return overlaps / _least_overlap(transfer.shape[1], size)


def _least_overlap(block: int, size: int) -> float:
    """The overlap of a random block with a fixed vector that has the chance `_RISK`.

    The squared overlap times `size` is χ² with `block` degrees of freedom. The first
    term of its lower tail gives the quantile.
    """
    half = block / 2
    quantile = 2 * math.exp((math.log(_RISK) + math.lgamma(half + 1)) / half)
    return math.sqrt(quantile / size)
