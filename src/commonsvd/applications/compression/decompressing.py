"""`decompress` and `CompressedArray`: from a file to an array, or to a part of it."""

import math
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.applications.compression.header import Frames, inflate
from commonsvd.applications.compression.tiles import decode_tile
from commonsvd.engine.memory import keep_freed_blocks, require_memory
from commonsvd.engine.progress import shown_map
from commonsvd.engine.threads import thread_count
from commonsvd.errors import InputError
from commonsvd.summaries import summary_html, summary_text

_WORK_BYTES = 32  # for each value of a tile while it is decoded


def _ranges(index: Any, shape: tuple[int, ...]) -> list[int | range]:
    """A place or a range for each axis, from NumPy's basic indexing."""
    parts = list(index) if isinstance(index, tuple) else [index]
    dots = [place for place, part in enumerate(parts) if part is Ellipsis]
    at = dots[0] if dots else len(parts)
    missing = len(shape) - len(parts) + len(dots)
    if missing < 0 or len(dots) > 1:
        raise IndexError(f"too many indices for an array of shape {shape}")
    parts[at : at + 1] = [slice(None)] * missing

    ranges: list[int | range] = []
    for axis, (part, length) in enumerate(zip(parts, shape, strict=True)):
        if isinstance(part, slice):
            ranges.append(range(length)[part])
        elif isinstance(part, bool) or not isinstance(part, int | np.integer):
            raise InputError(
                f"an index is a {type(part).__name__}: use integers and slices, and "
                "index the result further"
            )
        elif -length <= part < length:
            ranges.append(operator.index(part) % length)
        else:
            raise IndexError(f"index {part} is beyond axis {axis}, of length {length}")
    return ranges


def _overlaps(wanted: range, side: int) -> list[tuple[int, slice, slice]]:
    """For each tile that a rising range meets: its number, and the slices of the
    result and of the tile.
    """
    overlaps = []
    first = 0
    while first < len(wanted):
        tile, start = divmod(wanted[first], side)
        stop = min(first + len(range(start, side, wanted.step)), len(wanted))
        end = wanted[stop - 1] % side + 1
        overlaps.append((tile, slice(first, stop), slice(start, end, wanted.step)))
        first = stop
    return overlaps


def _mapped(path: Path) -> memoryview:
    if path.stat().st_size == 0:  # which cannot be mapped
        return memoryview(b"")
    return np.memmap(path, np.uint8, "r").data


@contextmanager
def _naming(path: Path | None) -> Iterator[None]:
    """Let a refusal name the file, if there is one."""
    try:
        yield
    except InputError as error:
        if path is None:
            raise
        raise InputError(f"{path}: {error}") from error


class CompressedArray:
    """What `compress` wrote, as an array that decodes only the tiles in a slice.

    It takes integers and slices as NumPy does. `numpy.asarray` decodes all of it, and
    `dask.array.from_array` and the methods of this package take it as it is.

    Parameters
    ----------
    data : bytes or path
        The bytes, or a file that holds them. A file is mapped, not read.

    Attributes
    ----------
    shape : tuple of int
    dtype : numpy.dtype
    chunks : tuple of int
        The shape of a tile.
    bound : dict
        The bound under which it was written, such as ``{"max_error": 0.01}``.

    Examples
    --------
    >>> import numpy as np
    >>> import commonsvd as cs
    >>> X = np.arange(600).reshape(20, 30)
    >>> array = cs.CompressedArray(cs.compress(X, max_error=0, tile=(10, 10)))
    >>> array[3, :4]
    array([90, 91, 92, 93])
    """

    def __init__(
        self, data: bytes | bytearray | memoryview | str | os.PathLike
    ) -> None:
        self._path = None
        if isinstance(data, str | os.PathLike):
            self._path = Path(data).absolute()
            data = _mapped(self._path)
        with _naming(self._path):
            self._frames = Frames(data)
        header = self._frames.header
        self.shape = header.shape
        self.ndim = len(header.shape)
        self.dtype = header.dtype
        self.chunks = header.tile
        self.bound = dict([header.bound])

    def __reduce__(self) -> tuple[type, tuple[Path | bytes]]:
        return CompressedArray, (self._path or bytes(self._frames.data),)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def _facts(self) -> dict[str, Any]:
        size = len(self._frames.data)
        return {
            "shape": self.shape,
            "dtype": self.dtype,
            "tile": self.chunks,
            **self.bound,
            "bytes": size,
            "ratio": math.prod(self.shape) * self.dtype.itemsize / size,
        }

    def __repr__(self) -> str:
        return summary_text("CompressedArray", self._facts())

    def _repr_html_(self) -> str:
        return summary_html("CompressedArray", self._facts())

    @property
    def is_masked(self) -> bool:
        """Whether slices are masked arrays."""
        return self._frames.header.fill_value is not None

    def __getitem__(self, index: Any) -> Any:
        chosen = _ranges(index, self.shape)
        rising = []
        finish: list[int | slice] = []
        for part in chosen:
            if isinstance(part, int):
                rising.append(range(part, part + 1))
                finish.append(0)
            else:
                direction = slice(None, None, 1 if part.step > 0 else -1)
                rising.append(part[direction])
                finish.append(direction)
        return self._decode(rising)[tuple(finish)]

    def _tile(self, place: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray | None]:
        header = self._frames.header
        shape = tuple(side.stop - side.start for side in header.window(place))
        with _naming(self._path):
            body = self._frames.body(place)
            return decode_tile(body, shape, header.dtype, header.fill_value)

    def _decode(self, ranges: list[range]) -> np.ndarray:
        shape = tuple(map(len, ranges))
        at_once = min(thread_count(), math.prod(self._frames.header.counts))
        work = _WORK_BYTES * math.prod(self.chunks) * at_once
        size = math.prod(shape) * (self.dtype.itemsize + self.is_masked)
        require_memory(
            size + work, f"Decoding {'×'.join(map(str, shape))} values", "read a slice"
        )
        parts = list(product(*map(_overlaps, ranges, self.chunks)))
        keep_freed_blocks()
        values = np.empty(shape, self.dtype)
        mask = np.zeros(shape if self.is_masked else 0, bool)

        def decode(part: tuple[tuple[int, slice, slice], ...]) -> None:
            place, target, source = zip(*part, strict=True)
            tile, masked = self._tile(place)
            values[target] = tile[source]
            if self.is_masked and masked is not None:
                mask[target] = masked[source]

        for _ in shown_map("Decompressing", decode, parts):
            pass
        if self.is_masked:
            fill_value: Any = self._frames.header.fill_value
            return np.ma.MaskedArray(values, mask, fill_value=fill_value)
        return values


def description_bytes(array: CompressedArray) -> bytes:
    """The labels and attributes, as the command stored them."""
    with _naming(array._path):
        return inflate(array._frames.header.description)


def decompress(
    data: bytes | bytearray | memoryview | str | os.PathLike, index: Any = ...
) -> np.ndarray:
    """Restore an array that `compress` wrote. Every machine gives the same values.

    Parameters
    ----------
    data : bytes or path
        The bytes, or a file that holds them.
    index : int, slice or tuple of them, optional
        The part to decode, such as ``numpy.s_[3, :, 10:20]``. Only the tiles that it
        meets are read.

    Returns
    -------
    ndarray
        In the shape and dtype that were compressed, and masked if that was.

    Raises
    ------
    InputError
        If the data is damaged, or comes from a later release.

    Examples
    --------
    >>> import commonsvd as cs
    >>> cs.decompress(cs.compress([[1, 2], [3, 4]], max_error=0), 1)
    array([3, 4])
    """
    return CompressedArray(data)[index]
