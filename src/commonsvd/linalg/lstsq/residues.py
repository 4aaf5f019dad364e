"""Columns that hold only rounding, such as what centring leaves of a constant. Scaling would blow them up."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from commonsvd.linalg.lstsq.solution import Solution, column_lengths
from commonsvd.linalg.products.dense import epsilon

_CHANCE = 25  # a gain of five standard deviations in the sum of squares is not chance
_LOST_DIGITS = 256  # a full mantissa ends in eight zero bits too seldom to matter


class Profile(NamedTuple):
    """Of each of some columns."""

    low: np.ndarray
    high: np.ndarray
    total: np.ndarray
    grain: np.ndarray  # the largest power of two that divides every entry

    @classmethod
    def of(cls, columns: np.ndarray) -> "Profile":
        columns = columns.astype(float)
        fractions, exponents = np.frexp(columns)
        digits = np.ldexp(fractions, 53).astype(np.int64)
        grains = np.ldexp((digits & -digits).astype(float), exponents - 53)
        grain = grains.min(axis=0, initial=np.inf, where=columns != 0)
        with np.errstate(over="ignore", invalid="ignore"):
            return cls(
                columns.min(axis=0), columns.max(axis=0), columns.sum(axis=0), grain
            )

    def merged(self, other: "Profile") -> "Profile":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Profile(
            low, high, self.total + other.total, np.minimum(self.grain, other.grain)
        )


def find_residues(
    sizes: np.ndarray,
    count: int,
    dtype: np.dtype,
    profile_of: Callable[[np.ndarray], Profile],
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the columns that are rounding for sure, and of those that are unless they explain something.

    A column in tiny units varies and has all its digits. Cancellation leaves a few multiples of the last place of what
    cancelled, and centring leaves the same one in all `count` rows. `sizes` are the columns' norms, roughly.
    """
    eps = epsilon(dtype)
    sure, suspect = sizes == 0, np.zeros(len(sizes), bool)
    small = np.flatnonzero(~sure & (sizes < math.sqrt(eps) * sizes.max()))
    if not len(small) or count < 3:  # of fewer rows, constancy says nothing
        return sure, suspect

    profile = profile_of(np.append(small, sizes.argmax()))
    peaks = np.maximum(-profile.low, profile.high)
    centred = abs(profile.total[-1]) / count < math.sqrt(eps) * peaks[-1]
    constant = profile.low == profile.high
    few_digits = peaks / min(4 * count, 1 / (_LOST_DIGITS * eps)) <= profile.grain
    cancelled = few_digits & (profile.grain < math.sqrt(eps))
    below_rounding = (
        peaks < count * eps * peaks[-1]
    )  # the rounding of a sum over the rows
    rescaled = (
        constant & centred & (profile.grain < 1)
    )  # a change of units fills the digits; whole numbers are meant
    once_comparable = (
        profile.grain > eps**2 * peaks[-1]
    )  # what cancelled was not itself rounding beside the largest
    sure[small] = ((constant & cancelled & once_comparable) | (peaks == 0))[:-1]
    suspect[small] = (below_rounding & (cancelled | rescaled))[:-1]
    return sure, suspect & ~sure


def without_residues(
    sure: np.ndarray,
    suspect: np.ndarray,
    targets: np.ndarray,
    solve: Callable[[np.ndarray], Solution],
) -> Solution:
    """The solution with zeros for the columns that are rounding. `solve` takes a mask of the columns to use."""
    if not (sure.any() or suspect.any()):
        return solve(~sure)
    found = _widened(solve, ~sure, targets)
    if not suspect.any():
        return found
    fewer = _widened(solve, ~(sure | suspect), targets)
    spare_rows = len(targets) - (found.rank or int((~sure).sum()))
    rounding = 64 * epsilon(float) * column_lengths(targets)
    gain = fewer.residual**2 - found.residual**2
    if explains(gain, int(suspect.sum()), found.residual, spare_rows, rounding):
        return found
    return fewer


def explains(
    gain: np.ndarray,
    terms: int,
    residual: np.ndarray,
    spare_rows: int,
    rounding: np.ndarray,
) -> bool:
    """Whether some terms lower the sum of squares of any right-hand side by more than chance and rounding would."""
    chance = (_CHANCE + 2 * terms) * residual**2 / max(spare_rows, 1)
    return bool((gain > chance + rounding**2).any())


def _widened(
    solve: Callable[[np.ndarray], Solution], used: np.ndarray, targets: np.ndarray
) -> Solution:
    nothing = Solution(targets[:0], column_lengths(targets), 0, lambda: math.inf)
    found = solve(used) if used.any() else nothing
    x = np.zeros((len(used), targets.shape[1]), found.x.dtype)
    x[used] = found.x
    left_out = ~used
    left_out[np.flatnonzero(used)[list(found.left_out)]] = True
    return replace(found, x=x, left_out=tuple(np.flatnonzero(left_out).tolist()))
