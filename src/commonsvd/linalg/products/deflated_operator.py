"""An operator with some of its singular triplets projected out."""

import math
from collections.abc import Callable

import numpy as np

from commonsvd.kernels.arrays import Array, like, namespace
from commonsvd.linalg.products.dense import adjoint, length
from commonsvd.linalg.products.operators import Operator

# Random vectors on which the norm and the rounding are measured. Only their order of
# magnitude is needed.
_PROBES = 4


class DeflatedOperator(Operator):
    """A matrix without the triplets of these singular values and right vectors.

    Its norm, and in `noise` that of its rounding, are estimated from a few products.
    """

    def __init__(self, matrix: Operator, values: np.ndarray, right: Array) -> None:
        self.matrix = matrix
        self.shape = matrix.shape
        self.model = matrix.model
        self.block = matrix.block
        self.pooled = matrix.pooled
        self.at_hand = matrix.at_hand

        self.right = right
        left = matrix.times(right / like(values, right))
        self.left, _ = namespace(right).linalg.qr(left)

        self.size, forward_noise = self._probed(self.times, self.shape[1])
        # Equal rows round alike, and that is taken out with the triplets. The way back
        # still rounds.
        _, backward_noise = self._probed(self.adjoint_times, self.shape[0])
        self.noise = max(forward_noise, backward_noise)

    def _probed(
        self, product: Callable[[Array], Array], side: int
    ) -> tuple[float, float]:
        """The Frobenius norms of a product's matrix and of its rounding."""
        gaussian = np.random.default_rng(0).standard_normal((side, _PROBES))
        probes = like(gaussian / math.sqrt(_PROBES), self.model)
        image = product(probes)
        again = product(probes / 3) * 3  # the same, but a third rounds differently
        return length(image), length(again - image)

    def times(self, block: Array) -> Array:
        product = self.matrix.times(_projected_out(self.right, block))
        return _projected_out(self.left, product)

    def adjoint_times(self, block: Array) -> Array:
        product = self.matrix.adjoint_times(_projected_out(self.left, block))
        return _projected_out(self.right, product)

    def norm(self) -> float:
        return self.size


def _projected_out(basis: Array, block: Array) -> Array:
    for _ in range(2):  # once leaves the rounding of what was taken out
        block = block - basis @ (adjoint(basis) @ block)
    return block
