"""The coded file: a header, a table of tiles, and their bits. docs/codec.md gives the format."""

import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from commonsvd.engine.memory import format_bytes, require_memory
from commonsvd.errors import InputError

MAGIC, VERSION = b"\x89BC", 1
DTYPES = [
    np.dtype(code)
    for code in ("u1", "u2", "i1", "i2", "u4", "i4", "u8", "i8", "f4", "f8")
]
LOWEST, HIGHEST, WIDEST = -32768, 65535, 65535
FINEST_STEP, COARSEST_STEP = 2.0**-4, 2.0**24
MOST_PIXELS = 1 << 30
STRONGEST = 24  # the final filter's strength, in sixteenths
_TILE = 1024
_START = struct.Struct("<3sBI")  # magic, version, checksum of all that follows
_MODEL = struct.Struct("<4sf")  # fingerprint, step


class Tile(NamedTuple):
    strength: int
    bits: bytes


@dataclass(frozen=True)
class Header:
    """What a file says about the whole image. Its values run from `low` to `low + span`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    low: int
    span: int
    step: float

    @property
    def sides(self) -> list[int]:
        """A tile's height and width: equal shares, in whole blocks, of at most 1024."""
        return [
            8 * math.ceil(side / math.ceil(side / _TILE) / 8) for side in self.shape[:2]
        ]

    def windows(self) -> Iterator[tuple[slice, slice]]:
        height, width = self.sides
        for top in range(0, self.shape[0], height):
            for left in range(0, self.shape[1], width):
                yield slice(top, top + height), slice(left, left + width)


def damaged(reason: object) -> InputError:
    return InputError(
        f"the coded image is damaged ({reason}): restore it or encode it again"
    )


def check_size(shape: tuple[int, ...], dtype: np.dtype, what: str) -> None:
    size = math.prod(shape) * dtype.itemsize
    what = f"{what} of {shape[0]}×{shape[1]} pixels"
    if shape[0] * shape[1] > MOST_PIXELS:
        raise InputError(
            f"{what} would need {format_bytes(size)}, and the limit is {MOST_PIXELS:,} pixels"
        )
    require_memory(size, what, "use a machine with more memory")


def _varint(number: int) -> bytes:
    return (
        bytes([number])
        if number < 128
        else bytes([128 | number & 127]) + _varint(number >> 7)
    )


class _Reader:
    def __init__(self, data: bytes, at: int) -> None:
        self.data, self.at = data, at

    def take(self, count: int) -> bytes:
        if count > len(self.data) - self.at:
            raise damaged("it ends too soon")
        self.at += count
        return self.data[self.at - count : self.at]

    def number(self) -> int:
        result = 0
        for shift in range(0, 35, 7):
            (byte,) = self.take(1)
            result |= (byte & 127) << shift
            if byte < 128:
                return result
        raise damaged("a number in its header is too long")


def pack(header: Header, tiles: list[Tile], fingerprint: bytes) -> bytes:
    height, width, channels = (*header.shape, 0)[:3]
    low = 2 * abs(header.low) - (header.low < 0)
    numbers = [
        height,
        width,
        8 * DTYPES.index(header.dtype) + channels,
        low,
        header.span,
    ]
    numbers += [
        number for tile in tiles for number in (tile.strength, len(tile.bits) // 4)
    ]
    body = b"".join(
        [
            _MODEL.pack(fingerprint, header.step),
            *map(_varint, numbers),
            *(tile.bits for tile in tiles),
        ]
    )
    return _START.pack(MAGIC, VERSION, zlib.crc32(body)) + body


def unpack(data: Any, fingerprint: bytes) -> tuple[Header, list[Tile]]:
    """The inverse of `pack`. Whatever is wrong with `data`, the error is an InputError."""
    reader = _open(data)
    needed, step = _MODEL.unpack(reader.take(_MODEL.size))
    if needed != fingerprint:
        raise InputError(
            f"the image was coded with model {needed.hex()}, and this is model {fingerprint.hex()}: "
            "decode it with the model that encoded it"
        )
    header = _read_header(reader, step)
    table = [(reader.number(), reader.number()) for _ in header.windows()]
    tiles = [Tile(strength, reader.take(4 * words)) for strength, words in table]
    if (
        reader.at != len(reader.data)
        or max(tile.strength for tile in tiles) > STRONGEST
    ):
        raise damaged("its table of tiles does not match its contents")
    return header, tiles


def _open(data: Any) -> _Reader:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InputError(
            f"data is a {type(data).__name__}: pass the bytes that encode returned"
        )
    reader = _Reader(bytes(data), 0)
    if not reader.data.startswith(MAGIC):
        raise InputError(
            "this is not a coded image: pass what the codec's encode wrote"
        )
    _, version, checksum = _START.unpack(reader.take(_START.size))
    if version > VERSION:
        raise InputError(
            f"the coded image has format version {version}, and this release reads up to {VERSION}: upgrade commonsvd"
        )
    if version < 1 or checksum != zlib.crc32(reader.data[_START.size :]):
        raise damaged("its checksum does not match")
    return reader


def _read_header(reader: _Reader, step: float) -> Header:
    height, width, form, low, span = (reader.number() for _ in range(5))
    (kind, channels), low = divmod(form, 8), -(low + 1) // 2 if low % 2 else low // 2
    if (
        not height
        or not width
        or channels > 4
        or kind >= len(DTYPES)
        or not FINEST_STEP <= step <= COARSEST_STEP
    ):
        raise damaged("its header describes no image")
    dtype = DTYPES[kind]
    holds = np.iinfo(np.int32 if dtype.kind == "f" else dtype)
    if (
        span > WIDEST
        or low < max(LOWEST, holds.min)
        or low + span > min(HIGHEST, holds.max)
    ):
        raise damaged("its range of values does not suit its type")
    shape = (height, width, channels) if channels else (height, width)
    check_size(shape, dtype, "the declared image")
    return Header(shape, dtype, low, span, step)
