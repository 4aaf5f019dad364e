"""Spreadsheets, with their merged cells, hidden rows and formulas."""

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
from commonsvd.io.tabular.records import LARGEST_EXACT_INTEGER, as_column, as_text

_SHEET_CELL = (
    "V32"  # what calamine holds for each cell of the rectangle in use, empty or not
)
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_UNPACKED_COPIES = 4  # the XML, what is parsed from it, and the cells as objects
# The row, the attributes and the stored value of a cell that has a formula.
_FORMULA = re.compile(
    rb'<c r="[A-Z]+(\d+)"([^>]*)>\s*<f(?:[^>]*/>|[^<]*</f>)\s*(?:<v>([^<]*))?'
)


@dataclass
class _Declared:
    """What calamine does not tell of a sheet.

    Rows count from 1, and the corners of a range from 0.
    """

    errors: int = 0
    hidden: list[int] = field(default_factory=list)
    # The rows of formulas with no stored value.
    uncomputed: list[int] = field(default_factory=list)
    merged: list[Any] = field(default_factory=list)


def read_sheet(
    path: FilePath, *, key: str | None, header: bool | None, skip: int
) -> Grid:
    survey = _survey(path)
    name, rows, merged, notes = _choose_sheet(path, key)
    declared = survey.get(name, _Declared())
    uncomputed = [row for row in declared.uncomputed if row > skip]
    if uncomputed:
        raise InputError(
            f"{path}, row {uncomputed[0]}: a formula has no stored value: "
            "open the file in a spreadsheet program and save it, which computes the "
            "formulas"
        )
    merged += declared.merged
    _fill_merged(rows, merged, first_data_row=None)
    numbered = (
        TableRow(line, list(map(as_text, row))) for line, row in enumerate(rows, 1)
    )
    skipped = list(with_content(islice(numbered, skip)))
    layout = find_layout(top_rows(numbered), header, str(path), skipped=skipped)
    _fill_merged(rows, merged, first_data_row=layout.first_line - 1)

    body = rows[layout.first_line - 1 :]
    columns = []
    for cells in zip(*body, strict=True):
        columns.append(as_column([_sheet_value(cell) for cell in cells]))
    notes += layout.notes
    if declared.errors:
        notes.append(
            f"cells that show an error such as #DIV/0! are gaps ({declared.errors} in "
            "the sheet)"
        )
    hidden = [row for row in declared.hidden if layout.first_line <= row <= len(rows)]
    if hidden:
        notes.append(f"hidden in the sheet, but read: row {listing(hidden)}")
    return Grid(layout.names, columns, layout.first_line + np.arange(len(body)), notes)


def _fill_merged(
    rows: list[list[Any]], merged: list[Any], first_data_row: int | None
) -> None:
    """Repeat a merged value in each of its rows.

    Across columns only a number of the data is repeated: words are a title.
    """
    for (top, left), (bottom, right) in merged:
        if top >= len(rows) or left >= len(rows[top]):
            continue
        value = rows[top][left]
        in_data = first_data_row is not None and top >= first_data_row
        last = right if in_data and _is_number(value) else left
        for row in rows[top : bottom + 1]:
            for column in range(left, min(last + 1, len(row))):
                row[column] = value


def _is_number(cell: Any) -> bool:
    return type(cell) in (int, float)  # not bool


def _has_numbers(rows: list[list[Any]]) -> bool:
    return any(_is_number(cell) for row in rows for cell in row)


def _choose_sheet(
    path: FilePath, key: str | None
) -> tuple[str, list[list[Any]], list[Any], list[str]]:
    """The sheet asked for, or the only one with numbers.

    Returns its name, rows and merged ranges, and notes.
    """
    from python_calamine import CalamineWorkbook

    merges = ending(path) != ".ods"  # calamine does not know them there
    with CalamineWorkbook.from_path(path) as book:
        if key is not None and key not in book.sheet_names:
            choices = listing(book.sheet_names)
            raise InputError(
                f"{path} has no sheet {key!r}: "
                f"choose one with {option('key')}: {choices}"
            )
        names = [key] if key else book.sheet_names
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=merges)
            for name in names
        }
    filled = {}
    for name, sheet in sheets.items():
        if sheet.height:
            filled[name] = sheet.to_python(skip_empty_area=False)
    with_numbers = [name for name, rows in filled.items() if _has_numbers(rows)]
    name, *others = with_numbers or filled or sheets
    if others and filled:
        sizes = [
            f"{name} ({len(rows)}×{len(rows[0])})" for name, rows in filled.items()
        ]
        raise InputError(
            f"{path} has several sheets: "
            f"choose one with {option('key')}: {listing(sizes)}"
        )
    merged = sheets[name].merged_cell_ranges if merges else []
    rows = filled.pop(name, [])
    notes = []
    if filled:
        notes.append(f"set aside as without numbers: sheet {listing(list(filled))}")
    return name, rows, merged, notes


def _sheet_value(cell: Any) -> Any:
    """A sheet tells neither whole numbers from others, nor empty cells from ""."""
    if type(cell) is float and cell.is_integer() and abs(cell) <= LARGEST_EXACT_INTEGER:
        return int(cell)
    return None if cell == "" else cell


def _survey(path: FilePath) -> dict[str, _Declared]:
    """What each sheet declares.

    One too large for memory, which would end the process, is refused.
    """
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        require_memory(_UNPACKED_COPIES * unpacked, f"Reading {path}")
        members = archive.namelist()
        if "content.xml" in members:
            content = ElementTree.fromstring(archive.read("content.xml"))
            tables = content.iter(f"{_ODS}table")
            return {
                table.get(f"{_ODS}name", ""): _survey_ods(table) for table in tables
            }
        if "xl/workbook.xml" in members:
            return _survey_workbook(archive, path)
        return {}


def _survey_workbook(archive: zipfile.ZipFile, path: FilePath) -> dict[str, _Declared]:
    """An .xlsx workbook lists its sheets, and its relations give each one's file."""
    book = archive.read("xl/workbook.xml")
    recalculated = b"fullCalcOnLoad" in book
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    files = {
        link.get("Id"): PurePosixPath(link.get("Target", "")).name for link in links
    }
    survey = {}
    for sheet in ElementTree.fromstring(book).iterfind(".//{*}sheet"):
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        member = f"xl/worksheets/{files[link]}"
        if member in archive.namelist():
            name = sheet.get("name", "")
            survey[name] = _survey_xlsx(archive.read(member), recalculated, path)
    return survey


def _survey_xlsx(sheet: bytes, recalculated: bool, path: FilePath) -> _Declared:
    """By patterns, since parsing the XML takes many times as long as the values."""
    places = re.findall(rb'c r="([A-Z]+)(\d+)"[^>/]*>', sheet)
    if places:
        height = max(int(row) for _, row in places)
        width = max(map(_column_number, {letters for letters, _ in places}))
        require_array(path, (height, width), _SHEET_CELL, copies=2)
    hidden = re.findall(rb'<row(?=[^>]* hidden="(?:1|true)")[^>]* r="(\d+)"', sheet)
    formulas = _FORMULA.findall(sheet) if b"<f" in sheet else []
    # Programs that cannot compute store nothing, or store 0 everywhere and ask for a
    # recalculation.
    zeros = recalculated and all(value in (b"", b"0") for _, _, value in formulas)
    uncomputed = []
    for row, attributes, value in formulas:
        if (zeros or not value) and b't="str"' not in attributes:
            uncomputed.append(int(row))
    return _Declared(sheet.count(b't="e"'), list(map(int, hidden)), uncomputed)


def _column_number(letters: bytes) -> int:
    """1 for A, and 27 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _survey_ods(table: ElementTree.Element) -> _Declared:
    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    declared = _Declared()
    top = 0
    for row in table.iter(f"{_ODS}table-row"):
        left = 0
        repeats = count(row, "rows-repeated")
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
