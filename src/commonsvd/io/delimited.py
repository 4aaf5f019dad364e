"""CSV and other delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from io import BytesIO, TextIOWrapper
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from commonsvd.engine.threads import thread_count
from commonsvd.errors import InputError
from commonsvd.io.cells import decimal_marks, is_number, is_word
from commonsvd.io.layout import Grid, Layout, Row, describe_rows, find_layout, top_rows
from commonsvd.io.loaded import FilePath
from commonsvd.io.text import read_utf8

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_SMALL = 1 << 16  # bytes; below this, Arrow's reader saves nothing
_BATCH_CELLS = 500_000

csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))  # a cell may hold a whole document


def read_delimited(
    path: FilePath, *, header: Any, separator: Any, decimal: Any, encoding: Any, skip: int, all_text: bool
) -> Grid:
    content = read_utf8(path, encoding)
    if not skip and (hint := re.match(rb'"?sep=([ -~\t])"?\r?\n', content)):  # Excel's way to name the separator
        separator, skip = separator or hint[1].decode(), 1
    separator = _NAMED_SEPARATORS.get(separator, separator) or _find_separator(content, skip)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f"--separator is {separator!r}: give one character, or 'tab' or 'space'")
    top = top_rows(_rows(content, separator, skip))
    layout = find_layout(top, header, str(path), spaced=separator == " ")
    body = [row.cells for row in top if row.line >= layout.first_line and len(row.cells) == layout.width]
    grid = None
    if len(content) > _SMALL:
        grid = _read_regular(content, separator, layout, [] if all_text else body, decimal)
    grid = grid or _read_any(content, separator, layout, path)
    grid.points_in_doubt = separator == ";"
    return grid


def _rows(content: bytes, separator: str, skip: int, strict_for: FilePath | None = None) -> Iterator[Row]:
    lines: Iterator[str] = islice(TextIOWrapper(BytesIO(content), "utf-8"), skip, None)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict_for is not None)
    line = skip + 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f'{strict_for}, line {line}: a quotation mark is out of place ({error}): close it, or double it ("")'
        ) from error


def _find_separator(content: bytes, skip: int) -> str:
    """CleverCSV chooses among the separators that split most rows evenly."""
    tops = {mark: top_rows(_rows(content, mark, skip)) for mark in ",;\t| " if mark.encode() in content}
    even = [mark for mark, rows in tops.items() if _splits(rows, mark) or _splits(rows[-5:], mark)]
    if " " in even and "\t" in even:
        even.remove(" ")
    if len(even) < 2:
        return even[0] if even else "," if "," not in tops or _has_quoted_commas(tops[","]) else "\x1f"
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    rows = tops[even[0]]
    lines = islice(TextIOWrapper(BytesIO(content), "utf-8"), rows[max(len(rows) // 2, len(rows) - 20)].line - 1, None)
    sample = "".join(re.sub(" +", " ", line[:2000].strip(" \n")) + "\n" for line in islice(lines, 20))
    dialects = [SimpleDialect(mark, '"', "") for mark in even]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
    # On a tie the comma loses, because it is also a decimal mark.
    return max(dialects, key=lambda dialect: (scores[dialect].Q, dialect.delimiter not in ", ")).delimiter


def _has_quoted_commas(rows: list[Row]) -> bool:
    return all(len(row.cells) == 1 for row in rows)


def _splits(rows: list[Row], separator: str) -> bool:
    if not rows:
        return False
    width, count = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0]
    if separator == " ":  # sentences, and "1, 2, 3", have spaces too
        cells = [cell for row in rows if len(row.cells) == width for cell in row.cells]
        if 3 * sum(map(is_number, cells)) < len(cells) or any(row.cells[0][-1:] in (",", ";") for row in rows[-2:]):
            return False
    return width > 1 and (2 * count >= len(rows) or 4 * sum(len(row.cells) > 1 for row in rows) > 3 * len(rows))


def _read_regular(content: bytes, separator: str, layout: Layout, body: list[list[str]], decimal: Any) -> Grid | None:
    """Arrow's fast reader, for a file with one whole row on each line. It parses the columns of fractions itself."""
    marks = [decimal_marks(pa.array(column)) for column in zip(*body, strict=True)]
    mark = decimal or ("," if "," in marks and "." not in marks else ".")
    text = [str(index) for index in range(layout.width) if not marks or marks[index] != mark]
    file = BytesIO(content)
    if any(b"\r" in file.readline()[:-2] for _ in range(layout.first_line - 1)):
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[file.tell() :]),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(layout.width))),
                use_threads=thread_count() > 1,
                block_size=max(1 << 20, min(layout.width << 12, 1 << 28)),
            ),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(text, pa.string()), null_values=[""], decimal_point=mark
            ),
        )
    except pa.ArrowException:
        return None
    if content.find(b'"', file.tell()) >= 0:
        lines = content.count(b"\n", file.tell()) + (not content.endswith(b"\n"))
        if lines != len(table) or content.count(b'"', file.tell()) % 2 or f'{separator} "'.encode() in content:
            return None
    numbered = layout.first_line + np.arange(len(table))
    return Grid(layout.names, table.columns, numbered, layout.notes, "line", mark if mark in marks else None)


def _read_any(content: bytes, separator: str, layout: Layout, path: FilePath) -> Grid:
    """Row by row: for cells of several lines, aligned columns, comments, and to find the line that is at fault."""
    aside: list[Row] = []
    rows = _whole_rows(_rows(content, separator, layout.first_line - 1, path), layout.width, aside, path)
    parts, lines = [], []
    while batch := list(islice(rows, 1 + _BATCH_CELLS // layout.width)):
        parts.append([pa.array(column, pa.string()) for column in zip(*(row.cells for row in batch), strict=True)])
        lines.append(np.array([row.line for row in batch]))
    if not parts:
        raise InputError(f"{path} has no data rows: check the file, and --skip")
    notes = layout.notes + ([f"set aside as remarks: {describe_rows(aside)}"] if aside else [])
    columns = [pa.chunked_array(column) for column in zip(*parts, strict=True)]
    return Grid(layout.names, columns, np.concatenate(lines), notes, "line")


def _whole_rows(rows: Iterator[Row], width: int, aside: list[Row], path: FilePath) -> Iterator[Row]:
    """Rows of `width` cells. Comments, and remarks below the table, go to `aside`; any other misfit is an error."""
    remark = None
    for row in rows:
        cells = row.cells
        if not any(map(str.strip, cells)):
            yield Row(row.line, [""] * width)
        elif len(cells) >= width and not any(map(str.strip, cells[width:])) and remark is None:
            yield Row(row.line, cells[:width])
        elif cells[0].startswith("#") and len(cells) != width:
            aside.append(row)
        elif len(cells) != width and is_word(cells[0].strip()) and not any(is_number(c.strip()) for c in cells):
            remark = remark or row
            aside.append(row)
        else:
            line, cells = remark or row
            raise InputError(
                f"{path}, line {line}: {len(cells)} cell(s) where other rows have {width}: "
                "correct the line, or give --separator or --skip"
            )
