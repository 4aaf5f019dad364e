"""The orthonormal basis of a block Krylov space, and the operator projected on it.

With M the operator and V the basis so far, every step keeps the Lanczos relation

    M V = V T + (next block) B

where T = VᴴMV is the projected matrix. The coupling B is zero except for the newest
block of V, so it gives the residual of every Ritz vector without a further product.
`lanczos.py` decides when to step, to restart and to stop.

Vectors are kept as rows, so that any leading part of the basis is contiguous. They lie
where the operator works. Small matrices are in double precision, on the host.
"""

import math
from collections.abc import Callable

import numpy as np

from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.memory import require_memory
from commonsvd.engine.panels import normal_product, pooled_product
from commonsvd.engine.thresholds import ORTHOGONALISATION_SAVING
from commonsvd.kernels.arrays import Array, like, namespace, numpy_dtype, to_numpy
from commonsvd.kernels.dense_factors import safe_svd
from commonsvd.linalg.products.dense import (
    adjoint,
    epsilon,
    largest,
    scaled,
    unit_scale,
)

# Beyond this, the basis restarts sooner rather than grow.
_BASIS_BYTES = 512 << 20

# A basis with fewer values is orthogonalised faster on one thread.
_POOLED_BASIS_VALUES = 50_000

# A direction no longer than this many roundings of the operator's norm is mostly
# rounding itself. Scaled to length one, it would not be orthogonal to the basis.
_EXHAUSTED_ROUNDINGS = 1e3

# Orthonormalising a block through its Gram matrix multiplies rounding by that matrix's
# condition number. Two digits may be lost. Beyond that it is done a second time, and
# beyond four digits the block is first made orthogonal to the basis again.
_SECOND_PASS_RATIO = 0.01
_REORTHOGONALISE_RATIO = 1e-4


class KrylovBasis:
    """A growing orthonormal basis, with full reorthogonalisation and thick restarts.

    Attributes
    ----------
    rows : array or tensor of shape (capacity + block, size)
        The basis. The operator has been applied to the first `filled` rows, and the
        next block follows them.
    projected : ndarray of shape (capacity, capacity)
        The lower triangle of T, in its first `filled` rows.
    scale : float
        The power of two by which products are multiplied to keep their squares in
        range, so that T is the projection of `scale` × M. The first product sets it.
    cycle_start : int
        The row of the first block since the last restart.
    """

    def __init__(
        self,
        apply: Callable[[Array], Array],
        size: int,
        count: int,
        block: int,
        model: Array,
        generator: "np.random.Generator",
        pooled: bool,
    ) -> None:
        self.apply = apply
        self.size = size
        self.count = count
        self.block = block
        self.generator = generator
        self.pooled = pooled and size * (count + block) > _POOLED_BASIS_VALUES
        saving = size * count**2 * ORTHOGONALISATION_SAVING
        self.compiled = self.pooled and worth_compiling(saving)

        dtype = numpy_dtype(model)
        self.epsilon = epsilon(dtype)
        self.capacity = _capacity(size, count, block, dtype.itemsize)
        # A restart forms its Ritz vectors beside the basis, and a step a few blocks.
        vectors_held = self.capacity + 2 * count + 4 * block
        require_memory(
            vectors_held * size * dtype.itemsize,
            f"Iterating on {count} vectors of length {size}",
            "ask for fewer",
        )
        self.rows = namespace(model).empty(
            (self.capacity + block, size), dtype=model.dtype, device=model.device
        )
        wide_dtype = np.result_type(dtype, np.float64)
        self.projected = np.zeros((self.capacity, self.capacity), wide_dtype)

        self.filled = 0
        self.cycle_start = 0
        self.scale = 0.0
        # The largest entry of T so far, which stands in for the operator's norm.
        self.norm = 0.0
        # The first row with which the next product overlaps by more than rounding.
        self.first_coupled = 0

    @property
    def is_full(self) -> bool:
        """Whether another step needs a restart first."""
        return self.filled + self.block > self.capacity

    def begin(self, start: Array | None) -> None:
        """Set the first block from the columns of `start`, or at random."""
        if start is None:
            self._append(self._random_rows(self.block))
        else:
            self._append(like(start.mT, self.rows))

    def step(self) -> np.ndarray:
        """Apply the operator to the newest block, and add the block that results.

        Returns the coupling B: in each row, one product's coordinates in that block.
        """
        begin = self.filled
        end = begin + self.block
        product = self.apply(self.rows[begin:end].mT)
        product = like(product, self.rows).mT
        if not self.scale:
            self.scale = unit_scale(largest(product))
        product = scaled(product, self.scale)

        # The three-term recurrence takes out all that exact arithmetic would leave.
        # A second pass, against the whole basis, takes out what rounding has left.
        product, recurrence = self._orthogonalised(product, self.first_coupled, end)
        product, overlaps = self._orthogonalised(product, 0, end)
        overlaps[:, self.first_coupled :] += recurrence

        self.projected[begin:end, :end] = overlaps.conj()
        self.norm = max(self.norm, float(np.abs(overlaps).max()))
        self.filled = end
        self.first_coupled = begin
        return self._append(product)

    def restart(self, values: np.ndarray, vectors: np.ndarray) -> None:
        """Shrink the basis to its leading Ritz vectors, given the eigenpairs of T."""
        # A third of the unwanted vectors stay too. They widen the gap on which
        # convergence depends, and leave most of the room for new steps.
        kept = self.count + (self.filled - self.count) // 3
        self.rows[:kept] = self.combine(vectors[:, :kept])
        next_block = self.rows[self.filled : self.filled + self.block]
        self.rows[kept : kept + self.block] = next_block
        self.projected[:kept, :kept] = np.diag(values[:kept])
        self.filled = kept
        self.cycle_start = kept
        self.first_coupled = 0  # the next block is coupled to every Ritz vector

    def combine(self, coefficients: np.ndarray) -> Array:
        """The vectors, as rows, whose coordinates are the columns of `coefficients`."""
        weights = like(coefficients.T.copy(), self.rows)
        if self.pooled:
            return pooled_product(weights, self.rows[: self.filled])
        return weights @ self.rows[: self.filled]

    def _orthogonalised(
        self, rows: Array, begin: int, end: int
    ) -> tuple[Array, np.ndarray]:
        """`rows` less their part in a run of the basis, and that part's coordinates."""
        known = self.rows[begin:end]
        if self.pooled and end > begin:
            image, part = normal_product(known, rows.conj().T, self.compiled)
            remainder = (rows.T - part.conj()).T
            return remainder, self._on_host(adjoint(image))
        overlaps = (rows.conj() @ known.mT).conj()
        return rows - overlaps @ known, self._on_host(overlaps)

    def _append(self, rows: Array) -> np.ndarray:
        """Add an orthonormal block that spans `rows`. Returns their coordinates."""
        squares, axes = np.linalg.eigh(self._on_host(rows @ adjoint(rows)))
        # The Gram matrix serves if it keeps half the digits of every direction.
        ill_conditioned = math.sqrt(self.epsilon) * squares[-1]
        exhausted = (_EXHAUSTED_ROUNDINGS * self.epsilon * self.norm) ** 2
        if squares[0] > max(ill_conditioned, exhausted):
            block, coordinates = self._block_from_gram(rows, squares, axes)
        else:
            block = self._block_after_breakdown(rows)
            coordinates = to_numpy(rows @ adjoint(block))
        self.rows[self.filled : self.filled + self.block] = block
        return coordinates

    def _block_from_gram(
        self, rows: Array, squares: np.ndarray, axes: np.ndarray
    ) -> tuple[Array, np.ndarray]:
        """The block and the coordinates, from the Gram matrix's rising eigenpairs."""
        lengths = np.sqrt(squares)
        block = like(adjoint(axes / lengths), rows) @ rows
        if squares[0] >= _SECOND_PASS_RATIO * squares[-1]:
            return block, axes * lengths

        if self.filled and squares[0] < _REORTHOGONALISE_RATIO * squares[-1]:
            block, _ = self._orthogonalised(block, 0, self.filled)
        lower = np.linalg.cholesky(to_numpy(block @ adjoint(block)))
        block = like(np.linalg.inv(lower), block) @ block
        return block, to_numpy(rows @ adjoint(block))

    def _block_after_breakdown(self, rows: Array) -> Array:
        """A whole block from dependent `rows`, with random vectors for those lost."""
        _, lengths, block = safe_svd(rows)
        # Below one rounding, so that no direction with any digit left is disturbed.
        cutoff = self.epsilon * max(self.norm, float(lengths[0])) / 8
        rank = int((to_numpy(lengths) > cutoff).sum())

        # What is left of the lost directions stays in, since an eigenvalue among many
        # close ones first shows at that level. The random part has half their length.
        block[rank:] += self._random_rows(self.block - rank) / math.sqrt(4 * self.size)
        for _ in range(2):  # the second pass takes out the rounding of the first
            block, _ = self._orthogonalised(block, 0, self.filled)
            columns, _ = namespace(rows).linalg.qr(block.mT)
            block = columns.mT
        return block

    def _random_rows(self, count: int) -> Array:
        # Drawn in single precision, so that a seed gives every dtype the same vectors.
        values = self.generator.standard_normal((count, self.size), np.float32)
        return like(values, self.rows)

    def _on_host(self, small: Array) -> np.ndarray:
        return to_numpy(small).astype(self.projected.dtype)


def _capacity(size: int, count: int, block: int, itemsize: int) -> int:
    """How many vectors the basis holds before it restarts."""
    # Room for ten to twenty steps beyond four times the vectors wanted. Short vectors
    # get the fewest: there, the projected eigenproblem of a long basis costs more than
    # the steps that it saves.
    spare = max(10 * block, 160, size // 20)
    spare = min(spare, 20 * block)
    preferred = 4 * count + spare

    within_memory = _BASIS_BYTES // (size * itemsize)
    within_space = size - 2 * block  # new blocks need directions to go in
    least = 2 * count + 4 * block  # what a restart keeps, and a few steps more
    return max(min(preferred, within_memory, within_space), least)
