"""Columns that hold only rounding, such as what centring leaves of a constant.

Scaling would blow them up, so they are left out.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from commonsvd.linalg.lstsq.column_space import padded_space
from commonsvd.linalg.lstsq.scaling import safe_lengths
from commonsvd.linalg.lstsq.solution import ColumnSpace, Solution
from commonsvd.linalg.products.dense import EPSILON, epsilon

# Of ‖b‖, in units of epsilon: by so much two residuals may differ and be the same.
RESIDUAL_ROUNDINGS = 64

_CHANCE = 25  # a gain of five standard deviations in the sum of squares is not chance
_LOST_DIGITS = 256  # a full mantissa ends in eight zero bits too seldom to matter
_ROUNDINGS_A_ROW = 4  # last places that each row can add to the rounding of a mean
_LEAST_ROWS = 3  # of fewer rows, constancy says nothing
_MANTISSA_BITS = 53  # of a float64


class ColumnProfile(NamedTuple):
    """Of each of some columns."""

    low: np.ndarray
    high: np.ndarray
    total: np.ndarray
    grain: np.ndarray  # the largest power of two that divides every entry

    @classmethod
    def of(cls, columns: np.ndarray) -> "ColumnProfile":
        columns = columns.astype(float)
        fractions, exponents = np.frexp(columns)
        mantissas = np.ldexp(fractions, _MANTISSA_BITS).astype(np.int64)
        lowest_bits = (mantissas & -mantissas).astype(float)
        grains = np.ldexp(lowest_bits, exponents - _MANTISSA_BITS)
        grain = grains.min(axis=0, initial=np.inf, where=columns != 0)
        with np.errstate(over="ignore", invalid="ignore"):
            total = columns.sum(axis=0)
        return cls(columns.min(axis=0), columns.max(axis=0), total, grain)

    def merged(self, other: "ColumnProfile") -> "ColumnProfile":
        return ColumnProfile(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.total + other.total,
            np.minimum(self.grain, other.grain),
        )


def find_rounding_columns(
    sizes: np.ndarray,
    count: int,
    dtype: np.dtype,
    profile_of: Callable[[np.ndarray], ColumnProfile],
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the columns that are surely rounding, and of those that may be.

    A column in tiny units varies and has all its digits. Cancellation leaves a few
    multiples of the last place of what cancelled, and centring leaves the same one in
    all `count` rows. `sizes` are the columns' norms, roughly.
    """
    eps = epsilon(dtype)
    tiny = math.sqrt(eps)
    sure = sizes == 0
    suspect = np.zeros(len(sizes), bool)
    small = np.flatnonzero(~sure & (sizes < tiny * sizes.max()))
    if not len(small) or count < _LEAST_ROWS:
        return sure, suspect

    # The largest column is profiled last, for comparison.
    profile = profile_of(np.append(small, sizes.argmax()))
    peaks = np.maximum(-profile.low, profile.high)
    largest_peak = peaks[-1]
    is_centred = abs(profile.total[-1]) / count < tiny * largest_peak

    constant = profile.low == profile.high
    most_multiples = min(_ROUNDINGS_A_ROW * count, 1 / (_LOST_DIGITS * eps))
    few_digits = peaks / most_multiples <= profile.grain
    cancelled = few_digits & (profile.grain < tiny)
    # What cancelled was not itself rounding beside the largest column.
    once_comparable = profile.grain > eps**2 * largest_peak
    sure[small] = ((constant & cancelled & once_comparable) | (peaks == 0))[:-1]

    below_rounding = peaks < count * eps * largest_peak  # of a sum over the rows
    # A change of units after centring fills the digits. Whole numbers are meant.
    rescaled = constant & is_centred & (profile.grain < 1)
    suspect[small] = (below_rounding & (cancelled | rescaled))[:-1]
    return sure, suspect & ~sure


def without_rounding_columns(
    sure: np.ndarray,
    suspect: np.ndarray,
    targets: np.ndarray,
    solve: Callable[[np.ndarray], Solution],
) -> Solution:
    """The solution without the sure columns, and without suspects that explain nothing.

    `solve` takes a mask of the columns to use.
    """
    if not (sure.any() or suspect.any()):
        return solve(~sure)
    found = _with_zeros(solve, ~sure, targets)
    if not suspect.any():
        return found
    fewer = _with_zeros(solve, ~(sure | suspect), targets)
    spare_rows = len(targets) - (found.rank or int((~sure).sum()))
    rounding = RESIDUAL_ROUNDINGS * EPSILON * safe_lengths(targets)
    gain = fewer.residual**2 - found.residual**2
    if is_significant(gain, int(suspect.sum()), found.residual, spare_rows, rounding):
        return found
    return fewer


def is_significant(
    gain: np.ndarray,
    terms: int,
    residual: np.ndarray,
    spare_rows: int,
    rounding: np.ndarray,
) -> bool:
    """Whether some terms lower any sum of squares by more than chance and rounding."""
    chance = (_CHANCE + 2 * terms) * residual**2 / max(spare_rows, 1)
    return bool((gain > chance + rounding**2).any())


def _with_zeros(
    solve: Callable[[np.ndarray], Solution], used: np.ndarray, targets: np.ndarray
) -> Solution:
    """The solution for the `used` columns, with zeros for the others."""
    if used.any():
        found = solve(used)
    else:
        residual = safe_lengths(targets)
        # Not lambdas, so that the fit can be pickled.
        condition = partial(float, math.inf)
        found = Solution(targets[:0], residual, 0, condition, "zero")
        found = replace(found, column_space=_empty_space)
    x = np.zeros((len(used), targets.shape[1]), found.x.dtype)
    x[used] = found.x
    left_out = ~used
    left_out[np.flatnonzero(used)[list(found.left_out)]] = True
    found = replace(found, x=x, left_out=tuple(np.flatnonzero(left_out).tolist()))
    if found.column_space is None:  # a complex problem
        return found
    return replace(found, column_space=partial(padded_space, found.column_space, used))


def _empty_space(unit: np.ndarray) -> ColumnSpace:
    return ColumnSpace(np.zeros((0, 0)), np.zeros(0, bool), has_constant=False)
