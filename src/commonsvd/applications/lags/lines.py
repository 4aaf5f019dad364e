"""Spectral lines: frequencies at which a function of the series oscillates steadily."""

from dataclasses import dataclass, replace

import numpy as np

from commonsvd.applications.lags.spectrum import POINTS, PowerSpectrum
from commonsvd.applications.lags.steadiness import are_steady

_IN_TUNE = 0.5  # steps of the spectrum from a harmonic to its fundamental's multiple
_LOW_HARMONICS = 4  # the highest multiple that may vouch for its fundamental
_NEARLY = 0.1  # the chance in noise above which a peak lends no support to another
_PAIRS = 5  # in tune, that the comb of an echo offers; the level is shared among them
_NOISE_SPREAD = 8  # times √(strength / length): how far noise parts equal harmonics
_DETUNED = 20  # a harmonic is within the fundamental's frequency over this


@dataclass(frozen=True)
class Peak:
    """A spectral line.

    Attributes
    ----------
    frequency : float
        In Hz, or in cycles a sample if no rate was given.
    strength : float
        The share of variance, from 0 to 1, that the line holds in the function of the
        series that suits it.
    parity : str
        Of that function: "odd" if the value itself oscillates, "even" if its amplitude
        does.
    """

    frequency: float
    strength: float
    parity: str


@dataclass(frozen=True)
class Found:
    """The peaks of one spectrum, each as index to (position, strength)."""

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
    steady = _steady_peaks(spectrum, mixes, positions, level)

    # A harmonic wanders further than its fundamental and is weaker, so it may be unable
    # to prove itself.
    multiples, errors = _tuning(positions, positions[steady])
    harmonics = np.flatnonzero(((multiples > 1) & (errors < _IN_TUNE)).any(axis=1))
    even_shares = dict(zip(peaks, even_share(mixes.T).tolist(), strict=True))
    found = Found({}, {}, even_shares)
    for row, index in enumerate(peaks):
        if steady[row] or (row in harmonics and spectrum.is_narrow(index)):
            found.lines[index] = peaks[index]
        else:
            found.unsteady[index] = peaks[index]
    return found


def _steady_peaks(
    spectrum: PowerSpectrum, mixes: np.ndarray, positions: np.ndarray, level: float
) -> np.ndarray:
    """Which peaks prove to be lines, alone or together with a harmonic."""
    frequencies = positions / (2 * (len(spectrum.power) - 1))
    steady, chances = are_steady(
        spectrum.functions, mixes, frequencies, spectrum.max_lag, level
    )
    chances = np.where(steady, np.minimum(chances, level), chances)
    steady |= _vouched_for(positions, chances, level)
    in_value = mixes[:, 0] ** 2 > 0.5
    for row in np.flatnonzero(steady & ~in_value).tolist():
        if _doubles_a_resonance(spectrum, positions[row], positions[steady]):
            steady[row] = False
    return steady


def _tuning(
    positions: np.ndarray, fundamentals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The nearest multiple, and the distance from it: (positions, fundamentals)."""
    multiples = np.rint(positions[:, None] / fundamentals)
    return multiples, np.abs(positions[:, None] - multiples * fundamentals)


def _vouched_for(
    positions: np.ndarray, chances: np.ndarray, level: float
) -> np.ndarray:
    """The fundamentals that pass together with one of their harmonics.

    A daily cycle under changing weather is such a one.
    """
    multiples, errors = _tuning(positions, positions)
    is_low = (multiples > 1) & (multiples <= _LOW_HARMONICS)
    in_tune = is_low & (errors < multiples * _IN_TUNE)
    chances = np.where(chances < _NEARLY, chances, np.inf)
    together = np.outer(chances, chances)
    return (in_tune & (together < level / _PAIRS)).any(axis=0)


def _doubles_a_resonance(
    spectrum: PowerSpectrum, position: float, lines: np.ndarray
) -> bool:
    """Whether a peak is the even polynomials' copy of a resonance.

    They repeat it at twice its frequency, with too little skirt to give it away.
    """
    last = len(spectrum.power) - 1
    # Twice the second lies beyond half the sample rate, and folds back.
    for half in (position / 2, last - position / 2):
        index = round(half)
        higher = spectrum.value_power[index] > spectrum.power[round(position)]
        if higher and spectrum.is_narrow(index) and np.abs(lines - half).min() > POINTS:
            return True
    return False


def find_lines(
    spectra: list[PowerSpectrum], found: list[Found], sample_rate: float
) -> list[Peak]:
    """The lines of one series, or those that two share, strongest first.

    No other line can persist between two.
    """
    step = sample_rate / (2 * (len(spectra[0].power) - 1))
    shared = (_shared_line(found[0], found[-1], at, step) for at in found[0].lines)
    peaks = list(filter(None, shared))
    if peaks:
        peaks = _pool_harmonics(peaks, len(spectra[0].functions), step)
    return sorted(peaks, key=lambda peak: (-peak.strength, peak.frequency))


def _shared_line(first: Found, second: Found, index: int, step: float) -> Peak | None:
    """A line of the first series, if the second has one there or a step away."""
    position, strength = first.lines[index]
    for other in (index, index - 1, index + 1):
        if other in second.lines:
            other_position, other_strength = second.lines[other]
            frequency = (position + other_position) / 2 * step
            shared = float(np.sqrt(strength * other_strength))
            even = (first.even_shares[index] + second.even_shares[other]) / 2
            return Peak(frequency, min(shared, 1.0), parity(even))
    return None


def _pool_harmonics(peaks: list[Peak], length: int, step: float) -> list[Peak]:
    """Give harmonics that are the strongest within their noise their mean strength.

    Those of clicks are such. So the fundamental comes first, not whichever harmonic the
    noise favoured.
    """
    top = max(peak.strength for peak in peaks)
    least = top - _NOISE_SPREAD * np.sqrt(top / length)
    rivals = [peak for peak in peaks if peak.strength > least]
    lowest = min(rivals, key=lambda peak: peak.frequency)
    family = [lowest]
    for peak in rivals:
        multiple = round(peak.frequency / lowest.frequency)
        detuning = abs(peak.frequency - multiple * lowest.frequency)
        allowed = min(multiple * step / 2, lowest.frequency / _DETUNED)
        if detuning < allowed and peak.strength > lowest.strength:
            family.append(peak)
    mean = sum(peak.strength for peak in family) / len(family)
    return [replace(peak, strength=mean) if peak in family else peak for peak in peaks]
