"""How many eigenvalues of L and of R stand above the noise.

L is X Xᴴ for the matrices side by side, X = [A₁ … A_K]. Noise gives it a floor of
nearly equal eigenvalues, whose width and upper edge follow from the shape of X.
"""

import math
from dataclasses import dataclass

import numpy as np

from commonsvd.linalg.svd.noise_floor import count_above_noise, optimal_threshold

# Tracy–Widom scales above the edge, which white noise passes once in 4,000 draws.
_EDGE_MARGIN = 4
# Uneven or correlated noise acts as fewer samples of white noise. Below this share of
# them, the values are a slope and no floor.
_LEAST_SAMPLE_SHARE = 0.25
_EXCESS_MARGIN = 2  # on the width beyond that of white noise, as few values tell it
# A floor of under half of the values says little about its own width, so signal must
# be at twice its edge. From there a vector adds more signal than noise.
_SHORT_FLOOR_MARGIN = 2
_TELLING_FLOOR = 3  # values; fewer may be only the faint end of a short side
_SAME_LEVEL = 1.5  # two floors within this factor are of one noise

# Where only leading values are known, this many show how noise thins out at its edge.
EDGE_WINDOW = 12
# In units of that thinning, a gap that noise leaves less than once in 100 draws.
_EDGE_GAP = 5


@dataclass(frozen=True)
class SideSpectrum:
    """The eigenvalues of one side that are more than rounding, as descending shares.

    `samples` is the longer side of X, and `zeros` counts the values that X's shape
    allows but that are rounding.
    """

    values: np.ndarray
    samples: float
    zeros: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), max(len(self.values), round(self.samples))


@dataclass(frozen=True)
class _Floor:
    """The flat end of a spectrum, beneath `rank` values."""

    rank: int
    length: int
    variance: float  # of one entry's noise


def ranks_above_noise(sides: list[SideSpectrum]) -> tuple[list[int], str]:
    """The rank of each side from its whole spectrum, and in words how it was found."""
    floors = [_floor_of(side) for side in sides]
    if _is_free_of_noise(sides, floors):
        return [len(side.values) for side in sides], "all above rounding"

    # The noise is the same from both sides, so one floor serves a side that has none.
    longest = max(len(side.values) for side in sides)
    variances = [
        floor.variance
        for side, floor in zip(sides, floors, strict=True)
        if floor and floor.length >= min(_TELLING_FLOOR, longest - len(side.values) + 1)
    ]
    if not variances:
        ranks = [count_above_noise(np.sqrt(side.values), side.shape) for side in sides]
        return ranks, "well above the median value, as the noise shows no clear floor"

    variance = min(variances)
    ranks = []
    for side, floor in zip(sides, floors, strict=True):
        if floor and 1 / _SAME_LEVEL <= floor.variance / variance <= _SAME_LEVEL:
            ranks.append(floor.rank)
        else:
            threshold = optimal_threshold(math.sqrt(variance), side.shape)
            ranks.append(int(np.count_nonzero(side.values > threshold**2)))
    return ranks, "above the noise floor"


def _is_free_of_noise(sides: list[SideSpectrum], floors: list[_Floor | None]) -> bool:
    """Whether the floor is that of rounding.

    Empty rows give zeros too, so a signal above a floor of its own comes first.
    """
    if any(floor and floor.rank and floor.length >= _TELLING_FLOOR for floor in floors):
        return all(side.zeros >= len(side.values) for side in sides)
    # One zero on each side is what removing the margins leaves.
    mostly_zero = any(side.zeros >= len(side.values) for side in sides)
    return mostly_zero or all(side.zeros > 1 for side in sides)


def _floor_of(side: SideSpectrum) -> _Floor | None:
    """Going up from the smallest value, the first that stands out ends the floor."""
    values = side.values
    count = len(values)
    if count < 2:
        return None
    samples = max(side.samples, count)

    # For each rank from 0 on, the values beneath it, as a matrix of noise would be.
    ranks = np.arange(count)
    lengths = count - ranks
    free_samples = samples - ranks
    means = values[::-1].cumsum()[::-1] / lengths
    mean_squares = (values[::-1] ** 2).cumsum()[::-1] / lengths

    # Under the Marchenko–Pastur law, variance over squared mean is length over samples.
    white = lengths / free_samples
    excess = np.maximum(mean_squares / means**2 - 1 - white, 0)
    seen_samples = lengths / (white + excess)
    edge_samples = lengths / (white + _EXCESS_MARGIN * excess)
    fewest_samples = _LEAST_SAMPLE_SHARE * free_samples
    edges = means * _edge(lengths + 1, np.maximum(edge_samples, fewest_samples))
    edges[2 * lengths < count] *= _SHORT_FLOOR_MARGIN

    (standing_out,) = np.nonzero(values[:-1] > edges[1:])
    rank = int(standing_out[-1]) + 1 if len(standing_out) else 0
    if seen_samples[rank] < fewest_samples[rank]:
        return None
    return _Floor(rank, count - rank, float(means[rank] / free_samples[rank]))


def _edge(length: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """The most that the top eigenvalue of noise reaches, over the mean one."""
    roots = np.sqrt(length), np.sqrt(samples)
    centre = (roots[0] + roots[1]) ** 2
    scale = np.sqrt(centre) * np.cbrt(1 / roots[0] + 1 / roots[1])
    return (centre + _EDGE_MARGIN * scale) / samples


def rank_before_edge(values: np.ndarray) -> int:
    """The rank from leading eigenvalues alone, by Onatski's (2010) edge distribution.

    At the edge of noise of nearly any kind, the i-th value falls as i^⅔. The rank ends
    at the last gap that is too wide for the slope of the values after it.
    """
    most = len(values) - EDGE_WINDOW
    places = np.arange(EDGE_WINDOW) + 0.5
    for rank in range(most, 0, -1):
        window = values[rank : rank + EDGE_WINDOW]
        slope, _ = np.polyfit(places ** (2 / 3), window, 1)
        if values[rank - 1] - values[rank] > _EDGE_GAP * abs(slope):
            return rank
    return 0
