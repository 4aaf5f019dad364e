"""Bounds on what a span leaves out of the kernel matrix.

The kernel matrix is that of the projected rows plus a semidefinite remainder R. Every
row's diagonal entry of R, or a bound on it, is known from a pass. Their sum bounds R
for certain. Where that is too coarse, R is measured on a sample drawn in proportion to
them: a row that could matter alone is sure to be taken, and the most that another could
add is known.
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

# Of a sample's sum. By Chernoff's bound it falls so far short four times in a million.
DEVIATIONS = 5
# Of a length that the sample's noise in other directions already inflates.
_SEEN_DEVIATIONS = 3
_PROBES = 6  # random vectors that measure R's Frobenius norm
_PROBE_SAFETY = 3  # times their figure is safe
_NORM_TOL = 0.02  # a norm that only sets a gap needs two digits
_NORM_MEMORY = 1e8  # bytes of the sample's kernel matrix that are kept between passes

_Product = Callable[[np.ndarray], np.ndarray]


@dataclass
class RemainderBounds:
    """Bounds on R: on VᵀRV for the eigenvectors V, and on its norm."""

    along: np.ndarray
    norm: float


def measure_remainder(
    source: Source,
    landmarks: Landmarks,
    vectors: np.ndarray,
    values: np.ndarray,
    distances: np.ndarray,
    draws: float,
) -> RemainderBounds:
    """Bound R from a sample of about `draws` rows. With all rows it is exact.

    `distances` bound the rows' squared distances from the landmarks' span.
    """
    count = vectors.shape[1]
    # The most that each row adds to the length of R^½ v, for each vector v.
    terms = np.abs(vectors) * np.sqrt(distances)[:, None]
    influences = np.linalg.norm(terms / np.sqrt(values), axis=1)
    # Two thirds of the draws serve VᵀRV, and one third the norm.
    chances = chances_by(draws, influences, influences, distances)
    chosen = drawn(chances, landmarks.generator)
    own_chances = chances[chosen, None]

    weighted = vectors[chosen] / own_chances
    probes = landmarks.generator.standard_normal((len(chosen), _PROBES))
    block = np.c_[weighted, probes / np.sqrt(own_chances)]
    images = block
    if len(chosen):
        images = remainder_times(landmarks, take_rows(source, chosen), block)

    # The diagonal is raised by the sample's standard error, and by what a row that was
    # not drawn could add.
    along = weighted.T @ images[:, :count]
    along = (along + along.T) / 2
    squares = np.abs(along.diagonal())
    deviations = (1 - own_chances) * np.square(weighted * images[:, :count])
    variances = deviations.sum(axis=0) / np.where(squares > 0, squares, 1)
    seen = np.sqrt(squares) + _SEEN_DEVIATIONS * np.sqrt(variances)
    unseen = DEVIATIONS * _largest_uncertain_term(terms, chances)
    np.fill_diagonal(along, seen**2 + unseen**2)

    probed = float(np.linalg.norm(images[:, count:] / np.sqrt(own_chances)))
    frobenius = _PROBE_SAFETY * probed / math.sqrt(_PROBES)
    return RemainderBounds(along, _upper_limit(frobenius, distances, chances))


def remainder_times(
    landmarks: Landmarks, rows: np.ndarray, block: np.ndarray, single: bool = False
) -> np.ndarray:
    """R among these rows, times a block. `single` allows single precision."""
    expansion = landmarks.expansion(landmarks.coordinates(rows, block))
    projected = to_numpy(expansion(as_source(rows, "X", 2)))
    return KernelMatrix(landmarks.kernel, rows, single=single).times(block) - projected


def measure_next_value(
    source: Source,
    kernel: Kernel,
    scores: np.ndarray,
    distances: np.ndarray,
    draws: float,
    generator: np.random.Generator,
) -> float:
    """A bound on the variance along any direction orthogonal to the components.

    `distances` are the rows' squared distances from the components' span, laid through
    a point near their mean.
    """

    def product_on(chosen: np.ndarray, weights: np.ndarray) -> _Product:
        matrix = KernelMatrix(kernel, take_rows(source, chosen), _NORM_MEMORY)
        known = scores[chosen]
        shares = weights / weights.sum()

        def times(block: np.ndarray) -> np.ndarray:
            """The kernel matrix, deflated and centred on the weighted mean."""
            block = block - np.outer(shares, block.sum(axis=0))
            images = matrix.times(block) - known @ (known.T @ block)
            return images - shares @ images

        return times

    return _sampled_norm(product_on, distances, draws, generator)


def measure_remainder_norm(
    source: Source, landmarks: Landmarks, distances: np.ndarray, draws: float
) -> float:
    """A closer bound on ‖R‖ than `measure_remainder`'s, for several times its cost."""

    def product_on(chosen: np.ndarray, weights: np.ndarray) -> _Product:
        return partial(remainder_times, landmarks, take_rows(source, chosen))

    return _sampled_norm(product_on, distances, draws, landmarks.generator)


def _sampled_norm(
    product_on: Callable[[np.ndarray, np.ndarray], _Product],
    distances: np.ndarray,
    draws: float,
    generator: np.random.Generator,
) -> float:
    """Bound a semidefinite matrix, whose diagonal is below `distances`, by a sample.

    `product_on` takes the sample's positions and weights, and gives the product with
    the matrix's part on them.
    """
    chances = chances_by(draws, distances)
    chosen = drawn(chances, generator)
    if len(chosen) < 2:
        return float(distances.sum())
    times = product_on(chosen, 1 / chances[chosen])
    root_weights = 1 / np.sqrt(chances[chosen, None])

    def weighted_times(block: np.ndarray) -> np.ndarray:
        return root_weights * times(root_weights * block)

    pairs = top_eigenpairs(
        weighted_times,
        len(chosen),
        1,
        tol=_NORM_TOL,
        random_state=generator,
        warn=False,
        pooled=True,
    )
    norm = max(float(pairs.values[0] + pairs.errors[0]), 0.0)
    return _upper_limit(norm, distances, chances)


def _largest_uncertain_term(terms: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The most that one row adds to a sample's sum, among those left to chance."""
    is_uncertain = (chances > 0) & (chances < 1)
    weights = np.divide(1, chances, out=np.zeros(len(chances)), where=is_uncertain)
    return (terms.T * weights).max(axis=-1)


def _upper_limit(norm: float, distances: np.ndarray, chances: np.ndarray) -> float:
    """The largest norm from which a sample could fall to this one (Chernoff)."""
    margin = DEVIATIONS**2 * float(_largest_uncertain_term(distances, chances)) / 4
    limit = (math.sqrt(margin) + math.sqrt(norm + margin)) ** 2
    return min(limit, float(distances.sum()))
