"""The bytes and the text of a file that may be compressed."""

import mmap
import unicodedata
import warnings
from contextlib import suppress
from functools import partial
from importlib import import_module
from io import BytesIO
from itertools import pairwise
from pathlib import Path

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.threads import parallel_map
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import FilePath, refusing
from commonsvd.io.files.wording import option

_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_MAP_ABOVE = 1 << 16  # bytes
_OPENING = 1000  # bytes or letters that tell text from a binary file
_PIECE = 32 << 20


def ending(path: FilePath) -> str:
    """The ending that tells a file's format: ".csv" for "A.CSV.gz"."""
    name = Path(Path(path).name.lower())
    return Path(name.stem).suffix if name.suffix in _COMPRESSORS else name.suffix


def read_bytes(path: FilePath) -> bytes:
    """A file's content, unpacked. There must be room to parse it as well."""
    path = Path(path)
    if (module := _COMPRESSORS.get(path.suffix.lower())) is None:
        require_memory(2 * path.stat().st_size, f"Reading {path}")
        return path.read_bytes()
    content = BytesIO()
    with refusing(path), import_module(module).open(path) as file:
        while content.write(file.read(_PIECE)):
            require_memory(
                2 * content.tell(), f"Reading even the first part of {path}, unpacked,"
            )
    return content.getvalue()


def read_text(path: FilePath, encoding: str | None = None) -> str:
    """A file's text, without a byte-order mark and with "\\n" for every kind of line end."""
    return _decode(read_bytes(path), path, encoding)


def map_utf8(path: FilePath, encoding: str | None = None) -> bytes | mmap.mmap:
    """A file's text as UTF-8. A large file that is already so is mapped: copying takes as long as parsing."""
    path = Path(path)
    if (
        encoding is None
        and path.suffix.lower() not in _COMPRESSORS
        and path.stat().st_size > _MAP_ABOVE
    ):
        with path.open("rb") as file, suppress(OSError, UnicodeDecodeError):
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if b"\0" not in content[:_OPENING]:
                parallel_map(
                    partial(_require_utf8, content), line_runs(content, 0, _PIECE)
                )
                return content
    return read_text(path, encoding).encode()


def line_runs(content: bytes | mmap.mmap, start: int, size: int) -> list[slice]:
    """Runs of whole lines, each of a little over `size` bytes."""
    cuts = [start]
    while cuts[-1] < len(content):
        cuts.append(content.find(b"\n", cuts[-1] + size) + 1 or len(content))
    return [slice(*pair) for pair in pairwise(cuts)]


def _require_utf8(content: mmap.mmap, run: slice) -> None:
    if (piece := np.frombuffer(content, np.uint8)[run]).max() > 127:
        str(piece.data, "utf-8")


def _decode(content: bytes, path: FilePath, encoding: str | None) -> str:
    from chardet import detect

    used = (
        encoding or detect(content, max_bytes=len(content) + 1)["encoding"] or "utf-8"
    )
    try:
        text = content.decode(used).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        if encoding:
            remedy = f"correct {option('encoding')}, or leave it out"
            raise InputError(
                f"{path} cannot be read as {encoding} ({error}): {remedy}"
            ) from error
        text = "\0\0"
    if (
        not encoding and sum(map(_is_no_letter, text[:_OPENING])) > 1
    ):  # one may be a stray
        raise InputError(
            f"{path} is a binary file of an unknown format: give it the ending of its format, "
            "or save the data as .npy, .h5 or .csv"
        )
    if not encoding and not used.lower().startswith(("ascii", "utf")):
        warnings.warn(
            f"{path} is read as {used}: give {option('encoding')} if its letters look wrong",
            stacklevel=2,
        )
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _is_no_letter(character: str) -> bool:
    """A zero, or a code that Unicode leaves unused. The higher planes still gain letters, so they do not count."""
    return character == "\0" or (
        character <= "\uffff" and unicodedata.category(character) == "Cn"
    )
