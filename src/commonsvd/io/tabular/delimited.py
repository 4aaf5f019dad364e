"""CSV and other delimited text."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from commonsvd.engine.threads import parallel_map
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import FilePath, listing, require_array
from commonsvd.io.files.text import line_runs, map_utf8
from commonsvd.io.files.wording import option
from commonsvd.io.tabular.arrow import from_texts
from commonsvd.io.tabular.cells import blank, decimal_marks, is_number, is_word, kind_of
from commonsvd.io.tabular.layout import (
    Grid,
    TableLayout,
    TableRow,
    describe_rows,
    find_layout,
    top_rows,
    with_content,
)
from commonsvd.io.tabular.separators import UNUSED_SEPARATOR, choose_separator
from commonsvd.io.tabular.splitting import (
    LINE,
    LITERAL_SEPARATOR,
    Content,
    split_lines,
    split_rows,
)

_SMALL = 1 << 16  # bytes; below this, Arrow's reader saves nothing
_PIECE = 2 << 20  # bytes that one thread parses at a time
_BYTES_PER_COLUMN = 1 << 12  # Arrow pays for each column of a piece, so wide ones grow
_LEAST_BLOCK = 1 << 18  # bytes; a block of Arrow's reader must hold a whole row
_MOST_BLOCK = 1 << 28
_COUNTED_BYTES = 1 << 20  # the lines in these give an estimate of all
_BATCH_CELLS = 500_000  # bounds the cells that are Python strings at one time
_MOST_SKIPPED = 1000  # lines that are searched for names
_MOST_REMARKS = 1 << 14  # bytes below the data that leave the fast reader in use


def read_delimited(
    path: FilePath,
    *,
    header: bool | None,
    separator: str | None,
    decimal: str | None,
    encoding: str | None,
    skip: int,
    keep_text: str,
) -> Grid:
    """Read a text table. `keep_text` is as in `read_grid`."""
    content = map_utf8(path, encoding)
    separator, skip = choose_separator(content, separator, skip, decimal, path)
    if len(separator.encode()) > 1:
        content = content[:].replace(separator.encode(), LITERAL_SEPARATOR.encode())
        separator = LITERAL_SEPARATOR
    if separator in '"\r\n':
        raise InputError(
            f"{option('separator')} is {separator!r}: "
            "give a character such as ';', or 'tab' or 'space'"
        )
    top = top_rows(split_rows(content, separator, skip))
    layout = find_layout(
        top,
        header,
        str(path),
        skipped=_skipped_rows(content, separator, skip),
        spaced=separator == " ",
        quoted=_quotes_only_labels(content, top),
    )
    grid = None
    if len(content) > _SMALL:
        counted = content[:_COUNTED_BYTES].count(b"\n")
        estimated_rows = counted * max(1, len(content) // _COUNTED_BYTES)
        require_array(path, (estimated_rows, len(layout.numeric)), np.float64, copies=2)
        numeric, mark = _plan(top, layout, decimal, keep_text)
        grid = _read_regular(content, separator, layout, numeric, mark)
    if grid is None:
        grid = _read_any(content, separator, layout, path)
    if layout.names and len(layout.names) > layout.width:
        _drop_spare_names(grid, layout.names)
    grid.points_in_doubt = separator == ";"
    grid.separator = separator
    return grid


def _skipped_rows(content: Content, separator: str, skip: int) -> list[TableRow]:
    """The skipped lines, which may hold the names.

    Each is split alone, as it may be skipped for a stray quotation mark.
    """
    lines = islice(split_lines(content, 0), min(skip, _MOST_SKIPPED))
    rows = []
    for number, text in enumerate(lines, 1):
        alone = next(split_rows(text.encode(), separator, 0))
        rows.append(TableRow(number, alone.cells))
    return list(with_content(rows))


def _quotes_only_labels(content: Content, top: list[TableRow]) -> bool:
    """Whether the data's first cell, and not its last, is in quotation marks."""
    if not top:
        return False
    line = next(split_lines(content, top[-1].line - 1)).strip()
    return line.startswith('"') and not line.endswith('"')


def _drop_spare_names(grid: Grid, names: list[str]) -> None:
    """The last names may be of settings, or of a column of remarks that no row has."""
    while len(grid.columns) > 1 and blank(grid.columns[-1]).all():
        grid.columns.pop()
    width = len(grid.columns)
    grid.names = names[:width]
    spare = [name for name in names[width:] if name]
    if spare:
        grid.notes.append(f"set aside as names with no column: {listing(spare)}")


def _plan(
    top: list[TableRow], layout: TableLayout, decimal: str | None, keep_text: str
) -> tuple[list[int], str | None]:
    """The columns that Arrow may parse as numbers, and their decimal mark if known."""
    body = [
        row.cells
        for row in top
        if row.line >= layout.first_line and len(row.cells) == layout.width
    ]
    numeric = [] if keep_text == "all" else layout.numeric
    sample = [cells[index] for cells in body for index in numeric]
    marks = decimal or decimal_marks(from_texts(sample))
    if marks in ("", "?.") and keep_text == "none":
        return numeric, None
    if marks not in (".", ","):
        return [], None
    if keep_text == "whole":
        numeric = [
            index for index in numeric if any(marks in cells[index] for cells in body)
        ]
    return numeric, marks


def _read_regular(
    content: Content,
    separator: str,
    layout: TableLayout,
    numeric: list[int],
    mark: str | None,
) -> Grid | None:
    """Arrow's fast reader, on our own pool. None unless each line is one whole row."""
    first_row = next(islice(LINE.finditer(content), layout.first_line - 1, None))
    piece = max(_PIECE, layout.width * _BYTES_PER_COLUMN)
    runs = line_runs(content, first_row.start(1), piece)
    remarks = _last_remarks(content, separator, runs[-1])
    runs[-1] = slice(runs[-1].start, runs[-1].stop - len(remarks))
    point = mark or "."
    if not mark and separator == ";":
        point = UNUSED_SEPARATOR  # a mark in doubt is judged later, from the text

    def parse_all(as_numbers: list[int]) -> Any:
        types = {str(index): pa.string() for index in range(layout.width)}
        types |= {str(index): pa.float64() for index in as_numbers}
        parse = partial(_parse, content, separator, types, point)
        with suppress(pa.ArrowException):
            return pa.concat_tables(parallel_map(parse, runs))
        return None

    table = parse_all(numeric)
    if table is None and numeric:
        table = parse_all([])  # one "NA" or typo, and the numbers are read as text
    if table is None:
        return None
    lines = layout.first_line + np.arange(len(table))
    remark_rows = top_rows(split_rows(remarks, separator, 0))
    aside = [TableRow(lines[-1] + row.line, row.cells) for row in remark_rows]
    notes = layout.notes + _note_remarks(aside)
    return Grid(layout.names, table.columns, lines, notes, unit="line", decimal=mark)


def _last_remarks(content: Content, separator: str, run: slice) -> bytes:
    """The last lines, if each is one cell of words.

    The fast reader would give up the whole file for them.
    """

    def is_one_cell(line: bytes) -> bool:
        return separator.encode() not in line and b'"' not in line

    tail = content[max(run.start, run.stop - _MOST_REMARKS) : run.stop]
    lines = tail.splitlines(keepends=True)[1:]  # the first may be cut
    remarks = list(takewhile(is_one_cell, reversed(lines)))
    words = [line.decode().strip() for line in remarks if line.strip()]
    if words and len(remarks) < len(lines) and all(map(is_word, words)):
        return b"".join(reversed(remarks))
    return b""


def _note_remarks(aside: list[TableRow]) -> list[str]:
    return [f"set aside as remarks: {describe_rows(aside)}"] if aside else []


def _parse(
    content: Content, separator: str, types: dict[str, Any], point: str, run: slice
) -> Any:
    """One run of whole lines as an Arrow table."""
    quoting = separator != LITERAL_SEPARATOR
    block = max(_LEAST_BLOCK, min(len(types) * _BYTES_PER_COLUMN, _MOST_BLOCK))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(content)[run]),
        pyarrow.csv.ReadOptions(
            column_names=list(types), use_threads=False, block_size=block
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            quote_char='"' if quoting else False,
            ignore_empty_lines=False,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=types, null_values=[""], decimal_point=point, check_utf8=False
        ),
    )
    if quoting and pa.string() in types.values():
        _require_plain_quoting(content[run], separator, len(table))
    return table


def _require_plain_quoting(piece: bytes, separator: str, rows: int) -> None:
    """Raise for the quotations that Arrow lets pass, but reads wrongly."""
    if b'"' not in piece:
        return
    lines = piece.count(b"\n") + (not piece.endswith(b"\n"))
    left_open = piece.count(b'"') % 2
    if lines != rows or left_open or f'{separator} "'.encode() in piece:
        raise pa.ArrowInvalid(
            "a quotation is left open, spans lines or follows a space"
        )


def _read_any(
    content: Content, separator: str, layout: TableLayout, path: FilePath
) -> Grid:
    """Read row by row.

    This serves cells of several lines, aligned columns and comments, and finds the line
    that is at fault.
    """
    aside: list[TableRow] = []
    written = split_rows(content, separator, layout.first_line - 1, path)
    rows = _whole_rows(written, layout, aside, path)
    batch_rows = 1 + _BATCH_CELLS // layout.width
    parts = []
    lines = []
    while True:
        batch = list(islice(rows, batch_rows))
        if not batch:
            break
        by_column = zip(*(row.cells for row in batch), strict=True)
        parts.append([from_texts(cells) for cells in by_column])
        lines.append(np.array([row.line for row in batch]))
    if not parts:
        raise InputError(
            f"{path} has no data rows: check the file, and {option('skip')}"
        )
    columns = [pa.chunked_array(column) for column in zip(*parts, strict=True)]
    notes = layout.notes + _note_remarks(aside)
    return Grid(layout.names, columns, np.concatenate(lines), notes, unit="line")


def _whole_rows(
    rows: Iterator[TableRow], layout: TableLayout, aside: list[TableRow], path: FilePath
) -> Iterator[TableRow]:
    """Rows of one length.

    Comments, and remarks below the table, go to `aside`; any other misfit is an error.
    """
    width = layout.width
    padded_width = max(width, len(layout.names or ()))
    padding = [""] * padded_width
    opens_with_number = 0 in layout.numeric
    first_remark = None
    for row in rows:
        cells = row.cells
        fits = len(cells) >= width and not any(map(str.strip, cells[padded_width:]))
        if not any(map(str.strip, cells)):
            yield TableRow(row.line, padding)
        elif fits and first_remark is None:
            if len(cells) != padded_width:
                row = TableRow(row.line, (cells + padding)[:padded_width])
            yield row
        elif cells[0].startswith("#") and len(cells) != width:
            aside.append(row)
        elif _is_remark(cells, width, opens_with_number):
            first_remark = first_remark or row
            aside.append(row)
        else:
            # Data below a remark shows that the remark was a faulty row.
            line, cells = first_remark or row
            raise InputError(
                f"{path}, line {line}: "
                f"{len(cells)} cell(s) where other rows have {width}: "
                f"correct the line, or give {option('separator')} or {option('skip')}"
            )


def _is_remark(cells: list[str], width: int, numbered: bool) -> bool:
    """Whether a row is all words, or opens with one below `numbered` rows."""
    first = cells[0].strip()
    if numbered and kind_of(first) not in ("digits", "gap"):
        return True
    return (
        len(cells) != width
        and is_word(first)
        and not any(is_number(cell.strip()) for cell in cells)
    )
