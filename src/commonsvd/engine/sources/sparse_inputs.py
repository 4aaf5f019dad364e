"""The ways in which callers pass sparse rows that are not one matrix in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse, working_dtype
from commonsvd.engine.sources.source import CHUNK_BYTES
from commonsvd.engine.sources.sparse import SparseSource
from commonsvd.engine.sources.sparse_runs import (
    SparseRuns,
    rows_of_entries,
    stored_runs,
    streamed_runs,
)
from commonsvd.engine.sources.streams import Chunks


def backed_runs(data: Any, name: str) -> SparseRuns | None:
    """The rows of a backed AnnData object, or of its matrix, if stored as CSR."""
    is_backed = getattr(type(data), "isbacked", None) is not None and data.isbacked
    matrix = data.X if is_backed else data
    if not hasattr(type(matrix), "to_memory") or getattr(matrix, "format", "") != "csr":
        return None
    # anndata's own slicing rests on private parts of SciPy, and breaks as they change.
    group = matrix.group
    starts = group["indptr"][...]

    def entries(span: slice) -> tuple[Any, Any]:
        return group["data"][span], group["indices"][span]

    def read(start: int, stop: int) -> Any:
        rows = rows_of_entries(starts[start : stop + 1], matrix.shape[1], entries)
        rows.check_format()
        return rows

    return stored_runs(name, matrix.shape, matrix.dtype, starts, read)


def chunked_runs(data: Any, name: str) -> SparseRuns | None:
    """The rows of `Chunks`, if they begin with a sparse matrix."""
    if isinstance(data, Chunks) and is_sparse(next(iter(data.open()), None)):
        return streamed_runs(name, data.open)
    return None


def gapped_source(matrix: Any, name: str) -> SparseSource | None:
    """The unchecked rows of a sparse matrix, if it stores any NaN."""
    if matrix.ndim != 2 or matrix.dtype.kind != "f":
        return None
    rows = matrix.tocsr()
    if not np.isnan(rows.data).any():
        return None
    return SparseSource(rows.astype(working_dtype(rows.dtype, name), copy=False), name)


def filled_in(batches: Iterator[Any]) -> Iterator[Any]:
    """The batches, and in place of a sparse one its dense rows, a few at a time."""
    for batch in batches:
        if not is_sparse(batch) or batch.ndim != 2:
            yield batch
            continue
        rows = batch.tocsr()
        count = max(1, CHUNK_BYTES // (8 * max(rows.shape[1], 1)))
        for start in range(0, rows.shape[0], count):
            yield rows[start : start + count].toarray()
