"""The largest eigenpairs of a Hermitian operator, by block Lanczos with thick restarts."""

import math
import operator
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.engine.blas import single_blas
from commonsvd.engine.memory import require_memory
from commonsvd.engine.progress import progress
from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.thresholds import ORTHOGONALISATION_SAVING
from commonsvd.errors import ConvergenceWarning
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    namespace,
    numpy_dtype,
    to_numpy,
)
from commonsvd.linalg.products.dense import (
    adjoint,
    descending_eigh,
    epsilon,
    largest,
    safe_svd,
    scaled,
    unit_scale,
)
from commonsvd.linalg.products.panels import normal_product, pooled_product
from commonsvd.linalg.svd.overlooked import Cycle, excluded, narrowed

MAX_ITER = 2000
_BASIS_BYTES = 512 << 20  # beyond this the basis restarts sooner rather than grow
_LEAST_MARGIN = (
    8  # in units of the operator's own errors, which blur any finer distinction
)


@dataclass
class Eigenpairs:
    """`values` descend, `vectors` are columns, and `residuals` are the ‖Mv − λv‖ apart from rounding."""

    values: np.ndarray
    vectors: Array
    residuals: np.ndarray
    lowest: float = (
        0.0  # the smallest eigenvalue seen on the way; the true one is no larger
    )
    n_iter: int = 0
    converged: bool = True
    margins: np.ndarray | float = (
        0.0  # how far above each value one may have been overlooked
    )
    following: float = -math.inf  # the next value after these, as far as it is known

    @property
    def errors(self) -> np.ndarray:
        """Bounds on the errors of the values, apart from rounding."""
        return np.maximum(self.residuals, self.margins)

    def leading(self, count: int) -> "Eigenpairs":
        """The first `count` pairs."""
        return replace(
            self,
            values=self.values[:count],
            vectors=self.vectors[:, :count],
            residuals=self.residuals[:count],
            margins=np.broadcast_to(self.margins, self.values.shape)[:count],
            following=self.values[count]
            if count < len(self.values)
            else self.following,
        )


def top_eigenpairs(
    apply: Callable[[Array], Array],
    size: int,
    count: int,
    *,
    model: Array = None,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    random_state: Any = 0,
    block: int = 16,
    start: Array = None,
    warn: bool = True,
    pooled: bool = False,
    noise: float = 0.0,
) -> Eigenpairs:
    """The `count` algebraically largest eigenpairs, repeated ones included.

    Args:
        apply: Multiplies a (size, b) block by the operator.
        size: The operator's side.
        count: How many pairs.
        model: An array or tensor whose dtype and device the blocks take; float64 NumPy by default.
        tol: Each residual is brought below `tol` times its eigenvalue, or to the rounding of the largest. From a
            random start, the iteration also goes on until no value can have been overlooked twice that far above.
        max_iter: The most calls of `apply`.
        random_state: Seed of the first block.
        block: Vectors in each call. More cost more arithmetic and fewer calls.
        start: Columns near the wanted vectors, to begin from in place of a random block.
        warn: Whether to warn if `max_iter` is reached.
        pooled: Say so if `apply` runs on the engine's threads. The iteration then uses them too, in place of BLAS's.
        noise: The size of the operator's own errors, if they exceed rounding. No smaller residual is sought.
    """
    model = np.empty(0) if model is None else model
    pooled = pooled and not is_tensor(model)
    generator, used = np.random.default_rng(random_state), 0
    block = block if start is None else start.shape[1]
    while size > 2 * count + max(6 * block, 64):
        with single_blas() if pooled else nullcontext():
            pairs = _Lanczos(apply, size, count, block, model, generator, pooled).run(
                start, tol, max_iter - used, noise
            )
        pairs.n_iter = used = used + pairs.n_iter
        # A block sees no more copies of a value than it has vectors, so a full run of them may hide others.
        # So may a shorter run, if a random block has spent some of its vectors on close neighbours.
        run = 3 * block // 4 if start is None else block
        if pairs.converged and _has_run(pairs, run, tol, epsilon(numpy_dtype(model))):
            block, start, pairs.converged = min(2 * count, 4 * block), None, False
            if used < max_iter:
                continue
        if warn and not pairs.converged:
            warn_unconverged(used, tol)
        return pairs
    return _from_whole_matrix(apply, size, count, model)


def matrix_eigenpairs(matrix: Array, count: int) -> Eigenpairs:
    """The largest eigenpairs of a Hermitian matrix at hand, to nearly full precision."""
    size = len(matrix)
    if size > 200 + 12 * count:
        pairs = top_eigenpairs(
            lambda block: (block.mT @ matrix.mT).mT,
            size, count, model=matrix, tol=1e-11, max_iter=size // 8, block=8, warn=False,
        )  # fmt: skip
        if pairs.converged:
            return pairs
    return _all_pairs(matrix, count)


def _all_pairs(matrix: Array, count: int) -> Eigenpairs:
    values, vectors = descending_eigh(matrix)
    pairs = Eigenpairs(values, vectors, np.zeros(len(values)), values[-1]).leading(
        count
    )
    return replace(pairs, vectors=like(pairs.vectors, matrix))


def warn_unconverged(steps: int, tol: float) -> None:
    message = f"the iteration did not reach tol={tol:g} in {steps} steps: raise max_iter or tol"
    warnings.warn(message, ConvergenceWarning, stacklevel=4)


def _has_run(pairs: Eigenpairs, length: int, tol: float, rounding: float) -> bool:
    """Whether `length` values in a row cannot be told apart, with a smaller one after them."""
    if len(values := pairs.values) <= length:
        return False
    first, last = values[:-length], values[length - 1 : -1]
    floor = 8 * rounding * np.abs(values).max()
    doubt = np.lib.stride_tricks.sliding_window_view(pairs.residuals[:-1], length).max(
        axis=1
    )
    close = first - last <= doubt + min(30 * tol, 1e-3) * np.abs(first) + floor
    return bool((close & (last - values[-1] > 2 * tol * np.abs(last) + floor)).any())


def _from_whole_matrix(
    apply: Callable[[Array], Array], size: int, count: int, model: Array
) -> Eigenpairs:
    require_memory(
        32 * size**2, f"{count} eigenvectors of length {size}", "ask for fewer"
    )
    starts = range(0, size, 64)
    columns = [
        like(apply(like(np.eye(size, min(64, size - at), -at), model)), model)
        for at in starts
    ]
    return replace(
        _all_pairs(namespace(model).concat(columns, axis=1), count), n_iter=len(starts)
    )


def _divided(pairs: Eigenpairs, scale: float) -> Eigenpairs:
    names = ("values", "residuals", "lowest", "margins", "following")
    return replace(pairs, **{name: getattr(pairs, name) / scale for name in names})


class _Lanczos:
    """An orthonormal basis, kept as rows, and the operator projected on it."""

    def __init__(
        self,
        apply: Callable[[Array], Array],
        size: int,
        count: int,
        block: int,
        model: Array,
        generator: Any,
        pooled: bool,
    ) -> None:
        self.apply, self.count, self.block, self.generator = (
            apply,
            count,
            block,
            generator,
        )
        self.pooled = pooled and size * (count + block) > 50_000
        self.compiled = self.pooled and worth_compiling(
            size * count**2 * ORTHOGONALISATION_SAVING
        )
        dtype = numpy_dtype(model)
        # With short vectors, the projected eigenproblem of a long basis costs more than the steps that it saves.
        spare = min(20 * block, max(10 * block, 160, size // 20))
        roomy = min(
            4 * count + spare, _BASIS_BYTES // (size * dtype.itemsize), size - 2 * block
        )
        self.capacity = max(roomy, 2 * count + 4 * block)
        needed = (self.capacity + 2 * count + 4 * block) * size * dtype.itemsize
        require_memory(
            needed, f"Iterating on {count} vectors of length {size}", "ask for fewer"
        )
        self.basis = namespace(model).empty(
            (self.capacity + block, size), dtype=model.dtype, device=model.device
        )
        self.projected = np.zeros(
            (self.capacity, self.capacity), np.result_type(dtype, np.float64)
        )
        self.rounding = epsilon(dtype)
        self.filled = (
            0  # rows that the operator has been applied to; the next block follows them
        )
        self.coupled = 0  # the first row with which the next product overlaps by more than rounding
        self.scale = self.norm = 0.0
        self.cycles: list[Cycle] = []  # those before the last restart
        self.entry = 0  # the row at which this cycle's first block lies

    def run(self, start: Array, tol: float, max_iter: int, noise: float) -> Eigenpairs:
        first = (
            self._random(self.block) if start is None else like(start.mT, self.basis)
        )
        self._append(first, 0.0)
        count, due, steps, lowest, before = (
            self.count,
            float(self.count),
            0,
            math.inf,
            (0, 0.0),
        )
        size = self.basis.shape[1]
        with progress("Iterating", None) as advance:
            while True:
                coupling = self._step()
                steps += 1
                advance(1)
                full = self.filled + self.block > self.capacity
                if self.filled < count or not (
                    full or self.filled >= due or steps >= max_iter
                ):
                    continue
                values, vectors = descending_eigh(
                    self.projected[: self.filled, : self.filled]
                )
                lowest = min(lowest, values[-1])
                exits = coupling.T @ vectors[-self.block :]
                cycles = [
                    *self.cycles,
                    Cycle(values, vectors[self.entry :][: self.block].T.copy(), exits),
                ]
                residuals = np.linalg.norm(exits[:, :count], axis=0)
                floor = max(self.rounding * np.abs(values).max(), noise * self.scale)
                allowed = np.maximum(tol * np.abs(values[:count]), floor)
                open_pairs = int((residuals > allowed).sum())
                least = _LEAST_MARGIN * floor
                margins = (
                    np.maximum(2 * allowed, least) if start is None else np.zeros(count)
                )
                converged = not open_pairs and excluded(cycles, margins, size)
                if converged or steps >= max_iter:
                    margins = (
                        narrowed(cycles, margins, least, size)
                        if converged
                        else np.abs(values[:count])
                    )
                    pairs = Eigenpairs(
                        values[:count],
                        self._combined(vectors[:, :count]).mT,
                        residuals,
                        lowest,
                    )
                    following = values[count] if len(values) > count else values[-1]
                    pairs = replace(
                        pairs,
                        n_iter=steps,
                        converged=converged,
                        margins=margins,
                        following=following,
                    )
                    return _divided(pairs, self.scale)
                if full:
                    self._restart(values, vectors)
                    self.cycles = cycles
                if not open_pairs:
                    due = self.filled
                    continue
                gap = math.log(float((residuals / np.maximum(allowed, 1e-300)).max()))
                expected = (
                    gap * (steps - before[0]) / (before[1] - gap)
                    if gap < before[1]
                    else math.inf
                )
                due, before = (
                    self.filled + self._patience(open_pairs, expected),
                    (steps, gap),
                )

    def _patience(self, open_pairs: int, expected_steps: float) -> float:
        """How many vectors to add before the next test, which for short vectors costs more than a step.

        Convergence quickens, so only half of the steps that its present rate would need are sure to be.
        """
        affordable = 8 * self.filled**2 // self.basis.shape[1]
        sure = min(expected_steps * self.block / 2, self.filled / 2)
        return (
            max(min(max(affordable // 2, open_pairs), self.filled // 6), sure)
            if affordable
            else 0
        )

    def _step(self) -> np.ndarray:
        """Apply the operator to the newest block, and return the product's coordinates in the block after it."""
        begin, end = self.filled, self.filled + self.block
        product = like(self.apply(self.basis[begin:end].mT), self.basis).mT
        self.scale = self.scale or unit_scale(largest(product))
        product, near = self._without(scaled(product, self.scale), self.coupled, end)
        product, overlaps = self._without(product, 0, end)
        overlaps[:, self.coupled :] += near
        self.projected[begin:end, :end] = (
            overlaps.conj()
        )  # the lower triangle, which is what eigh reads
        self.norm = max(self.norm, float(np.abs(overlaps).max()))
        self.filled, self.coupled = end, begin
        return self._append(product, self.norm)

    def _without(self, rows: Array, begin: int, end: int) -> tuple[Array, np.ndarray]:
        """`rows` less their part in a run of the basis, and that part's coordinates."""
        known = self.basis[begin:end]
        if self.pooled and end > begin:
            image, part = normal_product(known, rows.conj().T, self.compiled)
            return (rows.T - part.conj()).T, adjoint(image).astype(self.projected.dtype)
        overlaps = (rows.conj() @ known.mT).conj()
        return rows - overlaps @ known, to_numpy(overlaps).astype(self.projected.dtype)

    def _append(self, rows: Array, norm: float) -> np.ndarray:
        """Make an orthonormal block that spans `rows` the next one, and return their coordinates in it."""
        squares, axes = np.linalg.eigh(
            to_numpy(rows @ adjoint(rows)).astype(self.projected.dtype)
        )
        if squares[0] > max(
            math.sqrt(self.rounding) * squares[-1], (1e3 * self.rounding * norm) ** 2
        ):
            fresh = like(adjoint(axes / np.sqrt(squares)), rows) @ rows
            coordinates = axes * np.sqrt(squares)
            if squares[0] < 0.01 * squares[-1]:
                fresh = self._polished(
                    fresh, self.filled if squares[0] < 1e-4 * squares[-1] else 0
                )
                coordinates = to_numpy(rows @ adjoint(fresh))
        else:  # some directions are exhausted, and random ones take their place
            _, lengths, fresh = safe_svd(rows)
            kept = int(
                (
                    to_numpy(lengths) > self.rounding * max(norm, float(lengths[0])) / 8
                ).sum()
            )
            # What is left of them stays in, since an eigenvalue among many close ones first shows at that level.
            fresh[kept:] += self._random(self.block - kept) / math.sqrt(
                4 * rows.shape[1]
            )
            for _ in range(2):
                fresh = (
                    namespace(rows)
                    .linalg.qr(self._without(fresh, 0, self.filled)[0].mT)[0]
                    .mT
                )
            coordinates = to_numpy(rows @ adjoint(fresh))
        self.basis[self.filled : self.filled + self.block] = fresh
        return coordinates

    def _polished(self, rows: Array, against: int) -> Array:
        rows = self._without(rows, 0, against)[0] if against else rows
        lower = np.linalg.cholesky(to_numpy(rows @ adjoint(rows)))
        return like(np.linalg.inv(lower), rows) @ rows

    def _restart(self, values: np.ndarray, vectors: np.ndarray) -> None:
        kept = self.count + (self.filled - self.count) // 3
        self.basis[:kept] = self._combined(vectors[:, :kept])
        self.basis[kept : kept + self.block] = self.basis[
            self.filled : self.filled + self.block
        ]
        self.projected[:kept, :kept] = np.diag(values[:kept])
        self.filled, self.entry, self.coupled = kept, kept, 0

    def _combined(self, coefficients: np.ndarray) -> Array:
        return (pooled_product if self.pooled else operator.matmul)(
            like(coefficients.T.copy(), self.basis), self.basis[: self.filled]
        )

    def _random(self, count: int) -> Array:
        return like(
            self.generator.standard_normal((count, self.basis.shape[1]), np.float32),
            self.basis,
        )
