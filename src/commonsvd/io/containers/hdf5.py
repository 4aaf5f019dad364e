"""The arrays in HDF5 files, wherever their links lead."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.containers.conventions import Stored, as_declared, known_attributes
from commonsvd.io.containers.hdf5_parts import joined_parts, missing_part
from commonsvd.io.containers.single_cell import anndata_variables, is_anndata
from commonsvd.io.containers.variables import Role, Variable, on_disk, unreadable
from commonsvd.io.files.packing import as_text, has_spare_value

_HDF4 = b"\x0e\x03\x13\x01"
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def hdf5_variables(path: Path) -> dict[str, Variable]:
    import h5py

    with path.open("rb") as stream:
        if stream.read(len(_HDF4)) == _HDF4:
            raise InputError(
                f"{path} is HDF4, which is not read: convert it to HDF5 or NetCDF"
            )
    opened = partial(h5py.File, path.resolve(), "r")
    with opened() as file:
        first_names = {file["/"]: ""}
        nodes = dict(_walk(file, first_names))
        datasets = {name: node for name, node in nodes.items() if _holds_values(node)}
        found = as_declared(
            path,
            {
                name: _stored(path, name, node, first_names)
                for name, node in datasets.items()
            },
        )
        for name, node in nodes.items():
            if isinstance(node, h5py.ExternalLink | h5py.SoftLink):
                found[name] = unreadable(_broken_link(path, name, node))
        if is_anndata(file) or path.suffix.lower() == ".h5ad":
            return anndata_variables(path, found, opened)
        groups = {"": file} | {
            name: node for name, node in nodes.items() if isinstance(node, h5py.Group)
        }
        for name, group in groups.items():
            found |= joined_parts(path, name, group, found)
    return found | _aliases(
        found, {name: first for name, first in nodes.items() if isinstance(first, str)}
    )


def read_hdf5(path: Path, name: str, index: Any) -> np.ndarray:
    import h5py

    with (
        h5py.File(path, "r") as file
    ):  # opened for each read, so that the array can be pickled and survives a fork
        node = file[name]
        if (
            node.dtype.itemsize == 1
            and (stored := node.id.get_type()).get_class() == h5py.h5t.BITFIELD
        ):
            flags = np.empty(
                node.shape, np.uint8
            )  # PyTables' booleans, which h5py cannot convert
            node.id.read(h5py.h5s.ALL, h5py.h5s.ALL, flags, stored)
            return flags[index]
        return np.asarray(node[index])


def _walk(root: Any, first_names: dict[Any, str]) -> Iterator[tuple[str, Any]]:
    """Each name with its node; with the link, if that is broken; or with the name that the node had before."""
    import h5py

    direct = [(name, root, name) for name in reversed(list(root))]
    linked: list[tuple[str, Any, str]] = []
    while (
        direct or linked
    ):  # soft links come last, so that an array goes by its own name
        name, group, member = (
            direct.pop() if (is_direct := bool(direct)) else linked.pop(0)
        )
        link = group.get(member, getlink=True)
        if is_direct and isinstance(link, h5py.SoftLink):
            linked.append((name, group, member))
            continue
        try:
            node = group[member]
        except (KeyError, OSError, RuntimeError):
            if isinstance(link, h5py.HardLink):
                raise
            yield name, link
            continue
        first = first_names.setdefault(node, name)
        yield name, node if first == name else first
        if first == name and isinstance(node, h5py.Group):
            direct += [
                (f"{name}/{child}", node, child) for child in reversed(list(node))
            ]


def _holds_values(node: Any) -> bool:
    import h5py

    if not isinstance(node, h5py.Dataset) or node.shape is None:
        return False
    return not as_text(node.attrs.get("NAME", "")).startswith(_BARE_DIMENSION)


def _stored(path: Path, name: str, node: Any, first_names: dict[Any, str]) -> Stored:
    stored_bytes = (
        node.nbytes
        if node.is_virtual or node.external
        else Path(node.file.filename).stat().st_size
    )
    variable = on_disk(
        node.shape,
        node.dtype,
        partial(read_hdf5, path.resolve(), name),
        stored_bytes,
        node.chunks,
    )
    if cause := missing_part(node):
        variable.fault = f"{name} in {path} {cause}"
    dimensions: tuple[str | None, ...] = ()
    if "DIMENSION_LIST" in node.attrs or "DIMENSION_LABELS" in node.attrs:
        dimensions = tuple(_dimension(axis, first_names) for axis in node.dims)
    fill = (
        node.fillvalue if has_spare_value(node.dtype) else None
    )  # h5py cannot give that of every type
    return Stored(variable, known_attributes(node.attrs), dimensions, fill)


def _dimension(axis: Any, first_names: dict[Any, str]) -> str | None:
    """The path of the scale that is attached to an axis, or else its label."""
    try:
        return "/" + first_names[axis[0]]
    except (
        KeyError,
        IndexError,
        RuntimeError,
    ):  # it has none, or was copied from a file without it
        return axis.label or None


def _broken_link(path: Path, name: str, link: Any) -> str:
    target = (
        f"{link.path} in {link.filename}" if hasattr(link, "filename") else link.path
    )
    return (
        f"{name} in {path} is a link to {target}, which cannot be opened: put that back"
    )


def _aliases(
    found: dict[str, Variable], first_names: dict[str, str]
) -> dict[str, Variable]:
    """A second name serves as a key, but does not make one array two."""
    return {
        alias + name.removeprefix(first): replace(variable, role=Role.AUXILIARY)
        for alias, first in first_names.items()
        for name, variable in found.items()
        if f"{name}/".startswith(f"{first}/")
    }
