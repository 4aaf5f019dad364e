"""The compressor as a codec of Zarr, which finds it by the entry point "commonsvd".

To change a part of a chunk, Zarr decodes the chunk and encodes it again. The errors of
the values that stay would then add up. So a chunk is a list of *sheets*, each a
compressed array at some corner, and a change lays a new sheet over the old ones.
"""

import asyncio
import math
import operator
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from zarr.abc.codec import ArrayBytesCodec

from commonsvd.applications.bitstream.container import Reader, sized, varint, varints
from commonsvd.applications.compression.compressing import (
    Compression,
    chosen_bound,
    kept_values,
)
from commonsvd.applications.compression.decompressing import (
    CompressedArray,
    description_bytes,
)
from commonsvd.applications.compression.header import (
    BOUNDS,
    CONTAINER,
    DTYPES,
    MOST_AXES,
)
from commonsvd.engine.threads import serial
from commonsvd.errors import InputError

NAME = "commonsvd"


class _Sheet(NamedTuple):
    corner: tuple[int, ...]
    data: bytes


class _Chunk(NamedTuple):
    """`tops` has, for each value, the number of the sheet that shows there."""

    sheets: list[_Sheet]
    values: np.ndarray
    tops: np.ndarray | None


# The chunks that this task has just decoded. Zarr encodes them next if it is writing.
_decoded: ContextVar[tuple[_Chunk | None, ...]] = ContextVar(NAME, default=())


def _folded(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape with one to five axes. Any more are merged into the first."""
    merged = max(1, len(shape) - MOST_AXES + 1)
    return math.prod(shape[:merged]), *shape[merged:]


def _read_chunk(data: bytes, shape: tuple[int, ...], dtype: np.dtype) -> _Chunk:
    reader = Reader(data, CONTAINER)
    sheets: list[_Sheet] = []
    values = np.empty(shape, dtype)
    tops = None
    for _ in range(reader.number(least=1)):
        corner = tuple(reader.number(length - 1) for length in shape)
        sheet = _Sheet(corner, bytes(reader.sized()))
        array = CompressedArray(sheet.data)
        ends = map(operator.add, corner, array.shape)
        window = tuple(map(slice, corner, ends))
        fits = array.shape == (values[window].shape if sheets else shape)
        fits &= array.dtype.str[1:] == dtype.str[1:]
        if not fits or description_bytes(array) != _signature(corner, len(sheets) > 0):
            raise CONTAINER.damaged("a chunk does not fit its Zarr array")
        decoded = array[...]
        shown = ~np.ma.getmask(decoded)
        np.copyto(values[window], decoded, where=shown)
        if sheets:
            tops = np.zeros(shape, np.int32) if tops is None else tops
            np.copyto(tops[window], len(sheets), where=shown)
        sheets.append(sheet)
    reader.finish()
    return _Chunk(sheets, values, tops)


def _signature(corner: tuple[int, ...], is_laid_over: bool) -> bytes:
    """A sheet's description repeats its corner, which its checksum then covers."""
    return varints(*corner) if is_laid_over else b""


def _differ(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    bits = f"u{first.itemsize}"
    return first.view(bits) != second.view(bits)


def _bounding_box(places: np.ndarray) -> tuple[slice, ...]:
    box = []
    for axis in range(places.ndim):
        others = tuple(other for other in range(places.ndim) if other != axis)
        used = np.flatnonzero(places.any(axis=others))
        box.append(slice(int(used[0]), int(used[-1]) + 1))
    return tuple(box)


def _still_shown(before: _Chunk, changed: np.ndarray) -> list[_Sheet]:
    """The first sheet stays in any case, since it gives every value."""
    if before.tops is None:
        return before.sheets
    shown = np.bincount(before.tops[~changed], minlength=len(before.sheets))
    shown[0] = 1
    return [sheet for sheet, count in zip(before.sheets, shown, strict=True) if count]


@dataclass(frozen=True)
class ZarrCodec(ArrayBytesCodec):
    """`compress` for each chunk of a Zarr array. Pass it as the `serializer`.

    Its parameters are those of `compress`, and hold in each chunk. The array's fill
    value is always kept exactly. Reading needs only that commonsvd is installed.

    Parameters
    ----------
    rms_error, max_error, error : float, optional
        Exactly one bound.
    keep : float or list of float, optional
        Further values to restore exactly.

    Examples
    --------
    >>> import numpy as np
    >>> import zarr
    >>> import commonsvd as cs
    >>> X = np.sin(np.arange(600.0)).reshape(20, 30)
    >>> stored = zarr.create_array({}, data=X, serializer=cs.ZarrCodec(max_error=0.01))
    >>> bool(np.abs(stored[...] - X).max() <= 0.01)
    True
    """

    rms_error: float | None = None
    max_error: float | None = None
    error: float | None = None
    keep: Any = ()

    is_fixed_size = False

    def __post_init__(self) -> None:
        self._bound()
        kept_values(self.keep, np.dtype(float))
        finite = [
            value for value in np.ravel(self.keep).tolist() if math.isfinite(value)
        ]
        object.__setattr__(self, "keep", tuple(finite))

    def _bound(self) -> tuple[str, float]:
        return chosen_bound(**{name: getattr(self, name) for name in BOUNDS})

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        configuration: dict[str, Any] = dict([self._bound()])
        if self.keep:
            configuration["keep"] = list(self.keep)
        return {"name": NAME, "configuration": configuration}

    def evolve_from_array_spec(self, array_spec: Any) -> Self:
        dtype = array_spec.dtype.to_native_dtype()
        if dtype.str.encode() not in DTYPES:
            raise InputError(
                f"the array holds {dtype} values: this codec takes floats and integers"
            )
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError("the size depends on the values")

    def _sheet(self, values: np.ndarray, corner: Any, fill_value: Any) -> _Sheet:
        """Without a corner, the first of its chunk."""
        # Zarr pads the chunks at an edge, and that must not dilute an RMS error.
        keep = [kept_values(each, values.dtype) for each in (self.keep, fill_value)]
        signature = _signature(corner or (), corner is not None)
        parts: list[bytes] = []
        compression = Compression(
            values, self._bound(), None, np.concatenate(keep), signature
        )
        compression.write(parts.append)
        return _Sheet(corner or (0,) * values.ndim, b"".join(parts))

    def _sheets(
        self, values: np.ndarray, before: _Chunk | None, fill_value: Any
    ) -> list[_Sheet]:
        form = (values.shape, values.dtype)
        if before is None or (before.values.shape, before.values.dtype) != form:
            return [self._sheet(values, None, fill_value)]
        changed = _differ(values, before.values)
        if changed.all():
            return [self._sheet(values, None, fill_value)]
        if not changed.any():
            return before.sheets
        box = _bounding_box(changed)
        part = np.ma.MaskedArray(values[box], ~changed[box])
        corner = tuple(side.start for side in box)
        return [*_still_shown(before, changed), self._sheet(part, corner, fill_value)]

    def _encode_chunk(self, chunk: Any, spec: Any, before: _Chunk | None) -> Any:
        if chunk is None:
            return None
        dtype = spec.dtype.to_native_dtype()
        values = np.asarray(chunk.as_numpy_array(), dtype).reshape(_folded(spec.shape))
        with serial():  # Zarr and Dask work on many chunks at once
            sheets = self._sheets(values, before, spec.fill_value)
        parts = [varints(*sheet.corner) + sized(sheet.data) for sheet in sheets]
        return spec.prototype.buffer.from_bytes(varint(len(parts)) + b"".join(parts))

    @staticmethod
    def _decode_chunk(data: Any, spec: Any) -> _Chunk | None:
        if data is None:
            return None
        dtype = spec.dtype.to_native_dtype()
        with serial():
            return _read_chunk(data.to_bytes(), _folded(spec.shape), dtype)

    async def encode(self, chunks_and_specs: Iterable[tuple[Any, Any]]) -> list[Any]:
        """Zarr's call for a batch of chunks."""
        pairs = list(chunks_and_specs)
        earlier = _decoded.get()
        _decoded.set(())
        if len(earlier) != len(pairs):
            earlier = (None,) * len(pairs)
        jobs = [
            asyncio.to_thread(self._encode_chunk, *pair, before)
            for pair, before in zip(pairs, earlier, strict=True)
        ]
        return list(await asyncio.gather(*jobs))

    async def decode(self, chunks_and_specs: Iterable[tuple[Any, Any]]) -> list[Any]:
        """Zarr's call for a batch of chunks."""
        pairs = list(chunks_and_specs)
        jobs = [asyncio.to_thread(self._decode_chunk, *pair) for pair in pairs]
        chunks = await asyncio.gather(*jobs)
        _decoded.set(tuple(chunks))
        buffers = []
        for chunk, (_, spec) in zip(chunks, pairs, strict=True):
            # A copy, since Zarr may write into it.
            values = None if chunk is None else chunk.values.reshape(spec.shape).copy()
            wrap = spec.prototype.nd_buffer.from_numpy_array
            buffers.append(None if values is None else wrap(values))
        return buffers
