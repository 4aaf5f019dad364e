"""A table or a matrix whose gaps are to be filled, and writing it back with everything else in place."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame, concat

from commonsvd.engine.checks import is_sparse
from commonsvd.errors import InputError
from commonsvd.io.arrays import CONTAINERS, is_table, open_array
from commonsvd.io.grids import choose_columns, choose_label
from commonsvd.io.loaded import Loaded, listing
from commonsvd.io.tables import place, read_table
from commonsvd.io.writing import check_output, write_array, write_table


@dataclass
class Gapped:
    """`numbers` is what to fill. For a table it is some columns of `whole`; else it is the values of `loaded`."""

    numbers: Any
    notes: list[str]
    loaded: Loaded
    whole: DataFrame | None = None

    def write(self, path: Path, filled: Any) -> None:
        if self.whole is not None and _takes_tables(path):
            others = self.whole.drop(columns=filled.columns)
            whole = concat([others, filled], axis=1)[self.whole.columns]
            form = self.whole.attrs
            semicolons = form["separator"] == ";"
            mark = form["mark"] or ("," if semicolons else ".")
            write_table(path, whole, header=json.loads(form["names"]) or False, semicolons=semicolons, mark=mark)
            return
        loaded = self.loaded
        names = loaded.column_names if self.whole is None or not loaded.column_names else list(filled.columns)
        values = filled if self.whole is None else filled.to_numpy(np.float64)
        write_array(path, values, column_names=names, row_names=loaded.row_names, row_title=loaded.row_title)


def _takes_tables(output: Path) -> bool:
    return output.suffix.lower() not in CONTAINERS


def read_gapped(path: Path, output: Path | None, *, columns: Any = None, labels: Any = None, **options: Any) -> Gapped:
    """Read what is to be filled, and refuse at once an `output` that could not be written."""
    if output:
        check_output(output, "table or array" if is_table(path) else "array")
    loaded = open_array(path, ndim=2, columns=columns, labels=labels, **options)  # finds a typo among numbers
    if is_sparse(loaded.values):
        raise InputError(f"{path} is sparse, so a gap cannot be told from a zero: use commonsvd ratings fit")
    if not is_table(path):
        return Gapped(loaded.values, loaded.notes, loaded)
    whole = read_table(path, **options)
    names = list(whole.columns)
    wanted = [names[index] for index in choose_columns(names, columns, path)] if columns else loaded.column_names
    usable = set(whole.dropna(axis=1, how="all").select_dtypes("number").columns)
    usable -= set() if labels is None else {names[choose_label(names, labels, path)]}
    chosen = [name for name in wanted or names if name in usable]
    for row, column in np.argwhere(np.isinf(whole[chosen].to_numpy(np.float64)))[:1]:
        where = f"{path}, {place(whole, int(row))}, column {chosen[column]!r}"
        raise InputError(f"{where}: the value is infinite: correct it, or empty the cell to have it filled")
    kept = [repr(name) for name in whole.columns.difference(chosen, sort=False)]
    notes = whole.attrs["notes"] + [f"not used or filled: column {listing(kept)}"] * bool(kept)
    return Gapped(whole[chosen], notes, loaded, whole)
