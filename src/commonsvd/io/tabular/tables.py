"""Tables as data frames, and as matrices of numbers with their names."""

import json
import warnings
from bisect import bisect_right
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from commonsvd.engine.threads import parallel_map
from commonsvd.errors import InputError
from commonsvd.io.files.escaping import MAY_BE_ESCAPED, unescape
from commonsvd.io.files.loaded import FilePath, Loaded, listing, require_array
from commonsvd.io.files.wording import option
from commonsvd.io.tabular.arrow import without_pandas
from commonsvd.io.tabular.cells import (
    as_truths,
    blank,
    decimal_marks,
    flags,
    is_numeric,
    is_text,
    may_hold,
    meant_as_numbers,
    only_labels,
    to_numbers,
)
from commonsvd.io.tabular.grids import (
    choose_columns,
    choose_label,
    column_names,
    read_grid,
)
from commonsvd.io.tabular.headers import titles_rows
from commonsvd.io.tabular.layout import Grid

if TYPE_CHECKING:
    from pandas import DataFrame

_ROWS_AT_ONCE = 2048  # columns are interleaved into rows within the cache


class Table:
    """A grid with the options that turn its columns into numbers."""

    def __init__(
        self, path: FilePath, grid: Grid, decimal: str | None, missing: Any
    ) -> None:
        self.path, self.grid, self.decimal, self.names = (
            path,
            grid,
            decimal,
            column_names(grid),
        )
        codes = (
            []
            if missing is None
            else missing
            if isinstance(missing, list | tuple | set)
            else [missing]
        )
        self.missing = [str(code).strip() for code in codes]
        self.marks = self.each(
            lambda column: decimal_marks(column) if is_text(column) else "",
            grid.columns,
        )
        self.analysed: list[int] = []  # the columns of the matrix, once one is made
        self.certain_marks = {grid.decimal, *self.marks} & {".", ","}

    def place(self, row: int, index: int) -> str:
        return f"{self.path}, {self.grid.unit} {self.grid.lines[row]}, column {self.names[index]!r}"

    def chosen(self, columns: Any) -> list[int]:
        return (
            list(range(len(self.names)))
            if columns is None
            else choose_columns(self.names, columns, self.path)
        )

    def each(self, function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        """`map` over columns, on the pool if they are long."""
        return (
            parallel_map(function, items)
            if len(self.grid.lines) > 20_000
            else list(map(function, items))
        )

    def mark(self, index: int) -> str:
        """The decimal mark that the column shows, or else the rest of the table; "?" if that is in doubt."""
        if self.decimal or not (own := self.marks[index]):
            return self.decimal or "."
        if not own.startswith("?"):
            return own[0] if len(own) == 1 else self._likelier_mark(index)
        others = self.certain_marks
        if own == "?." and "," not in others and not self.grid.points_in_doubt:
            return "."
        return str(next(iter(others))) if len(others) == 1 else "?"

    def _likelier_mark(self, index: int) -> str:
        return min(
            ".,",
            key=lambda mark: np.count_nonzero(
                to_numbers(self.grid.columns[index], mark)[1]
            ),
        )

    def numbers(self, index: int, *, required: bool = False) -> np.ndarray | None:
        """A column's values, or None for one of labels. A fault among numbers is an error."""
        column = self.grid.columns[index]
        if not is_numeric(column) and not is_text(column):
            if required:
                raise InputError(
                    f"{self.path}: column {self.names[index]!r} holds {column.type}: choose numbers"
                )
            return None
        if (
            not required
            and not self.missing
            and is_text(column)
            and only_labels(column)
        ):
            return None
        mark = self.mark(index)
        values, words = to_numbers(column, mark.replace("?", "."), self.missing)
        if words.any():
            if not required and not meant_as_numbers(column, values, words):
                return None
            row = int(words.argmax())
            remedy = ""
            if row == 0 and self.grid.names is None:
                remedy = f"pass {option('header', True)} if this row holds names, "
            elif row == 0:
                remedy = f"pass {option('skip', int(self.grid.lines[0]))} if this row is not data, "
            raise InputError(
                f"{self.place(row, index)}: {column[row].as_py()[:40]!r} is not a number: {remedy}correct it, "
                f"name it as a gap with {option('missing')}, "
                f"or leave the column out with {option('columns')} or {option('labels')}"
            )
        if mark == "?":
            row = int(flags(pc.match_substring_regex(column, "[.,]")).argmax())
            raise InputError(
                f"{self.place(row, index)}: {column[row].as_py()!r} could have a decimal mark or a thousands mark: "
                f"pass {option('decimal', '.')} or {option('decimal', ',')}"
            )
        return values

    def for_matrix(self, index: int, required: bool, gaps: bool) -> Any:
        """`numbers`, without copying a column that the parser has already finished. True and False are 1 and 0."""
        column = self.grid.columns[index]
        if (
            is_text(column)
            and (truths := as_truths(column)) is not None
            and (required or gaps or not truths.null_count)
        ):
            return to_numbers(truths, ".")[0]
        return (
            column
            if column.type == pa.float64() and not self.missing
            else self.numbers(index, required=required)
        )

    def refuse_gaps(self, values: np.ndarray, index: int) -> None:
        if not (good := np.isfinite(values)).all():
            row = int(good.argmin())
            what = "missing" if np.isnan(values[row]) else "infinite"
            raise InputError(
                f"{self.place(row, index)}: the value is {what}: "
                f"remove the row, fill it in (see commonsvd complete), or leave the column out with {option('columns')}"
            )

    def text(self, index: int) -> Any:
        column = self.grid.columns[index]
        if pa.types.is_nested(column.type):
            return pa.array(
                ["" if value is None else str(value) for value in column.to_pylist()]
            )
        if (
            pa.types.is_floating(column.type)
            and (whole := _as_integers(column)) is not None
        ):
            column = whole
        column = pc.fill_null(column.cast(pa.string()), "")
        if (
            may_hold(column, "'\\")
            and pc.any(pc.match_substring_regex(column, MAY_BE_ESCAPED)).as_py()
        ):
            return pa.array(map(unescape, column.to_pylist()), pa.string())
        return column

    def typed(self, index: int) -> Any:
        """A column for a data frame: numbers where nothing is lost by that, else as it is written."""
        column = self.grid.columns[index]
        if not is_text(column) and not (self.missing and is_numeric(column)):
            return column
        if not self.missing and (whole := _plain_integers(column)) is not None:
            return whole
        try:
            values = self.numbers(index)
        except InputError as error:
            self.grid.notes.append(f"kept as text: {error}")
            values = None
        if values is None or (is_text(column) and _holds_codes(column, values)):
            return self.text(index)
        whole = None if np.isnan(values).any() else _as_integers(column)
        return values if whole is None else whole


def _as_integers(column: Any) -> Any:
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.int64())
    return None


def _plain_integers(column: Any) -> Any:
    """The quick way for text that is nothing but whole numbers, none of them padded (007) or hexadecimal."""
    if column.null_count or _as_integers(column[:20]) is None or may_hold(column, "xX"):
        return None
    zeros = column.filter(pc.starts_with(column, "0"))
    return None if pc.any(pc.not_equal(zeros, "0")).as_py() else _as_integers(column)


def _holds_codes(column: Any, values: np.ndarray) -> bool:
    """Whether whole numbers would lose leading zeros (007) or, as floats, their last digits."""
    if pc.any(
        pc.match_substring_regex(column.filter(pc.starts_with(column, "0")), r"^0\d+$")
    ).as_py():
        return bool((values == np.floor(values))[~np.isnan(values)].all())
    long = column.filter(np.abs(values) >= 2**53)
    return (
        bool(pc.all(pc.match_substring_regex(long, r"^-?\d+$")).as_py())
        and _as_integers(column) is None
    )


def open_table(
    path: FilePath, decimal: Any = None, missing: Any = None, **options: Any
) -> Table:
    return Table(path, read_grid(path, decimal=decimal, **options), decimal, missing)


def read_table(
    path: FilePath,
    *,
    text: bool | Collection[str | int] = False,
    columns: Any = None,
    decimal: str | None = None,
    missing: Any = None,
    **options: Any,
) -> "DataFrame":
    """Read delimited text, a spreadsheet, Parquet or JSON Lines as a data frame.

    Args:
        path: The file. Text may be compressed (.gz, .bz2, .xz).
        text: True keeps every cell as it is written. Names, or positions from 0, keep only those columns so.
        columns: Names or numbers from 1, as a list or as in "age,4-7".
        decimal: "." or ",", where the file leaves that in doubt.
        missing: A value that marks a gap, such as -200, or a list of them.
        **options: `key` (the sheet), `header`, `separator`, `encoding` and `skip` (the lines above the table).
            Each is found from the file by default. Last rows that are statistics of the others are set aside with a
            warning: `summaries=True` keeps them.

    Returns:
        The frame. Its `attrs["notes"]` lists what was set aside. Without a header, columns are named "1", "2", ...

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "sizes.csv")).write_text("part;mm\\nbolt;2,5\\nnut;4\\n")
    ...     read_table(path)["mm"].tolist()
    [2.5, 4.0]
    """
    table = open_table(
        path, decimal, missing, keep_text="all" if text else "whole", **options
    )
    chosen = table.chosen(columns)
    as_text = {*chosen} if text is True else {*(text or ())}
    parts = table.each(
        lambda k: table.text(k) if {k, table.names[k]} & as_text else table.typed(k),
        chosen,
    )
    frame = pa.table(parts, [table.names[index] for index in chosen]).to_pandas()
    grid = table.grid
    if grid.warning:
        warnings.warn(f"{path}: {grid.warning}", stacklevel=2)
    jumps = np.flatnonzero(np.diff(grid.lines, prepend=-1) != 1)
    frame.attrs = {
        "notes": grid.notes, "header": grid.names is not None, "path": str(path), "unit": grid.unit,
        "decimal": decimal or grid.decimal, "missing": table.missing,
        "lines": json.dumps([jumps.tolist(), grid.lines[jumps].tolist()]),  # as text, which pandas does not copy
    }  # fmt: skip
    return frame


def place(frame: "DataFrame", row: int) -> str:
    """Where a row of a frame from `read_table` is in its file: "line 12"."""
    rows, lines = json.loads(frame.attrs["lines"])
    run = bisect_right(rows, row) - 1
    return f"{frame.attrs['unit']} {lines[run] + row - rows[run]}"


def numeric_column(frame: "DataFrame", name: str, *, gaps: bool = True) -> np.ndarray:
    """One column of a frame from `read_table` as float64. A cell that is no number is an error with its line."""
    rows, lines = map(np.array, json.loads(frame.attrs["lines"]))
    numbered = np.arange(len(frame)) + np.repeat(
        lines - rows, np.diff(rows, append=len(frame))
    )
    grid = Grid(
        [name],
        [pa.array(frame[name])],
        numbered,
        [],
        frame.attrs["unit"],
        frame.attrs["decimal"],
    )
    table = Table(frame.attrs["path"], grid, None, frame.attrs["missing"])
    values = np.asarray(table.numbers(0, required=True))
    if not gaps:
        table.refuse_gaps(values, 0)
    return values


def numeric_table(
    path: FilePath,
    *,
    gaps: bool = True,
    row_names: bool = True,
    columns: Any = None,
    labels: Any = None,
    **options: Any,
) -> Loaded:
    """The numeric columns of a table as float64, with NaN for gaps."""
    with without_pandas():
        return as_matrix(open_table(path, **options), columns, labels, gaps, row_names)


def as_matrix(
    table: Table, columns: Any, labels: Any, gaps: bool, row_names: bool = True
) -> Loaded:
    """The column `labels`, or else the first column of labels, names the rows."""
    grid, names, chosen = table.grid, table.names, table.chosen(columns)
    given = [] if labels is None else [choose_label(names, labels, table.path)]
    empty = [
        index
        for index in chosen
        if columns is None and blank(grid.columns[index]).all()
    ]
    indexes = _index_columns(grid)
    passed_over = {*empty, *given}
    if columns is None and len(indexes) < len(chosen):
        passed_over.update(indexes)
    tried = [index for index in chosen if index not in passed_over]
    found = table.each(
        partial(table.for_matrix, required=columns is not None, gaps=gaps), tried
    )
    numeric = {
        index: values
        for index, values in zip(tried, found, strict=True)
        if values is not None
    }
    table.analysed = list(numeric)
    if not numeric:
        raise InputError(
            f"{table.path} has no column of numbers, only {listing(names)[:200]!r}: check it, or {option('separator')}"
        )
    placed = {*numeric, *empty, *given}
    others = [index for index in chosen if index not in placed]
    for kind, aside in (("labels", others), ("empty", empty)):
        if aside:
            grid.notes.append(
                f"set aside as {kind}: column {listing([repr(names[index]) for index in aside])}"
            )
    if columns is not None:
        others = [
            k
            for k, column in enumerate(grid.columns)
            if k not in numeric and _holds_labels(column)
        ]
    indexes = [
        index for index in indexes if index not in numeric and index not in empty
    ]
    naming = given or indexes or others[:1]
    return _named(table, numeric, naming if row_names else [], gaps)


def _index_columns(grid: Grid) -> list[int]:
    """The columns that name the rows even if they hold numbers. pandas and R write them first, without a name."""
    if not grid.names:
        return []
    if grid.index:
        return [k for k, name in enumerate(grid.names) if name in grid.index]
    return [0] if grid.names[0] in ("", "Unnamed: 0") or titles_rows(grid.names) else []


def _named(
    table: Table, numeric: dict[int, Any], labels: list[int], gaps: bool
) -> Loaded:
    """The levels of an index make one name, such as "north 2"."""
    loaded = Loaded(
        _side_by_side(list(numeric.values()), table.path),
        notes=table.grid.notes,
        row_range=table.grid.row_range,
    )
    if not gaps and not np.isfinite(loaded.values).all():
        for values, index in zip(loaded.values.T, numeric, strict=True):
            table.refuse_gaps(values, index)
    if labels:
        levels = [table.text(index).to_numpy(False).tolist() for index in labels]
        loaded.row_names = (
            levels[0]
            if len(levels) == 1
            else list(map(" ".join, zip(*levels, strict=True)))
        )
    if header := table.grid.names:
        loaded.column_names = [table.names[index] for index in numeric]
        loaded.row_title = " ".join(header[index] for index in labels).strip() or None
    return loaded


def _holds_labels(column: Any) -> bool:
    return is_text(column) and all(
        to_numbers(column[:100], mark)[1].mean() > 0.5 for mark in ".,"
    )


def _side_by_side(columns: list[Any], path: FilePath) -> np.ndarray:
    shape = (len(columns[0]), len(columns))
    require_array(path, shape, np.float64)
    matrix = np.empty(shape)
    batches = pa.table(columns, list(map(str, range(len(columns))))).to_batches(
        _ROWS_AT_ONCE
    )
    starts = [0, *accumulate(map(len, batches))]

    def fill(first: int) -> None:
        for start, batch in zip(
            starts[first:], batches[first : first + 64], strict=False
        ):
            matrix[start : start + len(batch)] = batch.to_tensor(
                null_to_nan=True, row_major=False
            ).to_numpy()

    parallel_map(fill, range(0, len(batches), 64))
    return matrix
