"""An approximate inverse of AᴴA, which is improved when steps have cost as much.

It starts as the diagonal, and may become a sparse or a dense Cholesky factor. Its
errors slow the iteration and do not spoil the result.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from commonsvd.engine.memory import available_memory
from commonsvd.engine.thresholds import SMALL_FACTOR_SIDE, SPARSE_LU_WORK
from commonsvd.kernels.arrays import like
from commonsvd.linalg.products.dense import identity_blocks
from commonsvd.linalg.products.fill_in import elimination_work
from commonsvd.linalg.products.function_operator import FunctionOperator
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.products.sparse_operator import SparseOperator

_PROBES = 32  # they estimate an operator's diagonal to a quarter
_UNEVEN = 30  # in a narrower range, the estimate's errors cost more than it gains
_LIFT = 1e-13  # of the diagonal, so that a singular Gram matrix has a factor
_SHIFT = 0.8  # of the value sought. The whole of it took no fewer steps
_FLOOR = 0.15  # likewise a share of that value
_ILL_CONDITIONED = 0.02  # a value below this share of the diagonal needs many steps
_PATIENCE = 200  # steps after which a factor is considered for any matrix
_DENSE_CELL_BYTES = 40  # the Gram matrix, its factor and their copies
_ENTRY_BYTES = 64  # of a sparse Gram matrix, with the copies that judge its fill
_MOSTLY_FULL = 50  # BLAS is about so much faster than a sparse factorisation
# Multiplications of a factorisation that take as long as a step, for each entry of A
# and each of its columns.
_WORK_AN_ENTRY = 300
_WORK_A_COLUMN = 10_000


class Preconditioner:
    """For a matrix in double precision. Vectors are rows."""

    def __init__(self, matrix: Operator, generator: "np.random.Generator") -> None:
        self.matrix = matrix
        self.side = matrix.shape[1]
        self.solve: Callable[[np.ndarray], np.ndarray] | None = None
        self.shift = 0.0
        self.rows = matrix.rows.tocsr() if isinstance(matrix, SparseOperator) else None
        squares = self._column_squares(generator)
        least = squares.min(initial=squares.max() or 1, where=squares > 0)
        self.diagonal = np.maximum(squares, least)

    def __call__(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """`values` are the eigenvalues that the rows are to improve."""
        if self.solve is not None:
            return self.solve(rows.T).T
        # Most of Davidson's shift. The floor keeps the divisor positive, and a zero
        # column from drowning the others.
        values = np.maximum(values, 0)[:, None]
        return rows / np.maximum(self.diagonal - _SHIFT * values, _FLOOR * values)

    def start(self) -> None:
        """Factorise at once where that costs no more than the first steps would."""
        is_dense = self.rows is None and not isinstance(self.matrix, FunctionOperator)
        if (is_dense or self.side <= SMALL_FACTOR_SIDE) and self._plan[1] < math.inf:
            self._factorise(0.0)

    def improve(
        self, steps: int, vector: np.ndarray, value: float, error: float
    ) -> None:
        """After so many steps, whose least eigenvalue may be `error` too large."""
        if self.solve is not None:
            # Close values separate sooner from a shift just below them.
            shift = value - 2 * error
            if shift > (self.shift + value) / 2:
                self._factorise(shift)
            return
        share = value / (self.diagonal @ np.abs(vector) ** 2)
        is_slow = share < _ILL_CONDITIONED or steps >= _PATIENCE
        if is_slow and self._plan[1] <= steps:
            self._factorise(0.0)

    def _column_squares(self, generator: "np.random.Generator") -> np.ndarray:
        if self.rows is not None:
            squares = np.abs(self.rows.data) ** 2
            return np.bincount(self.rows.indices, squares, self.side).astype(float)
        probes = generator.standard_normal((self.matrix.shape[0], _PROBES))
        images = self.matrix.adjoint_times(like(probes, self.matrix.model))
        squares = np.mean(np.abs(images) ** 2, axis=1)
        if squares.max() < _UNEVEN * squares.min():
            return np.full(self.side, squares.mean())
        return squares

    @cached_property
    def _plan(self) -> tuple[bool, float]:
        """Whether a factor would be dense, and its cost in steps."""
        side = self.side
        dense_work = side**3 / _MOSTLY_FULL
        if _DENSE_CELL_BYTES * side**2 > available_memory():
            dense_work = math.inf
        if self.rows is None:
            # A step multiplies about eight vectors, and the Gram matrix all of them.
            return True, side / 8 + dense_work / (_WORK_A_COLUMN * side)

        lengths = np.diff(self.rows.indptr).astype(float)
        entries = min(lengths @ lengths, side**2)
        if _ENTRY_BYTES * entries > available_memory():
            return True, math.inf
        if side <= SMALL_FACTOR_SIDE:
            return self._gram.nnz > side**2 / _MOSTLY_FULL**0.5, 0.0
        sparse_work = elimination_work(self._gram)
        if sparse_work > min(SPARSE_LU_WORK, side**3 / _MOSTLY_FULL):
            sparse_work = math.inf
        step = _WORK_AN_ENTRY * self.rows.nnz + _WORK_A_COLUMN * side
        return dense_work < sparse_work, min(dense_work, sparse_work) / step

    @cached_property
    def _gram(self) -> Any:
        matrix = self.matrix
        if self.rows is not None:
            return (self.rows.conj(copy=False).T @ self.rows).tocsc()
        if not isinstance(matrix, FunctionOperator):
            return matrix.gram()
        blocks = identity_blocks(self.side, matrix.model)
        return np.hstack([matrix.normal(block) for block in blocks])

    def _factorise(self, shift: float) -> None:
        """Take the factor of AᴴA − shift·I, if that is positive definite."""
        added = _LIFT * self.diagonal - shift
        is_dense, _ = self._plan
        solve = (_dense_solver if is_dense else _sparse_solver)(self._gram, added)
        if solve is not None:
            self.solve = solve
            self.shift = shift
        elif self.solve is None:
            self._plan = (is_dense, math.inf)


def _dense_solver(gram: Any, added: np.ndarray) -> Any:
    from scipy.linalg import cho_factor, cho_solve

    lifted = gram.copy() if isinstance(gram, np.ndarray) else gram.toarray()
    lifted[np.diag_indices(len(added))] += added
    try:
        factor = cho_factor(lifted, overwrite_a=True, check_finite=False)
    except np.linalg.LinAlgError:
        return None
    return partial(cho_solve, factor, check_finite=False)


def _sparse_solver(gram: Any, added: np.ndarray) -> Any:
    """By LU with pivots on the diagonal, whose signs are then the eigenvalues'."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import splu

    lifted = gram + diags_array(added, format="csc")
    try:
        factors = splu(lifted, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    except (RuntimeError, MemoryError):  # exactly singular, or larger than estimated
        return None
    if added.min() < 0 and factors.U.diagonal().real.min() <= 0:
        return None
    return factors.solve
