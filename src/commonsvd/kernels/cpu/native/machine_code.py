"""A compiled kernel, and how Python calls it.

The code has one C function, `ENTRY`. It takes a buffer for the results, and then the
arguments, with arrays as Python objects. It returns null, or the address of an error.
"""

import ctypes
import pickle
import struct
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding

from commonsvd.kernels.cpu.native.definitions import flattened
from commonsvd.kernels.cpu.native.processor import target_machine

ENTRY = "entry"


class MachineCode(NamedTuple):
    object_file: bytes
    results: str  # their `struct` format: empty for None, one letter for one number


class _Error(ctypes.Structure):
    """The start of Numba's record of an exception, which it pickles as it compiles."""

    _fields_ = (("pickled", ctypes.c_void_p), ("size", ctypes.c_int32))

    def exception(self) -> BaseException:
        kind, arguments, _ = pickle.loads(ctypes.string_at(self.pickled, self.size))
        return kind(*(arguments or ()))


def _c_type(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        return ctypes.py_object
    return np.ctypeslib.as_ctypes_type(np.dtype(type(argument)))


class LoadedCode:
    """Machine code in memory, for arguments of the same kinds as those given."""

    def __init__(self, code: MachineCode, arguments: tuple) -> None:
        # The engine owns the memory of the code.
        self._engine = binding.create_mcjit_compiler(
            binding.parse_assembly(""), target_machine()
        )
        self._engine.add_object_file(binding.ObjectFileRef.from_data(code.object_file))
        self._engine.finalize_object()
        # A function of this type releases the GIL.
        prototype = ctypes.CFUNCTYPE(
            ctypes.c_void_p, ctypes.c_void_p, *map(_c_type, flattened(arguments))
        )
        self._entry = prototype(self._engine.get_function_address(ENTRY))
        self._results = struct.Struct(code.results)
        self._buffer = ctypes.c_char * self._results.size
        self._is_flat = not any(
            argument is None or isinstance(argument, tuple) for argument in arguments
        )

    def __call__(self, arguments: tuple) -> Any:
        buffer = self._buffer()
        flat = arguments if self._is_flat else flattened(arguments)
        error = self._entry(buffer, *flat)
        if error:
            raise _Error.from_address(error).exception()
        results = self._results.unpack(buffer)
        if len(results) == 1:
            return results[0]
        return results or None
