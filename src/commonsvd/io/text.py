"""The bytes and the text of a file that may be compressed."""

import mmap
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
from commonsvd.io.loaded import FilePath, refusing
from commonsvd.io.wording import option

_COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_MAP_ABOVE = 1 << 16  # bytes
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
            require_memory(2 * content.tell(), f"Reading even the first part of {path}, unpacked,")
    return content.getvalue()


def read_text(path: FilePath, encoding: str | None = None) -> str:
    """A file's text, without a byte-order mark and with "\\n" for every kind of line end."""
    return _decode(read_bytes(path), path, encoding)


def map_utf8(path: FilePath, encoding: str | None = None) -> bytes | mmap.mmap:
    """A file's text as UTF-8. A large file that is already so is mapped: copying takes as long as parsing."""
    path = Path(path)
    if encoding is None and path.suffix.lower() not in _COMPRESSORS and path.stat().st_size > _MAP_ABOVE:
        with path.open("rb") as file, suppress(OSError, UnicodeDecodeError):
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if b"\0" not in content[:2]:
                parallel_map(partial(_require_utf8, content), line_runs(content, 0, _PIECE))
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
    try:
        text = content.decode(encoding or _encoding_of(content, path))
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read as text ({error}): give its encoding with {option('encoding')}"
        ) from error
    text = text.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _encoding_of(content: bytes, path: FilePath) -> str:
    with suppress(UnicodeDecodeError):
        if "\0" not in content.decode()[:2]:  # valid UTF-8 is not open to guessing
            return "utf-8"
    from charset_normalizer import from_bytes

    if (found := from_bytes(content).best()) is None:
        raise InputError(
            f"{path} is not text, nor a format known by this ending: check the name, or give {option('encoding')}"
        )
    if not found.bom:
        warnings.warn(
            f"{path} is read as {found.encoding}: give {option('encoding')} if its letters look wrong", stacklevel=2
        )
    return found.encoding
