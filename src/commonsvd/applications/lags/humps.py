"""Humps of a spectrum: where each begins and ends, and its middle, width and area."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from commonsvd.applications.lags.spectrum import LEAST_RISE, POINTS, chance_ratio

# Frequencies that Parzen's window averages, and nearly a line's half-power width.
BANDWIDTH = 1.85 * POINTS

# Among more frequencies, humps that need the least smoothing are found as peaks anyway.
_SHORT = 500
_GROWTH = 3  # from one smoothing to the next; odd, so that each has a middle


class Hump(NamedTuple):
    """A range of the mirrored spectrum, and the level of the valley beside it."""

    start: int
    stop: int
    base: float

    def holds(self, position: float) -> bool:
        return self.start <= position < self.stop


class HumpSize(NamedTuple):
    """In steps of the spectrum. `spread` lies between the quartiles of the power."""

    middle: float
    spread: float
    width: float
    area: float


def find_humps(
    power: np.ndarray, freedom: float, least: float, level: float
) -> list[Hump]:
    """Each hump, under the most smoothing that it bears."""
    by_top: dict[int, Hump] = {}
    for top, hump in _prominent(power, freedom, least, level):
        within = [other for other in by_top if hump.holds(other)]
        covered = any(other.holds(top) for other in by_top.values())
        if len(within) == 1:
            by_top[within[0]] = hump
        elif not within and not covered:
            by_top[top] = hump
    return list(by_top.values())


def _prominent(
    power: np.ndarray, freedom: float, least: float, level: float
) -> Iterator[tuple[int, Hump]]:
    """Tops that stand above both valleys beyond chance, under ever more smoothing."""
    last = len(power) - 1
    size = _GROWTH if last <= _SHORT else _GROWTH**2
    contrast = power.max() / power.min()
    while 4 * size <= last and contrast > LEAST_RISE:
        # Means over runs, of which the last is centred on half the sample rate.
        first = (last + size // 2 + 1) % size
        mirrored = np.concatenate([power[first:], power[-2 : -2 - size // 2 : -1]])
        means = mirrored.reshape(-1, size).mean(axis=1)
        middle = first + size // 2

        smoothed_freedom = freedom * max(1, size / BANDWIDTH)
        pairs = max((last / max(size, BANDWIDTH)) ** 2, 1)
        by_chance = chance_ratio(smoothed_freedom, smoothed_freedom, level / pairs)
        rise = max(LEAST_RISE, by_chance)
        contrast = means.max() / means.min()  # which more smoothing only lowers
        if contrast > rise:
            for top, left, right, base in _tops(means, rise, least):
                hump = Hump(middle + left * size, middle + right * size + 1, base)
                yield middle + top * size, hump
        size *= _GROWTH


def _tops(
    means: np.ndarray, rise: float, least: float
) -> Iterator[tuple[int, int, int, float]]:
    """The index of each top and of its two valleys, and the higher valley's level."""
    tall = (means > rise * np.minimum.accumulate(means)) & (means > least)
    if not tall.any():
        return
    last = len(means) - 1
    mirrored = np.concatenate([means, means[-2::-1]])
    tall[1:] &= (means[1:] > means[:-1]) & (means[1:] >= mirrored[2 : last + 2])
    tops = [
        top
        for top in np.flatnonzero(tall).tolist()
        if _falls(mirrored[top::-1], rise) and _falls(mirrored[top:], rise)
    ]

    # Neighbours part at the lowest point between them.
    ends = [0, *tops, last]
    for before, top, after in zip(ends, tops, ends[2:], strict=False):
        left = before + int(means[before:top].argmin())
        right = top + int(means[top : after + 1].argmin())
        if after == last and means[right] * rise > means[top]:
            right = 2 * last - left  # the hump joins its own mirror image
        yield top, left, right, float(max(mirrored[left], mirrored[right]))


def _falls(outward: np.ndarray, rise: float) -> bool:
    """Whether values fall from the first by the factor `rise`, before any is higher."""
    first_higher = int(np.argmax(outward > outward[0])) or len(outward)
    return bool(outward[:first_higher].min() * rise <= outward[0])


def measure(power: np.ndarray, hump: Hump) -> HumpSize:
    """The middle, spread, half-power width and area of the power above the base."""
    last = len(power) - 1
    indices = np.arange(hump.start, hump.stop)
    excess = np.maximum(power[last - np.abs(last - indices)] - hump.base, 0)
    sums = np.cumsum(excess)
    quartiles = np.array([0.25, 0.5, 0.75]) * sums[-1]
    lower, middle, upper = np.interp(quartiles, sums - excess / 2, indices)
    spread = upper - lower

    run = max(1, round(spread / 2))  # smooths the noise, and hardly lowers the top
    smoothed = sums[run:] - sums[:-run]
    above_half = float(np.count_nonzero(smoothed > smoothed.max() / 2))
    width = max(above_half, spread, BANDWIDTH)
    if hump.stop > last + 1:  # it holds its own mirror image
        return HumpSize(last, spread, width, sums[-1] / 2)
    return HumpSize(middle, spread, width, sums[-1])
