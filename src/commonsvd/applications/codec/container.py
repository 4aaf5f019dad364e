"""The coded file: a header, a table of tiles, and their bits.

docs/codec.md gives the format, of which all the constants here are a part.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from commonsvd.applications.bitstream.container import Container, Reader, varints
from commonsvd.engine.memory import format_bytes, require_memory
from commonsvd.errors import InputError

CONTAINER = Container(b"\x89BC", 1, "coded image", "encode")
damaged = CONTAINER.damaged
DTYPES = [
    np.dtype(code)
    for code in ("u1", "u2", "i1", "i2", "u4", "i4", "u8", "i8", "f4", "f8")
]
# Values may be anything that 16 bits hold, signed or unsigned.
LOWEST = -32768
HIGHEST = 65535
WIDEST = 65535
MOST_CHANNELS = 4  # colour and opacity
FINEST_STEP = 2.0**-4  # fine enough that rounding restores every pixel
COARSEST_STEP = 2.0**24  # coarse enough that every coefficient rounds to zero
MOST_PIXELS = 1 << 30  # so that a short file cannot ask for endless work
FULL_STRENGTH = 16  # the final filter's strength is in sixteenths
STRONGEST = 24  # one and a half times what was learned
_TILE = 1024  # pixels a side, which bounds the memory of a thread
_WORD = 4  # bytes in one of the entropy coder's words
_FORMS = 8  # a header's "form" is this times the dtype's number, plus the channels
_MODEL = struct.Struct("<4sf")  # fingerprint, step


class CodedTile(NamedTuple):
    strength: int
    bits: bytes | memoryview


@dataclass(frozen=True)
class ImageHeader:
    """What a file says of the whole image. Values run from `low` to `low + span`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    low: int
    span: int
    step: float

    @property
    def sides(self) -> list[int]:
        """A tile's height and width: equal shares, in whole blocks, of at most 1024."""
        sides = []
        for length in self.shape[:2]:
            tiles = math.ceil(length / _TILE)
            sides.append(8 * math.ceil(length / tiles / 8))
        return sides

    def windows(self) -> Iterator[tuple[slice, slice]]:
        height, width = self.sides
        for top in range(0, self.shape[0], height):
            for left in range(0, self.shape[1], width):
                yield slice(top, top + height), slice(left, left + width)


def check_size(shape: tuple[int, ...], dtype: np.dtype, what: str) -> None:
    size = math.prod(shape) * dtype.itemsize
    what = f"{what} of {shape[0]}×{shape[1]} pixels"
    if shape[0] * shape[1] > MOST_PIXELS:
        raise InputError(
            f"{what} would need {format_bytes(size)}, "
            f"and the limit is {MOST_PIXELS:,} pixels"
        )
    require_memory(size, what, "use a machine with more memory")


def _zigzag(number: int) -> int:
    """0, −1, 1, −2, ... as 0, 1, 2, 3, ..."""
    return 2 * number if number >= 0 else -2 * number - 1


def _unzigzag(code: int) -> int:
    return -(code + 1) // 2 if code % 2 else code // 2


def pack(header: ImageHeader, tiles: list[CodedTile], fingerprint: bytes) -> bytes:
    """The bytes of a file."""
    height, width = header.shape[:2]
    channels = header.shape[2] if len(header.shape) == 3 else 0
    form = _FORMS * DTYPES.index(header.dtype) + channels
    numbers = [height, width, form, _zigzag(header.low), header.span]
    for tile in tiles:
        numbers += [tile.strength, len(tile.bits) // _WORD]

    parts: list[bytes | memoryview] = [
        _MODEL.pack(fingerprint, header.step),
        varints(*numbers),
    ]
    parts += [tile.bits for tile in tiles]
    return CONTAINER.seal(b"".join(parts))


def unpack(data: Any, fingerprint: bytes) -> tuple[ImageHeader, list[CodedTile]]:
    """The inverse of `pack`. Whatever is wrong with `data` raises an InputError."""
    reader, checksum = CONTAINER.open(data)
    CONTAINER.verify(reader.data[reader.at :], checksum)
    needed, step = _MODEL.unpack(reader.take(_MODEL.size))
    if needed != fingerprint:
        raise InputError(
            f"the image was coded with model {needed.hex()}, and this is model "
            f"{fingerprint.hex()}: decode it with the model that encoded it"
        )
    header = _read_header(reader, step)
    table = [(reader.number(), reader.number()) for _ in header.windows()]
    tiles = [CodedTile(strength, reader.take(_WORD * n)) for strength, n in table]
    too_strong = max(tile.strength for tile in tiles) > STRONGEST
    if too_strong or reader.remaining:
        raise damaged("its table of tiles does not match its contents")
    return header, tiles


def _read_header(reader: Reader, step: float) -> ImageHeader:
    height, width, form, low_code, span = (reader.number(2**35) for _ in range(5))
    kind, channels = divmod(form, _FORMS)
    low = _unzigzag(low_code)
    good_shape = height > 0 and width > 0 and channels <= MOST_CHANNELS
    good_step = FINEST_STEP <= step <= COARSEST_STEP
    if not (good_shape and good_step and kind < len(DTYPES)):
        raise damaged("its header describes no image")

    dtype = DTYPES[kind]
    limits = np.iinfo(np.int32 if dtype.kind == "f" else dtype)
    lowest = max(LOWEST, limits.min)
    highest = min(HIGHEST, limits.max)
    if span > WIDEST or low < lowest or low + span > highest:
        raise damaged("its range of values does not suit its type")
    shape = (height, width, channels) if channels else (height, width)
    check_size(shape, dtype, "the declared image")
    return ImageHeader(shape, dtype, low, span, step)
