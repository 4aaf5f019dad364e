"""Whether an oscillation keeps its phase through the whole series.

If it does, it fills one ordinate of the periodogram, where a resonance also raises the neighbours. So two accounts of
the ordinates around a peak are compared by Whittle's likelihood: noise of some smooth shape, with a line and without.
Frequencies here are in cycles over the whole series, which is the step between ordinates.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from commonsvd.applications.lags.spectrum import chance_ratio

_REACH = 20  # ordinates on either side of a peak
_OFFSETS = np.arange(-_REACH, _REACH + 1)
_NEAR = 2  # ordinates from a peak; another line may stand further out
_OUTLIER = 8  # times the median of seven: about one ordinate of noise in 100 is higher
_ROUNDING = (
    1e-12  # of the peak's ordinate: the envelopes are summed in single precision
)
_RESONANCES = (
    0.4,
    0.8,
    1.6,
    3,
    6,
    12,
)  # half-widths; a narrower one rings for most of the series
_BANDS = (1.6, 2.5, 4, 6, 9, 13)  # half-widths of band-passed noise
_SKIRT = 200  # least height × half-width²: a hump that shows less of its skirt is a weak line to any test
_SLOPES = (-0.1, -0.05, 0.05, 0.1)  # of the logarithm, for the flank of a broad hump
_SEARCH = 4.5  # the logarithm of the odds that choosing the peak's frequency gains in noise, by simulation
_SEARCH_AT_THE_END = (
    1.5  # likewise at half the sample rate, where there is no frequency to choose
)
_ONE_SIDED = 8  # in-phase over quadrature power, above which the noise is taken to have one phase only


@cache
def _shapes() -> tuple[np.ndarray, np.ndarray]:
    """Spectra of noise as columns, and the logarithms of their prior weights. All humps weigh as much as flat noise."""
    humps = []
    heights = 2.0 ** np.arange(1, 15)
    for steepness, widths in ((2, _RESONANCES), (8, _BANDS)):
        for width in widths:
            distances = _OFFSETS / width - np.linspace(-1, 1, 5)[:, None]
            tall = heights[heights * width**2 >= _SKIRT, None, None]
            humps.append(
                (1 + tall / (1 + distances**steepness)).reshape(-1, len(_OFFSETS))
            )
    stacked = np.vstack(humps)
    shapes = np.vstack(
        [np.ones(len(_OFFSETS)), np.exp(np.outer(_SLOPES, _OFFSETS)), stacked]
    )
    weights = np.concatenate(
        [
            [1],
            np.full(len(_SLOPES), 0.5 / len(_SLOPES)),
            np.full(len(stacked), 1 / len(stacked)),
        ]
    )
    return shapes.T, np.log(weights)


def chance_of_phase(
    envelopes: np.ndarray, room: np.ndarray, freedom: int, searched: int, level: float
) -> np.ndarray:
    """For each centred envelope, about how often noise keeps its phase as well.

    `room` has the distances of each to zero and to half the sample rate. The peak was chosen among `searched`
    frequencies, and would have `freedom` degrees of freedom in noise. Unless it passes the noise around it
    at `level`, the chance is one.
    """
    transform = np.fft.fft(envelopes).take(_OFFSETS, axis=1, mode="wrap")
    transform /= np.abs(transform[:, [_REACH]]) + np.finfo(float).tiny
    in_phase = np.abs(transform + transform[:, ::-1].conj()) ** 2 / 2
    quadrature = np.abs(transform - transform[:, ::-1].conj()) ** 2 / 2
    weights = np.clip(
        np.minimum(room[:, :1] + _OFFSETS, room[:, 1:] - _OFFSETS) + 0.5, 0, 1
    )

    # At half the rate of the samples, or of values that are held, the envelope is real: each ordinate comes twice.
    at_the_end = room[:, 1] < 0.5
    one_sided = at_the_end | (_median(in_phase) > _ONE_SIDED * _median(quadrature))
    paired = np.minimum(weights, weights[:, ::-1]) / 2
    weights[one_sided] = np.maximum(weights, weights[:, ::-1])[one_sided] / 2
    weights[:, _REACH] = np.where(one_sided, 0.5, 1)
    odds, noise = _odds_of_a_line(np.abs(transform) ** 2, weights)
    rise = (
        chance_ratio(freedom, 2 * weights.sum(axis=1), level / searched)
        * freedom
        / 2
        / weights[:, _REACH]
    )
    search = np.where(at_the_end, _SEARCH_AT_THE_END, _SEARCH)
    odds = np.where(noise * rise < 1, odds - search, 0)

    # A line that swells and fades has a skirt as well, but only in phase with itself. Noise has it in both parts.
    rest = (
        (odds < -np.log(level))
        & (_median(in_phase) * rise < 1)
        & (room.min(axis=1) > 2 * _NEAR)
    )
    if rest.any():
        paired[:, _REACH] = 1
        other_odds, noise = _odds_of_a_line(quadrature[rest], paired[rest])
        odds[rest] = np.maximum(
            odds[rest], np.where(noise * rise[rest] < 1, other_odds - _SEARCH, 0)
        )
    return np.exp(-np.clip(odds, 0, 700))  # beyond which it would underflow


def _median(ordinates: np.ndarray) -> np.ndarray:
    """Along the last axis, whose length is odd."""
    return np.sort(ordinates)[..., ordinates.shape[-1] // 2]


def _odds_of_a_line(
    ordinates: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The logarithm of the odds for a line of height one in the middle, and the height of the noise beneath it."""
    ordinates = np.maximum(ordinates, _ROUNDING)
    ordinates[:, _REACH] = 1
    around = sliding_window_view(
        np.pad(ordinates, ((0, 0), (3, 3)), "reflect"), 7, axis=1
    )
    ordinates = np.where(
        np.abs(_OFFSETS) > _NEAR,
        np.minimum(ordinates, _OUTLIER * _median(around)),
        ordinates,
    )
    noise_only, _ = _evidence(ordinates, weights)
    beside_line, noise = _evidence(ordinates, weights * (_OFFSETS != 0))
    return beside_line - weights[:, _REACH] - noise_only, noise


def _evidence(
    ordinates: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The logarithm of the likelihood, averaged over the shapes, and the likeliest one's height in the middle."""
    shapes, prior = _shapes()
    total = weights.sum(axis=1, keepdims=True)
    scales = (weights * ordinates / total) @ (1 / shapes)
    fits = prior - total * (np.log(scales) + 1) - weights @ np.log(shapes)
    rows, best = np.arange(len(fits)), fits.argmax(axis=1)
    ratios = np.exp(
        np.maximum(fits - fits[rows, best, None], -50)
    )  # smaller ones would only underflow
    return fits[rows, best] + np.log(ratios.sum(axis=1)), scales[rows, best] * shapes[
        _REACH, best
    ]
