"""How Numba kernels are compiled.

Importing this costs half a second, so small jobs must not.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

_ROOT = Path(__file__).parents[3]
_IMPORT = re.compile(rb"^from (commonsvd[\w.]*) import", re.MULTILINE)
_MARK = "_src"
_DIGITS = 10  # 40 bits tell edits apart, and keep paths short for Windows


def _imported_files(path: Path) -> list[Path]:
    """The files of this package from which a file imports."""
    files: list[Path] = []
    for module in _IMPORT.findall(path.read_bytes()):
        stem = _ROOT.joinpath(*module.decode().split("."))
        if stem.is_dir():
            files.extend(sorted(stem.glob("[!.]*.py")))
        else:
            files.append(stem.with_suffix(".py"))
    return files


@cache
def _source_key(path: Path) -> str:
    """A digest of a file, and of all that may be compiled into its kernels.

    Numba's own cache watches only the file of the function itself.
    """
    digest = hashlib.sha256(numba.__version__.encode())
    files = [path]
    for file in files:
        digest.update(file.read_bytes())
        files.extend(new for new in _imported_files(file) if new not in files)
    return _MARK + digest.hexdigest()[:_DIGITS]


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile serial code that releases the GIL, for the engine's threads to run."""
    if function is None:
        return lambda later: kernel(later, **options)
    options = {
        "nogil": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        **options,
    }
    source = Path(function.__code__.co_filename)
    if not source.is_file():  # typed at a prompt
        return numba.njit(**options)(function)
    # Numba names the cache's files after the function.
    function.__qualname__ += _source_key(source)
    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder is writable: compile in each process
        return numba.njit(**options)(function)
    if not numba.config.DISABLE_JIT:
        dispatcher.compile = _tending_the_cache(dispatcher, source)
    return dispatcher


def _tending_the_cache(dispatcher: Any, source: Path) -> Callable[[Any], Any]:
    """Wrap `compile`, to clear stale files and to survive a full disk."""
    compile_and_save = dispatcher.compile

    def compile_signature(signature: Any) -> Any:
        try:
            return compile_and_save(signature)
        except OSError:
            # Numba keeps the code before it saves it, so this only looks it up.
            return compile_and_save(signature)
        finally:
            if dispatcher.stats.cache_misses:
                _remove_stale_files(dispatcher.stats.cache_path, source)

    return compile_signature


@cache
def _remove_stale_files(folder: str, source: Path) -> None:
    pattern = f"{source.stem}.*{_MARK}{'?' * _DIGITS}-*.nb[ic]"
    with suppress(OSError):
        for path in Path(folder).glob(pattern):
            if _source_key(source) not in path.name:
                path.unlink(missing_ok=True)
