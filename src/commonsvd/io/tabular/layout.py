"""Finding a table among the top rows of a file.

The block of rows that agree in width and type is the data. The names are the row above
it that fits best. Whatever else stands above the data, be it a title, units or export
details, is set aside and reported.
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
from commonsvd.io.tabular.headers import (
    HeaderInDoubt,
    Verdict,
    holds_years,
    judge_first_row,
)

_TIME = re.compile(r"\d+([-/.:])\d+\1\d+")  # a date or a time of day
_JUDGED = 50  # cells of a row that show its type
# A run of like rows is the data once it is longer than export details ever are: by
# its rows or, in a wide table, by its cells.
_CERTAIN_ROWS = 200
_CERTAIN_CELLS = 5000
_LEAST_ROWS = 6  # room for names, units and a few rows of data, however wide
# A table of text has no such run. These bound the work on it.
_MOST_ROWS = 1000
_MOST_LETTERS = 1 << 20
# A row of numbers has a vote of up to 3. These small ones decide among rows of text.
_MOST_VOTES = 3
_TYPE_VOTE = 0.001
_WIDTH_VOTE = 0.01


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
    # The mark, where the format or the rows already parsed settle it.
    decimal: str | None = None
    points_in_doubt: bool = False  # whether 1.234 could well be a thousand and more
    separator: str | None = None
    empty_lines: Any = ()  # those that were set aside
    # The columns that the file declares to name its rows.
    index: list[str] = field(default_factory=list)
    # The numbers that the file declares for its rows, in place of such a column.
    row_range: range | None = None
    # The columns with their spaces, if text is to be kept.
    untrimmed: list[Any] = field(default_factory=list)
    warning: str | None = None  # the note on summary rows, which no caller may overlook


def with_content(rows: Iterable[TableRow]) -> Iterator[TableRow]:
    stripped = (
        TableRow(line, [cell.strip() for cell in cells]) for line, cells in rows
    )
    return (row for row in stripped if any(row.cells))


def top_rows(rows: Iterable[TableRow]) -> list[TableRow]:
    """Rows with content, until enough of them in a run agree to be the data."""
    top: list[TableRow] = []
    run = 0
    letters = 0
    for row in with_content(rows):
        width = len(row.cells)
        same_width = bool(top) and width == len(top[-1].cells)
        if same_width and _count_numbers(row.cells) >= min(2, width):
            run += 1
        else:
            run = 1
        letters += sum(map(len, row.cells))
        top.append(row)
        if run >= _CERTAIN_ROWS or len(top) >= _MOST_ROWS:
            break
        if run >= _LEAST_ROWS and run * width > _CERTAIN_CELLS:
            break
        if len(top) >= _LEAST_ROWS and letters > _MOST_LETTERS:
            break
    return top


def _count_numbers(cells: list[str]) -> int:
    return sum(map(is_number, cells[:_JUDGED]))


def _row_type(cells: list[str]) -> tuple[int, tuple[bool, ...]]:
    """A row's width, and which of its first cells are words."""
    return len(cells), tuple(map(is_word, cells[:_JUDGED]))


def _usual_type(rows: list[TableRow]) -> tuple[int, tuple[bool, ...]]:
    """The `_row_type` that most of the numbers agree on. A tie goes to the last."""
    width_votes: defaultdict[int, float] = defaultdict(float)
    type_votes: defaultdict[Any, float] = defaultdict(float)
    for _, cells in reversed(rows):
        numbers = _count_numbers(cells)
        share = numbers / min(len(cells), _JUDGED)
        # Sentences and "key, value" lines have numbers too, but few, and a small share.
        vote = _TYPE_VOTE + min(numbers, _MOST_VOTES) * share**2
        width_votes[len(cells)] += vote + _WIDTH_VOTE
        type_votes[_row_type(cells)] += vote
    width = max(width_votes, key=width_votes.__getitem__)
    candidates = [row_type for row_type in type_votes if row_type[0] == width]
    return max(candidates, key=type_votes.__getitem__)


def _first_of_type(rows: list[TableRow], row_type: Any, default: int) -> int:
    """The position of the first row that has this type and a number."""
    for index, (_, cells) in enumerate(rows):
        if _row_type(cells) == row_type and any(map(is_number, cells)):
            return index
    return default


class _DataBlock:
    """The rows that agree in width and in the types of their columns.

    Attributes
    ----------
    width : int
    columns : list of tuple of str
        The cells of these rows.
    numeric, labels : list of int
        The columns that hold numbers, and the others.
    first : int
        The position of the first row that is surely data.
    """

    def __init__(self, rows: list[TableRow]) -> None:
        usual = _usual_type(rows)
        self.width = usual[0]
        full = [k for k, row in enumerate(rows) if len(row.cells) == self.width]
        first_usual = _first_of_type(rows, usual, default=full[0])
        body = [k for k in full if k >= first_usual]
        self.columns = list(zip(*(rows[k].cells for k in body), strict=True))
        self.numeric = [
            k for k, cells in enumerate(self.columns) if _holds_numbers(cells)
        ]
        self.labels = sorted(set(range(self.width)).difference(self.numeric))
        candidates = body if self.numeric else full
        filled = (k for k in candidates if self._is_mostly_filled(rows[k].cells))
        self.first = next(filled, candidates[0])

    def _is_mostly_filled(self, cells: list[str]) -> bool:
        """A title, padded with empty cells, is not."""
        if self.numeric:
            return 2 * self.numbers(cells) > len(self.numeric)
        return 2 * sum(map(bool, cells)) > self.width

    def values(self, cells: list[str]) -> list[str]:
        """A row's cells in the columns of numbers."""
        return [cells[k] for k in self.numeric if k < len(cells)]

    def numbers(self, cells: list[str]) -> int:
        """How many of a row's `values` are numbers."""
        return sum(map(is_number, self.values(cells)))

    def words(self, cells: list[str]) -> list[str]:
        """Those of a row's `values` that are words."""
        return [cell for cell in self.values(cells) if is_word(cell)]

    def fits_column(self, cell: str, index: int) -> bool:
        return kind_of(cell) in map(kind_of, self.columns[index])

    def starts_alike(self, cells: list[str]) -> bool:
        return self.fits_column(cells[0], 0)

    def holds_units(self, cells: list[str]) -> bool:
        return 2 * sum(map(is_unit, self.values(cells))) > len(self.numeric)

    def is_named_by(self, cells: list[str]) -> bool:
        """Whether a row gives each column of numbers a name of its own."""
        names = set(self.values(cells)) - {""}
        return len(names) == len(self.numeric) and not self.holds_units(cells)

    def could_be_data(self, cells: list[str]) -> bool:
        """Whether a row is one of the block's, if a faulty one.

        That is then an error, and never set aside.
        """
        if len(cells) != self.width:
            return self.starts_alike(cells) and any(map(is_number, cells))
        if self.holds_units(cells) or _is_rule(cells):
            return False
        if self.numbers(cells):
            return self.starts_alike(cells) or kind_of(cells[0]) != "word"
        if not self.labels:
            return self.width == 1
        return any(cells[k] and self.fits_column(cells[k], k) for k in self.labels)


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
    """Find where the data starts among `rows`, and its names.

    Parameters
    ----------
    rows : list of TableRow
        From `top_rows`.
    header : bool or None
        Whether the table has names, if the user says so.
    title : str
        The file, for messages.
    skipped : sequence of TableRow
        The rows above `rows`. The names may be among them.
    spaced : bool
        Whether spaces separate the cells, so that any sentence looks like a row.
    quoted : bool
        Whether the data's first cell, and not its last, is in quotation marks.
    """
    if not rows:
        raise InputError(f"{title} is empty: check that it was saved whole")
    block, start = _find_block(rows, quoted)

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
        named = rows[start]
        start += 1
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
            f"{title} has names but no data rows: "
            f"check the file, or pass {option('header', False)}"
        )
    notes = _note_above(rows[:start], named) + notes
    names = named.cells if named else None
    return TableLayout(block.width, block.numeric, rows[start].line, names, notes)


def _find_block(rows: list[TableRow], quoted: bool) -> tuple[_DataBlock, int]:
    """The block of data, and the position of its first row."""
    block = _DataBlock(rows)
    start = _first_data_row(rows, block, quoted)
    heading = _heading_below(rows, start, block)
    if heading is None:
        return block, start
    return _DataBlock(rows[heading + 1 :]), heading + 1


def _note_above(above: list[TableRow], named: TableRow | None) -> list[str]:
    aside = [row for row in above if not named or row.line != named.line]
    return [f"set aside above the data: {describe_rows(aside)}"] if aside else []


def _start_below(
    named: TableRow, rows: list[TableRow], start: int, block: _DataBlock
) -> int:
    """The first row of data below the names.

    What stands between them and the block is units or details, unless it may be data
    with a fault.
    """
    for index in range(start):
        if rows[index].line > named.line and block.could_be_data(rows[index].cells):
            start = index
            break
    first_column = block.columns[0]
    dated = all(map(_TIME.match, first_column[len(first_column) // 2 :]))
    while start + 1 < len(rows):
        line, cells = rows[start]
        underlines_names = _is_rule(cells) and line == named.line + 1
        lacks_date = dated and kind_of(cells[0]) == "word"
        if not underlines_names and not lacks_date:
            break
        start += 1
    return start


def _is_rule(cells: list[str]) -> bool:
    """Whether a row is a line of dashes, as below the names of a Markdown table."""
    return not "".join(cells).strip("-–—:")


def _first_row_is_names(
    data: list[TableRow],
    named: TableRow | None,
    block: _DataBlock,
    title: str,
    notes: list[str],
) -> bool:
    """Whether the block's own first row holds the names. Doubt is noted or raised."""
    first = data[0]
    verdict = _judge(data, named, block)
    if verdict == "ask":
        remedy = f"pass {option('header', True)} or {option('header', False)}"
        raise HeaderInDoubt(
            f"{title}: {describe_rows([first])} could be column names or data: {remedy}"
        )
    if verdict == "perhaps":
        notes.append(
            f"line {first.line} was taken for data: "
            f"pass {option('header', True)} if it holds column names"
        )
    if verdict == "names" and any(map(is_number, first.cells)):
        notes.append(
            f"line {first.line} was taken for column names: "
            f"pass {option('header', False)} if it is data"
        )
    return verdict == "names"


def _judge(data: list[TableRow], named: TableRow | None, block: _DataBlock) -> Verdict:
    cells = [row.cells for row in data]
    if named is None:
        return judge_first_row(cells, block.numeric)
    adjacent = named.line + 1 == data[0].line
    complete = len(named.cells) == block.width and bool(named.cells[0])
    if adjacent and complete and block.is_named_by(named.cells):
        return None
    # Years may stand below a title, or below the names of groups.
    return "names" if holds_years(cells, block.numeric) else None


def describe_rows(rows: list[TableRow]) -> str:
    """The first few rows by their lines and opening words, for a message."""
    described = []
    for line, cells in rows:
        text = " ".join(cell for cell in cells if cell)
        described.append(f"line {line} ({text[:40]!r})")
    return listing(described, 3)


def _first_data_row(rows: list[TableRow], block: _DataBlock, quoted: bool) -> int:
    """The block reaches upward over rows with gaps or faults."""
    start = block.first
    while start and block.numeric:
        if not _extends_block(rows[start - 1], rows[start], block, quoted):
            break
        start -= 1
    return start


def _extends_block(
    row: TableRow, below: TableRow, block: _DataBlock, quoted: bool
) -> bool:
    """Whether the row right above the block is data too."""
    cells = row.cells
    if len(cells) != block.width:
        if len(cells) == 1 or quoted:
            return False
        return block.starts_alike(cells) and not any(map(is_word, cells))
    if block.numbers(cells):
        return row.line + 1 == below.line or block.could_be_data(cells)
    return sum(map(bool, cells)) > 1 and not block.words(cells)


def _heading_below(rows: list[TableRow], start: int, block: _DataBlock) -> int | None:
    """A later row of names, if the numbers above it are export details.

    Those may be a setting for each column.
    """
    for at in reversed(range(start + 1, len(rows) - 1)):
        if not _looks_like_heading(rows, at, block):
            continue
        below = [row.cells for row in rows[at + 1 :] if len(row.cells) == block.width]
        if not below or block.words(below[0]):
            continue
        kinds = {kind_of(cells[0]) for cells in below}
        rivals = [
            cells for _, cells in rows[start:at] if _rivals_data(cells, kinds, block)
        ]
        if len(rivals) >= len(below):
            return None  # two tables
        keyed = "word" not in kinds and all(
            kind_of(cells[0]) == "word" for cells in rivals
        )
        if rivals and not keyed and _find_names(rows[:start], block, spaced=False):
            return None  # two tables, each with its names
        return at
    return None


def _looks_like_heading(rows: list[TableRow], at: int, block: _DataBlock) -> bool:
    """Whether a row above numbers has a different word for each of their columns."""
    previous, (line, cells), following = rows[at - 1 : at + 2]
    if len(cells) != block.width or block.numbers(cells):
        return False
    if not block.numbers(following.cells):
        return False
    if len(set(block.words(cells))) < len(block.numeric):
        return False  # such as "n.d." in every column
    apart = previous.line + 1 < line or len(previous.cells) != block.width
    return len(block.numeric) > 1 or apart


def _rivals_data(cells: list[str], kinds: set[str], block: _DataBlock) -> bool:
    """Whether a row above a heading has numbers that may be data, not settings.

    A mark in front, such as "!", or one value for all columns, shows a setting.
    `kinds` are those of the first cells below the heading.
    """
    if not block.numbers(cells):
        return False
    if kind_of(cells[0]) not in {*kinds, "word", "digits", "gap"}:
        return False
    return len(block.numeric) == 1 or len(set(block.values(cells))) > 1


def _as_names(cells: list[str], block: _DataBlock, spaced: bool) -> list[str] | None:
    """A row as a name for each column, if it can be that."""
    width = block.width
    opens_with_mark = cells[0] in ("#", "%") or cells[0].endswith(":")
    if len(cells) == width + 1 and opens_with_mark:
        cells = cells[1:]
    if any(cells[width:]) and (spaced or width == 1 or any(map(is_number, cells))):
        return None  # a sentence, or a row of something else
    if any(any(column) for column in block.columns[len(cells) :]):
        return None  # it ends before the data does
    if 2 * sum(map(bool, block.values(cells))) < len(block.numeric):
        return None  # it leaves most numbers without a name
    used_columns = sum(any(column) for column in block.columns)
    if cells[0] and not any(cells[1:]) and used_columns > 1:
        return None  # a title, padded with empty cells
    names = [cells[0].removeprefix("# "), *cells[1:]]
    names += [""] * (width - len(names))
    return names if any(names[width:]) else names[:width]


def _find_names(
    above: list[TableRow], block: _DataBlock, spaced: bool
) -> TableRow | None:
    """The row of names among those above the data.

    Of the rows that fit (groups, names, units), it is the one with the most different
    words that are not units.
    """
    fitting = _fitting_rows(above, block, spaced) if block.numeric else []
    if not fitting:
        return None

    def merit(row: TableRow) -> tuple[int, bool]:
        return _count_names(row.cells, block), len(row.cells) == block.width

    # A tie goes to the upper row, since names stand above their units. But a pile of
    # pairs is "key, value" lines above the names.
    piled = block.width == 2 and len(fitting) > 2
    if not piled or block.could_be_data(fitting[0].cells):
        fitting.reverse()
    return max(fitting, key=merit)


def _fitting_rows(
    above: list[TableRow], block: _DataBlock, spaced: bool
) -> list[TableRow]:
    """The nearest run of rows that could be names, from the data upward."""
    fitting: list[TableRow] = []
    # Units may stand apart from their names, so the search goes on above them.
    settled = False
    for line, cells in reversed(above):
        names = None if block.numbers(cells) else _as_names(cells, block, spaced)
        if settled and (names is None or line + 1 < fitting[-1].line):
            break
        if names is not None:
            fitting.append(TableRow(line, names))
            if len(block.numeric) == 1 or _count_names(names, block):
                settled = True
        elif any(map(is_number, cells)) and (spaced or len(cells) == block.width == 2):
            break  # above this, any sentence or any "key, value" line would fit
    return fitting


def _count_names(names: list[str], block: _DataBlock) -> int:
    """How many different names a row has. A row of units has none."""
    if block.holds_units(names):
        return 0
    return len(set(names[: block.width]) - {""})


def _short_names(
    above: list[TableRow], first: TableRow, block: _DataBlock, declared: bool
) -> TableRow | None:
    """Names that leave out the one of the row labels, as R writes them."""
    line, cells = above[-1]
    if len(cells) != block.width - 1:
        return None
    if len(above) > 1:
        previous = above[-2]
        if len(previous.cells) == len(cells) and previous.line + 1 == line:
            return None  # "key, value" lines
    named = TableRow(line, ["", *cells])
    if declared:
        return named
    if len(cells) == 1 or block.could_be_data(cells):
        return None
    if 0 not in block.numeric:
        return named
    # The first column holds numbers, which must then look like row labels.
    ids = block.columns[0]
    counted = all(cell == str(number) for number, cell in enumerate(ids, 1))
    distinct = all(map(str.isdecimal, ids)) and len(set(ids)) == len(ids)
    labelled = counted or (distinct and line + 1 == first.line)
    return named if labelled and not block.numbers(named.cells) else None


def _refuse_misfit(
    row: TableRow, first: TableRow, block: _DataBlock, title: str
) -> None:
    """A row of another length right above the data shows a fault or a wrong split."""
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
            f"{title}: line {row.line} has {len(row.cells)} cell(s) but line "
            f"{first.line} has {block.width}: "
            f"pass {option('skip', row.line)} if it is a title, "
            f"or {option('separator', ';')} if the commas are decimal marks"
        )
