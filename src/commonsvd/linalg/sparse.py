"""Sparse matrices as operators, centred without being filled in."""

import math
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_shape, position, working_dtype
from commonsvd.errors import InputError
from commonsvd.linalg.dense import largest, length, scaled, unit_scale
from commonsvd.linalg.operators import Operator


def as_csr(matrix: Any, name: str, *, allow_complex: bool = False) -> Any:
    """A checked CSR array without repeated entries. It may share the caller's memory."""
    from scipy.sparse import csr_array

    check_shape(matrix.shape, 2, name)
    rows = csr_array(matrix.astype(working_dtype(matrix.dtype, name, allow_complex=allow_complex), copy=False))
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    if not (good := np.isfinite(rows.data)).all():
        entry = np.argmin(good)
        where = position(name, (np.searchsorted(rows.indptr, entry, "right") - 1, rows.indices[entry]))
        what = "NaN" if np.isnan(rows.data[entry]) else "infinity"
        raise InputError(f"{where} is {what}: remove it or fill it in first")
    return rows


def _with_data(rows: Any, data: np.ndarray) -> Any:
    return type(rows)((data, rows.indices, rows.indptr), shape=rows.shape)


def split_shift(rows: Any, shift: np.ndarray) -> tuple[Any, np.ndarray]:
    """A matrix and a shift with the same difference, between which no digits cancel.

    Only a column that is mostly filled can lie far from zero, and it costs little to shift such a column outright.
    """
    full = np.flatnonzero(np.bincount(rows.indices, minlength=rows.shape[1]) > 0.75 * rows.shape[0])
    if not len(full):
        return rows, shift
    from scipy.sparse import csr_array

    count, taken = rows.shape[0], np.zeros_like(shift)
    taken[full] = shift[full].astype(rows.dtype)
    entries = (np.tile(taken[full].astype(rows.dtype), count), np.tile(full, count), np.arange(count + 1) * len(full))
    return rows - csr_array(entries, shape=rows.shape), shift - taken


def column_means(rows: Any, weights: np.ndarray | None) -> np.ndarray:
    """Means in double precision, exact for a constant column."""
    shares = np.full(rows.shape[0], 1 / rows.shape[0]) if weights is None else weights / weights.sum()
    rough = shares @ rows
    rest, shift = split_shift(rows, rough)
    return rough if rest is rows else (rough - shift) + shares @ rest


class SparseOperator(Operator):
    """A CSR matrix less `shift` in every row, with each row times the root of its weight."""

    def __init__(self, rows: Any, shift: np.ndarray | None = None, weights: np.ndarray | None = None) -> None:
        self.shape, self.model = rows.shape, np.empty(0, rows.dtype)
        if shift is not None:
            rows, shift = split_shift(rows, shift)
        self.roots = np.ones(rows.shape[0], rows.dtype)
        if weights is not None:
            self.roots = np.sqrt(weights).astype(rows.dtype)
            rows = _with_data(rows, rows.data * np.repeat(self.roots, np.diff(rows.indptr)))
        self.scale = unit_scale(largest(rows.data)) if rows.nnz else 1.0
        self.rows = _with_data(rows, scaled(rows.data, self.scale))
        self.shift = None if shift is None else scaled(shift, self.scale).astype(rows.dtype)

    def times(self, block: np.ndarray) -> np.ndarray:
        product = self.rows @ block
        if self.shift is not None:
            product -= self.roots[:, None] * (self.shift @ block)
        return product

    def adjoint_times(self, block: np.ndarray) -> np.ndarray:
        product = (self.rows.T @ block.conj()).conj()
        if self.shift is not None:
            product -= self.shift.conj()[:, None] * (self.roots @ block)
        return product

    def norm(self) -> float:
        squares = length(self.rows.data) ** 2 if self.rows.nnz else 0.0
        if self.shift is not None:  # the shift is the mean
            squares -= (length(self.roots) * length(self.shift)) ** 2
        return math.sqrt(max(squares, 0.0))
