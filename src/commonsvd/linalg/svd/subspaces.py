"""The leading right singular vectors of an operator, by the cheapest sound route.

They are first taken from AᴴA, formed or iterated on. Squaring loses the values far
below the largest, so those are then found again: from a triangular factor if the matrix
is narrow, and otherwise with the larger triplets projected out (deflation).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from commonsvd.engine.blas import single_blas
from commonsvd.engine.thresholds import SIDE_PER_VECTOR
from commonsvd.kernels.arrays import Array, like, namespace, numpy_dtype, to_numpy
from commonsvd.kernels.dense_factors import safe_svd
from commonsvd.linalg.products.deflated_operator import DeflatedOperator
from commonsvd.linalg.products.dense import EPSILON, adjoint, epsilon, rank_cutoff
from commonsvd.linalg.products.operators import DenseOperator, Operator
from commonsvd.linalg.svd.eigenpairs import Eigenpairs
from commonsvd.linalg.svd.lanczos import (
    is_solved_whole,
    matrix_eigenpairs,
    top_eigenpairs,
)
from commonsvd.linalg.svd.shares import count_for_share
from commonsvd.linalg.svd.stopping import Stopping
from commonsvd.linalg.svd.thin import RESOLVED

# A factor on the measured rounding of a deflated matrix, which is of few vectors only.
_NOISE_MARGIN = 4

# Enough to see that no value stands out from noise.
_ROUGH_TOL = 0.3

# Squaring may use a tenth of the tolerance, and no more than a tenth of the default.
_MOST_SQUARING_ERROR = 1e-7

# Values within this factor of the largest have little to gain from being found again.
_NEAR_LARGEST = 10

# The values tried first for a share of the energy: about one block.
_FIRST_COUNT = 16

# Stands in for a zero singular value as a divisor. Its square is still in range.
_LEAST_DIVISOR = 1e-150


@dataclass
class Subspace:
    """Right singular vectors, their singular values, and the errors in those.

    Attributes
    ----------
    values : ndarray of shape (count,)
        Largest first.
    vectors : array or tensor of shape (columns, count)
        Orthonormal columns.
    residuals : ndarray of shape (count,)
        Each ‖Aᴴu − σv‖, apart from rounding.
    margins : ndarray of shape (count,)
        How far above each value another may have been overlooked.
    rounding : ndarray of shape (count,)
        The error that no iteration could remove.
    following : float
        The next singular value, as far as it is known.
    route : str
        "gram", "lanczos" or "qr": what gave the largest values.
    deflated : bool
        Whether smaller ones were found again with those projected out.
    """

    values: np.ndarray
    vectors: Array
    residuals: np.ndarray
    margins: np.ndarray
    rounding: np.ndarray
    following: float
    n_iter: int = 0
    converged: bool = True
    route: str = "qr"
    deflated: bool = False

    @classmethod
    def exact(cls, values: np.ndarray, vectors: Array, rounding: float) -> "Subspace":
        """Values that no iteration has touched, and after which none follow."""
        zeros = np.zeros(len(values))
        return cls(values, vectors, zeros, zeros, zeros + rounding, following=0.0)

    @property
    def errors(self) -> np.ndarray:
        return np.maximum(self.residuals, self.margins) + self.rounding

    def leading(self, count: int) -> "Subspace":
        if count == len(self.values):
            return self
        return replace(
            self,
            values=self.values[:count],
            vectors=self.vectors[:, :count],
            residuals=self.residuals[:count],
            margins=self.margins[:count],
            rounding=self.rounding[:count],
            following=self.values[count],
        )

    def joined(self, rest: "Subspace") -> "Subspace":
        """With the smaller values of the deflated matrix."""
        xp = namespace(self.vectors)
        # The two sets of vectors are orthogonal but for rounding.
        vectors, _ = xp.linalg.qr(xp.concat([self.vectors, rest.vectors], axis=-1))
        return Subspace(
            values=np.concatenate([self.values, rest.values]),
            vectors=vectors,
            residuals=np.concatenate([self.residuals, rest.residuals]),
            margins=np.concatenate([self.margins, rest.margins]),
            rounding=np.concatenate([self.rounding, rest.rounding]),
            following=rest.following,
            n_iter=self.n_iter + rest.n_iter,
            converged=self.converged and rest.converged,
            route=self.route,
            deflated=True,
        )


class SubspaceSearch:
    """The routes to one operator's right singular vectors.

    `noise` is the size of the operator's own errors, if they are known.
    """

    def __init__(
        self, matrix: Operator, stopping: Stopping, noise: float = 0.0
    ) -> None:
        self.matrix = matrix
        self.stopping = stopping
        self.noise = noise
        # Long sums round more. In single precision they are short, or the last product
        # finds them out.
        of_long_sums = EPSILON * math.sqrt(max(matrix.shape))
        self.epsilon = max(epsilon(numpy_dtype(matrix.model)), of_long_sums)
        self.gram: Array = None

    def by_squares(self, rank: int | float) -> Subspace:
        """From AᴴA, which is quick but loses values far below the largest."""
        if isinstance(rank, int):
            return self._leading(rank)
        return self._for_share(rank)

    def resolved(self, found: Subspace) -> Subspace:
        """`found`, with the values that squaring has spoilt found again."""
        values = found.values
        allowed = min(self.stopping.tol / 10, _MOST_SQUARING_ERROR)
        accurate = self._product_error(values[0] ** 2) <= allowed * values**2
        sound = accurate | (values[0] <= _NEAR_LARGEST * values)

        if not sound.all() and self._suits_factor(len(values)):
            found = replace(self._by_factor(len(values)), n_iter=found.n_iter)
            sound = found.values >= RESOLVED * found.values[0]
        if sound.all():
            return found
        return self._by_deflation(found, int(sound.sum()))

    def _product_error(self, largest_square: float) -> float:
        """The error of a product of AᴴA with a unit vector."""
        error = self.epsilon * largest_square
        if self.noise:
            error += self.noise * self.matrix.norm() / math.sqrt(self.matrix.shape[1])
        return error

    def _is_narrow(self, count: int) -> bool:
        """Whether forming AᴴA costs less than iterating for so many vectors."""
        rows, columns = self.matrix.shape
        if not self.matrix.gram_side or columns > 2 * rows:
            return False
        return columns <= self.matrix.gram_side + SIDE_PER_VECTOR * count

    def _suits_factor(self, count: int) -> bool:
        """Whether a triangular factor is affordable, and better than deflation."""
        if self.noise:
            return False  # a deflated matrix, which only its products represent
        # A Krylov basis for so many vectors would be nearly as wide as the matrix.
        fills_space = self.matrix.shape[1] <= 6 * count + 100
        return self._is_narrow(count) or fills_space

    def _for_share(self, share: float) -> Subspace:
        """Ask for more and more values, until they make up the share."""
        most = min(self.matrix.shape)
        norm = self.matrix.norm()
        count = min(most, _FIRST_COUNT)
        while True:
            if self._is_narrow(count) and is_solved_whole(most, count):
                count = most  # they all come at the same price
            found = self._leading(count)
            enough = count_for_share(found.values, norm, share)
            if enough is not None:
                return found.leading(enough)
            if count == most:
                return found

            # Later values are no larger than the last, which bounds how few can do.
            missing = share * norm**2 - float(np.sum(found.values**2))
            last_square = max(float(found.values[-1]) ** 2, missing / most)
            fewest = count + math.ceil(missing / last_square)
            count = min(most, 2 * fewest)

    def _leading(self, count: int) -> Subspace:
        """The eigenpairs of AᴴA, and their errors, in terms of singular values."""
        if self._is_narrow(count):
            pairs = self._from_gram(count)
            route = "gram"
        else:
            pairs = self._by_iteration(count)
            route = "lanczos" if pairs.by_lanczos else "gram"

        values = np.sqrt(np.maximum(pairs.values, 0))
        divisors = np.maximum(values, _LEAST_DIVISOR)
        squared_rounding = self._product_error(abs(pairs.values[0]))
        return Subspace(
            values=values,
            vectors=pairs.vectors,
            residuals=pairs.residuals / divisors,
            margins=pairs.margins / (2 * divisors),  # d(σ²) = 2σ·dσ
            rounding=squared_rounding / divisors + self.noise,
            following=math.sqrt(max(pairs.following, 0)),
            n_iter=pairs.n_iter,
            converged=pairs.converged,
            route=route,
        )

    def _from_gram(self, count: int) -> Eigenpairs:
        matrix = self.matrix
        if self.gram is None:
            if isinstance(matrix, DenseOperator) and matrix.stays_pooled(count):
                with single_blas():
                    self.gram = matrix.pooled_gram()
                    return matrix_eigenpairs(self.gram, count)
            self.gram = matrix.gram()
        return matrix_eigenpairs(self.gram, count)

    def _by_iteration(self, count: int) -> Eigenpairs:
        matrix = self.matrix
        return top_eigenpairs(
            matrix.normal,
            matrix.shape[1],
            count,
            model=matrix.model,
            tol=self.stopping.tol,
            max_iter=self.stopping.max_iter,
            random_state=self.stopping.generator(),
            block=matrix.block_for(count),
            warn=False,
            pooled=matrix.pooled,
            noise=self._product_error(0.0),
        )

    def _by_factor(self, count: int) -> Subspace:
        """From a triangular factor, which squares nothing."""
        _, values, right = safe_svd(self.matrix.factor())
        values = to_numpy(values).astype(np.float64)
        vectors = like(adjoint(right), self.matrix.model)
        rounding = rank_cutoff(self.matrix.shape, np.float64) * values[0]
        return Subspace.exact(values, vectors, rounding).leading(count)

    def _by_deflation(self, found: Subspace, sound: int) -> Subspace:
        """The first `sound` vectors, and the leading ones of the matrix without them.

        Most of the rounding of a huge row or column is taken out with it, so what is
        left can be far below eps·σ₁.
        """
        head = found.leading(sound)
        rest = DeflatedOperator(self.matrix, head.values, head.vectors)
        noise = _NOISE_MARGIN * rest.noise
        count = len(found.values) - sound

        if rest.norm() <= noise:  # the rank is `sound`
            null = Subspace.exact(np.zeros(count), found.vectors[:, sound:], 2 * noise)
            return head.joined(null)
        if self.stopping.from_single:
            rough = self._as_rounding_of_entries(rest, count)
            if rough is not None:
                return head.joined(rough)
        search = SubspaceSearch(rest, self.stopping, noise)
        return head.joined(search.resolved(search.by_squares(count)))

    def _as_rounding_of_entries(
        self, rest: DeflatedOperator, count: int
    ) -> Subspace | None:
        """Rough triplets, if `rest` is only the rounding of float32 entries.

        The values of such noise are close together, and would converge slowly.
        """
        single_noise = rest.noise * epsilon(np.float32) / EPSILON
        if rest.norm() > single_noise:
            return None
        stopping = replace(self.stopping, tol=_ROUGH_TOL)
        search = SubspaceSearch(rest, stopping, _NOISE_MARGIN * rest.noise)
        rough = search.by_squares(count)

        # The size of each value, if that noise were spread over all of them.
        level = single_noise / math.sqrt(min(rest.shape))
        if rough.values[0] + rough.errors[0] <= level:
            return replace(rough, rounding=np.full(count, level))
        return None
