"""The leading singular triplets of an operator, by the cheapest route that is accurate enough for them."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from commonsvd.engine.blas import single_blas
from commonsvd.engine.checks import check_count, check_positive, check_seed
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, like, namespace, numpy_dtype, to_numpy
from commonsvd.linalg.dense import (
    adjoint,
    column_products,
    descending_eigh,
    double,
    epsilon,
    equilibrated_cholesky,
    padded,
    panel_svd,
    rank_cutoff,
    safe_svd,
)
from commonsvd.linalg.lanczos import MAX_ITER, Eigenpairs, matrix_eigenpairs, top_eigenpairs, warn_unconverged
from commonsvd.linalg.operators import DenseOperator, Operator
from commonsvd.linalg.result import SVD

_ORTHOGONAL = 2e-12  # left vectors that cannot be further from orthogonal than this are not corrected


@dataclass(frozen=True)
class Stopping:
    """When an iteration ends, and the seed that it starts from."""

    tol: float = 1e-6
    max_iter: int = MAX_ITER
    random_state: Any = 0

    def __post_init__(self) -> None:
        check_positive(self.tol, "tol")
        check_count(self.max_iter, "max_iter")

    def generator(self) -> "np.random.Generator":
        return check_seed(self.random_state)


def check_rank(rank: Any, most: int | None, name: str = "rank") -> int | float:
    """A count of components, or a share of the energy."""
    if isinstance(rank, Integral):
        return check_count(rank, name, most=most)
    if isinstance(rank, Real) and 0 < float(rank) < 1:
        return float(rank)
    raise InputError(f"{name} is {rank!r}: pass a whole number, or a share of the energy between 0 and 1")


def count_for_share(values: np.ndarray, norm: float, share: float) -> int | None:
    """The fewest singular values whose squares make up `share` of norm², or None if these are too few."""
    if norm == 0:
        return 1
    reached = np.cumsum((values.astype(np.float64) / norm) ** 2) >= share * (1 - 8 * epsilon(values.dtype))
    return int(np.argmax(reached)) + 1 if reached.any() else None


def truncated_svd(matrix: Operator, rank: int | float, stopping: Stopping, spare: int = 0) -> SVD:
    """The leading triplets, with arbitrary signs. The longer vectors may be followed by `spare` zero ones."""
    if (wide := matrix.widened(stopping.tol)) is not None:
        result, model = truncated_svd(wide, rank, stopping, spare), matrix.model
        return replace(result, U=like(result.U, model), S=_unscaled(result.S, 1, model), Vh=like(result.Vh, model))
    if matrix.is_better_transposed(rank):
        result = truncated_svd(matrix.adjoint(), rank, stopping, spare)
        return replace(result, U=adjoint(result.Vh), Vh=adjoint(result.U))
    if isinstance(matrix, DenseOperator) and isinstance(rank, int) and 2 * rank > max(matrix.shape):
        left, values, right = thin_svd(matrix.dense())
        return SVD(left, _unscaled(to_numpy(double(values)), matrix.scale, left), right).leading(rank)
    route = _Route(matrix, stopping)
    pairs = route.right_vectors(rank) if isinstance(rank, int) else route.vectors_for_share(rank)
    if not pairs.converged:
        warn_unconverged(pairs.n_iter, stopping.tol)
    values, vectors = pairs.values, pairs.vectors
    if epsilon(numpy_dtype(vectors)) * values[0] ** 2 < _ORTHOGONAL * values[-1] ** 2:
        weights = padded((vectors / like(values, vectors)).mT, len(values) + spare).mT
        left, right = matrix.times(weights), adjoint(vectors)
    else:
        left, values, right = _restricted_svd(matrix, values, vectors)
    return SVD(
        left, _unscaled(values, matrix.scale, left), right, _residual(pairs, matrix), pairs.n_iter, pairs.converged
    )


def thin_svd(dense: Array, full_matrices: bool = False) -> tuple[Array, Array, Array]:
    """The SVD of a checked dense matrix, with arbitrary signs."""
    rows, columns = dense.shape
    if columns > 2 * rows:
        left, values, right = thin_svd(dense.mT, full_matrices)
        return right.mT, values, left.mT
    if full_matrices or rows < 2 * columns or (rows < 512 and rows * columns**2 < 300_000):
        return safe_svd(dense, full_matrices=full_matrices)
    # The Gram matrix only chooses a basis, so this is as accurate as LAPACK's SVD.
    matrix = DenseOperator(double(dense))
    squares, vectors = descending_eigh(matrix.gram())
    if squares[-1] > 1e-12 * squares[0]:
        left, values, right = _restricted_svd(matrix, np.sqrt(squares), vectors)
    else:
        left, values, right = panel_svd(matrix.dense())
    return like(left, dense), _unscaled(to_numpy(values), matrix.scale, dense), like(right, dense)


def _unscaled(values: np.ndarray, scale: float, model: Array) -> Array:
    with np.errstate(over="ignore"):
        return like(values / scale, model, np.finfo(numpy_dtype(model)).dtype)


def _residual(pairs: Eigenpairs, matrix: Operator) -> float:
    """The largest relative residual among values that are not rounding themselves."""
    seen = pairs.values > pairs.values[0] * rank_cutoff(matrix.shape, numpy_dtype(matrix.model))
    return float(np.max(pairs.residuals[seen] / pairs.values[seen], initial=0.0))


class _Route:
    """Finds right singular vectors, as `Eigenpairs` whose values are the σ and whose residuals are ‖Aᴴu − σv‖."""

    def __init__(self, matrix: Operator, stopping: Stopping) -> None:
        self.matrix, self.stopping = matrix, stopping
        self.rounding = epsilon(numpy_dtype(matrix.model))
        self.gram: Array = None

    def vectors_for_share(self, share: float) -> Eigenpairs:
        most, norm = min(self.matrix.shape), self.matrix.norm()
        count = min(most, 16)
        while True:
            count = most if self._is_narrow(count) and most <= 200 + 12 * count else count
            pairs = self._from_squares(count)
            if (enough := count_for_share(pairs.values, norm, share)) or count == most:
                break
            missing = share * norm**2 - float(np.sum(pairs.values**2))
            fewest = missing / max(float(pairs.values[-1]) ** 2, missing / most)  # later values are no larger
            count = min(most, 2 * (count + math.ceil(fewest)))
        kept = slice(enough or count)
        pairs = replace(
            pairs, values=pairs.values[kept], vectors=pairs.vectors[:, kept], residuals=pairs.residuals[kept]
        )
        return self._resolved(pairs)

    def right_vectors(self, count: int) -> Eigenpairs:
        return self._resolved(self._from_squares(count))

    def _is_narrow(self, count: int) -> bool:
        rows, side = self.matrix.shape
        return bool(self.matrix.gram_side) and side <= min(self.matrix.gram_side + 12 * count, 2 * rows)

    def _iterate(self, apply: Any, size: int, count: int) -> Eigenpairs:
        stopping = self.stopping
        return top_eigenpairs(
            apply, size, count, model=self.matrix.model, tol=stopping.tol, max_iter=stopping.max_iter,
            random_state=stopping.generator(), block=self.matrix.block_for(count), warn=False,
            pooled=self.matrix.pooled,
        )  # fmt: skip

    def _from_gram(self, count: int) -> Eigenpairs:
        matrix = self.matrix
        if self.gram is None and isinstance(matrix, DenseOperator) and matrix.stays_pooled(count):
            with single_blas():
                self.gram = matrix.pooled_gram()
                return matrix_eigenpairs(self.gram, count)
        self.gram = matrix.gram() if self.gram is None else self.gram
        return matrix_eigenpairs(self.gram, count)

    def _from_squares(self, count: int) -> Eigenpairs:
        if self._is_narrow(count):
            pairs = self._from_gram(count)
        else:
            pairs = self._iterate(self.matrix.normal, self.matrix.shape[1], count)
        floor = self.rounding * abs(pairs.values[0])
        values = np.sqrt(np.maximum(pairs.values, 0))
        return replace(pairs, values=values, residuals=(pairs.residuals + floor) / np.maximum(values, 1e-150))

    def _resolved(self, pairs: Eigenpairs) -> Eigenpairs:
        """`pairs`, or better ones if squaring has brought the smallest too near the rounding of the largest."""
        first, last, count = pairs.values[0], pairs.values[-1], len(pairs.values)
        # In single precision the values are mended afterwards: their error is the square of the vectors'.
        allowed = min(self.stopping.tol / 10, 1e-7) if self.rounding < 1e-10 else 2e-4
        if self.rounding * first**2 <= allowed * last**2 or first <= 10 * last:
            return pairs
        rows, side = self.matrix.shape
        if self._is_narrow(count) or side <= 6 * count + 100:
            _, values, right = safe_svd(self.matrix.factor())
            values, vectors = to_numpy(values[:count]), like(adjoint(right[:count]), self.matrix.model)
            return Eigenpairs(
                values.astype(np.float64), vectors, np.full(count, self.rounding * first), 0, pairs.n_iter
            )
        # The eigenvalues of [[0, A], [Aᴴ, 0]] are ±σ, so nothing is squared.
        matrix, xp = self.matrix, namespace(self.matrix.model)
        both = self._iterate(
            lambda block: xp.concat([matrix.times(block[rows:]), matrix.adjoint_times(block[:rows])]),
            rows + side,
            count,
        )
        vectors = xp.linalg.qr(both.vectors[rows:])[0]
        residuals = math.sqrt(2) * both.residuals + self.rounding * first
        return Eigenpairs(np.abs(both.values), vectors, residuals, 0, pairs.n_iter + both.n_iter, both.converged)


def _restricted_svd(matrix: Operator, values: np.ndarray, right: Array) -> tuple[Array, np.ndarray, Array]:
    """The SVD of the matrix restricted to the right vectors found. This step squares nothing."""
    image = matrix.times(right)
    factor = equilibrated_cholesky(to_numpy(column_products(image)), 4)
    if factor is None or values[-1] < 100 * epsilon(numpy_dtype(right)) * values[0]:
        left, values, turn = panel_svd(double(image))
        return like(left, image), to_numpy(values), like(turn, right) @ adjoint(right)
    inner, values, turn = safe_svd(factor)
    left = (like(np.linalg.solve(factor, inner).T, image) @ image.mT).mT
    return left, values, like(turn, right) @ adjoint(right)
