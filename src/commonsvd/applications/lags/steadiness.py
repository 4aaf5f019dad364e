"""Whether a peak of the spectrum is a line.

A resonance is noise, so it forgets both its phase and its amplitude. The lags resolve
too little to tell, so the tests go back to the whole series.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaincinv

from commonsvd.applications.lags.coherence import chance_of_phase
from commonsvd.applications.lags.envelopes import centre, demodulate, filled_in
from commonsvd.applications.lags.spectrum import chance_ratio
from commonsvd.engine.threads import parallel_map

_BLOCKS = 256  # at least, so that summing a block hardly dims nearby frequencies
_LONGEST_BLOCK = 512  # samples; likewise, for the skirt of the narrowest resonance
_BATCH = 1 << 15  # values of envelopes that one thread takes at a time
_RINGING = 5000  # samples in which a resonance must fade by 1/e: a pole at 0.9998
_LEAST_WINDOWS = 7  # with fewer, noise is too often level by chance
_ROUGHNESS = 3  # independent windows that a resonance's skirt adds at each halving
_SHARE = 0.05  # of the level, for each of the tests that serve wandering lines
_BRIEF = 32  # hops of the shortest windows in the span of the lags
_BRIEF_BLOCKS = 3  # in each such hop, to shape the window
_IN_TUNE = 0.8  # the least correlation of neighbouring windows; white noise has 0.25

# A resonance's power within half a half-width, over that two to five half-widths away.
_SKIRT_RATIO = 10.5

# Log mean − mean log of the power of Gaussian noise, less what ranks take from it.
_FADING = 0.6 * np.euler_gamma

# Of the level. Choosing when a line is on gains odds in noise, and in simulation this
# outweighs them.
_GATED = 0.001


def are_steady(
    functions: Any,
    mixes: np.ndarray,
    frequencies: np.ndarray,
    max_lag: int,
    level: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each frequency has a line, in its row of `mixes` or the first function.

    Frequencies are in cycles a sample. The second result says, where the mix has no
    line, how often noise keeps its phase as well as the first function does; elsewhere
    it is one.
    """
    block = max(1, min(len(functions) // _BLOCKS, max_lag // 4, _LONGEST_BLOCK))
    mixed, plain = demodulate(functions, mixes, frequencies, block)
    degree = mixes.shape[1]
    tests = _LineTests(mixed, plain, frequencies, block, degree, max_lag, level)

    batch_count = min(len(mixed), mixed.size // _BATCH + 1)
    batches = np.array_split(np.arange(len(mixed)), batch_count)
    results = parallel_map(tests.run, batches)
    steady = np.concatenate([result[0] for result in results])
    chances = np.concatenate([result[1] for result in results])

    rest = ~steady
    # A series of two values has no amplitude that could fade.
    if rest.any() and degree > 1:
        steady[rest] = _keeps_amplitude_briefly(
            functions, frequencies[rest], max_lag, _SHARE * level
        )
    return steady, chances


@dataclass(frozen=True)
class _LineTests:
    """The envelopes of the best mixes and of the first function, a row for a peak."""

    mixed: np.ndarray
    plain: np.ndarray
    frequencies: np.ndarray
    block: int
    degree: int
    max_lag: int
    level: float

    @property
    def span(self) -> int:
        """The samples that the envelopes cover."""
        return self.mixed.shape[1] * self.block

    def run(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`are_steady` for some rows. Each test takes those that have passed none."""
        reach = self.span / (2 * self.max_lag)  # by which the lags may misplace a line
        envelopes, shifts = centre(self.mixed[rows], reach)
        cycles = self.frequencies[rows] * self.span
        steady = self._passes_any(envelopes, cycles + shifts)

        chances = np.ones(len(rows))
        rest = ~steady
        if rest.any():
            # Under a trend or a season, the best mix follows the line through only a
            # part of the series.
            envelopes, shifts = centre(self.plain[rows[rest]], reach)
            chances[rest] = self._chance(envelopes, cycles[rest] + shifts, 1)
        return steady | (chances < self.level), chances

    def _passes_any(self, envelopes: np.ndarray, cycles: np.ndarray) -> np.ndarray:
        share = _SHARE * self.level
        steady = _rings_too_long(envelopes, self.span, share)

        rest = ~steady
        if rest.any():
            chances = self._chance(envelopes[rest], cycles[rest], self.degree)
            steady[rest] = chances < self.level

        rest = ~steady
        if rest.any():
            shortest_hop = max(2, self.max_lag / (10 * self.block))
            steady[rest] = _keeps_amplitude(envelopes[rest], shortest_hop, share)

        rest = ~steady
        if rest.any():
            lasting = filled_in(envelopes[rest])
            chances = self._chance(lasting, cycles[rest], self.degree)
            steady[rest] = chances < _GATED * self.level
        return steady

    def _chance(
        self, envelopes: np.ndarray, cycles: np.ndarray, degree: int
    ) -> np.ndarray:
        room = np.column_stack([cycles, self.span / 2 - cycles])
        return chance_of_phase(envelopes, room, degree + 1, self.span // 2, self.level)


def _rings_too_long(envelopes: np.ndarray, span: int, level: float) -> np.ndarray:
    """A machine's lines wander, but they stay narrower than any resonance."""
    width = span / (2 * np.pi * _RINGING)
    if width < 1 or 10 * width > envelopes.shape[1]:
        return np.zeros(len(envelopes), bool)
    ordinates = np.abs(np.fft.fft(envelopes)) ** 2
    inner = np.arange(-int(width / 2), int(width / 2) + 1)
    outer = np.arange(round(2 * width), round(5 * width))
    above = ordinates[:, outer].mean(axis=1)
    below = ordinates[:, -outer].mean(axis=1)
    rise = _SKIRT_RATIO * chance_ratio(2 * len(inner), 2 * len(outer), level)
    return ordinates[:, inner].mean(axis=1) > rise * np.maximum(above, below)


def _keeps_amplitude(
    envelopes: np.ndarray, shortest: float, level: float
) -> np.ndarray:
    """Whether the power in overlapping windows fades less than that of noise.

    The hop between the windows is halved up to five times, down to `shortest`.
    """
    longest = envelopes.shape[1] // (_LEAST_WINDOWS + 1)
    shorter = [longest >> octave for octave in range(1, 6)]
    hops = [longest] + [hop for hop in shorter if hop >= shortest]
    steady = np.zeros(len(envelopes), bool)
    for octave, hop in enumerate(hops):
        means = _window_means(envelopes, hop)
        fewest = _LEAST_WINDOWS + _ROUGHNESS * octave
        steady |= _fades_little(means, fewest, level / len(hops))
    return steady


def _keeps_amplitude_briefly(
    functions: Any, frequencies: np.ndarray, max_lag: int, level: float
) -> np.ndarray:
    """The same in windows so short that few hold a jump of the phase.

    A record that was cut into epochs has such jumps at the joins.
    """
    block = max_lag // (_BRIEF * _BRIEF_BLOCKS)
    if not block:
        return np.zeros(len(frequencies), bool)
    first_function = np.ones((len(frequencies), 1))
    envelopes = demodulate(functions, first_function, frequencies, block)[1]
    means = _window_means(envelopes, _BRIEF_BLOCKS)
    # So short a window also lets in other frequencies, and a line among those would
    # turn from one window to the next.
    correlations = np.vecdot(means[:, :-1], means[:, 1:]).real
    in_tune = correlations > _IN_TUNE * np.vecdot(means, means).real
    return in_tune & _fades_little(means, _LEAST_WINDOWS, level)


def _window_means(envelopes: np.ndarray, hop: int) -> np.ndarray:
    """Under triangular windows that overlap by half."""
    count = envelopes.shape[1] // hop
    halves = envelopes[:, : count * hop].reshape(len(envelopes), count, hop)
    ramp = (np.arange(hop) + 0.5) / hop
    return (halves @ ramp)[:, :-1] + (halves @ ramp[::-1])[:, 1:]


def _fades_little(means: np.ndarray, fewest: int, level: float) -> np.ndarray:
    """Whether noise with the spectrum of these windows would fade more.

    At least `fewest` of the windows count as independent.
    """
    power = np.abs(means) ** 2 + np.finfo(float).tiny
    fading = np.log(power.mean(axis=1)) - np.log(power).mean(axis=1)
    ordinates = np.abs(np.fft.fft(means)) ** 2 + np.finfo(np.float32).tiny
    independent = 2 * ordinates.sum(axis=1) ** 2 / (ordinates**2).sum(axis=1)
    independent = np.clip(independent, fewest, means.shape[1])
    lower_tail = 2 * gammaincinv((independent - 1) / 2, level)  # of chi-squared
    return fading < _FADING * lower_tail / independent
