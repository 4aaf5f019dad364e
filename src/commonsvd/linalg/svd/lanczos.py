"""The largest eigenpairs of a Hermitian operator, by block Lanczos.

The method, from the outside in:

1. `top_eigenpairs` runs the iteration, and repeats it with a wider block if a repeated
   eigenvalue may have more copies than the block could see.
2. `_iterate` extends a Krylov basis a block at a time (`krylov.py`). Now and then it
   solves the projected eigenproblem for the Ritz pairs, and when the basis is full it
   restarts from the best of them (a thick restart).
3. `_RitzPairs` holds the test for stopping: every residual is small, and no larger
   eigenvalue can have been overlooked (`overlooked.py`).
4. `_TestSchedule` spaces those tests, since one can cost more than a step.
"""

import math
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from commonsvd.engine.blas import single_blas
from commonsvd.engine.memory import require_memory
from commonsvd.engine.panels import can_pool
from commonsvd.engine.progress import progress
from commonsvd.engine.thresholds import DIRECT_EIGH_SIDE, SIDE_PER_VECTOR
from commonsvd.errors import ConvergenceWarning
from commonsvd.kernels.arrays import Array, like, namespace, numpy_dtype
from commonsvd.linalg.products.dense import descending_eigh, epsilon, identity_blocks
from commonsvd.linalg.svd.eigenpairs import Eigenpairs, direct_eigenpairs
from commonsvd.linalg.svd.krylov import KrylovBasis
from commonsvd.linalg.svd.overlooked import Cycle, excluded, narrowed
from commonsvd.linalg.svd.stopping import MAX_ITER
from commonsvd.types import RandomState

# Values closer than this many of the operator's own errors cannot be told apart.
_BLUR = 8

# Eigenvalues within this many tolerances of each other converge as one cluster. The
# cap keeps a loose tolerance from making a cluster of any slowly falling spectrum.
_CLUSTER_TOLERANCES = 30
_WIDEST_CLUSTER = 1e-3

# The residual asked of a matrix at hand. The error of a value is near its square, so
# the result can stand in for LAPACK's.
_MATRIX_TOL = 1e-11
_MATRIX_BLOCK = 8

# Keeps a ratio finite where the operator is zero, and no residual at all is allowed.
_TINY = 1e-300


def top_eigenpairs(
    apply: Callable[[Array], Array],
    size: int,
    count: int,
    *,
    model: Array = None,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    random_state: RandomState = 0,
    block: int = 16,
    start: Array = None,
    warn: bool = True,
    pooled: bool = False,
    noise: float = 0.0,
) -> Eigenpairs:
    """The `count` algebraically largest eigenpairs, repeated ones included.

    Parameters
    ----------
    apply : callable
        Multiplies a block of shape (size, b) by the operator.
    size : int
        The operator's side.
    count : int
        How many pairs.
    model : array or tensor, optional
        The blocks take its dtype and device. By default they are float64 NumPy arrays.
    tol : float
        Each residual is brought below `tol` times its eigenvalue, or to the rounding
        of the largest. From a random start, the iteration also goes on until no value
        can have been overlooked twice that far above.
    max_iter : int
        The most calls of `apply`.
    random_state : int, Generator or None
        Seed of the first block.
    block : int
        Vectors in each call. More cost more arithmetic and fewer calls.
    start : array or tensor of shape (size, b), optional
        Columns near the wanted vectors, to begin from in place of a random block.
    warn : bool
        Whether to warn if `max_iter` is reached.
    pooled : bool
        Whether `apply` runs on the engine's threads. The iteration then uses them too,
        in place of BLAS's.
    noise : float
        The size of the operator's own errors, if they exceed rounding. No smaller
        residual is sought.

    Returns
    -------
    Eigenpairs
    """
    if model is None:
        model = np.empty(0)
    if start is not None:
        block = start.shape[1]
    pooled = pooled and can_pool(model)
    generator = np.random.default_rng(random_state)
    steps = 0

    while _has_room_to_iterate(size, count, block):
        with single_blas() if pooled else nullcontext():
            basis = KrylovBasis(apply, size, count, block, model, generator, pooled)
            pairs = _iterate(basis, start, tol, max_iter - steps, noise)
            del basis  # a wider one must not be allocated beside it
        steps += pairs.n_iter
        pairs.n_iter = steps

        if pairs.converged and _may_hide_copies(pairs, block, start is None, tol):
            pairs.converged = False
            if steps < max_iter:
                block = min(2 * count, 4 * block)
                start = None
                continue
        if warn and not pairs.converged:
            warn_unconverged(steps, tol)
        return pairs

    return _from_whole_matrix(apply, size, count, model)


def matrix_eigenpairs(matrix: Array, count: int) -> Eigenpairs:
    """The largest pairs of a Hermitian matrix at hand, to nearly full precision."""
    size = len(matrix)
    if is_solved_whole(size, count):
        return direct_eigenpairs(matrix, count)

    def apply(block: Array) -> Array:
        return (block.mT @ matrix.mT).mT  # the basis keeps its vectors as rows

    pairs = top_eigenpairs(
        apply,
        size,
        count,
        model=matrix,
        tol=_MATRIX_TOL,
        max_iter=size // _MATRIX_BLOCK,  # as much work as one product of two matrices
        block=_MATRIX_BLOCK,
        warn=False,
    )
    if pairs.converged:
        return pairs
    return direct_eigenpairs(matrix, count)


def is_solved_whole(size: int, count: int) -> bool:
    """Whether LAPACK finds all pairs of a matrix sooner than Lanczos finds `count`."""
    return size <= DIRECT_EIGH_SIDE + SIDE_PER_VECTOR * count


def warn_unconverged(steps: int, tol: float) -> None:
    message = (
        f"the iteration did not reach tol={tol:g} in {steps} steps: "
        "raise max_iter or tol"
    )
    warnings.warn(message, ConvergenceWarning, stacklevel=4)


def _iterate(
    basis: KrylovBasis, start: Array, tol: float, max_iter: int, noise: float
) -> Eigenpairs:
    """Step and restart until the Ritz pairs pass, or for `max_iter` steps."""
    basis.begin(start)
    schedule = _TestSchedule(basis)
    finished_cycles: list[Cycle] = []
    lowest = math.inf
    steps = 0

    with progress("Iterating", None) as advance:
        while True:
            coupling = basis.step()
            steps += 1
            advance(1)

            if basis.filled < basis.count:
                continue  # there are fewer Ritz pairs than are wanted
            out_of_steps = steps >= max_iter
            if not (schedule.is_due() or basis.is_full or out_of_steps):
                continue

            ritz = _RitzPairs(
                basis, coupling, finished_cycles, tol, noise, random_start=start is None
            )
            lowest = min(lowest, ritz.values[-1])
            if ritz.converged or out_of_steps:
                pairs = replace(ritz.eigenpairs(), lowest=lowest, n_iter=steps)
                return pairs.divided(basis.scale)

            if basis.is_full:
                basis.restart(ritz.values, ritz.vectors)
                finished_cycles = ritz.cycles
            schedule.plan_next(ritz, steps)


class _RitzPairs:
    """The eigenpairs of the projected matrix, and whether the wanted ones will do.

    All sizes are those of the scaled operator, as in the basis.
    """

    def __init__(
        self,
        basis: KrylovBasis,
        coupling: np.ndarray,
        finished_cycles: list[Cycle],
        tol: float,
        noise: float,
        random_start: bool,
    ) -> None:
        self.basis = basis
        projected = basis.projected[: basis.filled, : basis.filled]
        self.values, self.vectors = descending_eigh(projected)
        self.wanted = self.values[: basis.count]

        # By the Lanczos relation, a Ritz vector's residual lies in the next block, and
        # depends only on the vector's coordinates in the newest one.
        exits = coupling.T @ self.vectors[-basis.block :]
        self.residuals = np.linalg.norm(exits[:, : basis.count], axis=0)

        # No residual can be brought below the errors of the products themselves.
        rounding = basis.epsilon * np.abs(self.values).max()
        floor = max(rounding, noise * basis.scale)
        self.allowed = np.maximum(tol * np.abs(self.wanted), floor)
        self.unconverged = int((self.residuals > self.allowed).sum())

        # Small residuals do not show that these are the largest values. The argument
        # that does needs a random start: a caller's own start is taken on trust.
        first_block = self.vectors[basis.cycle_start : basis.cycle_start + basis.block]
        this_cycle = Cycle(self.values, first_block.T.copy(), exits)
        self.cycles = [*finished_cycles, this_cycle]
        self.least_margin = _BLUR * floor
        if random_start:
            self.margins = np.maximum(2 * self.allowed, self.least_margin)
        else:
            self.margins = np.zeros(basis.count)

        self.converged = False
        if not self.unconverged:
            self.converged = excluded(self.cycles, self.margins, basis.size)

    def log_excess(self) -> float:
        """The logarithm of the factor by which the worst residual is too large."""
        ratios = self.residuals / np.maximum(self.allowed, _TINY)
        return math.log(float(ratios.max()))

    def eigenpairs(self) -> Eigenpairs:
        """The wanted pairs, with vectors of full length."""
        basis = self.basis
        if self.converged:
            margins = narrowed(self.cycles, self.margins, self.least_margin, basis.size)
        else:
            margins = np.abs(self.wanted)  # nothing has been ruled out
        following = self.values[min(basis.count, len(self.values) - 1)]
        vectors = basis.combine(self.vectors[:, : basis.count])
        return Eigenpairs(
            self.wanted,
            vectors.mT,
            self.residuals,
            converged=self.converged,
            margins=margins,
            following=following,
            by_lanczos=True,
        )


class _TestSchedule:
    """When to solve the projected eigenproblem next.

    With m vectors of length n, that costs about m³, and a new vector about mn. So long
    vectors are tested after every step, and short ones only when it may succeed.
    """

    def __init__(self, basis: KrylovBasis) -> None:
        self.basis = basis
        self.due: float = basis.count  # the length of the basis at the next test
        self.last_step = 0
        self.last_excess = 0.0

    def is_due(self) -> bool:
        return self.basis.filled >= self.due

    def plan_next(self, ritz: _RitzPairs, step: int) -> None:
        """Set the next test, after one that has failed."""
        if not ritz.unconverged:
            # Only overlooked values remain to be ruled out, which any step may do.
            self.due = self.basis.filled
            return

        # Extrapolate the fall of the residuals since the last test.
        excess = ritz.log_excess()
        steps_left = math.inf
        if excess < self.last_excess:
            steps_left = excess * (step - self.last_step) / (self.last_excess - excess)
        self.last_step = step
        self.last_excess = excess
        self.due = self.basis.filled + self._wait(ritz.unconverged, steps_left)

    def _wait(self, unconverged: int, steps_left: float) -> float:
        """How many vectors to add before the next test."""
        filled = self.basis.filled
        # In new vectors: m³ / mn, with a factor for the eigensolver's slower work.
        test_cost = 8 * filled**2 // self.basis.size
        if not test_cost:
            return 0

        # Wait for half that cost, and for one vector for each pair still open. But
        # overshoot the end by at most a sixth of the basis.
        economical = max(test_cost // 2, unconverged)
        economical = min(economical, filled // 6)

        # Convergence quickens, so only half of the predicted steps are sure to be
        # needed. A prediction is trusted for no more than half the basis's length.
        surely_needed = min(steps_left * self.basis.block / 2, filled / 2)
        return max(economical, surely_needed)


def _may_hide_copies(
    pairs: Eigenpairs, block: int, random_start: bool, tol: float
) -> bool:
    """Whether a cluster of equal values is so long that more of them may exist.

    A block sees no more copies of a value than it has vectors. A random one may see
    fewer, if it has spent some of its vectors on close neighbours.
    """
    length = 3 * block // 4 if random_start else block
    values = pairs.values
    if len(values) <= length:
        return False

    # Look at every window of `length` values that has another value after it.
    first = values[:-length]
    last = values[length - 1 : -1]
    residuals = sliding_window_view(pairs.residuals[:-1], length).max(axis=1)
    rounding = _BLUR * epsilon(numpy_dtype(pairs.vectors)) * np.abs(values).max()
    width = min(_CLUSTER_TOLERANCES * tol, _WIDEST_CLUSTER)
    is_cluster = first - last <= residuals + width * np.abs(first) + rounding

    # A further copy matters only if it would displace a smaller value.
    would_displace = last - values[-1] > 2 * tol * np.abs(last) + rounding
    return bool((is_cluster & would_displace).any())


def _has_room_to_iterate(size: int, count: int, block: int) -> bool:
    """Whether the space exceeds the least basis and two blocks, and is not tiny."""
    return size > 2 * count + max(6 * block, 64)


def _from_whole_matrix(
    apply: Callable[[Array], Array], size: int, count: int, model: Array
) -> Eigenpairs:
    """Form the operator's matrix from its products with the identity, and solve it."""
    # The matrix, its eigenvectors and LAPACK's workspace: four of float64.
    require_memory(
        32 * size**2, f"{count} eigenvectors of length {size}", "ask for fewer"
    )
    columns = [like(apply(block), model) for block in identity_blocks(size, model)]
    matrix = namespace(model).concat(columns, axis=1)
    return replace(direct_eigenpairs(matrix, count), n_iter=len(columns))
