"""Splitting lines of delimited text into cells of any length.

The `csv` module refuses a cell above a limit that holds for the whole process, and a
cell may be a whole document. From the first row that it refuses, `_CellReader` goes on.
"""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from mmap import mmap
from typing import TypeAlias

from commonsvd.errors import InputError
from commonsvd.io.files.loaded import FilePath
from commonsvd.io.tabular.layout import TableRow

Content: TypeAlias = bytes | mmap

# One line, without a byte-order mark and without its end, as group 1.
LINE = re.compile(rb"(?:\xef\xbb\xbf)?(?=[\s\S])([^\r\n]*+)(?:\r\n?|\n)?")
# Takes the place of a separator of several characters. Such files have no quoting.
LITERAL_SEPARATOR = "\x1e"

_WITHIN_QUOTES = re.compile(r'(?:[^"]++|"")*+')


def split_lines(content: Content, skip: int) -> Iterator[str]:
    """The lines after the first `skip`, each ending in a line feed."""
    for line in islice(LINE.finditer(content), skip, None):
        yield line[1].decode() + "\n"


def split_rows(
    content: Content, separator: str, skip: int, strict_for: FilePath | None = None
) -> Iterator[TableRow]:
    """The rows after `skip` lines. Given a path, faulty quoting is an error."""
    strict = strict_for is not None
    quote = None if separator == LITERAL_SEPARATOR else '"'
    reader = csv.reader(
        _prepared_lines(content, separator, skip),
        delimiter=separator,
        quotechar=quote,
        skipinitialspace=True,
        strict=strict,
    )
    line = skip + 1
    try:
        for cells in reader:
            yield TableRow(line, cells)
            line = skip + reader.line_num + 1
        return
    except csv.Error:
        skip = line - 1  # a long cell, or a fault that is found again below

    lines = _prepared_lines(content, separator, skip)
    unlimited = _CellReader(lines, separator, quote is not None, strict)
    try:
        while unlimited.next_line():
            yield TableRow(line, unlimited.cells())
            line = skip + unlimited.lines_read + 1
    except csv.Error as error:
        raise InputError(
            f"{strict_for}, line {line}: a quotation mark is out of place ({error}): "
            'close it, or double it ("")'
        ) from error


def _prepared_lines(content: Content, separator: str, skip: int) -> Iterator[str]:
    """Where spaces separate the cells, tabs do too, and indentation is no cell."""
    lines = split_lines(content, skip)
    if separator != " ":
        return lines
    return (line.replace("\t", " ").strip() + "\n" for line in lines)


class _CellReader:
    """The rules of `csv.reader` with `skipinitialspace`, without its size limit."""

    def __init__(
        self, lines: Iterator[str], separator: str, quoting: bool, strict: bool
    ) -> None:
        self.lines = lines
        self.separator = separator
        self.quoting = quoting
        self.strict = strict
        self.lines_read = 0
        self.line = ""
        self.position = 0

    def next_line(self) -> bool:
        """Move to the start of the next line. False at the end of the text."""
        self.line = next(self.lines, "")
        self.position = 0
        self.lines_read += 1
        return bool(self.line)

    def cells(self) -> list[str]:
        """The row that starts on the present line."""
        if self.line == "\n":
            return []
        cells = []
        while self.position < len(self.line):
            cells.append(self._cell())
        return cells

    def _cell(self) -> str:
        while self.line[self.position] == " ":
            self.position += 1
        if not self.quoting or self.line[self.position] != '"':
            return self._up_to_separator()
        self.position += 1
        quoted = self._up_to_closing_quote()
        stray = self._up_to_separator()
        if stray and self.strict:
            raise csv.Error(f"'{self.separator}' expected after '\"'")
        return quoted + stray

    def _up_to_separator(self) -> str:
        end = self.line.find(self.separator, self.position)
        if end < 0:
            end = len(self.line) - 1  # the line feed
        text = self.line[self.position : end]
        self.position = end + 1
        return text

    def _up_to_closing_quote(self) -> str:
        pieces = []
        while True:
            found = _WITHIN_QUOTES.match(self.line, self.position)
            assert found is not None  # the pattern matches empty text too
            pieces.append(found[0].replace('""', '"'))
            if found.end() < len(self.line):
                self.position = found.end() + 1
                break
            if not self.next_line():
                if self.strict:
                    raise csv.Error("unexpected end of data")
                break
        return "".join(pieces)
