"""A file of weights for the matrices of a set."""

import os
import re
from pathlib import Path
from typing import Any, TypeAlias

from commonsvd.engine.labels.axis import labels_from_file
from commonsvd.engine.labels.containers import Labelled, unwrapped
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.errors import InputError
from commonsvd.io.arrays import is_table, open_beside
from commonsvd.io.files.names import position_remedy
from commonsvd.io.matrix_set import MatrixSet

PathParts: TypeAlias = tuple[str, ...]

_NOT_OF_A_NUMBER = r"[^-+.,\deE]"


def read_weights(path: Path, matrices: MatrixSet) -> Any:
    """One weight for each matrix.

    They go by name where the file names the matrices or their files, or else in order.
    """
    loaded = open_beside(path, len(matrices))
    values = loaded.values.reshape(-1) if 1 in loaded.values.shape else loaded.values
    if not loaded.row_names or len(loaded.row_names) != len(values):
        return values
    names = [matrices.name(index) for index in range(len(matrices))]
    row_names = [str(name) for name in loaded.row_names]

    own = first_axis(matrices)
    if own:
        # A set from several files may be weighted by its files and not by its labels.
        by_file = len(matrices.parts) > 1 and _rows_by_name(row_names, names, path)
        if not by_file:
            rows = labels_from_file(loaded.row_names, loaded.row_title)
            given = Labelled(values, (rows,))
            in_order = aligned(given, str(path), own, matrices.title, position_remedy())
            return unwrapped(in_order, "")

    columns = [row_names]
    if is_table(path):  # the files need not be its first column of labels
        columns += _text_columns(path, header=loaded.column_names is not None)
    for labels in reversed(columns):
        order = _rows_by_name(labels, names, path)
        if order:
            return values[order]
    return values


def _text_columns(path: Path, header: bool) -> list[list[str]]:
    """The columns of a table in which no cell is a number."""
    from commonsvd.io.tabular.tables import read_table

    frame = read_table(path, text=True, header=header)
    columns = [frame[name] for name in frame]
    return [one.tolist() for one in columns if one.str.contains(_NOT_OF_A_NUMBER).all()]


def _rows_by_name(labels: list[str], names: list[str], path: Path) -> list[int] | None:
    """The row of each name, or None if the labels are not these names at all.

    Paths are compared by as many of their last parts as they have in common, with or
    without their endings.
    """
    given = [_parts(label) for label in labels]
    whole = [_parts(name) for name in names]
    stems = [(*parts[:-1], re.sub(r"\.\w+$", "", parts[-1])) for parts in whole]
    lacking = names  # in the best of the matches that failed
    for depth in range(max(map(len, whole)), 0, -1):
        rows: dict[PathParts, list[int]] = {}
        for row, parts in enumerate(given):
            rows.setdefault(parts[-depth:], []).append(row)
        for form in (whole, stems):
            keys = [parts[-depth:] for parts in form]
            unmatched = [
                name
                for name, key in zip(names, keys, strict=True)
                if len(rows.get(key, ())) != 1
            ]
            tells_files_apart = len(set(keys)) == len(set(whole))
            if not unmatched and tells_files_apart:
                return [rows[key][0] for key in keys]
            lacking = min(lacking, unmatched, key=len)

    files = {parts[-1] for parts in whole + stems}
    # Numbers may only count the rows, even if files are named alike.
    if any(parts[-1] in files and not parts[-1].isdecimal() for parts in given):
        raise InputError(
            f"{path} names files, but has no weight of its own for "
            f"{(lacking or names)[0]}: list each file once, with its folder"
        )
    return None


def _parts(name: str) -> PathParts:
    # Not Path.resolve, so that links keep their names.
    return Path(os.path.abspath(name.replace("\\", "/"))).parts  # noqa: PTH100
