"""The arrays in .npy, .npz, HDF5 and Zarr files, listed without reading them."""

import math
import os
import weakref
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from commonsvd.engine.memory import format_bytes
from commonsvd.errors import InputError
from commonsvd.io.loaded import dimensions, require_array

_BEST_PACKING = 2000  # real data does not shrink further; an array that was declared and never written does


@dataclass
class Variable:
    shape: tuple[int, ...]
    dtype: np.dtype
    load: Callable[[], Any]
    read: Callable[[int, int, int], np.ndarray] | None = None  # (axis, start, stop), if it can stay on disk
    chunks: tuple[int, ...] | None = None
    sparse: bool = False
    set_axis: int | None = 0  # None where the format has no custom

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def in_memory(array: Any, **fields: Any) -> Variable:
    return Variable(array.shape, array.dtype, lambda: array, sparse=not isinstance(array, np.ndarray), **fields)


def along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))


def _npy_header(file: IO[bytes], length: int, title: object) -> tuple[tuple[int, ...], bool, np.dtype]:
    formats = np.lib.format
    read = formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
    shape, fortran, dtype = read(file)
    if not dtype.hasobject and (size := math.prod(shape) * dtype.itemsize) > length - file.tell():
        raise InputError(
            f"{title} declares {dimensions(shape)} values, which would need {format_bytes(size)}, but holds only "
            f"{format_bytes(length)}: it is cut short or damaged, so copy or save it again"
        )
    return shape, fortran, dtype


def npy_variables(path: Path) -> dict[str, Variable]:
    with path.open("rb") as file:
        shape, fortran, dtype = _npy_header(file, path.stat().st_size, path)
        read = _NpyReader(path.resolve(), shape, dtype, None if fortran else file.tell())
    return {"": Variable(shape, dtype, partial(np.load, path), read)}


class _NpyReader:
    """Positional reads, which take no address space and leave no pages resident.

    All threads share one open file, because the system reads ahead only within one.
    """

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype, offset: int | None) -> None:
        self.path, self.shape, self.dtype, self.offset = path, shape, dtype, offset

    def __reduce__(self) -> tuple[Any, ...]:
        return _NpyReader, (self.path, self.shape, self.dtype, self.offset)

    def __call__(self, axis: int, start: int, stop: int) -> np.ndarray:
        if axis or self.offset is None or not hasattr(os, "preadv"):
            return np.array(np.load(self.path, mmap_mode="r")[along(axis, start, stop)])
        values = np.empty((stop - start, *self.shape[1:]), self.dtype)
        rest, at = values.reshape(-1).view(np.uint8), self.offset + start * values[:1].nbytes
        while len(rest):
            if not (count := os.preadv(self._descriptor, [rest[: 1 << 30].data], at)):
                raise EOFError("it became shorter while it was read")
            rest, at = rest[count:], at + count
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
    opened = cache(partial(np.load, path))  # once for all members; it closes when they are dropped
    with zipfile.ZipFile(path) as archive:
        if "manifest.json" in archive.namelist():
            raise InputError(f"{path} is a saved model, not data: open it with commonsvd.load or commonsvd info")
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                name = member.filename.removesuffix(".npy")
                with archive.open(member) as file:
                    shape, _, dtype = _npy_header(file, member.file_size, f"{name} in {path}")
                found[name] = Variable(shape, dtype, partial(_load_member, opened, name))
    if {"format", "shape", "data"} <= found.keys() and found["format"].dtype.kind in "SU":
        return {"": _sparse_npz(path, found)}
    return found


def stacked(variables: dict[str, Variable]) -> dict[str, Variable]:
    """Like matrices without names, as `numpy.savez(path, *matrices)` stores them, as one set."""
    parts = [variables[name] for k in range(len(variables)) if (name := f"arr_{k}") in variables]
    forms = {(part.shape, part.dtype) for part in parts}
    if len(parts) < max(2, len(variables)) or len(forms) > 1 or len(parts[0].shape) != 2:
        return variables
    return {"": Variable((len(parts), *parts[0].shape), parts[0].dtype, lambda: np.stack([p.load() for p in parts]))}


def _load_member(opened: Callable[[], Any], name: str) -> np.ndarray:
    return opened()[name]


def _sparse_npz(path: Path, parts: dict[str, Variable]) -> Variable:
    from scipy.sparse import load_npz

    require_array(path, [sum(part.size for part in parts.values())], np.uint8, 2)
    return in_memory(checked_sparse(load_npz(path), path))


def checked_sparse(matrix: Any, title: object) -> Any:
    """A CSR array whose indices are known to be in range; SciPy's routines trust them."""
    from scipy.sparse import csr_array

    require_array(f"the row index of {title}", matrix.shape[:1], np.int64)
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return csr_array(matrix)


def hdf5_variables(path: Path) -> dict[str, Variable]:
    import h5py

    found = {}

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape is not None:
            found[name] = on_disk(node, partial(read_hdf5, path.resolve(), name), path.stat().st_size)

    with h5py.File(path, "r") as file:
        file.visititems(visit)
    return found


def read_hdf5(path: Path, name: str, index: Any) -> np.ndarray:
    import h5py

    with h5py.File(path, "r") as file:  # opened for each read, so that the array can be pickled and survives a fork
        return np.asarray(file[name][index])


def zarr_variables(path: Path) -> dict[str, Variable]:
    import zarr

    root = zarr.open(path.resolve(), mode="r")
    nodes = [("", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
    stored = sum(file.stat().st_size for file in path.rglob("*"))
    return {name: on_disk(node, node.__getitem__, stored) for name, node in nodes if isinstance(node, zarr.Array)}


def on_disk(node: Any, fetch: Callable[[Any], Any], stored_bytes: int) -> Variable:
    variable = Variable(tuple(node.shape), np.dtype(node.dtype), partial(fetch, ...), chunks=node.chunks)
    if variable.size <= _BEST_PACKING * stored_bytes:
        variable.read = partial(_read_run, fetch)
    return variable


def _read_run(fetch: Callable[[Any], Any], axis: int, start: int, stop: int) -> np.ndarray:
    return fetch(along(axis, start, stop))
