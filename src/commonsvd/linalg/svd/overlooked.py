"""How far above its Ritz value an eigenvalue may lie that block Lanczos has overlooked.

A small residual shows that a Ritz value is near some eigenvalue, not that no larger one exists. But for any eigenpair
(λ, z), the Lanczos relation gives zᴴ·(first block) = zᴴ·(next block)·G(λ), where G is a small matrix known from the
projected problem. The first block is random, so its overlap with z is hardly ever tiny. Hence no eigenvalue lies where
G is tiny.
"""

import math
from dataclasses import dataclass

import numpy as np

_RISK = 1e-4  # the chance that a random block all but misses an eigenvector right at the margin; further up, far less


@dataclass
class Cycle:
    """The projected problem between two restarts."""

    values: np.ndarray  # all Ritz values, descending
    entries: (
        np.ndarray
    )  # each Ritz vector's coordinates in the cycle's first block, as rows
    exits: (
        np.ndarray
    )  # each Ritz vector's residual in the block after the cycle, as columns

    def transfer(self, points: np.ndarray) -> np.ndarray:
        """G at each point."""
        return (
            self.exits / (points[:, None, None] - self.values)
        ) @ self.entries.conj()


def excluded(cycles: list[Cycle], margins: np.ndarray, size: int) -> bool:
    """Whether no eigenvalue has been overlooked more than `margins` above each of the leading Ritz values."""
    return bool((_overlaps(cycles, margins, size) <= 1).all())


def narrowed(
    cycles: list[Cycle], margins: np.ndarray, least: float, size: int
) -> np.ndarray:
    """Smaller margins that exclude as much, since beside a Ritz value G falls with the distance. None below `least`."""
    overlaps = _overlaps(cycles, margins, size)
    tried = np.minimum(np.maximum(1.5 * overlaps * margins, least), margins)
    return np.where(_overlaps(cycles, tried, size) <= 1, tried, margins)


def _overlaps(cycles: list[Cycle], margins: np.ndarray, size: int) -> np.ndarray:
    """The most that an eigenvector at each margin can overlap the first block, over the least that is plausible."""
    values = cycles[-1].values[: len(margins)]
    gaps = -np.diff(values, prepend=math.inf)
    apart = (gaps > margins) & (
        margins > 0
    )  # otherwise the value above answers for this one
    points = (values + np.minimum(margins, gaps / 2))[apart]
    overlaps = np.zeros(len(margins))
    with np.errstate(all="ignore"):
        transfer = cycles[0].transfer(points)
        for cycle in cycles[1:]:
            transfer = cycle.transfer(points) @ transfer
        overlaps[apart] = np.linalg.norm(transfer, axis=(1, 2))
    return overlaps / _least_overlap(transfer.shape[1], size)


def _least_overlap(block: int, size: int) -> float:
    """The squared overlap times `size` is χ² with `block` degrees of freedom; this is from its lower tail."""
    half = block / 2
    quantile = 2 * math.exp((math.log(_RISK) + math.lgamma(half + 1)) / half)
    return math.sqrt(quantile / size)
