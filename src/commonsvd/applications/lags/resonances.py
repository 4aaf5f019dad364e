"""Resonances: humps of the spectrum that noise has rung up, and that hold no line."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from commonsvd.applications.lags.humps import BANDWIDTH, HumpSize, find_humps, measure
from commonsvd.applications.lags.lines import (
    Found,
    Peak,
    even_share,
    find_lines,
    parity,
    sort_peaks,
)
from commonsvd.applications.lags.spectrum import FAINT, PowerSpectrum

_LINE_REACH = 10  # frequencies from a line, within which the window spreads it
_SKIRT = 2.5 * _LINE_REACH  # the spread from which a hump is resolved from a line on it
_APART = 1.5  # widths from a hump's middle; a nearer peak is a chance ripple on it


@dataclass(frozen=True)
class Resonance:
    """A band in which the series rings, with amplitude and phase drifting at random.

    Attributes
    ----------
    frequency : float
        The middle of its power, in Hz, or in cycles a sample if no rate was given.
    width : float
        Its half-power width, in the same unit. It is never less than the lags resolve.
    strength : float
        The share of variance, from 0 to 1, that it holds above the valleys beside it,
        in the function of the series that suits it.
    parity : str
        Of that function: "odd" if the value itself rings, "even" if its amplitude does.
    """

    frequency: float
    width: float
    strength: float
    parity: str

    def overlaps(self, other: "Resonance") -> bool:
        return abs(self.frequency - other.frequency) < max(self.width, other.width)


class _RingingBand(NamedTuple):
    """In steps of the spectrum."""

    middle: float
    width: float
    strength: float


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
        if not others:
            continue
        nearest = min(others, key=lambda other: abs(other.frequency - one.frequency))
        frequency = (one.frequency + nearest.frequency) / 2 * step
        width = (one.width + nearest.width) / 2 * step
        strength = min((one.strength * nearest.strength) ** 0.5, 1.0)
        shared.append(replace(one, frequency=frequency, width=width, strength=strength))
    return sorted(shared, key=lambda one: (-one.strength, one.frequency))


def _resonances(spectrum: PowerSpectrum, found: Found, level: float) -> list[Resonance]:
    """With frequencies and widths in steps of the spectrum."""
    power = _without_lines(spectrum.power, list(found.lines))
    described = []
    for middle, width, strength in _bands(spectrum, power, found, level):
        band = slice(max(0, round(middle - width / 2)), round(middle + width / 2) + 1)
        function = np.linalg.eigh(spectrum.matrices[band].sum(axis=0))[1][:, -1]
        kind = parity(float(even_share(function)))
        resonance = Resonance(float(middle), float(width), float(strength), kind)
        described.append((resonance, power[band].mean(), function[0] ** 2 > 0.5))

    # The higher polynomials repeat the value's lines and resonances at sums of their
    # frequencies, but never as high.
    heights = [height for _, height, in_value in described if in_value]
    line_heights = spectrum.value_power[list(found.lines)]
    highest = line_heights.max(initial=max(heights, default=0))
    kept = []
    for resonance, height, in_value in described:
        least = FAINT * highest if in_value else highest
        if height >= least:
            kept.append(resonance)
    return kept


def _bands(
    spectrum: PowerSpectrum, power: np.ndarray, found: Found, level: float
) -> list[_RingingBand]:
    """Each hump, and each unsteady peak that stands apart from the humps."""
    least = FAINT * spectrum.power[list(found.lines)].max(initial=0)
    least = max(spectrum.least, least)
    bands: list[_RingingBand] = []

    # The value's own spectrum comes first: the higher polynomials would fill its
    # valleys, and so cut its humps short.
    value_power = _without_lines(spectrum.value_power, list(found.lines))
    for searched in (value_power, power):
        for hump in find_humps(searched, spectrum.freedom, least, level / 2):
            if searched is power and any(hump.holds(band.middle) for band in bands):
                continue
            size = measure(searched, hump)
            if not _may_be_a_line(size, found):
                strength = size.area / spectrum.line_area
                bands.append(_RingingBand(size.middle, size.width, strength))

    for index, (position, strength) in found.unsteady.items():
        apart = all(abs(position - band.middle) > _APART * band.width for band in bands)
        if apart and spectrum.is_narrow(index):
            bands.append(_RingingBand(position, BANDWIDTH, strength))
    return bands


def _may_be_a_line(size: HumpSize, found: Found) -> bool:
    """Whether a hump is narrow like a line and was not tested, or is a line's skirt."""
    to_unsteady = np.abs(np.array(list(found.unsteady), int) - size.middle)
    if size.spread <= BANDWIDTH and not (to_unsteady < size.width).any():
        return True
    to_lines = np.abs(np.array(list(found.lines), int) - size.middle)
    near_a_line = (to_lines <= _LINE_REACH + size.spread / 2).any()
    return bool(size.spread <= _SKIRT and near_a_line)


def _without_lines(power: np.ndarray, lines: list[int]) -> np.ndarray:
    """The power, interpolated across each line."""
    if not lines:
        return power
    kept = np.ones(len(power), bool)
    for index in lines:
        kept[max(1, index - _LINE_REACH) : index + _LINE_REACH + 1] = False
    return np.interp(np.arange(len(power)), np.flatnonzero(kept), power[kept])
