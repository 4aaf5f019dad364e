"""The spectrum of a series' functions, and the peaks that stand far above their surroundings."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import chdtri, fdtri

from commonsvd.engine.threads import parallel_map

POINTS = 4  # frequencies in each step of 1 / max_lag
_LEAST_SIDE = 12 * POINTS  # the background is taken at least this far to either side
LEAST_RISE = 2.5  # a single echo ripples the spectrum by less
_SAMPLES_A_DEGREE = (
    500  # with fewer, the best combination of many functions is mostly noise
)
FAINT = 0.01  # of the strongest line; the window's own side lobes reach 0.002
_CHANCE = 10  # over the length: a share of the variance that some frequency of any noise holds
_SHOULDER = np.arange(
    6, 11
)  # frequencies from a peak, at which the window has let a true line fall away
_DAMPING = 0.98  # for each degree: a clean wave's harmonics are all as strong as it is, but need higher degrees


def chance_ratio(upper: Any, lower: Any, level: float) -> Any:
    """The ratio of two powers, with these degrees of freedom, that noise passes with a chance of `level`."""
    return 1 / fdtri(
        lower, upper, level
    )  # the other tail would round a small level away


def _window(max_lag: int) -> np.ndarray:
    """Half of Parzen's window, whose transform is nowhere negative. Lag 0 has no mirror image, so it counts half."""
    t = np.linspace(0, 1, max_lag + 1)
    return np.where(t < 0.5, 1 - 6 * t**2 + 6 * t**3, 2 * (1 - t) ** 3) * np.where(
        t == 0, 0.5, 1
    )


class PowerSpectrum:
    """At each frequency, the largest power of any unit combination of a series' functions.

    `power` runs from zero to half the sample rate, and is scaled so that a line's height is its strength. Each value
    of the `functions` may be the mean of a `run` of samples.
    """

    def __init__(self, functions: Any, coefficients: np.ndarray, run: int = 1) -> None:
        length = len(functions)
        max_lag, degree = (
            len(coefficients) - 1,
            min(coefficients.shape[1], max(2, length // _SAMPLES_A_DEGREE)),
        )
        window = _window(max_lag) * (1 - np.arange(max_lag + 1) / length)
        damping = _DAMPING ** np.arange(degree)
        tapered = coefficients[:, :degree, :degree] * window[:, None, None]
        tapered = (tapered + tapered.transpose(0, 2, 1)) * np.outer(damping, damping)
        self.matrices = np.fft.rfft(tapered, POINTS * max_lag, axis=0).real
        self.response = np.fft.fft(window, POINTS * max_lag).real
        parts = np.array_split(self.matrices, len(self.matrices) // 1024 + 1)
        largest = (
            np.concatenate(parallel_map(np.linalg.eigvalsh, parts))[:, -1]
            / self.response[0]
        )
        self.power = np.maximum(largest, 1e-12 * largest.max())
        value = self.matrices[:, 0, 0] / self.response[0]
        self.value_power = np.maximum(
            value, 1e-12 * largest.max()
        )  # of the first function alone
        self.functions, self.max_lag = functions, max_lag
        self.line_area = (
            self.response.sum() / self.response[0]
        )  # the sum of `power` over a line of strength one
        self.least = min(_CHANCE / (length * run), FAINT)
        self.freedom = length / np.sum(
            _window(max_lag) ** 2
        )  # of the chi-squared law of one function's power

    def peaks(self, level: float) -> dict[int, tuple[float, float]]:
        """Index to (position between indices, strength), for peaks that white noise gives less often than `level`."""
        last = len(self.power) - 1
        overlap = (
            1 + self.response[2 * np.arange(last + 1) % (2 * last)] / self.response[0]
        )  # with the mirror image
        freedom = self.freedom / overlap
        rise = np.maximum(LEAST_RISE, chdtri(freedom, level / last) / freedom)
        rise[self.power < FAINT * self.power.max()] *= (
            2  # under a drift, a few brief stretches hold the faint power
        )
        mirrored = np.concatenate(
            [self.power, self.power[-2::-1]]
        )  # a line may sit at half the sample rate
        near = sliding_window_view(
            np.pad(mirrored, POINTS, mode="edge"), 2 * POINTS + 1
        )[: last + 1]
        tops = np.flatnonzero(
            (near.argmax(axis=1) == POINTS) & (self.power > rise * self.power.min())
        )
        found: dict[int, tuple[float, float]] = {}
        strongest = 0.0
        for index in tops[np.argsort(-self.power[tops], kind="stable")].tolist():
            if self.power[index] < max(FAINT * strongest, self.least):
                break
            background = (
                _background(mirrored, index, rise[index]) if index >= POINTS else None
            )
            if (
                background is None
                and not found
                and last < _LEAST_SIDE * 2
                and index >= POINTS
            ):
                # So few lags leave no room for a background beside the highest peak.
                towers = self.power[index] >= max(
                    self.power.max(), rise[index] ** 2 * self.power.min()
                )
                background = self.power.min() if towers else None
            if background is not None:
                offset, height = _vertex(mirrored[index - 1 : index + 2])
                found[index] = index + offset, (height - background) / overlap[index]
                strongest = max(strongest, found[index][1])
        return found

    def is_narrow(self, index: int) -> bool:
        """Whether a peak stands clear of its nearest shoulders, as a ripple on a broad hump does not."""
        last = len(self.power) - 1
        sides = last - abs(
            last - abs(index + np.array([-_SHOULDER, _SHOULDER]))
        )  # mirrored at both ends
        return self.power[index] > LEAST_RISE * self.power[sides].mean(axis=1).max()

    def mixes(self, indices: list[int]) -> np.ndarray:
        """For each index, a row: the unit combination of the functions that has the most power there."""
        return np.linalg.eigh(self.matrices[indices])[1][:, :, -1]


def _background(power: np.ndarray, index: int, rise: float) -> float | None:
    """The level around a peak; None unless the peak is `rise` times that, and apart from any higher one."""
    side = max(_LEAST_SIDE, min(index, len(power) // 2 - index) // 4)
    height = float(power[index])
    low = height / rise
    sides = (
        power[max(0, index - side) : index][::-1],
        power[index + 1 : index + side + 1],
    )
    for outward in sides:
        if outward[((outward < low) | (outward > height)).argmax()] >= low:
            return None
    level = max(
        float(np.partition(outward, len(outward) // 2)[len(outward) // 2])
        for outward in sides
    )
    return level if level < low else None


def _vertex(three: np.ndarray) -> tuple[float, float]:
    """Offset and height of the Gaussian through three points, which is nearly the shape of a line."""
    before, top, after = np.log(three).tolist()
    offset = (after - before) / (2 * (2 * top - before - after))
    return offset, float(np.exp(top + (after - before) * offset / 4))
