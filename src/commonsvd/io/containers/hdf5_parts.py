"""HDF5 arrays in several parts: virtual datasets, frames and sparse matrices."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.io.containers.conventions import known_attributes
from commonsvd.io.containers.single_cell import tenx_variable
from commonsvd.io.containers.variables import Axis, Role, Variable, as_names, unreadable
from commonsvd.io.files.loaded import listing
from commonsvd.io.files.packing import as_text, declared_packing, is_gap_code

_DEEPEST = 16  # virtual datasets within each other; HDF5 follows as many links
_SAME_FILE = "."  # the file name of a source that is in the dataset's own file
_SPARSE_MEMBERS = ("data", "indices", "indptr")


def missing_part(node: Any, depth: int = 0) -> str | None:
    """Why a dataset that is kept elsewhere is not whole.

    HDF5 would fill in what it cannot find, without a word.
    """
    for name, offset, size in node.external or ():
        needed = offset + min(size, node.nbytes)
        if not Path(name).is_file() or Path(name).stat().st_size < needed:
            return f"is stored in {name}, which is absent or cut short: put that back"
    if not node.is_virtual:
        return None
    if depth > _DEEPEST:
        return "is made of itself: save the values in an ordinary dataset"
    return _missing_source(node, depth)


def _missing_source(node: Any, depth: int) -> str | None:
    """`missing_part` for a virtual dataset."""
    all_sources = node.virtual_sources()
    by_dataset: dict[tuple[str, str], list[Any]] = {}
    for source in all_sources:
        if "%b" in source.file_name + source.dset_name:
            return (
                "is made of a numbered series of files, which cannot be checked: "
                "give the files themselves"
            )
        by_dataset.setdefault((source.file_name, source.dset_name), []).append(source)
    for (file_name, name), sources in by_dataset.items():
        cause = _fault_of_source(node, file_name, name, sources, depth)
        if cause:
            place = "the same file" if file_name == _SAME_FILE else file_name
            return f"takes a part from {name} in {place}, which {cause}"
    if all_sources and None in node.maxshape:
        return None  # it grows with its sources
    mapped = sum(source.vspace.get_select_npoints() for source in all_sources)
    if mapped >= node.size:
        return None
    if np.isnan(node.fillvalue) or is_gap_code(node.fillvalue, node.dtype):
        return None
    return (
        "is virtual, and has no source for some of its entries: "
        "map them, or give it the fill value NaN"
    )


def _fault_of_source(
    node: Any, file_name: str, name: str, sources: list[Any], depth: int
) -> str | None:
    import h5py

    places = _search_path(Path(node.file.filename), file_name)
    try:
        file = h5py.File(next(filter(Path.is_file, places)), "r")
    except (StopIteration, OSError):
        return "is absent or cannot be opened: put that back"
    with file:
        part = file.get(name)
        if not isinstance(part, h5py.Dataset):
            return "is absent: put that back"
        grows = None in node.maxshape
        if not grows and not all(_holds(part, source) for source in sources):
            return "is too small: put the whole of it back"
        own = declared_packing(known_attributes(part.attrs), part.dtype, name)
        common = declared_packing(known_attributes(node.attrs), node.dtype, name)
        if own not in (None, common):
            return (
                "has a scale or a code for gaps of its own: give the files themselves"
            )
        return missing_part(part, depth + 1)


def _search_path(own: Path, file_name: str) -> list[Path]:
    """Where HDF5 looks for the source of a virtual dataset in the file `own`."""
    if file_name == _SAME_FILE:
        return [own]
    given = Path(file_name)
    relative = Path(given.name) if given.is_absolute() else given
    return [own.parent / given, own.parent / relative, relative]


def _holds(part: Any, source: Any) -> bool:
    import h5py

    if source.src_space.get_select_type() == h5py.h5s.SEL_ALL:
        return part.size >= source.vspace.get_select_npoints()
    last = source.src_space.get_select_bounds()[1]
    return len(last) == part.ndim and all(np.less(last, part.shape))


def joined_parts(
    path: Path, name: str, group: Any, found: dict[str, Variable]
) -> dict[str, Variable]:
    """The table that a group stores in several arrays, if it does.

    Those arrays are returned too, as no more than its parts.
    """
    kind = as_text(group.attrs.get("pandas_type", ""))
    if not kind and not all(member in group for member in _SPARSE_MEMBERS):
        return {}
    prefix = f"{name}/" if name else ""
    parts = {}
    joined = {}
    for key, part in found.items():
        if key.startswith(prefix):
            parts[key.removeprefix(prefix)] = part
            joined[key] = replace(part, role=Role.AUXILIARY)
    title = f"{name} in {path}" if name else str(path)
    joined[name or "/"] = _whole_table(title, kind, group, parts)
    return joined


def _whole_table(
    title: str, kind: str, group: Any, parts: dict[str, Variable]
) -> Variable:
    """`kind` is pandas' name for what it stored, or "" for a sparse matrix."""
    indexes = [parts.get("axis0"), parts.get("axis1")]
    # An index of objects is pickled.
    if kind == "frame" and all(index and index.dtype != object for index in indexes):
        return _frame(title, group, parts)
    if kind:
        return unreadable(
            f"{title} is a pandas {kind} in a layout that is not read: "
            "save it with to_parquet"
        )
    if {"barcodes", "shape"} <= parts.keys():
        return tenx_variable(title, parts)
    return unreadable(
        f"{title} is a sparse matrix in several parts: "
        "save it with scipy.sparse.save_npz"
    )


def _frame(title: str, group: Any, parts: dict[str, Variable]) -> Variable:
    """pandas keeps a block of columns for each type.

    Its own reader is not used, because that unpickles.
    """
    columns = _index(group, parts, "axis0")
    places = {column: place for place, column in enumerate(columns)}
    blocks = []
    for number in range(int(group.attrs["nblocks"])):
        name = f"block{number}_values"
        if name not in parts or not parts[name].is_numeric:
            continue
        if "value_type" in group[name].attrs:
            continue  # dates
        items = _index(group, parts, f"block{number}_items")
        blocks.append((parts[name], [places[item] for item in items]))
    if not blocks:
        return unreadable(f"{title} is a pandas frame without numbers: check the file")
    numeric = sorted(place for _, taken in blocks for place in taken)
    names = [columns[place] for place in numeric]
    rows = _index(group, parts, "axis1")
    frame = Variable(
        shape=(len(rows), len(numeric)),
        dtype=np.result_type(*(block.dtype for block, _ in blocks)),
        load=partial(_join_blocks, blocks),
        axes=(Axis(None, rows.copy), Axis(None, names.copy)),
    )
    others = [repr(column) for column in np.delete(np.array(columns, object), numeric)]
    if others:
        frame.notes.append(f"set aside as not numbers: column {listing(others)}")
    return frame


def _index(group: Any, parts: dict[str, Variable], name: str) -> list[Any]:
    values = parts[name].load()
    kind = as_text(group[name].attrs.get("kind", ""))
    if kind.startswith("datetime64"):
        values = values.view(kind if "[" in kind else "datetime64[ns]")
    return as_names(values)


def _join_blocks(blocks: list[tuple[Variable, list[int]]]) -> np.ndarray:
    order = np.argsort([place for _, taken in blocks for place in taken])
    return np.hstack([block.load() for block, _ in blocks])[:, order]
