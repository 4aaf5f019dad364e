"""An array with some axes in bases of their own, in memory or still at its source.

Tucker's methods are written once, on these two classes.
"""

import math
import operator
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np

from commonsvd.basis.model.scatter import Scatter
from commonsvd.basis.multiway.axes import (
    adjoints,
    contiguous,
    fibre_count,
    fibres,
    frobenius_norm,
    multiplied,
    multiplied_along,
    resized,
)
from commonsvd.basis.multiway.inputs import checked_norm, shape_of
from commonsvd.basis.multiway.spectra import (
    AxisSpectrum,
    as_matrices,
    axis_sums,
    axis_triangle,
    joined_triangles,
    spectrum_of_rows,
    spectrum_of_sums,
)
from commonsvd.engine.checks import computed
from commonsvd.engine.chunk import Chunk
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.resident import in_memory, is_resident
from commonsvd.engine.sources.source import CHUNK_BYTES, Source
from commonsvd.engine.thresholds import (
    COPIED_BYTES,
    SMALL_BYTES,
    STREAMED_GRAM_SIDE,
)
from commonsvd.kernels.arrays import Array, like, numpy_dtype, to_numpy
from commonsvd.linalg.svd.decomposition import svd

Factors: TypeAlias = dict[int, np.ndarray]  # for some axes, a matrix (side, rank)

_EIGH_MATRICES = 4  # of its input's size, that LAPACK's eigensolver holds


@dataclass(frozen=True)
class Held:
    """An array or a tensor in memory. If `precise`, spectra avoid squaring."""

    values: Array
    precise: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def held(self) -> "Held":
        return self

    def checked_norm(self, name: str) -> float:
        return checked_norm(Chunk(self.values, 0, None, name))

    def along(self, factors: Factors) -> "Held":
        """With these axes in these bases."""
        return Held(multiplied_along(self.values, adjoints(factors)), self.precise)

    def spectrum(self, axis: int, rank: int | None = None) -> AxisSpectrum:
        """With a `rank`, the pairs beyond it may be left out."""
        side = self.shape[axis]
        count = fibre_count(self.shape, axis)
        if rank and min(side, count) > max(STREAMED_GRAM_SIDE, rank):
            _, values, right = svd(fibres(self.values, axis), rank)
            return AxisSpectrum(to_numpy(values).astype(float), to_numpy(right).T)
        if side > count:
            return self._spectrum_of_long_axis(axis, rank)
        if self.precise:
            return spectrum_of_rows(axis_triangle(self.values, axis))
        matrices, place = as_matrices(self.values, axis)
        if matrices.nbytes <= CHUNK_BYTES:
            return spectrum_of_sums(axis_sums(self.values, axis))
        return _streamed(matrices).summed(1 + place)

    def distance(self, core: Array, factors: Factors) -> float:
        """‖array − model‖, from the entries themselves."""
        return _streamed(self.values).distance(core, factors)

    def _spectrum_of_long_axis(self, axis: int, rank: int | None) -> AxisSpectrum:
        """The few fibres are first combined into as few as the rank."""
        rows = Held(fibres(self.values, axis), self.precise)
        if rank and rank < rows.shape[0]:
            rows = rows.along({0: rows.spectrum(0).vectors[:, :rank]})
        return spectrum_of_rows(rows.values)


@dataclass(frozen=True)
class Streamed:
    """A source whose chunks are put in the bases of `factors` as they are read.

    Its first axis, along which it is read, is in no basis.
    """

    source: Source
    precise: bool = False
    factors: Factors = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        ranks = {axis: vectors.shape[1] for axis, vectors in self.factors.items()}
        return resized(shape_of(self.source), ranks)

    def held(self) -> Held:
        needed = math.prod(self.shape) * self.source.dtype.itemsize
        require_memory(needed, "The reduced array", "choose lower ranks")
        project = partial(_projected, self.factors)
        values = computed(self.source.map(project, self.shape[1:], check=False))
        if not self.source.on_device:
            values = to_numpy(values)
        return Held(values, self.precise)

    def checked_norm(self, name: str) -> float:
        return self.source.reduce(checked_norm, math.hypot, check=False)

    def along(self, factors: Factors) -> "Projection":
        """With these axes in these bases, and in memory if it is then small."""
        pending = self.factors | factors
        first = pending.pop(0, None)
        if first is not None:
            term = partial(_first_axis_term, pending, first)
            total = self.source.reduce(term, operator.add, check=False)
            return Held(total, self.precise)
        reduced = Streamed(self.source, self.precise, pending)
        size = math.prod(reduced.shape) * self.source.dtype.itemsize
        is_small = pending and size <= SMALL_BYTES
        return reduced.held() if is_small else reduced

    def spectrum(self, axis: int, rank: int | None = None) -> AxisSpectrum:
        if axis == 0 or self.shape[axis] > fibre_count(self.shape, axis):
            return self.held().spectrum(axis, rank)
        if not self.precise:
            return self.summed(axis)
        triangle = partial(_triangle, self.factors, axis)
        rows = self.source.reduce(triangle, joined_triangles, check=False)
        return spectrum_of_rows(rows)

    def summed(self, axis: int) -> AxisSpectrum:
        needed = _EIGH_MATRICES * 8 * self.shape[axis] ** 2
        require_memory(needed, "The basis of an axis", "leave it out of the modes")
        sums = partial(_sums, self.factors, axis)
        return spectrum_of_sums(self.source.reduce(sums, operator.add, check=False))

    def distance(self, core: Array, factors: Factors) -> float:
        """‖source − model‖, from the entries themselves."""
        residual = partial(_residual_norm, to_numpy(core), factors)
        return self.source.widened().reduce(residual, math.hypot, check=False)


Projection: TypeAlias = Held | Streamed


def projection_of(source: Source, precise: bool = False) -> Projection:
    """The data where it lies, unless it is small or in memory but for its layout."""
    data = getattr(source, "data", None)
    size = source.size * source.dtype.itemsize
    is_modest = size <= COPIED_BYTES
    is_ready = is_resident(source) and numpy_dtype(data) == source.dtype
    if is_ready or (is_modest and not isinstance(data, np.memmap)):
        values = in_memory(source)
        if values is not None:
            return Held(contiguous(values), precise)
    streamed = Streamed(source, precise)
    return streamed.held() if size <= SMALL_BYTES else streamed


def _streamed(values: Array) -> Streamed:
    """An array in chunks, which bounds the temporaries and gives work to threads."""
    return Streamed(as_source(values, "X", values.ndim, allow_complex=True))


def _projected(factors: Factors, chunk: Chunk) -> Array:
    return multiplied_along(chunk.values, adjoints(factors))


def _sums(factors: Factors, axis: int, chunk: Chunk) -> Scatter:
    return axis_sums(_projected(factors, chunk), axis)


def _triangle(factors: Factors, axis: int, chunk: Chunk) -> np.ndarray:
    return axis_triangle(_projected(factors, chunk), axis)


def _first_axis_term(factors: Factors, first: np.ndarray, chunk: Chunk) -> Array:
    rows = first[chunk.start :][: len(chunk.values)]
    return multiplied(_projected(factors, chunk), 0, rows.conj().T)


def _residual_norm(core: np.ndarray, factors: Factors, chunk: Chunk) -> float:
    run = slice(chunk.start, chunk.start + len(chunk.values))
    core = like(core if 0 in factors else core[run], chunk.values)
    if 0 in factors:
        factors = factors | {0: factors[0][run]}
    return frobenius_norm(chunk.values - multiplied_along(core, factors))
