"""A digest of what a function computes: its code, and all the values it refers to."""

import dis
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from commonsvd.kernels.arrays import is_tensor, to_numpy

_LIBRARIES = tuple(
    sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")
)
_ATOMS = (type(None), bool, int, float, complex, str, bytes, np.dtype)
_PICKLE_PROTOCOL = 4  # fixed, since stored fingerprints depend on it


def fingerprint(function: Any) -> str:
    """Equal for two callables that were written alike and hold equal values.

    It opens with the interpreter's name, because each version of Python compiles the
    same text differently.
    """
    digest = _Digest()
    digest.add(function)
    return f"{sys.implementation.cache_tag}:{digest.hash.hexdigest()}"


def are_different(first: str, second: str) -> bool:
    """Whether two fingerprints show that their functions differ.

    Those of two interpreters show nothing.
    """
    same_interpreter = first.partition(":")[0] == second.partition(":")[0]
    return same_interpreter and first != second


class _Digest:
    """A hash of a graph of objects, which may have cycles."""

    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        # By id, each object's number and the object, held so that no id is used twice.
        self.seen: dict[int, tuple[int, Any]] = {}

    def add(self, value: Any) -> None:
        if isinstance(value, _ATOMS):
            self.hash.update(f"{value!r},".encode())
        elif isinstance(value, tuple):
            # A tuple cannot hold itself, and Python shares equal ones at will.
            self._add_parts(value)
        elif id(value) in self.seen:
            self.add(f"object {self.seen[id(value)][0]}")
        else:
            self.seen[id(value)] = len(self.seen), value
            self._add_object(value)

    def _add_object(self, value: Any) -> None:
        if is_tensor(value) and not value.is_sparse:
            value = to_numpy(value)
        if type(value) in (np.ndarray, np.memmap) and not value.dtype.hasobject:
            self.add((value.dtype, value.shape))
            self.hash.update(value.ravel().view(np.uint8).data)
        else:
            self._add_parts((type(value).__name__, *_parts(value)))

    def _add_parts(self, parts: tuple[Any, ...]) -> None:
        self.add(len(parts))
        for part in parts:
            self.add(part)


def _parts(value: Any) -> list[Any]:
    """The values that make up an object."""
    if type(value) is list:
        return value
    if type(value) is dict:
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
    return _definition_parts(value)


def _definition_parts(value: Any) -> list[Any]:
    """The parts of code, a function, a class or a module; else the object's state."""
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    return _state(value)


def _function_parts(function: FunctionType) -> list[Any]:
    """Its code, defaults and closure, and the user's globals that it reads."""
    code = function.__code__
    cells = [_contents(cell) for cell in function.__closure__ or ()]
    parts = [code, function.__defaults__, function.__kwdefaults__, *cells]
    if code.co_filename.startswith(_LIBRARIES):
        return parts  # a library's globals are not the user's settings
    read = list(_names_read(code))
    global_names = {name for operation, name in read if operation == "LOAD_GLOBAL"}
    global_values = [function.__globals__.get(name) for name in sorted(global_names)]
    parts += global_values
    for module in (*cells, *global_values):
        if isinstance(module, ModuleType) and _is_users(module):
            # Its attributes may be settings, such as `config.scale`.
            parts += [vars(module).get(name) for _, name in read]
    return parts


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None


def _names_read(code: CodeType) -> Iterator[tuple[str, str]]:
    """The globals and attributes that some code loads, also in its inner functions."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
            yield instruction.opname, instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _names_read(instruction.argval)


def _is_users(module: ModuleType | None) -> bool:
    """Whether a module is the user's own, and not an installed library."""
    name = getattr(module, "__name__", "__main__")
    path = getattr(module, "__file__", None) or ""
    return name not in sys.builtin_module_names and not path.startswith(_LIBRARIES)


def _class_parts(kind: type) -> list[Any]:
    if not _is_users(sys.modules.get(kind.__module__)):
        return [kind.__module__, kind.__qualname__]
    members = []
    for name, member in vars(kind).items():
        if name == "__call__" or not name.startswith(("__", "_abc_")):
            members.append((name, member))
    return [kind.__bases__, *members]


def _state(value: Any) -> list[Any]:
    """What pickling would keep: that covers partials, callable objects and frames."""
    try:
        reduced = value.__reduce_ex__(_PICKLE_PROTOCOL)
    except Exception:
        # What cannot be pickled may raise anything, and is known by its text alone.
        return [repr(value)]
    if isinstance(reduced, str):
        return [reduced]
    return [tuple(part) if isinstance(part, Iterator) else part for part in reduced]
