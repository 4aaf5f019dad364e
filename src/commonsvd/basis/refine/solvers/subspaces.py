"""Energy kept at a rank, for sparse and factored sets, from products alone.

As in alternation, the best vectors of one side are leading eigenvectors. They are
sought only among the present ones, their gradient and their last change, as in LOBPCG.
The set's image of that small space is kept, so a step takes two products on each side.
"""

import functools
import math
import operator
from collections.abc import Iterator

import numpy as np

from commonsvd.basis.model.rotations import Point
from commonsvd.basis.model.spectrum import Spectrum, energy_along
from commonsvd.basis.model.structured import energy_roots
from commonsvd.basis.refine.driver import Step, Steps
from commonsvd.engine.sources.structured.base import StructuredSource
from commonsvd.kernels.arrays import double
from commonsvd.kernels.products import gram, squared_norms

_DOUBLE_EPS = float(np.finfo(np.float64).eps)

# Single precision finds the way down to this gain. Its energies are good to this share.
_SINGLE_LEAST_GAIN = 1e-8
_SINGLE_ERROR = 1e-6

# Gains below this share of the energy kept are rounding: that of the eigenvalues, and
# so many times the square of that of the vectors.
_EIGENVALUE_ROUNDING = 1e-14
_SQUARED_ROUNDINGS = 100

# A unit direction must keep this much of its square when it is made orthogonal again.
_INDEPENDENT = 0.5

# With U = V a step must win this share of what its slope promises, or be shortened.
_SUFFICIENT_GAIN = 0.25
_FIRST_SHIFT = 1 / 64  # of the largest eigenvalue
_MOST_SHIFTS = 12


def subspace_steps(
    source: StructuredSource, start: Point, symmetric: bool, exact_start: bool
) -> Steps:
    """In the source's precision, and then in double. The value is the energy lost.

    Gains are shares of that, or of the energy kept if that is less. With `exact_start`
    the first value is in double precision too.
    """
    point = start
    if source.is_single:
        if exact_start:
            yield Step(start, _Ascent(source.widened(), start, symmetric).lost)
        ascent = _Ascent(source, start, symmetric)
        for point, lost, gain in ascent.steps():
            # An upper bound, so that no point passes for better than it is.
            bound = lost + _SINGLE_ERROR * ascent.kept
            if gain < _SINGLE_LEAST_GAIN:
                break
            yield Step(point, bound, gain)
        point = orthonormal(point[0]), orthonormal(point[1])
    yield from _Ascent(source.widened(), point, symmetric).steps()


def orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Nearly orthonormal columns, made so in double precision."""
    vectors = double(vectors)
    return vectors @ np.linalg.inv(np.linalg.cholesky(gram(vectors), upper=True))


def kept_energy(
    source: StructuredSource, roots: np.ndarray, left: np.ndarray, right: np.ndarray
) -> float:
    """That of the vectors with these images, with each matrix times its root."""
    kept = 0.0
    for run in source.runs:
        cores = run.stacked(left[run.rows]).mT.conj() @ run.stacked(right[run.rows])
        kept += float(roots[run.places] ** 2 @ squared_norms(cores))
    return kept


class _Space:
    """Orthonormal columns, among which the vectors of one side or of both are sought.

    `images` holds the rows of each of those sides times the columns.
    """

    def __init__(self, vectors: np.ndarray, images: dict[int, np.ndarray]) -> None:
        self.columns = vectors
        self.images = images
        self.rank = vectors.shape[1]
        self.coordinates = np.eye(self.rank, dtype=double(vectors[:0]).dtype)

    def vectors(self) -> np.ndarray:
        return self.columns[:, : self.rank]

    def image(self, side: int, coordinates: np.ndarray | None = None) -> np.ndarray:
        """That of the present vectors, or of others in this space."""
        if coordinates is None:
            coordinates = self.coordinates
        return self.images[side] @ coordinates.astype(self.columns.dtype)

    def extend(self, columns: np.ndarray, images: dict[int, np.ndarray]) -> None:
        self.columns = np.hstack([self.columns, columns])
        for side, image in images.items():
            self.images[side] = np.hstack([self.images[side], image])
        self.coordinates = np.pad(self.coordinates, ((0, columns.shape[1]), (0, 0)))

    def restart(self) -> None:
        """Keep the present vectors, and the directions from which they came."""
        earlier = np.eye(len(self.coordinates), self.rank)
        turn, _ = np.linalg.qr(np.hstack([self.coordinates, earlier]))
        self.images = {side: self.image(side, turn) for side in self.images}
        self.columns = self.columns @ turn.astype(self.columns.dtype)
        self.coordinates = np.eye(turn.shape[1], self.rank, dtype=turn.dtype)


class _Ascent:
    """Energies are in the units of `energy_roots`."""

    def __init__(self, source: StructuredSource, start: Point, symmetric: bool) -> None:
        self.source = source
        self.dtype = source.work_dtype
        roots, _ = energy_roots(source)
        self.energy = float(roots**2 @ source.norms)
        # Each side takes half of a matrix's factor.
        factors = [np.repeat(roots[run.places], run.height) for run in source.runs]
        halves = np.sqrt(np.concatenate(factors))
        self.row_factors = halves.astype(np.finfo(self.dtype).dtype)[:, None]

        self.spaces = []
        groups = [(0, 1)] if symmetric else [(0,), (1,)]
        for sides, given in zip(groups, start, strict=False):
            vectors = given.astype(self.dtype)
            self.spaces.append(_Space(vectors, self._images(sides, vectors)))
        left, right = self.spaces[0].images[0], self.spaces[-1].images[1]
        self.kept = kept_energy(source, np.ones(len(roots)), left, right)

        eps = float(np.finfo(self.dtype).eps)
        self.rounding = _EIGENVALUE_ROUNDING + _SQUARED_ROUNDINGS * eps**2

    @property
    def lost(self) -> float:
        return self.energy - self.kept

    def steps(self) -> Steps:
        gain = math.inf
        while True:
            point = self.spaces[0].vectors(), self.spaces[-1].vectors()
            yield Step(point, self.lost, gain)
            gained = 0.0
            for space in self.spaces:
                self._extend(space)
                gained += self._renew(space)
            # Now that both spaces are there, a further turn needs no product.
            gained += sum(map(self._renew, self.spaces))
            for space in self.spaces:
                space.restart()
            self.kept += gained
            gained = max(0.0, gained - self.rounding * self.kept)
            size = min(abs(self.lost), self.kept) + _DOUBLE_EPS * self.energy
            gain = gained / size

    def _images(
        self, sides: tuple[int, ...], block: np.ndarray
    ) -> dict[int, np.ndarray]:
        return {
            side: self.source.image(side, block) * self.row_factors for side in sides
        }

    def _opposite(self, side: int) -> np.ndarray:
        """The image of the other side's vectors."""
        return self.spaces[0 if side else -1].image(1 - side)

    def _cores(
        self, image: np.ndarray, opposite: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each run, its part Q of `opposite`, and Qᴴ P for its part of `image`."""
        for run in self.source.runs:
            other = run.stacked(opposite[run.rows])
            yield other, other.mT.conj() @ run.stacked(image[run.rows])

    def _scatter(self, image: np.ndarray, opposite: np.ndarray) -> np.ndarray:
        """L of the matrices A V, or R of Uᴴ A, in the columns that have this image."""
        parts = (gram(cores) for _, cores in self._cores(image, opposite))
        return functools.reduce(operator.iadd, parts)

    def _extend(self, space: _Space) -> None:
        gradient = np.zeros_like(space.vectors())
        for side in space.images:
            parts = self._cores(space.image(side), self._opposite(side))
            rows = [(other @ cores).reshape(-1, space.rank) for other, cores in parts]
            values = np.concatenate(rows) * self.row_factors
            gradient += self.source.adjoint_image(side, values)
        directions = _new_directions(gradient, space.columns)
        space.extend(directions, self._images(tuple(space.images), directions))

    def _renew(self, space: _Space) -> float:
        """Move to better vectors within the space. Returns the energy gained."""
        images = space.images.items()
        parts = [self._scatter(own, self._opposite(side)) for side, own in images]
        scatter = np.sum(parts, axis=0)
        before = float(energy_along(space.coordinates, scatter).sum())
        if len(images) == 2:
            return self._renew_both(space, scatter, before)
        spectrum = Spectrum.of(scatter)
        space.coordinates = spectrum.vectors[:, : space.rank]
        return float(spectrum.values[: space.rank].sum()) - before

    def _renew_both(self, space: _Space, scatter: np.ndarray, before: float) -> float:
        """With U = V the eigenvectors may overshoot. A shift holds them back."""
        present = space.coordinates @ space.coordinates.conj().T
        top = np.linalg.norm(scatter, 2)
        for shift in (0, *(_FIRST_SHIFT * 2.0 ** np.arange(_MOST_SHIFTS))):
            trial = Spectrum.of(scatter + shift * top * present).vectors[
                :, : space.rank
            ]
            promised = energy_along(trial, scatter).sum() - before
            kept = self._scatter(space.image(0, trial), space.image(1, trial)).trace()
            gained = float(kept.real) - before / 2  # `scatter` counts both sides
            if gained > _SUFFICIENT_GAIN * promised:
                space.coordinates = trial
                return gained
        return 0.0


def _new_directions(block: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Orthonormal columns for what a block has beyond the `known` ones."""
    block = block - known @ (known.conj().T @ block)
    sizes = np.abs(block).max(axis=0)
    block = _whitened(block / np.where(sizes > 0, sizes, 1), np.finfo(block.dtype).eps)
    # Again, since that has magnified the rounding of what was taken out.
    return _whitened(block - known @ (known.conj().T @ block), _INDEPENDENT)


def _whitened(block: np.ndarray, least: float) -> np.ndarray:
    """The principal directions whose energy is above `least`."""
    values, vectors = np.linalg.eigh(gram(block))
    kept = values > least
    return block @ (vectors[:, kept] / np.sqrt(values[kept])).astype(block.dtype)
