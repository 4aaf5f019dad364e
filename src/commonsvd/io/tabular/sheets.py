"""Spreadsheets, with what they declare beside the values: merged cells, hidden rows, formulas."""

import re
import zipfile
from dataclasses import dataclass, field
from itertools import islice
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import FilePath, listing, require_array
from commonsvd.io.files.text import ending
from commonsvd.io.files.wording import option
from commonsvd.io.tabular.layout import (
    Grid,
    TableRow,
    find_layout,
    top_rows,
    with_content,
)
from commonsvd.io.tabular.records import as_column, as_text

_SHEET_CELL = (
    "V32"  # what calamine holds for each cell of the rectangle in use, empty or not
)
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass
class _Declared:
    """What calamine does not tell of a sheet. Rows count from 1, and the corners of a range from 0."""

    errors: int = 0
    hidden: list[int] = field(default_factory=list)
    uncomputed: list[int] = field(
        default_factory=list
    )  # the rows of formulas with no stored value
    merged: list[Any] = field(default_factory=list)


def read_sheet(
    path: FilePath, *, key: str | None, header: bool | None, skip: int
) -> Grid:
    survey = _survey(path)
    name, rows, merged, notes = _choose_sheet(path, key)
    declared = survey.get(name, _Declared())
    if uncomputed := [row for row in declared.uncomputed if row > skip]:
        raise InputError(
            f"{path}, row {uncomputed[0]}: a formula has no stored value: "
            "open the file in a spreadsheet program and save it, which computes the formulas"
        )
    merged += declared.merged
    _fill_merged(rows, merged, None)
    numbered = (
        TableRow(line, list(map(as_text, row))) for line, row in enumerate(rows, 1)
    )
    skipped = list(with_content(islice(numbered, skip)))
    layout = find_layout(top_rows(numbered), header, str(path), skipped=skipped)
    _fill_merged(rows, merged, layout.first_line - 1)

    body = rows[layout.first_line - 1 :]
    columns = [
        as_column(list(map(_sheet_value, column))) for column in zip(*body, strict=True)
    ]
    notes += layout.notes
    if declared.errors:
        notes.append(
            f"cells that show an error such as #DIV/0! are gaps ({declared.errors} in the sheet)"
        )
    if hidden := [
        row for row in declared.hidden if layout.first_line <= row <= len(rows)
    ]:
        notes.append(f"hidden in the sheet, but read: row {listing(hidden)}")
    return Grid(layout.names, columns, layout.first_line + np.arange(len(body)), notes)


def _fill_merged(
    rows: list[list[Any]], merged: list[Any], first_data_row: int | None
) -> None:
    """A merged value holds for each of its rows. Across columns only a number of the data does: words are a title."""
    for (top, left), (bottom, right) in merged:
        if top >= len(rows) or left >= len(rows[top]):
            continue
        value = rows[top][left]
        across = (
            first_data_row is not None
            and top >= first_data_row
            and type(value) in (int, float)
        )
        for row in rows[top : bottom + 1]:
            for column in range(left, min(right + 1, len(row)) if across else left + 1):
                row[column] = value


def _choose_sheet(
    path: FilePath, key: str | None
) -> tuple[str, list[list[Any]], list[Any], list[str]]:
    """The name, rows and merged ranges of the sheet asked for, or of the only one with numbers; and notes."""
    from python_calamine import CalamineWorkbook

    merges = ending(path) != ".ods"  # calamine does not know them there
    with CalamineWorkbook.from_path(path) as book:
        if key is not None and key not in book.sheet_names:
            choices = listing(book.sheet_names)
            raise InputError(
                f"{path} has no sheet {key!r}: choose one with {option('key')}: {choices}"
            )
        names = [key] if key else book.sheet_names
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=merges)
            for name in names
        }
    filled = {
        name: sheet.to_python(skip_empty_area=False)
        for name, sheet in sheets.items()
        if sheet.height
    }
    fitting = [
        name
        for name, rows in filled.items()
        if any(type(c) in (int, float) for row in rows for c in row)
    ]
    name, *others = fitting or filled or sheets
    if others and filled:
        choices = listing(
            [f"{name} ({len(rows)}×{len(rows[0])})" for name, rows in filled.items()]
        )
        raise InputError(
            f"{path} has several sheets: choose one with {option('key')}: {choices}"
        )
    merged = sheets[name].merged_cell_ranges if merges else []
    rows = filled.pop(name, [])
    return (
        name,
        rows,
        merged,
        [f"set aside as without numbers: sheet {listing(list(filled))}"] * bool(filled),
    )


def _sheet_value(cell: Any) -> Any:
    """A sheet does not tell whole numbers from others, nor empty cells from empty text."""
    if type(cell) is float and cell.is_integer() and abs(cell) <= 2**53:
        return int(cell)
    return None if cell == "" else cell


def _survey(path: FilePath) -> dict[str, _Declared]:
    """What each sheet declares. One too large for memory, which would end the process, is refused."""
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        require_memory(
            4 * sum(member.file_size for member in archive.infolist()),
            f"Reading {path}",
        )
        members = archive.namelist()
        if "content.xml" in members:
            tables = ElementTree.fromstring(archive.read("content.xml")).iter(
                f"{_ODS}table"
            )
            return {
                table.get(f"{_ODS}name", ""): _survey_ods(table) for table in tables
            }
        if "xl/workbook.xml" not in members:
            return {}
        book = archive.read("xl/workbook.xml")
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        files = {
            link.get("Id"): PurePosixPath(link.get("Target", "")).name for link in links
        }
        survey = {}
        for sheet in ElementTree.fromstring(book).iterfind(".//{*}sheet"):
            link = next(value for key, value in sheet.items() if key.endswith("}id"))
            if (member := f"xl/worksheets/{files[link]}") in members:
                survey[sheet.get("name", "")] = _survey_xlsx(
                    archive.read(member), b"fullCalcOnLoad" in book, path
                )
        return survey


def _survey_xlsx(sheet: bytes, recalculated: bool, path: FilePath) -> _Declared:
    """By patterns, since parsing the XML in Python takes many times as long as reading the values."""
    if places := re.findall(rb'c r="([A-Z]+)(\d+)"[^>/]*>', sheet):
        letters = max(
            {column for column, _ in places}, key=lambda column: (len(column), column)
        )
        width = sum(
            (letter - 64) * 26**power for power, letter in enumerate(reversed(letters))
        )
        require_array(path, (max(int(row) for _, row in places), width), _SHEET_CELL, 2)
    hidden = re.findall(rb'<row(?=[^>]* hidden="(?:1|true)")[^>]* r="(\d+)"', sheet)
    formula = rb'<c r="[A-Z]+(\d+)"([^>]*)>\s*<f(?:[^>]*/>|[^<]*</f>)\s*(?:<v>([^<]*))?'
    formulas = re.findall(formula, sheet) if b"<f" in sheet else []
    # Programs that cannot compute store nothing, or store 0 everywhere and ask for a recalculation.
    zeros = recalculated and all(value in (b"", b"0") for _, _, value in formulas)
    uncomputed = [
        row
        for row, kind, value in formulas
        if (zeros or not value) and b't="str"' not in kind
    ]
    return _Declared(
        sheet.count(b't="e"'), list(map(int, hidden)), list(map(int, uncomputed))
    )


def _survey_ods(table: ElementTree.Element) -> _Declared:
    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    declared, top = _Declared(), 0
    for row in table.iter(f"{_ODS}table-row"):
        left, repeats = 0, count(row, "rows-repeated")
        for cell in row:
            corner = (
                top + count(cell, "rows-spanned") - 1,
                left + count(cell, "columns-spanned") - 1,
            )
            if corner != (top, left):
                declared.merged.append(((top, left), corner))
            if (
                cell.get(f"{_ODS}formula")
                and not len(cell)
                and not any("value" in key for key in cell.attrib)
            ):
                declared.uncomputed.append(top + 1)
            left += count(cell, "columns-repeated")
        if row.get(f"{_ODS}visibility", "visible") != "visible" and any(map(len, row)):
            declared.hidden.append(top + 1)
        top += repeats
    return declared
