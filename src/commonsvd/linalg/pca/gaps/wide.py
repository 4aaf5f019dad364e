"""A low-rank model of a wide table with gaps: regularised iterative PCA.

Each pass fills the gaps with their expected values, and takes one step of subspace
iteration on the filled rows. The filled cells lack their noise, which is made up for.
"""

import math
import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import double, to_numpy
from commonsvd.linalg.pca.gaps.conditioning import LowRankGaussian
from commonsvd.linalg.pca.gaps.filling import Filler
from commonsvd.linalg.pca.gaps.fixed_point import fixed_point
from commonsvd.linalg.pca.gaussian import noise_deviation, rest_norm
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.products.dense import EPSILON
from commonsvd.linalg.svd.stopping import Stopping

# Times `tol`: the share of the loadings' sampling error by which a last pass may move
# them. Axes among the noise would otherwise drift for long, to no purpose.
_OF_SAMPLING_ERROR = 3000

# The noise is found by subtraction, which leaves about this share of the deviation.
_LEAST_TOL = 1e-7

# A chunk has enough rows for BLAS, since its sums are as large as the loadings.
_CHUNK_BYTES = 2 << 20
_ROWS_PER_COMPONENT = 4


@dataclass
class _State:
    """The filled rows' mean, a root of their leading covariance, and of the rest."""

    mean: np.ndarray
    root: np.ndarray
    rest: float

    def packed(self) -> np.ndarray:
        return np.concatenate([self.mean, self.root.ravel(), [self.rest]])

    @classmethod
    def unpacked(cls, point: np.ndarray, width: int) -> "_State":
        return cls(point[:width], point[width:-1].reshape(-1, width), float(point[-1]))

    def model(self, others: int, known: float) -> tuple[np.ndarray, LowRankGaussian]:
        """The axes, and the Gaussian if a share `known` of the cells have noise."""
        _, deviations, axes = np.linalg.svd(self.root, full_matrices=False)
        seen = self.rest**2 / others
        noise = seen / known
        return axes, LowRankGaussian.of(axes, deviations**2 + noise - seen, noise)


def converged_filler(
    source: Source, start: Filler, first: Principal, known: float, stopping: Stopping
) -> tuple[Filler, int]:
    """The filler that agrees with the rows that it fills, and the passes taken.

    `first` has the components to use, in the units of `start`. A share `known` of the
    cells have values.
    """
    rank, width = first.axes.shape
    weight = first.freedom + 1
    others = max(min(first.count, width) - rank, 1)
    chunk_bytes = max(_CHUNK_BYTES, _ROWS_PER_COMPONENT * rank * width * 8)

    def step(point: np.ndarray) -> np.ndarray:
        state = _State.unpacked(point, width)
        axes, model = state.model(others, known)
        sums = partial(_chunk_sums, start, state.mean, axes, model)
        moments = source.reduce(
            sums, operator.add, chunk_bytes=chunk_bytes, check=False
        )
        return _next_state(state, axes, moments / weight).packed()

    def allowed(point: np.ndarray) -> float:
        sampling_error = abs(point[-1]) * math.sqrt(rank / weight)
        size = float(np.linalg.norm(point))
        tol = max(stopping.tol, _LEAST_TOL)
        return tol * max(size, _OF_SAMPLING_ERROR * sampling_error)

    root = first.singular_values[:, None] * to_numpy(double(first.axes))
    scaling = 1 / math.sqrt(weight)
    point = _State(first.mean, root * scaling, rest_norm(first) * scaling).packed()
    point, passes = fixed_point(step, point, allowed, stopping.max_iter)
    state = _State.unpacked(point, width)
    _, model = state.model(others, known)
    return replace(start, fill=partial(_fill_about, state.mean, model)), passes


def with_lost_noise(found: Principal, rank: int, known: float) -> Principal:
    """The PCA of rows filled by `rank` components, with the noise that they lack."""
    noise = noise_deviation(found.leading(min(rank, len(found.axes))))
    added = noise * math.sqrt(found.freedom * (1 - known) / known)
    most = min(found.count - 1, len(found.mean))
    spectrum = found.spectrum
    values = found.singular_values if spectrum is None else spectrum
    values = np.where(values > 0, np.hypot(values, added), 0)
    kept = len(found.axes)
    return replace(
        found,
        singular_values=values[:kept],
        left_out=None if spectrum is None else values[kept:],
        remainder=None,
        following=found.following and math.hypot(found.following, added),
        rest=math.hypot(rest_norm(found), added * math.sqrt(max(most - kept, 0))),
        norm=math.hypot(found.norm, added * math.sqrt(most)),
    )


def _fill_about(mean: np.ndarray, model: LowRankGaussian, rows: np.ndarray) -> None:
    rows -= mean
    model.fill(rows)
    rows += mean


def _chunk_sums(
    start: Filler,
    mean: np.ndarray,
    axes: np.ndarray,
    model: LowRankGaussian,
    chunk: Chunk,
) -> np.ndarray:
    """Packed as a state: the sums of the rows, their scores times them, and squares."""
    rows = start.standard(chunk)
    rows -= mean
    model.fill(rows)
    weights = np.ones(len(rows)) if chunk.weights is None else chunk.weights
    mixes = np.vstack([weights, (axes @ rows.T) * weights])
    return np.append(mixes @ rows, weights @ np.vecdot(rows, rows))


def _next_state(state: _State, axes: np.ndarray, moments: np.ndarray) -> _State:
    """By Nyström's approximation of the covariance from its product with the axes."""
    sums = _State.unpacked(moments, axes.shape[1])
    offset = sums.mean
    images = sums.root - np.outer(axes @ offset, offset)
    values, vectors = np.linalg.eigh(images @ axes.T)
    is_real = values > len(values) * EPSILON * values[-1]
    inverse_roots = is_real / np.sqrt(np.where(is_real, values, 1))
    root = (vectors * inverse_roots).T @ images
    rest = sums.rest - offset @ offset - np.vdot(root, root)

    # Any rotation is as good a root. The nearest to the last can be extrapolated.
    left, _, right = np.linalg.svd(state.root @ root.T)
    return _State(state.mean + offset, left @ right @ root, math.sqrt(max(rest, 0)))
