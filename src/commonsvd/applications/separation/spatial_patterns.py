"""Common spatial patterns: the filters whose output's variance tells classes apart."""

import operator
from functools import partial
from typing import NamedTuple

import numpy as np

from commonsvd.applications.separation.cues import minimised
from commonsvd.basis.model.whitening import inverse_root
from commonsvd.basis.refine.search import Search
from commonsvd.basis.refine.symmetry import check_symmetric_chunk
from commonsvd.basis.refine.unmixing.frames import Frame
from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, double, like, namespace, to_numpy
from commonsvd.linalg.products.signs import stable_signs

# Of the variance over all classes: a class that lacks a source is taken to have this.
_FAINTEST = 1e-10
_CLEARLY_NEGATIVE = 1e-3  # of that variance, far beyond rounding in single precision

_IF_ASYMMETRIC = (
    "Square matrices are taken for covariances: if these are trials, drop one sample"
)


class SpatialPatterns(NamedTuple):
    filters: np.ndarray
    patterns: np.ndarray
    scores: np.ndarray
    variances: np.ndarray  # of each filter's output in each class


def holds_covariances(source: Source) -> bool:
    rows, columns = source.item_shape
    return rows == columns


def _centred(trials: Array) -> Array:
    return trials - namespace(trials).mean(trials, axis=2, keepdims=True)


def _class_sums(shares: np.ndarray, classes: np.ndarray, chunk: Chunk) -> np.ndarray:
    """For each class, Σ share·covariance."""
    C = double(chunk.values)
    count, side, samples = C.shape
    if side == samples:
        check_symmetric_chunk(_IF_ASYMMETRIC, chunk)
    else:
        trials = _centred(C)
        C = trials @ trials.mT / samples
    own = slice(chunk.start, chunk.start + count)
    members = (classes[own] == np.arange(classes.max() + 1)[:, None]) * shares[own]
    return to_numpy(like(members, C) @ C.reshape(count, -1)).reshape(-1, side, side)


def spatial_patterns(
    source: Source,
    classes: np.ndarray,
    weights: np.ndarray,
    shrinkage: float,
    search: Search,
) -> SpatialPatterns:
    """All components, the most telling first. `classes` numbers each trial's from 0."""
    shares = weights / weights.sum()
    priors = np.bincount(classes, shares)
    sums = source.reduce(partial(_class_sums, shares, classes), operator.add)
    means = (sums + sums.mT) / (2 * priors[:, None, None])
    side = means.shape[1]
    if shrinkage:
        spherical = (
            np.trace(means, axis1=1, axis2=2)[:, None, None] / side * np.eye(side)
        )
        means += shrinkage * (spherical - means)

    with quiet_blas(side):
        pooled = np.tensordot(priors, means, 1)
        is_single = source.is_single and holds_covariances(source)
        name = f"the mean covariance of {source.name}"
        frame = Frame(*inverse_root(pooled, name, source.dtype, lambda: is_single))
        projection = frame.projection
        white = _definite(projection.T @ means @ projection, source.name)
        filters = _diagonalising(white, priors, search)

    variances = np.vecdot(filters @ white, filters)
    # The information that a Gaussian output's variance holds about the class.
    scores = (np.log(priors @ variances) - priors @ np.log(variances)) / 2
    order = np.argsort(-scores, kind="stable")
    patterns = frame.lift @ np.linalg.inv(filters)[:, order]
    signs = stable_signs(patterns)
    filters = signs.T * filters[order] @ projection.T
    return SpatialPatterns(
        filters, patterns * signs, scores[order], variances[:, order]
    )


def _definite(white: np.ndarray, name: str) -> np.ndarray:
    """The whitened class means, lifted clear of rounding."""
    least = float(np.linalg.eigvalsh(white).min())
    if least < -_CLEARLY_NEGATIVE:
        raise InputError(
            f"the mean of a class in {name} is not positive definite or semidefinite: "
            "pass covariances, or trials of shape (n_trials, n_channels, n_samples)"
        )
    return white + max(0, _FAINTEST - 2 * least) * np.eye(white.shape[1])


def _diagonalising(white: np.ndarray, priors: np.ndarray, search: Search) -> np.ndarray:
    """Filters of length one. Two classes are diagonalised exactly."""
    if len(white) == 2:
        return np.linalg.eigh(white[0]).eigenvectors.T
    run = minimised(white, priors, search)
    assert search.tol is not None
    run.warn_unless_converged(search.tol, stacklevel=4)
    return run.point / np.linalg.norm(run.point, axis=1, keepdims=True)


def output_variances(source: Source, filters: np.ndarray, log: bool) -> Array:
    """The variance of each filter's output in each trial, or its logarithm."""
    return source.map(partial(_variances, filters, log), (len(filters),))


def _variances(filters: np.ndarray, log: bool, chunk: Chunk) -> Array:
    X = double(chunk.values)
    xp = namespace(X)
    B = like(filters, X)
    if X.shape[1] == X.shape[2]:
        check_symmetric_chunk(_IF_ASYMMETRIC, chunk)
        outer = (B[:, :, None] * B[:, None, :]).reshape(len(B), -1)
        variances = X.reshape(len(X), -1) @ outer.mT
    else:
        variances = xp.mean(_centred(B @ X) ** 2, axis=2)
    if not log:
        return variances
    is_empty = to_numpy(xp.any(variances <= 0, axis=1))
    if is_empty.any():
        raise InputError(
            f"{chunk.name}[{chunk.start + is_empty.argmax()}] gives a filter no "
            "positive variance, and so no logarithm: remove the trial, or set log=False"
        )
    return xp.log(variances)
