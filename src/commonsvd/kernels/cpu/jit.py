"""How Numba kernels are compiled.

Importing this costs half a second, so small jobs must not.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba

_KERNEL_FILES = ("kernels/cpu/**/*.py", "applications/*/kernels/*.py")
_MARK = "_src"
_DIGITS = 10  # 40 bits tell edits apart, and keep paths short for Windows


def _source_key() -> str:
    """A digest of all the kernels, which are compiled into each other.

    Numba's own cache watches only the file of the function itself.
    """
    package = Path(__file__).parents[2]
    paths = [path for pattern in _KERNEL_FILES for path in package.glob(pattern)]
    digest = hashlib.sha256(numba.__version__.encode())
    for path in sorted(paths):
        with suppress(FileNotFoundError):  # an editor's lock is a link to nowhere
            digest.update(path.read_bytes())
    return _MARK + digest.hexdigest()[:_DIGITS]


_KEY = _source_key()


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
    function.__qualname__ += _KEY  # Numba names the cache's files after it
    try:
        dispatcher = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder is writable: compile in each process
        return numba.njit(**options)(function)
    if not numba.config.DISABLE_JIT:
        dispatcher.compile = _tending_the_cache(dispatcher)
    return dispatcher


def _tending_the_cache(dispatcher: Any) -> Callable[[Any], Any]:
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
                _remove_stale_files(dispatcher.stats.cache_path)

    return compile_signature


@cache
def _remove_stale_files(folder: str) -> None:
    with suppress(OSError):
        for path in Path(folder).glob(f"*{_MARK}{'?' * _DIGITS}-*.nb[ic]"):
            if _KEY not in path.name:
                path.unlink(missing_ok=True)
