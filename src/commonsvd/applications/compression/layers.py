"""The two ways to hold a tile's ordinary values within a bound.

Either goes through a transform, or puts the values on a lattice and takes differences,
which suits flat areas and sharp edges. Errors are measured on the decoded values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np

from commonsvd.applications.compression.fields import Neighbourhood
from commonsvd.applications.compression.gaps import Ordinary
from commonsvd.applications.compression.integers import cheapest_differences
from commonsvd.applications.compression.kernels.values import (
    find_corrections,
    measure,
    normalise,
)
from commonsvd.applications.compression.planning import analyse
from commonsvd.applications.compression.quantising import (
    NOISE,
    Sizes,
    quantise,
    surprise,
)
from commonsvd.applications.compression.sampling import some_corners, some_values
from commonsvd.applications.compression.tiles import (
    Range,
    approximation_bytes,
    corrections_bytes,
    has_levels,
)
from commonsvd.applications.compression.transform import Stage, synthesise

Trial = TypeVar("Trial")

# In errors: the largest value, and the largest coefficient, for which float32 serves.
_SINGLE_VALUE = 2**15
_SINGLE_COEFFICIENT = 2**25
_MOST_STEPS = {4: 2**23, 8: 2**51}  # in a coefficient, by the bytes of its float

_AIM = 0.99  # of an RMS bound, so that most trials fall below it
_NEAR_ENOUGH = 0.97
_NEAR_SHARES = (0.95, 0.975)
_SPARE_BITS = 0.02  # the share of a file that is not worth another trial
_AXIS_GAIN = 1.012  # of white errors, through the wavelet of one axis
_DENSE_BITS = 0.4  # for each coefficient; with fewer, a sample of rows tells little
_SPARSE_EXCESS = 1.08
_TRIALS = 5
_MOST_TRIALS = 10  # while none has kept the bound
_SAMPLED = 2048
_BISECTIONS = 8

# Beneath corrections, in their spacings: a step whose errors seldom need one. It may be
# longer where most coefficients are so small that the RMS error stays below the figure.
_CORRECTED_STEPS = (0.8, 2.5)
_CORRECTED_ERROR = 0.14

# The nearness of an axis. Those after a learned basis vary least.
_LEARNED_NEARNESS = 8
_NEARNESS = 5
_ALONG_ROWS = 2


@dataclass(frozen=True)
class Errors:
    rms: float = 0.0
    largest: float = 0.0


@dataclass(frozen=True)
class Layers:
    errors: Errors
    approximation: bytes = b""
    corrections: bytes = b""

    @property
    def size(self) -> int:
        return len(self.approximation) + len(self.corrections)


@dataclass(frozen=True)
class Job:
    """Ordinary values with their gaps filled, and the dtype that they are stored in."""

    ordinary: Ordinary
    extent: Range
    dtype: np.dtype

    def errors(self, decoded: np.ndarray) -> Errors:
        """Gaps have none, and take the filled values for that."""
        values = self.ordinary.values
        if self.ordinary.gaps is not None:
            np.copyto(decoded, values, where=self.ordinary.gaps)
        if self.dtype.kind == "f" and self.dtype.itemsize < decoded.itemsize:
            rounded = decoded.astype(self.dtype).astype(decoded.dtype)
            gaps = self.ordinary.gaps
            decoded = rounded if gaps is None else np.where(gaps, values, rounded)
        # A power of two scales exactly, and keeps the squares within range.
        unit = 2.0 ** math.frexp(self.extent.high - self.extent.low)[1]
        squares, largest = measure(values.reshape(-1), decoded.reshape(-1), 1 / unit)
        return Errors(unit * math.sqrt(squares / self.ordinary.count), unit * largest)

    def spacing(self, largest: float) -> float:
        """That of a lattice which holds this bound even after rounding to the dtype."""
        if self.extent.whole:
            return 2.0 * math.floor(largest) + 1
        size = max(-self.extent.low, self.extent.high)
        kind: Any = self.dtype if self.dtype.kind == "f" else np.dtype(float)
        rounding = size * float(np.finfo(kind).eps)
        return max(2 * (largest - rounding), largest)

    def corrected(
        self, decoded: np.ndarray, spacing: float
    ) -> tuple[np.ndarray, Errors]:
        """The corrections, which are also applied to `decoded`, and what they leave."""
        is_narrow = self.extent.high - self.extent.low < _MOST_STEPS[4] * spacing
        numbers = np.empty(decoded.shape, np.float32 if is_narrow else np.float64)
        values = self.ordinary.values.reshape(-1)
        find_corrections(values, decoded.reshape(-1), spacing, numbers.reshape(-1))
        self.extent.correct(decoded, numbers, spacing)
        return numbers, self.errors(decoded)

    def level(self) -> np.ndarray:
        """What a tile without layers decodes to."""
        return np.full_like(self.ordinary.values, self.extent.offset)


def _closest(
    attempt: Callable[[float], tuple[Trial, Errors]],
    rms: float,
    first: float,
    linear: Callable[[float], float] = float,
    near_enough: float = _NEAR_ENOUGH,
) -> tuple[Trial, Errors] | None:
    """The attempt whose error is nearest below `rms`, if one of a few is below.

    `linear` of an error is about in proportion to the attempt's argument.
    """
    best = None
    passing, failing = 0.0, math.inf
    scale = first
    tried: list[tuple[float, float]] = []
    while len(tried) < (_TRIALS if best else _MOST_TRIALS):
        trial, errors = attempt(scale)
        share = linear(errors.rms) / linear(rms)
        if errors.rms > rms:
            failing = scale
        elif best is not None and errors.rms <= best[1].rms:
            return trial, errors  # coarser, and no worse: nothing more can be dropped
        else:
            best = (trial, errors)
            passing = scale
            if share >= near_enough:
                break
        tried.append((scale, share))
        # An error made by few coefficients is erratic, so misses widen the margin.
        scale = _next_scale(tried, _AIM if best else _AIM ** len(tried) ** 2)
        if not passing < scale < failing:
            scale = math.sqrt(passing * failing)
    return best


def _next_scale(tried: list[tuple[float, float]], aim: float) -> float:
    """By the secant through the logarithms of the last two scales and their errors."""
    scale, share = tried[-1]
    slope = 1.0
    if len(tried) > 1 and min(share, tried[-2][1]) > 0 and scale != tried[-2][0]:
        slope = math.log(share / tried[-2][1]) / math.log(scale / tried[-2][0])
    return scale * (aim / max(share, 1 / 4)) ** (1 / min(max(slope, 1 / 2), 4))


@cache
def _rounded_errors() -> tuple[list[float], list[float]]:
    """RMS errors of a Gaussian after it is rounded to whole numbers, and before."""
    before = np.linspace(0.1, 1, 46).tolist()
    after = []
    for size in before:
        tails = [math.erfc((k + 0.5) / size / math.sqrt(2)) for k in range(6)]
        after.append(math.sqrt(sum((2 * k + 1) * tail for k, tail in enumerate(tails))))
    return after, before


def _before_rounding(rms: float) -> float:
    if rms > 1:
        return rms * math.sqrt(1 - 1 / 12 / rms / rms)
    return float(np.interp(rms, *_rounded_errors()))


def _neighbourhood(stages: list[Stage], axes: int) -> Neighbourhood:
    nearness = [_NEARNESS] * axes
    for axis, basis in enumerate(stages[0] if stages else []):
        if basis.rank:
            nearness[axis] = _LEARNED_NEARNESS
    nearness[-1] += _ALONG_ROWS
    return Neighbourhood(tuple(nearness), has_levels(stages, axes))


class _Transformed:
    """The coefficients of a job, in units of about the error that they will have."""

    def __init__(self, job: Job, unit: float, error: float | None) -> None:
        values = job.ordinary.values
        extent = job.extent
        size = max(extent.high - extent.offset, extent.offset - extent.low) / unit
        is_single = size < _SINGLE_VALUE
        is_single &= size * math.sqrt(values.size) < _SINGLE_COEFFICIENT
        self.coefficients = np.empty(values.shape, np.float32 if is_single else float)
        normalise(
            values.reshape(-1), extent.offset, unit, self.coefficients.reshape(-1)
        )
        self.stages = analyse(self.coefficients, 1.0, error)
        self.sizes = Sizes(self.coefficients)
        self.around = _neighbourhood(self.stages, values.ndim)
        self.job = job
        self.unit = unit

    def near_enough(self) -> float:
        """The share of an RMS bound above which another trial would save too little."""
        fine, coarse = (self.sizes.bits(self.sizes.step_for(e)) for e in (0.9, 1.0))
        slope = math.log(fine / coarse) / -math.log(0.9) if fine > coarse > 0 else 1
        return min(max(1 - _SPARE_BITS / slope, _NEAR_SHARES[0]), _NEAR_SHARES[1])

    def excess(self) -> float:
        """The expected ratio of the values' error to that which `sizes` foretells."""
        wavelets = sum(basis.levels > 0 for stage in self.stages[:1] for basis in stage)
        step = self.sizes.step_for(1.0)
        if self.sizes.bits(step) < _DENSE_BITS:
            return _SPARSE_EXCESS
        return _AXIS_GAIN**wavelets * surprise(self.coefficients, step, self.around)

    def decoded(self, step: float) -> tuple[Callable[[], bytes], np.ndarray]:
        """A function that writes the approximation at this step, and its values."""
        finest = self.sizes.sizes[-1] / _MOST_STEPS[self.coefficients.itemsize]
        fraction, exponent = math.frexp(max(step, finest) * self.unit)
        stored = math.ldexp(round(fraction * 2**12), exponent - 12)  # in fewer bytes
        field = quantise(self.coefficients, stored / self.unit, self.around)
        steps = field.copy()
        synthesise(steps, self.stages)
        decoded = self.job.extent.restored(
            steps, stored, self.job.ordinary.values.dtype
        )
        return lambda: approximation_bytes(
            stored, self.stages, field, self.around
        ), decoded


def transform_for_rms(job: Job, rms: float) -> Layers | None:
    linear = _before_rounding if job.extent.whole else float
    transformed = _Transformed(job, linear(rms), 1.0)

    def attempt(error: float) -> tuple[Callable[[], bytes], Errors]:
        write, decoded = transformed.decoded(transformed.sizes.step_for(error))
        return write, job.errors(decoded)

    near_enough = transformed.near_enough()
    first = (1 + near_enough) / 2 / transformed.excess()
    found = _closest(attempt, rms, first, linear, near_enough)
    if found is None:
        return None
    write, errors = found
    return Layers(errors, write())


def transform_for_largest(job: Job, largest: float) -> Layers:
    spacing = job.spacing(largest)
    least, most = _CORRECTED_STEPS
    unit = NOISE * least  # in spacings
    transformed = _Transformed(job, unit * spacing, None)
    step = transformed.sizes.step_for(_CORRECTED_ERROR / unit)
    write, decoded = transformed.decoded(min(max(step, least / unit), most / unit))
    if job.ordinary.gaps is not None:
        np.copyto(decoded, job.ordinary.values, where=job.ordinary.gaps)
    numbers, errors = job.corrected(decoded, spacing)
    if not numbers.any():
        return Layers(errors, write())
    return Layers(errors, write(), corrections_bytes(spacing, numbers, False))


def lattice_spacing(job: Job, rms: float) -> float:
    """About the spacing that gives this error. Values at the offset have none."""
    sample = some_values(job.ordinary.values, _SAMPLED) - np.float64(job.extent.offset)
    sample /= rms
    low, high = 2.0, 2.0**8
    for _ in range(_BISECTIONS):
        middle = math.sqrt(low * high)
        errors = sample - middle * np.rint(sample / middle)
        if errors @ errors > len(sample):
            high = middle
        else:
            low = middle
    return max(low * rms, float(job.extent.whole))


def lattice_size(job: Job, spacing: float) -> float:
    """About the bytes that the lattice would take."""
    offset = job.extent.offset
    corners = some_corners(job.ordinary.values, _SAMPLED, offset) - np.float64(offset)
    bits = cheapest_differences(np.rint(corners / spacing))[1]
    return bits * job.ordinary.values.size / 8


def lattice_for_rms(job: Job, rms: float, spacing: float) -> Layers | None:
    def attempt(spacing: float) -> tuple[tuple[float, np.ndarray], Errors]:
        spacing = max(spacing, job.spacing(rms))
        numbers, errors = job.corrected(job.level(), spacing)
        return (spacing, numbers), errors

    found = _closest(attempt, rms, spacing)
    if found is None:
        return None
    trial, errors = found
    return Layers(errors, corrections=corrections_bytes(*trial, True))


def lattice_for_largest(job: Job, largest: float) -> Layers:
    spacing = job.spacing(largest)
    numbers, errors = job.corrected(job.level(), spacing)
    return Layers(errors, corrections=corrections_bytes(spacing, numbers, True))
