"""Sparse matrices as operators, centred without being filled in."""

import functools
import math
import operator
from functools import cached_property
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_shape, position, working_dtype
from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import COMPILED_SPARSE_ENTRIES, SPARSE_PRODUCT_SAVING
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import like
from commonsvd.linalg.products.dense import (
    double,
    epsilon,
    largest,
    length,
    scaled,
    unit_scale,
)
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.products.panels import over_runs

_ROUNDINGS = 500  # times the tolerance: what the roundings of one sum may add up to at the very worst


def as_csr(
    matrix: Any, name: str, *, allow_complex: bool = False, merge: bool = True
) -> Any:
    """A checked CSR array, which may share the caller's memory. `merge` adds up repeated entries."""
    from scipy.sparse import csr_array

    check_shape(matrix.shape, 2, name)
    rows = csr_array(
        matrix.astype(
            working_dtype(matrix.dtype, name, allow_complex=allow_complex), copy=False
        )
    )
    rows = _merged(rows) if merge else rows
    if not (good := np.isfinite(rows.data)).all():
        entry = np.argmin(good)
        where = position(
            name,
            (np.searchsorted(rows.indptr, entry, "right") - 1, rows.indices[entry]),
        )
        what = "NaN" if np.isnan(rows.data[entry]) else "infinity"
        raise InputError(f"{where} is {what}: remove it or fill it in first")
    return rows


def _merged(rows: Any) -> Any:
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def sparse_source(rows: Any, name: str) -> Source:
    """The rows of a CSR matrix, filled in a chunk at a time."""
    return ArraySource(_Filled(rows), name, rows.dtype)


class _Filled:
    def __init__(self, rows: Any) -> None:
        self.rows, self.shape = rows, rows.shape

    def __getitem__(self, run: slice) -> np.ndarray:
        return self.rows[run].toarray()


def with_values(rows: Any, values: np.ndarray) -> Any:
    """Other values in the same cells."""
    return type(rows)((values, rows.indices, rows.indptr), shape=rows.shape)


def entry_rows(rows: Any) -> np.ndarray:
    return np.repeat(np.arange(rows.shape[0], dtype=np.int32), np.diff(rows.indptr))


def has_long_sums(rows: Any, tol: float = 1e-6, both_ways: bool = False) -> bool:
    """Whether products in single precision can miss `tol` by far: the roundings of equal terms add up, not cancel."""
    most = _ROUNDINGS * tol / epsilon(np.float32)
    if rows.dtype.char not in "fF" or min(max(rows.shape), rows.nnz) <= most:
        return False
    return bool(
        np.diff(rows.indptr).max() > most
        or (both_ways and np.bincount(rows.indices).max() > most)
    )


def split_shift(rows: Any, shift: np.ndarray) -> tuple[Any, np.ndarray]:
    """A matrix and a shift with the same difference, between which no digits cancel.

    Only a column that is mostly filled can lie far from zero, and it costs little to shift such a column outright.
    """
    full = np.flatnonzero(
        np.bincount(rows.indices, minlength=rows.shape[1]) > 0.75 * rows.shape[0]
    )
    if not len(full):
        return rows, shift
    from scipy.sparse import csr_array

    count, taken = rows.shape[0], np.zeros_like(shift)
    taken[full] = shift[full].astype(rows.dtype)
    entries = (
        np.tile(taken[full].astype(rows.dtype), count),
        np.tile(full, count),
        np.arange(count + 1) * len(full),
    )
    return rows - csr_array(entries, shape=rows.shape), shift - taken


def column_means(rows: Any, weights: np.ndarray | None) -> np.ndarray:
    """Means in double precision, exact for a constant column."""
    rough = _summed_means(rows, weights)
    rest, shift = split_shift(with_values(rows, double(rows.data)), rough)
    return rough if shift is rough else (rough - shift) + _summed_means(rest, weights)


def _summed_means(rows: Any, weights: np.ndarray | None) -> np.ndarray:
    """The roundings of equal terms would add up, so their leading 24 bits are summed apart: that is nearly exact."""
    terms = (
        double(rows.data)
        if weights is None
        else rows.data * np.repeat(weights, np.diff(rows.indptr))
    )
    scale = unit_scale(largest(terms)) if rows.nnz else 1.0
    terms, ones = scaled(terms, scale), np.ones(rows.shape[0])
    leading = double(terms.astype(np.float32))
    sums = ones @ with_values(rows, leading) + ones @ with_values(rows, terms - leading)
    return sums / (len(ones) if weights is None else weights.sum()) / scale


class SparseOperator(Operator):
    """A CSR or CSC matrix, less the outer product of an optional pair of real vectors."""

    at_hand = True

    def __init__(
        self, rows: Any, scale: float, outer: tuple[np.ndarray, np.ndarray] | None
    ) -> None:
        self.rows, self.scale, self.outer = rows, scale, outer
        self.shape, self.model = rows.shape, np.empty(0, rows.dtype)
        self.pooled = (
            rows.dtype.kind == "f"
            and rows.nnz > COMPILED_SPARSE_ENTRIES
            and worth_compiling(rows.nnz * SPARSE_PRODUCT_SAVING)
        )

    @cached_property
    def _by_rows(self) -> Any:
        return self.rows.tocsr()

    @cached_property
    def _transposed(self) -> Any:
        return self.rows.T

    @cached_property
    def _column_sums(self) -> np.ndarray:
        return (
            like(double(self.outer[0]) @ self.rows, self.model)
            if self.outer
            else self.model
        )

    def times(self, block: np.ndarray) -> np.ndarray:
        compiled = self.pooled and block.dtype == self.rows.dtype and block.shape[1] > 1
        product = (
            _compiled_product(self._by_rows, block, False)
            if compiled
            else self.rows @ block
        )
        if self.outer:
            product -= self.outer[0][:, None] * (self.outer[1] @ block)
        return product

    def adjoint_times(self, block: np.ndarray) -> np.ndarray:
        product = (self._transposed @ block.conj()).conj()
        if self.outer:
            product -= self.outer[1][:, None] * (self.outer[0] @ block)
        return product

    def normal(self, block: np.ndarray) -> np.ndarray:
        if not self.pooled:
            return super().normal(block)
        product = _compiled_product(self._by_rows, block, True)
        if self.outer:
            left, pair = self.outer[0], np.stack([self.outer[1], self._column_sums])
            along_right, along_sums = pair @ block
            product -= pair.T @ np.stack(
                [along_sums - float(double(left) @ left) * along_right, along_right]
            )
        return product

    def norm(self) -> float:
        squares = length(_merged(self._by_rows).data) ** 2 if self.rows.nnz else 0.0
        if self.outer:  # it is a mean, and so orthogonal to what is left
            squares -= math.prod(map(length, self.outer)) ** 2
        return math.sqrt(max(squares, 0.0))

    def unscaled(self) -> np.ndarray:
        return (
            super().unscaled()
            if self.outer
            else scaled(self.rows.toarray(), 1 / self.scale)
        )

    def has_long_sums(self, tol: float) -> bool:
        return has_long_sums(self.rows, tol, both_ways=True)

    def widened(self) -> Operator:
        outer = self.outer and (double(self.outer[0]), double(self.outer[1]))
        return SparseOperator(
            with_values(self.rows, double(self.rows.data)), self.scale, outer
        )

    def adjoint(self) -> Operator:
        return SparseOperator(
            self.rows.T.conj(copy=False), self.scale, self.outer and self.outer[::-1]
        )


def sparse_operator(
    rows: Any, mean: np.ndarray | None = None, weights: np.ndarray | None = None
) -> SparseOperator:
    """A checked CSR matrix less its `mean` in every row, with each row times the root of its weight."""
    if mean is not None:
        shifted, mean = split_shift(rows, mean)
        if (
            shifted is not rows
        ):  # what the rounding of a large mean has left would pass for a component
            rows, mean = shifted, column_means(shifted, weights)
    roots = np.ones(rows.shape[0], rows.dtype)
    if weights is not None:
        roots = np.sqrt(weights).astype(rows.dtype)
        rows = with_values(rows, rows.data * np.repeat(roots, np.diff(rows.indptr)))
    scale = unit_scale(largest(rows.data)) if rows.nnz else 1.0
    outer = None if mean is None else (roots, scaled(mean, scale).astype(rows.dtype))
    return SparseOperator(with_values(rows, scaled(rows.data, scale)), scale, outer)


def _compiled_product(rows: Any, block: np.ndarray, back: bool) -> np.ndarray:
    """A·block, or with `back` Aᵀ·A·block."""
    from commonsvd.kernels.cpu.vector.lanes import allocate, lane_count, read_only
    from commonsvd.kernels.cpu.vector.sparse_products import row_products

    count, dtype = block.shape[1], block.dtype
    pitch = -(-count // lane_count(dtype))
    lanes = allocate((len(block), pitch + pitch % 2 if pitch > 1 else 1), dtype)
    flat = lanes.reshape(len(block), -1)
    flat[:, :count], flat[:, count:] = block, 0
    starts, *arrays = (
        read_only(np.ascontiguousarray(part))
        for part in (rows.indptr, rows.indices, rows.data)
    )
    whole = None if back else allocate((rows.shape[0], lanes.shape[1]), dtype)

    def part(entries: slice) -> np.ndarray:  # runs of equal work, not of equal length
        first, stop = np.searchsorted(
            starts[:-1], np.array([entries.start, entries.stop], starts.dtype)
        )
        out = (
            allocate(lanes.shape[:2], dtype, 0.0)
            if whole is None
            else whole[first:stop]
        )
        row_products(starts[first : stop + 1], *arrays, lanes, out, back)
        return out

    parts = over_runs(part, rows.nnz + 1, 4 * rows.nnz)
    out = functools.reduce(operator.iadd, parts) if whole is None else whole
    return out.reshape(len(out), -1)[:, :count]
