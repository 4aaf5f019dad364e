"""Lines whose periods are too long for the lags, found in a second and coarser look at the same functions."""

from dataclasses import dataclass

import numpy as np

from commonsvd.applications.lags.coefficients import lagged_means
from commonsvd.applications.lags.lines import Peak, Spectrum, find_lines
from commonsvd.applications.lags.ranks import RankFunctions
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


def _coarse_spectrum(functions: RankFunctions, run: int) -> Spectrum:
    count = len(functions) // run

    def means(start: int) -> np.ndarray:
        values = functions.between(start * run, min(start + _PIECE, count) * run)
        return values.reshape(len(values), -1, run).mean(axis=2)

    averages = _Averages(np.hstack(parallel_map(means, range(0, count, _PIECE))))
    return Spectrum(lagged_means(averages, averages, count // 4), count, run)


def with_slow_lines(
    peaks: list[Peak], functions: list[RankFunctions], power: np.ndarray, max_lag: int, rate: float, level: float
) -> list[Peak]:
    """`peaks` and the slow lines, strongest first. Only a `power` that swells near zero can hide any."""
    low = len(power) * 2 * _PERIODS // max_lag
    if max_lag >= len(functions[0]) // 4 or power[:low].max() < 1.5 * np.median(power[: 8 * low]):
        return peaks
    run, resolution = max_lag // _RUNS, rate / max_lag
    found = find_lines([_coarse_spectrum(one, run) for one in functions], rate / run, level)
    slow = [peak for peak in found if peak.frequency < _PERIODS * resolution]
    fast = [peak for peak in peaks if all(abs(peak.frequency - other.frequency) > resolution / 2 for other in slow)]
    return sorted(slow + fast, key=lambda peak: (-peak.strength, peak.frequency))
