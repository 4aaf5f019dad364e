"""The bytes and the text of a file that may be compressed."""

import mmap
import unicodedata
import warnings
from contextlib import suppress
from functools import partial
from importlib import import_module
from io import BytesIO
from pathlib import Path

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.threads import parallel_map
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import FilePath, refusing
from commonsvd.io.files.wording import option

_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_MAP_ABOVE = 1 << 16  # bytes; copying a smaller file costs next to nothing
_OPENING = 1000  # bytes or letters that tell text from a binary file
_PIECE = 32 << 20  # bytes that are unpacked, or checked, at a time
_COPIES = 2  # the content, and what is parsed from it


def ending(path: FilePath) -> str:
    """The ending that tells a file's format: ".csv" for "A.CSV.gz"."""
    name = Path(Path(path).name.lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSORS else name.suffix


def read_bytes(path: FilePath) -> bytes:
    """A file's content, unpacked. There must be room to parse it as well."""
    path = Path(path)
    module = _COMPRESSORS.get(path.suffix.lower())
    if module is None:
        require_memory(_COPIES * path.stat().st_size, f"Reading {path}")
        return path.read_bytes()
    content = BytesIO()
    task = f"Reading even the first part of {path}, unpacked,"
    with refusing(path), import_module(module).open(path) as file:
        while content.write(file.read(_PIECE)):
            require_memory(_COPIES * content.tell(), task)
    return content.getvalue()


def read_text(path: FilePath, encoding: str | None = None) -> str:
    """A file's text, without a byte-order mark, and with line feeds as line ends."""
    content = read_bytes(path)
    if encoding:
        text = _decode_as(content, path, encoding)
    else:
        text = _decode_by_detection(content, path)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text


def map_utf8(path: FilePath, encoding: str | None = None) -> bytes | mmap.mmap:
    """A file's text as UTF-8.

    A large file that is already so is mapped: copying takes as long as parsing.
    """
    path = Path(path)
    as_it_is = encoding is None and path.suffix.lower() not in _COMPRESSORS
    if as_it_is and path.stat().st_size > _MAP_ABOVE:
        with path.open("rb") as file, suppress(OSError, UnicodeDecodeError):
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if b"\0" not in content[:_OPENING]:
                runs = line_runs(content, 0, _PIECE)
                parallel_map(partial(_require_utf8, content), runs)
                return content
    return read_text(path, encoding).encode()


def line_runs(content: bytes | mmap.mmap, start: int, size: int) -> list[slice]:
    """Runs of whole lines, each of a little over `size` bytes."""
    runs = []
    while start < len(content):
        line_end = content.find(b"\n", start + size)
        stop = len(content) if line_end < 0 else line_end + 1
        runs.append(slice(start, stop))
        start = stop
    return runs


def _require_utf8(content: mmap.mmap, run: slice) -> None:
    """Raise UnicodeDecodeError for other text. ASCII need not be decoded."""
    piece = np.frombuffer(content, np.uint8)[run]
    if piece.max() > 0x7F:
        str(piece.data, "utf-8")


def _decode_as(content: bytes, path: FilePath, encoding: str) -> str:
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        remedy = f"correct {option('encoding')}, or leave it out"
        raise InputError(
            f"{path} cannot be read as {encoding} ({error}): {remedy}"
        ) from error


def _decode_by_detection(content: bytes, path: FilePath) -> str:
    from chardet import detect

    encoding = detect(content, max_bytes=len(content) + 1)["encoding"] or "utf-8"
    text = None
    with suppress(LookupError, UnicodeError):
        text = content.decode(encoding).removeprefix("\ufeff")
    # One code that is no letter may be a stray.
    if text is None or sum(map(_is_no_letter, text[:_OPENING])) > 1:
        raise InputError(
            f"{path} is a binary file of an unknown format: "
            "give it the ending of its format, "
            "or save the data as .npy, .h5 or .csv"
        )
    if not encoding.lower().startswith(("ascii", "utf")):
        warnings.warn(
            f"{path} is read as {encoding}: "
            f"give {option('encoding')} if its letters look wrong",
            stacklevel=2,
        )
    return text


def _is_no_letter(character: str) -> bool:
    """A zero, or a code that Unicode leaves unused.

    The higher planes still gain letters, so they do not count.
    """
    return character == "\0" or (
        character <= "\uffff" and unicodedata.category(character) == "Cn"
    )
