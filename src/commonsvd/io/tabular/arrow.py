"""Moving values between Python, NumPy and Arrow, through Arrow's buffers.

`pyarrow.array`, `pyarrow.scalar` and `to_numpy` import pandas, which takes a third of
a short command. So does a compute function that is given a Python value or a NumPy
array. The readers and writers of numeric tables convert with these functions instead.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

_MOST_TEXT_BYTES = 2**31 - 1  # the offsets of a string array have 32 bits


def from_texts(texts: Sequence[str]) -> Any:
    """An Arrow array of strings."""
    joined = "".join(texts)
    content = joined.encode()
    if len(content) >= _MOST_TEXT_BYTES:
        return pa.array(texts, pa.string())  # which splits it into chunks
    lengths = map(len, texts)
    if not joined.isascii():
        lengths = map(len, map(str.encode, texts))
    offsets = np.zeros(len(texts) + 1, np.int32)
    offsets[1:] = np.fromiter(lengths, np.int32, len(texts)).cumsum()
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def text_scalar(text: str) -> Any:
    """A string as an argument for a compute function."""
    return from_texts([text])[0]


def null_scalar(arrow_type: Any) -> Any:
    """A null as an argument for a compute function."""
    return pa.nulls(1, arrow_type)[0]


def from_numpy(values: np.ndarray, nulls: np.ndarray | None = None) -> Any:
    """An Arrow array for a vector of numbers or booleans in native byte order."""
    validity = None if nulls is None else _bitmap(~nulls)
    if values.dtype == bool:
        content = _bitmap(values)
    else:
        content = pa.py_buffer(np.ascontiguousarray(values))
    arrow_type = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(arrow_type, len(values), [validity, content])


def to_flags(condition: Any) -> np.ndarray:
    """A column of booleans as a NumPy array. A null is False."""
    array = _one_chunk(condition)
    if not len(array):
        return np.zeros(0, bool)
    validity, content = array.buffers()
    flags = _bits(content, array)
    if array.null_count:
        flags &= _bits(validity, array)
    return flags


def to_floats(column: Any) -> np.ndarray:
    """A column of float64 as a NumPy array, perhaps read-only. A null is NaN."""
    array = _one_chunk(column)
    if not len(array):
        return np.zeros(0)
    validity, content = array.buffers()
    values = np.frombuffer(content, np.float64, array.offset + len(array))
    values = values[array.offset :]
    if array.null_count:
        return np.where(_bits(validity, array), values, np.nan)
    values.flags.writeable = False  # the memory is the column's
    return values


def _one_chunk(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray) or not len(column):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return column.combine_chunks()


def _bitmap(flags: np.ndarray) -> Any:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _bits(bitmap: Any, array: Any) -> np.ndarray:
    """The bits that belong to `array`, which may be a slice of a longer one."""
    first_byte, first_bit = divmod(array.offset, 8)
    packed = np.frombuffer(bitmap, np.uint8)[first_byte:]
    bits = np.unpackbits(packed, count=first_bit + len(array), bitorder="little")
    return bits[first_bit:].view(bool)
