"""Kernels: Python functions that run as machine code. docs/kernels.md explains them.

Numba compiles a kernel once for each kind of arguments. Later processes load the code
from a cache, and do not import Numba, which takes longer than most jobs.
"""

import os
import threading
from collections.abc import Callable
from functools import update_wrapper
from typing import Any

import numpy as np

from commonsvd.kernels.cpu.native import code_cache
from commonsvd.kernels.cpu.native.definitions import Definition
from commonsvd.kernels.cpu.native.machine_code import LoadedCode, MachineCode

# The bits of an array's flags for which Numba compiles apart: contiguous in either
# order, aligned, and writable.
_C_ORDER = 0x0001
_F_ORDER = 0x0002
_LAYOUT_FLAGS = _C_ORDER | _F_ORDER | 0x0100 | 0x0400


class NotCompiledError(Exception):
    """A kernel is not in the cache, and this thread does not wait for the compiler."""


class _Waiting(threading.local):
    for_compiler = True


waiting = _Waiting()
_loading = threading.Lock()  # so that the pool's threads compile a kernel only once


def _after_fork() -> None:
    global _loading
    _loading = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _kind(argument: Any) -> Any:
    """All that the code depends on in an argument."""
    if isinstance(argument, np.ndarray):
        layout = argument.flags.num & _LAYOUT_FLAGS
        if layout & _C_ORDER:
            layout &= ~_F_ORDER  # one row is in both orders, and is taken as C
        return argument.dtype, argument.ndim, layout
    if isinstance(argument, tuple):
        return type(argument), *map(_kind, argument)
    return type(argument)


class Kernel(Definition):
    """A function that Python, or another kernel, calls as machine code."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, options)
        self._loaded: dict[tuple, LoadedCode] = {}
        update_wrapper(self, function)

    def __reduce__(self) -> str:
        return self.function.__qualname__

    def __call__(self, *arguments: Any) -> Any:
        kinds = tuple(map(_kind, arguments))
        code = self._loaded.get(kinds) or self._load(kinds, arguments)
        return code(arguments)

    def _load(self, kinds: tuple, arguments: tuple) -> LoadedCode:
        with _loading:
            if kinds not in self._loaded:
                code = self._machine_code(kinds, arguments)
                self._loaded[kinds] = LoadedCode(code, arguments)
            return self._loaded[kinds]

    def _machine_code(self, kinds: tuple, arguments: tuple) -> MachineCode:
        name = code_cache.file_name(self.function, repr(kinds))
        code = code_cache.read(name)
        if code is not None:
            return code
        if not waiting.for_compiler:
            raise NotCompiledError
        from commonsvd.kernels.cpu.native.compiler import compile_kernel

        code = compile_kernel(self, arguments)
        code_cache.write(name, code)
        return code


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Make serial code that releases the GIL, for the engine's threads to run.

    The options are those of `numba.njit`.
    """
    if function is None:
        return lambda later: Kernel(later, options)
    return Kernel(function, options)
