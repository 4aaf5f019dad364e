"""Arrays that are stored without loss: whole numbers, and the bits of any dtype."""

import numpy as np

from commonsvd.applications.bitstream.container import Reader, varint
from commonsvd.applications.compression.fields import (
    Neighbourhood,
    field_type,
    read_field,
    write_field,
)
from commonsvd.applications.compression.sampling import some_corners

_NEARNESS = 8
_SAMPLED = 4096  # numbers, from which the axes of the differences are chosen
_ENTRY_BITS = 3.2  # what a number other than zero costs beyond its logarithm
_PART_BYTES = 4  # the bits of a longer dtype go in two parts


def cheapest_differences(corners: np.ndarray) -> tuple[int, float]:
    """A bit for each axis along which to take differences, and the bits per number.

    `corners` come from `some_corners`, and are overwritten.
    """
    axes = corners.ndim - 1
    for axis in range(axes):
        here, before = np.moveaxis(corners, axis, 0)
        np.subtract(here, before, out=before)
    sizes = np.abs(corners, dtype=np.float32)
    bits = np.log2(np.maximum(sizes, 1)) + _ENTRY_BITS * np.minimum(sizes, 1)
    costs = bits.mean(axis=-1).ravel(order="F")
    best = int(costs.argmin())
    return best, float(costs[best])


def _chosen(mask: int, axes: int) -> list[int]:
    return [axis for axis in range(axes) if mask >> axis & 1]


def write_integers(numbers: np.ndarray, smooth: bool = True) -> bytes:
    """Whole numbers below 2⁴⁶. If they may be `smooth`, differences are considered."""
    mask = 0
    if smooth:
        mask = cheapest_differences(some_corners(numbers, _SAMPLED, 0).astype(float))[0]
    axes = _chosen(mask, numbers.ndim)
    largest = max(float(numbers.max()), -float(numbers.min()))
    dtype = field_type(largest * 2 ** len(axes))
    field = np.ascontiguousarray(numbers, dtype)
    for axis in axes:
        field = np.diff(field, axis=axis, prepend=dtype.type(0))
    around = Neighbourhood((_NEARNESS,) * field.ndim, (False,) * field.ndim)
    return varint(mask) + write_field(np.ascontiguousarray(field), around, False)


def read_integers(reader: Reader, shape: tuple[int, ...]) -> np.ndarray:
    """The numbers, as floats."""
    mask = reader.number(2 ** len(shape) - 1)
    field = read_field(reader, shape, (False,) * len(shape), False)
    for axis in _chosen(mask, len(shape)):
        np.cumsum(field, axis=axis, out=field)
    return field


def _part_type(dtype: np.dtype) -> np.dtype:
    sign = "u" if dtype.kind in "bu" else "i"
    return np.dtype(f"<{sign}{min(dtype.itemsize, _PART_BYTES)}")


def write_bits(values: np.ndarray) -> bytes:
    """Any array, bit for bit."""
    little_endian = np.ascontiguousarray(values, values.dtype.newbyteorder("<"))
    parts = little_endian[..., None].view(_part_type(values.dtype))
    return b"".join(map(write_integers, np.moveaxis(parts, -1, 0).copy()))


def read_bits(reader: Reader, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    part_type = _part_type(dtype)
    limits = np.iinfo(part_type)
    highest = 1 if dtype.kind == "b" else limits.max
    parts = np.empty((*shape, dtype.itemsize // part_type.itemsize), part_type)
    for part in np.moveaxis(parts, -1, 0):
        numbers = read_integers(reader, shape)
        if float(numbers.min()) < limits.min or float(numbers.max()) > highest:
            raise reader.container.damaged("a value in it does not fit its type")
        part[...] = numbers
    return parts.view(dtype.newbyteorder("<"))[..., 0].astype(dtype, copy=False)
