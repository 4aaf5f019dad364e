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
}
_INDEXES |= {"obsp": ("obs", "obs"), "varm": ("var", None), "varp": ("var", "var")}
_TENX_FILES = (("matrix.mtx",), ("features.tsv", "genes.tsv"), ("barcodes.tsv",))


def is_anndata(root: Any) -> bool:
    return as_text(root.attrs.get("encoding-type", "")) == "anndata"


def anndata_variables(
    path: Path, arrays: dict[str, Variable], opened: Callable[[], Any]
) -> dict[str, Variable]:
    """X, and by key the other matrices and the plain `arrays`. `opened` gives the HDF5 or Zarr root, for a `with`."""
    read = partial(_read_element, science_module("anndata", path).io.read_elem, opened)
    found = {
        name: replace(variable, role=Role.AUXILIARY)
        for name, variable in arrays.items()
    }
    with opened() as root:
        if "obs" in arrays or "obs" not in root:
            raise InputError(
                f"{path} is not AnnData of version 0.7 or later: open it with anndata, and save it again"
            )
        for name in dict.fromkeys(name.removesuffix("/indptr") for name in arrays):
            tables = _INDEXES.get(name) or _INDEXES.get(name.rpartition("/")[0])
            if tables is None or name.rpartition("/")[0] in ("X", "raw/X"):
                continue
            matrix = arrays.get(name) or _sparse_element(
                f"{name} in {path}", name, root[name], arrays, read
            )
            indexes = [
                table and f"{table}/{as_text(root[table].attrs['_index'])}"
                for table in tables
            ]
            axes = tuple(
                Axis(None, partial(_index_names, read, index) if index else None)
                for index in indexes
            )
            role = (
                Role.MAIN
                if name == "X"
                else Role.DATA
                if tables[1] in ("var", "raw/var")
                else Role.AUXILIARY
            )
            found[name] = replace(
                matrix, role=role, axes=axes if len(matrix.shape) == 2 else ()
            )
    return found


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

    return Variable(
        tuple(map(int, group.attrs["shape"])), values.dtype, load, sparse=True
    )


def _require_entries(title: str, values: Variable) -> None:
    require_array(
        title, values.shape, np.float64, 3
    )  # values, indices, and a copy if they must be put in rows


def tenx_variable(title: str, parts: dict[str, Variable]) -> Variable:
    """Cell Ranger's HDF5 group. It stores genes × cells by columns, which is cells × genes by rows."""
    genes, cells = map(int, parts["shape"].load())

    def load() -> Any:
        from scipy.sparse import csr_array

        _require_entries(title, parts["data"])
        stored = tuple(parts[name].load() for name in ("data", "indices", "indptr"))
        return checked_sparse(csr_array(stored, (cells, genes)), title)

    def texts(*names: str) -> list[str]:
        return next(
            (as_names(parts[name].load()) for name in names if name in parts), []
        )

    identifiers, symbols = (
        texts("features/id", "genes"),
        texts("features/name", "gene_names"),
    )
    matrix = Variable((cells, genes), parts["data"].dtype, load, sparse=True)
    return _named(
        matrix,
        title,
        texts("barcodes"),
        identifiers,
        symbols,
        texts("features/feature_type"),
    )


def tenx_files(folder: Path) -> list[Path]:
    """The matrix, features and barcodes of a 10x folder, perhaps compressed or with a prefix; else nothing."""
    listed = sorted(os.listdir(folder))  # noqa: PTH208  (a folder may hold a million images)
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
                f"{folder} holds {len(files)} files like {endings[0]}: a 10x folder needs one of them"
            )
    return [files[0] for files in found]


def tenx_folder_variables(folder: Path) -> dict[str, Variable]:
    counts, features, barcodes = tenx_files(folder)
    matrix = in_memory(checked_sparse(read_market(counts).T, counts))
    cells = [line.split("\t")[0] for line in read_text(barcodes).splitlines() if line]
    rows = [line.split("\t") for line in read_text(features).splitlines() if line]
    identifiers, symbols, kinds = (
        [row[field] for row in rows if len(row) > field] for field in range(3)
    )
    return {
        "": _named(
            matrix, str(folder), cells, identifiers, symbols or identifiers, kinds
        )
    }


def _named(
    matrix: Variable,
    title: str,
    barcodes: list[str],
    identifiers: list[str],
    symbols: list[str],
    kinds: list[str],
) -> Variable:
    """Genes go by their symbols, and by their identifiers where they share one."""
    if (len(barcodes), len(identifiers)) != matrix.shape or len(symbols) != len(
        identifiers
    ):
        raise InputError(
            f"{title} names {len(barcodes)} barcodes and {len(identifiers)} features, but has counts for "
            f"{dimensions(matrix.shape)}: take all of its parts from one run, without rows of headings"
        )
    uses = Counter(symbols)
    genes = [
        symbol if uses[symbol] == 1 else other
        for other, symbol in zip(identifiers, symbols, strict=True)
    ]
    counted = [f"{kind} ({count})" for kind, count in Counter(kinds).items()]
    notes = [f"the columns are of several kinds: {listing(counted)}"] * (
        len(counted) > 1
    )
    return replace(
        matrix,
        axes=(Axis("barcode", barcodes.copy), Axis("gene", genes.copy)),
        notes=notes,
    )
