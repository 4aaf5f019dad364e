"""Tables whose cells have types: Parquet and JSON Lines."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from commonsvd.errors import InputError
from commonsvd.io.files.loaded import FilePath, require_array
from commonsvd.io.files.text import read_text
from commonsvd.io.tabular.layout import Grid

_UNNAMED = "__index_level_"


def read_parquet(path: FilePath) -> Grid:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        require_array(
            path, (file.metadata.num_rows, file.metadata.num_columns), np.float64, 2
        )
        table = file.read()
    index, row_range = [], None
    for level in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(level, str):
            index.append(level)
            continue
        numbers = range(
            level["start"], level["stop"], level["step"]
        )  # of a range only the ends are stored
        if len(numbers) != len(
            table
        ):  # a program that filters rows may leave the metadata behind
            continue
        if level["name"] is None:
            row_range = numbers
        elif str(level["name"]) not in table.column_names:
            index.append(str(level["name"]))
            table = table.append_column(
                index[-1],
                pa.array(np.arange(numbers.start, numbers.stop, numbers.step)),
            )
    # pandas stores the row labels last. Without a name they come first here, as in its CSV files.
    table = table.select(
        sorted(
            range(table.num_columns),
            key=lambda k: not table.field(k).name.startswith(_UNNAMED),
        )
    )
    names = ["" if name.startswith(_UNNAMED) else name for name in table.column_names]
    columns = [
        column.cast(column.type.value_type)
        if pa.types.is_dictionary(column.type)
        else column
        for column in table.columns
    ]
    index = ["" if name.startswith(_UNNAMED) else name for name in index]
    return Grid(
        names, columns, 1 + np.arange(len(table)), [], index=index, row_range=row_range
    )


def read_json_lines(path: FilePath, encoding: str | None) -> Grid:
    records = {}
    for number, line in enumerate(read_text(path, encoding).split("\n"), 1):
        if line.strip():
            try:
                records[number] = json.loads(line)
            except ValueError as error:
                raise InputError(
                    f"{path}, line {number} is not a JSON record ({line.strip()[:40]!r}): put one on each line"
                ) from error
    named = any(isinstance(record, dict) for record in records.values())
    rows = [_fields(record) for record in records.values()]
    names = list(dict.fromkeys(name for row in rows for name in row))
    require_array(path, (len(rows), len(names)), np.float64, 2)
    columns = [as_column([row.get(name) for row in rows]) for name in names]
    return Grid(
        names if named else None, columns, np.array(list(records), int), [], "line"
    )


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, dict):
        return record
    return {
        str(index): value
        for index, value in enumerate(
            record if isinstance(record, list) else [record], 1
        )
    }


def as_column(values: list[Any]) -> Any:
    """Numbers stay numbers. Anything mixed becomes text, to be judged like a column of a CSV file."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool} or kinds == {float}:
        return pa.array(values)
    if (
        kinds
        and kinds <= {int, float}
        and all(abs(value) <= 2**53 for value in values if type(value) is int)
    ):
        return pa.array(values)
    # A stored 1.234 must not be open to being read as 1234.
    cells = [as_text(value) for value in values]
    cells = [
        f"{c}0" if type(v) is float and c[-4:-3] == "." else c
        for v, c in zip(values, cells, strict=True)
    ]
    return pa.array(cells, pa.string())


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
