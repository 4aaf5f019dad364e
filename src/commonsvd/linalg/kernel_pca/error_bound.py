"""From what landmarks leave out to a bound on the eigenvalues' error."""

import math
from dataclasses import dataclass

import numpy as np

from commonsvd.engine.sources.source import Source
from commonsvd.linalg.kernel_pca.functions import Expansion
from commonsvd.linalg.kernel_pca.landmarks import Landmarks, sample_rows
from commonsvd.linalg.kernel_pca.left_out import (
    RemainderBounds,
    measure_remainder,
    measure_remainder_norm,
)
from commonsvd.linalg.svd.lanczos import Eigenpairs

NEAR_MISS = 10  # tolerances: a larger sample may bring an error this small within one
# In units of the usual sample. The cost is the square, so the last outweighs the rest.
_SAMPLE_SIZES = (1 / 8, 1 / 3, 1, 2, 4, 8)
_ROUND_PASSES = 4  # over rows and landmarks, which another round would take


@dataclass
class Projection:
    """All rows along the leading components in the landmarks' span."""

    pairs: Eigenpairs
    coupling: np.ndarray  # bounds the Gram matrix of the pairs' residuals
    expansion: Expansion
    scores: np.ndarray
    rounding: np.ndarray  # of each eigenvalue, relative to it
    distances: np.ndarray  # bound the rows' squared distances from the span
    next_value: float  # bounds the variance along any further direction in the span


def bounded_error(
    source: Source,
    landmarks: Landmarks,
    projection: Projection,
    count: int,
    tol: float,
    last_resort: bool,
) -> float:
    """The relative error of the first `count` eigenvalues.

    The remainder's trace gives a first bound. While that misses `tol`, the remainder is
    measured on growing samples.
    """
    values = projection.pairs.values
    distances = projection.distances

    def error_with(along: np.ndarray, norm: float) -> float:
        shortfalls = _shortfalls(projection, RemainderBounds(along, norm), count)
        return float((shortfalls / values[:count] + projection.rounding[:count]).max())

    norm = float(distances.sum())
    error = error_with(norm * np.eye(len(values)), norm)
    vectors = (projection.scores - projection.scores.mean(axis=0)) / np.sqrt(values)
    # A sample of this size costs as much as another round of landmarks.
    affordable = math.sqrt(2 * _ROUND_PASSES * len(distances) * len(landmarks.rows))
    norm_is_refined = False
    for size in _SAMPLE_SIZES:
        draws = size * sample_rows()
        is_futile = size > 1 and (error > NEAR_MISS * tol or draws > affordable)
        if error <= tol or is_futile:
            break
        bounds = measure_remainder(source, landmarks, vectors, values, distances, draws)
        norm = min(norm, bounds.norm)
        error = min(error, error_with(bounds.along, norm))

        # Iterating for a closer norm is dear: it is done once, and not where doubling
        # the sample may be enough.
        can_double = size == 1 and error <= 2 * tol and 2 * draws <= affordable
        if error <= tol or size < 1 or norm_is_refined or can_double:
            continue
        at_best = error_with(bounds.along, 0.0)
        if at_best < error / 2 and (at_best <= NEAR_MISS * tol or last_resort):
            norm_is_refined = True
            closer = measure_remainder_norm(source, landmarks, distances, sample_rows())
            norm = min(norm, closer)
            error = min(error, error_with(bounds.along, norm))
    return error


def _shortfalls(
    projection: Projection, remainder: RemainderBounds, count: int
) -> np.ndarray:
    """By how much the kernel matrix's first eigenvalues can exceed the Ritz values."""
    values = projection.pairs.values
    coupling = projection.coupling
    errors = np.empty(count)
    for index, value in enumerate(values[:count]):
        gap = value - projection.next_value
        if gap <= 0:  # only Weyl's inequality is left
            errors[index] = math.sqrt(coupling.trace()) - gap + remainder.norm
            continue
        # The Schur complement of the further directions.
        raised = np.diag(values) + coupling / gap
        rise = abs(np.linalg.eigvalsh(raised)[-1 - index] - value)
        errors[index] = rise + remainder.norm
        if gap > remainder.norm:  # then mostly its part along the vectors counts
            raised += remainder.along * (gap / (gap - remainder.norm))
            rise = abs(np.linalg.eigvalsh(raised)[-1 - index] - value)
            errors[index] = min(errors[index], rise)
    return errors
