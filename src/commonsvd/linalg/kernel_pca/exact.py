"""Kernel PCA from every entry of the kernel matrix, held whole or computed in tiles."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.memory import require_memory
from commonsvd.engine.thresholds import WHOLE_ROWS
from commonsvd.kernels.arrays import Array, double, like, numpy_dtype, to_numpy
from commonsvd.linalg.kernel_pca.fitted_components import (
    KernelComponents,
    KernelRoute,
    inverse_or_zero,
)
from commonsvd.linalg.kernel_pca.functions import Expansion, Kernel
from commonsvd.linalg.kernel_pca.tiles import KernelMatrix
from commonsvd.linalg.products.dense import epsilon
from commonsvd.linalg.svd.lanczos import (
    Eigenpairs,
    matrix_eigenpairs,
    top_eigenpairs,
    warn_unconverged,
)
from commonsvd.linalg.svd.subspaces import Stopping

_BEYOND_NOISE = 4  # how far an eigenvalue must exceed its rounding to count
_CLEARLY_NEGATIVE = 4  # and how far beyond that cutoff a negative one is reported
# When all components are asked for, those that rounding moves by more are left out.
_LISTED_ERROR = 1e-4
_SINGLE_TOL = 1e-5  # no smaller tolerance is within reach of single precision
# Of the tolerance. An overlooked value may lie twice as far; the rest is for rounding.
_RESIDUAL_SHARE = 0.35
_ROWS_A_COMPONENT = 6  # with fewer, a Lanczos basis would span nearly everything
_WHOLE_ENTRY_BYTES = 40  # five float64 matrices, with LAPACK's vectors and workspace


@dataclass
class _KernelEigenpairs:
    """Eigenpairs of the centred kernel matrix, with what rounding does to them."""

    pairs: Eigenpairs
    images: Array  # the uncentred matrix times the vectors
    noise: float  # how far rounding can move an eigenvalue
    entry_size: float

    def error(self, positions: np.ndarray) -> float:
        """A bound on the relative error of the eigenvalues at these positions."""
        least = self.pairs.values[positions] - self.noise
        if (least <= 0).any():
            return math.inf
        errors = self.pairs.errors[positions] + self.noise
        return float((errors / least).max(initial=0))


def from_matrix(
    rows: Any, kernel: Kernel, count: int | None, stopping: Stopping, memory: float
) -> KernelComponents:
    """The components of checked rows in memory, or of a precomputed matrix."""
    size = rows.shape[0]
    route: KernelRoute
    if count is None or size <= max(WHOLE_ROWS, _ROWS_A_COMPONENT * count):
        route = "dense"
        solution = _whole(rows, kernel, count or size)
    else:
        route = "tiles"
        solution = _tiled(rows, kernel, count, stopping, memory)
    pairs = solution.pairs

    # A precomputed matrix was rounded before it came. That is no error of ours, but
    # makes no component either.
    input_noise = 0.0
    if kernel.name == "precomputed":
        rounding = 2 * epsilon(numpy_dtype(rows))
        input_noise = rounding * solution.entry_size * math.sqrt(size)
    cutoff = _BEYOND_NOISE * (solution.noise + input_noise)
    if count is None:
        accurate = solution.noise * (2 + 1 / max(stopping.tol, _LISTED_ERROR))
        count = max(1, int((pairs.values > max(cutoff, accurate)).sum()))

    roots = np.sqrt(np.where(pairs.values > cutoff, pairs.values, 0)[:count])
    factors = inverse_or_zero(roots)
    coefficients = to_numpy(pairs.vectors)[:, :count] * factors
    expansion = Expansion(kernel, _centres(rows, kernel), coefficients, np.zeros(count))
    scores = to_numpy(solution.images)[:, :count] * factors
    error = solution.error(np.flatnonzero(roots))
    negative = 0.0
    if pairs.lowest < -_CLEARLY_NEGATIVE * cutoff and not kernel.is_definite:
        negative = float(pairs.lowest)
    return KernelComponents(expansion, scores, roots, error, negative, route).oriented()


def _centres(rows: Any, kernel: Kernel) -> Any:
    """The model's own copy of the training rows."""
    if kernel.name == "precomputed":
        return None
    if is_sparse(rows):
        return rows.copy()
    return to_numpy(rows).copy()


def _whole(rows: Any, kernel: Kernel, count: int) -> _KernelEigenpairs:
    """From the whole matrix, formed and centred in memory."""
    size = rows.shape[0]
    require_memory(
        _WHOLE_ENTRY_BYTES * size**2,
        f"So many components of {size} rows",
        "ask for fewer with n_components",
    )
    matrix = KernelMatrix(kernel, rows)
    centred = matrix.whole()
    means = centred.mean(0)
    centred -= means
    centred -= centred.mean(1)[:, None]
    # The first means were rounded alike in every row, which adds up.
    centred -= centred.mean(0)

    pairs = matrix_eigenpairs(centred, count)
    pairs.vectors = pairs.vectors - pairs.vectors.mean(0)
    images = centred @ pairs.vectors + means @ pairs.vectors
    norm = _uncentred_norm(pairs, float(means.sum()))
    return _KernelEigenpairs(pairs, images, matrix.noise(norm), matrix.entry_size)


def _tiled(
    rows: Any, kernel: Kernel, count: int, stopping: Stopping, memory: float
) -> _KernelEigenpairs:
    """By block Lanczos on tiles.

    Single precision is tried first. It is kept if the worst case of its rounding, or
    else one pass in double precision, shows that it meets the tolerance.
    """
    wanted = np.arange(count)
    matrix = KernelMatrix(kernel, rows, memory, single=stopping.tol >= _SINGLE_TOL)
    solution = _iterated(matrix, count, stopping)
    if matrix.is_single and solution.error(wanted) > stopping.tol:
        del matrix  # its strips fill the memory allowed
        pairs = solution.pairs
        gap = pairs.values[-1] - pairs.following
        if gap > 2 * solution.noise:  # so rounding has not changed which ones lead
            solution = _rechecked(KernelMatrix(kernel, rows), pairs)
        if solution.error(wanted) > stopping.tol:
            solution = _iterated(KernelMatrix(kernel, rows, memory), count, stopping)
    if not solution.pairs.converged:
        warn_unconverged(solution.pairs.n_iter, stopping.tol)
    return solution


def _iterated(
    matrix: KernelMatrix, count: int, stopping: Stopping
) -> _KernelEigenpairs:
    """One run of block Lanczos, in the matrix's precision."""
    if matrix.diagonal is None:  # only a pass shows how large the entries are
        matrix.times(like(np.ones((matrix.size, 1)), matrix.model))
    # Residuals below the rounding cannot be reached, and `noise` is its worst case.
    # That of single precision is at least the second term, with no bias.
    floor = matrix.noise() / 4
    if matrix.is_single:
        floor += 2 * epsilon(np.float32) * math.sqrt(matrix.size)
    pairs = top_eigenpairs(
        matrix.centred_times,
        matrix.size,
        count,
        model=matrix.model,
        tol=_RESIDUAL_SHARE * stopping.tol,
        max_iter=stopping.max_iter,
        random_state=stopping.generator(),
        block=matrix.block_for(count),
        warn=False,
        pooled=True,
        noise=floor,
    )
    vectors = double(pairs.vectors)
    pairs.vectors = vectors - vectors.mean(0)
    return _with_images(matrix, pairs)


def _rechecked(matrix: KernelMatrix, pairs: Eigenpairs) -> _KernelEigenpairs:
    """The same pairs, with the residuals that they have for this matrix."""
    solution = _with_images(matrix, pairs)
    images = to_numpy(solution.images)
    gaps = images - images.mean(axis=0) - to_numpy(pairs.vectors) * pairs.values
    residuals = np.linalg.norm(gaps, axis=0)
    return replace(solution, pairs=replace(pairs, residuals=residuals))


def _with_images(matrix: KernelMatrix, pairs: Eigenpairs) -> _KernelEigenpairs:
    """One pass gives the vectors' images, and by a column of ones the row sums."""
    block = np.c_[to_numpy(pairs.vectors), np.ones(matrix.size)]
    images = matrix.times(like(block, matrix.model))
    noise = matrix.noise(_uncentred_norm(pairs, float(images[:, -1].mean())))
    return _KernelEigenpairs(pairs, images[:, :-1], noise, matrix.entry_size)


def _uncentred_norm(pairs: Eigenpairs, mean_row_sum: float) -> float:
    """About the norm of the matrix before centring; for a definite kernel, no less."""
    centred_norm = max(abs(float(pairs.values[0])), -float(pairs.lowest))
    return centred_norm + abs(mean_row_sum)
