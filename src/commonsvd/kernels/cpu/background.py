"""Compiling in another process, while this one works with NumPy.

A trial is a function and its arguments. It makes the smallest call that needs the same
kernels as a job. A thread would not do: it would hold the GIL, and end with a script.
"""

import os
import pickle
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from commonsvd.kernels.cpu.jit import NotCompiledError, waiting
from commonsvd.kernels.cpu.native import code_cache

Trial: TypeAlias = tuple[Any, ...]

_LOW_PRIORITY = 10
_MOST_WAIT_SECONDS = 60  # after that, this process compiles for itself

# For each trial that was started here, a thread that ends with its process.
_compiling: dict[Trial, threading.Thread] = {}


def is_compiled(trial: Trial) -> bool:
    """Whether the trial's kernels are in the cache. If so, they are now loaded."""
    function, *arguments = trial
    waiting.for_compiler = False
    try:
        function(*arguments)
    except NotCompiledError:
        return False
    finally:
        waiting.for_compiler = True
    return True


def start(trial: Trial) -> bool:
    """Begin to compile the trial's kernels, and return whether that was possible."""
    import subprocess

    # In an application that embeds Python, the executable is some other program.
    is_python = Path(sys.executable or "").name.lower().startswith("python")
    if not is_python or code_cache.folder() is None:
        return False
    try:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, pickle.dumps(trial).hex()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    except OSError:
        return False
    _compiling[trial] = threading.Thread(target=process.wait, daemon=True)
    _compiling[trial].start()
    return True


def finish(trial: Trial) -> None:
    """Wait for the trial's process, if there is one."""
    if trial in _compiling:
        _compiling[trial].join(_MOST_WAIT_SECONDS)


if __name__ == "__main__":
    with suppress(AttributeError):  # Windows has no `nice`
        os.nice(_LOW_PRIORITY)
    run, *given = pickle.loads(bytes.fromhex(sys.argv[1]))
    run(*given)
