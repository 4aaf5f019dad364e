"""The three arrays of a stored CSR matrix, as rows that are read on demand."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from commonsvd.engine.sources.sparse_runs import (
    SparseRuns,
    rows_of_entries,
    stored_runs,
)
from commonsvd.io.containers.variables import Variable, checked_sparse
from commonsvd.io.files.loaded import refusing, require_array

# Fewer entries are loaded: the work on them takes about 500 MB, and saves many passes.
_STREAM_ABOVE_ENTRIES = 1 << 23


def runs_opener(
    title: str, shape: tuple[int, ...], parts: list[Variable]
) -> Callable[[], SparseRuns] | None:
    """For the data, indices and indptr of a matrix that is worth leaving on disk."""
    values, columns, _ = parts
    if values.read is None or columns.read is None or len(shape) != 2:
        return None
    if len(values.shape) != 1 or values.shape[0] <= _STREAM_ABOVE_ENTRIES:
        return None
    return partial(_open_runs, title, (shape[0], shape[1]), *parts)


def _open_runs(
    title: str,
    shape: tuple[int, int],
    values: Variable,
    columns: Variable,
    row_starts: Variable,
) -> SparseRuns:
    require_array(f"the row index of {title}", row_starts.shape, np.int64)
    starts = row_starts.load().astype(np.int64)
    is_whole = starts.shape == (shape[0] + 1,) and starts[-1] == values.shape[0]
    if not is_whole or starts[0] or (np.diff(starts) < 0).any():
        raise ValueError("its row index does not fit its entries")

    def entries(span: slice) -> tuple[Any, Any]:
        assert values.read is not None
        assert columns.read is not None
        return values.read((span,)), columns.read((span,))

    def read(start: int, stop: int) -> Any:
        with refusing(title):
            rows = rows_of_entries(starts[start : stop + 1], shape[1], entries)
            return checked_sparse(rows, title)

    return stored_runs(title, shape, values.dtype, starts, read)
