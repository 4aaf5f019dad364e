"""The coordinates in which a set is diagonalised: whitened, and cut to a rank."""

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from commonsvd.basis.model.means import plain_mean
from commonsvd.basis.model.whitening import (
    fits_single,
    inverse_root,
    matched_covariances,
)
from commonsvd.basis.refine.unmixing.working_set import WorkingSet, projected
from commonsvd.engine.checks import as_array
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import double, like, namespace, to_numpy
from commonsvd.kernels.dense_factors import triangular_factor

# Balancing ends when the directions' energies are within this factor of each other.
_BALANCED = 1.05
_MOST_BALANCING_PASSES = 30  # each about halves the logarithm of that factor

# A singular value of the stacked set below this many eps of the largest is rounding.
_ROUNDING = 32


class Frame(NamedTuple):
    """A whitening W, or None, and orthonormal columns S in the whitened space."""

    whitening: np.ndarray | None
    span: np.ndarray

    @property
    def projection(self) -> np.ndarray:
        """W S, which makes Pᴴ C P of each matrix."""
        return self.span if self.whitening is None else self.whitening @ self.span

    @property
    def lift(self) -> np.ndarray:
        """What takes a pattern back to the channels."""
        if self.whitening is None:
            return self.span
        return np.linalg.solve(self.whitening.conj().T, self.span)


def chosen_frame(source: Source, whiten: Any, rank: int | None) -> Frame:
    """For `joint_diagonalize`'s arguments."""
    if whiten is True:
        return mean_frame(source, rank)
    if whiten is False:
        return _leading(source, Frame(None, np.eye(source.item_shape[0])), rank)
    return _leading(source, _given_frame(source, whiten), rank)


def mean_frame(source: Source, rank: int | None) -> Frame:
    """Whitened by the mean, and cut to its leading principal axes."""
    mean = plain_mean(source.widened())
    is_single = partial(_holds_singles, source)
    root = inverse_root(mean, f"the mean of {source.name}", source.dtype, is_single)
    return principal_frame(Frame(*root), rank, source.name)


def principal_frame(frame: Frame, rank: int | None, name: str) -> Frame:
    """A covariance's inverse root, cut to the directions of the largest variance."""
    if not _cuts(frame, rank, name):
        return frame
    _, axes = np.linalg.eigh(frame.span.conj().T @ frame.projection)
    return frame._replace(span=frame.span @ axes[:, :rank])


def _holds_singles(source: Source) -> bool:
    return source.is_single or source.reduce(_fits_single, operator.and_, check=False)


def _fits_single(chunk: Chunk) -> bool:
    return fits_single(chunk.values)


def _given_frame(source: Source, whiten: Any) -> Frame:
    if np.isscalar(whiten) or whiten is None:
        raise InputError(f"whiten is {whiten!r}: pass True, False or a covariance")
    in_order, _ = matched_covariances((whiten, whiten), source.labels)
    matrix = as_array(in_order, "whiten", 2, allow_complex=source.dtype.kind == "c")
    if matrix.shape != source.item_shape:
        raise InputError(
            f"whiten has shape {matrix.shape}: "
            f"pass a covariance of the matrices' shape, {source.item_shape}"
        )
    is_single = partial(fits_single, matrix)
    return Frame(*inverse_root(double(matrix), "whiten", matrix.dtype, is_single))


def _cuts(frame: Frame, rank: int | None, name: str) -> bool:
    """Whether the rank leaves out any direction. One that is too large is refused."""
    available = frame.span.shape[1]
    if rank is not None and rank > available:
        raise InputError(
            f"{rank} sources are asked for, but {name} has only {available} "
            "independent channels: ask for fewer"
        )
    return rank is not None and rank < available


def _leading(source: Source, frame: Frame, rank: int | None) -> Frame:
    """Cut to the leading vectors of the common SVD."""
    if not _cuts(frame, rank, source.name):
        return frame
    projection = frame.projection
    projection = projection * unit_factor(source, projection)
    _, axes = np.linalg.eigh(WorkingSet(source, projection).squares())
    return frame._replace(span=frame.span @ axes[:, ::-1][:, :rank])


def unit_factor(source: Source, projection: np.ndarray) -> float:
    """A power of two for the projection, after which no square leaves the range."""
    largest = float(_largest_entries(source).max())
    _, exponent = math.frexp(math.sqrt(largest) * np.abs(projection).max())
    return 2.0**-exponent


def _largest_entries(source: Source) -> np.ndarray:
    largest = source.reduce(
        _largest_of_chunk, lambda one, other: np.maximum(one, other)
    )
    if not largest.any():
        raise InputError("the matrices of positive weight are all zero")
    return largest.astype(np.float64)


def _largest_of_chunk(chunk: Chunk) -> np.ndarray:
    sizes = abs(chunk.values)
    if chunk.weights is not None:
        sizes *= like(chunk.weights > 0, sizes)[:, None, None]
    return to_numpy(namespace(sizes).max(sizes, axis=0))


def balanced_frame(source: Source, rank: int | None) -> Frame:
    """For a set with no mean that could whiten: Σ w C² becomes the identity.

    That is operator scaling. Its limit is unique up to a rotation, so like whitening
    it leaves an exact mixing orthogonal, whatever its condition.
    """
    frame = _range_frame(source)
    if _cuts(frame, rank, source.name):
        frame = _leading(source, Frame(None, np.eye(len(frame.span))), rank)
        factor = unit_factor(source, frame.span)
        frame = frame._replace(whitening=factor * np.eye(len(frame.span)))
    whitening, span = frame
    assert whitening is not None
    for _ in range(_MOST_BALANCING_PASSES):
        squares = WorkingSet(source, whitening @ span).squares()
        energies, axes = np.linalg.eigh(squares)
        energies = np.maximum(energies, np.finfo(float).eps * energies[-1])
        whitening = _stretched(whitening, span @ axes, energies**-0.25)
        if energies[-1] < _BALANCED * energies[0]:
            break
    return Frame(whitening, span)


def _stretched(
    whitening: np.ndarray, axes: np.ndarray, factors: np.ndarray
) -> np.ndarray:
    """Followed by a factor along each axis, and by the least of them elsewhere."""
    least = factors.min()
    return least * whitening + whitening @ axes * (factors - least) @ axes.conj().T


def _range_frame(source: Source) -> Frame:
    """The numerical range of the set, from QR factors, which square nothing."""
    largest = _largest_entries(source)
    # So that one channel's units do not decide the rank.
    sizes = largest.diagonal()
    scaling = np.diag(np.where(sizes > 0, sizes, largest.max()) ** -0.5)
    triangle = source.widened().reduce(partial(_triangle, scaling), _joined_triangles)
    _, values, rows = np.linalg.svd(triangle)
    kept = values > _ROUNDING * np.finfo(source.dtype).eps * values[0]
    span = rows[kept].conj().T
    return Frame(_stretched(scaling, span, values[kept] ** -0.5), span)


def _triangle(scaling: np.ndarray, chunk: Chunk) -> np.ndarray:
    assert chunk.weights is not None
    C = to_numpy(projected(scaling, False, chunk))
    stacked = C * np.sqrt(chunk.weights)[:, None, None]
    return triangular_factor(stacked.reshape(-1, len(scaling)))


def _joined_triangles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return triangular_factor(np.vstack([first, second]))
