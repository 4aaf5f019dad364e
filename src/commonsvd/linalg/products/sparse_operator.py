"""Sparse matrices as operators, centred without being filled in."""

import functools
import math
import operator
from functools import cached_property
from typing import Any

import numpy as np

from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.panels import over_runs
from commonsvd.engine.sources.sparse import without_duplicates
from commonsvd.engine.thresholds import COMPILED_SPARSE_ENTRIES, SPARSE_PRODUCT_SAVING
from commonsvd.kernels.arrays import double, like
from commonsvd.linalg.products.dense import (
    epsilon,
    is_single,
    largest,
    length,
    scaled,
    unit_scale,
)
from commonsvd.linalg.products.operators import Operator

# Times the tolerance: what the roundings of one sum may add up to at the very worst.
_WORST_SUM_ERROR = 500

# A column with no larger share of its cells filled has a mean below twice its
# deviation, so subtracting the mean afterwards cancels no digits.
_MOSTLY_FILLED = 0.75


def with_values(rows: Any, values: np.ndarray) -> Any:
    """Other values in the same cells."""
    return type(rows)((values, rows.indices, rows.indptr), shape=rows.shape)


def entry_rows(rows: Any) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(rows.shape[0], dtype=np.int32), np.diff(rows.indptr))


def _rows_times(rows: Any, factors: np.ndarray) -> np.ndarray:
    """The stored entries, each times the factor of its row."""
    return rows.data * np.repeat(factors, np.diff(rows.indptr))


def has_long_sums(rows: Any, tol: float = 1e-6, both_ways: bool = False) -> bool:
    """Whether products in single precision can miss `tol` by far.

    The roundings of equal terms add up, and do not cancel. With `both_ways`, products
    with the transpose count too.
    """
    most_terms = _WORST_SUM_ERROR * tol / epsilon(np.float32)
    if not is_single(rows.data) or min(max(rows.shape), rows.nnz) <= most_terms:
        return False
    if np.diff(rows.indptr).max() > most_terms:
        return True
    return both_ways and bool(np.bincount(rows.indices).max() > most_terms)


def split_shift(rows: Any, shift: np.ndarray) -> tuple[Any, np.ndarray]:
    """A matrix and a shift with the same difference, between which no digits cancel.

    Only a column that is mostly filled can lie far from zero, and it costs little to
    shift such a column outright.
    """
    count, width = rows.shape
    filled = np.bincount(rows.indices, minlength=width)
    full = np.flatnonzero(filled > _MOSTLY_FILLED * count)
    if not len(full):
        return rows, shift
    from scipy.sparse import csr_array

    taken = np.zeros_like(shift)
    taken[full] = shift[full].astype(rows.dtype)
    values = np.tile(taken[full].astype(rows.dtype), count)
    columns = np.tile(full, count)
    starts = np.arange(count + 1) * len(full)
    in_every_row = csr_array((values, columns, starts), shape=rows.shape)
    return rows - in_every_row, shift - taken


def column_means(rows: Any, weights: np.ndarray | None) -> np.ndarray:
    """Means in double precision, exact for a constant column."""
    rough = _summed_means(rows, weights)
    shifted, not_taken = split_shift(with_values(rows, double(rows.data)), rough)
    if not_taken is rough:
        return rough
    return (rough - not_taken) + _summed_means(shifted, weights)


def _summed_means(rows: Any, weights: np.ndarray | None) -> np.ndarray:
    """Means from one sum of each column.

    The roundings of equal terms would add up, so their leading 24 bits are summed
    apart: that is nearly exact.
    """
    ones = np.ones(rows.shape[0])
    if weights is None:
        terms = double(rows.data)
        total_weight = float(len(ones))
    else:
        terms = _rows_times(rows, weights)
        total_weight = weights.sum()
    scale = _entry_scale(terms)
    terms = scaled(terms, scale)
    leading = double(terms.astype(np.float32))
    sums = ones @ with_values(rows, leading) + ones @ with_values(rows, terms - leading)
    return sums / total_weight / scale


def _entry_scale(entries: np.ndarray) -> float:
    return unit_scale(largest(entries)) if len(entries) else 1.0


class SparseOperator(Operator):
    """A CSR or CSC matrix S, less the outer product uvᵀ of an optional real pair."""

    at_hand = True

    def __init__(
        self, rows: Any, scale: float, outer: tuple[np.ndarray, np.ndarray] | None
    ) -> None:
        self.rows = rows
        self.scale = scale
        self.outer = outer
        self.shape = rows.shape
        self.model = np.empty(0, rows.dtype)
        trial = (_trial_product, rows.dtype, rows.indices.dtype)
        self.pooled = (
            rows.dtype.kind == "f"
            and rows.nnz > COMPILED_SPARSE_ENTRIES
            and worth_compiling(rows.nnz * SPARSE_PRODUCT_SAVING, trial)
        )

    @cached_property
    def _by_rows(self) -> Any:
        return self.rows.tocsr()

    @cached_property
    def _transposed(self) -> Any:
        return self.rows.T

    @cached_property
    def _column_sums(self) -> np.ndarray:
        """Sᵀu."""
        assert self.outer is not None
        u, _ = self.outer
        return like(double(u) @ self.rows, self.model)

    def times(self, block: np.ndarray) -> np.ndarray:
        if self.pooled and block.dtype == self.rows.dtype and block.shape[1] > 1:
            product = _compiled_product(self._by_rows, block, normal=False)
        else:
            product = self.rows @ block
        if self.outer:
            u, v = self.outer
            product -= u[:, None] * (v @ block)
        return product

    def adjoint_times(self, block: np.ndarray) -> np.ndarray:
        product = (self._transposed @ block.conj()).conj()
        if self.outer:
            u, v = self.outer
            product -= v[:, None] * (u @ block)
        return product

    def normal(self, block: np.ndarray) -> np.ndarray:
        if not self.pooled:
            return super().normal(block)
        product = _compiled_product(self._by_rows, block, normal=True)
        if self.outer:
            # With s = Sᵀu, the normal matrix is SᵀS − v(s − ‖u‖²v)ᵀ − svᵀ.
            u, v = self.outer
            v_and_s = np.stack([v, self._column_sums])
            along_v, along_s = v_and_s @ block
            u_squared = float(double(u) @ u)
            product -= v_and_s.T @ np.stack([along_s - u_squared * along_v, along_v])
        return product

    def norm(self) -> float:
        squares = 0.0
        if self.rows.nnz:
            squares = length(without_duplicates(self._by_rows).data) ** 2
        if self.outer:  # it is a mean, and so orthogonal to what is left
            u, v = self.outer
            squares -= (length(u) * length(v)) ** 2
        return math.sqrt(max(squares, 0.0))

    def unscaled(self) -> np.ndarray:
        if self.outer:
            return super().unscaled()
        return scaled(self.rows.toarray(), 1 / self.scale)

    def has_long_sums(self, tol: float) -> bool:
        return has_long_sums(self.rows, tol, both_ways=True)

    def widened(self) -> Operator:
        rows = with_values(self.rows, double(self.rows.data))
        if self.outer is None:
            return SparseOperator(rows, self.scale, None)
        u, v = self.outer
        return SparseOperator(rows, self.scale, (double(u), double(v)))

    def adjoint(self) -> Operator:
        outer = None if self.outer is None else self.outer[::-1]
        return SparseOperator(self.rows.T.conj(copy=False), self.scale, outer)


def sparse_operator(
    rows: Any, mean: np.ndarray | None = None, weights: np.ndarray | None = None
) -> SparseOperator:
    """A checked CSR matrix less its `mean`, each row times the root of its weight."""
    if mean is not None:
        shifted, mean = split_shift(rows, mean)
        if shifted is not rows:
            # What the rounding of a large mean has left would pass for a component.
            rows = shifted
            mean = column_means(shifted, weights)

    roots = np.ones(rows.shape[0], rows.dtype)
    if weights is not None:
        roots = np.sqrt(weights).astype(rows.dtype)
        rows = with_values(rows, _rows_times(rows, roots))

    scale = _entry_scale(rows.data)
    outer = None
    if mean is not None:
        outer = (roots, scaled(mean, scale).astype(rows.dtype))
    return SparseOperator(with_values(rows, scaled(rows.data, scale)), scale, outer)


def _in_lanes(block: np.ndarray) -> np.ndarray:
    """A block with each row padded to whole SIMD vectors: one, or pairs of them."""
    from commonsvd.kernels.cpu.vector.lanes import allocate, lane_count

    count = block.shape[1]
    vectors = math.ceil(count / lane_count(block.dtype))
    if vectors > 1:
        vectors += vectors % 2
    lanes = allocate((len(block), vectors), block.dtype)
    flat = lanes.reshape(len(block), -1)
    flat[:, :count] = block
    flat[:, count:] = 0
    return lanes


def _compiled_product(rows: Any, block: np.ndarray, normal: bool) -> np.ndarray:
    """S·block, or with `normal` SᵀS·block, on the engine's threads."""
    from commonsvd.kernels.cpu.vector.lanes import allocate, read_only
    from commonsvd.kernels.cpu.vector.sparse_products import row_products

    lanes = _in_lanes(block)
    starts = read_only(np.ascontiguousarray(rows.indptr))
    columns = read_only(np.ascontiguousarray(rows.indices))
    values = read_only(np.ascontiguousarray(rows.data))
    # Threads fill their own rows of S·block, but each needs its own sum of SᵀS·block.
    image = None
    if not normal:
        image = allocate((rows.shape[0], lanes.shape[1]), block.dtype)

    def of_run(entries: slice) -> np.ndarray:
        ends = np.array([entries.start, entries.stop], starts.dtype)
        first, stop = np.searchsorted(starts[:-1], ends)
        if image is None:
            out = allocate(lanes.shape[:2], block.dtype, 0.0)
        else:
            out = image[first:stop]
        row_products(starts[first : stop + 1], columns, values, lanes, out, normal)
        return out

    # Runs have equal numbers of entries, not of rows. One place more takes in any empty
    # rows at the end. An entry is about as much work as four dense values.
    parts = over_runs(of_run, rows.nnz + 1, 4 * rows.nnz)
    product = functools.reduce(operator.iadd, parts) if image is None else image
    return product.reshape(len(product), -1)[:, : block.shape[1]]


def _trial_product(dtype: np.dtype, index_dtype: np.dtype) -> None:
    """The smallest call that needs the kernel."""
    from scipy.sparse import eye_array

    rows = eye_array(2, dtype=dtype, format="csr")
    rows.indices = rows.indices.astype(index_dtype)
    rows.indptr = rows.indptr.astype(index_dtype)
    _compiled_product(rows, np.eye(2, dtype=dtype), normal=True)
