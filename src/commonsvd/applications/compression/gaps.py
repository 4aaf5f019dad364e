"""Setting aside the values that no transform should see, and filling their places."""

import math
from dataclasses import dataclass

import numpy as np

from commonsvd.applications.compression.kernels.values import energy, inner_extremes
from commonsvd.applications.compression.sampling import some_corners, some_values
from commonsvd.applications.compression.tiles import carrier, ordinary_limits

_SAMPLED = 4096
_COARSER = 3  # how the squared difference of neighbours grows as an axis is halved


@dataclass
class Ordinary:
    """The values of a tile as floats, with the range of those that are not `gaps`.

    `values` may be the caller's until there is a gap. Gaps hold values within range.
    """

    values: np.ndarray
    gaps: np.ndarray | None = None
    low: float = 0.0
    high: float = 0.0

    @property
    def count(self) -> int:
        if self.gaps is None:
            return self.values.size
        return self.values.size - int(np.count_nonzero(self.gaps))

    def set_aside(self, places: np.ndarray) -> None:
        if not places.any():
            return
        self.gaps = places if self.gaps is None else self.gaps | places
        stand_in = self.values.flat[self.gaps.argmin()] if self.count else 0
        self.values = np.where(self.gaps, stand_in, self.values)
        self.low = float(self.values.min())
        self.high = float(self.values.max())

    def root_mean_square(self) -> float:
        largest = max(-self.low, self.high, np.finfo(float).tiny.item())
        values = self.values if self.gaps is None else self.values[~self.gaps]
        mean = energy(values.reshape(-1), 1 / largest) / max(1, values.size)
        return largest * mean**0.5


def ordinary_values(
    values: np.ndarray, masked: np.ndarray | None, keep: np.ndarray
) -> Ordinary:
    """All but the masked and kept values, NaN, infinity, and codes such as −9999."""
    with np.errstate(invalid="ignore"):  # a signalling NaN
        floats = np.require(values, carrier(values.dtype), ["C", "A", "W", "E"])
        found = Ordinary(floats, None, float(floats.min()), float(floats.max()))
        lowest, highest = ordinary_limits(values.dtype)
        if not lowest <= found.low <= found.high <= highest:
            found.set_aside(~((floats >= lowest) & (floats <= highest)))
        if masked is not None:
            found.set_aside(np.ascontiguousarray(masked))
        for value in keep:
            found.set_aside(np.ascontiguousarray(values == value))

    # A sample that shows no code proves that there is none.
    ends = (found.low, found.high)
    if _codes(some_values(found.values, _SAMPLED), *ends):
        for code in _codes(found.values.reshape(-1), *ends):
            found.set_aside(found.values == code)
    return found


def _codes(values: np.ndarray, low: float, high: float) -> list[float]:
    """The ends that lie farther from the other values than those from each other."""
    least, greatest = inner_extremes(values, low, high)
    spread = max(greatest - least, 0)
    distances = {low: least - low, high: high - greatest}
    return [end for end, distance in distances.items() if distance > spread]


def _roughness(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The mean squared difference of known neighbours, along each axis."""
    corners = some_corners(values, _SAMPLED, 0)
    both = some_corners(known, _SAMPLED, False)
    here = (0,) * values.ndim
    roughness = np.full(values.ndim, np.inf)
    for axis in range(values.ndim):
        before = (*here[:axis], 1, *here[axis + 1 :])
        differences = (corners[here] - corners[before])[both[here] & both[before]]
        if differences.size:
            roughness[axis] = np.square(differences).mean()
    return roughness


def fill_smoothly(ordinary: Ordinary) -> None:
    """Continue the values into the gaps, so that their edges cost few bits."""
    if ordinary.gaps is None:
        return
    known = ~ordinary.gaps
    weights = known.astype(ordinary.values.dtype)
    exponent = math.frexp(max(-ordinary.low, ordinary.high))[1]
    sums = np.ldexp(ordinary.values, -exponent)  # so that they cannot overflow
    sums *= weights
    _fill(sums, weights, _roughness(sums, known))
    limits = [math.ldexp(end, -exponent) for end in (ordinary.low, ordinary.high)]
    np.clip(sums, *limits, out=sums)
    np.ldexp(sums, exponent, out=ordinary.values, where=ordinary.gaps)


def _halved(array: np.ndarray) -> np.ndarray:
    pairs = array[::2].copy(order="K")
    pairs[: len(array) // 2] += array[1::2]
    return pairs


def _fill(sums: np.ndarray, weights: np.ndarray, roughness: np.ndarray) -> None:
    """Turn weighted sums into means. Where there is no weight, halve the smoothest
    axis, and interpolate.
    """
    gaps = weights == 0
    if not gaps.any():
        sums /= weights
        return
    axis = min(np.flatnonzero(np.array(sums.shape) > 1), key=roughness.__getitem__)
    sums, weights, gaps = (np.moveaxis(each, axis, 0) for each in (sums, weights, gaps))
    coarse = _halved(sums)
    roughness[axis] *= _COARSER
    halves = (coarse, _halved(weights))
    coarse_sums, coarse_weights = (np.moveaxis(each, 0, axis) for each in halves)
    _fill(coarse_sums, coarse_weights, roughness)

    sums /= weights + gaps
    rises = np.diff(coarse, axis=0) / 4
    even = coarse.copy(order="K")
    even[1:] -= rises
    coarse[:-1] += rises
    np.copyto(sums[::2], even, where=gaps[::2])
    np.copyto(sums[1::2], coarse[: len(sums) // 2], where=gaps[1::2])
