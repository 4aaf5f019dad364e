"""Finding a table among the top rows of a file.

The block of rows that agree in width and type is the data. The names are the row above it that fits best. Whatever
else stands above the data, be it a title, units or export details, is set aside and reported.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.files.loaded import listing
from commonsvd.io.files.wording import option
from commonsvd.io.tabular.cells import is_number, is_unit, is_word, kind_of
from commonsvd.io.tabular.headers import HeaderInDoubt, holds_years, judge_first_row

_TIME = re.compile(r"\d+([-/.:])\d+\1\d+")
_JUDGED = 50  # cells of a row that show its type


class TableRow(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class TableLayout:
    width: int
    numeric: list[int]  # the columns that seem to hold numbers
    first_line: int  # of the data
    names: list[str] | None  # more than `width`, if the rows leave their last cells out
    notes: list[str]


@dataclass
class Grid:
    """A table's data as Arrow columns, most of them still text."""

    names: list[str] | None
    columns: list[Any]
    lines: np.ndarray  # where each row is in the file
    notes: list[str]
    unit: str = "row"
    decimal: str | None = (
        None  # the mark, where the format or the rows already parsed settle it
    )
    points_in_doubt: bool = False  # whether 1.234 could well be a thousand and more
    separator: str | None = None
    empty_lines: Any = ()  # those that were set aside
    index: list[str] = field(
        default_factory=list
    )  # the columns that the file declares to name its rows
    row_range: range | None = (
        None  # the numbers that the file declares for its rows, in place of such a column
    )
    untrimmed: list[Any] = field(
        default_factory=list
    )  # the columns with their spaces, if text is to be kept
    warning: str | None = None  # the note on summary rows, which no caller may overlook


def with_content(rows: Iterable[TableRow]) -> Iterator[TableRow]:
    stripped = (
        TableRow(line, [cell.strip() for cell in cells]) for line, cells in rows
    )
    return (row for row in stripped if any(row.cells))


def top_rows(rows: Iterable[TableRow]) -> list[TableRow]:
    """Rows with content, until enough of them in a run agree to be the data, however long the export details are."""
    top: list[TableRow] = []
    run = letters = 0
    for line, cells in with_content(rows):
        alike = (
            top
            and len(cells) == len(top[-1].cells)
            and sum(map(is_number, cells[:_JUDGED])) >= min(2, len(cells))
        )
        run = run + 1 if alike else 1
        letters += sum(map(len, cells))
        top.append(TableRow(line, cells))
        if run >= 200 or (run >= 6 and run * len(cells) > 5000):
            break
        if len(top) >= 1000 or (len(top) >= 6 and letters > 1 << 20):  # a table of text
            break
    return top


class _Block:
    """The width and the column types that most of the numbers agree on, and the first row that has them."""

    def __init__(self, rows: list[TableRow]) -> None:
        types = [
            (len(cells), tuple(map(is_word, cells[:_JUDGED]))) for _, cells in rows
        ]
        widths: defaultdict[int, float] = defaultdict(float)
        votes: defaultdict[Any, float] = defaultdict(float)
        for (width, words), (_, cells) in zip(
            reversed(types), reversed(rows), strict=True
        ):  # a tie goes to the last
            numbers = sum(map(is_number, cells[:_JUDGED]))
            # Sentences and "key, value" lines have numbers too, but few, and a small share.
            weight = 0.001 + min(numbers, 3) * (numbers / len(words)) ** 2
            widths[width] += weight + 0.01
            votes[width, words] += weight
        self.width: int = max(widths, key=widths.__getitem__)
        usual = max(
            (key for key in votes if key[0] == self.width), key=votes.__getitem__
        )
        full = [k for k, row in enumerate(rows) if len(row.cells) == self.width]
        first = next(
            (
                k
                for k in full
                if types[k] == usual and any(map(is_number, rows[k].cells))
            ),
            full[0],
        )
        self.columns = list(
            zip(*(rows[k].cells for k in full if k >= first), strict=True)
        )
        self.numeric = [
            k for k, cells in enumerate(self.columns) if _holds_numbers(cells)
        ]
        self.labels = sorted(set(range(self.width)).difference(self.numeric))
        if self.numeric:
            self.first = max(
                full,
                key=lambda k: (
                    k >= first,
                    2 * self.numbers(rows[k].cells) > len(self.numeric),
                ),
            )
        else:  # a title, padded with empty cells, is not yet the table
            self.first = max(
                full, key=lambda k: 2 * sum(map(bool, rows[k].cells)) > self.width
            )

    def values(self, cells: list[str]) -> list[str]:
        return [cells[k] for k in self.numeric if k < len(cells)]

    def numbers(self, cells: list[str]) -> int:
        return sum(map(is_number, self.values(cells)))

    def starts_alike(self, cells: list[str]) -> bool:
        return kind_of(cells[0]) in map(kind_of, self.columns[0])

    def holds_units(self, cells: list[str]) -> bool:
        return 2 * sum(map(is_unit, self.values(cells))) > len(self.numeric)

    def is_named_by(self, cells: list[str]) -> bool:
        """Whether a row gives each column of numbers a name of its own."""
        return len(set(self.values(cells)) - {""}) == len(
            self.numeric
        ) and not self.holds_units(cells)

    def could_be_data(self, cells: list[str]) -> bool:
        """Whether a row is one of the block's, if a faulty one. That is then an error, and never set aside."""
        if len(cells) != self.width:
            return self.starts_alike(cells) and any(map(is_number, cells))
        if self.holds_units(cells) or _is_rule(cells):
            return False
        if self.numbers(cells):
            return self.starts_alike(cells) or kind_of(cells[0]) != "word"
        if not self.labels:
            return self.width == 1
        return any(
            cells[k] and kind_of(cells[k]) in map(kind_of, self.columns[k])
            for k in self.labels
        )


def _holds_numbers(cells: tuple[str, ...]) -> bool:
    count = sum(map(is_number, cells))
    return count > 0 and (2 * count >= len(cells) or count >= sum(map(is_word, cells)))


def find_layout(
    rows: list[TableRow],
    header: bool | None,
    title: str,
    *,
    skipped: Sequence[TableRow] = (),
    spaced: bool = False,
    quoted: bool = False,
) -> TableLayout:
    """Where the data starts among `rows`, and its names, which may be among the `skipped` rows above them.

    `spaced` says that spaces separate the cells, so that any sentence looks like a row. `quoted` says that the data's
    first cell, and not its last, is in quotation marks.
    """
    if not rows:
        raise InputError(f"{title} is empty: check that it was saved whole")
    block = _Block(rows)
    start = _first_data_row(rows, block, quoted)
    if heading := _heading_below(rows, start, block):
        start = heading + 1
        block = _Block(rows[start:])

    named = _find_names(rows[:start], block, spaced)
    if start and not named:
        named = _short_names(rows[:start], rows[start], block, quoted or bool(header))
    if named:
        start = _start_below(named, rows, start, block)
    elif start and not spaced and not header:
        _refuse_misfit(rows[start - 1], rows[start], block, title)

    notes: list[str] = []
    if header is None:
        takes_first = _first_row_is_names(rows[start:], named, block, title, notes)
    else:
        takes_first = header and not named
    if takes_first:
        named, start = rows[start], start + 1
    elif header is False and named:
        start = [row.line for row in rows].index(named.line)
        named = None
    elif header is None and skipped and not (named and block.is_named_by(named.cells)):
        above = [
            row for row in (*skipped, *rows[:start]) if not block.numbers(row.cells)
        ]
        named = _find_names(above, block, spaced) or named

    if start == len(rows):
        raise InputError(
            f"{title} has names but no data rows: check the file, or pass {option('header', False)}"
        )
    if aside := [row for row in rows[:start] if not named or row.line != named.line]:
        notes.insert(0, f"set aside above the data: {describe_rows(aside)}")
    return TableLayout(
        block.width,
        block.numeric,
        rows[start].line,
        named.cells if named else None,
        notes,
    )


def _start_below(
    named: TableRow, rows: list[TableRow], start: int, block: _Block
) -> int:
    """What stands between the names and the block is units or details, unless it may be data with a fault."""
    between = (k for k in range(start) if rows[k].line > named.line)
    start = next((k for k in between if block.could_be_data(rows[k].cells)), start)
    dated = all(
        _TIME.match(cell) for cell in block.columns[0][len(block.columns[0]) // 2 :]
    )
    while start + 1 < len(rows):
        cells = rows[start].cells
        if not (_is_rule(cells) and rows[start].line == named.line + 1) and not (
            dated and kind_of(cells[0]) == "word"
        ):
            break
        start += 1
    return start


def _is_rule(cells: list[str]) -> bool:
    return not "".join(cells).strip("-–—:")


def _first_row_is_names(
    data: list[TableRow],
    named: TableRow | None,
    block: _Block,
    title: str,
    notes: list[str],
) -> bool:
    first, cells = data[0], [row.cells for row in data]
    if named is None:
        verdict = judge_first_row(cells, block.numeric)
    else:  # years may stand below a title, or below the names of groups
        settled = (
            named.line + 1 == first.line
            and len(named.cells) == block.width
            and block.is_named_by(named.cells)
        )
        verdict = (
            "names"
            if not (settled and named.cells[0]) and holds_years(cells, block.numeric)
            else None
        )
    if verdict == "ask":
        remedy = f"pass {option('header', True)} or {option('header', False)}"
        raise HeaderInDoubt(
            f"{title}: {describe_rows([first])} could be column names or data: {remedy}"
        )
    if verdict == "perhaps":
        notes.append(
            f"line {first.line} was taken for data: pass {option('header', True)} if it holds column names"
        )
    if verdict == "names" and any(map(is_number, first.cells)):
        notes.append(
            f"line {first.line} was taken for column names: pass {option('header', False)} if it is data"
        )
    return verdict == "names"


def describe_rows(rows: list[TableRow]) -> str:
    return listing(
        [
            f"line {row.line} ({' '.join(filter(None, row.cells))[:40]!r})"
            for row in rows
        ],
        3,
    )


def _first_data_row(rows: list[TableRow], block: _Block, quoted: bool) -> int:
    """The block reaches upward over rows with gaps or faults."""
    start = block.first
    while start and block.numeric:
        line, cells = rows[start - 1]
        if len(cells) != block.width:
            belongs = (
                len(cells) > 1
                and not quoted
                and block.starts_alike(cells)
                and not any(map(is_word, cells))
            )
        elif block.numbers(cells):
            belongs = line + 1 == rows[start].line or block.could_be_data(cells)
        else:
            belongs = sum(map(bool, cells)) > 1 and not any(
                map(is_word, block.values(cells))
            )
        if not belongs:
            break
        start -= 1
    return start


def _heading_below(rows: list[TableRow], start: int, block: _Block) -> int | None:
    """A later row of names, if the numbers above it are export details, such as a setting for each column."""
    count = len(block.numeric)
    for at in reversed(range(start + 1, len(rows) - 1)):
        line, cells = rows[at]
        if (
            len(cells) != block.width
            or block.numbers(cells)
            or not block.numbers(rows[at + 1].cells)
        ):
            continue
        apart = rows[at - 1].line + 1 < line or len(rows[at - 1].cells) != block.width
        if len(set(filter(is_word, block.values(cells)))) < count or not (
            count > 1 or apart
        ):
            continue  # such as "n.d." in every column
        below = [row.cells for row in rows[at + 1 :] if len(row.cells) == block.width]
        if not below or any(map(is_word, block.values(below[0]))):
            continue
        kinds = {kind_of(cells[0]) for cells in below}
        # A mark in front, such as "!", or one value for all columns, shows a row to be a setting.
        details = [cells for _, cells in rows[start:at] if block.numbers(cells)]
        details = [
            cells
            for cells in details
            if kind_of(cells[0]) in {*kinds, "word", "digits", "gap"}
        ]
        details = [
            cells
            for cells in details
            if count == 1 or len(set(block.values(cells))) > 1
        ]
        keyed = "word" not in kinds and all(
            kind_of(cells[0]) == "word" for cells in details
        )
        if len(details) >= len(below) or (
            details and not keyed and _find_names(rows[:start], block, False)
        ):
            return None  # two tables
        return at
    return None


def _as_names(cells: list[str], block: _Block, spaced: bool) -> list[str] | None:
    """A row as a name for each column, if it can be that."""
    width = block.width
    if len(cells) == width + 1 and (cells[0] in ("#", "%") or cells[0].endswith(":")):
        cells = cells[1:]
    if any(cells[width:]) and (spaced or width == 1 or any(map(is_number, cells))):
        return None
    if any(map(any, block.columns[len(cells) :])) or 2 * sum(
        map(bool, block.values(cells))
    ) < len(block.numeric):
        return None
    if cells[0] and sum(map(bool, cells)) == 1 < sum(map(any, block.columns)):
        return None  # a title, padded with empty cells
    names = [cells[0].removeprefix("# "), *cells[1:]] + [""] * (width - len(cells))
    return names if any(names[width:]) else names[:width]


def _find_names(above: list[TableRow], block: _Block, spaced: bool) -> TableRow | None:
    """Of the rows that fit (groups, names, units), the one with the most different words that are not units."""
    found: dict[int, tuple[int, bool]] = {}
    fitting: dict[int, list[str]] = {}
    for line, cells in reversed(above if block.numeric else []):
        names = None if block.numbers(cells) else _as_names(cells, block, spaced)
        only_units = len(block.numeric) > 1 and not any(
            words for words, _ in found.values()
        )
        if found and not only_units and (names is None or line + 1 < min(found)):
            break
        if names is not None:
            words = (
                0 if block.holds_units(names) else len(set(names[: block.width]) - {""})
            )
            found[line], fitting[line] = (words, len(names) == block.width), names
        elif any(map(is_number, cells)) and (spaced or len(cells) == block.width == 2):
            break  # above this, any sentence or any "key, value" line would fit
    if not found:
        return None
    # Names stand above their units; but a pile of pairs is "key, value" lines above the names.
    pairs = block.width == 2 < len(found) and not block.could_be_data(
        fitting[max(found)]
    )
    line = max(sorted(found, reverse=pairs), key=found.__getitem__)
    return TableRow(line, fitting[line])


def _short_names(
    above: list[TableRow], first: TableRow, block: _Block, declared: bool
) -> TableRow | None:
    """Names that leave out the one of the row labels, as R writes them."""
    line, cells = above[-1]
    if len(cells) != block.width - 1 or (len(cells) == 1 and not declared):
        return None
    if (
        len(above) > 1
        and len(above[-2].cells) == len(cells)
        and above[-2].line + 1 == line
    ):
        return None  # "key, value" lines
    ids = block.columns[0]
    counted = all(cell == str(number) for number, cell in enumerate(ids, 1))
    numbered = (
        line + 1 == first.line
        and all(map(str.isdecimal, ids))
        and len(set(ids)) == len(ids)
    )
    if (
        not declared
        and 0 in block.numeric
        and (block.numbers(["", *cells]) or not (counted or numbered))
    ):
        return None
    if not declared and block.could_be_data(cells):
        return None
    return TableRow(line, ["", *cells])


def _refuse_misfit(row: TableRow, first: TableRow, block: _Block, title: str) -> None:
    """A row of another length right above the data is a faulty one, or shows that the data is split wrongly."""
    if (
        row.line + 1 < first.line
        or len(row.cells) == block.width
        or row.cells[0].startswith(("#", "%", "```"))
    ):
        return
    whole = all(
        re.fullmatch(r"-?\d*", cell) for cells in block.columns for cell in cells
    )
    if any(map(is_number, row.cells)):
        misfit = block.could_be_data(row.cells)
    else:
        misfit = len(row.cells) > 1 or (whole and block.width == 2)
    if misfit:
        raise InputError(
            f"{title}: line {row.line} has {len(row.cells)} cell(s) but line {first.line} has {block.width}: "
            f"pass {option('skip', row.line)} if it is a title, "
            f"or {option('separator', ';')} if the commas are decimal marks"
        )
