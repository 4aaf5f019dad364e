"""Taking out the origin and the units of values, so that no method depends on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Scaling:
    """Mean, standard deviation and range.

    They are numbers for ratings, and vectors over the columns for a table.
    """

    center: Any
    spread: Any
    low: Any
    high: Any

    def standardise(self, values: np.ndarray) -> np.ndarray:
        # Work on halves, because a difference of two large values could overflow.
        halved = np.multiply(values, 0.5, dtype=np.float64)
        halved -= self.center / 2
        halved /= np.where(self.spread > 0, self.spread, 1) / 2
        return halved

    def restore(self, standard: np.ndarray, *, clip: bool = False) -> np.ndarray:
        """The inverse of `standardise`. `clip` keeps to the range that was seen."""
        if clip:
            low, high = self.standardise(np.array([self.low, self.high]))
            standard = np.clip(standard, low, high, dtype=np.float64)
        # Only a value that is itself beyond float64 overflows, and it is cut back.
        with np.errstate(over="ignore"):
            halved = np.multiply(standard, self.spread / 2, dtype=np.float64)
            values = 2 * (halved + self.center / 2)
        if clip:
            return np.clip(values, self.low, self.high)
        return within_range(values, np.float64)


def within_range(values: np.ndarray, dtype: Any) -> np.ndarray:
    """With the largest number of `dtype` in place of any beyond it."""
    largest = float(np.finfo(dtype).max)
    return np.clip(values, -largest, largest)


def without_gaps(values: np.ndarray) -> np.ndarray:
    """Zeros in place of NaNs.

    It has no branch, so on scattered gaps it is several times faster than `np.where`.
    """
    result = np.fmax(values, 0)
    result += np.fmin(values, 0)
    return result


def find_scaling(values: np.ndarray) -> Scaling:
    """Statistics along the first axis, without the NaNs.

    Equal values have a spread of exactly zero.
    """
    values = np.asfortranarray(values)  # reductions across short rows are slow
    low = np.nanmin(values, axis=0).astype(np.float64)
    high = np.nanmax(values, axis=0).astype(np.float64)
    half_range = high / 2 - low / 2
    middle = low + half_range

    # Bring the values within ±1 first, so that their squares cannot overflow.
    unit = Scaling(middle, half_range, low, high).standardise(values)
    counts = np.count_nonzero(~np.isnan(unit), axis=0)
    mean = without_gaps(unit).sum(axis=0) / counts
    unit -= mean
    squares = np.square(unit, out=unit)
    np.fmax(squares, 0, out=squares)  # a gap counts as zero
    variance = squares.sum(axis=0) / counts

    center = middle + half_range * mean
    spread = half_range * np.sqrt(variance)
    return Scaling(center, spread, low, high)
