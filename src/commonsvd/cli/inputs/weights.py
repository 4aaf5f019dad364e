"""A file of weights for the matrices of a set."""

import os
import re
from pathlib import Path
from typing import Any

from commonsvd.engine.labels.axis import labels_from_file
from commonsvd.engine.labels.containers import Labelled, unwrapped
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.errors import InputError
from commonsvd.io.arrays import is_table, open_beside
from commonsvd.io.files.names import position_remedy
from commonsvd.io.sets import MatrixSet


def read_weights(path: Path, matrices: MatrixSet) -> Any:
    """One weight for each matrix: by name where the file names the matrices or their files, or else in order."""
    loaded = open_beside(path, len(matrices))
    values = loaded.values.reshape(-1) if 1 in loaded.values.shape else loaded.values
    if not loaded.row_names or len(loaded.row_names) != len(values):
        return values
    names = list(map(matrices.name, range(len(matrices))))
    columns = [list(map(str, loaded.row_names))]
    own = first_axis(matrices)
    if own and not (len(matrices.parts) > 1 and _rows_by_name(columns[0], names, path)):
        rows = labels_from_file(loaded.row_names, loaded.row_title)
        return unwrapped(
            aligned(
                Labelled(values, (rows,)),
                str(path),
                own,
                matrices.title,
                position_remedy(),
            ),
            "",
        )
    if is_table(path):  # the files need not be its first column of labels
        from commonsvd.io.tabular.tables import read_table

        frame = read_table(path, text=True, header=loaded.column_names is not None)
        columns += [
            frame[name].tolist()
            for name in frame
            if frame[name].str.contains(r"[^-+.,\deE]").all()
        ]
    found = (_rows_by_name(labels, names, path) for labels in reversed(columns))
    return values[next(filter(None, found), slice(None))]


def _rows_by_name(labels: list[str], names: list[str], path: Path) -> list[int] | None:
    """The row of each name, or None if the labels are something other than these names."""
    given, whole = list(map(_parts, labels)), list(map(_parts, names))
    stems = [(*parts[:-1], re.sub(r"\.\w+$", "", parts[-1])) for parts in whole]
    lacking = names
    for depth in range(
        max(map(len, whole)), 0, -1
    ):  # as much of the paths as the two have in common
        rows: dict[tuple[str, ...], list[int]] = {}
        for row, parts in enumerate(given):
            rows.setdefault(parts[-depth:], []).append(row)
        for keys in ([parts[-depth:] for parts in form] for form in (whole, stems)):
            found = [rows.get(key, []) for key in keys]
            if all(len(one) == 1 for one in found) and len(set(keys)) == len(
                set(whole)
            ):
                return [one[0] for one in found]
            lacking = min(
                lacking,
                [name for name, one in zip(names, found, strict=True) if len(one) != 1],
                key=len,
            )
    files = {parts[-1] for parts in whole + stems}
    if any(
        parts[-1] in files and not parts[-1].isdecimal() for parts in given
    ):  # numbers may only count the rows
        raise InputError(
            f"{path} names files, but has no weight of its own for {(lacking or names)[0]}: "
            "list each file once, with its folder"
        )
    return None


def _parts(name: str) -> tuple[str, ...]:
    return Path(os.path.abspath(name.replace("\\", "/"))).parts  # noqa: PTH100  (links keep their names)
