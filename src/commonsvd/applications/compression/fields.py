"""A field is an array of whole numbers, held as floats. This turns it into bytes.

Its rows are cut into *strands*, which know nothing of each other and so can be coded on
several cores. A strand is a run of *pieces*, each one stream of the entropy coder.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from commonsvd.applications.bitstream import ans
from commonsvd.applications.bitstream.container import Reader, sized, varint, varints
from commonsvd.applications.compression.kernels.contexts import (
    MARGIN,
    count_busy_segments,
)
from commonsvd.applications.compression.kernels.rows import MOST_SYMBOLS, code_rows
from commonsvd.applications.compression.priors import new_model
from commonsvd.applications.compression.sampling import coprime_stride
from commonsvd.engine.threads import parallel_map

NEARNESS_UNIT = 16
_TYPES = (np.dtype(np.float32), np.dtype(np.float64))
_EXACT_IN_SINGLE = 2**24
_PIECE_SYMBOLS = 1 << 18  # listed before they are packed, so that they stay in cache
_MOST_NEIGHBOURS = 32  # of a row, with five axes
_MOST_STRANDS = 64  # that a file may have
# Busy segments from which there are two strands, and four. Each learns its own odds.
_SPLITS = (1 << 13, 1 << 16)
_COUNTED_ROWS = 1024


@dataclass(frozen=True)
class Neighbourhood:
    """For each axis: its nearness in sixteenths, and whether it has wavelet levels."""

    nearness: tuple[int, ...]
    has_levels: tuple[bool, ...]

    def walk(self, shape: tuple[int, ...], dtype: np.dtype) -> tuple[np.ndarray, ...]:
        """What the kernels need to go through the rows of a field, once."""
        *sides, length = shape
        strides = [math.prod(sides[axis + 1 :]) for axis in range(len(sides))]
        return (
            np.array([sides, strides, self.has_levels[:-1]], np.int64),
            np.array(self.nearness, np.float32) / NEARNESS_UNIT,
            np.zeros(math.prod(sides), np.uint8),  # which rows are not all zero
            np.empty(_MOST_NEIGHBOURS, np.int64),
            np.empty(_MOST_NEIGHBOURS, np.float32),
            np.empty((2, length + 2 * MARGIN), np.float32),
            np.zeros(length, dtype),  # stands for a row beyond the edge
        )


def field_type(largest: float) -> np.dtype:
    """The narrower type that holds every whole number up to this size."""
    return _TYPES[int(largest >= _EXACT_IN_SINGLE)]


def strands(rows: np.ndarray, limit: float = 0.0) -> list[tuple[int, int]]:
    """Runs of rows with about as many values above `limit` in each.

    They do not depend on the number of threads, so neither does a file.
    """
    if rows.size < _SPLITS[0]:
        return [(0, len(rows))]
    stride = coprime_stride(len(rows), _COUNTED_ROWS)
    busy = np.zeros(-(-len(rows) // stride), np.int64)
    count_busy_segments(rows, stride, limit, busy)
    work = stride * busy.cumsum()
    count = 1 << sum(int(work[-1]) >= least for least in _SPLITS)
    cuts = stride * np.searchsorted(work, np.arange(1, count) * work[-1] / count)
    return list(pairwise(sorted({0, *cuts.tolist(), len(rows)})))


def write_field(field: np.ndarray, around: Neighbourhood, trellis: bool) -> bytes:
    rows = field.reshape(-1, field.shape[-1])

    def write_strand(strand: tuple[int, int]) -> bytes:
        origin, end = strand
        model = new_model()
        walk = around.walk(field.shape, field.dtype)
        coder = ans.new_encoder(_PIECE_SYMBOLS + MOST_SYMBOLS * rows.shape[1])
        parts = [varint(len(rows) - end)]
        first = origin
        while first < end:
            coder.registers[:] = 0
            first = code_rows(coder, model, rows, (origin, first, end), walk, trellis)
            parts += [varint(end - first), sized(ans.pack(coder).rstrip(b"\0"))]
        return b"".join(parts)

    start = varints(_TYPES.index(field.dtype), *around.nearness)
    return start + b"".join(parallel_map(write_strand, strands(rows)))


_Piece: TypeAlias = tuple[tuple[int, int, int], memoryview]  # a span, and its stream


def _read_strands(reader: Reader, row_count: int) -> list[list[_Piece]]:
    found: list[list[_Piece]] = []
    first = 0
    while first < row_count:
        if len(found) == _MOST_STRANDS:
            raise reader.container.damaged("a field in it has too many strands")
        origin = first
        end = row_count - reader.number(row_count - first - 1)
        pieces = []
        while first < end:
            stop = end - reader.number(end - first - 1)
            pieces.append(((origin, first, stop), reader.sized()))
            first = stop
        found.append(pieces)
    return found


def read_field(
    reader: Reader, shape: tuple[int, ...], has_levels: tuple[bool, ...], trellis: bool
) -> np.ndarray:
    dtype = _TYPES[reader.number(len(_TYPES) - 1)]
    nearness = tuple(reader.number(NEARNESS_UNIT - 1, least=1) for _ in shape)
    around = Neighbourhood(nearness, has_levels)
    field = np.zeros(shape, dtype)
    rows = field.reshape(-1, shape[-1])

    def read_strand(pieces: list[_Piece]) -> None:
        model = new_model()
        walk = around.walk(shape, dtype)
        for span, stream in pieces:
            coder = ans.new_decoder(stream)
            code_rows(coder, model, rows, span, walk, trellis)
            if not ans.is_spent(coder):
                raise reader.container.damaged("its bits outlast its values")

    parallel_map(read_strand, _read_strands(reader, len(rows)))
    return field
