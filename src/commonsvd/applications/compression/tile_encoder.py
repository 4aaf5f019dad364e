"""From the values of a tile to its bytes. The bound is checked on every route."""

import math
from dataclasses import dataclass

import numpy as np

from commonsvd.applications.compression import layers
from commonsvd.applications.compression.gaps import (
    Ordinary,
    fill_smoothly,
    ordinary_values,
)
from commonsvd.applications.compression.layers import Errors, Job, Layers
from commonsvd.applications.compression.sampling import some_values
from commonsvd.applications.compression.tiles import (
    EXACT,
    MASKED,
    Range,
    arranged,
    marks_bytes,
    plain_bytes,
    tile_bytes,
)

_SHORT_ROW = 32  # shorter rows are slow to code, so a longer axis takes their place
_SAMPLED = 1024
_REACH = 2.0**38  # in bounds from the offset; a value beyond is stored exactly
_LEAST_BOUND = 2.0**-960  # the reciprocal of a smaller one would soon overflow
_MARGIN = 1 - 2.0**-18  # so that a check in float32 also finds the bound kept
_NEAR_PRECISION = 4  # roundings of the dtype, within which exact bits may be shorter
# Shares of the values within reach. Below the first, layers are not tried, and below
# the second, exact bits are.
_FEW_ORDINARY = 0.25
_MANY_ORDINARY = 0.9

# The lattice is tried if it is expected to take less than this times the size so far.
# Under a bound on the largest error it also decodes faster, so the margin is wider.
_WORTH_TRYING_RMS = 1.0
_WORTH_TRYING_LARGEST = 1.02

# For whole numbers: the RMS errors below which rounding them lowers the error, and
# below which they are better kept without loss.
_ROUNDING_HELPS = 0.29
_AS_GOOD_AS_LOSSLESS = 0.15


@dataclass(frozen=True)
class Bound:
    """On the RMS error of a tile, or on its largest."""

    size: float
    is_rms: bool


@dataclass(frozen=True)
class EncodedTile:
    """The bytes, and the errors and the size of the values that may have an error."""

    body: bytes
    errors: Errors
    count: int
    root_mean_square: float


def _is_whole(values: np.ndarray) -> bool:
    return bool((np.rint(values) == values).all())


def _rounds_to_whole(ordinary: Ordinary, dtype: np.dtype, bound: Bound) -> bool:
    """Integers do. Floats that are whole numbers do where that saves bits."""
    if dtype.kind != "f":
        return True
    if bound.is_rms and bound.size > _ROUNDING_HELPS:
        return False
    if not bound.is_rms and bound.size % 1 > 0.5:
        return False
    largest = max(-ordinary.low, ordinary.high)
    if largest * float(np.finfo(dtype).eps) > 1:
        return False
    return _is_whole(some_values(ordinary.values, _SAMPLED)) and _is_whole(
        ordinary.values
    )


def _middle(ordinary: Ordinary) -> float:
    """The median of a sample. It is the background, if that fills half of the tile."""
    values = ordinary.values
    if ordinary.gaps is not None:
        values = values[~ordinary.gaps]
    sample = np.sort(some_values(values, _SAMPLED))
    return float(sample[len(sample) // 2]) + 0.0  # never −0


def _for_rms(job: Job, rms: float) -> Layers:
    best = layers.transform_for_rms(job, rms)
    spacing = layers.lattice_spacing(job, rms)
    if (
        best is None
        or layers.lattice_size(job, spacing) < _WORTH_TRYING_RMS * best.size
    ):
        other = layers.lattice_for_rms(job, rms, spacing)
        if best is None or (other is not None and other.size < best.size):
            best = other
    return best or _for_largest(job, rms)


def _for_largest(job: Job, largest: float) -> Layers:
    best = layers.transform_for_largest(job, largest)
    expected = layers.lattice_size(job, job.spacing(largest))
    is_lossless = job.extent.whole and largest < 1  # where the lattice mostly wins
    if is_lossless or expected < _WORTH_TRYING_LARGEST * best.size:
        other = layers.lattice_for_largest(job, largest)
        if other.size < best.size:
            return other
    return best


def _within(job: Job, bound: Bound) -> Layers | None:
    """The layers that keep the bound, or None if rounding has defeated them."""
    extent = job.extent
    if extent.low == extent.high:
        return Layers(Errors())
    size = min(bound.size, extent.high - extent.low)
    if bound.is_rms or not extent.whole:
        size *= _MARGIN
    if max(extent.high - extent.offset, extent.offset - extent.low) <= size:
        return Layers(job.errors(job.level()))
    fill_smoothly(job.ordinary)
    if bound.is_rms and not (extent.whole and size < _AS_GOOD_AS_LOSSLESS):
        found = _for_rms(job, size)
    else:
        found = _for_largest(job, size)
    reached = found.errors.rms if bound.is_rms else found.errors.largest
    return found if reached <= size else None


def _marks(
    values: np.ndarray, gaps: np.ndarray | None, masked: np.ndarray | None
) -> bytes:
    if gaps is None:
        return b""
    marks = gaps * np.uint8(EXACT)
    if masked is not None:
        marks[masked] = MASKED
    return marks_bytes(marks, values)


def _is_near_precision(ordinary: Ordinary, dtype: np.dtype, bound: Bound) -> bool:
    if dtype.kind != "f":
        return False
    rounding = max(-ordinary.low, ordinary.high) * float(np.finfo(dtype).eps)
    return bound.size < _NEAR_PRECISION * rounding


def _range_within_reach(ordinary: Ordinary, dtype: np.dtype, bound: Bound) -> Range:
    """Set aside the values that would take too many steps from the offset."""
    whole = _rounds_to_whole(ordinary, dtype, bound)
    offset = _middle(ordinary)
    size = max(bound.size, 0.5 * whole)
    reach = _REACH * size * (size > _LEAST_BOUND)
    if max(ordinary.high - offset, offset - ordinary.low) > reach:
        ordinary.set_aside(np.abs(ordinary.values - np.float64(offset)) > reach)
    return Range(ordinary.low, ordinary.high, offset, whole)


def _shortest(
    values: np.ndarray,
    masked: np.ndarray | None,
    ordinary: Ordinary,
    bound: Bound,
    last: int,
) -> tuple[bytes, Errors]:
    """In layers, or all bit for bit where the bound leaves little to gain."""
    options = []
    count = ordinary.count
    try_exact = True
    if count:
        extent = _range_within_reach(ordinary, values.dtype, bound)
        is_tight = (
            _is_near_precision(ordinary, values.dtype, bound) and not extent.whole
        )
        try_exact = is_tight or ordinary.count < _MANY_ORDINARY * count
        found = None
        if ordinary.count > _FEW_ORDINARY * count:
            found = _within(Job(ordinary, extent, values.dtype), bound)
        if found is not None:
            marks = _marks(values, ordinary.gaps, masked)
            parts = (found.approximation, found.corrections, marks)
            errors = found.errors
            rms = errors.rms * math.sqrt(ordinary.count / count)
            options.append(
                (tile_bytes(last, extent, *parts), Errors(rms, errors.largest))
            )
    if try_exact or not options:
        marks = _marks(values, np.ones(values.shape, bool), masked)
        options.append((tile_bytes(last, None, marks=marks), Errors()))
    best = min(options, key=lambda option: len(option[0]))
    if len(best[0]) > values.nbytes and (masked is None or not masked.any()):
        return plain_bytes(last, values), Errors()
    return best


def encode_tile(
    values: np.ndarray, masked: np.ndarray | None, bound: Bound, keep: np.ndarray
) -> EncodedTile:
    last = values.ndim - 1
    if values.shape[last] < min(_SHORT_ROW, max(values.shape)):
        last = int(np.argmax(values.shape))
    values = arranged(values, last)
    if masked is not None:
        masked = arranged(masked, last)
    ordinary = ordinary_values(values, masked, keep)
    count = ordinary.count
    size = ordinary.root_mean_square()
    return EncodedTile(*_shortest(values, masked, ordinary, bound, last), count, size)
