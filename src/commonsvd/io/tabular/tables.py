"""A table's columns as numbers or text, and the table as a data frame."""

import json
import warnings
from bisect import bisect_right
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from commonsvd.engine.threads import parallel_map
from commonsvd.errors import InputError
from commonsvd.io.files.escaping import MAY_BE_ESCAPED, unescape
from commonsvd.io.files.loaded import FilePath
from commonsvd.io.files.options import Columns, DecimalMark, GapCodes, LayoutOptions
from commonsvd.io.files.wording import option
from commonsvd.io.tabular.arrow import (
    from_numpy,
    from_texts,
    text_scalar,
    to_flags,
)
from commonsvd.io.tabular.cells import (
    any_cell_matches,
    as_truths,
    decimal_marks,
    is_numeric,
    is_text,
    may_hold,
    meant_as_numbers,
    only_labels,
    to_numbers,
)
from commonsvd.io.tabular.grids import (
    choose_columns,
    column_names,
    read_grid,
)
from commonsvd.io.tabular.layout import Grid
from commonsvd.io.tabular.records import LARGEST_EXACT_INTEGER

if TYPE_CHECKING:
    from pandas import DataFrame

_PARALLEL_ROWS = 20_000  # shorter columns are not worth a thread each
_PROBE = 20  # cells that are tried first, since a failing cast is slow


class Table:
    """A grid with the options that turn its columns into numbers."""

    def __init__(
        self, path: FilePath, grid: Grid, decimal: str | None, missing: Any
    ) -> None:
        self.path = path
        self.grid = grid
        self.decimal = decimal
        self.names = column_names(grid)
        if missing is None:
            missing = []
        elif not isinstance(missing, list | tuple | set):
            missing = [missing]
        self.missing = [str(code).strip() for code in missing]
        self.marks = self.each(_marks_shown, grid.columns)
        self.analysed: list[int] = []  # the columns of the matrix, once one is made
        self.certain_marks = {grid.decimal, *self.marks} & {".", ","}

    def place(self, row: int, index: int) -> str:
        """Where a cell is, for a message."""
        line = f"{self.grid.unit} {self.grid.lines[row]}"
        return f"{self.path}, {line}, column {self.names[index]!r}"

    def chosen(self, columns: Any) -> list[int]:
        """The positions for the option `columns`."""
        if columns is None:
            return list(range(len(self.names)))
        return choose_columns(self.names, columns, self.path)

    def each(self, function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        """`map` over columns, on the pool if they are long."""
        if len(self.grid.lines) > _PARALLEL_ROWS:
            return parallel_map(function, items)
        return [function(item) for item in items]

    def mark(self, index: int) -> str:
        """The decimal mark of the column, or else of the table; "?" if in doubt."""
        if self.decimal:
            return self.decimal
        own = self.marks[index] or "."
        if own in (".", ","):
            return own
        if own == ".,":
            return self._likelier_mark(index)
        others = self.certain_marks
        if own == "?." and "," not in others and not self.grid.points_in_doubt:
            return "."
        return str(next(iter(others))) if len(others) == 1 else "?"

    def _likelier_mark(self, index: int) -> str:
        """The mark with which fewer cells fail to be numbers."""

        def faults(mark: str) -> int:
            _, words = to_numbers(self.grid.columns[index], mark)
            return int(np.count_nonzero(words))

        return min(".,", key=faults)

    def numbers(self, index: int, *, required: bool = False) -> np.ndarray | None:
        """A column's values, or None for labels. A fault among numbers is an error."""
        column = self.grid.columns[index]
        if not is_numeric(column) and not is_text(column):
            if required:
                raise InputError(
                    f"{self.path}: "
                    f"column {self.names[index]!r} holds {column.type}: choose numbers"
                )
            return None
        may_be_labels = is_text(column) and not required
        if may_be_labels and not self.missing and only_labels(column):
            return None
        mark = self.mark(index)
        values, words = to_numbers(column, mark.replace("?", "."), self.missing)
        if words.any():
            if may_be_labels and not meant_as_numbers(column, values, words):
                return None
            raise self._not_a_number(int(words.argmax()), index)
        if mark == "?":
            row = int(to_flags(pc.match_substring_regex(column, "[.,]")).argmax())
            raise InputError(
                f"{self.place(row, index)}: {column[row].as_py()!r} could have a "
                "decimal mark or a thousands mark: "
                f"pass {option('decimal', '.')} or {option('decimal', ',')}"
            )
        return values

    def _not_a_number(self, row: int, index: int) -> InputError:
        cell = self.grid.columns[index][row].as_py()
        remedy = ""
        if row == 0 and self.grid.names is None:
            remedy = f"pass {option('header', True)} if this row holds names, "
        elif row == 0:
            skip = option("skip", int(self.grid.lines[0]))
            remedy = f"pass {skip} if this row is not data, "
        return InputError(
            f"{self.place(row, index)}: "
            f"{cell[:40]!r} is not a number: {remedy}correct it, "
            f"name it as a gap with {option('missing')}, "
            f"or leave the column out with {option('columns')} or {option('labels')}"
        )

    def for_matrix(self, index: int, required: bool, gaps: bool) -> Any:
        """`numbers`, without copying a column that the parser has already finished.

        True and False are 1 and 0.
        """
        column = self.grid.columns[index]
        truths = as_truths(column) if is_text(column) else None
        if truths is not None and (required or gaps or not truths.null_count):
            return to_numbers(truths, ".")[0]
        if column.type == pa.float64() and not self.missing:
            return column
        return self.numbers(index, required=required)

    def refuse_gaps(self, values: np.ndarray, index: int) -> None:
        finite = np.isfinite(values)
        if finite.all():
            return
        row = int(finite.argmin())
        what = "missing" if np.isnan(values[row]) else "infinite"
        raise InputError(
            f"{self.place(row, index)}: the value is {what}: "
            "remove the row, fill it in (see commonsvd complete), or leave the "
            f"column out with {option('columns')}"
        )

    def text(self, index: int) -> Any:
        """A column as strings, with "" for a gap."""
        column = self.grid.columns[index]
        if pa.types.is_nested(column.type):
            values = column.to_pylist()
            return from_texts(["" if value is None else str(value) for value in values])
        if pa.types.is_floating(column.type):
            whole = _as_integers(column)
            if whole is not None:
                column = whole
        column = pc.fill_null(column.cast(pa.string()), text_scalar(""))
        if may_hold(column, "'\\") and any_cell_matches(column, MAY_BE_ESCAPED):
            return from_texts([unescape(cell) for cell in column.to_pylist()])
        return column

    def typed(self, index: int) -> Any:
        """A column for a data frame: numbers where nothing is lost, else as written."""
        column = self.grid.columns[index]
        if not is_text(column) and not (self.missing and is_numeric(column)):
            return column
        whole = None if self.missing else _plain_integers(column)
        if whole is not None:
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
    """The column as int64, or None if some cell is not a whole number."""
    with suppress(pa.ArrowInvalid):
        return column.cast(pa.int64())
    return None


def _marks_shown(column: Any) -> str:
    return decimal_marks(column) if is_text(column) else ""


def _plain_integers(column: Any) -> Any:
    """The quick way for text that is all whole numbers, not padded (007) or in hex."""
    if column.null_count or _as_integers(column[:_PROBE]) is None:
        return None
    if may_hold(column, "xX"):
        return None
    from_zero = column.filter(pc.starts_with(column, "0"))
    padded = pc.any(pc.not_equal(from_zero, text_scalar("0"))).as_py()
    return None if padded else _as_integers(column)


def _holds_codes(column: Any, values: np.ndarray) -> bool:
    """Whether whole numbers would lose leading zeros (007), or digits as floats."""
    from_zero = column.filter(pc.starts_with(column, "0"))
    if any_cell_matches(from_zero, r"^0\d+$"):
        whole = values == np.floor(values)
        return bool(whole[~np.isnan(values)].all())
    large = column.filter(from_numpy(np.abs(values) >= LARGEST_EXACT_INTEGER))
    all_whole = pc.all(pc.match_substring_regex(large, r"^-?\d+$")).as_py()
    return bool(all_whole) and _as_integers(column) is None


def open_table(
    path: FilePath, decimal: Any = None, missing: Any = None, **options: Any
) -> Table:
    return Table(path, read_grid(path, decimal=decimal, **options), decimal, missing)


def read_table(
    path: FilePath,
    *,
    text: bool | Collection[str | int] = False,
    columns: Columns | None = None,
    decimal: DecimalMark | None = None,
    missing: GapCodes | None = None,
    **options: Unpack[LayoutOptions],
) -> "DataFrame":
    """Read delimited text, a spreadsheet, Parquet or JSON Lines as a data frame.

    Parameters
    ----------
    path : str or path-like
        The file. Text may be compressed (.gz, .bz2, .xz).
    text : bool or collection of str or int, default False
        True keeps every cell as it is written. Names, or positions from 0, keep only
        those columns so.
    columns : str, int or sequence of them, optional
        Names or numbers from 1, as a list or as in "age,4-7".
    decimal : {".", ","}, optional
        The decimal mark, where the file leaves that in doubt.
    missing : float, str or list of them, optional
        A value that marks a gap, such as -200, or a list of them.
    **options
        `key` (str, the sheet), `header` (bool), `separator` (str), `encoding` (str)
        and `skip` (int, the lines above the table). Each is found from the file by
        default. Last rows that are statistics of the others are set aside with a
        warning: `summaries=True` keeps them.

    Returns
    -------
    pandas.DataFrame of shape (n_rows, n_columns)
        Its `attrs["notes"]` lists what was set aside. Without a header, columns are
        named "1", "2", ...

    Raises
    ------
    InputError
        If the file is damaged, empty or too large for memory, if it lacks a column or
        sheet that is asked for, or if it leaves its header in doubt.
    OSError
        If the file cannot be opened.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "sizes.csv")
    ...     _ = path.write_text("part;mm\\nbolt;2,5\\nnut;4\\n")
    ...     read_table(path)["mm"].tolist()
    [2.5, 4.0]
    """
    keep_text = "all" if text else "whole"
    table = open_table(path, decimal, missing, keep_text=keep_text, **options)
    chosen = table.chosen(columns)
    as_written = set(chosen if text is True else text or ())

    def convert(index: int) -> Any:
        if index in as_written or table.names[index] in as_written:
            return table.text(index)
        return table.typed(index)

    names = [table.names[index] for index in chosen]
    frame = pa.table(table.each(convert, chosen), names).to_pandas()
    grid = table.grid
    if grid.warning:
        warnings.warn(f"{path}: {grid.warning}", stacklevel=2)
    # The row and the line at which each run of consecutive lines starts.
    run_starts = np.flatnonzero(np.diff(grid.lines, prepend=-1) != 1)
    runs = [run_starts.tolist(), grid.lines[run_starts].tolist()]
    frame.attrs = {
        "notes": grid.notes,
        "header": grid.names is not None,
        "path": str(path),
        "unit": grid.unit,
        "decimal": decimal or grid.decimal,
        "missing": table.missing,
        "lines": json.dumps(runs),  # as text, which pandas does not copy
    }
    return frame


def place(frame: "DataFrame", row: int) -> str:
    """Where a row of a frame from `read_table` is in its file: "line 12"."""
    rows, lines = json.loads(frame.attrs["lines"])
    run = bisect_right(rows, row) - 1
    return f"{frame.attrs['unit']} {lines[run] + row - rows[run]}"


def numeric_column(frame: "DataFrame", name: str, *, gaps: bool = True) -> np.ndarray:
    """One column of a frame from `read_table` as float64.

    A cell that is no number is an error with its line.
    """
    attrs = frame.attrs
    run_starts, first_lines = map(np.array, json.loads(attrs["lines"]))
    run_lengths = np.diff(run_starts, append=len(frame))
    lines = np.arange(len(frame)) + np.repeat(first_lines - run_starts, run_lengths)
    column = pa.array(frame[name])
    grid = Grid([name], [column], lines, [], attrs["unit"], attrs["decimal"])
    table = Table(attrs["path"], grid, None, attrs["missing"])
    values = np.asarray(table.numbers(0, required=True))
    if not gaps:
        table.refuse_gaps(values, 0)
    return values
