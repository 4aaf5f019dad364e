"""What a tile holds, its bytes, and the values that it decodes to.

Its ordinary values are an offset, plus an approximation through a transform, plus
corrections on a lattice. Either layer may be absent. Marks single out the other values.
"""

import math
from dataclasses import dataclass
from enum import IntFlag

import numpy as np

from commonsvd.applications.bitstream.container import Reader, real, varint
from commonsvd.applications.compression.fields import (
    Neighbourhood,
    read_field,
    write_field,
)
from commonsvd.applications.compression.header import CONTAINER
from commonsvd.applications.compression.integers import (
    read_bits,
    read_integers,
    write_bits,
    write_integers,
)
from commonsvd.applications.compression.kernels.values import correct, restore
from commonsvd.applications.compression.transform import (
    Stage,
    read_stages,
    synthesise,
    write_stages,
)

EXACT = 1  # the mark of a value that is stored bit for bit
MASKED = 2
_EXACT_ROW = 1024  # the exact values of a tile are listed in rows of this length
_LARGEST_WHOLE = 2**52  # leaves float64 room to add two of them exactly
_LARGEST_FLOAT = 2.0**1000  # and here to add and scale them without overflow


class Has(IntFlag):
    """The first number of a tile says which parts follow."""

    RANGE = 1
    WHOLE = 2
    APPROXIMATION = 4
    CORRECTIONS = 8
    MARKS = 16


def carrier(dtype: np.dtype) -> np.dtype:
    """The floats in which the ordinary values of this type are computed."""
    return np.promote_types(dtype, np.float32).newbyteorder("=")


def ordinary_limits(dtype: np.dtype) -> tuple[float, float]:
    """A value beyond these is stored exactly."""
    if dtype.kind == "b":
        return 0, 1
    if dtype.kind == "f":
        largest = min(float(np.finfo(dtype).max), _LARGEST_FLOAT)
        return -largest, largest
    limits = np.iinfo(dtype)
    return max(limits.min, -_LARGEST_WHOLE), min(limits.max, _LARGEST_WHOLE)


def arranged(values: np.ndarray, last: int) -> np.ndarray:
    """A view in the order of coding: axis `last` at the end, and none of length one."""
    return np.atleast_1d(np.moveaxis(values, last, -1).squeeze())


@dataclass(frozen=True)
class Range:
    """Decoded values stay from `low` to `high`, and are rounded if `whole`."""

    low: float
    high: float
    offset: float
    whole: bool

    def restored(self, numbers: np.ndarray, unit: float, dtype: np.dtype) -> np.ndarray:
        """offset + unit × numbers."""
        values = np.empty(numbers.shape, dtype)
        limits = (self.low, self.high)
        flat = numbers.reshape(-1)
        restore(flat, unit, self.offset, limits, self.whole, values.reshape(-1))
        return values

    def correct(self, values: np.ndarray, numbers: np.ndarray, spacing: float) -> None:
        limits = (self.low, self.high)
        correct(numbers.reshape(-1), spacing, limits, self.whole, values.reshape(-1))


def has_levels(stages: list[Stage], axes: int) -> tuple[bool, ...]:
    """Along which axes a coefficient has a parent at half its index."""
    if not stages:
        return (False,) * axes
    return tuple(basis.levels > 0 and basis.rank == 0 for basis in stages[0])


def approximation_bytes(
    step: float, stages: list[Stage], field: np.ndarray, around: Neighbourhood
) -> bytes:
    return real(step) + write_stages(stages) + write_field(field, around, True)


def corrections_bytes(spacing: float, numbers: np.ndarray, smooth: bool) -> bytes:
    return real(spacing) + write_integers(numbers, smooth)


def _exact_shape(count: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    if count == math.prod(shape):
        return shape
    return -(-count // _EXACT_ROW), min(count, _EXACT_ROW)


def marks_bytes(marks: np.ndarray, values: np.ndarray) -> bytes:
    """The marks, and the values that they call exact."""
    exact = values[marks == EXACT]
    if exact.size == 0:
        return write_integers(marks)
    shape = _exact_shape(exact.size, marks.shape)
    padding = np.repeat(exact[-1:], math.prod(shape) - exact.size)
    listed = np.concatenate([exact, padding]).reshape(shape)
    return write_integers(marks) + write_bits(listed)


def tile_bytes(
    last: int,
    extent: Range | None,
    approximation: bytes = b"",
    corrections: bytes = b"",
    marks: bytes = b"",
) -> bytes:
    """A tile from its parts. One that is absent has no bytes."""
    limits = b""
    flags = Has(0)
    if extent is not None:
        limits = real(extent.low) + real(extent.high) + real(extent.offset)
        flags |= Has.WHOLE * extent.whole
    parts = {
        Has.RANGE: limits,
        Has.APPROXIMATION: approximation,
        Has.CORRECTIONS: corrections,
        Has.MARKS: marks,
    }
    flags |= sum(flag for flag, part in parts.items() if part)
    return varint(flags) + varint(last) + b"".join(parts.values())


def plain_bytes(last: int, values: np.ndarray) -> bytes:
    """A tile that holds its values as they are, for those that nothing shortens."""
    return varint(Has(0)) + varint(last) + values.tobytes()


def _read_plain(reader: Reader, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    stored = reader.take(math.prod(shape) * dtype.itemsize)
    if dtype.kind == "b":
        return np.frombuffer(stored, np.uint8).reshape(shape) > 0
    return np.frombuffer(stored, dtype).reshape(shape)


def _read_ordinary(
    reader: Reader, flags: Has, shape: tuple[int, ...], dtype: np.dtype
) -> np.ndarray:
    extent = Range(reader.real(), reader.real(), reader.real(), Has.WHOLE in flags)
    lowest, highest = ordinary_limits(dtype)
    if not lowest <= extent.low <= extent.offset <= extent.high <= highest:
        raise CONTAINER.damaged("the range of a tile does not suit its type")
    if Has.APPROXIMATION in flags:
        step = reader.real()
        stages = read_stages(reader, shape)
        field = read_field(reader, shape, has_levels(stages, len(shape)), True)
        synthesise(field, stages)
        values = extent.restored(field, step, carrier(dtype))
    else:
        values = np.full(shape, extent.offset, carrier(dtype))
    if Has.CORRECTIONS in flags:
        spacing = reader.real()
        extent.correct(values, read_integers(reader, shape), spacing)
    return values.astype(dtype, copy=False)


def _read_marks(
    reader: Reader, values: np.ndarray, fill_value: np.ndarray | None
) -> np.ndarray:
    """Put the marked values in their places, and return the marks."""
    marks = read_integers(reader, values.shape)
    if marks.min() < 0 or marks.max() > (EXACT if fill_value is None else MASKED):
        raise CONTAINER.damaged("a tile has marks without meaning")
    exact = marks == EXACT
    count = int(np.count_nonzero(exact))
    if count:
        listed = read_bits(reader, _exact_shape(count, values.shape), values.dtype)
        values[exact] = listed.reshape(-1)[:count]
    if fill_value is not None:
        values[marks == MASKED] = fill_value
    return marks


def decode_tile(
    body: bytes | memoryview,
    shape: tuple[int, ...],
    dtype: np.dtype,
    fill_value: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The values, and the mask if any value has a mark."""
    reader = Reader(body, CONTAINER)
    flags = Has(reader.number(sum(Has)))
    last = reader.number(len(shape) - 1)
    moved = (*shape[:last], *shape[last + 1 :], shape[last])
    coded = tuple(length for length in moved if length > 1) or (1,)

    if Has.RANGE in flags:
        values = _read_ordinary(reader, flags, coded, dtype)
    elif flags == Has.MARKS:
        values = np.zeros(coded, dtype)
    elif not flags:
        values = _read_plain(reader, coded, dtype)
    else:
        raise CONTAINER.damaged("a tile has no values")
    mask = None
    if Has.MARKS in flags:
        masked = _read_marks(reader, values, fill_value) == MASKED
        mask = np.moveaxis(masked.reshape(moved), -1, last)
    reader.finish()
    return np.moveaxis(values.reshape(moved), -1, last), mask
