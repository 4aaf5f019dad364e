"""Tables whose cells have types: spreadsheets, Parquet and JSON Lines."""

import json
import re
import zipfile
from typing import Any

import numpy as np
import pyarrow as pa

from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError
from commonsvd.io.layout import Grid, Row, find_layout, top_rows
from commonsvd.io.loaded import FilePath, listing, require_array
from commonsvd.io.text import read_text
from commonsvd.io.wording import option

_SHEET_CELL = "V32"  # what calamine holds for each cell of the rectangle in use, empty or not


def read_sheet(path: FilePath, *, key: str | None, header: bool | None, skip: int) -> Grid:
    errors = _survey_workbook(path)
    rows, notes = _choose_sheet(path, key)
    rows = rows[skip:]
    top = top_rows(Row(skip + 1 + index, list(map(_as_text, row))) for index, row in enumerate(rows))
    layout = find_layout(top, header, str(path))
    body = rows[layout.first_line - 1 - skip :]
    columns = [_column(list(map(_sheet_value, column))) for column in zip(*body, strict=True)]
    notes += layout.notes + [f"cells that show an error such as #DIV/0! are gaps ({errors} in the file)"] * bool(errors)
    return Grid(layout.names, columns, layout.first_line + np.arange(len(body)), notes)


def _choose_sheet(path: FilePath, key: str | None) -> tuple[list[list[Any]], list[str]]:
    """The rows of the sheet named, or of the only one with numbers."""
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(path) as book:
        if key is not None and key not in book.sheet_names:
            raise InputError(
                f"{path} has no sheet {key!r}: choose one with {option('key')}: {listing(book.sheet_names)}"
            )
        sheets = [
            book.get_sheet_by_name(name, load_merged_cells=False) for name in ([key] if key else book.sheet_names)
        ]
    filled = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in sheets if sheet.height}
    fitting = [name for name, rows in filled.items() if any(type(c) in (int, float) for row in rows for c in row)]
    if len(fitting := fitting or list(filled)) > 1:
        choices = [f"{name} ({len(rows)}×{len(rows[0])})" for name, rows in filled.items()]
        raise InputError(f"{path} has several sheets: choose one with {option('key')}: {listing(choices)}")
    others = [name for name in filled if name not in fitting]
    return filled[fitting[0]] if fitting else [], [f"set aside as without numbers: sheet {listing(others)}"] * bool(
        others
    )


def _sheet_value(cell: Any) -> Any:
    """A sheet does not tell whole numbers from others, nor empty cells from empty text."""
    if type(cell) is float and cell.is_integer() and abs(cell) <= 2**53:
        return int(cell)
    return None if cell == "" else cell


def _survey_workbook(path: FilePath) -> int:
    """Refuse a sheet too large for memory, which would end the process. Returns the number of error cells."""
    if not zipfile.is_zipfile(path):
        return 0
    errors = 0
    with zipfile.ZipFile(path) as archive:
        require_memory(4 * sum(member.file_size for member in archive.infolist()), f"Reading {path}")
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            sheet = archive.read(name)
            errors += sheet.count(b't="e"')
            if places := re.findall(rb'c r="([A-Z]+)(\d+)"[^>/]*>', sheet):
                letters = max({column for column, _ in places}, key=lambda column: (len(column), column))
                width = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))
                require_array(path, (max(int(row) for _, row in places), width), _SHEET_CELL, 2)
    return errors


def read_parquet(path: FilePath) -> Grid:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        require_array(path, (file.metadata.num_rows, file.metadata.num_columns), np.float64, 2)
        table = file.read()
    # pandas stores the row labels last. They are unnamed here, as in its CSV files.
    order = sorted(range(table.num_columns), key=lambda k: not table.column_names[k].startswith("__index_level_"))
    table = table.select(order)
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    columns = [
        column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column
        for column in table.columns
    ]
    return Grid(names, columns, 1 + np.arange(len(table)), [])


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
    columns = [_column([row.get(name) for row in rows]) for name in names]
    return Grid(names if named else None, columns, np.array(list(records), int), [], "line")


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, dict):
        return record
    return {str(index): value for index, value in enumerate(record if isinstance(record, list) else [record], 1)}


def _column(values: list[Any]) -> Any:
    """Numbers stay numbers. Anything mixed becomes text, to be judged like a column of a CSV file."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool} or kinds == {float}:
        return pa.array(values)
    if kinds and kinds <= {int, float} and all(abs(value) <= 2**53 for value in values if type(value) is int):
        return pa.array(values)
    # A stored 1.234 must not be open to being read as 1234.
    cells = [_as_text(value) for value in values]
    cells = [f"{c}0" if type(v) is float and c[-4:-3] == "." else c for v, c in zip(values, cells, strict=True)]
    return pa.array(cells, pa.string())


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)
