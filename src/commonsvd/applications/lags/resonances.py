"""Resonances: humps of the spectrum that noise has rung up, and that hold no steady oscillation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from commonsvd.applications.lags.lines import (
    Found,
    Peak,
    even_share,
    find_lines,
    parity,
    sort_peaks,
)
from commonsvd.applications.lags.spectrum import (
    FAINT,
    LEAST_RISE,
    POINTS,
    PowerSpectrum,
    chance_ratio,
)

_BANDWIDTH = (
    1.85 * POINTS
)  # frequencies that Parzen's window averages, and nearly a line's half-power width
_LINE_REACH = 10  # frequencies from a line, within which the window spreads it
_SKIRT = (
    2.5 * _LINE_REACH
)  # the spread from which a hump beneath a line is resolved from it
_APART = 1.5  # widths from a hump's middle; a nearer peak is a chance ripple on it
_SHORT = 500  # frequencies; among more, the humps that need the least smoothing are found as peaks anyway
_GROWTH = 3  # from one smoothing to the next; odd, so that each has a middle


@dataclass(frozen=True)
class Resonance:
    """A band in which the series rings, with an amplitude and a phase that drift at random.

    Attributes:
        frequency: The middle of its power, in Hz, or in cycles a sample if no rate was given.
        width: Its half-power width, in the same unit. It is never less than the lags resolve.
        strength: The share of variance, from 0 to 1, that it holds above the valleys beside it, in the function of
            the series that suits it.
        parity: Of that function: "odd" if the value itself rings, "even" if its amplitude does.
    """

    frequency: float
    width: float
    strength: float
    parity: str

    def overlaps(self, other: "Resonance") -> bool:
        return abs(self.frequency - other.frequency) < max(self.width, other.width)


def lines_and_resonances(
    spectra: list[PowerSpectrum], rate: float, level: float
) -> tuple[list[Peak], list[Resonance]]:
    """Those of one series, or those that two share, strongest first."""
    found = [sort_peaks(spectrum, level) for spectrum in spectra]
    return find_lines(spectra, found, rate), _shared(spectra, found, rate, level)


def _shared(
    spectra: list[PowerSpectrum], found: list[Found], sample_rate: float, level: float
) -> list[Resonance]:
    """The resonances of one series, or those that two share, strongest first."""
    own = [
        _resonances(spectrum, peaks, level)
        for spectrum, peaks in zip(spectra, found, strict=True)
    ]
    step = sample_rate / (2 * (len(spectra[0].power) - 1))
    shared = []
    for one in own[0]:
        others = [other for other in own[-1] if one.overlaps(other)]
        if others:
            other = min(others, key=lambda other: abs(other.frequency - one.frequency))
            frequency, width = (
                (one.frequency + other.frequency) / 2,
                (one.width + other.width) / 2,
            )
            strength = min((one.strength * other.strength) ** 0.5, 1.0)
            shared.append(
                replace(
                    one,
                    frequency=frequency * step,
                    width=width * step,
                    strength=strength,
                )
            )
    return sorted(shared, key=lambda one: (-one.strength, one.frequency))


def _resonances(spectrum: PowerSpectrum, found: Found, level: float) -> list[Resonance]:
    """With frequencies and widths in steps of the spectrum."""
    power = _without_lines(spectrum.power, list(found.lines))
    described = []
    for middle, width, strength in _bands(spectrum, power, found, level):
        band = slice(max(0, round(middle - width / 2)), round(middle + width / 2) + 1)
        function = np.linalg.eigh(spectrum.matrices[band].sum(axis=0))[1][:, -1]
        resonance = Resonance(
            float(middle),
            float(width),
            float(strength),
            parity(float(even_share(function))),
        )
        described.append((resonance, power[band].mean(), function[0] ** 2 > 0.5))
    # The higher polynomials repeat the value's lines and resonances at sums of their frequencies, but never as high.
    highest = max((height for _, height, in_value in described if in_value), default=0)
    highest = spectrum.value_power[list(found.lines)].max(initial=highest)
    return [
        one
        for one, height, in_value in described
        if height >= (FAINT if in_value else 1) * highest
    ]


def _bands(
    spectrum: PowerSpectrum, power: np.ndarray, found: Found, level: float
) -> list[tuple[float, float, float]]:
    """The middle, width and strength of each hump, and of each unsteady peak that stands apart from them."""
    lines, unsteady = (
        np.array(list(found.lines), int),
        np.array(list(found.unsteady), int),
    )
    least = max(spectrum.least, FAINT * spectrum.power[lines].max(initial=0))
    bands: list[tuple[float, float, float]] = []
    # The value's own spectrum comes first: the higher polynomials would fill its valleys, and so cut its humps short.
    value = _without_lines(spectrum.value_power, list(found.lines))
    humps = [
        (one, hump)
        for one in (value, power)
        for hump in _humps(one, spectrum.freedom, least, level / 2)
    ]
    for one, hump in humps:
        if one is power and any(hump[0] <= middle < hump[1] for middle, _, _ in bands):
            continue
        middle, spread, width, area = _measure(one, *hump)
        untested_line = (
            spread <= _BANDWIDTH and not (np.abs(unsteady - middle) < width).any()
        )
        skirt_of_line = (
            spread <= _SKIRT
            and (np.abs(lines - middle) <= _LINE_REACH + spread / 2).any()
        )
        if not (untested_line or skirt_of_line):
            bands.append((middle, width, area / spectrum.line_area))
    for index, (position, strength) in found.unsteady.items():
        if all(
            abs(position - middle) > _APART * width for middle, width, _ in bands
        ) and spectrum.is_narrow(index):
            bands.append((position, _BANDWIDTH, strength))
    return bands


def _without_lines(power: np.ndarray, lines: list[int]) -> np.ndarray:
    kept = np.ones(len(power), bool)
    for index in lines:
        kept[max(1, index - _LINE_REACH) : index + _LINE_REACH + 1] = False
    return (
        np.interp(np.arange(len(power)), np.flatnonzero(kept), power[kept])
        if lines
        else power
    )


def _humps(
    power: np.ndarray, freedom: float, least: float, level: float
) -> list[tuple[int, int, float]]:
    """Where each hump starts and stops in the mirrored spectrum, and its base, under the most smoothing it bears."""
    humps: dict[int, tuple[int, int, float]] = {}
    for top, start, stop, base in _prominent(power, freedom, least, level):
        within = [other for other in humps if start <= other < stop]
        covered = any(first <= top < last for first, last, _ in humps.values())
        if len(within) == 1 or not (within or covered):
            humps[within[0] if within else top] = start, stop, base
    return list(humps.values())


def _prominent(
    power: np.ndarray, freedom: float, least: float, level: float
) -> Iterator[tuple[int, int, int, float]]:
    """Tops that stand above the valleys on both sides by more than chance allows, under ever more smoothing."""
    last = len(power) - 1
    size = _GROWTH if last <= _SHORT else _GROWTH**2
    contrast = power.max() / power.min()
    while 4 * size <= last and contrast > LEAST_RISE:
        # Means over runs of frequencies, of which the last is centred on half the sample rate.
        first = (last + size // 2 + 1) % size
        means = (
            np.concatenate([power[first:], power[-2 : -2 - size // 2 : -1]])
            .reshape(-1, size)
            .mean(axis=1)
        )
        smoothed = freedom * max(1, size / _BANDWIDTH)
        pairs = (last / max(size, _BANDWIDTH)) ** 2
        rise = max(LEAST_RISE, chance_ratio(smoothed, smoothed, level / max(pairs, 1)))
        contrast = means.max() / means.min()  # which more smoothing only lowers
        for top, left, right, base in (
            _tops(means, rise, least) if contrast > rise else ()
        ):
            middle = first + size // 2
            yield (
                middle + top * size,
                middle + left * size,
                middle + right * size + 1,
                base,
            )
        size *= _GROWTH


def _tops(
    means: np.ndarray, rise: float, least: float
) -> Iterator[tuple[int, int, int, float]]:
    """Each top's index, those of the valleys that bound it, and the higher valley's level. Highest first."""
    tall = (means > rise * np.minimum.accumulate(means)) & (means > least)
    if not tall.any():
        return
    last = len(means) - 1
    mirrored = np.concatenate([means, means[-2::-1]])
    tall[1:] &= (means[1:] > means[:-1]) & (means[1:] >= mirrored[2 : last + 2])
    tops = []
    for top in np.flatnonzero(tall).tolist():
        sides = []
        for outward in (mirrored[top::-1], mirrored[top:]):
            sides.append(outward[: np.argmax(outward > means[top]) or None].min())
            if sides[-1] * rise > means[top]:
                break
        else:
            tops.append(top)
    # Neighbours part at the lowest point between them.
    ends = [0, *tops, last]
    for before, top, after in zip(ends, tops, ends[2:], strict=False):
        left = before + int(means[before:top].argmin())
        right = top + int(means[top : after + 1].argmin())
        if after == last and means[right] * rise > means[top]:
            right = 2 * last - left  # the hump joins its own mirror image
        yield top, left, right, float(max(mirrored[left], mirrored[right]))


def _measure(
    power: np.ndarray, start: int, stop: int, base: float
) -> tuple[float, float, float, float]:
    """A hump's middle, the spread between the quartiles of its power, its half-power width and its area."""
    last = len(power) - 1
    indices = np.arange(start, stop)
    excess = np.maximum(power[last - np.abs(last - indices)] - base, 0)
    sums = np.cumsum(excess)
    lower, middle, upper = np.interp(
        np.array([0.25, 0.5, 0.75]) * sums[-1], sums - excess / 2, indices
    )
    run = max(
        1, round((upper - lower) / 2)
    )  # smooths the noise, and hardly lowers the top
    smoothed = sums[run:] - sums[:-run]
    width = max(
        float(np.count_nonzero(smoothed > smoothed.max() / 2)),
        upper - lower,
        _BANDWIDTH,
    )
    mirrored = stop > last + 1
    return (
        last if mirrored else middle,
        upper - lower,
        width,
        sums[-1] / (2 if mirrored else 1),
    )
