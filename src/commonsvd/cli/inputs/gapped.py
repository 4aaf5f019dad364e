"""A table or a matrix with gaps, and writing it back with all else in place."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pandas import DataFrame, concat

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.labels.axis import Labels, Refusal, order_of
from commonsvd.errors import InputError
from commonsvd.io.arrays import is_table, open_array
from commonsvd.io.files.atomic import replacing
from commonsvd.io.files.loaded import Loaded, listing
from commonsvd.io.files.names import loaded_naming
from commonsvd.io.formats import CONTAINERS
from commonsvd.io.output.writing import check_output, write_array, write_table
from commonsvd.io.tabular.cells import blank, is_numeric, is_text
from commonsvd.io.tabular.grids import read_grid
from commonsvd.io.tabular.matrices import as_matrix
from commonsvd.io.tabular.tables import Table, open_table


@dataclass
class Gapped:
    """What `complete` has read.

    `numbers` is what to fill: for a table a frame of some of its columns, and otherwise
    the values of `loaded`.
    """

    numbers: Any
    notes: list[str]
    loaded: Loaded
    table: Table | None = None

    def place(self, row: int) -> str:
        """Where a row is in its file. Those of an array count from 0."""
        if self.table is None:
            return f"row {row}"
        grid = self.table.grid
        return f"{grid.unit} {grid.lines[row]}"

    def write(self, path: Path, filled: Any) -> None:
        if self.table is not None and path.suffix.lower() not in CONTAINERS:
            _write_back(path, self.table, filled)
            return
        loaded = self.loaded
        values = filled
        names = loaded.column_names
        if self.table is not None:
            values = filled.to_numpy(np.float64)
            if names:
                names = list(filled.columns)
        write_array(
            path,
            values,
            column_names=names,
            column_title=loaded.column_title,
            **loaded_naming(loaded, "row"),
        )


class Fitted(NamedTuple):
    """The labels of a saved model's columns, if they count."""

    labels: Labels | None


def read_gapped(
    path: Path,
    output: Path | None,
    *,
    columns: Any = None,
    labels: Any = None,
    fitted: Fitted | None = None,
    **options: Any,
) -> Gapped:
    """Read what is to be filled. An `output` that cannot be written is refused.

    With `fitted`, the columns are those of a saved model, in its order.
    """
    if output:
        check_output(output, "table or array" if is_table(path) else "array")
    if not is_table(path):
        loaded = open_array(path, ndim=2, columns=columns, labels=labels, **options)
        if is_sparse(loaded.values):
            raise InputError(
                f"{path} is sparse, so a gap cannot be told from a zero: use commonsvd "
                "ratings fit"
            )
        return Gapped(loaded.values, loaded.notes, loaded)

    table = open_table(path, keep_text="whole", **options)
    notes = list(table.grid.notes)
    if fitted:
        columns = _fitted_columns(table, fitted, columns, labels)
    loaded = as_matrix(table, columns, labels, gaps=True)  # finds a typo among numbers
    typed = {table.names[index]: table.typed(index) for index in table.analysed}
    frame = pa.table(typed).to_pandas()
    numbers = frame.dropna(axis=1, how="all").select_dtypes("number")
    if fitted:  # a model fills an empty column too
        as_floats = DataFrame(loaded.values, columns=frame.columns)
        numbers = concat([numbers, as_floats.drop(columns=numbers.columns)], axis=1)
        numbers = numbers[columns]
    _refuse_infinite(table, numbers)
    kept = [repr(name) for name in table.names if name not in numbers.columns]
    if kept:
        notes.append(f"not used or filled: column {listing(kept)}")
    named_columns = zip(table.names, table.grid.columns, strict=True)
    others = [column for name, column in named_columns if name not in numbers]
    if output and table.grid.separator and not all(map(is_text, others)):
        # The parser has made numbers of a column that is to stay as it is written.
        options.pop("missing", None)
        table.grid.untrimmed = read_grid(path, keep_text="all", **options).untrimmed
    return Gapped(numbers, notes, loaded, table)


def _fitted_columns(
    table: Table, fitted: Fitted, columns: Any, labels: Any
) -> list[str]:
    """The names of the columns that stand for the model's.

    Those that the user has listed may do so under other names.
    """
    chosen = [table.names[index] for index in table.chosen(columns)]
    is_renamed = columns is not None and set(chosen).isdisjoint(fitted.labels or ())
    if fitted.labels and not is_renamed:
        remedy = "list with --columns those that stand for the model's"
        refusal = Refusal(str(table.path), "columns", "the model", remedy)
        order = order_of(Labels(chosen), fitted.labels, refusal, spare=True)
        return chosen if order is None else [chosen[place] for place in order]
    if columns is not None:
        return chosen
    as_matrix(table, None, labels, gaps=True)
    return [
        name
        for index, name in enumerate(table.names)
        if index in table.analysed or blank(table.grid.columns[index]).all()
    ]


def _refuse_infinite(table: Table, numbers: DataFrame) -> None:
    cells = np.argwhere(np.isinf(numbers.to_numpy(np.float64)))
    if len(cells):
        row, column = cells[0]
        where = table.place(int(row), table.names.index(numbers.columns[column]))
        raise InputError(
            f"{where}: the value is infinite: correct it, or empty the cell to have it "
            "filled"
        )


def _write_back(path: Path, table: Table, filled: DataFrame) -> None:
    """The filled columns among the others, which stay as they were."""
    grid = table.grid
    suffix = path.suffix.lower()
    as_it_was = _with_its_type if suffix in (".parquet", ".jsonl") else _as_written
    others = {
        name: as_it_was(table, index)
        for index, name in enumerate(table.names)
        if name not in filled.columns
    }
    unchanged = pa.table(others).to_pandas(integer_object_nulls=True)
    whole = concat([unchanged, filled], axis=1)[table.names]

    if suffix == ".parquet" and grid.index and grid.names:
        index = {
            name: own or None
            for name, own in zip(table.names, grid.names, strict=True)
            if own in grid.index
        }
        indexed = whole.set_index(list(index)).rename_axis(list(index.values()))
        with replacing(path) as temporary:
            indexed.to_parquet(temporary)
        return
    write_table(
        path,
        whole,
        header=grid.names or False,
        semicolons=grid.separator == ";",
        mark=table.decimal or grid.decimal or _seen_decimal_mark(table),
        passed_on=True,
    )


def _seen_decimal_mark(table: Table) -> str:
    """The mark that the table's numbers use, or else the usual one of its separator."""
    marks = {table.marks[index] for index in table.analysed}
    for mark in ",.":
        if mark in marks:
            return mark
    return "," if table.grid.separator == ";" else "."


def _as_written(table: Table, index: int) -> Any:
    """A column for a text file, where numbers keep their spelling."""
    column = table.grid.untrimmed[index]
    if is_numeric(column) and not pa.types.is_boolean(column.type):
        return table.text(index)
    return column


def _with_its_type(table: Table, index: int) -> Any:
    """Text becomes numbers, unless a word such as None or a gap's code would go."""
    column = table.grid.untrimmed[index]
    if not is_text(column) or table.grid.separator is None:
        return column
    typed = pa.table({"typed": table.typed(index)})[0]  # Arrow's or NumPy's, as Arrow's
    gaps = pc.sum(pc.is_null(typed, nan_is_null=True)).as_py()
    return column if gaps > blank(column).sum() or is_text(typed) else typed
