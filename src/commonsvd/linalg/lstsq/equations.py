"""A large sparse matrix or operator, with checks against each row and column."""

from functools import cached_property
from typing import Any

import numpy as np

from commonsvd.kernels.arrays import double
from commonsvd.linalg.lstsq.scaling import (
    safe_lengths,
    unit_powers,
    with_floor,
    worst_share,
)
from commonsvd.linalg.products.dense import EPSILON, epsilon
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.products.sparse_operator import SparseOperator, with_values

_PROBES = 8  # the mean of so many random sums is seldom ten times too small
_MET = 4  # roundings of a row's terms: what computing its residual may leave


class Equations:
    """The `used` columns of a matrix.

    `entries` holds a sparse matrix in double precision. For an operator it is None, and
    the sizes of the entries are estimated from random products.
    """

    def __init__(self, matrix: Operator, used: np.ndarray | None = None) -> None:
        self.matrix = matrix
        self.used = None if used is None or used.all() else used
        width = matrix.shape[1] if used is None else int(used.sum())
        self.shape = (matrix.shape[0], width)
        self.entries: Any = None
        self.rounding = epsilon(matrix.model.dtype)  # of a product
        if isinstance(matrix, SparseOperator):
            entries = matrix.rows.tocsr()
            if self.used is not None:
                entries = entries[:, np.flatnonzero(self.used)]
            self.entries = with_values(entries, double(entries.data))
            self.rounding = EPSILON

    @cached_property
    def _adjoint(self) -> Any:
        return self.entries.T.conj(copy=False)

    @cached_property
    def magnitudes(self) -> Any:
        """|A|, for a sparse matrix."""
        return with_values(self.entries, np.abs(self.entries.data))

    def times(self, vector: np.ndarray) -> np.ndarray:
        """A times a vector or a block."""
        if self.entries is not None:
            return self.entries @ vector
        block = vector.reshape(len(vector), -1)
        if self.used is not None:
            padded = np.zeros((len(self.used), block.shape[1]), block.dtype)
            padded[self.used] = block
            block = padded
        return double(self.matrix.times(block)).reshape(-1, *vector.shape[1:])

    def adjoint_times(self, vector: np.ndarray) -> np.ndarray:
        """Aᴴ times a vector or a block."""
        if self.entries is not None:
            return self._adjoint @ vector
        block = vector.reshape(len(vector), -1)
        product = double(self.matrix.adjoint_times(block))
        product = product.reshape(-1, *vector.shape[1:])
        return product if self.used is None else product[self.used]

    def row_terms(self, sizes: np.ndarray) -> np.ndarray:
        """|A|·sizes."""
        if self.entries is not None:
            return self.magnitudes @ sizes
        return np.abs(self.times(_probes(sizes))).mean(axis=1)

    def column_terms(self, sizes: np.ndarray) -> np.ndarray:
        """|A|ᵀ·sizes."""
        if self.entries is not None:
            return self.magnitudes.T @ sizes
        return np.abs(self.adjoint_times(_probes(sizes))).mean(axis=1)

    @cached_property
    def column_sizes(self) -> np.ndarray:
        """The columns' norms, roughly."""
        sums = self.column_terms(np.ones(self.shape[0]))
        if self.entries is None:
            return sums
        # The entries are squared as shares of their column's sum, lest they overflow.
        columns = self.entries.indices
        shares = self.magnitudes.data / np.where(sums > 0, sums, 1)[columns]
        return sums * np.sqrt(np.bincount(columns, shares**2, self.shape[1]))

    @cached_property
    def scales(self) -> np.ndarray:
        """The powers of two that bring the columns to one size."""
        return unit_powers(self.column_sizes)

    def backward_error(
        self, x: np.ndarray, b: np.ndarray, *, strict: bool, rows_only: bool = False
    ) -> float:
        """The componentwise backward error of x, as a solution or else as a best fit.

        For r = b − Ax, that is the worst share that |r| is of |A||x| + |b|, or that
        |Aᴴr| is of |A|ᵀ times those terms. Entries of x that are rounding beside the
        largest count as that large: if `strict`, only where b is zero.
        """
        residual = b - self.times(x)
        floored = with_floor((x / self.scales)[:, None], self.scales)[:, 0]
        terms = self.row_terms(floored * self.scales)
        if strict:
            terms = np.where(b == 0, terms, self.row_terms(np.abs(x)))
        terms += np.abs(b)
        of_rows = worst_share(residual, terms)
        if rows_only:
            return of_rows
        of_columns = worst_share(self.adjoint_times(residual), self.column_terms(terms))
        return min(of_rows, of_columns)

    def unmet(self, x: np.ndarray, b: np.ndarray) -> np.ndarray:
        """b − Ax, with zeros for the rows that are met to their own rounding.

        That rounding would drown lighter rows.
        """
        residual = b - self.times(x)
        terms = self.row_terms(np.abs(x)) + np.abs(b)
        return residual * (np.abs(residual) > _MET * self.rounding * terms)

    def residuals(self, x: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """‖b − Ax‖ for each right-hand side."""
        return safe_lengths(targets - self.times(x))


def _probes(sizes: np.ndarray) -> np.ndarray:
    """Random columns with entries of these sizes, the same in every call."""
    normal = np.random.default_rng(0).standard_normal((len(sizes), _PROBES))
    return sizes[:, None] * normal
