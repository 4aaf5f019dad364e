"""The arrays in MAT files.

Fields of structs have dotted names, and a cell array of like matrices is a set.
"""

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

# The free text at the top of the files that we write. It settles the axis when they are
# read again.
OUR_HEADER = b"MATLAB 5.0 MAT-file, written by commonsvd, sets on the first axis"

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TABLES = ("table", "timetable")
_CLASSES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    name: name for name in _INTEGERS
}
_HDF5_VERSION = 2  # SciPy's major number for version 7.3


def mat_variables(path: Path) -> dict[str, Variable]:
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version

    with path.open("rb") as file:
        set_axis = 0 if file.read(len(OUR_HEADER)) == OUR_HEADER else None
        if matfile_version(file)[0] == _HDF5_VERSION:
            return _noting_tables(_hdf5_variables(path))
        found = {}
        for name, shape, kind in _contents(file, path):
            if kind in _CLASSES:
                dtype = _CLASSES[kind]
                load = partial(_load_plain, path, name, dtype)
                found[name] = Variable(shape, np.dtype(dtype), load, set_axis=set_axis)
            elif kind in ("struct", "cell", "sparse"):
                # A sparse matrix holds at least an offset for each column.
                held = shape[1:] if kind == "sparse" else shape
                require_array(f"{name} in {path}", held, np.float64)
                value = loadmat(file, variable_names=[name])[name]
                found.update(_walk(name, value))
            elif kind in _TABLES:
                found[name] = _table(name)
    return _noting_tables(found)


def _contents(file: IO[bytes], path: Path) -> list[tuple[str, tuple[int, ...], str]]:
    """Names, shapes and classes.

    One object, such as a string or a date, makes `whosmat` fail for the whole file.
    """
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
    # The objects' own bytes.
    return [entry for entry in contents if entry[0] != "__function_workspace__"]


def _opaque(value: Any) -> tuple[str, str]:
    """The name and the class of an object."""
    name, _, kind, _ = value.item(0)
    return as_text(name), as_text(kind)


def _table(name: str) -> Variable:
    fault = (
        f"{name} is a MATLAB table, which only MATLAB can read: "
        "save it with writetable or table2array"
    )
    return unreadable(fault, role=Role.AUXILIARY)


def _noting_tables(found: dict[str, Variable]) -> dict[str, Variable]:
    """A table may be the data that was meant."""
    tables = [name for name, variable in found.items() if variable.fault]
    if tables:
        for variable in found.values():
            variable.notes.append(f"set aside as a MATLAB table: {listing(tables)}")
    return found


def _load_plain(path: Path, name: str, dtype: str) -> Any:
    from scipy.io import loadmat

    with path.open("rb") as file:
        # Its own mat_dtype option drops imaginary parts.
        array = loadmat(file, variable_names=[name])[name]
    if not isinstance(array, np.ndarray):
        return checked_sparse(array, path)
    return array if array.dtype.kind == "c" else array.astype(dtype, copy=False)


def _walk(name: str, value: Any) -> Iterator[tuple[str, Variable]]:
    """The arrays within a value from `loadmat`, with their dotted names."""
    from scipy.io.matlab import MatlabFunction, MatlabOpaque

    if isinstance(value, MatlabOpaque | MatlabFunction):
        # Their numbers are addresses, not data.
        if isinstance(value, MatlabOpaque) and _opaque(value)[1] in _TABLES:
            yield name, _table(name)
    elif hasattr(value, "tocsr"):
        yield name, in_memory(checked_sparse(value, name))
    elif not isinstance(value, np.ndarray) or value.size == 0:
        return
    elif value.dtype.names:
        for field in value.dtype.names:
            member = value[field].item() if value.size == 1 else value[field]
            yield from _walk(f"{name}.{field}", member)
    elif value.dtype == object:
        yield from _walk_cells(name, list(value.ravel(order="F")))
    elif value.dtype.kind in "biufc":
        yield name, in_memory(_as_doubles(value), set_axis=None)


def _as_doubles(array: np.ndarray) -> np.ndarray:
    """MATLAB stores whole doubles as small integers.

    Within a struct or a cell their class is not reported.
    """
    return array.astype(float) if array.dtype.kind in "iu" else array


def _walk_cells(name: str, cells: list[Any]) -> Iterator[tuple[str, Variable]]:
    """Cells of text, or like arrays of numbers, are one array. Others are numbered."""
    if all(isinstance(cell, np.ndarray) for cell in cells):
        kinds = {cell.dtype.kind for cell in cells}
        if kinds <= {"U"}:
            texts = ["".join(cell.ravel()) for cell in cells]
            yield name, in_memory(np.array(texts))
            return
        if kinds <= set("biufc") and len({cell.shape for cell in cells}) == 1:
            stack = np.stack(cells)
            if min(stack.shape[1:]) == 1:  # vectors
                stack = stack.reshape(len(stack), -1)
            yield name, in_memory(_as_doubles(stack))
            return
    for number, cell in enumerate(cells, 1):
        yield from _walk(f"{name}.{number}", cell)


def _hdf5_variables(path: Path) -> dict[str, Variable]:
    """Version 7.3 is HDF5 with the axes in reverse."""
    import h5py

    found: dict[str, Variable] = {}

    def visit(name: str, node: Any) -> None:
        # Internal groups, empty arrays, and the parts of a sparse matrix.
        if (
            name.startswith("#")
            or "MATLAB_empty" in node.attrs
            or "MATLAB_sparse" in node.parent.attrs
        ):
            return
        kind = _matlab_class(node)
        key = name.replace("/", ".")
        is_dataset = isinstance(node, h5py.Dataset)
        if "MATLAB_sparse" in node.attrs:
            found[key] = in_memory(_sparse_group(node, path))
        elif kind in _TABLES:
            found[key] = _table(key)
        elif is_dataset and node.dtype == h5py.ref_dtype:
            references = _whole(node, path).ravel(order="F")
            cells = [node.file[reference] for reference in references]
            if all(map(_is_numeric, cells)):
                found.update(_walk_cells(key, [_whole(cell, path) for cell in cells]))
        elif is_dataset and (kind in _CLASSES or not kind):
            found[key] = _reversed_variable(path, name, node)

    with h5py.File(path, "r") as file:
        file.visititems(visit)
    return found


def _reversed_variable(path: Path, name: str, node: Any) -> Variable:
    if node.dtype.names:  # real and imaginary parts
        dtype = np.result_type(node.dtype[0], 1j)
    else:
        dtype = np.dtype(_CLASSES.get(_matlab_class(node), node.dtype))
    fetch = partial(_read_reversed, path.resolve(), name, dtype)
    chunks = node.chunks[::-1] if node.chunks else None
    variable = on_disk(node.shape[::-1], dtype, fetch, path.stat().st_size, chunks)
    variable.set_axis = None
    return variable


def _matlab_class(node: Any) -> str:
    return np.bytes_(node.attrs.get("MATLAB_class", b"")).decode()


def _is_numeric(node: Any) -> bool:
    import h5py

    if not isinstance(node, h5py.Dataset) or "MATLAB_empty" in node.attrs:
        return False
    return _matlab_class(node) in _CLASSES


def _from_stored(array: np.ndarray) -> np.ndarray:
    if array.dtype.names:
        array = array["real"] + 1j * array["imag"]
    return array.T


def _whole(node: Any, path: Path) -> np.ndarray:
    require_array(path, node.shape, node.dtype)
    return _from_stored(node[...])


def _read_reversed(path: Path, name: str, dtype: np.dtype, index: Any) -> np.ndarray:
    index = ... if index is ... else index[::-1]
    return _from_stored(read_hdf5(path, name, index)).astype(dtype, copy=False)


def _sparse_group(group: Any, path: Path) -> Any:
    from scipy.sparse import csc_array

    def part(name: str) -> np.ndarray:
        # A matrix of zeros stores no values and no rows.
        return _whole(group[name], path) if name in group else np.empty(0)

    starts = _whole(group["jc"], path).astype(np.int64)
    rows = part("ir").astype(np.int64)
    shape = (int(group.attrs["MATLAB_sparse"]), len(starts) - 1)
    return checked_sparse(csc_array((part("data"), rows, starts), shape), path)
