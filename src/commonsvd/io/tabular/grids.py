"""Any table file as a tidy grid: named columns, without empty rows, empty margins or summary rows."""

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
from commonsvd.io.tabular.cells import blank, is_text, is_word, trimmed
from commonsvd.io.tabular.delimited import read_delimited
from commonsvd.io.tabular.layout import Grid
from commonsvd.io.tabular.records import read_json_lines, read_parquet
from commonsvd.io.tabular.sheets import read_sheet
from commonsvd.io.tabular.summaries import find_summaries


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
    """`keep_text` names the cells that must stay as written: "all", the "whole" numbers, "none"."""
    check_choice(decimal, option("decimal"), (None, ".", ","))
    skip = check_count(skip or 0, option("skip"), least=0)
    with refusing(path):
        if ending(path) in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
            grid = read_sheet(path, key=key, header=header, skip=skip)
        elif key is not None:
            raise InputError(
                f"{path} holds one table, so {option('key')} does not apply: choose from it with {option('columns')}"
            )
        elif ending(path) in (".parquet", ".pq"):
            grid = read_parquet(path)
        elif ending(path) in (".jsonl", ".ndjson"):
            grid = read_json_lines(path, encoding)
        else:
            options = {
                "header": header,
                "separator": separator,
                "decimal": decimal,
                "encoding": encoding,
            }
            grid = read_delimited(path, skip=skip, keep_text=keep_text, **options)
    if keep_text != "none":
        grid.untrimmed = grid.columns
    grid.columns = list(map(trimmed, grid.columns))
    _drop_empty(grid, path)
    if not summaries:
        _drop_summaries(grid, summaries is False)
    return grid


def _keep_rows(grid: Grid, keep: np.ndarray) -> None:
    grid.columns = [column.filter(keep) for column in grid.columns]
    grid.untrimmed = [column.filter(keep) for column in grid.untrimmed]
    grid.lines = grid.lines[keep]


def _drop_empty(grid: Grid, path: FilePath) -> None:
    used_rows, used_columns = np.zeros(len(grid.lines), bool), []
    for index, column in enumerate(grid.columns):
        used = ~blank(column)
        used_rows |= used
        if used.any() or (grid.names and grid.names[index]):
            used_columns.append(index)
    if not used_rows.any():
        raise InputError(f"{path} has no data rows: check that it was saved whole")
    if not used_rows.all():
        grid.empty_lines = grid.lines[~used_rows]
        grid.notes.append(
            f"set aside as empty: {grid.unit} {listing(grid.empty_lines.tolist(), 3)}"
        )
        if len(remarks := _remarks(grid, used_rows)):
            grid.notes.append(
                f"set aside as remarks: {grid.unit} {listing(grid.lines[remarks].tolist(), 3)}"
            )
            used_rows[remarks] = False
        _keep_rows(grid, used_rows)
    margins = slice(
        used_columns[0], used_columns[-1] + 1
    )  # inner columns stay, so that the others keep their numbers
    if count := len(grid.columns) - len(grid.columns[margins]):
        grid.notes.append(f"set aside as empty: {count} column(s) at the edge")
        grid.columns, grid.names = (
            grid.columns[margins],
            grid.names and grid.names[margins],
        )
        grid.untrimmed = grid.untrimmed[margins]


def _remarks(grid: Grid, used_rows: np.ndarray) -> np.ndarray:
    """The few last rows below an empty one, if they hold only words in one column. Spreadsheets pad remarks so."""
    rows = np.flatnonzero(used_rows)[-10:]
    gaps = np.flatnonzero(np.diff(rows) > 1)
    if len(gaps) != 1:  # several are double spacing
        return rows[:0]
    above, rows = int(rows[gaps[0]]), rows[gaps[0] + 1 :]
    filled = [column for column in grid.columns if not blank(column.take(rows)).all()]
    wide = sum(not blank(column[above : above + 1])[0] for column in grid.columns) > 1
    words = (
        len(filled) == 1
        and is_text(filled[0])
        and all(map(is_word, filled[0].take(rows).to_pylist()))
    )
    return rows if wide and words else rows[:0]


def _drop_summaries(grid: Grid, expected: bool) -> None:
    """`expected` says that the user has confirmed them, so that an agreement that could be chance is enough."""
    statistics, shown = find_summaries(grid, expected)
    if not statistics:
        return
    end = len(grid.lines) - len(statistics)
    rows = f"{grid.unit} {listing(grid.lines[end:].tolist())} (the {', '.join(statistics)} of the rows above)"
    if shown:
        note = f"set aside as summaries: {rows}: pass {option('summaries', True)} to read them as data"
        _keep_rows(grid, np.arange(len(grid.lines)) < end)
    else:
        note = f"taken for data: {rows}: pass {option('summaries', False)} if that is no accident"
    grid.notes.append(note)
    grid.warning = f"{grid.warning}; {note}" if grid.warning else note
    if shown and not expected:
        _drop_summaries(
            grid, expected
        )  # a total may have been taken over earlier summaries too


def column_names(grid: Grid) -> list[str]:
    """A different name for each column. One without a name is called by its number."""
    seen: Counter[str] = Counter()
    names = []
    for number, given in enumerate(grid.names or [""] * len(grid.columns), 1):
        name = unescape(given) or (
            str(number) if grid.names is None else f"column {number}"
        )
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
    positions = {name.casefold(): index for index, name in enumerate(names)} | {
        n: k for k, n in enumerate(names)
    }
    chosen = []
    for item in items:
        word = str(item).strip()
        span = re.fullmatch(r"(\d+)(?:-(\d+))?", word)
        if (
            isinstance(item, str)
            and (found := positions.get(word, positions.get(word.casefold())))
            is not None
        ):
            chosen.append(found)
        elif span and 1 <= int(span[1]) <= int(span[2] or span[1]) <= len(names):
            chosen.extend(range(int(span[1]) - 1, int(span[2] or span[1])))
        else:
            raise InputError(
                f"{path} has no column {word!r}: give {option('columns')} numbers from 1 to {len(names)}, "
                f"or names among {listing(names, 30)}"
            )
    if not chosen or len(set(chosen)) < len(chosen):
        raise InputError(
            f"{option('columns')} is {wanted!r}: name at least one column of {path}, and each only once"
        )
    return chosen
