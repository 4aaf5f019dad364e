"""Counts of genes in cells, from AnnData and 10x Genomics files. Cells are the rows."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.containers.market import read_market
from commonsvd.io.containers.stored_rows import runs_opener
from commonsvd.io.containers.variables import (
    Axis,
    Role,
    Variable,
    as_names,
    checked_sparse,
    in_memory,
)
from commonsvd.io.files.loaded import dimensions, listing, require_array
from commonsvd.io.files.packing import as_text
from commonsvd.io.files.science import science_module
from commonsvd.io.files.text import read_text

# Where AnnData keeps matrices, and the tables that name their rows and columns.
_INDEXES = {
    "X": ("obs", "var"),
    "layers": ("obs", "var"),
    "raw/X": ("obs", "raw/var"),
    "obsm": ("obs", None),
    "obsp": ("obs", "obs"),
    "varm": ("var", None),
    "varp": ("var", "var"),
}
_PARTS = ("data", "indices", "indptr")  # of a sparse matrix
_TENX_FILES = (("matrix.mtx",), ("features.tsv", "genes.tsv"), ("barcodes.tsv",))


def is_anndata(root: Any) -> bool:
    return as_text(root.attrs.get("encoding-type", "")) == "anndata"


def anndata_variables(
    path: Path, arrays: dict[str, Variable], opened: Callable[[], Any]
) -> dict[str, Variable]:
    """X, and by key the other matrices and the plain `arrays`.

    `opened` gives the HDF5 or Zarr root, for a `with`.
    """
    read = partial(_read_element, science_module("anndata", path).io.read_elem, opened)
    found = {
        name: replace(variable, role=Role.AUXILIARY)
        for name, variable in arrays.items()
    }
    with opened() as root:
        if "obs" in arrays or "obs" not in root:
            raise InputError(
                f"{path} is not AnnData of version 0.7 or later: "
                "open it with anndata, and save it again"
            )
        # A sparse matrix is a group, and is found by its member "indptr".
        for name in dict.fromkeys(name.removesuffix("/indptr") for name in arrays):
            parent = name.rpartition("/")[0]
            tables = _INDEXES.get(name) or _INDEXES.get(parent)
            if tables is None or parent in ("X", "raw/X"):
                continue
            matrix = arrays.get(name)
            if matrix is None:
                title = f"{name} in {path}"
                matrix = _sparse_element(title, name, root[name], arrays, read)
            axes = tuple(_table_axis(root, table, read) for table in tables)
            if len(matrix.shape) != 2:
                axes = ()
            found[name] = replace(matrix, role=_role(name, tables[1]), axes=axes)
    return found


def _table_axis(root: Any, table: str | None, read: Callable[[str], Any]) -> Axis:
    """The axis that a table's index names. The format keeps its name in "_index"."""
    if table is None:
        return Axis()
    index = as_text(root[table].attrs["_index"])
    return Axis(None, partial(_index_names, read, f"{table}/{index}"))


def _role(name: str, column_table: str | None) -> Role:
    """Matrices whose columns are genes are data, and X is the main one."""
    if name == "X":
        return Role.MAIN
    return Role.DATA if column_table in ("var", "raw/var") else Role.AUXILIARY


def _read_element(read_elem: Any, opened: Callable[[], Any], name: str) -> Any:
    with opened() as root:
        return read_elem(root[name])


def _index_names(read: Callable[[str], Any], name: str) -> list[Any]:
    return as_names(np.asarray(read(name)))


def _sparse_element(
    title: str, name: str, group: Any, arrays: dict[str, Variable], read: Any
) -> Variable:
    values = arrays[f"{name}/data"]

    def load() -> Any:
        _require_entries(title, values)
        return checked_sparse(read(name), title)

    shape = tuple(map(int, group.attrs["shape"]))
    runs = None
    if as_text(group.attrs.get("encoding-type", "")) == "csr_matrix":
        runs = runs_opener(title, shape, [arrays[f"{name}/{part}"] for part in _PARTS])
    return Variable(shape, values.dtype, load, sparse=True, runs=runs)


def _require_entries(title: str, values: Variable) -> None:
    # Values, indices, and a copy if they must be put in rows.
    require_array(title, values.shape, np.float64, copies=3)


def tenx_variable(title: str, parts: dict[str, Variable]) -> Variable:
    """Cell Ranger's HDF5 group.

    It stores genes × cells by columns, which is cells × genes by rows.
    """
    genes, cells = map(int, parts["shape"].load())

    def load() -> Any:
        from scipy.sparse import csr_array

        _require_entries(title, parts["data"])
        stored = tuple(parts[name].load() for name in _PARTS)
        return checked_sparse(csr_array(stored, (cells, genes)), title)

    def texts(*names: str) -> list[str]:
        """The first of these members that the file's version has."""
        for name in names:
            if name in parts:
                return as_names(parts[name].load())
        return []

    runs = runs_opener(title, (cells, genes), [parts[name] for name in _PARTS])
    return _named(
        Variable((cells, genes), parts["data"].dtype, load, sparse=True, runs=runs),
        title,
        barcodes=texts("barcodes"),
        identifiers=texts("features/id", "genes"),
        symbols=texts("features/name", "gene_names"),
        kinds=texts("features/feature_type"),
    )


def tenx_files(folder: Path) -> list[Path]:
    """The matrix, features and barcodes of a 10x folder; else nothing.

    They may be compressed, or have a prefix.
    """
    # Names are cheaper than paths, and a folder may hold a million images.
    listed = sorted(os.listdir(folder))  # noqa: PTH208
    names = {
        name.lower().removesuffix(".gz"): name
        for name in listed
        if not name.startswith(".")
    }
    found = [
        [folder / names[name] for name in names if name.endswith(endings)]
        for endings in _TENX_FILES
    ]
    if not found[0] or not (found[1] or found[2]):
        return []
    for endings, files in zip(_TENX_FILES, found, strict=True):
        if len(files) != 1:
            raise InputError(
                f"{folder} holds {len(files)} files like {endings[0]}: "
                "a 10x folder needs one of them"
            )
    return [files[0] for files in found]


def tenx_folder_variables(folder: Path) -> dict[str, Variable]:
    counts, features, barcodes = tenx_files(folder)
    matrix = in_memory(checked_sparse(read_market(counts).T, counts))
    (cells,) = _tab_columns(barcodes, 1)
    identifiers, symbols, kinds = _tab_columns(features, 3)
    symbols = symbols or identifiers
    return {"": _named(matrix, str(folder), cells, identifiers, symbols, kinds)}


def _tab_columns(path: Path, count: int) -> list[list[str]]:
    """The first columns of a file with tabs. One that it lacks is empty."""
    columns: list[list[str]] = [[] for _ in range(count)]
    for line in filter(None, read_text(path).splitlines()):
        for column, cell in zip(columns, line.split("\t"), strict=False):
            column.append(cell)
    return columns


def _named(
    matrix: Variable,
    title: str,
    barcodes: list[str],
    identifiers: list[str],
    symbols: list[str],
    kinds: list[str],
) -> Variable:
    """Genes go by their symbols, and by their identifiers where they share one."""
    named_shape = (len(barcodes), len(identifiers))
    if named_shape != matrix.shape or len(symbols) != len(identifiers):
        raise InputError(
            f"{title} names {len(barcodes)} barcodes and {len(identifiers)} features, "
            f"but has counts for {dimensions(matrix.shape)}: "
            "take all of its parts from one run, without rows of headings"
        )
    uses = Counter(symbols)
    genes = []
    for identifier, symbol in zip(identifiers, symbols, strict=True):
        genes.append(symbol if uses[symbol] == 1 else identifier)
    counted = [f"{kind} ({count})" for kind, count in Counter(kinds).items()]
    notes = []
    if len(counted) > 1:
        notes.append(f"the columns are of several kinds: {listing(counted)}")
    axes = (Axis("barcode", barcodes.copy), Axis("gene", genes.copy))
    return replace(matrix, axes=axes, notes=notes)
