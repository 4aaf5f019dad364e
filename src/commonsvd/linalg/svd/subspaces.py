"""The leading right singular vectors of an operator, by the cheapest route that resolves them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from commonsvd.engine.blas import single_blas
from commonsvd.kernels.arrays import Array, like, namespace, numpy_dtype, to_numpy
from commonsvd.linalg.products.dense import (
    EPSILON,
    adjoint,
    epsilon,
    length,
    rank_cutoff,
    safe_svd,
)
from commonsvd.linalg.products.operators import DenseOperator, Operator
from commonsvd.linalg.svd.lanczos import (
    Eigenpairs,
    matrix_eigenpairs,
    top_eigenpairs,
)
from commonsvd.linalg.svd.stopping import Stopping
from commonsvd.linalg.svd.thin import RESOLVED

_PROBES = 4  # random vectors on which the rounding of a deflated matrix is measured
_NOISE_MARGIN = 4  # over that measurement, which is of a few vectors only
_ROUGH_TOL = 0.3  # enough to see that no value stands out from noise


@dataclass
class Subspace:
    """Right singular vectors, as columns, with their singular values and what is known of the errors in those."""

    values: np.ndarray
    vectors: Array
    residuals: np.ndarray  # ‖Aᴴu − σv‖, apart from rounding
    margins: np.ndarray  # how far above each value one may have been overlooked
    rounding: np.ndarray
    following: float  # the next singular value, as far as it is known
    n_iter: int = 0
    converged: bool = True

    @property
    def errors(self) -> np.ndarray:
        return np.maximum(self.residuals, self.margins) + self.rounding

    def leading(self, count: int) -> "Subspace":
        if count == len(self.values):
            return self
        kept = {name: getattr(self, name)[..., :count] for name in _PER_VALUE}
        return replace(self, **kept, following=self.values[count])

    def joined(self, rest: "Subspace") -> "Subspace":
        """With smaller values, whose vectors are orthogonal to these but for rounding."""
        parts = {
            name: [getattr(self, name), getattr(rest, name)] for name in _PER_VALUE
        }
        both = {
            name: namespace(pair[0]).concat(pair, axis=-1)
            for name, pair in parts.items()
        }
        both["vectors"] = namespace(self.vectors).linalg.qr(both["vectors"])[0]
        return replace(
            rest,
            **both,
            n_iter=self.n_iter + rest.n_iter,
            converged=self.converged and rest.converged,
        )


_PER_VALUE = ("values", "vectors", "residuals", "margins", "rounding")


def count_for_share(values: np.ndarray, norm: float, share: float) -> int | None:
    """The fewest singular values whose squares make up `share` of norm², or None if these are too few."""
    if norm == 0:
        return 1
    reached = np.cumsum((values.astype(np.float64) / norm) ** 2) >= share * (
        1 - 8 * epsilon(values.dtype)
    )
    return int(np.argmax(reached)) + 1 if reached.any() else None


class SubspaceSearch:
    """The routes to one operator's right singular vectors. `noise` is the size of its own errors, if they are known."""

    def __init__(
        self, matrix: Operator, stopping: Stopping, noise: float = 0.0
    ) -> None:
        self.matrix, self.stopping, self.noise = matrix, stopping, noise
        # Long sums round more. In single precision they are short, or the last product finds them out.
        self.epsilon = max(
            epsilon(numpy_dtype(matrix.model)), EPSILON * math.sqrt(max(matrix.shape))
        )
        self.gram: Array = None

    def by_squares(self, rank: int | float) -> Subspace:
        """From AᴴA, which is quick but loses values far below the largest."""
        return self._leading(rank) if isinstance(rank, int) else self._for_share(rank)

    def resolved(self, found: Subspace) -> Subspace:
        """`found`, with the values that squaring has brought too near the rounding of the largest found again."""
        values, count = found.values, len(found.values)
        allowed = min(self.stopping.tol / 10, 1e-7)
        sound = (self._floor(values[0] ** 2) <= allowed * values**2) | (
            values[0] <= 10 * values
        )
        if (
            not sound.all()
            and not self.noise
            and (self._is_narrow(count) or self.matrix.shape[1] <= 6 * count + 100)
        ):
            found = replace(self._by_factor(count), n_iter=found.n_iter)
            sound = found.values >= RESOLVED * found.values[0]
        return found if sound.all() else self._by_deflation(found, int(sound.sum()))

    def _floor(self, largest_square: float) -> float:
        """The error of a product of AᴴA with a unit vector."""
        of_noise = self.noise and self.noise * self.matrix.norm() / math.sqrt(
            self.matrix.shape[1]
        )
        return self.epsilon * largest_square + of_noise

    def _for_share(self, share: float) -> Subspace:
        most, norm = min(self.matrix.shape), self.matrix.norm()
        count = min(most, 16)
        while True:
            count = (
                most if self._is_narrow(count) and most <= 200 + 12 * count else count
            )
            found = self._leading(count)
            if (enough := count_for_share(found.values, norm, share)) or count == most:
                return found.leading(enough or count)
            missing = share * norm**2 - float(np.sum(found.values**2))
            fewest = missing / max(
                float(found.values[-1]) ** 2, missing / most
            )  # later values are no larger
            count = min(most, 2 * (count + math.ceil(fewest)))

    def _is_narrow(self, count: int) -> bool:
        rows, side = self.matrix.shape
        return bool(self.matrix.gram_side) and side <= min(
            self.matrix.gram_side + 12 * count, 2 * rows
        )

    def _leading(self, count: int) -> Subspace:
        pairs = (
            self._from_gram(count)
            if self._is_narrow(count)
            else self._by_iteration(count)
        )
        values = np.sqrt(np.maximum(pairs.values, 0))
        divisors = np.maximum(values, 1e-150)
        rounding = self._floor(abs(pairs.values[0])) / divisors + self.noise
        margins = pairs.margins / (
            2 * divisors
        )  # a relative change in σ² is twice that in σ
        following = math.sqrt(max(pairs.following, 0))
        residuals = pairs.residuals / divisors
        return Subspace(
            values,
            pairs.vectors,
            residuals,
            margins,
            rounding,
            following,
            pairs.n_iter,
            pairs.converged,
        )

    def _from_gram(self, count: int) -> Eigenpairs:
        matrix = self.matrix
        if (
            self.gram is None
            and isinstance(matrix, DenseOperator)
            and matrix.stays_pooled(count)
        ):
            with single_blas():
                self.gram = matrix.pooled_gram()
                return matrix_eigenpairs(self.gram, count)
        self.gram = matrix.gram() if self.gram is None else self.gram
        return matrix_eigenpairs(self.gram, count)

    def _by_iteration(self, count: int) -> Eigenpairs:
        matrix, stopping = self.matrix, self.stopping
        return top_eigenpairs(
            matrix.normal,
            matrix.shape[1],
            count,
            model=matrix.model,
            tol=stopping.tol,
            max_iter=stopping.max_iter,
            random_state=stopping.generator(),
            block=matrix.block_for(count),
            warn=False,
            pooled=matrix.pooled,
            noise=self._floor(0.0),
        )

    def _by_factor(self, count: int) -> Subspace:
        """From a triangular factor, which squares nothing."""
        _, values, right = safe_svd(self.matrix.factor())
        values = to_numpy(values).astype(np.float64)
        vectors, exact = like(adjoint(right), self.matrix.model), np.zeros(len(values))
        rounding = exact + rank_cutoff(self.matrix.shape, np.float64) * values[0]
        return Subspace(values, vectors, exact, exact, rounding, 0.0).leading(count)

    def _by_deflation(self, found: Subspace, sound: int) -> Subspace:
        """The first `sound` vectors, and the leading ones of what the matrix does apart from those.

        Most of the rounding of a huge row or column is taken out with it, so what is left can be far below eps·σ₁.
        """
        head = found.leading(sound)
        rest = _Deflated(
            self.matrix, head.vectors / like(head.values, head.vectors), head.vectors
        )
        noise = _NOISE_MARGIN * rest.noise
        count = len(found.values) - sound
        if rest.norm() <= noise:
            null = np.zeros(count)
            return head.joined(
                Subspace(
                    null, found.vectors[:, sound:], null, null, null + 2 * noise, 0.0
                )
            )
        if self.stopping.from_single and (
            rounding := self._as_rounding_of_entries(rest, count)
        ):
            return head.joined(rounding)
        search = SubspaceSearch(rest, self.stopping, noise)
        return head.joined(search.resolved(search.by_squares(count)))

    def _as_rounding_of_entries(self, rest: "_Deflated", count: int) -> Subspace | None:
        """Rough triplets, if `rest` is only the rounding of float32 entries, whose close values converge slowly."""
        single_noise = rest.noise * epsilon(np.float32) / EPSILON
        if rest.norm() > single_noise:
            return None
        rough = SubspaceSearch(
            rest, replace(self.stopping, tol=_ROUGH_TOL), _NOISE_MARGIN * rest.noise
        ).by_squares(count)
        level = single_noise / math.sqrt(
            min(rest.shape)
        )  # of each value, if that noise were spread over all
        is_noise = rough.values[0] + rough.errors[0] <= level
        return replace(rough, rounding=np.full(count, level)) if is_noise else None


class _Deflated(Operator):
    """A matrix without some of its singular triplets. Its norm and its rounding are estimated from a few products."""

    def __init__(self, matrix: Operator, weights: Array, right: Array) -> None:
        self.matrix, self.shape, self.model = matrix, matrix.shape, matrix.model
        self.block, self.pooled, self.at_hand = (
            matrix.block,
            matrix.pooled,
            matrix.at_hand,
        )
        self.left, self.right = (
            namespace(right).linalg.qr(matrix.times(weights))[0],
            right,
        )
        self.size, forward = self._probed(self.times, self.shape[1])
        # Equal rows round alike, and that is taken out with the triplets. The way back still rounds.
        self.noise = max(forward, self._probed(self.adjoint_times, self.shape[0])[1])

    def _probed(
        self, product: Callable[[Array], Array], side: int
    ) -> tuple[float, float]:
        """The Frobenius norms of a product's matrix and of its rounding."""
        probes = like(
            np.random.default_rng(0).standard_normal((side, _PROBES))
            / math.sqrt(_PROBES),
            self.model,
        )
        image = product(probes)
        return length(image), length(
            product(probes / 3) * 3 - image
        )  # a third rounds differently

    def times(self, block: Array) -> Array:
        return _without(self.left, self.matrix.times(_without(self.right, block)))

    def adjoint_times(self, block: Array) -> Array:
        return _without(
            self.right, self.matrix.adjoint_times(_without(self.left, block))
        )

    def norm(self) -> float:
        return self.size


def _without(basis: Array, block: Array) -> Array:
    for _ in range(2):  # once leaves the rounding of what was taken out
        block = block - basis @ (adjoint(basis) @ block)
    return block
