"""Whether an oscillation keeps its phase through the whole series.

If it does, it fills one ordinate of the periodogram, where a resonance also raises the
neighbours. So two accounts of the ordinates around a peak are compared by Whittle's
likelihood: noise of some smooth shape, with a line and without. Frequencies here are in
cycles over the whole series, which is the step between ordinates.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from commonsvd.applications.lags.spectrum import chance_ratio

_REACH = 20  # ordinates on either side of a peak
_OFFSETS = np.arange(-_REACH, _REACH + 1)
_NEAR = 2  # ordinates from a peak; another line may stand further out
_OUTLIER = 8  # times the median of seven: about one ordinate of noise in 100 is higher
_ROUNDING = 1e-12  # of the peak's ordinate: envelopes are summed in single precision

# Half-widths of resonances. A narrower one rings for most of the series.
_RESONANCES = (0.4, 0.8, 1.6, 3, 6, 12)
_BANDS = (1.6, 2.5, 4, 6, 9, 13)  # half-widths of band-passed noise
_SLOPES = (-0.1, -0.05, 0.05, 0.1)  # of the logarithm, for the flank of a broad hump

# Least height × half-width². A hump that shows less of its skirt is a weak line to any
# test.
_SKIRT = 200

# The logarithm of the odds that choosing the peak's frequency gains in noise, by
# simulation; and at half the sample rate, where there is no frequency to choose.
_SEARCH = 4.5
_SEARCH_AT_THE_END = 1.5

_ONE_SIDED = 8  # in-phase over quadrature power, from which noise has one phase only
_MOST_LOG_ODDS = 700  # the exponential of more would underflow
_LEAST_LOG_RATIO = -50  # a shape that fits worse adds nothing but underflow


@cache
def _shapes() -> tuple[np.ndarray, np.ndarray]:
    """Spectra of noise as columns, and the logarithms of their prior weights.

    All humps together weigh as much as flat noise.
    """
    humps = np.vstack([*_humps(2, _RESONANCES), *_humps(8, _BANDS)])
    slopes = np.exp(np.outer(_SLOPES, _OFFSETS))
    shapes = np.vstack([np.ones(len(_OFFSETS)), slopes, humps])
    slope_weights = np.full(len(slopes), 0.5 / len(slopes))
    hump_weights = np.full(len(humps), 1 / len(humps))
    return shapes.T, np.log(np.concatenate([[1], slope_weights, hump_weights]))


def _humps(steepness: int, widths: tuple[float, ...]) -> list[np.ndarray]:
    """For each width, rows with a hump of each height, at five places near the peak."""
    heights = 2.0 ** np.arange(1, 15)
    humps = []
    for width in widths:
        distances = _OFFSETS / width - np.linspace(-1, 1, 5)[:, None]
        tall = heights[heights * width**2 >= _SKIRT, None, None]
        shapes = 1 + tall / (1 + distances**steepness)
        humps.append(shapes.reshape(-1, len(_OFFSETS)))
    return humps


def chance_of_phase(
    envelopes: np.ndarray, room: np.ndarray, freedom: int, searched: int, level: float
) -> np.ndarray:
    """For each centred envelope, about how often noise keeps its phase as well.

    `room` has the distances of each to zero and to half the sample rate. The peak was
    chosen among `searched` frequencies, and would have `freedom` degrees of freedom in
    noise. Unless it passes the noise around it at `level`, the chance is one.
    """
    transform = np.fft.fft(envelopes).take(_OFFSETS, axis=1, mode="wrap")
    transform /= np.abs(transform[:, [_REACH]]) + np.finfo(float).tiny
    mirrored = transform[:, ::-1].conj()
    in_phase = np.abs(transform + mirrored) ** 2 / 2
    quadrature = np.abs(transform - mirrored) ** 2 / 2

    # Ordinates beyond either end of the spectrum have no weight.
    to_an_end = np.minimum(room[:, :1] + _OFFSETS, room[:, 1:] - _OFFSETS)
    weights = np.clip(to_an_end + 0.5, 0, 1)
    paired = np.minimum(weights, weights[:, ::-1]) / 2

    # At half the rate of the samples, or of values that are held, the envelope is real:
    # each ordinate comes twice.
    at_the_end = room[:, 1] < 0.5
    one_sided = at_the_end | (_median(in_phase) > _ONE_SIDED * _median(quadrature))
    weights[one_sided] = np.maximum(weights, weights[:, ::-1])[one_sided] / 2
    weights[:, _REACH] = np.where(one_sided, 0.5, 1)

    odds, noise = _odds_of_a_line(np.abs(transform) ** 2, weights)
    ratio = chance_ratio(freedom, 2 * weights.sum(axis=1), level / searched)
    rise = ratio * freedom / 2 / weights[:, _REACH]
    search = np.where(at_the_end, _SEARCH_AT_THE_END, _SEARCH)
    odds = np.where(noise * rise < 1, odds - search, 0)

    # A line that swells and fades has a skirt as well, but only in phase with itself.
    # Noise has it in both parts.
    undecided = odds < -np.log(level)
    stands_out = _median(in_phase) * rise < 1
    rest = undecided & stands_out & (room.min(axis=1) > 2 * _NEAR)
    if rest.any():
        paired[:, _REACH] = 1
        other_odds, noise = _odds_of_a_line(quadrature[rest], paired[rest])
        other_odds = np.where(noise * rise[rest] < 1, other_odds - _SEARCH, 0)
        odds[rest] = np.maximum(odds[rest], other_odds)
    return np.exp(-np.clip(odds, 0, _MOST_LOG_ODDS))


def _median(ordinates: np.ndarray) -> np.ndarray:
    """Along the last axis, whose length is odd."""
    return np.sort(ordinates)[..., ordinates.shape[-1] // 2]


def _odds_of_a_line(
    ordinates: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log-odds for a line of height one in the middle, and the noise beneath it."""
    ordinates = np.maximum(ordinates, _ROUNDING)
    ordinates[:, _REACH] = 1

    # Other lines further out are cut down to the noise around them.
    padded = np.pad(ordinates, ((0, 0), (3, 3)), "reflect")
    around = _median(sliding_window_view(padded, 7, axis=1))
    cut = np.minimum(ordinates, _OUTLIER * around)
    ordinates = np.where(np.abs(_OFFSETS) > _NEAR, cut, ordinates)

    noise_only, _ = _evidence(ordinates, weights)
    beside_line, noise = _evidence(ordinates, weights * (_OFFSETS != 0))
    return beside_line - weights[:, _REACH] - noise_only, noise


def _evidence(
    ordinates: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log-likelihood averaged over the shapes, and the likeliest one's middle."""
    shapes, prior = _shapes()
    total = weights.sum(axis=1, keepdims=True)
    scales = (weights * ordinates / total) @ (1 / shapes)
    fits = prior - total * (np.log(scales) + 1) - weights @ np.log(shapes)
    rows = np.arange(len(fits))
    best = fits.argmax(axis=1)
    ratios = np.exp(np.maximum(fits - fits[rows, best, None], _LEAST_LOG_RATIO))
    evidence = fits[rows, best] + np.log(ratios.sum(axis=1))
    return evidence, scales[rows, best] * shapes[_REACH, best]
