"""The arrays in .npy and .npz files."""

import math
import os
import weakref
import zipfile
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from commonsvd.engine.memory import format_bytes
from commonsvd.errors import InputError
from commonsvd.io.containers.variables import Variable, checked_sparse, in_memory
from commonsvd.io.files.loaded import dimensions, require_array

_LONGEST_READ = 1 << 30  # bytes; some systems refuse a read of 2 GB


def _npy_header(
    file: IO[bytes], length: int, title: object
) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, Fortran order and type, if the file's `length` can hold as much."""
    if np.lib.format.read_magic(file) == (1, 0):
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, fortran, dtype = np.lib.format.read_array_header_2_0(file)
    size = math.prod(shape) * dtype.itemsize
    if not dtype.hasobject and size > length - file.tell():
        raise InputError(
            f"{title} declares {dimensions(shape)} values, which would need "
            f"{format_bytes(size)}, but holds only {format_bytes(length)}: "
            "it is cut short or damaged, so copy or save it again"
        )
    return shape, fortran, dtype


def npy_variables(path: Path) -> dict[str, Variable]:
    with path.open("rb") as file:
        shape, fortran, dtype = _npy_header(file, path.stat().st_size, path)
        read = _NpyReader(
            path.resolve(), shape, dtype, None if fortran else file.tell()
        )
    return {"": Variable(shape, dtype, partial(np.load, path), read)}


class _NpyReader:
    """Positional reads, which take no address space and leave no pages resident.

    All threads share one open file, because the system reads ahead only within one.
    """

    def __init__(
        self, path: Path, shape: tuple[int, ...], dtype: np.dtype, offset: int | None
    ) -> None:
        self.path = path
        self.shape = shape
        self.dtype = dtype
        self.offset = offset

    def __reduce__(self) -> tuple[Any, ...]:
        return _NpyReader, (self.path, self.shape, self.dtype, self.offset)

    def __call__(self, index: tuple[slice, ...]) -> np.ndarray:
        start = index[0].start
        stop = index[0].stop
        if start is None or self.offset is None or not hasattr(os, "preadv"):
            return np.array(np.load(self.path, mmap_mode="r")[index])
        values = np.empty((stop - start, *self.shape[1:]), self.dtype)
        unfilled = values.reshape(-1).view(np.uint8)
        position = self.offset + start * values[:1].nbytes
        while len(unfilled):
            target = unfilled[:_LONGEST_READ].data
            count = os.preadv(self._descriptor, [target], position)
            if not count:
                raise EOFError("it became shorter while it was read")
            unfilled = unfilled[count:]
            position += count
        return values

    @cached_property
    def _descriptor(self) -> int:
        descriptor = os.open(self.path, os.O_RDONLY)
        weakref.finalize(self, os.close, descriptor)
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_SEQUENTIAL)
        return descriptor


def npz_variables(path: Path) -> dict[str, Variable]:
    found = {}
    # Opened once for all members; it closes when they are dropped.
    opened = cache(partial(np.load, path))
    with zipfile.ZipFile(path) as archive:
        if "manifest.json" in archive.namelist():
            raise InputError(
                f"{path} is a saved model, not data: "
                "open it with commonsvd.load or commonsvd info"
            )
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                continue
            name = member.filename.removesuffix(".npy")
            title = f"{name} in {path}"
            with archive.open(member) as file:
                shape, _, dtype = _npy_header(file, member.file_size, title)
            found[name] = Variable(shape, dtype, partial(_load_member, opened, name))
    has_sparse_parts = {"format", "shape", "data"} <= found.keys()
    if has_sparse_parts and found["format"].dtype.kind in "SU":
        return {"": _sparse_npz(path, found)}
    return found


def stacked(variables: dict[str, Variable]) -> dict[str, Variable]:
    """Like matrices, as `numpy.savez(path, *matrices)` stores them, as one set."""
    names = [f"arr_{number}" for number in range(len(variables))]
    if len(names) < 2 or variables.keys() != set(names):
        return variables
    parts = [variables[name] for name in names]
    forms = {(part.shape, part.dtype) for part in parts}
    if len(forms) > 1 or len(parts[0].shape) != 2:
        return variables

    def load() -> np.ndarray:
        return np.stack([part.load() for part in parts])

    return {"": Variable((len(parts), *parts[0].shape), parts[0].dtype, load)}


def _load_member(opened: Callable[[], Any], name: str) -> np.ndarray:
    return opened()[name]


def _sparse_npz(path: Path, parts: dict[str, Variable]) -> Variable:
    from scipy.sparse import load_npz

    require_array(path, [sum(part.size for part in parts.values())], np.uint8, copies=2)
    return in_memory(checked_sparse(load_npz(path), path))
