"""From what landmarks leave out to a bound on the eigenvalues' error."""

import math
from dataclasses import dataclass

import numpy as np

from commonsvd.engine.sources.source import Source
from commonsvd.linalg.kernel_pca import landmarks as choice
from commonsvd.linalg.kernel_pca.functions import Expansion
from commonsvd.linalg.kernel_pca.landmarks import Landmarks
from commonsvd.linalg.kernel_pca.left_out import Rest, measure_rest, measure_rest_norm
from commonsvd.linalg.svd.lanczos import Eigenpairs

NEAR_MISS = 10  # tolerances: a larger sample may bring an error this small within one
_SAMPLES = (
    1 / 8,
    1 / 3,
    1,
    2,
    4,
    8,
)  # in units of SAMPLE_ROWS; the cost is the square, so the last outweighs the rest
_ROUND_PASSES = 4  # over rows and landmarks, which another round would take


@dataclass
class Projection:
    """All rows along the leading components in the landmarks' span, with what is known of the remainder."""

    pairs: Eigenpairs
    coupling: np.ndarray  # bounds the Gram matrix of their residuals
    expansion: Expansion
    scores: np.ndarray
    rounding: np.ndarray  # of each eigenvalue, relative to it
    distances: (
        np.ndarray
    )  # bounds on the rows' squared distances from the landmarks' span
    beyond: float  # bounds the next eigenvalue


def bounded_error(
    source: Source,
    landmarks: Landmarks,
    projection: Projection,
    count: int,
    tol: float,
    last_resort: bool,
) -> float:
    """The relative error of the first `count` eigenvalues: by the trace if that is enough, else by growing samples."""
    pairs, distances = projection.pairs, projection.distances

    def error_with(along: np.ndarray, norm: float) -> float:
        errors = _shortfalls(
            pairs.values,
            projection.coupling,
            projection.beyond,
            Rest(along, norm),
            count,
        )
        return float(
            (errors / pairs.values[:count] + projection.rounding[:count]).max()
        )

    norm, is_refined = float(distances.sum()), False
    error = error_with(norm * np.eye(len(pairs.values)), norm)
    vectors = (projection.scores - projection.scores.mean(axis=0)) / np.sqrt(
        pairs.values
    )
    affordable = math.sqrt(2 * _ROUND_PASSES * len(distances) * len(landmarks.rows))
    for size in _SAMPLES:
        draws = size * choice.SAMPLE_ROWS
        if error <= tol or (
            size > 1 and (error > NEAR_MISS * tol or draws > affordable)
        ):
            break
        rest = measure_rest(source, landmarks, vectors, pairs.values, distances, draws)
        norm = min(norm, rest.norm)
        error = min(error, error_with(rest.along, norm))
        can_double = (
            size == 1 and error <= 2 * tol and 2 * draws <= affordable
        )  # which costs less than iterating
        if error > tol and size >= 1 and not (is_refined or can_double):
            at_best = error_with(rest.along, 0.0)
            is_refined = at_best < error / 2 and (
                at_best <= NEAR_MISS * tol or last_resort
            )
            if is_refined:
                norm = min(
                    norm,
                    measure_rest_norm(source, landmarks, distances, choice.SAMPLE_ROWS),
                )
                error = min(error, error_with(rest.along, norm))
    return error


def _shortfalls(
    values: np.ndarray, coupling: np.ndarray, beyond: float, rest: Rest, count: int
) -> np.ndarray:
    """By how much the first `count` eigenvalues of the kernel matrix can exceed these Ritz values of its projection.

    `beyond` bounds the projection's variance along directions orthogonal to theirs.
    """
    errors = np.empty(count)
    for index, value in enumerate(values[:count]):
        gap = value - beyond
        if gap <= 0:  # only Weyl's inequality is left
            errors[index] = math.sqrt(coupling.trace()) - gap + rest.norm
            continue
        # The Schur complement of the directions beyond.
        raised = np.diag(values) + coupling / gap
        errors[index] = abs(np.linalg.eigvalsh(raised)[-1 - index] - value) + rest.norm
        if gap > rest.norm:
            raised += rest.along * (gap / (gap - rest.norm))
            errors[index] = min(
                errors[index], abs(np.linalg.eigvalsh(raised)[-1 - index] - value)
            )
    return errors
