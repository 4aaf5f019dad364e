"""The frame of a coded file: magic, version and checksum, and the numbers within."""

import struct
import zlib
from dataclasses import dataclass

from commonsvd.errors import InputError

_START = struct.Struct("<3sBI")  # magic, version, checksum
_LONGEST_NUMBER = 10  # bytes of a varint, which hold 64 bits


def varint(number: int) -> bytes:
    """Seven bits to a byte, the lowest first. A set top bit means that more follow."""
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(0x80 | (number & 0x7F))
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def varints(*numbers: int) -> bytes:
    return b"".join(varint(int(number)) for number in numbers)


def sized(block: bytes) -> bytes:
    """A block after its length."""
    return varint(len(block)) + block


def real(number: float) -> bytes:
    """A float64 as a varint of its bytes reversed, so that round numbers are short."""
    return varint(int.from_bytes(struct.pack(">d", number), "little"))


@dataclass(frozen=True)
class Container:
    """A kind of file. The texts are for messages."""

    magic: bytes
    version: int
    noun: str
    writer: str

    def damaged(self, reason: object) -> InputError:
        return InputError(
            f"the {self.noun} is damaged ({reason}): restore it or {self.writer} it "
            "again"
        )

    def seal(self, body: bytes) -> bytes:
        """`body` after the magic, the version and its checksum."""
        return _START.pack(self.magic, self.version, zlib.crc32(body)) + body

    def open(self, data: object) -> tuple["Reader", int]:
        """A reader that stands at the body, and the checksum that the file gives."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InputError(
                f"data is a {type(data).__name__}: pass the bytes that {self.writer} "
                "returned"
            )
        reader = Reader(data, self)
        if reader.data[: len(self.magic)] != self.magic:
            raise InputError(
                f"this is not a {self.noun}: pass what {self.writer} wrote"
            )
        _, version, checksum = _START.unpack(reader.take(_START.size))
        if version > self.version:
            raise InputError(
                f"the {self.noun} has format version {version}, "
                f"and this release reads up to {self.version}: upgrade commonsvd"
            )
        if version < 1:
            raise self.damaged("it has no version")
        return reader, checksum

    def verify(self, body: bytes | memoryview, checksum: int, seed: int = 0) -> None:
        if zlib.crc32(body, seed) != checksum:
            raise self.damaged("its checksum does not match")


class Reader:
    """Reads bytes in order without copying them, and never past their end."""

    def __init__(
        self, data: bytes | bytearray | memoryview, container: Container
    ) -> None:
        view = memoryview(data)
        if not view.c_contiguous:
            view = memoryview(view.tobytes())
        self.data = view.cast("B")
        self.container = container
        self.at = 0

    @property
    def remaining(self) -> int:
        return len(self.data) - self.at

    def take(self, count: int) -> memoryview:
        if count > self.remaining:
            raise self.container.damaged("it ends too soon")
        self.at += count
        return self.data[self.at - count : self.at]

    def number(self, most: int = 2**64 - 1, *, least: int = 0) -> int:
        """The inverse of `varint`."""
        result = 0
        for index in range(_LONGEST_NUMBER):
            (byte,) = self.take(1)
            result |= (byte & 0x7F) << (7 * index)
            if byte < 0x80:
                break
        if byte >= 0x80 or not least <= result <= most:
            raise self.container.damaged("a number in it is out of range")
        return result

    def sized(self) -> memoryview:
        return self.take(self.number())

    def real(self) -> float:
        (number,) = struct.unpack(">d", self.number().to_bytes(8, "little"))
        return number

    def finish(self) -> None:
        if self.remaining:
            raise self.container.damaged("it goes on after its end")
