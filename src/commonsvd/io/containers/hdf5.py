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
from commonsvd.io.files.description import Attributes, portable_attributes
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
        datasets = {}
        broken_links = {}
        groups = {"": file}
        second_names = {}
        for name, node in list(_walk(file, first_names)):
            if isinstance(node, str):
                second_names[name] = node
            elif isinstance(node, h5py.ExternalLink | h5py.SoftLink):
                broken_links[name] = unreadable(_broken_link(path, name, node))
            elif isinstance(node, h5py.Group):
                groups[name] = node
            elif _holds_values(node):
                datasets[name] = _stored(path, name, node, first_names)
        file_attributes = partial(_read_attributes, path.resolve(), "/")
        found = as_declared(path, datasets, file_attributes) | broken_links
        if is_anndata(file) or path.suffix.lower() == ".h5ad":
            return anndata_variables(path, found, opened)
        for name, group in groups.items():
            found |= joined_parts(path, name, group, found)
    return found | _aliases(found, second_names)


def read_hdf5(path: Path, name: str, index: Any) -> np.ndarray:
    """Open the file for each read, so that an array can be pickled and forked."""
    import h5py

    with h5py.File(path, "r") as file:
        node = file[name]
        if node.dtype.itemsize == 1:
            stored_type = node.id.get_type()
            if stored_type.get_class() == h5py.h5t.BITFIELD:
                # PyTables' booleans, which h5py cannot convert.
                flags = np.empty(node.shape, np.uint8)
                node.id.read(h5py.h5s.ALL, h5py.h5s.ALL, flags, stored_type)
                return flags[index]
        return np.asarray(node[index])


def _read_attributes(path: Path, name: str) -> Attributes:
    import h5py

    with h5py.File(path, "r") as file:
        return portable_attributes(file[name].attrs)


def _walk(root: Any, first_names: dict[Any, str]) -> Iterator[tuple[str, Any]]:
    """Each name with its node, its broken link, or the name that the node had before.

    `first_names` gains each node's first name. Soft links come last, so that an array
    goes by its own name.
    """
    import h5py

    direct = [(name, root, name) for name in reversed(list(root))]
    linked: list[tuple[str, Any, str]] = []
    while direct or linked:
        is_direct = bool(direct)
        name, group, member = direct.pop() if is_direct else linked.pop(0)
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
        if first != name:
            yield name, first
            continue
        yield name, node
        if isinstance(node, h5py.Group):
            for child in reversed(list(node)):
                direct.append((f"{name}/{child}", node, child))


def _holds_values(node: Any) -> bool:
    import h5py

    if not isinstance(node, h5py.Dataset) or node.shape is None:
        return False
    return not as_text(node.attrs.get("NAME", "")).startswith(_BARE_DIMENSION)


def _stored(path: Path, name: str, node: Any, first_names: dict[Any, str]) -> Stored:
    if node.is_virtual or node.external:
        stored_bytes = node.nbytes
    else:
        stored_bytes = Path(node.file.filename).stat().st_size
    fetch = partial(read_hdf5, path.resolve(), name)
    variable = on_disk(node.shape, node.dtype, fetch, stored_bytes, node.chunks)
    cause = missing_part(node)
    if cause:
        variable.fault = f"{name} in {path} {cause}"
    dimensions: tuple[str | None, ...] = ()
    if "DIMENSION_LIST" in node.attrs or "DIMENSION_LABELS" in node.attrs:
        dimensions = tuple(_dimension(axis, first_names) for axis in node.dims)
    # h5py cannot give the fill value of every type.
    fill = node.fillvalue if has_spare_value(node.dtype) else None
    read_attributes = partial(_read_attributes, path.resolve(), name)
    attributes = known_attributes(node.attrs)
    return Stored(variable, attributes, dimensions, fill, read_attributes)


def _dimension(axis: Any, first_names: dict[Any, str]) -> str | None:
    """The path of the scale that is attached to an axis, or else its label."""
    try:
        return "/" + first_names[axis[0]]
    except (KeyError, IndexError, RuntimeError):
        # It has none, or was copied from a file without it.
        return axis.label or None


def _broken_link(path: Path, name: str, link: Any) -> str:
    target = link.path
    if hasattr(link, "filename"):
        target += f" in {link.filename}"
    cause = f"is a link to {target}, which cannot be opened"
    return f"{name} in {path} {cause}: put that back"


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
