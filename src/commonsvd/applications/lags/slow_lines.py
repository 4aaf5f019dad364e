"""Lines and resonances whose periods are too long for the lags, found in a coarser look at the same functions."""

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
    """`lines_and_resonances`, and the slow ones too. Only a `power` that swells near zero can hide any."""
    peaks, resonances = lines_and_resonances(spectra, rate, level)
    max_lag = spectra[0].max_lag
    low = len(power) * 2 * _PERIODS // max_lag
    if max_lag >= len(spectra[0].functions) // 4 or power[:low].max() < 1.5 * np.median(
        power[: 8 * low]
    ):
        return peaks, resonances
    run, resolution = max_lag // _RUNS, rate / max_lag
    coarse = [_coarse_spectrum(spectrum.functions, run) for spectrum in spectra]
    slow_peaks, slow_resonances = lines_and_resonances(coarse, rate / run, level)
    slow_peaks = [one for one in slow_peaks if one.frequency < _PERIODS * resolution]
    slow_resonances = [
        one for one in slow_resonances if one.frequency < _PERIODS * resolution
    ]
    peaks = _merged(slow_peaks, peaks, slow_peaks, resolution / 2)
    return peaks, _merged(
        slow_resonances, resonances, [*slow_peaks, *slow_resonances], resolution
    )


def _merged(
    slow: list[Any], fast: list[Any], resolved: list[Any], distance: float
) -> list[Any]:
    """Both lists, strongest first, less what the lags saw within `distance` of something better `resolved`."""
    kept = [
        one
        for one in fast
        if all(abs(one.frequency - other.frequency) > distance for other in resolved)
    ]
    return sorted(slow + kept, key=lambda one: (-one.strength, one.frequency))
