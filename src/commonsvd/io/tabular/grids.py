"""Any table file as named columns, without empty rows, margins or summary rows."""

import re
from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_choice, check_count
from commonsvd.errors import InputError
from commonsvd.io.files.escaping import unescape
from commonsvd.io.files.loaded import FilePath, listing, refusing
from commonsvd.io.files.text import ending
from commonsvd.io.files.wording import option
from commonsvd.io.tabular.arrow import from_numpy
from commonsvd.io.tabular.cells import blank, is_text, is_word, trimmed
from commonsvd.io.tabular.delimited import read_delimited
from commonsvd.io.tabular.layout import Grid
from commonsvd.io.tabular.records import read_json_lines, read_parquet
from commonsvd.io.tabular.sheets import read_sheet
from commonsvd.io.tabular.summaries import find_summaries

_MOST_REMARKS = 10  # a longer block below an empty row is a part of the table
_SHEET_ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_grid(
    path: FilePath,
    *,
    key: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    summaries: bool | None = None,
    keep_text: str = "none",
) -> Grid:
    """Read any table file. The options are those of `read_table`.

    `keep_text` names the cells that must stay as they are written: "all", the "whole"
    numbers, or "none".
    """
    check_choice(decimal, option("decimal"), (None, ".", ","))
    skip = check_count(skip or 0, option("skip"), least=0)
    with refusing(path):
        if ending(path) in _SHEET_ENDINGS:
            grid = read_sheet(path, key=key, header=header, skip=skip)
        elif key is not None:
            raise InputError(
                f"{path} holds one table, so {option('key')} does not apply: "
                f"choose from it with {option('columns')}"
            )
        elif ending(path) in (".parquet", ".pq"):
            grid = read_parquet(path)
        elif ending(path) in (".jsonl", ".ndjson"):
            grid = read_json_lines(path, encoding)
        else:
            grid = read_delimited(
                path,
                header=header,
                separator=separator,
                decimal=decimal,
                encoding=encoding,
                skip=skip,
                keep_text=keep_text,
            )
    if keep_text != "none":
        grid.untrimmed = grid.columns
    grid.columns = [trimmed(column) for column in grid.columns]
    _drop_empty(grid, path)
    if not summaries:
        _drop_summaries(grid, expected=summaries is False)
    return grid


def _keep_rows(grid: Grid, keep: np.ndarray) -> None:
    mask = from_numpy(keep)
    grid.columns = [column.filter(mask) for column in grid.columns]
    grid.untrimmed = [column.filter(mask) for column in grid.untrimmed]
    grid.lines = grid.lines[keep]


def _drop_empty(grid: Grid, path: FilePath) -> None:
    """Set aside empty rows, remarks below them, and empty columns at the edges."""
    used_rows = np.zeros(len(grid.lines), bool)
    used_columns = []
    for index, column in enumerate(grid.columns):
        used = ~blank(column)
        used_rows |= used
        if used.any() or (grid.names and grid.names[index]):
            used_columns.append(index)
    if not used_rows.any():
        raise InputError(f"{path} has no data rows: check that it was saved whole")
    if not used_rows.all():
        grid.empty_lines = grid.lines[~used_rows]
        _note_rows(grid, "empty", grid.empty_lines)
        remarks = _remarks(grid, used_rows)
        if len(remarks):
            _note_rows(grid, "remarks", grid.lines[remarks])
            used_rows[remarks] = False
        _keep_rows(grid, used_rows)
    # Inner columns stay, so that the others keep their numbers.
    inner = slice(used_columns[0], used_columns[-1] + 1)
    dropped = len(grid.columns) - len(grid.columns[inner])
    if dropped:
        grid.notes.append(f"set aside as empty: {dropped} column(s) at the edge")
        grid.columns = grid.columns[inner]
        grid.untrimmed = grid.untrimmed[inner]
        if grid.names:
            grid.names = grid.names[inner]


def _note_rows(grid: Grid, kind: str, lines: np.ndarray) -> None:
    grid.notes.append(f"set aside as {kind}: {grid.unit} {listing(lines.tolist(), 3)}")


def _remarks(grid: Grid, used_rows: np.ndarray) -> np.ndarray:
    """The few last rows below an empty one, if they hold only words in one column.

    Spreadsheets pad remarks so.
    """
    rows = np.flatnonzero(used_rows)[-_MOST_REMARKS:]
    no_rows = rows[:0]
    gaps = np.flatnonzero(np.diff(rows) > 1)
    if len(gaps) != 1:  # several are double spacing
        return no_rows
    above = int(rows[gaps[0]])
    below = rows[gaps[0] + 1 :]
    cells_above = sum(
        not blank(column[above : above + 1])[0] for column in grid.columns
    )
    taken = [column.take(from_numpy(below)) for column in grid.columns]
    filled = [cells for cells in taken if not blank(cells).all()]
    if cells_above < 2 or len(filled) != 1 or not is_text(filled[0]):
        return no_rows
    return below if all(map(is_word, filled[0].to_pylist())) else no_rows


def _drop_summaries(grid: Grid, expected: bool) -> None:
    """Set aside summary rows. If they are `expected`, a chance agreement is enough."""
    statistics, shown = find_summaries(grid, expected)
    if not statistics:
        return
    end = len(grid.lines) - len(statistics)
    rows = (
        f"{grid.unit} {listing(grid.lines[end:].tolist())} (the "
        f"{', '.join(statistics)} of the rows above)"
    )
    if shown:
        note = (
            "set aside as summaries: "
            f"{rows}: pass {option('summaries', True)} to read them as data"
        )
        _keep_rows(grid, np.arange(len(grid.lines)) < end)
    else:
        note = (
            "taken for data: "
            f"{rows}: pass {option('summaries', False)} if that is no accident"
        )
    grid.notes.append(note)
    grid.warning = f"{grid.warning}; {note}" if grid.warning else note
    if shown and not expected:
        # A total may have been taken over earlier summaries too.
        _drop_summaries(grid, expected)


def column_names(grid: Grid) -> list[str]:
    """A different name for each column. One without a name is called by its number."""
    if grid.names is None:
        return [str(number) for number in range(1, len(grid.columns) + 1)]
    seen: Counter[str] = Counter()
    names = []
    for number, given in enumerate(grid.names, 1):
        name = unescape(given) or f"column {number}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} (column {number})")
    return names


def choose_label(names: list[str], wanted: str | int, path: FilePath) -> int:
    """The position of the column that names the rows."""
    try:
        first, *others = choose_columns(names, wanted, path)
    except InputError as error:
        raise InputError(
            str(error).replace(option("columns"), option("labels"))
        ) from error
    if others:
        raise InputError(f"{option('labels')} is {wanted!r}: name one column of {path}")
    return first


def choose_columns(
    names: list[str], wanted: str | int | Sequence[str | int], path: FilePath
) -> list[int]:
    """Positions for names, for numbers counted from 1, and for ranges such as "4-7"."""
    if isinstance(wanted, str):
        wanted = [wanted] if wanted in names else wanted.split(",")
    items: Any = [wanted] if isinstance(wanted, Integral) else wanted
    positions = {name.casefold(): index for index, name in enumerate(names)}
    positions |= {name: index for index, name in enumerate(names)}  # exact ones win
    chosen = []
    for item in items:
        word = str(item).strip()
        named = positions.get(word, positions.get(word.casefold()))
        if isinstance(item, str) and named is not None:
            chosen.append(named)
        else:
            chosen.extend(_numbered_columns(word, names, path))
    if not chosen or len(set(chosen)) < len(chosen):
        raise InputError(
            f"{option('columns')} is {wanted!r}: "
            f"name at least one column of {path}, and each only once"
        )
    return chosen


def _numbered_columns(word: str, names: list[str], path: FilePath) -> range:
    """The positions for "4" or "4-7"."""
    span = re.fullmatch(r"(\d+)(?:-(\d+))?", word)
    if span:
        first = int(span[1])
        last = int(span[2] or first)
        if 1 <= first <= last <= len(names):
            return range(first - 1, last)
    raise InputError(
        f"{path} has no column {word!r}: "
        f"give {option('columns')} numbers from 1 to {len(names)}, "
        f"or names among {listing(names, 30)}"
    )
