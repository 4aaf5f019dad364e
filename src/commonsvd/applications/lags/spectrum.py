"""The spectrum of a series' functions, and peaks far above their surroundings."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import chdtri, fdtri

from commonsvd.engine.threads import parallel_map

POINTS = 4  # frequencies in each step of 1 / max_lag
LEAST_RISE = 2.5  # a single echo ripples the spectrum by less
FAINT = 0.01  # of the strongest line; the window's own side lobes reach 0.002
_LEAST_SIDE = 12 * POINTS  # the background is taken at least this far to either side
_SAMPLES_A_DEGREE = 500  # with fewer, the best mix of many functions is mostly noise
_CHANCE = 10  # over the length: a share of the variance that any noise holds somewhere
_FLOOR = 1e-12  # of the highest power, so that logarithms and ratios stay finite
_PIECE = 1024  # frequencies that one thread takes at a time

# Frequencies from a peak, at which the window has let a true line fall away.
_SHOULDER = np.arange(6, 11)

# For each degree. A clean wave's harmonics are all as strong as it is, but need higher
# degrees, so this puts the wave first.
_DAMPING = 0.98


def chance_ratio(upper: Any, lower: Any, level: float) -> Any:
    """The ratio of two powers that noise passes with a chance of `level`.

    `upper` and `lower` are their degrees of freedom.
    """
    return 1 / fdtri(lower, upper, level)  # the other tail rounds a small level away


def _window(max_lag: int) -> np.ndarray:
    """Half of Parzen's window, whose transform is nowhere negative."""
    t = np.linspace(0, 1, max_lag + 1)
    window = np.where(t < 0.5, 1 - 6 * t**2 + 6 * t**3, 2 * (1 - t) ** 3)
    window[0] /= 2  # lag 0 has no mirror image
    return window


class PowerSpectrum:
    """At each frequency, the largest power of any unit mix of a series' functions.

    Each value of the `functions` may be the mean of a `run` of samples.

    Attributes
    ----------
    power : ndarray
        From zero to half the sample rate, scaled so that a line's height is its
        strength.
    value_power : ndarray
        That of the first function alone.
    line_area : float
        The sum of `power` over a line of strength one.
    least : float
        The strength below which no line is reported.
    freedom : float
        The degrees of freedom of the chi-squared law of one function's power.
    """

    def __init__(self, functions: Any, coefficients: np.ndarray, run: int = 1) -> None:
        length = len(functions)
        max_lag = len(coefficients) - 1
        degree = min(coefficients.shape[1], max(2, length // _SAMPLES_A_DEGREE))
        self.functions = functions
        self.max_lag = max_lag

        window = _window(max_lag) * (1 - np.arange(max_lag + 1) / length)
        damping = _DAMPING ** np.arange(degree)
        tapered = coefficients[:, :degree, :degree] * window[:, None, None]
        tapered = (tapered + tapered.transpose(0, 2, 1)) * np.outer(damping, damping)
        self.matrices = np.fft.rfft(tapered, POINTS * max_lag, axis=0).real
        self.response = np.fft.fft(window, POINTS * max_lag).real

        parts = np.array_split(self.matrices, len(self.matrices) // _PIECE + 1)
        eigenvalues = np.concatenate(parallel_map(np.linalg.eigvalsh, parts))
        largest = eigenvalues[:, -1] / self.response[0]
        floor = _FLOOR * largest.max()
        self.power = np.maximum(largest, floor)
        self.value_power = np.maximum(self.matrices[:, 0, 0] / self.response[0], floor)

        self.line_area = self.response.sum() / self.response[0]
        self.least = min(_CHANCE / (length * run), FAINT)
        self.freedom = length / np.sum(_window(max_lag) ** 2)

    def peaks(self, level: float) -> dict[int, tuple[float, float]]:
        """The peaks that white noise gives less often than `level`.

        Each index leads to the position between indices, and the strength.
        """
        last = len(self.power) - 1
        to_mirror_image = 2 * np.arange(last + 1) % (2 * last)
        overlap = 1 + self.response[to_mirror_image] / self.response[0]
        freedom = self.freedom / overlap
        rise = np.maximum(LEAST_RISE, chdtri(freedom, level / last) / freedom)
        # Under a drift, a few brief stretches hold the faint power.
        rise[self.power < FAINT * self.power.max()] *= 2

        # Mirrored, because a line may sit at half the sample rate.
        mirrored = np.concatenate([self.power, self.power[-2::-1]])
        found: dict[int, tuple[float, float]] = {}
        strongest = 0.0
        for index in self._tops(mirrored, rise):
            if self.power[index] < max(FAINT * strongest, self.least):
                break
            if index < POINTS:
                continue
            background = _background(mirrored, index, rise[index])
            if background is None and not found:
                background = self._background_of_few_lags(index, rise[index])
            if background is not None:
                offset, height = _vertex(mirrored[index - 1 : index + 2])
                strength = (height - background) / overlap[index]
                found[index] = index + offset, strength
                strongest = max(strongest, strength)
        return found

    def _tops(self, mirrored: np.ndarray, rise: np.ndarray) -> list[int]:
        """The local maxima that rise above the lowest power, highest first."""
        padded = np.pad(mirrored, POINTS, mode="edge")
        near = sliding_window_view(padded, 2 * POINTS + 1)[: len(self.power)]
        is_top = near.argmax(axis=1) == POINTS
        tops = np.flatnonzero(is_top & (self.power > rise * self.power.min()))
        return tops[np.argsort(-self.power[tops], kind="stable")].tolist()

    def _background_of_few_lags(self, index: int, rise: float) -> float | None:
        """The lowest power, where there is no room beside a peak that towers."""
        if len(self.power) - 1 >= 2 * _LEAST_SIDE:
            return None
        lowest = self.power.min()
        towers = self.power[index] >= max(self.power.max(), rise**2 * lowest)
        return lowest if towers else None

    def is_narrow(self, index: int) -> bool:
        """Whether a peak stands clear of its shoulders, unlike a ripple on a hump."""
        last = len(self.power) - 1
        shoulders = index + np.array([-_SHOULDER, _SHOULDER])
        shoulders = last - abs(last - abs(shoulders))  # mirrored at both ends
        return self.power[index] > LEAST_RISE * self.power[shoulders].mean(axis=1).max()

    def mixes(self, indices: list[int]) -> np.ndarray:
        """For each index, a row: the unit mix of the functions with the most power."""
        return np.linalg.eigh(self.matrices[indices])[1][:, :, -1]


def _background(power: np.ndarray, index: int, rise: float) -> float | None:
    """The level around a peak.

    None unless the peak is `rise` times that, and apart from any higher one.
    """
    reach = max(_LEAST_SIDE, min(index, len(power) // 2 - index) // 4)
    height = float(power[index])
    low = height / rise
    below = power[max(0, index - reach) : index][::-1]
    above = power[index + 1 : index + reach + 1]
    medians = []
    for outward in (below, above):
        first_to_leave = ((outward < low) | (outward > height)).argmax()
        if outward[first_to_leave] >= low:
            return None
        middle = len(outward) // 2
        medians.append(float(np.partition(outward, middle)[middle]))
    level = max(medians)
    return level if level < low else None


def _vertex(three: np.ndarray) -> tuple[float, float]:
    """Offset and height of the Gaussian through three points, as a line nearly is."""
    before, top, after = np.log(three).tolist()
    offset = (after - before) / (2 * (2 * top - before - after))
    return offset, float(np.exp(top + (after - before) * offset / 4))
