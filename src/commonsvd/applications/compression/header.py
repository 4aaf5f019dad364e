"""The file around the tiles: its header, and the frame of each tile.

docs/compression-format.md gives the format, of which the constants here are a part.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from commonsvd.applications.bitstream.container import (
    Container,
    Reader,
    real,
    sized,
    varint,
    varints,
)
from commonsvd.engine.memory import require_memory

CONTAINER = Container(b"\x89CZ", 1, "compressed array", "compress")
MOST_AXES = 5
MOST_TILE_VALUES = 1 << 23  # so that a short file cannot ask for endless memory
LONGEST_TILE_SIDE = 1 << 16
BOUNDS = ("rms_error", "max_error", "error")
_TYPES = ("b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")
DTYPES = {
    np.dtype(order + code).str.encode(): np.dtype(order + code)
    for order in "<>"
    for code in _TYPES
}

_DTYPE_BYTES = 3
_LONGEST_SIDE = 2**63 - 1
_CHECKSUM = struct.Struct("<I")
_LEAST_FRAME = _CHECKSUM.size + 2  # with a length, and the tile's flags
_MOST_INFLATION = 1032  # of zlib's streams
_DESCRIPTION_COPIES = 4  # in memory while it is parsed


@dataclass(frozen=True)
class Header:
    """`fill_value` is that of a masked array. `description` stays deflated."""

    dtype: np.dtype
    shape: tuple[int, ...]
    tile: tuple[int, ...]
    bound: tuple[str, float]
    fill_value: np.ndarray | None = None
    description: bytes | memoryview = b""

    @property
    def counts(self) -> list[int]:
        """Tiles along each axis."""
        return [-(-n // side) for n, side in zip(self.shape, self.tile, strict=True)]

    def window(self, place: tuple[int, ...]) -> tuple[slice, ...]:
        return tuple(
            slice(index * side, min((index + 1) * side, length))
            for index, side, length in zip(place, self.tile, self.shape, strict=True)
        )

    def windows(self) -> Iterator[tuple[slice, ...]]:
        return map(self.window, product(*map(range, self.counts)))

    def to_bytes(self) -> bytes:
        fill = b""
        if self.fill_value is not None:
            fill = self.fill_value.astype(self.dtype).tobytes()
        kind, size = self.bound
        parts = [
            self.dtype.str.encode(),
            varints(len(self.shape), *self.shape, *self.tile, BOUNDS.index(kind)),
            real(size),
            sized(fill),
            sized(bytes(self.description)),
        ]
        return CONTAINER.seal(sized(b"".join(parts)))


def deflate(description: bytes) -> bytes:
    if not description:
        return b""
    return varint(len(description)) + zlib.compress(description)


def inflate(stored: bytes | memoryview) -> bytes:
    if not stored:
        return b""
    reader = Reader(stored, CONTAINER)
    length = reader.number(_MOST_INFLATION * len(stored), least=1)
    require_memory(_DESCRIPTION_COPIES * length, "The labels", "use a larger machine")
    stream = zlib.decompressobj()
    try:
        description = stream.decompress(reader.take(reader.remaining), length + 1)
    except zlib.error as error:
        raise CONTAINER.damaged("its labels cannot be unpacked") from error
    if len(description) != length or not stream.eof:
        raise CONTAINER.damaged("its labels are not as long as it says")
    return description


def _seed(header_checksum: int, number: int) -> int:
    """It binds a tile to its header and to its place."""
    return (header_checksum + number) % 2**32


def frame(body: bytes, header: bytes, number: int) -> bytes:
    """Tile `number` of the file that begins with `header`."""
    checksum = zlib.crc32(body, _seed(CONTAINER.open(header)[1], number))
    return _CHECKSUM.pack(checksum) + sized(body)


def _read_header(reader: Reader) -> Header:
    dtype = DTYPES.get(bytes(reader.take(_DTYPE_BYTES)))
    if dtype is None:
        raise CONTAINER.damaged("it names no type of number")
    axes = reader.number(MOST_AXES, least=1)
    shape = tuple(reader.number(_LONGEST_SIDE, least=1) for _ in range(axes))
    tile = tuple(reader.number(min(n, LONGEST_TILE_SIDE), least=1) for n in shape)
    if math.prod(tile) > MOST_TILE_VALUES:
        raise CONTAINER.damaged("its tiles are too large")
    bound = (BOUNDS[reader.number(len(BOUNDS) - 1)], reader.real())
    fill = bytes(reader.sized())
    if len(fill) not in (0, dtype.itemsize):
        raise CONTAINER.damaged("its fill value is not of its type")
    fill_value = np.frombuffer(fill, dtype).reshape(()) if fill else None
    description = reader.sized()
    reader.finish()
    return Header(dtype, shape, tile, bound, fill_value, description)


class Frames:
    """The header and the tiles of a file. A tile's bytes are touched only on demand."""

    def __init__(self, data: object) -> None:
        reader, self._checksum = CONTAINER.open(data)
        start = reader.at
        body = reader.sized()
        CONTAINER.verify(reader.data[start : reader.at], self._checksum)
        self.header = _read_header(Reader(body, CONTAINER))
        self.data = reader.data

        count = math.prod(self.header.counts)
        if count * _LEAST_FRAME > reader.remaining:
            raise CONTAINER.damaged("it ends too soon")
        self._starts = np.empty(count, np.int64)
        for number in range(count):
            self._starts[number] = reader.at
            reader.take(_CHECKSUM.size)
            reader.sized()
        reader.finish()

    def body(self, place: tuple[int, ...]) -> memoryview:
        """The bytes of a tile, once its checksum is good."""
        number = int(np.ravel_multi_index(place, self.header.counts))
        reader = Reader(self.data[self._starts[number] :], CONTAINER)
        (checksum,) = _CHECKSUM.unpack(reader.take(_CHECKSUM.size))
        body = reader.sized()
        CONTAINER.verify(body, checksum, _seed(self._checksum, number))
        return body
