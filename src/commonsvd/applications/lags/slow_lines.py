"""Lines and resonances too slow for the lags, found in a coarser look at the series."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.applications.lags.coefficients import lagged_means
from commonsvd.applications.lags.lines import Peak
from commonsvd.applications.lags.ranks import RankFunctions
from commonsvd.applications.lags.resonances import Resonance, lines_and_resonances
from commonsvd.applications.lags.spectrum import PowerSpectrum
from commonsvd.engine.threads import parallel_map

_RUNS = 64  # averages in the span of the lags
_PERIODS = 4  # in that span; a line with more is resolved by the lags themselves
_SWELL = 1.5  # the power near zero over that beside it, below which nothing hides there
_PIECE = 64  # averages that one thread takes at a time


@dataclass(frozen=True)
class _Averages:
    values: np.ndarray

    def __len__(self) -> int:
        return self.values.shape[1]

    def between(self, start: int, stop: int) -> np.ndarray:
        return self.values[:, start:stop]


def _coarse_spectrum(functions: RankFunctions, run: int) -> PowerSpectrum:
    count = len(functions) // run

    def means(start: int) -> np.ndarray:
        values = functions.between(start * run, min(start + _PIECE, count) * run)
        return values.reshape(len(values), -1, run).mean(axis=2)

    averages = _Averages(np.hstack(parallel_map(means, range(0, count, _PIECE))))
    return PowerSpectrum(averages, lagged_means(averages, averages, count // 4), run)


def with_slow_ones(
    spectra: list[PowerSpectrum], power: np.ndarray, rate: float, level: float
) -> tuple[list[Peak], list[Resonance]]:
    """`lines_and_resonances`, and the slow ones too."""
    peaks, resonances = lines_and_resonances(spectra, rate, level)
    max_lag = spectra[0].max_lag
    is_long = max_lag < len(spectra[0].functions) // 4
    if not is_long or not _swells_near_zero(power, max_lag):
        return peaks, resonances

    run = max_lag // _RUNS
    coarse = [_coarse_spectrum(spectrum.functions, run) for spectrum in spectra]
    slow_peaks, slow_resonances = lines_and_resonances(coarse, rate / run, level)
    resolution = rate / max_lag
    fastest = _PERIODS * resolution
    slow_peaks = [one for one in slow_peaks if one.frequency < fastest]
    slow_resonances = [one for one in slow_resonances if one.frequency < fastest]

    all_slow = [*slow_peaks, *slow_resonances]
    peaks = _merged(slow_peaks, peaks, slow_peaks, resolution / 2)
    resonances = _merged(slow_resonances, resonances, all_slow, resolution)
    return peaks, resonances


def _swells_near_zero(power: np.ndarray, max_lag: int) -> bool:
    low = len(power) * 2 * _PERIODS // max_lag
    return bool(power[:low].max() >= _SWELL * np.median(power[: 8 * low]))


def _merged(
    slow: list[Any], fast: list[Any], resolved: list[Any], distance: float
) -> list[Any]:
    """Both lists, strongest first.

    What the lags saw within `distance` of something better `resolved` is left out.
    """
    merged = list(slow)
    for one in fast:
        if all(abs(one.frequency - other.frequency) > distance for other in resolved):
            merged.append(one)
    return sorted(merged, key=lambda one: (-one.strength, one.frequency))
