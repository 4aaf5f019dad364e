"""A large sparse matrix or operator, with the checks of a solution against each of its rows and columns."""

from functools import cached_property
from typing import Any

import numpy as np

from commonsvd.linalg.lstsq.doubled import unit_powers
from commonsvd.linalg.lstsq.solution import column_lengths, with_floor, worst_share
from commonsvd.linalg.products.dense import EPSILON, double
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.products.sparse_operator import SparseOperator, with_values

_PROBES = 8  # the mean of so many random sums is seldom ten times too small


class Equations:
    """The `used` columns of a matrix. The sizes of an operator's entries are estimated from random products."""

    def __init__(self, matrix: Operator, used: np.ndarray | None = None) -> None:
        self.matrix, self.used = matrix, None if used is None or used.all() else used
        self.shape = (
            matrix.shape[0],
            matrix.shape[1] if used is None else int(used.sum()),
        )
        self.entries: Any = None
        self.rounding = float(np.finfo(matrix.model.dtype).eps)  # of a product
        if isinstance(matrix, SparseOperator):
            entries = matrix.rows.tocsr()
            entries = (
                entries if self.used is None else entries[:, np.flatnonzero(self.used)]
            )
            self.entries, self.rounding = (
                with_values(entries, double(entries.data)),
                EPSILON,
            )

    @cached_property
    def _transposed(self) -> Any:
        return self.entries.T.conj(copy=False)

    @cached_property
    def magnitudes(self) -> Any:
        return with_values(self.entries, np.abs(self.entries.data))

    def times(self, vector: np.ndarray) -> np.ndarray:
        if self.entries is not None:
            return self.entries @ vector
        block = vector.reshape(len(vector), -1)
        if self.used is not None:
            block, given = (
                np.zeros((len(self.used), block.shape[1]), block.dtype),
                block,
            )
            block[self.used] = given
        return double(self.matrix.times(block)).reshape(-1, *vector.shape[1:])

    def adjoint_times(self, vector: np.ndarray) -> np.ndarray:
        if self.entries is not None:
            return self._transposed @ vector
        product = double(
            self.matrix.adjoint_times(vector.reshape(len(vector), -1))
        ).reshape(-1, *vector.shape[1:])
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
        if self.entries is None:
            return self.column_terms(np.ones(self.shape[0]))
        sums = self.column_terms(np.ones(self.shape[0]))
        shares = (
            self.magnitudes.data / np.where(sums > 0, sums, 1)[self.entries.indices]
        )
        return sums * np.sqrt(
            np.bincount(self.entries.indices, shares**2, self.shape[1])
        )

    @cached_property
    def scales(self) -> np.ndarray:
        """The powers of two that bring the columns to one size."""
        return unit_powers(self.column_sizes)

    def error(
        self, x: np.ndarray, b: np.ndarray, strict: bool, rows_only: bool = False
    ) -> float:
        """For r = b − Ax, the worst share that |r| is of |A||x| + |b|, or that |Aᴴr| is of |A|ᵀ times those terms.

        Entries of x that are rounding beside the largest count as that large: if `strict`, only where b is zero.
        """
        residual = b - self.times(x)
        terms = self.row_terms(
            with_floor((x / self.scales)[:, None], self.scales)[:, 0] * self.scales
        )
        if strict:
            terms = np.where(b == 0, terms, self.row_terms(np.abs(x)))
        terms += np.abs(b)
        if rows_only:
            return worst_share(residual, terms)
        return min(
            worst_share(residual, terms),
            worst_share(self.adjoint_times(residual), self.column_terms(terms)),
        )

    def unmet(self, x: np.ndarray, b: np.ndarray) -> np.ndarray:
        """b − Ax, with zeros for the rows that are met to their own rounding, lest that drown lighter rows."""
        residual = b - self.times(x)
        return residual * (
            np.abs(residual)
            > 4 * self.rounding * (self.row_terms(np.abs(x)) + np.abs(b))
        )

    def residuals(self, x: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return column_lengths(targets - self.times(x))


def _probes(sizes: np.ndarray) -> np.ndarray:
    return sizes[:, None] * np.random.default_rng(0).standard_normal(
        (len(sizes), _PROBES)
    )
