"""The arrays in MAT files. Fields of structs have dotted names, and a cell array of like matrices is a set."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from commonsvd.io.containers.hdf5 import read_hdf5
from commonsvd.io.containers.variables import (
    Role,
    Variable,
    checked_sparse,
    in_memory,
    on_disk,
    unreadable,
)
from commonsvd.io.files.loaded import listing, require_array
from commonsvd.io.files.packing import as_text

# The free text at the top of the files that we write. It settles the axis when they are read again.
OUR_HEADER = b"MATLAB 5.0 MAT-file, written by commonsvd, sets on the first axis"

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TABLES = ("table", "timetable")
_CLASSES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    name: name for name in _INTEGERS
}


def mat_variables(path: Path) -> dict[str, Variable]:
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version

    with path.open("rb") as file:
        set_axis = 0 if file.read(len(OUR_HEADER)) == OUR_HEADER else None
        if matfile_version(file)[0] == 2:
            return _noting_tables(_hdf5_variables(path))
        found = {}
        for name, shape, kind in _contents(file, path):
            if kind in _CLASSES:
                load = partial(_load_plain, path, name, _CLASSES[kind])
                found[name] = Variable(
                    shape, np.dtype(_CLASSES[kind]), load, set_axis=set_axis
                )
            elif kind in ("struct", "cell", "sparse"):
                require_array(
                    f"{name} in {path}",
                    shape[1:] if kind == "sparse" else shape,
                    np.float64,
                )
                found.update(_walk(name, loadmat(file, variable_names=[name])[name]))
            elif kind in _TABLES:
                found[name] = _table(name)
    return _noting_tables(found)


def _contents(file: IO[bytes], path: Path) -> list[tuple[str, tuple[int, ...], str]]:
    """Names, shapes and classes. One object, such as a string or a date, makes `whosmat` fail for the whole file."""
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import varmats_from_mat

    try:
        contents = whosmat(file)
    except TypeError:
        require_array(path, [path.stat().st_size], np.uint8)
        contents = []
        for name, alone in varmats_from_mat(file):
            try:
                contents += whosmat(alone)
            except TypeError:
                own_name, kind = _opaque(loadmat(alone)[name])
                contents.append((own_name, (), kind))
    return [
        entry for entry in contents if entry[0] != "__function_workspace__"
    ]  # the objects' own bytes


def _opaque(value: Any) -> tuple[str, str]:
    """The name and the class of an object."""
    name, _, kind, _ = value.item(0)
    return as_text(name), as_text(kind)


def _table(name: str) -> Variable:
    fault = f"{name} is a MATLAB table, which only MATLAB can read: save it with writetable or table2array"
    return unreadable(fault, role=Role.AUXILIARY)


def _noting_tables(found: dict[str, Variable]) -> dict[str, Variable]:
    """A table may be the data that was meant."""
    if tables := [name for name, variable in found.items() if variable.fault]:
        for variable in found.values():
            variable.notes.append(f"set aside as a MATLAB table: {listing(tables)}")
    return found


def _load_plain(path: Path, name: str, dtype: str) -> Any:
    from scipy.io import loadmat

    with path.open("rb") as file:
        array = loadmat(file, variable_names=[name])[
            name
        ]  # its own mat_dtype option drops imaginary parts
    if not isinstance(array, np.ndarray):
        return checked_sparse(array, path)
    return array if array.dtype.kind == "c" else array.astype(dtype, copy=False)


def _walk(name: str, value: Any) -> Iterator[tuple[str, Variable]]:
    from scipy.io.matlab import MatlabFunction, MatlabOpaque

    if isinstance(
        value, MatlabOpaque | MatlabFunction
    ):  # their numbers are addresses, not data
        if isinstance(value, MatlabOpaque) and _opaque(value)[1] in _TABLES:
            yield name, _table(name)
    elif hasattr(value, "tocsr"):
        yield name, in_memory(checked_sparse(value, name))
    elif not isinstance(value, np.ndarray) or value.size == 0:
        return
    elif value.dtype.names:
        for field in value.dtype.names:
            yield from _walk(
                f"{name}.{field}",
                value[field].item() if value.size == 1 else value[field],
            )
    elif value.dtype == object:
        yield from _walk_cells(name, list(value.ravel(order="F")))
    elif value.dtype.kind in "biufc":
        # MATLAB stores whole doubles as small integers, and within a struct their class is not reported.
        yield (
            name,
            in_memory(
                value.astype(float) if value.dtype.kind in "iu" else value,
                set_axis=None,
            ),
        )


def _walk_cells(name: str, cells: list[Any]) -> Iterator[tuple[str, Variable]]:
    arrays = [cell for cell in cells if isinstance(cell, np.ndarray)]
    if len(arrays) == len(cells) and all(array.dtype.kind == "U" for array in arrays):
        yield name, in_memory(np.array(["".join(array.ravel()) for array in arrays]))
    elif len(arrays) == len(cells) and all(
        a.dtype.kind in "biufc" and a.shape == arrays[0].shape for a in arrays
    ):
        stack = np.stack(arrays)
        stack = stack.reshape(len(stack), -1) if min(stack.shape[1:]) == 1 else stack
        yield (
            name,
            in_memory(stack.astype(float) if stack.dtype.kind in "iu" else stack),
        )
    else:
        for number, cell in enumerate(cells, 1):
            yield from _walk(f"{name}.{number}", cell)


def _hdf5_variables(path: Path) -> dict[str, Variable]:
    """Version 7.3 is HDF5 with the axes in reverse."""
    import h5py

    found: dict[str, Variable] = {}

    def visit(name: str, node: Any) -> None:
        kind = np.bytes_(node.attrs.get("MATLAB_class", b"")).decode()
        key = name.replace("/", ".")
        if (
            name.startswith("#")
            or "MATLAB_empty" in node.attrs
            or "MATLAB_sparse" in node.parent.attrs
        ):
            return
        if "MATLAB_sparse" in node.attrs:
            found[key] = in_memory(_sparse_group(node, path))
        elif kind in _TABLES:
            found[key] = _table(key)
        elif isinstance(node, h5py.Dataset) and node.dtype == h5py.ref_dtype:
            cells = [
                node.file[reference]
                for reference in _whole(node, path).ravel(order="F")
            ]
            if all(
                isinstance(cell, h5py.Dataset) and _is_numeric(cell) for cell in cells
            ):
                found.update(_walk_cells(key, [_whole(cell, path) for cell in cells]))
        elif isinstance(node, h5py.Dataset) and (kind in _CLASSES or not kind):
            dtype = (
                np.result_type(node.dtype[0], 1j)
                if node.dtype.names
                else np.dtype(_CLASSES.get(kind, node.dtype))
            )
            fetch = partial(_read_reversed, path.resolve(), name, dtype)
            found[key] = on_disk(
                node.shape[::-1],
                dtype,
                fetch,
                path.stat().st_size,
                node.chunks and node.chunks[::-1],
            )
            found[key].set_axis = None

    with h5py.File(path, "r") as file:
        file.visititems(visit)
    return found


def _is_numeric(node: Any) -> bool:
    return (
        np.bytes_(node.attrs.get("MATLAB_class", b"")).decode() in _CLASSES
        and "MATLAB_empty" not in node.attrs
    )


def _from_stored(array: np.ndarray) -> np.ndarray:
    return (array["real"] + 1j * array["imag"] if array.dtype.names else array).T


def _whole(node: Any, path: Path) -> np.ndarray:
    require_array(path, node.shape, node.dtype)
    return _from_stored(node[...])


def _read_reversed(path: Path, name: str, dtype: np.dtype, index: Any) -> np.ndarray:
    index = ... if index is ... else index[::-1]
    return _from_stored(read_hdf5(path, name, index)).astype(dtype, copy=False)


def _sparse_group(group: Any, path: Path) -> Any:
    from scipy.sparse import csc_array

    starts = _whole(group["jc"], path).astype(np.int64)
    values, rows = (
        _whole(group[part], path) if part in group else np.empty(0)
        for part in ("data", "ir")
    )
    shape = (int(group.attrs["MATLAB_sparse"]), len(starts) - 1)
    return checked_sparse(
        csc_array((values, rows.astype(np.int64), starts), shape), path
    )
