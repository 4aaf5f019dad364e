"""Bounds on what a span leaves out of the kernel matrix.

The kernel matrix is that of the projected rows plus a semidefinite rest R. Every row's diagonal entry of R, or a bound
on it, is known from a pass. Their sum bounds R for certain. Where that is too coarse, R is measured on a sample drawn
in proportion to them: a row that could matter alone is sure to be taken, and the most that another could add is known.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Source
from commonsvd.kernels.arrays import to_numpy
from commonsvd.linalg.kernel_pca.functions import Kernel
from commonsvd.linalg.kernel_pca.landmarks import Landmarks
from commonsvd.linalg.kernel_pca.sampling import chances_by, drawn, take_rows
from commonsvd.linalg.kernel_pca.tiles import KernelMatrix
from commonsvd.linalg.svd.lanczos import top_eigenpairs

DEVIATIONS = 5  # of a sample's sum. By Chernoff's bound it falls this far short four times in a million
_SEEN_DEVIATIONS = (
    3  # of a length that the sample's noise in other directions already inflates
)
_PROBES, _PROBE_SAFETY = (
    6,
    3,
)  # random vectors that measure R's Frobenius norm; three times their figure is safe
_NORM_TOL = 0.02  # a norm that only sets a gap needs two digits
_NORM_MEMORY = 1e8  # bytes of the sample's kernel matrix that are kept between passes

_Operator = Callable[[np.ndarray], np.ndarray]


@dataclass
class Rest:
    """Bounds on R: on VᵀRV for the eigenvectors V, and on its norm."""

    along: np.ndarray
    norm: float


def measure_rest(
    source: Source,
    landmarks: Landmarks,
    vectors: np.ndarray,
    values: np.ndarray,
    distances: np.ndarray,
    draws: float,
) -> Rest:
    """`distances` bound the rows' squared distances from the landmarks' span. With `draws` of all rows it is exact."""
    count, generator = vectors.shape[1], landmarks.generator
    terms = np.abs(vectors) * np.sqrt(distances)[:, None]
    influences = np.linalg.norm(terms / np.sqrt(values), axis=1)
    chances = chances_by(draws, influences, influences, distances)
    chosen = drawn(chances, generator)
    own = chances[chosen, None]
    weighted = vectors[chosen] / own
    block = np.c_[
        weighted, generator.standard_normal((len(chosen), _PROBES)) / np.sqrt(own)
    ]
    images = (
        rest_times(landmarks, take_rows(source, chosen), block)
        if len(chosen)
        else block
    )
    along = weighted.T @ images[:, :count]
    along = (along + along.T) / 2
    squares = np.abs(along.diagonal())
    variances = ((1 - own) * np.square(weighted * images[:, :count])).sum(
        axis=0
    ) / np.where(squares > 0, squares, 1)
    unseen = _largest_unsure(terms, chances)
    bounds = (np.sqrt(squares) + _SEEN_DEVIATIONS * np.sqrt(variances)) ** 2 + (
        DEVIATIONS * unseen
    ) ** 2
    np.fill_diagonal(along, bounds)
    frobenius = (
        _PROBE_SAFETY
        * float(np.linalg.norm(images[:, count:] / np.sqrt(own)))
        / math.sqrt(_PROBES)
    )
    return Rest(along, _confident(frobenius, distances, chances))


def rest_times(
    landmarks: Landmarks, rows: np.ndarray, block: np.ndarray, single: bool = False
) -> np.ndarray:
    """R among these rows, times a block. `single` allows kernel values in single precision."""
    projected = landmarks.expansion(landmarks.coordinates(rows, block))(
        as_source(rows, "X", 2)
    )
    return KernelMatrix(landmarks.kernel, rows, single=single).times(block) - to_numpy(
        projected
    )


def measure_beyond(
    source: Source,
    kernel: Kernel,
    scores: np.ndarray,
    distances: np.ndarray,
    draws: float,
    generator: np.random.Generator,
) -> float:
    """A bound on the variance along any direction that is orthogonal to the components with these scores.

    `distances` are the rows' squared distances from the components' span, laid through a point near their mean.
    """

    def operator_on(chosen: np.ndarray, weights: np.ndarray) -> _Operator:
        matrix, known = (
            KernelMatrix(kernel, take_rows(source, chosen), _NORM_MEMORY),
            scores[chosen],
        )
        shares = weights / weights.sum()

        def times(block: np.ndarray) -> np.ndarray:
            block = block - np.outer(shares, block.sum(axis=0))
            images = matrix.times(block) - known @ (known.T @ block)
            return images - shares @ images

        return times

    return _sampled_norm(operator_on, distances, draws, generator)


def measure_rest_norm(
    source: Source, landmarks: Landmarks, distances: np.ndarray, draws: float
) -> float:
    """A closer bound on R's norm than `measure_rest` gives, for several times its cost."""

    def operator_on(chosen: np.ndarray, weights: np.ndarray) -> _Operator:
        return partial(rest_times, landmarks, take_rows(source, chosen))

    return _sampled_norm(operator_on, distances, draws, landmarks.generator)


def _sampled_norm(
    operator_on: Callable[[np.ndarray, np.ndarray], _Operator],
    distances: np.ndarray,
    draws: float,
    generator: np.random.Generator,
) -> float:
    """Bound a semidefinite matrix, whose diagonal is below `distances`, from its part on a weighted sample."""
    chances = chances_by(draws, distances)
    chosen = drawn(chances, generator)
    if len(chosen) < 2:
        return float(distances.sum())
    times, roots = (
        operator_on(chosen, 1 / chances[chosen]),
        1 / np.sqrt(chances[chosen, None]),
    )
    pairs = top_eigenpairs(
        lambda block: roots * times(roots * block),
        len(chosen), 1, tol=_NORM_TOL, random_state=generator, warn=False, pooled=True,
    )  # fmt: skip
    return _confident(
        max(float(pairs.values[0] + pairs.errors[0]), 0.0), distances, chances
    )


def _largest_unsure(terms: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The most that one row adds to a sample's sum, among all rows that may or may not be taken."""
    weights = np.divide(
        1, chances, out=np.zeros(len(chances)), where=(chances > 0) & (chances < 1)
    )
    return (terms.T * weights).max(axis=-1)


def _confident(norm: float, distances: np.ndarray, chances: np.ndarray) -> float:
    """The largest norm from which a sample could fall to this one, by Chernoff's bound."""
    margin = DEVIATIONS**2 * float(_largest_unsure(distances, chances)) / 4
    return min(
        (math.sqrt(margin) + math.sqrt(norm + margin)) ** 2, float(distances.sum())
    )
