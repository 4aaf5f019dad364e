"""Spectral lines: frequencies at which some function of the series oscillates steadily."""

from dataclasses import dataclass, replace

import numpy as np

from commonsvd.applications.lags.spectrum import POINTS, PowerSpectrum
from commonsvd.applications.lags.steadiness import are_steady

_IN_TUNE = (
    0.5  # steps of the spectrum between a harmonic and its multiple of the fundamental
)
_LOW_HARMONICS = 4  # the highest multiple that may vouch for its fundamental
_NEARLY = 0.1  # the chance in noise above which a peak lends no support to another
_PAIRS = (
    5  # pairs in tune that the comb of an echo offers, among which the level is shared
)


@dataclass(frozen=True)
class Peak:
    """A spectral line.

    Attributes:
        frequency: In Hz, or in cycles a sample if no rate was given.
        strength: The share of variance, from 0 to 1, that the line holds in the function of the series that suits it.
        parity: Of that function: "odd" if the value itself oscillates, "even" if its amplitude does.
    """

    frequency: float
    strength: float
    parity: str


@dataclass(frozen=True)
class Found:
    """The peaks of one spectrum, each as index to (position between indices, strength)."""

    lines: dict[int, tuple[float, float]]
    unsteady: dict[int, tuple[float, float]]
    even_shares: dict[int, float]


def even_share(vectors: np.ndarray) -> np.ndarray:
    """The share of each unit column that lies in the polynomials of even degree."""
    return np.sum(vectors[1::2] ** 2, axis=0)


def parity(share: float) -> str:
    return "even" if share > 0.5 else "odd"


def sort_peaks(spectrum: PowerSpectrum, level: float) -> Found:
    """Tell the lines from the peaks that a resonance could have made."""
    peaks = spectrum.peaks(level)
    if not peaks:
        return Found({}, {}, {})
    mixes = spectrum.mixes(list(peaks))
    positions = np.array([position for position, _ in peaks.values()])
    frequencies = positions / (2 * (len(spectrum.power) - 1))
    steady, chances = are_steady(
        spectrum.functions, mixes, frequencies, spectrum.max_lag, level
    )
    steady |= _vouched_for(
        positions, np.where(steady, np.minimum(chances, level), chances), level
    )
    in_value = mixes[:, 0] ** 2 > 0.5
    for row in np.flatnonzero(steady & ~in_value).tolist():
        steady[row] = not _doubles_a_resonance(
            spectrum, positions[row], positions[steady]
        )

    # A harmonic wanders further than its fundamental and is weaker, so it may be unable to prove itself.
    multiples, errors = _tuning(positions, positions[steady])
    harmonics = np.flatnonzero(((multiples > 1) & (errors < _IN_TUNE)).any(axis=1))
    lines, unsteady = {}, {}
    for row, index in enumerate(peaks):
        if steady[row] or (row in harmonics and spectrum.is_narrow(index)):
            lines[index] = peaks[index]
        else:
            unsteady[index] = peaks[index]
    return Found(
        lines, unsteady, dict(zip(peaks, even_share(mixes.T).tolist(), strict=True))
    )


def _tuning(
    positions: np.ndarray, fundamentals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each position (rows) and fundamental (columns), the nearest multiple and the distance from it."""
    multiples = np.rint(positions[:, None] / fundamentals)
    return multiples, np.abs(positions[:, None] - multiples * fundamentals)


def _vouched_for(
    positions: np.ndarray, chances: np.ndarray, level: float
) -> np.ndarray:
    """The fundamentals that pass together with one of their harmonics, as a daily cycle does under changing weather."""
    multiples, errors = _tuning(positions, positions)
    in_tune = (
        (multiples > 1)
        & (multiples <= _LOW_HARMONICS)
        & (errors < multiples * _IN_TUNE)
    )
    chances = np.where(chances < _NEARLY, chances, np.inf)
    return (in_tune & (np.outer(chances, chances) < level / _PAIRS)).any(axis=0)


def _doubles_a_resonance(
    spectrum: PowerSpectrum, position: float, lines: np.ndarray
) -> bool:
    """The even polynomials repeat a resonance at twice its frequency, with too little skirt to give it away."""
    last = len(spectrum.power) - 1
    for half in (
        position / 2,
        last - position / 2,
    ):  # twice the second lies beyond half the sample rate, and folds back
        index = round(half)
        higher = spectrum.value_power[index] > spectrum.power[round(position)]
        if higher and spectrum.is_narrow(index) and np.abs(lines - half).min() > POINTS:
            return True
    return False


def find_lines(
    spectra: list[PowerSpectrum], found: list[Found], sample_rate: float
) -> list[Peak]:
    """The lines of one series, or those that two share, strongest first. No other line can persist between two."""
    first, second = found[0], found[-1]
    step = sample_rate / (2 * (len(spectra[0].power) - 1))
    peaks = []
    for index, (position, strength) in first.lines.items():
        for other in (index, index - 1, index + 1):
            if other in second.lines:
                shared = float(np.sqrt(strength * second.lines[other][1]))
                share = (first.even_shares[index] + second.even_shares[other]) / 2
                peaks.append(
                    Peak(
                        (position + second.lines[other][0]) / 2 * step,
                        min(shared, 1.0),
                        parity(share),
                    )
                )
                break
    peaks = _pool_harmonics(peaks, len(spectra[0].functions), step) if peaks else peaks
    return sorted(peaks, key=lambda peak: (-peak.strength, peak.frequency))


def _pool_harmonics(peaks: list[Peak], length: int, step: float) -> list[Peak]:
    """Harmonics that are the strongest within their noise, as those of clicks are, share their mean strength.

    So the fundamental comes first, not whichever harmonic the noise favoured.
    """
    top = max(peak.strength for peak in peaks)
    rivals = [peak for peak in peaks if peak.strength > top - 8 * np.sqrt(top / length)]
    lowest = min(rivals, key=lambda peak: peak.frequency)
    family = [lowest]
    for peak in rivals:
        multiple = round(peak.frequency / lowest.frequency)
        close = abs(peak.frequency - multiple * lowest.frequency) < min(
            multiple * step / 2, lowest.frequency / 20
        )
        if close and peak.strength > lowest.strength:
            family.append(peak)
    mean = sum(peak.strength for peak in family) / len(family)
    return [replace(peak, strength=mean) if peak in family else peak for peak in peaks]
