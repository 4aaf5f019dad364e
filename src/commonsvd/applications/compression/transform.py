"""The transform of a tile, and its bytes.

A stage gives each axis levels of a wavelet, and then learned reflections. The next
stage works on the corner that is coarse along every axis.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeAlias

import numpy as np

from commonsvd.applications.bitstream.container import Reader, varint
from commonsvd.applications.compression.integers import read_integers, write_integers
from commonsvd.applications.compression.kernels.transforms import (
    BUNDLE,
    make_normals,
    transform_axis,
)
from commonsvd.engine.threads import parallel_map, thread_count
from commonsvd.kernels.cpu.vector.lanes import allocate, lane_count, vector_count

MOST_RANK = 512
MOST_STAGES = 16
_LEVEL_CODES = 32
_SCRATCH_VECTORS = 256  # so that the bundles of a short axis are not too small
_SHORT = 16
_SHARE_WORK = 1 << 18  # values in a pass that repay waking a thread
_REFLECTIONS_PER_PASS = 16  # that take as long as moving the values


@dataclass(frozen=True, eq=False)
class AxisBasis:
    """`directions` has a row of whole numbers for each learned vector.

    Reflection k takes row k, from its entry k on, to the k-th coordinate. So the basis
    is orthogonal however coarsely its vectors are stored.
    """

    levels: int = 0
    directions: np.ndarray | None = None

    @property
    def rank(self) -> int:
        return 0 if self.directions is None else len(self.directions)

    @cached_property
    def normals(self) -> np.ndarray:
        if self.directions is None:
            return np.zeros((0, 0))
        normals = np.zeros(self.directions.shape)
        make_normals(self.directions.astype(np.float64), normals)
        return normals


Stage: TypeAlias = list[AxisBasis]


def coarse_length(length: int, levels: int) -> int:
    return ((length - 1) >> levels) + 1


def most_levels(length: int) -> int:
    """The last of them leaves one coarse value."""
    return (length - 1).bit_length()


@lru_cache(maxsize=64)
def _orders(length: int, levels: int) -> np.ndarray:
    """The places in order, and those of the wavelet's coefficients, coarsest first."""
    places = np.arange(length)
    bands = [places[:: 1 << levels]]
    bands += [places[1 << level :: 2 << level] for level in reversed(range(levels))]
    return np.array([places, np.concatenate(bands)])


def apply_axis(
    values: np.ndarray,
    axis: int,
    levels: int = 0,
    normals: np.ndarray | None = None,
    inverse: bool = False,
    length: int | None = None,
) -> None:
    """Transform one axis of a contiguous array, or its first `length`, in place."""
    if normals is None:
        normals = np.zeros((0, 0))
    if levels == 0 and len(normals) == 0:
        return
    whole = values.shape[axis]
    length = length or whole
    vectors = BUNDLE
    if len(normals) == 0:
        wanted = max(BUNDLE, _SCRATCH_VECTORS // max(length, _SHORT))
        vectors = min(wanted, vector_count(values.size // whole, values.dtype))
    stack = values.reshape(math.prod(values.shape[:axis]), whole, -1)
    rounded = normals.astype(values.dtype)
    orders = _orders(length, levels)
    work = values.size * (1 + len(normals) // _REFLECTIONS_PER_PASS)
    shares = min(thread_count(), work // _SHARE_WORK) if work >= 2 * _SHARE_WORK else 1

    def transform(share: int) -> None:
        scratch = allocate((length + lane_count(values.dtype), vectors), values.dtype)
        transform_axis(
            stack, levels, rounded, orders, scratch, inverse, (share, shares)
        )

    parallel_map(transform, range(shares))


def coarse_box(shape: tuple[int, ...], stage: Stage) -> tuple[slice, ...]:
    """The corner that the next stage works on. A learned axis stays whole."""
    return tuple(
        slice(length if basis.rank else coarse_length(length, basis.levels))
        for length, basis in zip(shape, stage, strict=True)
    )


def synthesise(coefficients: np.ndarray, stages: list[Stage]) -> None:
    """From coefficients to values, in place."""
    if not stages:
        return
    stage, *later = stages
    if later:
        box = coarse_box(coefficients.shape, stage)
        corner = coefficients[box].copy()
        synthesise(corner, later)
        coefficients[box] = corner
    # The last axis is the slowest, and goes first, while many of its fibres are zero.
    for axis in reversed(range(len(stage))):
        basis = stage[axis]
        apply_axis(coefficients, axis, basis.levels, basis.normals, inverse=True)


def write_stages(stages: list[Stage]) -> bytes:
    parts = [varint(len(stages))]
    for stage in stages:
        for basis in stage:
            parts.append(varint(basis.levels + _LEVEL_CODES * basis.rank))
            if basis.directions is not None:
                parts.append(write_integers(basis.directions, smooth=False))
    return b"".join(parts)


def read_stages(reader: Reader, shape: tuple[int, ...]) -> list[Stage]:
    stages = []
    count = reader.number(MOST_STAGES)
    for index in range(count):
        size = math.prod(shape)
        stages.append([_read_basis(reader, n, size // n) for n in shape])
        shape = tuple(side.stop for side in coarse_box(shape, stages[-1]))
        if math.prod(shape) == size and index < count - 1:
            raise reader.container.damaged("a stage of its transform has no successor")
    return stages


def _read_basis(reader: Reader, length: int, fibres: int) -> AxisBasis:
    rank, levels = divmod(reader.number(), _LEVEL_CODES)
    if levels > most_levels(length) or rank > min(length - 1, fibres, MOST_RANK):
        raise reader.container.damaged("its transform does not fit its shape")
    if rank == 0:
        return AxisBasis(levels)
    return AxisBasis(levels, read_integers(reader, (rank, length)))
