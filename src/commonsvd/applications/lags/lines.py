"""Spectral lines: frequencies at which some function of the series stands far above its surroundings."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import chdtri

from commonsvd.engine.threads import parallel_map

_POINTS = 4  # frequencies in each step of 1 / max_lag
_LEAST_SIDE = 12 * _POINTS  # the background is taken at least this far to either side
_LEAST_RISE = 2.5  # a single echo ripples the spectrum by less
_SAMPLES_A_DEGREE = 500  # with fewer, the best combination of many functions is mostly noise
_FAINT = 0.01  # of the strongest line; the window's own side lobes reach 0.002
_CHANCE = 10  # over the length: a share of the variance that some frequency of any noise holds
_SHOULDER = np.arange(6, 11)  # frequencies from a peak, at which the window has let a true line fall away
_SHARP = 70  # over the root of the length: how far a line must stand above its shoulders
_DAMPING = 0.98  # for each degree: a clean wave's harmonics are all as strong as it is, but need higher degrees


@dataclass(frozen=True)
class Peak:
    """A spectral line.

    Attributes:
        frequency: In Hz, or in cycles a sample if no rate was given.
        strength: The share of variance, from 0 to 1, that the line holds in the function of the series that suits it.
        parity: Of that function: "odd" if the value itself oscillates, "even" if its amplitude does.
    """

    frequency: float
    strength: float
    parity: str


def even_share(vectors: np.ndarray) -> np.ndarray:
    """The share of each unit column that lies in the polynomials of even degree."""
    return np.sum(vectors[1::2] ** 2, axis=0)


def parity(share: float) -> str:
    return "even" if share > 0.5 else "odd"


def _window(max_lag: int) -> np.ndarray:
    """Half of Parzen's window, whose transform is nowhere negative. Lag 0 has no mirror image, so it counts half."""
    t = np.linspace(0, 1, max_lag + 1)
    return np.where(t < 0.5, 1 - 6 * t**2 + 6 * t**3, 2 * (1 - t) ** 3) * np.where(t == 0, 0.5, 1)


class Spectrum:
    """At each frequency, the largest power of any unit combination of a series' functions.

    `power` runs from zero to half the sample rate, and is scaled so that a line's height is its strength. Each of the
    `length` values may be the mean of a `run` of samples.
    """

    def __init__(self, coefficients: np.ndarray, length: int, run: int = 1) -> None:
        max_lag, degree = len(coefficients) - 1, min(coefficients.shape[1], max(2, length // _SAMPLES_A_DEGREE))
        window = _window(max_lag) * (1 - np.arange(max_lag + 1) / length)
        damping = _DAMPING ** np.arange(degree)
        tapered = coefficients[:, :degree, :degree] * window[:, None, None]
        tapered = (tapered + tapered.transpose(0, 2, 1)) * np.outer(damping, damping)
        self.matrices = np.fft.rfft(tapered, _POINTS * max_lag, axis=0).real
        self.response = np.fft.fft(window, _POINTS * max_lag).real
        parts = np.array_split(self.matrices, len(self.matrices) // 1024 + 1)
        largest = np.concatenate(parallel_map(np.linalg.eigvalsh, parts))[:, -1] / self.response[0]
        self.power = np.maximum(largest, 1e-12 * largest.max())
        self.length, self.least = length, min(_CHANCE / (length * run), _FAINT)
        self.freedom = length / np.sum(_window(max_lag) ** 2)  # of the chi-squared law of one function's power

    def lines(self, level: float) -> dict[int, tuple[float, float]]:
        """Index to (position between indices, strength), for the peaks that noise gives with a chance below `level`."""
        last = len(self.power) - 1
        overlap = 1 + self.response[2 * np.arange(last + 1) % (2 * last)] / self.response[0]  # with the mirror image
        freedom = self.freedom / overlap
        rise = np.maximum(_LEAST_RISE, chdtri(freedom, level / last) / freedom)
        rise[self.power < _FAINT * self.power.max()] *= 2  # under a drift, a few brief stretches hold the faint power
        mirrored = np.concatenate([self.power, self.power[-2::-1]])  # a line may sit at half the sample rate
        near = sliding_window_view(np.pad(mirrored, _POINTS, mode="edge"), 2 * _POINTS + 1)[: last + 1]
        tops = np.flatnonzero((near.argmax(axis=1) == _POINTS) & (self.power > rise * self.power.min()))
        found: dict[int, tuple[float, float]] = {}
        strongest = 0.0
        for index in tops[np.argsort(-self.power[tops], kind="stable")].tolist():
            if self.power[index] < max(_FAINT * strongest, self.least):
                break
            background = _background(mirrored, index, rise[index]) if index >= _POINTS else None
            if background is not None and self._is_sharp(index, _SHARP * overlap[index] / self.length**0.5):
                offset, height = _vertex(mirrored[index - 1 : index + 2])
                found[index] = index + offset, (height - background) / overlap[index]
                strongest = max(strongest, found[index][1])
        return found

    def _is_sharp(self, index: int, rise: float) -> bool:
        """In a short series a broad resonance stands above the distant background too, but not above its shoulders."""
        if rise <= 1:
            return True
        last, function = len(self.power) - 1, np.linalg.eigh(self.matrices[index])[1][:, -1]
        sides = last - abs(last - abs(index + np.array([-_SHOULDER, _SHOULDER])))  # mirrored at both ends
        shoulder = (self.matrices[sides] @ function @ function).mean(axis=1).max()
        return function @ self.matrices[index] @ function > rise * shoulder

    def even_share(self, index: int) -> float:
        return float(even_share(np.linalg.eigh(self.matrices[index])[1])[-1])


def _background(power: np.ndarray, index: int, rise: float) -> float | None:
    """The level around a peak; None unless the peak is `rise` times that, and apart from any higher one."""
    side = max(_LEAST_SIDE, min(index, len(power) // 2 - index) // 4)
    height, levels = power[index], []
    for outward in (power[max(0, index - side) : index][::-1], power[index + 1 : index + side + 1]):
        if outward[np.argmax((outward * rise < height) | (outward > height))] * rise >= height:
            return None
        levels.append(float(np.partition(outward, len(outward) // 2)[len(outward) // 2]))
    return max(levels) if max(levels) * rise < height else None


def _vertex(three: np.ndarray) -> tuple[float, float]:
    """Offset and height of the Gaussian through three points, which is nearly the shape of a line."""
    before, top, after = np.log(three).tolist()
    offset = (after - before) / (2 * (2 * top - before - after))
    return offset, float(np.exp(top + (after - before) * offset / 4))


def find_lines(spectra: list[Spectrum], sample_rate: float, level: float) -> list[Peak]:
    """The lines of one series, or those that two share, strongest first. No other line can persist between two."""
    found = [spectrum.lines(level) for spectrum in spectra]
    step = sample_rate / (2 * (len(spectra[0].power) - 1))
    peaks = []
    for index, (position, strength) in found[0].items():
        for other in (index, index - 1, index + 1):
            if other in found[-1]:
                shared = float(np.sqrt(strength * found[-1][other][1]))
                share = (spectra[0].even_share(index) + spectra[-1].even_share(other)) / 2
                peaks.append(Peak((position + found[-1][other][0]) / 2 * step, min(shared, 1.0), parity(share)))
                break
    peaks = _pool_harmonics(peaks, spectra[0].length, step) if peaks else peaks
    return sorted(peaks, key=lambda peak: (-peak.strength, peak.frequency))


def _pool_harmonics(peaks: list[Peak], length: int, step: float) -> list[Peak]:
    """Harmonics that are the strongest within their noise, as those of clicks are, share their mean strength.

    So the fundamental comes first, not whichever harmonic the noise favoured.
    """
    top = max(peak.strength for peak in peaks)
    rivals = [peak for peak in peaks if peak.strength > top - 8 * np.sqrt(top / length)]
    lowest = min(rivals, key=lambda peak: peak.frequency)
    family = [lowest]
    for peak in rivals:
        multiple = round(peak.frequency / lowest.frequency)
        close = abs(peak.frequency - multiple * lowest.frequency) < min(multiple * step / 2, lowest.frequency / 20)
        if close and peak.strength > lowest.strength:
            family.append(peak)
    mean = sum(peak.strength for peak in family) / len(family)
    return [replace(peak, strength=mean) if peak in family else peak for peak in peaks]
