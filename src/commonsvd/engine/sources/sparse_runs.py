"""Sparse rows that stay on disk or come from a stream, read a run at a time."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np

from commonsvd.engine.checks import check_shape, is_sparse, position, working_dtype
from commonsvd.engine.progress import progress
from commonsvd.engine.sources.source import Piece, Source
from commonsvd.engine.sources.sparse import SparseSource, without_duplicates
from commonsvd.engine.threads import ordered_map
from commonsvd.errors import InputError

T = TypeVar("T")

# Entries in a run: their product outweighs opening a file, and they take some 20 MB.
_RUN_ENTRIES = 1 << 20


class SparseRuns(Source):
    """`runs()` yields pieces whose `read` gives a sparse matrix.

    Chunks are dense. A method that gains from the zeros works through `each_run`.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, int],
        dtype: Any,
        runs: Callable[[], Iterable[Piece]],
    ) -> None:
        check_shape(shape, 2, name)
        super().__init__(name, shape[0], (shape[1],), working_dtype(dtype, name))
        self.shape = shape
        self.runs = runs
        self.order: np.ndarray | None = None

    def with_columns(self, order: np.ndarray) -> Self:
        """Only these columns, in this order."""
        other = copy(self)
        other.order = order if self.order is None else self.order[order]
        other.shape = (self.shape[0], len(order))
        other.item_shape = (len(order),)
        return other

    def each_run(
        self, function: Callable[[Any, int, np.ndarray | None], T]
    ) -> Iterator[T]:
        """`function` of each run's checked CSR rows, first position and weights."""

        def of_piece(piece: Piece) -> tuple[int, T]:
            start, stop, read = piece
            rows = self._canonical(read())
            self._require_finite(rows, start)
            return stop - start, function(rows, start, self._weights_of(start, stop))

        with progress(f"Reading {self.name}", self.length) as advance:
            for count, result in ordered_map(of_piece, self.runs()):
                advance(count)
                yield result

    def has_gaps(self) -> bool:
        """Whether any stored entry is NaN. It takes a pass."""
        return any(np.isnan(read().data).any() for _, _, read in self.runs())

    def sparse_rows(self, positions: np.ndarray) -> Any:
        """The rows at ascending positions, as a CSR array. It takes a pass."""
        from scipy.sparse import vstack

        def pick(rows: Any, start: int, _: Any) -> Any:
            first, stop = np.searchsorted(positions, [start, start + rows.shape[0]])
            return rows[positions[first:stop] - start]

        return vstack(list(self.each_run(pick)), format="csr")

    def pieces(self, count: int) -> Iterator[Piece]:
        for offset, _, read in self.runs():
            run = SparseSource(self._canonical(read()), self.name)
            for start, stop, filled in run.pieces(count):
                yield offset + start, offset + stop, filled

    def _canonical(self, matrix: Any) -> Any:
        from scipy.sparse import csr_array

        rows = csr_array(matrix).astype(self.dtype, copy=False)
        if self.order is not None:
            rows = rows[:, self.order]
        return without_duplicates(rows)

    def _require_finite(self, rows: Any, start: int) -> None:
        finite = np.isfinite(rows.data)
        if not finite.all():
            entry = finite.argmin()
            place = [axis[entry] for axis in rows.tocoo().coords]
            what = "NaN" if np.isnan(rows.data[entry]) else "infinity"
            where = position(self.name, place, start)
            raise InputError(f"{where} is {what}: remove it or fill it in first")


def stored_runs(
    name: str,
    shape: tuple[int, int],
    dtype: Any,
    row_starts: np.ndarray,
    read: Callable[[int, int], Any],
) -> SparseRuns:
    """A stored CSR matrix, of which `read(start, stop)` gives some rows.

    `row_starts` is the position of each row's first entry, and then their number.
    """
    marks = np.arange(_RUN_ENTRIES, row_starts[-1], _RUN_ENTRIES)
    edges = np.unique([0, *np.searchsorted(row_starts, marks), shape[0]]).tolist()
    pieces = [(*run, partial(read, *run)) for run in pairwise(edges)]
    return SparseRuns(name, shape, dtype, pieces.copy)


def rows_of_entries(
    row_starts: np.ndarray, width: int, entries: Callable[[slice], tuple[Any, Any]]
) -> Any:
    """The unchecked CSR rows that begin at these positions, and end at the last.

    `entries` reads the values and the columns at a range of positions.
    """
    from scipy.sparse import csr_array

    values, columns = entries(slice(int(row_starts[0]), int(row_starts[-1])))
    starts = row_starts - row_starts[0]
    # A wider index here would make SciPy widen the columns too.
    starts = starts.astype(np.int32 if starts[-1] < 2**31 else np.int64)
    return csr_array((values, columns, starts), (len(starts) - 1, width))


def streamed_runs(name: str, open_batches: Callable[[], Iterable[Any]]) -> SparseRuns:
    """Batches of sparse rows that can be read again. A first pass checks their form."""
    count = 0
    widths = set()
    dtypes = set()
    for batch in open_batches():
        if not is_sparse(batch) or batch.ndim != 2:
            raise InputError(
                f"{name}[{count}] is not in a sparse matrix, as the first rows are: "
                "yield one kind of batch"
            )
        count += batch.shape[0]
        widths.add(batch.shape[1])
        dtypes.add(batch.dtype)
    if len(widths) > 1:
        raise InputError(
            f"the batches of {name} have from {min(widths)} to {max(widths)} columns: "
            "give all the same shape"
        )
    if not count:
        raise InputError(f"{name} has no rows, or yielded them only once")
    runs = partial(_batch_pieces, name, open_batches, count)
    return SparseRuns(name, (count, widths.pop()), np.result_type(*dtypes), runs)


def _batch_pieces(
    name: str, open_batches: Callable[[], Iterable[Any]], count: int
) -> Iterator[Piece]:
    done = 0
    for batch in open_batches():
        start = done
        done += batch.shape[0]
        if done > count:
            break
        if done > start:
            # Copied now: a producer may refill its buffer while a worker reads it.
            yield start, done, batch.tocsr(copy=True).tocsr
    if done != count:
        raise InputError(
            f"{name} did not yield its {count} rows again: "
            "every pass must yield the same data"
        )
