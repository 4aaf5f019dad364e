"""Groups of rows: a table that one of its columns splits, or a file for each group."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse, require_finite
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.containers import Labelled, labels_of, unwrapped
from commonsvd.engine.sources.ragged import AXIS_WORDS, matched_on_side
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import Loaded, dimensions
from commonsvd.io.files.names import labelled
from commonsvd.io.files.wording import option
from commonsvd.io.formats import given_options, is_container, open_file
from commonsvd.io.listed.keys import column_keys, in_natural_order, look_alike_notes
from commonsvd.io.listed.listed_set import ListedSet
from commonsvd.io.tabular.grids import choose_label, read_grid
from commonsvd.io.tabular.matrices import as_matrix
from commonsvd.io.tabular.tables import Table


class _GroupedTable(Table):
    """A table in which the column of the groups is never data, even if numeric."""

    group_column: int

    def chosen(self, columns: Any) -> list[int]:
        return [
            index for index in super().chosen(columns) if index != self.group_column
        ]


def split_table(
    path: Path, groups: str | int, notes: list[str], options: dict[str, Any]
) -> ListedSet:
    """`groups` is a column of the table, or a variable in a file of arrays."""
    read = _read_variables if is_container(path) else _read_columns
    loaded, names, codes = read(path, groups, given_options(options))
    notes += [*loaded.notes, *look_alike_notes(names, "group")]
    rows, columns = labelled(loaded).axis_labels or (None, None)
    if rows:
        rows = rows.frozen()

    ordered = in_natural_order(names)
    places = {str(name): place for place, name in enumerate(ordered)}
    codes = np.array([places[name] for name in names])[codes]
    positions = np.argsort(codes, kind="stable")
    members = np.split(positions, np.bincount(codes).cumsum()[:-1])
    matrices = [loaded.values[own] for own in members]
    # Rows without names are known by their number in the table.
    own_labels = [
        rows.taken(own) if rows else Labels(own + 1, "row") for own in members
    ]
    labels = Labels(ordered, str(groups)), None, columns
    return ListedSet(matrices, labels, [path], notes, list(own_labels), positions)


def _read_columns(
    path: Path, groups: str | int, options: dict[str, Any]
) -> tuple[Loaded, list[str], np.ndarray]:
    columns = options.pop("columns", None)
    labels = options.pop("labels", None)
    missing = options.pop("missing", None)
    grid = read_grid(path, keep_text="whole", **options)
    table = _GroupedTable(path, grid, options.get("decimal"), missing)
    try:
        table.group_column = choose_label(table.names, groups, path)
    except InputError as error:
        message = str(error).replace(option("labels"), option("groups"))
        raise InputError(message) from error
    names, codes = column_keys(table, table.group_column, "group")
    return as_matrix(table, columns, labels, gaps=False), names, codes


def _read_variables(
    path: Path, groups: str | int, options: dict[str, Any]
) -> tuple[Loaded, list[str], np.ndarray]:
    keys = np.asarray(open_file(path, key=str(groups), ndim=1).values)
    require_finite(keys, f"{groups} in {path}")
    loaded = open_file(path, ndim=2, **options)
    if loaded.values.shape[0] != len(keys):
        raise InputError(
            f"{groups} in {path} has {len(keys)} values, and the table is "
            f"{dimensions(loaded.values.shape)}: give a group for each row, or choose "
            f"the table with {option('key')}"
        )
    distinct, codes = np.unique(keys, return_inverse=True)
    return loaded, [str(key).removesuffix(".0") for key in distinct], codes


def open_group_files(
    files: list[Path],
    side: int,
    notes: list[str],
    options: dict[str, Any],
    by_position: bool,
) -> ListedSet:
    """One matrix from each file. They share their rows (side 0) or their columns."""
    matrices: list[Any] = []
    own_labels = []
    shared = None
    for path in files:
        loaded = open_file(path, ndim=2, gaps=False, **options)
        notes.extend(f"{path}: {note}" for note in loaded.notes)
        matrix = Labelled(loaded.values, ()) if by_position else labelled(loaded)
        matrix, own = matched_on_side(matrix, str(path), side, shared, str(files[0]))
        shared = shared or own
        matrices.append(unwrapped(matrix, str(path)))
        own_labels.append((labels_of(matrix) or (None, None))[1 - side])
        if matrix.shape[side] != matrices[0].shape[side]:
            raise InputError(
                f"{path} is {dimensions(matrix.shape)} but {files[0]} is "
                f"{dimensions(matrices[0].shape)}: give them the same "
                f"{AXIS_WORDS[side]}, or pass the other {option('side')}"
            )
    names = Labels(list(map(str, files)))
    labels = (names, None, shared) if side else (names, shared, None)
    return ListedSet(matrices, labels, files, notes, own_labels)


def each_centred(groups: ListedSet, side: int) -> ListedSet:
    """Each group without its own mean row (side 1), or its mean column."""
    matrices = []
    for values in groups.values:
        if is_sparse(values):
            raise InputError(
                f"{option('center_each', True)} would make {groups.title} dense: "
                "leave it out"
            )
        matrices.append(values - values.mean(axis=1 - side, keepdims=True))
    return replace(groups, values=matrices)
