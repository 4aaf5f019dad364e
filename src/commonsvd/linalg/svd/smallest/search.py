"""The smallest singular triplets of an operator, checked by products with all of it.

1. The iteration runs on AᴴA until the residuals are small, or down to its rounding.
2. The triplets are taken from A times the vectors, and both residuals are measured.
3. If they fail, squaring has spoilt them. The iteration goes on without it, and the
   left vectors, of which Av/σ then has too few digits, are corrected apart.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np

from commonsvd.engine.blas import single_blas
from commonsvd.engine.memory import require_memory
from commonsvd.engine.progress import progress
from commonsvd.linalg.products.dense import (
    EPSILON,
    adjoint,
    column_lengths,
    rank_cutoff,
)
from commonsvd.linalg.products.operators import Operator
from commonsvd.linalg.svd.smallest.lobpcg import Lobpcg
from commonsvd.linalg.svd.smallest.preconditioner import Preconditioner
from commonsvd.linalg.svd.stopping import Stopping
from commonsvd.linalg.svd.thin import restricted_svd
from commonsvd.linalg.svd.truncated import Triplets, truncated_svd

_LEAST_SPARE = 3  # vectors beyond those wanted, which widen the gap that they see
_POWER_STEPS = 4  # they find σ₁ to within a small factor, which is enough for a floor
_NORM_SLACK = 10  # far more than that factor
_LEAST_STEPS = 3  # in a flat spectrum, a random block has small residuals at once
_ROUND = 20  # steps between two looks at the preconditioner
_SQUARED_ROUNDINGS = 64  # of σ₁², which the updated products gather
_FIRST_CAREFUL_STEPS = 2
_CORRECTIONS = 3  # of the left vectors. One that is not needed costs one product
_STALLED_STEPS = 64  # so many that have not halved the residuals will not end them
_HELD_BLOCKS = 20  # the basis, its products, the next of both, and a step's own


def block_for(count: int) -> int:
    return count + max(_LEAST_SPARE, count // 4)


class SmallestSearch:
    """For an operator in double precision, with no more columns than rows.

    `rounding` is the share of σ₁ below which no residual is sought.
    """

    def __init__(self, matrix: Operator, stopping: Stopping, rounding: float) -> None:
        self.matrix = matrix
        self.stopping = stopping
        self.generator = stopping.generator()
        with self._threads():
            self.norm = self._norm()
        self.floor = rounding * self.norm
        noise = rounding / rank_cutoff(matrix.shape, np.float64) * EPSILON
        self.squared_floor = _SQUARED_ROUNDINGS * noise * self.norm**2
        self.precondition = Preconditioner(matrix, self.generator)
        self.precondition.start()
        self.steps = 0

    def triplets(self, count: int) -> Triplets:
        """Largest first. `converged` says whether their measured residuals pass."""
        rows, columns = self.matrix.shape
        block = block_for(count)
        require_memory(
            (_HELD_BLOCKS * columns + 9 * rows) * block * self.matrix.model.itemsize,
            f"Iterating on {count} vectors of length {columns}",
            "ask for fewer",
        )
        self.steps = 0
        start = self.generator.standard_normal((block, columns))
        with self._threads(), progress("Iterating", None) as self.advance:
            iteration = Lobpcg(self.matrix, start, self.precondition)
            self._iterate_on_squares(iteration, count)
            found = self._measured(*self._restricted(iteration, count))
            if not found.converged and self._has_steps:
                found = self._iterate_with_care(iteration, count)
        return replace(found, n_iter=self.steps)

    def are_below(self, values: np.ndarray, share: float) -> np.ndarray:
        """Which values are within a share of σ₁, which is found if it is to decide."""
        limit = share * self.norm
        if ((values > limit) & (values < _NORM_SLACK * limit)).any():
            limit = (
                share
                * truncated_svd(self.matrix, 1, Stopping()).S[0]
                * self.matrix.scale
            )
        return values <= limit

    def _threads(self) -> AbstractContextManager[object]:
        return single_blas() if self.matrix.pooled else nullcontext()

    def _norm(self) -> float:
        """σ₁, from below."""
        vector = self.generator.standard_normal((self.matrix.shape[1], 2))
        vector = vector.astype(self.matrix.model.dtype)
        for _ in range(_POWER_STEPS):
            vector = self.matrix.normal(vector / (np.linalg.norm(vector) or 1))
        return math.sqrt(np.linalg.norm(vector))

    @property
    def _has_steps(self) -> bool:
        return self.steps < self.stopping.max_iter

    def _step(self, iteration: Lobpcg) -> None:
        iteration.step()
        self.steps += 1
        self.advance(1)
        if self.steps % _ROUND == 0:
            error = float(np.linalg.norm(iteration.residuals[0]))
            least = iteration.vectors[0], iteration.values[0]
            self.precondition.improve(self.steps, *least, error)

    def _iterate_on_squares(self, iteration: Lobpcg, count: int) -> None:
        while self._has_steps:
            before = iteration.values[:count]
            self._step(iteration)
            values = iteration.values[:count]
            # Half of the tolerance, so that the measured residuals pass too.
            allowed = np.maximum(self.stopping.tol / 2 * values, self.squared_floor)
            errors = np.maximum(
                column_lengths(iteration.residuals[:count].T), before - values
            )
            if self.steps >= _LEAST_STEPS and (errors <= allowed).all():
                return

    def _iterate_with_care(self, iteration: Lobpcg, count: int) -> Triplets:
        """In ever longer rounds, until the triplets pass or stop improving."""
        iteration.squared = False
        length = _FIRST_CAREFUL_STEPS
        excess_before = math.inf
        while True:
            for _ in range(min(length, self.stopping.max_iter - self.steps)):
                self._step(iteration)
            left, values, right = self._restricted(iteration, count)
            found = self._measured(self._corrected(left, values, right), values, right)
            if found.converged or not self._has_steps:
                return found
            excess = float(np.max(found.errors / self._allowed(values)))
            if length >= _STALLED_STEPS and excess > excess_before / 2:
                return found
            excess_before = excess
            length *= 2

    def _restricted(
        self, iteration: Lobpcg, count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        left, values, right = restricted_svd(self.matrix, iteration.vectors.T)
        return left[:, -count:], values[-count:], right[-count:]

    def _allowed(self, values: np.ndarray) -> np.ndarray:
        # A value that counts as zero may be replaced by its opposite.
        return np.maximum(self.stopping.tol * values, 2 * self.floor)

    def _measured(
        self, left: np.ndarray, values: np.ndarray, right: np.ndarray
    ) -> Triplets:
        columns = adjoint(right)
        forward = column_lengths(self.matrix.times(columns) - left * values)
        backward = column_lengths(self.matrix.adjoint_times(left) - columns * values)
        errors = np.maximum(forward, backward)
        return Triplets(
            left=left,
            values=values,
            right=right,
            errors=errors,
            rounding=np.full(len(values), self.floor),
            following=0.0,
            route="lobpcg" if self.precondition.solve is None else "lobpcg, factorised",
            converged=bool((errors <= self._allowed(values)).all()),
        )

    def _corrected(
        self, left: np.ndarray, values: np.ndarray, right: np.ndarray
    ) -> np.ndarray:
        """The left vectors, less their parts along the images of all other vectors."""
        is_zero = values <= self.floor  # then Av has no direction of its own
        left = left.copy()
        left[:, is_zero] = self.generator.standard_normal((len(left), is_zero.sum()))
        # Making them orthogonal magnifies what is left, if they were far from it.
        for _ in range(_CORRECTIONS):
            basis, triangle = np.linalg.qr(self._purged(left, values, right))
            left = basis * np.sign(triangle.diagonal())
        return left

    def _purged(
        self, left: np.ndarray, values: np.ndarray, right: np.ndarray
    ) -> np.ndarray:
        """By conjugate gradients in place, with the products kept on the left."""
        matrix = self.matrix
        allowed = self._allowed(values) / 4
        direction = np.zeros_like(left)
        least = math.inf
        last_gain = 0

        def outside(block: np.ndarray) -> np.ndarray:
            return block - adjoint(right) @ (right @ block)

        for step in range(self.stopping.max_iter):
            left /= column_lengths(left)
            slopes = outside(matrix.adjoint_times(left))
            excess = column_lengths(slopes) / allowed
            if excess.max() < least / 2:
                least = excess.max()
                last_gain = step
            if excess.max() <= 1 or step - last_gain > _STALLED_STEPS:
                break
            steps = self.precondition(slopes.T, values**2).T
            image = matrix.times(outside(steps)) * (excess > 1)
            image -= direction * np.vecdot(direction.T, image.T)
            lengths = column_lengths(image)
            direction = image / np.where(lengths > 0, lengths, 1)
            left -= direction * np.vecdot(direction.T, left.T)
        return left
