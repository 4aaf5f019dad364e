"""Taking out the origin and the units of values, so that no method depends on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Scaling:
    """Mean, standard deviation and range: numbers for ratings, and one of each for every column of a table."""

    center: Any
    spread: Any
    low: Any
    high: Any

    def standardise(self, values: np.ndarray) -> np.ndarray:
        halved = np.multiply(
            values, 0.5, dtype=np.float64
        )  # a difference of two large values could overflow
        halved -= self.center / 2
        halved /= np.where(self.spread > 0, self.spread, 1) / 2
        return halved

    def restore(self, standard: np.ndarray, *, clip: bool = False) -> np.ndarray:
        if clip:
            standard = np.clip(
                standard,
                *self.standardise(np.array([self.low, self.high])),
                dtype=np.float64,
            )
        with np.errstate(
            over="ignore"
        ):  # only where the value itself is beyond float64, and is cut back below
            values = 2 * (
                np.multiply(standard, self.spread / 2, dtype=np.float64)
                + self.center / 2
            )
        return (
            np.clip(values, self.low, self.high)
            if clip
            else within_range(values, np.float64)
        )


def within_range(values: np.ndarray, dtype: Any) -> np.ndarray:
    """With the largest number of `dtype` in place of any beyond it."""
    largest = float(np.finfo(dtype).max)
    return np.clip(values, -largest, largest)


def without_gaps(values: np.ndarray) -> np.ndarray:
    """Zeros in place of NaNs. It has no branch, so on scattered gaps it is several times faster than `np.where`."""
    result = np.fmax(values, 0)
    result += np.fmin(values, 0)
    return result


def find_scaling(values: np.ndarray) -> Scaling:
    """Statistics along the first axis, without the NaNs. Equal values have a spread of exactly zero."""
    values = np.asfortranarray(values)  # reductions across short rows are slow
    low, high = (
        extreme(values, axis=0).astype(np.float64) for extreme in (np.nanmin, np.nanmax)
    )
    middle, reach = low + (high / 2 - low / 2), high / 2 - low / 2
    unit = Scaling(middle, reach, low, high).standardise(
        values
    )  # within ±1, so that squares are safe
    counts = np.count_nonzero(~np.isnan(unit), axis=0)
    mean = without_gaps(unit).sum(axis=0) / counts
    unit -= mean
    variance = np.fmax(np.square(unit, out=unit), 0, out=unit).sum(axis=0) / counts
    return Scaling(middle + reach * mean, reach * np.sqrt(variance), low, high)
