"""Finding the character that separates the cells of delimited text."""

import re
from collections import Counter
from itertools import islice

from commonsvd.errors import InputError
from commonsvd.io.files.loaded import FilePath
from commonsvd.io.files.wording import option
from commonsvd.io.tabular.cells import is_number
from commonsvd.io.tabular.layout import TableRow, top_rows
from commonsvd.io.tabular.splitting import Content, split_lines, split_rows

UNUSED_SEPARATOR = "\x1f"  # no file has it, so each line is one cell

_CANDIDATES = ",;\t| "
_NAMED_SEPARATORS = {
    "tab": "\t",
    "\\t": "\t",
    "space": " ",
    "comma": ",",
    "semicolon": ";",
}
_EXCEL_HINT = re.compile('"?sep=(.)"?\n')  # a first line that names the separator
_MOVIELENS_LINE = re.compile(r"[^\s,;:]+::")
# These bound the work, so that it does not grow with the file.
_SEARCHED_BYTES = 1 << 20
_SEARCHED_LINES = 1000
_SAMPLE_LINES = 10
_SAMPLE_LINE_LENGTH = 2000
_LAST_ROWS = 5  # of the top rows; they lie below any titles and export details


def choose_separator(
    content: Content, given: str | None, skip: int, decimal: str | None, path: FilePath
) -> tuple[str, int]:
    """The separator, and the lines to skip, which include one that declares it."""
    opening = list(islice(split_lines(content, skip), 2))
    hint = _EXCEL_HINT.fullmatch(opening[0]) if opening else None
    if hint:
        given = given or hint[1]
        skip += 1
    if given:
        return _NAMED_SEPARATORS.get(given, given), skip
    if given is None:
        if opening and all(map(_MOVIELENS_LINE.match, opening)):
            return "::", skip
        if _holds_decimal_commas(content, skip, decimal, path):
            return UNUSED_SEPARATOR, skip
    return _find_separator(content, skip), skip


def _holds_decimal_commas(
    content: Content, skip: int, decimal: str | None, path: FilePath
) -> bool:
    """Whether lines such as 12,25 are one column.

    Unless some cell shows that, they are pairs of whole numbers.
    """
    lines = islice(split_lines(content, skip), _SEARCHED_LINES)
    filled = [line.strip() for line in lines if line.strip()]
    if filled and "," not in filled[0]:
        del filled[0]  # a name
    if decimal == "." or not filled:
        return False
    if not all(re.fullmatch(r"[-+]?\d+(,\d+)?", line) for line in filled):
        return False
    if decimal == "," or any(line.startswith("-0,") for line in filled):
        return True
    for line in filled:
        if re.search(r",0\d", line):
            raise InputError(
                f"{path}: {line!r} could be one number or two: "
                f"pass {option('decimal', ',')} or {option('separator', ',')}"
            )
    return False


def _find_separator(content: Content, skip: int) -> str:
    """Of the separators that split most rows evenly, prefer those that give numbers."""
    head = content if skip else content[:_SEARCHED_BYTES]
    tops = {}
    for mark in _CANDIDATES:
        if head.find(mark.encode(), 0) < 0:
            continue
        rows = top_rows(split_rows(content, mark, skip))
        if _splits_evenly(rows, mark) or _splits_evenly(rows[-_LAST_ROWS:], mark):
            tops[mark] = rows
    if "\t" in tops:
        tops.pop(" ", None)
    numeric = [mark for mark, rows in tops.items() if _end_in_numbers(rows)]
    marks = numeric or list(tops)
    if not marks:
        return UNUSED_SEPARATOR
    if len(marks) == 1:
        return marks[0]
    return _most_consistent(content, marks, tops[marks[0]])


def _end_in_numbers(rows: list[TableRow]) -> bool:
    return all(is_number(cell) for row in rows[-_LAST_ROWS:] for cell in row.cells)


def _most_consistent(content: Content, marks: list[str], rows: list[TableRow]) -> str:
    """CleverCSV's choice, on a sample from the lower half of the top rows."""
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    first = rows[max(len(rows) // 2, len(rows) - _SAMPLE_LINES)]
    sample = ""
    for line in islice(split_lines(content, first.line - 1), _SAMPLE_LINES):
        shortened = line[:_SAMPLE_LINE_LENGTH].strip(" \n")
        sample += re.sub("[ \0]+", " ", shortened) + "\n"
    dialects = {mark: SimpleDialect(mark, '"', "") for mark in marks}
    detector = ConsistencyDetector(skip=False)
    scores = detector.compute_consistency_scores(sample, list(dialects.values()))

    def merit(mark: str) -> tuple[float | None, bool]:
        # On a tie the comma loses, because it is also a decimal mark.
        return scores[dialects[mark]].Q, mark not in ", "

    return max(marks, key=merit)


def _splits_evenly(rows: list[TableRow], separator: str) -> bool:
    """Whether half of the rows have one width, or three quarters are split at all."""
    if not rows:
        return False
    widths = Counter(len(row.cells) for row in reversed(rows))
    width, count = widths.most_common(1)[0]
    if separator == " " and _has_incidental_spaces(rows, width):
        return False
    split = len(rows) - widths[1]
    return width > 1 and (2 * count >= len(rows) or 4 * split > 3 * len(rows))


def _has_incidental_spaces(rows: list[TableRow], width: int) -> bool:
    """Whether the rows are sentences (under a third numbers), or like "1, 2, 3"."""
    cells = [cell for row in rows if len(row.cells) == width for cell in row.cells]
    if 3 * sum(map(is_number, cells)) < len(cells):
        return True
    return any(row.cells[0].endswith((",", ";")) for row in rows[-2:])
