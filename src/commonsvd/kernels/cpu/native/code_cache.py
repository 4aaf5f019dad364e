"""Machine code on disk, named after all that it depends on."""

import hashlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from commonsvd.kernels.cpu.native.machine_code import MachineCode
from commonsvd.kernels.cpu.native.processor import VECTOR_BYTES, description

_ROOT = Path(__file__).parents[4]
_IN_PACKAGE = Path(__file__).with_name("__pycache__")
# The names are only looked ahead at, since the match may run on into the next import.
_IMPORT = re.compile(rb"from (commonsvd[\w.]*) import (?=\(?([\w,\s]*))")
_DIGEST_BYTES = 8  # tell edits apart, and keep paths short for Windows


def _digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=_DIGEST_BYTES).digest()


@cache
def _imported_files(path: Path) -> list[Path]:
    """The files of this package that a file imports, or imports from."""
    files = []
    for module, names in _IMPORT.findall(path.read_bytes()):
        stem = _ROOT.joinpath(*module.decode().split("."))
        if stem.is_dir():
            files += [
                stem / f"{name}.py" for name in re.findall(r"\w+", names.decode())
            ]
        else:
            files.append(stem.with_suffix(".py"))
    return [file for file in files if file.is_file()]


@cache
def _source_digest(path: Path) -> str:
    """Of a file, and of all that may be compiled into its kernels."""
    files = [path]
    for file in files:
        files.extend(new for new in _imported_files(file) if new not in files)
    return _digest(b"".join(file.read_bytes() for file in files)).hex()


def file_name(function: Callable[..., Any], kinds: str) -> str | None:
    """Of the code for these kinds of arguments, unless no file defines the kernel."""
    source = Path(function.__code__.co_filename)
    if source.suffix != ".py" or not source.is_file() or function.__closure__:
        return None
    checked = os.environ.get("NUMBA_BOUNDSCHECK")
    machine = (description(), VECTOR_BYTES, sys.platform, object.__basicsize__)
    setting = (kinds, machine, checked)
    variant = _digest(repr(setting).encode()).hex()
    owner = f"{source.parent.parent.name}.{source.stem}.{function.__name__}"
    return f"{owner}-{_source_digest(source)}-{variant}.code"


@cache
def folder() -> Path | None:
    """The first folder that can be written to, if there is one."""
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    candidates = [Path(chosen, "commonsvd")] if chosen else []
    candidates.append(_IN_PACKAGE)
    with suppress(RuntimeError):  # a user may have no home
        candidates.append(Path.home() / ".cache" / "commonsvd")
    for candidate in candidates:
        with suppress(OSError):
            candidate.mkdir(parents=True, exist_ok=True)
            if os.access(candidate, os.W_OK):
                return candidate
    return None


def read(name: str | None) -> MachineCode | None:
    """The code, if its file is there and whole."""
    place = folder()
    if name is None or place is None:
        return None
    try:
        stored = (place / name).read_bytes()
    except OSError:
        return None
    content = stored[_DIGEST_BYTES:]
    if _digest(content) != stored[:_DIGEST_BYTES]:
        return None
    results, _, object_file = content.partition(b"\n")
    return MachineCode(object_file, results.decode())


def write(name: str | None, code: MachineCode) -> None:
    """Keep the code if the disk has room. A file written in part is never read."""
    place = folder()
    if name is None or place is None:
        return
    content = code.results.encode() + b"\n" + code.object_file
    with suppress(OSError):
        (place / name).write_bytes(_digest(content) + content)
        if place == _IN_PACKAGE:  # the other folders may serve several releases
            _remove_outdated(place, name)


def _remove_outdated(place: Path, name: str) -> None:
    owner, source, _ = name.rsplit("-", 2)
    for path in place.glob(f"{owner}-*.code"):
        if source not in path.name:
            path.unlink()
