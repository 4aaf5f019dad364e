"""Tables whose cells have types: Parquet and JSON Lines."""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from commonsvd.errors import InputError
from commonsvd.io.files.loaded import FilePath, require_array
from commonsvd.io.files.text import read_text
from commonsvd.io.tabular.arrow import from_numpy, from_texts
from commonsvd.io.tabular.layout import Grid

_UNNAMED = "__index_level_"  # how pandas' name for an index without one begins
LARGEST_EXACT_INTEGER = 2**53  # in float64
_PRINTED_IN_FULL = 1e16  # Python prints larger floats with an exponent


def read_parquet(path: FilePath) -> Grid:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        shape = (file.metadata.num_rows, file.metadata.num_columns)
        require_array(path, shape, np.float64, copies=2)
        table = file.read()
    table, index, row_range = _with_pandas_index(table)
    # pandas stores the row labels last. Without a name they come first here, as in
    # its CSV files.
    named = [not name.startswith(_UNNAMED) for name in table.column_names]
    table = table.select(sorted(range(table.num_columns), key=named.__getitem__))
    return Grid(
        names=[_shown_name(name) for name in table.column_names],
        columns=[_decoded(column) for column in table.columns],
        lines=1 + np.arange(len(table)),
        notes=[],
        index=[_shown_name(name) for name in index],
        row_range=row_range,
    )


def _with_pandas_index(table: Any) -> tuple[Any, list[str], range | None]:
    """The table with a column for each named range, its index, and an unnamed range."""
    index = []
    row_range = None
    metadata = table.schema.pandas_metadata or {}
    for level in metadata.get("index_columns", []):
        if isinstance(level, str):
            index.append(level)
            continue
        # Of a range only the ends are stored.
        numbers = range(level["start"], level["stop"], level["step"])
        if len(numbers) != len(table):
            continue  # a program that filters rows may leave the metadata behind
        if level["name"] is None:
            row_range = numbers
        elif str(level["name"]) not in table.column_names:
            index.append(str(level["name"]))
            values = np.arange(numbers.start, numbers.stop, numbers.step)
            table = table.append_column(index[-1], from_numpy(values))
    return table, index, row_range


def _shown_name(name: str) -> str:
    return "" if name.startswith(_UNNAMED) else name


def _decoded(column: Any) -> Any:
    """A categorical column as its values."""
    if pa.types.is_dictionary(column.type):
        return column.cast(column.type.value_type)
    return column


def read_json_lines(path: FilePath, encoding: str | None) -> Grid:
    records = {}
    for number, line in enumerate(read_text(path, encoding).split("\n"), 1):
        if line.strip():
            try:
                records[number] = json.loads(line)
            except ValueError as error:
                raise InputError(
                    f"{path}, line {number} is not a JSON record "
                    f"({line.strip()[:40]!r}): put one on each line"
                ) from error
    named = any(isinstance(record, dict) for record in records.values())
    rows = [_fields(record) for record in records.values()]
    names = list(dict.fromkeys(name for row in rows for name in row))
    require_array(path, (len(rows), len(names)), np.float64, copies=2)
    columns = [as_column([row.get(name) for row in rows]) for name in names]
    return Grid(
        names if named else None, columns, np.array(list(records), int), [], "line"
    )


def _fields(record: Any) -> dict[str, Any]:
    """A record by name. The items of a list are called by their numbers."""
    if isinstance(record, dict):
        return record
    items = record if isinstance(record, list) else [record]
    return {str(number): value for number, value in enumerate(items, 1)}


def as_column(values: list[Any]) -> Any:
    """Numbers stay numbers.

    Anything mixed becomes text, to be judged like a column of a CSV file.
    """
    dtype = _exact_dtype(values)
    if dtype is None:
        return from_texts([_unambiguous_text(value) for value in values])
    if None not in values:
        return from_numpy(np.array(values, dtype))
    nulls = np.array([value is None for value in values])
    filled = [0 if value is None else value for value in values]
    return from_numpy(np.array(filled, dtype), nulls)


def _exact_dtype(values: list[Any]) -> type | None:
    """The NumPy type that holds all values but None without loss, if there is one."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool}:
        return np.bool_
    if kinds == {float}:
        return np.float64
    if not kinds or not kinds <= {int, float}:
        return None
    integers = (value for value in values if type(value) is int)
    if max(map(abs, integers)) > LARGEST_EXACT_INTEGER:
        return None
    return np.float64 if float in kinds else np.int64


def _unambiguous_text(value: Any) -> str:
    """A stored 1.234 must not be open to being read as 1234, so it becomes 1.2340."""
    text = as_text(value)
    if type(value) is float and text[-4:-3] == ".":
        return text + "0"
    return text


def as_text(value: Any) -> str:
    if (
        isinstance(value, float)
        and value.is_integer()
        and abs(value) < _PRINTED_IN_FULL
    ):
        return str(int(value))
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
