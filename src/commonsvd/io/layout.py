"""Finding the names and the first data row among the top rows of a table."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.cells import GAPS, is_number, is_word
from commonsvd.io.headers import HeaderInDoubt, judge_first_row
from commonsvd.io.loaded import listing
from commonsvd.io.wording import option

_UNIT = re.compile(r"[(\[].*[)\]]")


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class Layout:
    width: int
    numeric: list[int]  # the columns that seem to hold numbers
    first_line: int  # of the data
    names: list[str] | None
    notes: list[str]


@dataclass
class Grid:
    """A table's data as Arrow columns, most of them still text."""

    names: list[str] | None
    columns: list[Any]
    lines: np.ndarray  # where each row is in the file
    notes: list[str]
    unit: str = "row"
    decimal: str | None = None  # the mark, where the format or the rows already parsed settle it
    points_in_doubt: bool = False  # whether 1.234 could well be a thousand and more
    separator: str | None = None
    empty_lines: Any = ()  # those that were set aside


def top_rows(rows: Any) -> list[Row]:
    """Enough rows with content to judge a table by."""
    top, cells = [], 0
    for row in rows:
        if any(stripped := [cell.strip() for cell in row.cells]):
            top.append(Row(row.line, stripped))
            cells += len(stripped)
            if len(top) >= 200 or (len(top) >= 6 and cells > 5000):
                break
    return top


def find_layout(rows: list[Row], header: bool | None, title: str, *, spaced: bool = False) -> Layout:
    """`spaced` says that spaces separate the cells, so that any sentence above the table looks like a row."""
    if not rows:
        raise InputError(f"{title} is empty: check that it was saved whole")
    width, numeric = _shape(rows)
    start = _first_data_row(rows, width, numeric)
    at, names = _find_names(rows[:start], rows[start:], width, numeric)
    verdict = judge_first_row([row.cells for row in rows[start:]], numeric) if names is header is None else None
    if verdict == "ask":
        where = describe_rows([rows[start]])
        raise HeaderInDoubt(
            f"{title}: {where} could be column names or data: "
            f"pass {option('header', True)} or {option('header', False)}"
        )
    if names is None and (header or verdict == "names"):
        at, names, start = start, rows[start].cells, start + 1
    elif names is not None and header is False:
        start, names = at, None
    elif names is not None:
        below = rows[at + 1].cells
        start = at + 1 + ((at + 1 < start and _holds_units(below, numeric)) or not "".join(below).strip("-–—:"))
    elif start and not spaced:
        _refuse_misfit(rows[start - 1], rows[start:], title)
    if start == len(rows):
        raise InputError(f"{title} has names but no data rows: check the file, or pass {option('header', False)}")
    aside = [row for index, row in enumerate(rows[:start]) if names is None or index != at]
    notes = [f"set aside above the data: {describe_rows(aside)}"] if aside else []
    if names and any(map(is_number, names)) and header is None:
        notes.append(f"line {rows[at].line} was taken for column names: pass {option('header', False)} if it is data")
    if verdict == "perhaps":
        notes.append(
            f"line {rows[start].line} was taken for data: pass {option('header', True)} if it holds column names"
        )
    return Layout(width, numeric, rows[start].line, names, notes)


def describe_rows(rows: list[Row]) -> str:
    return listing([f"line {row.line} ({' '.join(filter(None, row.cells))[:40]!r})" for row in rows], 3)


def _shape(rows: list[Row]) -> tuple[int, list[int]]:
    """The number of columns, and which of them hold numbers. The rows that are richest in numbers decide."""
    votes: dict[int, float] = dict.fromkeys((len(row.cells) for row in rows), 0.0)
    for row in rows if len(votes) > 1 else ():
        some = row.cells[:50]
        votes[len(row.cells)] += 0.01 + (sum(map(is_number, some)) / len(some)) ** 2
    width = max(reversed(votes), key=votes.__getitem__)
    body = [row.cells for row in rows if len(row.cells) == width]
    body = body[next((index for index, cells in enumerate(body) if any(map(is_number, cells))), 0) :]
    found = [(index, column, sum(map(is_number, column))) for index, column in enumerate(zip(*body, strict=True))]
    return width, [k for k, cells, count in found if count and (2 * count >= len(cells) or count >= _words(cells))]


def _words(cells: tuple[str, ...]) -> int:
    return sum(map(is_word, cells))


def _first_data_row(rows: list[Row], width: int, numeric: list[int]) -> int:
    def numbers(cells: list[str]) -> int:
        return sum(is_number(cells[index]) for index in numeric if index < len(cells))

    def could_be_data(cells: list[str]) -> bool:
        if len(cells) != width:
            return len(cells) > 1 and not any(map(is_word, cells))
        return numbers(cells) > 0 or (sum(map(bool, cells)) > 1 and not any(is_word(cells[i]) for i in numeric))

    full = [index for index, row in enumerate(rows) if len(row.cells) == width]
    if not numeric:
        return next((index for index in full if 2 * sum(map(bool, rows[index].cells)) > width), full[0])
    start = next((index for index in full if 2 * numbers(rows[index].cells) > len(numeric)), None)
    if start is None:
        start = next(index for index in full if numbers(rows[index].cells))
    while start and could_be_data(rows[start - 1].cells):
        start -= 1
    return start


def _as_names(cells: list[str], data: list[Row], width: int, numeric: list[int]) -> list[str] | None:
    """A row as one name for each column, if it can be that."""
    body = [row.cells for row in data if len(row.cells) == width]
    if len(cells) == width + 1 and (cells[0] in ("#", "%") or cells[0].endswith(":")):
        cells = cells[1:]
    if not any(cells[width:]) and not any(any(row[len(cells) :]) for row in body):
        cells = (cells + [""] * width)[:width]
    elif len(cells) == width - 1 > 1 and (0 not in numeric or all(r[0] == str(k + 1) for k, r in enumerate(body))):
        cells = ["", *cells]  # R leaves out the name of the row labels
    if len(cells) != width or 2 * sum(bool(cells[index]) for index in numeric) < len(numeric):
        return None
    if sum(map(bool, cells)) == 1 < sum(map(any, zip(*body, strict=True))) and cells[0]:
        return None  # a title, padded with empty cells
    return [cells[0].removeprefix("# "), *cells[1:]]


def _find_names(above: list[Row], data: list[Row], width: int, numeric: list[int]) -> tuple[int, list[str] | None]:
    """Of the last few rows that could be names (groups, names, units), the one with the most different words."""
    found: dict[int, list[str]] = {}
    for index in reversed(range(len(above) if numeric else 0)):
        names = _as_names(above[index].cells, data, width, numeric)
        if found and (names is None or above[index].line + 1 < above[index + 1].line):
            break
        if names is not None:
            found[index] = names
        elif any(map(is_number, above[index].cells)):
            break
    best = max(sorted(found), key=lambda index: len(set(found[index]) - {""}), default=0)
    return best, found.get(best)


def _holds_units(cells: list[str], numeric: list[int]) -> bool:
    labels = [cells[index] for index in set(range(len(cells))).difference(numeric)]
    if all(cell.lower() in GAPS or _UNIT.fullmatch(cell) for cell in cells) or not any(
        map(str.isalnum, "".join(cells))
    ):
        return True
    return len(numeric) > 1 and all(cell.lower() in GAPS for cell in labels)


def _refuse_misfit(row: Row, data: list[Row], title: str) -> None:
    """A row of words right above the data, of another length, may show that the data is split wrongly."""
    if row.line + 1 < data[0].line or row.cells[0].startswith(("#", "%", "```")):
        return
    halves = len(data[0].cells) == 2 and all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(r.cells)) for r in data)
    if len(row.cells) != len(data[0].cells) and (len(row.cells) > 1 or halves):
        raise InputError(
            f"{title}: line {row.line} has {len(row.cells)} cell(s) but line {data[0].line} has {len(data[0].cells)}: "
            f"pass {option('skip', row.line)} if it is a title, "
            f"or {option('separator', ';')} if the commas are decimal marks"
        )
