"""Kernel PCA from every entry of the kernel matrix, held whole or computed in tiles."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.memory import require_memory
from commonsvd.engine.thresholds import WHOLE_ROWS
from commonsvd.kernels.arrays import Array, like, numpy_dtype, to_numpy
from commonsvd.linalg.kernel_pca.fitted_components import KernelComponents
from commonsvd.linalg.kernel_pca.functions import TILE, Expansion, Kernel
from commonsvd.linalg.kernel_pca.tiles import KernelMatrix
from commonsvd.linalg.products.dense import double, epsilon
from commonsvd.linalg.svd.lanczos import (
    Eigenpairs,
    matrix_eigenpairs,
    top_eigenpairs,
    warn_unconverged,
)
from commonsvd.linalg.svd.subspaces import Stopping

_BEYOND_NOISE = 4  # how far an eigenvalue must exceed its rounding to count
_LISTED_ERROR = 1e-4  # when all components are asked for, those that rounding moves by more are left out
_SINGLE_TOL = 1e-5  # no smaller tolerance is within reach of single precision
_RESIDUAL_SHARE = 0.35  # of the tolerance. An overlooked value may lie twice as far, and the rest is for rounding


@dataclass
class _Solution:
    """Centred eigenvectors, the kernel matrix times them, and how far rounding can move the eigenvalues."""

    pairs: Eigenpairs
    images: Array
    noise: float
    entry_size: float

    def error(self, real: np.ndarray) -> float:
        """A bound on the relative error of the eigenvalues at these positions."""
        least = self.pairs.values[real] - self.noise
        if (least <= 0).any():
            return math.inf
        return float(((self.pairs.errors[real] + self.noise) / least).max(initial=0))


def from_matrix(
    rows: Any, kernel: Kernel, count: int | None, stopping: Stopping, memory: float
) -> KernelComponents:
    """For checked rows in memory, or a precomputed matrix."""
    size = rows.shape[0]
    if count is None or size <= max(WHOLE_ROWS, 6 * count):
        solution = _whole(rows, kernel, count or size)
        route = "dense"
    else:
        solution = _tiled(rows, kernel, count, stopping, memory)
        route = "tiles"
    pairs, noise = solution.pairs, solution.noise
    given_noise = 0.0
    if (
        kernel.name == "precomputed"
    ):  # rounded before it came, which is no error of ours but makes no component
        given_noise = (
            2 * epsilon(numpy_dtype(rows)) * solution.entry_size * math.sqrt(size)
        )
    cutoff = _BEYOND_NOISE * (noise + given_noise)
    listed = max(cutoff, noise * (2 + 1 / max(stopping.tol, _LISTED_ERROR)))
    kept = count or max(1, int((pairs.values > listed).sum()))
    values = np.where(pairs.values > cutoff, pairs.values, 0)[:kept]
    roots = np.sqrt(values)
    factors = np.divide(1, roots, out=np.zeros(kept), where=roots > 0)
    centres = (
        None
        if kernel.name == "precomputed"
        else rows.copy()
        if is_sparse(rows)
        else to_numpy(rows).copy()
    )
    expansion = Expansion(
        kernel, centres, to_numpy(pairs.vectors)[:, :kept] * factors, np.zeros(kept)
    )
    error = solution.error(np.flatnonzero(roots))
    is_negative = pairs.lowest < -4 * cutoff and not kernel.is_definite
    scores = to_numpy(solution.images)[:, :kept] * factors
    negative = float(pairs.lowest) if is_negative else 0.0
    return KernelComponents(
        expansion, scores, roots, error, negative, route
    ).oriented()


def _whole(rows: Any, kernel: Kernel, count: int) -> _Solution:
    size = rows.shape[0]
    require_memory(
        40 * size**2,
        f"So many components of {size} rows",
        "ask for fewer with n_components",
    )
    matrix = KernelMatrix(
        kernel, rows, 8 * TILE**2
    )  # room for the first tile, which is needed twice
    centred = matrix.whole()
    centred -= (means := centred.mean(0))
    centred -= centred.mean(1)[:, None]
    centred -= centred.mean(
        0
    )  # the first means were rounded alike in every row, which adds up
    pairs = matrix_eigenpairs(centred, count)
    pairs.vectors = pairs.vectors - pairs.vectors.mean(0)
    images = centred @ pairs.vectors + means @ pairs.vectors
    return _Solution(
        pairs,
        images,
        matrix.noise(_norm(pairs, abs(float(means.sum())))),
        matrix.entry_size,
    )


def _tiled(
    rows: Any, kernel: Kernel, count: int, stopping: Stopping, memory: float
) -> _Solution:
    """Single precision is tried first, and kept if the worst case of its rounding, or a pass in double, allows."""
    matrix = KernelMatrix(kernel, rows, memory, single=stopping.tol >= _SINGLE_TOL)
    solution, wanted = _iterated(matrix, count, stopping), np.arange(count)
    if (
        numpy_dtype(matrix.model) == np.float32
        and solution.error(wanted) > stopping.tol
    ):
        del matrix  # its strips fill the memory allowed
        pairs = solution.pairs
        if (
            pairs.values[-1] - pairs.following > 2 * solution.noise
        ):  # so rounding has not changed which ones lead
            solution = _rechecked(KernelMatrix(kernel, rows), pairs)
        if solution.error(wanted) > stopping.tol:
            solution = _iterated(KernelMatrix(kernel, rows, memory), count, stopping)
    if not solution.pairs.converged:
        warn_unconverged(solution.pairs.n_iter, stopping.tol)
    return solution


def _iterated(matrix: KernelMatrix, count: int, stopping: Stopping) -> _Solution:
    if matrix.lengths is None:  # only a pass shows how large the entries are
        matrix.times(like(np.ones((matrix.size, 1)), matrix.model))
    # Residuals below the rounding cannot be reached. That of single precision is at least this, with no bias.
    floor = matrix.noise() / 4
    if numpy_dtype(matrix.model) == np.float32:
        floor += 2 * epsilon(np.float32) * math.sqrt(matrix.size)
    pairs = top_eigenpairs(
        matrix.centred_times, matrix.size, count, model=matrix.model, tol=_RESIDUAL_SHARE * stopping.tol,
        max_iter=stopping.max_iter, random_state=stopping.generator(), block=matrix.block_for(count), warn=False,
        pooled=True, noise=floor,
    )  # fmt: skip
    pairs.vectors = double(pairs.vectors) - double(pairs.vectors).mean(0)
    return _with_images(matrix, pairs)


def _rechecked(matrix: KernelMatrix, pairs: Eigenpairs) -> _Solution:
    """With the residuals that the pairs have for this matrix."""
    solution = _with_images(matrix, pairs)
    images = to_numpy(solution.images)
    residuals = np.linalg.norm(
        images - images.mean(axis=0) - to_numpy(pairs.vectors) * pairs.values, axis=0
    )
    return replace(solution, pairs=replace(pairs, residuals=residuals))


def _with_images(matrix: KernelMatrix, pairs: Eigenpairs) -> _Solution:
    images = matrix.times(
        like(np.c_[to_numpy(pairs.vectors), np.ones(matrix.size)], matrix.model)
    )
    norm = _norm(pairs, abs(float(images[:, -1].mean())))
    return _Solution(pairs, images[:, :-1], matrix.noise(norm), matrix.entry_size)


def _norm(pairs: Eigenpairs, mean_row_sum: float) -> float:
    """About the norm of the matrix before centring; for a definite kernel, no less."""
    return max(abs(float(pairs.values[0])), -float(pairs.lowest)) + mean_row_sum
