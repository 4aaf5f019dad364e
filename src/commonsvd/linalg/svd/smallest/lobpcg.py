"""The smallest eigenpairs of AᴴA by LOBPCG (Knyazev), with an orthonormal basis.

A step finds the best block within the span of the present one, of its last change, and
of its preconditioned residuals. Vectors are rows.
"""

from functools import reduce

import numpy as np

from commonsvd.engine.panels import over_runs
from commonsvd.kernels.dense_factors import safe_svd, triangular_factor
from commonsvd.linalg.products.dense import adjoint
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.svd.smallest.preconditioner import Preconditioner

# A new direction of length one that keeps less of its square is mostly rounding.
_LOST = 1e-13
# With more of it, one pass has left the direction orthogonal to thirteen digits.
_SAFE = 1e-3
_MOST_PASSES = 3


class Lobpcg:
    """The block, and what the next step needs.

    Attributes
    ----------
    values : ndarray of shape (block,)
        The Ritz values, rising.
    residuals : ndarray of shape (block, n)
        Each AᴴAv − λv.
    squared : bool
        Whether steps project AᴴA. If not, they take the SVD of A times the basis, which
        costs more and resolves values down to the rounding of σ₁.
    """

    def __init__(
        self, matrix: Operator, start: np.ndarray, precondition: Preconditioner
    ) -> None:
        self.matrix = matrix
        self.precondition = precondition
        self.block, side = start.shape
        # The basis and its products with AᴴA; and room for the next ones.
        shape = (2, 3 * self.block, side)
        self.held = np.empty(shape, matrix.model.dtype)
        self.spare = np.empty_like(self.held)
        self.projected = np.zeros((0, 0))
        self.squared = True
        self._extend(start.astype(matrix.model.dtype))

    @property
    def vectors(self) -> np.ndarray:
        return self.held[0, : self.block]

    def step(self) -> None:
        self._extend(self.precondition(self.residuals, self.values))

    def _extend(self, directions: np.ndarray) -> None:
        known = len(self.projected)
        new = _orthonormalised(directions, self.held[0, :known])
        size = known + len(new)
        basis, products = self.held[:, :size]
        basis[known:] = new
        if self.squared:
            if len(new):
                products[known:] = self.matrix.normal(new.T).T
            projected = np.zeros((size, size), basis.dtype)
            projected[:known, :known] = self.projected
            projected[:, known:] = _inner(basis, products[known:])
            values, axes = np.linalg.eigh(projected, "U")
        else:
            _, roots, right = safe_svd(triangular_factor(self.matrix.times(basis.T)))
            values = roots[::-1] ** 2
            axes = adjoint(right[::-1])
        self._keep_best(values, axes)

    def _keep_best(self, values: np.ndarray, axes: np.ndarray) -> None:
        """Shrink the basis to the best block, and the rest of the block before it."""
        block = self.block
        others = axes[:, block:]
        change, _ = np.linalg.qr(adjoint(others[:block]))
        weights = np.hstack([axes[:, :block], others @ change]).T
        kept, size = weights.shape
        _combine(weights, self.held[:, :size], self.spare[:, :kept])
        self.held, self.spare = self.spare, self.held
        if not self.squared:
            self.held[1, :block] = self.matrix.normal(self.vectors.T).T

        self.values = values[:block]
        self.projected = np.diag(values[:kept]).astype(axes.dtype)
        self.projected[block:, block:] = adjoint(change) * values[block:] @ change
        self.residuals = self.vectors * -self.values[:, None]
        self.residuals += self.held[1, :block]


def _combine(weights: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """On the pool, since BLAS is held to one thread between the pooled products."""

    def of_run(run: slice) -> None:
        np.matmul(weights, rows[..., run], out=out[..., run])

    over_runs(of_run, rows.shape[-1], rows.size)


def _inner(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The inner product of each row of `first` with each of `second`, likewise."""

    def of_run(run: slice) -> np.ndarray:
        return first[:, run].conj() @ second[:, run].T

    return reduce(np.add, over_runs(of_run, first.shape[1], first.size))


def _orthonormalised(rows: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Orthonormal rows that span what `rows` add to the `known` ones."""
    lengths = np.sqrt(np.vecdot(rows, rows).real)
    for _ in range(_MOST_PASSES):
        rows = rows - _inner(known, rows).T @ known
        inverses = 1 / np.where(lengths > 0, lengths, 1)
        gram = rows @ adjoint(rows) * inverses * inverses[:, None]
        squares, axes = np.linalg.eigh(gram)
        kept = squares > _LOST * max(squares[-1], _LOST)
        rows = (adjoint(axes[:, kept] / np.sqrt(squares[kept])) * inverses) @ rows
        if not kept.any() or squares[kept][0] > _SAFE:
            break
        lengths = np.ones(len(rows))
    return rows
