"""A sparse matrix as a source: its rows are filled in a chunk at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_shape, position, working_dtype
from commonsvd.engine.sources.source import Piece, Source
from commonsvd.errors import InputError


class SparseSource(Source):
    """The rows of a checked CSR matrix.

    Chunks are dense. A method that gains from the zeros works on `rows` itself.
    """

    def __init__(self, rows: Any, name: str) -> None:
        super().__init__(name, rows.shape[0], (rows.shape[1],), rows.dtype)
        self.rows = rows

    def pieces(self, count: int) -> Iterator[Piece]:
        length = self.rows.shape[0]
        for start in range(0, length, count):
            stop = min(start + count, length)
            yield start, stop, partial(self._filled, start, stop)

    def take(self, positions: np.ndarray, *, check: bool = True) -> np.ndarray:
        return self.rows[positions].toarray().astype(self.dtype, copy=False)

    def _filled(self, start: int, stop: int) -> np.ndarray:
        return self.rows[start:stop].toarray()


def sparse_source(rows: Any, name: str) -> Source:
    """The source of a matrix that has been through `as_csr`."""
    return SparseSource(rows, name)


def as_csr(
    matrix: Any, name: str, *, allow_complex: bool = False, merge: bool = True
) -> Any:
    """A checked CSR array, which may share the caller's memory.

    With `merge`, repeated entries are added up.
    """
    from scipy.sparse import csr_array

    check_shape(matrix.shape, 2, name)
    dtype = working_dtype(matrix.dtype, name, allow_complex=allow_complex)
    rows = csr_array(matrix.astype(dtype, copy=False))
    if merge:
        rows = without_duplicates(rows)
    _require_finite_entries(rows, name)
    return rows


def without_duplicates(rows: Any) -> Any:
    """The matrix with repeated entries added up. The caller's own is left as it is."""
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _require_finite_entries(rows: Any, name: str) -> None:
    finite = np.isfinite(rows.data)
    if finite.all():
        return
    entry = np.argmin(finite)
    row = np.searchsorted(rows.indptr, entry, "right") - 1
    where = position(name, (row, rows.indices[entry]))
    what = "NaN" if np.isnan(rows.data[entry]) else "infinity"
    raise InputError(f"{where} is {what}: remove it or fill it in first")
