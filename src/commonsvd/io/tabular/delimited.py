"""CSV and other delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from mmap import mmap
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.csv

from commonsvd.engine.threads import parallel_map
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import FilePath, listing, require_array
from commonsvd.io.files.text import line_runs, map_utf8
from commonsvd.io.files.wording import option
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

Content: TypeAlias = bytes | mmap

_LINE = re.compile(rb"(?:\xef\xbb\xbf)?(?=[\s\S])([^\r\n]*+)(?:\r\n?|\n)?")
_NAMED_SEPARATORS = {
    "tab": "\t",
    "\\t": "\t",
    "space": " ",
    "comma": ",",
    "semicolon": ";",
}
_UNUSED = "\x1f"  # a separator that no file has
_LITERAL = "\x1e"  # takes the place of a separator of several characters; such files have no quoting
_SMALL = 1 << 16  # bytes; below this, Arrow's reader saves nothing
_PIECE = 2 << 20
_BATCH_CELLS = 500_000
_MOST_SKIPPED = 1000  # lines that are searched for names
_MOST_REMARKS = 1 << 14  # bytes below the data that leave the fast reader in use

csv.field_size_limit(
    max(csv.field_size_limit(), 2**31 - 1)
)  # a cell may hold a whole document


def read_delimited(
    path: FilePath,
    *,
    header: Any,
    separator: Any,
    decimal: Any,
    encoding: Any,
    skip: int,
    keep_text: str,
) -> Grid:
    """`keep_text` names the cells that must stay as they are written: "all", the "whole" numbers, or "none"."""
    content = map_utf8(path, encoding)
    opening = list(islice(_lines(content, skip), 2))
    if opening and (
        hint := re.fullmatch('"?sep=(.)"?\n', opening[0])
    ):  # Excel's way to name the separator
        separator, skip = separator or hint[1], skip + 1
    if (
        separator is None
        and opening
        and all(re.match(r"[^\s,;:]+::", line) for line in opening)
    ):
        separator = "::"  # as in the MovieLens files
    if separator is None and _holds_decimal_commas(content, skip, decimal, path):
        separator = _UNUSED
    separator = _NAMED_SEPARATORS.get(separator, separator) or _find_separator(
        content, skip
    )
    if len(separator.encode()) > 1:
        content, separator = (
            content[:].replace(separator.encode(), _LITERAL.encode()),
            _LITERAL,
        )
    if separator in '"\r\n':
        raise InputError(
            f"{option('separator')} is {separator!r}: give a character such as ';', or 'tab' or 'space'"
        )
    top = top_rows(_rows(content, separator, skip))
    # The skipped lines may hold the names. Each is split alone, as it may be skipped for a stray quotation mark.
    lines = enumerate(islice(_lines(content, 0), min(skip, _MOST_SKIPPED)), 1)
    skipped = with_content(
        TableRow(line, next(_rows(text.encode(), separator, 0)).cells)
        for line, text in lines
    )
    last = next(_lines(content, top[-1].line - 1)).strip() if top else ""
    quoted = last.startswith('"') and not last.endswith('"')
    layout = find_layout(
        top,
        header,
        str(path),
        skipped=list(skipped),
        spaced=separator == " ",
        quoted=quoted,
    )
    grid = None
    if len(content) > _SMALL:
        rows = content[: 1 << 20].count(b"\n") * max(
            1, len(content) >> 20
        )  # an estimate
        require_array(path, (rows, len(layout.numeric)), np.float64, 2)
        grid = _read_regular(
            content,
            separator,
            layout,
            *_plan(top, layout, separator, decimal, keep_text),
        )
    grid = grid or _read_any(content, separator, layout, path)
    if layout.names and len(layout.names) > layout.width:
        _drop_spare_names(grid, layout.names)
    grid.points_in_doubt, grid.separator = separator == ";", separator
    return grid


def _drop_spare_names(grid: Grid, names: list[str]) -> None:
    """The last names may be those of settings, or of a column for remarks that no row has."""
    while len(grid.columns) > 1 and blank(grid.columns[-1]).all():
        grid.columns.pop()
    grid.names = names[: len(grid.columns)]
    if spare := list(filter(None, names[len(grid.columns) :])):
        grid.notes.append(f"set aside as names with no column: {listing(spare)}")


def _lines(content: Content, skip: int) -> Iterator[str]:
    return (
        line[1].decode() + "\n" for line in islice(_LINE.finditer(content), skip, None)
    )


def _rows(
    content: Content, separator: str, skip: int, strict_for: FilePath | None = None
) -> Iterator[TableRow]:
    lines = _lines(content, skip)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    quote = None if separator == _LITERAL else '"'
    reader = csv.reader(
        lines,
        delimiter=separator,
        quotechar=quote,
        skipinitialspace=True,
        strict=strict_for is not None,
    )
    line = skip + 1
    try:
        for cells in reader:
            yield TableRow(line, cells)
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'{strict_for}, line {line}: a quotation mark is out of place ({error}): close it, or double it ("")'
        ) from error


def _holds_decimal_commas(
    content: Content, skip: int, decimal: Any, path: FilePath
) -> bool:
    """Whether lines such as 12,25 are one column. Unless some cell shows that, they are pairs of whole numbers."""
    lines = list(
        filter(None, (line.strip() for line in islice(_lines(content, skip), 1000)))
    )
    lines = lines[bool(lines) and "," not in lines[0] :]  # a name
    if (
        decimal == "."
        or not lines
        or not all(re.fullmatch(r"[-+]?\d+(,\d+)?", line) for line in lines)
    ):
        return False
    if decimal == "," or any(line.startswith("-0,") for line in lines):
        return True
    if padded := next((line for line in lines if re.search(r",0\d", line)), None):
        raise InputError(
            f"{path}: {padded!r} could be one number or two: "
            f"pass {option('decimal', ',')} or {option('separator', ',')}"
        )
    return False


def _find_separator(content: Content, skip: int) -> str:
    """CleverCSV chooses among the separators that split most rows evenly."""
    head = content if skip else content[: 1 << 20]
    tops = {
        mark: top_rows(_rows(content, mark, skip))
        for mark in ",;\t| "
        if head.find(mark.encode(), 0) >= 0
    }
    even = [
        mark
        for mark, rows in tops.items()
        if _splits(rows, mark) or _splits(rows[-5:], mark)
    ]
    if " " in even and "\t" in even:
        even.remove(" ")
    numeric = [
        mark
        for mark in even
        if all(is_number(cell) for row in tops[mark][-5:] for cell in row.cells)
    ]
    even = numeric or even
    if len(even) < 2:
        return even[0] if even else _UNUSED
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    rows = tops[even[0]]
    lines = _lines(content, rows[max(len(rows) // 2, len(rows) - 10)].line - 1)
    sample = "".join(
        re.sub("[ \0]+", " ", line[:2000].strip(" \n")) + "\n"
        for line in islice(lines, 10)
    )
    dialects = [SimpleDialect(mark, '"', "") for mark in even]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(
        sample, dialects
    )
    # On a tie the comma loses, because it is also a decimal mark.
    return max(
        zip(even, dialects, strict=True),
        key=lambda pair: (scores[pair[1]].Q, pair[0] not in ", "),
    )[0]


def _splits(rows: list[TableRow], separator: str) -> bool:
    if not rows:
        return False
    width, count = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0]
    if separator == " ":  # sentences, and "1, 2, 3", have spaces too
        cells = [cell for row in rows if len(row.cells) == width for cell in row.cells]
        if 3 * sum(map(is_number, cells)) < len(cells) or any(
            row.cells[0][-1:] in (",", ";") for row in rows[-2:]
        ):
            return False
    return width > 1 and (
        2 * count >= len(rows)
        or 4 * sum(len(row.cells) > 1 for row in rows) > 3 * len(rows)
    )


def _plan(
    top: list[TableRow],
    layout: TableLayout,
    separator: str,
    decimal: Any,
    keep_text: str,
) -> tuple[list[int], str | None]:
    """The columns that Arrow may parse as numbers, and their decimal mark if the top rows show it."""
    body = [
        row.cells
        for row in top
        if row.line >= layout.first_line and len(row.cells) == layout.width
    ]
    numeric = [] if keep_text == "all" else layout.numeric
    marks = decimal or decimal_marks(
        pa.array([cells[index] for cells in body for index in numeric], pa.string())
    )
    if marks not in (".", ","):
        return numeric if marks in ("", "?.") and keep_text == "none" else [], None
    if keep_text == "whole":
        numeric = [
            index for index in numeric if any(marks in cells[index] for cells in body)
        ]
    return numeric, marks


def _read_regular(
    content: Content, separator: str, layout: TableLayout, numeric: list[int], mark: Any
) -> Grid | None:
    """Arrow's fast reader, on our own pool, for a file with one whole row on each line."""
    start = next(islice(_LINE.finditer(content), layout.first_line - 1, None)).start(1)
    runs = line_runs(content, start, max(_PIECE, layout.width << 12))
    remarks = _last_remarks(content, separator, runs[-1])
    runs[-1] = slice(runs[-1].start, runs[-1].stop - len(remarks))
    point = mark or (
        _UNUSED if separator == ";" else "."
    )  # a mark that is in doubt is judged later, from the text
    for attempt in (
        [numeric, []] if numeric else [[]]
    ):  # one "NA" or typo, and the numbers are read as text
        types = dict.fromkeys(
            map(str, range(layout.width)), pa.string()
        ) | dict.fromkeys(map(str, attempt), pa.float64())
        with suppress(pa.ArrowException):
            table = pa.concat_tables(
                parallel_map(partial(_parse, content, separator, types, point), runs)
            )
            lines = layout.first_line + np.arange(len(table))
            aside = [
                TableRow(lines[-1] + row.line, row.cells)
                for row in top_rows(_rows(remarks, separator, 0))
            ]
            return Grid(
                layout.names,
                table.columns,
                lines,
                layout.notes + _note_remarks(aside),
                "line",
                mark,
            )
    return None


def _last_remarks(content: Content, separator: str, run: slice) -> bytes:
    """The last lines, if each is one cell of words. The fast reader would give up the whole file for them."""
    lines = content[max(run.start, run.stop - _MOST_REMARKS) : run.stop].splitlines(
        keepends=True
    )[1:]
    remarks = list(
        takewhile(
            lambda line: separator.encode() not in line and b'"' not in line,
            reversed(lines),
        )
    )
    words = [line.decode().strip() for line in remarks if line.strip()]
    return (
        b"".join(reversed(remarks))
        if words and len(remarks) < len(lines) and all(map(is_word, words))
        else b""
    )


def _note_remarks(aside: list[TableRow]) -> list[str]:
    return [f"set aside as remarks: {describe_rows(aside)}"] if aside else []


def _parse(
    content: Content, separator: str, types: dict[str, Any], point: str, run: slice
) -> Any:
    quoting = separator != _LITERAL
    block = max(1 << 18, min(len(types) << 12, 1 << 28))
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(content)[run]),
        pyarrow.csv.ReadOptions(
            column_names=list(types), use_threads=False, block_size=block
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator, quote_char=quoting and '"', ignore_empty_lines=False
        ),
        pyarrow.csv.ConvertOptions(
            column_types=types, null_values=[""], decimal_point=point, check_utf8=False
        ),
    )
    if quoting and pa.string() in types.values() and b'"' in (piece := content[run]):
        lines = piece.count(b"\n") + (not piece.endswith(b"\n"))
        if (
            lines != len(table)
            or piece.count(b'"') % 2
            or f'{separator} "'.encode() in piece
        ):
            raise pa.ArrowInvalid(
                "a quotation is left open, spans lines or follows a space"
            )  # Arrow lets these pass
    return table


def _read_any(
    content: Content, separator: str, layout: TableLayout, path: FilePath
) -> Grid:
    """Row by row: for cells of several lines, aligned columns, comments, and to find the line that is at fault."""
    aside: list[TableRow] = []
    rows = _whole_rows(
        _rows(content, separator, layout.first_line - 1, path), layout, aside, path
    )
    parts, lines = [], []
    while batch := list(islice(rows, 1 + _BATCH_CELLS // layout.width)):
        parts.append(
            [
                pa.array(column, pa.string())
                for column in zip(*(row.cells for row in batch), strict=True)
            ]
        )
        lines.append(np.array([row.line for row in batch]))
    if not parts:
        raise InputError(
            f"{path} has no data rows: check the file, and {option('skip')}"
        )
    columns = [pa.chunked_array(column) for column in zip(*parts, strict=True)]
    return Grid(
        layout.names,
        columns,
        np.concatenate(lines),
        layout.notes + _note_remarks(aside),
        "line",
    )


def _whole_rows(
    rows: Iterator[TableRow], layout: TableLayout, aside: list[TableRow], path: FilePath
) -> Iterator[TableRow]:
    """Rows of one length. Comments, and remarks below the table, go to `aside`; any other misfit is an error."""
    width, named = layout.width, max(layout.width, len(layout.names or ()))
    numbered = 0 in layout.numeric
    remark = None
    for row in rows:
        cells = row.cells
        if not any(map(str.strip, cells)):
            yield TableRow(row.line, [""] * named)
        elif (
            len(cells) >= width
            and not any(map(str.strip, cells[named:]))
            and remark is None
        ):
            yield (
                row
                if len(cells) == named
                else TableRow(row.line, (cells + [""] * named)[:named])
            )
        elif cells[0].startswith("#") and len(cells) != width:
            aside.append(row)
        elif _is_remark(cells, width, numbered):
            remark = remark or row
            aside.append(row)
        else:
            line, cells = remark or row
            raise InputError(
                f"{path}, line {line}: {len(cells)} cell(s) where other rows have {width}: "
                f"correct the line, or give {option('separator')} or {option('skip')}"
            )


def _is_remark(cells: list[str], width: int, numbered: bool) -> bool:
    """Whether a row is of words; or, below rows that open with a number, whether it opens with a word."""
    first = cells[0].strip()
    if numbered and kind_of(first) not in ("digits", "gap"):
        return True
    return (
        len(cells) != width
        and is_word(first)
        and not any(is_number(cell.strip()) for cell in cells)
    )
