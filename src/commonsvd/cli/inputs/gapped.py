"""A table or a matrix whose gaps are to be filled, and writing it back with everything else in place."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas import DataFrame, concat

from commonsvd.engine.checks import is_sparse
from commonsvd.errors import InputError
from commonsvd.io.arrays import CONTAINERS, is_table, open_array
from commonsvd.io.files.atomic import replacing
from commonsvd.io.files.loaded import Loaded, listing
from commonsvd.io.files.names import loaded_naming
from commonsvd.io.output.writing import check_output, write_array, write_table
from commonsvd.io.tabular.cells import blank, is_numeric, is_text
from commonsvd.io.tabular.grids import read_grid
from commonsvd.io.tabular.tables import Table, as_matrix, open_table


@dataclass
class Gapped:
    """`numbers` is what to fill. For a table it is a frame of some columns; else it is the values of `loaded`."""

    numbers: Any
    notes: list[str]
    loaded: Loaded
    table: Table | None = None

    def place(self, row: int) -> str:
        """Where a row is in its file. Those of an array count from 0."""
        return (
            f"row {row}"
            if self.table is None
            else f"{self.table.grid.unit} {self.table.grid.lines[row]}"
        )

    def write(self, path: Path, filled: Any) -> None:
        if self.table is not None and path.suffix.lower() not in CONTAINERS:
            _write_back(path, self.table, filled)
            return
        loaded = self.loaded
        names = (
            loaded.column_names
            if self.table is None or not loaded.column_names
            else list(filled.columns)
        )
        values = filled if self.table is None else filled.to_numpy(np.float64)
        write_array(
            path,
            values,
            column_names=names,
            column_title=loaded.column_title,
            **loaded_naming(loaded, "row"),
        )


def read_gapped(
    path: Path,
    output: Path | None,
    *,
    columns: Any = None,
    labels: Any = None,
    **options: Any,
) -> Gapped:
    """Read what is to be filled, and refuse at once an `output` that could not be written."""
    if output:
        check_output(output, "table or array" if is_table(path) else "array")
    if not is_table(path):
        loaded = open_array(path, ndim=2, columns=columns, labels=labels, **options)
        if is_sparse(loaded.values):
            raise InputError(
                f"{path} is sparse, so a gap cannot be told from a zero: use commonsvd ratings fit"
            )
        return Gapped(loaded.values, loaded.notes, loaded)

    table = open_table(path, keep_text="whole", **options)
    notes = list(table.grid.notes)
    loaded = as_matrix(table, columns, labels, gaps=True)  # finds a typo among numbers
    typed = {table.names[index]: table.typed(index) for index in table.analysed}
    numbers = (
        pa.table(typed).to_pandas().dropna(axis=1, how="all").select_dtypes("number")
    )
    for row, column in np.argwhere(np.isinf(numbers.to_numpy(np.float64)))[:1]:
        where = table.place(int(row), table.names.index(numbers.columns[column]))
        raise InputError(
            f"{where}: the value is infinite: correct it, or empty the cell to have it filled"
        )
    if kept := [repr(name) for name in table.names if name not in numbers.columns]:
        notes.append(f"not used or filled: column {listing(kept)}")
    others = (
        column
        for name, column in zip(table.names, table.grid.columns, strict=True)
        if name not in numbers
    )
    if output and table.grid.separator and not all(map(is_text, others)):
        # The parser has made numbers of a column that is to stay as it is written.
        options.pop("missing", None)
        table.grid.untrimmed = read_grid(path, keep_text="all", **options).untrimmed
    return Gapped(numbers, notes, loaded, table)


def _write_back(path: Path, table: Table, filled: DataFrame) -> None:
    """The filled columns among the others, which stay as they were."""
    grid, suffix = table.grid, path.suffix.lower()
    as_it_was = _with_its_type if suffix in (".parquet", ".jsonl") else _as_written
    others = {
        name: as_it_was(table, k)
        for k, name in enumerate(table.names)
        if name not in filled.columns
    }
    whole = concat(
        [pa.table(others).to_pandas(integer_object_nulls=True), filled], axis=1
    )[table.names]

    if suffix == ".parquet" and grid.index and grid.names:
        index = {
            name: own or None
            for name, own in zip(table.names, grid.names, strict=True)
            if own in grid.index
        }
        with replacing(path) as temporary:
            whole.set_index(list(index)).rename_axis(list(index.values())).to_parquet(
                temporary
            )
        return
    semicolons = grid.separator == ";"
    marks = {table.marks[index] for index in table.analysed}
    shown = next((mark for mark in ",." if mark in marks), "," if semicolons else ".")
    mark = table.decimal or grid.decimal or shown
    write_table(
        path,
        whole,
        header=grid.names or False,
        semicolons=semicolons,
        mark=mark,
        passed_on=True,
    )


def _as_written(table: Table, index: int) -> Any:
    column = table.grid.untrimmed[index]
    return (
        table.text(index)
        if is_numeric(column) and not pa.types.is_boolean(column.type)
        else column
    )


def _with_its_type(table: Table, index: int) -> Any:
    """Text becomes numbers, unless a word such as None or the code for a gap would go."""
    column = table.grid.untrimmed[index]
    if not is_text(column) or table.grid.separator is None:
        return column
    typed = pa.table({"typed": table.typed(index)})[0]  # Arrow's or NumPy's, as Arrow's
    gaps = pc.sum(pc.is_null(typed, nan_is_null=True)).as_py()
    return column if gaps > blank(column).sum() or is_text(typed) else typed
