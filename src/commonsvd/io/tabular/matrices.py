"""A table as a matrix of numbers, with the names of its rows and columns."""

from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from commonsvd.engine.threads import parallel_map
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import FilePath, Loaded, listing, require_array
from commonsvd.io.files.wording import option
from commonsvd.io.tabular.arrow import (
    from_numpy,
)
from commonsvd.io.tabular.cells import (
    blank,
    is_text,
    to_numbers,
)
from commonsvd.io.tabular.grids import (
    choose_label,
)
from commonsvd.io.tabular.headers import titles_rows
from commonsvd.io.tabular.layout import Grid
from commonsvd.io.tabular.tables import Table, open_table

_ROWS_AT_ONCE = 2048  # columns are interleaved into rows within the cache
_BATCHES_PER_TASK = 64  # so that a task outweighs the cost of handing it to a thread
_LABEL_SAMPLE = 100  # cells that show whether a column is one of labels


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
    return as_matrix(open_table(path, **options), columns, labels, gaps, row_names)


def as_matrix(
    table: Table, columns: Any, labels: Any, gaps: bool, row_names: bool = True
) -> Loaded:
    """The column `labels`, or else the first column of labels, names the rows."""
    grid = table.grid
    chosen = table.chosen(columns)
    given = [] if labels is None else [choose_label(table.names, labels, table.path)]
    indexes = _index_columns(grid)
    empty = []
    passed_over = set(given)
    if columns is None:
        empty = [index for index in chosen if blank(grid.columns[index]).all()]
        passed_over.update(empty)
        if len(indexes) < len(chosen):
            passed_over.update(indexes)

    tried = [index for index in chosen if index not in passed_over]
    numeric = _numeric_columns(table, tried, required=columns is not None, gaps=gaps)
    table.analysed = list(numeric)
    placed = {*numeric, *empty, *given}
    others = [index for index in chosen if index not in placed]
    _note_aside(table, "labels", others)
    _note_aside(table, "empty", empty)

    if columns is not None:  # a column that was not chosen may still name the rows
        unused = [index for index in range(len(grid.columns)) if index not in numeric]
        others = [index for index in unused if _holds_labels(grid.columns[index])]
    indexes = [
        index for index in indexes if index not in numeric and index not in empty
    ]
    naming = given or indexes or others[:1]
    return _named(table, numeric, naming if row_names else [], gaps)


def _numeric_columns(
    table: Table, tried: list[int], *, required: bool, gaps: bool
) -> dict[int, Any]:
    """The values of those columns that hold numbers, by position."""
    convert = partial(table.for_matrix, required=required, gaps=gaps)
    numeric = {}
    for index, values in zip(tried, table.each(convert, tried), strict=True):
        if values is not None:
            numeric[index] = values
    if not numeric:
        raise InputError(
            f"{table.path} has no column of numbers, only "
            f"{listing(table.names)[:200]!r}: check it, or {option('separator')}"
        )
    return numeric


def _note_aside(table: Table, kind: str, aside: list[int]) -> None:
    if aside:
        names = [repr(table.names[index]) for index in aside]
        table.grid.notes.append(f"set aside as {kind}: column {listing(names)}")


def _index_columns(grid: Grid) -> list[int]:
    """The columns that name the rows even if they hold numbers.

    pandas and R write them first, without a name.
    """
    if not grid.names:
        return []
    if grid.index:
        return [k for k, name in enumerate(grid.names) if name in grid.index]
    return [0] if grid.names[0] in ("", "Unnamed: 0") or titles_rows(grid.names) else []


def _named(
    table: Table, numeric: dict[int, Any], labels: list[int], gaps: bool
) -> Loaded:
    """The matrix with its names. An index's levels make one, such as "north 2"."""
    grid = table.grid
    matrix = _side_by_side(list(numeric.values()), table.path)
    loaded = Loaded(matrix, notes=grid.notes, row_range=grid.row_range)
    if not gaps and not np.isfinite(matrix).all():
        for values, index in zip(matrix.T, numeric, strict=True):
            table.refuse_gaps(values, index)
    levels = [table.text(index).to_pylist() for index in labels]
    if len(levels) == 1:
        loaded.row_names = levels[0]
    elif levels:
        loaded.row_names = [" ".join(parts) for parts in zip(*levels, strict=True)]
    if grid.names:
        loaded.column_names = [table.names[index] for index in numeric]
        title = " ".join(grid.names[index] for index in labels)
        loaded.row_title = title.strip() or None
    return loaded


def _holds_labels(column: Any) -> bool:
    """Whether most of the first cells are words, with either decimal mark."""
    if not is_text(column):
        return False
    sample = column[:_LABEL_SAMPLE]
    return all(to_numbers(sample, mark)[1].mean() > 0.5 for mark in ".,")


def _side_by_side(columns: list[Any], path: FilePath) -> np.ndarray:
    """Columns of float64, from NumPy or Arrow, as one matrix in C order."""
    shape = (len(columns[0]), len(columns))
    require_array(path, shape, np.float64)
    matrix = np.empty(shape)
    arrays = [
        from_numpy(column) if isinstance(column, np.ndarray) else column
        for column in columns
    ]
    names = [str(index) for index in range(len(arrays))]
    batches = pa.Table.from_arrays(arrays, names).to_batches(_ROWS_AT_ONCE)
    starts = [0, *accumulate(map(len, batches))]

    def fill(first: int) -> None:
        for index in range(first, min(first + _BATCHES_PER_TASK, len(batches))):
            tensor = batches[index].to_tensor(null_to_nan=True, row_major=False)
            matrix[starts[index] : starts[index + 1]] = tensor.to_numpy()

    parallel_map(fill, range(0, len(batches), _BATCHES_PER_TASK))
    return matrix
