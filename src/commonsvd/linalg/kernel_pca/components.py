"""Kernel principal components, by the cheapest route that reaches the tolerance."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.memory import format_bytes, require_memory
from commonsvd.engine.source import Source
from commonsvd.errors import AccuracyWarning
from commonsvd.kernels.arrays import Array, numpy_dtype, to_numpy
from commonsvd.linalg.dense import EPSILON, double, epsilon
from commonsvd.linalg.kernel_pca.functions import TILE, Expansion, Kernel
from commonsvd.linalg.kernel_pca.landmarks import ITERATION_SHARE, Trial, choose_landmarks
from commonsvd.linalg.kernel_pca.tiles import KernelMatrix
from commonsvd.linalg.lanczos import Eigenpairs, matrix_eigenpairs, top_eigenpairs, warn_unconverged
from commonsvd.linalg.operators import exact_products, gathered
from commonsvd.linalg.pca import pca
from commonsvd.linalg.signs import stable_signs
from commonsvd.linalg.truncated import Stopping

WHOLE_ROWS = 1000  # up to here the matrix is formed, and solved to full precision
EXACT_ROWS = 30_000  # up to here passes over the whole matrix cost less than choosing landmarks
FALLBACK_ROWS = 100_000  # and up to here they are still made if landmarks fall short


@dataclass(eq=False)
class KernelComponents:
    """The result of a kernel PCA, in float64 on the host.

    Attributes:
        expansion: Gives the scores of any rows.
        scores: Those of the training rows.
        roots: The roots of the eigenvalues; zero for one that is not positive beyond rounding.
        error: A bound on the eigenvalues' relative error. With landmarks it rests on a sample.
        negative: The most negative eigenvalue that was seen and left out, or zero.
    """

    expansion: Expansion
    scores: np.ndarray
    roots: np.ndarray
    error: float
    negative: float = 0.0

    @property
    def eigenvalues(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            return self.roots**2

    @property
    def vectors(self) -> np.ndarray:
        return self.scores / np.where(self.roots > 0, self.roots, 1)

    def positive(self) -> "KernelComponents":
        """Without the components that are zero, unless all are."""
        kept, whole = slice(max(1, np.count_nonzero(self.roots))), self.expansion
        expansion = replace(whole, coefficients=whole.coefficients[:, kept], offset=whole.offset[kept])
        return replace(self, expansion=expansion, scores=self.scores[:, kept], roots=self.roots[kept])


def kernel_pca(
    rows: Source | Any, kernel: Kernel, count: int | None, stopping: Stopping, memory: float
) -> KernelComponents:
    """For a repeatable source of known length or a checked CSR matrix. Without `count`, all positive components."""
    size = rows.length or 0 if isinstance(rows, Source) else rows.shape[0]
    if kernel.name == "linear":
        return _linear(rows, size, count, stopping)
    if count and size > EXACT_ROWS and kernel.is_definite and isinstance(rows, Source):
        trial = choose_landmarks(kernel, rows, count, stopping, memory)
        if trial.error <= stopping.tol or size > FALLBACK_ROWS:
            return _checked(_from_landmarks(rows, trial, count, stopping), stopping.tol, memory)
    values = gathered(rows) if isinstance(rows, Source) else rows
    with exact_products(values):
        return _checked(_exact(values, kernel, count, stopping, memory), stopping.tol, None)


def _linear(rows: Source | Any, size: int, count: int | None, stopping: Stopping) -> KernelComponents:
    width = rows.item_shape[0] if isinstance(rows, Source) else rows.shape[1]
    found = pca(
        rows,
        count and min(count, width),
        tol=min(stopping.tol, 1e-6),
        max_iter=stopping.max_iter,
        random_state=stopping.random_state,
    )
    rank = int(np.count_nonzero(found.singular_values))
    axes, kept = to_numpy(double(found.axes)), count or max(rank, 1)
    weights = np.eye(len(axes), kept) * (np.arange(kept) < rank)
    origin, offset = (None, found.mean @ axes.T @ weights) if is_sparse(rows) else (found.mean, np.zeros(kept))
    expansion = Expansion(Kernel("linear", origin=origin), axes, weights, offset)
    return KernelComponents(
        expansion, to_numpy(expansion(rows, np.float64)), found.singular_values @ weights, 2 * found.residual
    )


def _whole(rows: Any, kernel: Kernel, count: int) -> tuple[Eigenpairs, Array, float]:
    """Centred eigenvectors, the kernel matrix times them, and the noise in the eigenvalues."""
    size = rows.shape[0]
    require_memory(40 * size**2, f"So many components of {size} rows", "ask for fewer with n_components")
    matrix = KernelMatrix(kernel, rows, 8 * TILE**2)  # room for the first tile, which is needed twice
    centred = matrix.whole()
    centred -= (means := centred.mean(0))
    centred -= centred.mean(1)[:, None]
    pairs = matrix_eigenpairs(centred, count)
    pairs.vectors = pairs.vectors - pairs.vectors.mean(0)
    return pairs, centred @ pairs.vectors + means @ pairs.vectors, _noise(matrix, rows)


def _tiled(rows: Any, kernel: Kernel, count: int, stopping: Stopping, memory: float) -> tuple[Eigenpairs, Array, float]:
    """As `_whole`. Single precision is tried first, and kept if its noise is within the tolerance."""
    for single in (stopping.tol >= 1e-5, False):
        matrix = KernelMatrix(kernel, rows, memory, single)
        pairs = _iterated(matrix, count, stopping, _noise(matrix, rows))
        noise = _noise(matrix, rows) + epsilon(numpy_dtype(matrix.model)) * abs(pairs.values[0])
        if numpy_dtype(matrix.model) == np.float64 or noise <= stopping.tol * pairs.values[-1] / 4:
            break
    pairs.vectors = double(pairs.vectors) - double(pairs.vectors).mean(0)
    return pairs, matrix.times(pairs.vectors), noise


def _exact(rows: Any, kernel: Kernel, count: int | None, stopping: Stopping, memory: float) -> KernelComponents:
    if count is None or rows.shape[0] <= max(WHOLE_ROWS, 6 * count):
        pairs, images, noise = _whole(rows, kernel, count or rows.shape[0])
    else:
        pairs, images, noise = _tiled(rows, kernel, count, stopping, memory)
    centres = None if kernel.name == "precomputed" else rows.copy() if is_sparse(rows) else to_numpy(rows).copy()
    kept = count or max(1, int((pairs.values > 4 * noise).sum()))
    roots = np.sqrt(np.where(pairs.values > 4 * noise, pairs.values, 0))[:kept]
    factors = np.divide(1, roots, out=np.zeros(kept), where=roots > 0)
    expansion = Expansion(kernel, centres, to_numpy(pairs.vectors)[:, :kept] * factors, np.zeros(kept))
    error = float(((pairs.residuals[:kept] + (noise if count else 0)) * factors * factors).max())
    negative = min(pairs.lowest, 0.0) if pairs.lowest < -16 * noise and not kernel.is_definite else 0.0
    return _oriented(KernelComponents(expansion, to_numpy(images)[:, :kept] * factors, roots, error, negative))


def _iterated(matrix: KernelMatrix, count: int, stopping: Stopping, noise: float) -> Eigenpairs:
    pairs = top_eigenpairs(
        matrix.centred_times, matrix.size, count, model=matrix.model, tol=stopping.tol / 2,
        max_iter=stopping.max_iter, random_state=stopping.generator(), block=matrix.block_for(count), warn=False,
        pooled=True, noise=noise,
    )  # fmt: skip
    if not pairs.converged:
        warn_unconverged(pairs.n_iter, stopping.tol)
    return pairs


def _noise(matrix: KernelMatrix, rows: Array) -> float:
    """How far the rounding of the entries can move an eigenvalue."""
    stored = epsilon(numpy_dtype(rows if matrix.given is not None else matrix.model))
    return matrix.largest * (EPSILON * matrix.size + 2 * stored * math.sqrt(matrix.size))


def _from_landmarks(source: Source, trial: Trial, count: int, stopping: Stopping) -> KernelComponents:
    # An eigenvalue is off by at most its residual, and by at most the square of that over the gap.
    allowed = ITERATION_SHARE * stopping.tol
    pairs = trial.landmarks.eigenpairs(
        source, count, stopping, trial.start, max(allowed, math.sqrt(allowed * trial.gap))
    )
    if not pairs.converged:
        warn_unconverged(pairs.n_iter, stopping.tol)
    real = pairs.values > 1e-12 * max(pairs.values[0], source.length or 0)
    padding = np.eye(len(real), count) * real[:, None]
    expansion = trial.landmarks.expansion(pairs.vectors @ padding)
    roots = np.sqrt(np.maximum(pairs.values, 0)) @ padding
    residual = float((pairs.residuals[real] / pairs.values[real]).max(initial=0))
    error = trial.error + (min(residual, residual**2 / trial.gap) if trial.gap else residual)
    scores = expansion(source, np.float64, single=trial.landmarks.allows_single(stopping.tol))
    return _oriented(KernelComponents(expansion, to_numpy(scores), roots, error))


def _oriented(found: KernelComponents) -> KernelComponents:
    """Centred, and with each score's longer tail on the positive side, which no order of the rows can change."""
    offset = found.scores.mean(axis=0)
    found.scores -= offset
    unit = found.vectors
    skew = np.einsum("ij,ij,ij->j", unit, unit, unit) * math.sqrt(len(unit))
    signs = np.where(np.abs(skew) > 1e-6, np.sign(skew), stable_signs(unit)[0])
    found.scores *= signs
    found.expansion = replace(found.expansion, coefficients=found.expansion.coefficients * signs, offset=offset * signs)
    return found


def _checked(found: KernelComponents, tol: float, memory: float | None) -> KernelComponents:
    if found.error > tol:
        cause = "rounding, or max_iter," if memory is None else f"the memory budget of {format_bytes(memory)}"
        remedy = "ask for fewer components" if memory is None else "raise memory, or lower gamma"
        message = f"{cause} allows eigenvalues only within {found.error:.1e} of the truth, not tol={tol:g}: {remedy}"
        warnings.warn(message, AccuracyWarning, stacklevel=5)
    if len(found.scores) > 1 and not (found.roots.any() or found.negative):
        message = "the kernel tells no two rows apart, so all scores are zero: if the rows differ, standardise them"
        warnings.warn(message, AccuracyWarning, stacklevel=5)
    if found.negative:
        message = (
            f"the kernel is not positive definite: its negative part is left out, with eigenvalues down to at least "
            f"{found.negative:.3g} beside a largest of {found.roots[0] ** 2:.3g}"
        )
        warnings.warn(message, AccuracyWarning, stacklevel=5)
    return found
