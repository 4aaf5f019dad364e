"""Whether a peak of the spectrum is a line. A resonance is noise, so it forgets both its phase and its amplitude.

The lags resolve too little to tell, so the tests go back to the whole series.
"""

from typing import Any

import numpy as np
from scipy.special import gammaincinv

from commonsvd.applications.lags.coherence import chance_of_phase
from commonsvd.applications.lags.envelopes import centre, demodulate, filled_in
from commonsvd.applications.lags.spectrum import chance_ratio
from commonsvd.engine.threads import parallel_map

_BLOCKS = 256  # at least, so that summing over a block hardly dims the neighbouring frequencies
_LONGEST_BLOCK = 512  # samples; likewise, for the skirt of the narrowest resonance
_BATCH = 1 << 15  # values of envelopes that one thread takes at a time
_RINGING = (
    5000  # samples in which a resonance must fade by 1/e: a pole of radius 0.9998
)
_SKIRT_RATIO = 10.5  # a resonance's power within half a half-width, over that from two to five half-widths away
_LEAST_WINDOWS = 7  # with fewer, noise is too often level by chance
_ROUGHNESS = 3  # independent windows that a resonance's skirt adds, at least, each time that they are halved
_FADING = (
    0.6 * np.euler_gamma
)  # log mean − mean log of the power of Gaussian noise, less what ranks take from it
_SHARE = 0.05  # of the level, for each of the tests that serve wandering lines
_GATED = 0.001  # of the level: choosing when a line is on gains odds in noise, and this outweighs them in simulation
_BRIEF = 32  # hops of the shortest windows in the span of the lags
_BRIEF_BLOCKS = 3  # in each such hop, to shape the window
_IN_TUNE = (
    0.8  # the least correlation of neighbouring windows; it is 0.25 in white noise
)


def are_steady(
    functions: Any,
    mixes: np.ndarray,
    frequencies: np.ndarray,
    max_lag: int,
    level: float,
) -> tuple[np.ndarray, np.ndarray]:
    """For each frequency (in cycles a sample), whether its row of `mixes`, or the first function, has a line there.

    Also, where the mix has none, how often noise keeps its phase as well as the first function does; elsewhere one.
    """
    block = max(1, min(len(functions) // _BLOCKS, max_lag // 4, _LONGEST_BLOCK))
    mixed, plain = demodulate(functions, mixes, frequencies, block)
    span = mixed.shape[1] * block
    reach = span / (2 * max_lag)  # how far the lags may have misplaced a line

    def phase_test(
        envelopes: np.ndarray, cycles: np.ndarray, degree: int
    ) -> np.ndarray:
        room = np.column_stack([cycles, span / 2 - cycles])
        return chance_of_phase(envelopes, room, degree + 1, span // 2, level)

    def test(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        envelopes, shifts = centre(mixed[rows], reach)
        cycles = frequencies[rows] * span
        steady = _rings_too_long(envelopes, span, _SHARE * level)
        if (rest := ~steady).any():
            steady[rest] = (
                phase_test(envelopes[rest], (cycles + shifts)[rest], mixes.shape[1])
                < level
            )
        if (rest := ~steady).any():
            steady[rest] = _keeps_amplitude(
                envelopes[rest], max(2, max_lag / (10 * block)), _SHARE * level
            )
        if (rest := ~steady).any():
            lasting = filled_in(envelopes[rest])
            steady[rest] = (
                phase_test(lasting, (cycles + shifts)[rest], mixes.shape[1])
                < _GATED * level
            )
        chances = np.ones(len(rows))
        if (rest := ~steady).any():
            # Under a trend or a season, the best mix follows the line through only a part of the series.
            envelopes, shifts = centre(plain[rows[rest]], reach)
            chances[rest] = phase_test(envelopes, cycles[rest] + shifts, 1)
        return steady | (chances < level), chances

    batches = np.array_split(
        np.arange(len(mixed)), min(len(mixed), mixed.size // _BATCH + 1)
    )
    steady, chances = map(
        np.concatenate, zip(*parallel_map(test, batches), strict=True)
    )
    if (rest := ~steady).any() and mixes.shape[
        1
    ] > 1:  # a series of two values has no amplitude that could fade
        steady[rest] = _keeps_amplitude_briefly(
            functions, frequencies[rest], max_lag, _SHARE * level
        )
    return steady, chances


def _rings_too_long(envelopes: np.ndarray, span: int, level: float) -> np.ndarray:
    """Over a long series a machine's lines wander, but they stay narrower than any resonance."""
    width = span / (2 * np.pi * _RINGING)
    if width < 1 or 10 * width > envelopes.shape[1]:
        return np.zeros(len(envelopes), bool)
    ordinates = np.abs(np.fft.fft(envelopes)) ** 2
    inner = np.arange(-int(width / 2), int(width / 2) + 1)
    outer = np.arange(round(2 * width), round(5 * width))
    skirt = np.maximum(
        ordinates[:, outer].mean(axis=1), ordinates[:, -outer].mean(axis=1)
    )
    rise = _SKIRT_RATIO * chance_ratio(2 * len(inner), 2 * len(outer), level)
    return ordinates[:, inner].mean(axis=1) > rise * skirt


def _keeps_amplitude(
    envelopes: np.ndarray, shortest: float, level: float
) -> np.ndarray:
    """Whether the power in overlapping windows fades less than that of noise, for hops down to `shortest`."""
    steady = np.zeros(len(envelopes), bool)
    longest = envelopes.shape[1] // (_LEAST_WINDOWS + 1)
    hops = [longest] + [longest >> k for k in range(1, 6) if longest >> k >= shortest]
    for octave, hop in enumerate(hops):
        means = _window_means(envelopes, hop)
        steady |= _fades_little(
            means, _LEAST_WINDOWS + _ROUGHNESS * octave, level / len(hops)
        )
    return steady


def _keeps_amplitude_briefly(
    functions: Any, frequencies: np.ndarray, max_lag: int, level: float
) -> np.ndarray:
    """The same in windows so short that few hold a jump of the phase, as at the joins of a record cut into epochs."""
    block = max_lag // (_BRIEF * _BRIEF_BLOCKS)
    if not block:
        return np.zeros(len(frequencies), bool)
    envelopes = demodulate(
        functions, np.ones((len(frequencies), 1)), frequencies, block
    )[1]
    means = _window_means(envelopes, _BRIEF_BLOCKS)
    # So short a window also lets in other frequencies, and a line among those would turn from one to the next.
    in_tune = (
        np.vecdot(means[:, :-1], means[:, 1:]).real
        > _IN_TUNE * np.vecdot(means, means).real
    )
    return in_tune & _fades_little(means, _LEAST_WINDOWS, level)


def _window_means(envelopes: np.ndarray, hop: int) -> np.ndarray:
    """Under triangular windows that overlap by half."""
    count = envelopes.shape[1] // hop
    halves = envelopes[:, : count * hop].reshape(len(envelopes), count, hop)
    ramp = (np.arange(hop) + 0.5) / hop
    return (halves @ ramp)[:, :-1] + (halves @ ramp[::-1])[:, 1:]


def _fades_little(means: np.ndarray, fewest: int, level: float) -> np.ndarray:
    """Whether noise with the spectrum of these windows, and at least `fewest` independent ones, would fade more."""
    power = np.abs(means) ** 2 + np.finfo(float).tiny
    fading = np.log(power.mean(axis=1)) - np.log(power).mean(axis=1)
    ordinates = np.abs(np.fft.fft(means)) ** 2 + np.finfo(np.float32).tiny
    independent = 2 * ordinates.sum(axis=1) ** 2 / (ordinates**2).sum(axis=1)
    independent = np.clip(independent, fewest, means.shape[1])
    least = 2 * gammaincinv(
        (independent - 1) / 2, level
    )  # the lower tail of chi-squared
    return fading < _FADING * least / independent
