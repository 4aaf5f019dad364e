"""A set of SciPy sparse matrices as a source."""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from commonsvd.engine.sources.sparse import as_csr
from commonsvd.engine.sources.structured.base import Run, StructuredSource, runs_of
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import double
from commonsvd.kernels.power_sums import Power
from commonsvd.kernels.products import gram, squared_sizes
from commonsvd.kernels.scaling import balance

MOST_POWER = 8  # its terms stay far within float64's range

_BLOCK_ENTRIES = 1 << 22  # of the rows of a power that are formed at once
_MOST_PRODUCTS = 1e10  # of entries, for the trace of a power: about a minute


class SparseSet(StructuredSource):
    """It keeps the rows that have entries, in double precision.

    Single precision would save little, as the time goes into following the indices.
    """

    kind = "sparse"
    block = 4  # a product costs less than keeping its result orthogonal

    def __init__(
        self, matrices: Sequence[Any], name: str, side: int | None, allow_complex: bool
    ) -> None:
        from scipy.sparse import csr_array

        layers = [
            as_csr(matrix, f"{name}[{place}]", allow_complex=allow_complex)
            for place, matrix in enumerate(matrices)
        ]
        self.shapes = [layer.shape for layer in layers]
        dtype = np.result_type(*{layer.dtype for layer in layers})
        super().__init__(name, self.shapes, dtype, side)

        filled = [np.flatnonzero(np.diff(layer.indptr)) for layer in layers]
        self.heights = [len(rows) for rows in filled]
        self.runs = runs_of(self.heights, self.shapes)
        order = np.concatenate([run.places for run in self.runs])
        self.owners = np.repeat(order, np.take(self.heights, order))  # of each row
        self.exponents = np.zeros(len(layers))

        values = []
        for place in order:
            entries, self.exponents[place] = _balanced(double(layers[place].data))
            values.append(entries)
        columns = np.concatenate([layers[place].indices for place in order])
        counts = [np.diff(layers[place].indptr)[filled[place]] for place in order]
        starts = np.concatenate([[0], *counts]).cumsum()
        picked = np.concatenate([filled[place] for place in order])

        count = len(picked)
        n, m = self.item_shape
        self.sides = (
            csr_array((np.ones(count), picked, np.arange(count + 1)), (count, n)),
            csr_array((np.concatenate(values), columns, starts), (count, m)),
        )
        self.first_rows = np.empty(len(layers), np.intp)
        for run in self.runs:
            steps = run.height * np.arange(len(run.places))
            self.first_rows[run.places] = run.rows.start + steps

    @cached_property
    def norms(self) -> np.ndarray:
        return _norms_by_owner(self.sides[1], self.owners, len(self.exponents))

    def needs_double(self, p: Any = 1.0) -> bool:
        return True

    def takes_power(self, p: Any) -> bool:
        return p in range(1, MOST_POWER + 1)

    def terms(self, p: Power, exponents: np.ndarray) -> "_SparseTerms":
        assert not callable(p)
        return _SparseTerms(self, int(p), exponents)

    def rows(self, side: int, run: Run) -> Any:
        return self.sides[side][run.rows]

    def factors(self, place: int) -> tuple[Any, Any]:
        start = self.first_rows[place]
        rows = slice(start, start + self.heights[place])
        n, m = self.shapes[place]
        return self.sides[0][rows, :n], self.sides[1][rows, :m]

    def image(self, side: int, vectors: np.ndarray) -> np.ndarray:
        return self.sides[side] @ vectors

    def adjoint_image(self, side: int, values: np.ndarray) -> np.ndarray:
        return (self.sides[side].T @ values.conj()).conj()

    def sum_along(self, side: int, image: np.ndarray, roots: np.ndarray) -> np.ndarray:
        image = image * roots[self.owners, None]
        return gram(image if side else self.diagonal[0].T.conj() @ image)

    @cached_property
    def diagonal(self) -> tuple[Any, np.ndarray]:
        """All matrices along one diagonal, less their empty rows and columns.

        With it comes the matrix that each column belongs to.
        """
        rows = self.sides[1]
        width = rows.shape[1]
        keys = np.repeat(self.owners * width, np.diff(rows.indptr)) + rows.indices
        filled, columns = np.unique(keys, return_inverse=True)
        shape = rows.shape[0], len(filled)
        return type(rows)((rows.data, columns, rows.indptr), shape), filled // width


def _balanced(entries: np.ndarray) -> tuple[np.ndarray, float]:
    if not entries.any():
        return entries, 0.0
    scaled, exponents = balance(entries[None, None])
    return scaled[0, 0], exponents[0]


def _norms_by_owner(rows: Any, owners: np.ndarray, count: int) -> np.ndarray:
    entry_owners = np.repeat(owners, np.diff(rows.indptr))
    return np.bincount(entry_owners, squared_sizes(rows.data), count)


class _SparseTerms:
    """(Aᴴ A)^p is Fᴴ F for F = … A Aᴴ A, with p factors."""

    def __init__(self, source: SparseSet, p: int, exponents: np.ndarray) -> None:
        self.source = source
        self.p = p
        self.exponents = 2 * p * exponents
        self.traces = source.norms if p == 1 else self._traces()

    def _traces(self) -> np.ndarray:
        count = len(self.exponents)
        owners = self.source.owners if self.p % 2 else self.source.diagonal[1]
        traces = np.zeros(count)
        start = 0
        for rows in self.summed(1, np.ones(count)).row_blocks():
            stop = start + rows.shape[0]
            traces += _norms_by_owner(rows, owners[start:stop], count)
            start = stop
        return traces

    def summed(self, side: int, roots: np.ndarray) -> "_SparseSum":
        source = self.source
        if side:
            first = source.sides[1]
            owners = source.owners
        else:
            diagonal, owners = source.diagonal
            first = (diagonal.T.conj() @ source.sides[0]).tocsr()
        scales = np.repeat(roots[owners], np.diff(first.indptr))
        first = type(first)(
            (first.data * scales, first.indices, first.indptr), first.shape
        )
        if self.p == 1:
            return _SparseSum([first])
        diagonal, _ = source.diagonal
        pair = [diagonal, diagonal.T.conj().tocsr()]
        further = [pair[(side + step) % 2] for step in range(self.p - 1)]
        return _SparseSum([first, *further])


class _SparseSum:
    """F is the product of sparse `factors`, of which the first is applied first."""

    def __init__(self, factors: list[Any]) -> None:
        self.factors = factors
        self.adjoints = [factor.T.conj(copy=False) for factor in reversed(factors)]

    def times(self, block: np.ndarray) -> np.ndarray:
        for factor in (*self.factors, *self.adjoints):
            block = factor @ block
        return block

    def row_blocks(self) -> Iterator[Any]:
        *earlier, last = self.factors
        ends = self._row_costs().cumsum()
        cuts = np.flatnonzero(np.diff(ends // _BLOCK_ENTRIES)) + 1
        for start, stop in itertools.pairwise([0, *cuts, len(ends)]):
            yield functools.reduce(operator.matmul, earlier[::-1], last[start:stop])

    def _row_costs(self) -> np.ndarray:
        """For each row of F, a bound on the products of entries that form it."""
        first, *further = self.factors
        paths = np.diff(first.indptr).astype(float)
        for factor in further:
            paths = factor.astype(bool) @ paths
        costs = np.minimum(paths, len(self.factors) * first.nnz)
        if further and costs.sum() > _MOST_PRODUCTS:
            raise InputError(
                f"at p={len(self.factors)} these sparse matrices would fill in: "
                "pass p=1"
            )
        return costs
