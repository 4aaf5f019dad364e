"""A set, a loss and a geometry, joined into what the quasi-Newton solver walks."""

import math
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from commonsvd.basis.refine.driver import Run, Steps, best_run
from commonsvd.basis.refine.search import Search
from commonsvd.basis.refine.solvers.quasi_newton import Axes, lbfgs
from commonsvd.basis.refine.unmixing.geometry import Invertible, Unitary
from commonsvd.basis.refine.unmixing.losses import Derivatives, Loss, Sums
from commonsvd.basis.refine.unmixing.working_set import ChunkSums
from commonsvd.engine.checks import check_seed

# The line search lets no step rise beyond rounding, so a later point is to be trusted.
# As a share of the loss, this allows it.
_LEVEL = 1e-6

# Gains are measured against the loss plus this many times its rounding, so that a set
# that can be made exactly diagonal comes to an end.
_LEAST_SIZE = 1e6

_VALUE_ROUNDING = 8  # times its noise: a smaller loss counts as zero
_PATIENCE = 20  # passes in a row that gain nothing, after which only rounding is left


class Summable(Protocol):
    """A set of matrices, as a `WorkingSet` offers it."""

    side: int
    dtype: np.dtype

    def summed(self, function: ChunkSums) -> Sums: ...

    def common_vectors(self) -> np.ndarray: ...


class Evaluation(NamedTuple):
    point: np.ndarray
    value: float
    exact: float
    gradient: np.ndarray
    derivatives: Derivatives


class FilterSurface:
    """The loss as a function of the filters."""

    most_steps_unmeasured = 1  # the curvatures come with the gradient

    def __init__(self, matrices: Summable, loss: Loss, orthogonal: bool) -> None:
        self.matrices = matrices
        self.loss = loss
        kind = Unitary if orthogonal else Invertible
        self.geometry = kind(matrices.side, np.result_type(matrices.dtype, np.float64))
        self.eps = float(np.finfo(matrices.dtype).eps)

    def evaluate(self, point: np.ndarray, curvature: bool = True) -> Evaluation:
        filters = self.loss.scaled(point)
        sums = self.matrices.summed(partial(self.loss.sums, filters))
        found = self.loss.derivatives(filters, sums)
        gradient = self.geometry.flat(found.gradient)
        is_rounding = abs(found.value) <= _VALUE_ROUNDING * self.eps * found.rounding
        exact = 0.0 if is_rounding else found.value
        return Evaluation(filters, found.value, exact, gradient, found)

    def move(self, point: np.ndarray, step: np.ndarray) -> np.ndarray:
        return self.geometry.move(point, step)

    def size_of(self, at: Evaluation) -> float:
        return abs(at.value) + _LEAST_SIZE * self.noise(at)

    def noise(self, at: Evaluation) -> float:
        return self.eps * at.derivatives.rounding

    def curvatures(self, at: Evaluation) -> tuple[np.ndarray, Axes]:
        return self.geometry.curvatures(at.derivatives.own, at.derivatives.coupling)

    def search(
        self, search: Search, tol: float, start: np.ndarray | None = None
    ) -> Run:
        """From `start` alone; or from the common SVD and random rotations of it."""
        starts = [self.matrices.common_vectors() if start is None else start]
        if start is None and isinstance(search.n_starts, int | np.integer):
            shape = search.n_starts - 1, *starts[0].shape
            turns = np.linalg.qr(check_seed(search.random_state).normal(size=shape)).Q
            starts += list(turns @ starts[0])
        return best_run(map(self._steps, starts), tol, search.max_iter, _LEVEL)

    def _steps(self, start: np.ndarray) -> Steps:
        """These losses are smooth, so where no step goes down, the minimum is found."""
        least = math.inf
        idle = 0
        for step in lbfgs(self, start):
            yield step
            idle = 0 if step.value < least else idle + 1
            least = min(least, step.value)
            if idle == _PATIENCE:
                break
        yield step._replace(gain=0.0)
