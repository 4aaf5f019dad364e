"""HDF5 arrays that are made of several: virtual datasets, pandas' frames and sparse matrices."""

import math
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


def missing_part(node: Any, depth: int = 0) -> str | None:
    """Why a dataset that is kept elsewhere is not whole. HDF5 would fill in what it cannot find, without a word."""
    for name, offset, size in node.external or ():
        if not Path(name).is_file() or Path(name).stat().st_size < offset + min(
            size, node.nbytes
        ):
            return f"is stored in {name}, which is absent or cut short: put that back"
    if not node.is_virtual:
        return None
    if depth > _DEEPEST:
        return "is made of itself: save the values in an ordinary dataset"
    mapped = 0.0
    parts: dict[tuple[str, str], list[Any]] = {}
    for source in node.virtual_sources():
        if "%b" in source.file_name + source.dset_name:
            return "is made of a numbered series of files, which cannot be checked: give the files themselves"
        parts.setdefault((source.file_name, source.dset_name), []).append(source)
        mapped += (
            math.inf if None in node.maxshape else source.vspace.get_select_npoints()
        )
    for (file_name, name), sources in parts.items():
        if cause := _fault_of_source(node, file_name, name, sources, depth):
            return f"takes a part from {name} in {'the same file' if file_name == '.' else file_name}, which {cause}"
    if mapped < node.size and not (
        np.isnan(node.fillvalue) or is_gap_code(node.fillvalue, node.dtype)
    ):
        return "is virtual, and has no source for some of its entries: map them, or give it the fill value NaN"
    return None


def _fault_of_source(
    node: Any, file_name: str, name: str, sources: list[Any], depth: int
) -> str | None:
    import h5py

    own, given = Path(node.file.filename), Path(file_name)
    beside = Path(given.name) if given.is_absolute() else given
    places = (
        [own] if file_name == "." else [own.parent / given, own.parent / beside, beside]
    )  # as HDF5 looks
    try:
        file = h5py.File(next(filter(Path.is_file, places)), "r")
    except (StopIteration, OSError):
        return "is absent or cannot be opened: put that back"
    with file:
        if not isinstance(part := file.get(name), h5py.Dataset):
            return "is absent: put that back"
        if None not in node.maxshape and not all(
            _holds(part, source) for source in sources
        ):
            return "is too small: put the whole of it back"
        packings = [
            declared_packing(known_attributes(array.attrs), array.dtype, name)
            for array in (part, node)
        ]
        if packings[0] not in (None, packings[1]):
            return (
                "has a scale or a code for gaps of its own: give the files themselves"
            )
        return missing_part(part, depth + 1)


def _holds(part: Any, source: Any) -> bool:
    import h5py

    if source.src_space.get_select_type() == h5py.h5s.SEL_ALL:
        return part.size >= source.vspace.get_select_npoints()
    last = source.src_space.get_select_bounds()[1]
    return len(last) == part.ndim and all(np.less(last, part.shape))


def joined_parts(
    path: Path, name: str, group: Any, found: dict[str, Variable]
) -> dict[str, Variable]:
    """If a group stores one table in several arrays: that table, and the arrays as no more than its parts."""
    kind = as_text(group.attrs.get("pandas_type", ""))
    if not kind and not all(
        member in group for member in ("data", "indices", "indptr")
    ):
        return {}
    prefix = f"{name}/" if name else ""
    parts = {
        key.removeprefix(prefix): part
        for key, part in found.items()
        if key.startswith(prefix)
    }
    title = f"{name} in {path}" if name else str(path)
    if kind == "frame" and all(
        axis in parts and parts[axis].dtype != object for axis in ("axis0", "axis1")
    ):
        whole = _frame(title, group, parts)
    elif kind:
        whole = unreadable(
            f"{title} is a pandas {kind} in a layout that is not read: save it with to_parquet"
        )
    elif {"barcodes", "shape"} <= parts.keys():
        whole = tenx_variable(title, parts)
    else:
        whole = unreadable(
            f"{title} is a sparse matrix in several parts: save it with scipy.sparse.save_npz"
        )
    return {
        prefix + key: replace(part, role=Role.AUXILIARY) for key, part in parts.items()
    } | {name or "/": whole}


def _frame(title: str, group: Any, parts: dict[str, Variable]) -> Variable:
    """pandas keeps a block of columns for each type. Its own reader is not used, because that unpickles."""
    columns = _index(group, parts, "axis0")
    places = {column: place for place, column in enumerate(columns)}
    blocks = []
    for number in range(int(group.attrs["nblocks"])):
        name = f"block{number}_values"
        if (
            name in parts
            and parts[name].dtype.kind in "biufc"
            and "value_type" not in group[name].attrs
        ):  # no dates
            blocks.append(
                (
                    parts[name],
                    [
                        places[item]
                        for item in _index(group, parts, f"block{number}_items")
                    ],
                )
            )
    if not blocks:
        return unreadable(f"{title} is a pandas frame without numbers: check the file")
    numeric = sorted(place for _, taken in blocks for place in taken)
    rows = _index(group, parts, "axis1")
    dtype = np.result_type(*(block.dtype for block, _ in blocks))
    axes = (
        Axis(None, rows.copy),
        Axis(None, [columns[place] for place in numeric].copy),
    )
    others = [repr(column) for column in np.delete(np.array(columns, object), numeric)]
    notes = [f"set aside as not numbers: column {listing(others)}"] * bool(others)
    return Variable(
        (len(rows), len(numeric)),
        dtype,
        partial(_join_blocks, blocks),
        axes=axes,
        notes=notes,
    )


def _index(group: Any, parts: dict[str, Variable], name: str) -> list[Any]:
    values = parts[name].load()
    kind = as_text(group[name].attrs.get("kind", ""))
    if kind.startswith("datetime64"):
        values = values.view(kind if "[" in kind else "datetime64[ns]")
    return as_names(values)


def _join_blocks(blocks: list[tuple[Variable, list[int]]]) -> np.ndarray:
    order = np.argsort([place for _, taken in blocks for place in taken])
    return np.hstack([block.load() for block, _ in blocks])[:, order]
