"""`compress`: an array of any container, cut into tiles, to the bytes of a file."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from commonsvd.applications.compression.gaps import ordinary_values
from commonsvd.applications.compression.header import (
    BOUNDS,
    DTYPES,
    LONGEST_TILE_SIDE,
    MOST_AXES,
    MOST_TILE_VALUES,
    Header,
    deflate,
    frame,
)
from commonsvd.applications.compression.tile_encoder import Bound, encode_tile
from commonsvd.engine.blas import single_blas
from commonsvd.engine.checks import (
    as_numbers,
    check_count,
    check_shape,
    is_masked_array,
    require_dense,
)
from commonsvd.engine.labels.containers import unwrapped
from commonsvd.engine.memory import keep_freed_blocks
from commonsvd.engine.progress import progress
from commonsvd.engine.threads import ordered_map
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import is_tensor, to_numpy

Tile: TypeAlias = tuple[np.ndarray, np.ndarray | None]  # values, and their mask

_TILE_VALUES = 5_000_000  # enough to repay a learned basis, and quick to decode
_SLAB_BYTES = 512 << 20  # of a row of tiles, since files are read along the first axis


@dataclass(frozen=True)
class Outcome:
    """The bytes written, and the errors over the values that may have one."""

    size: int
    rms_error: float
    max_error: float
    error: float


def chosen_bound(**bounds: Any) -> tuple[str, float]:
    """The name and the size of the one bound that is not None."""
    given = [name for name in BOUNDS if bounds[name] is not None]
    if len(given) != 1:
        raise InputError(
            f"{' and '.join(given) or 'no bound'} given: pass exactly one of "
            "rms_error, max_error and error"
        )
    (name,) = given
    size = bounds[name]
    is_number = isinstance(size, Real) and not isinstance(size, bool)
    if not is_number or not 0 <= float(size) < math.inf:
        raise InputError(f"{name} is {size!r}: pass a finite number, zero or more")
    if name == "error" and size >= 1:
        raise InputError(
            f"error is {size!r}, which would keep nothing: it is a share, such as 0.01 "
            "for 1%"
        )
    return name, float(size)


def _as_source(data: Any) -> Any:
    """Something with a shape, a NumPy dtype and slices. What is on disk stays there."""
    if not hasattr(data, "dims"):  # an xarray is sliced as it is
        data = unwrapped(data, "X")
    require_dense(data, "X")
    if is_tensor(data):
        return to_numpy(data)
    has_dtype = isinstance(getattr(data, "dtype", None), np.dtype)
    if has_dtype and hasattr(data, "shape") and not isinstance(data, np.matrix):
        return data.to_numpy() if hasattr(data, "iloc") else data
    return as_numbers(data, "X")


def _check_source(source: Any) -> None:
    if source.dtype.str.encode() not in DTYPES:
        remedy = "convert it to integers, or to floats of at most 64 bits"
        if source.dtype.kind == "c":
            remedy = "stack its real and imaginary parts"
        raise InputError(f"X holds {source.dtype} values: {remedy}")
    if not 1 <= len(source.shape) <= MOST_AXES:
        raise InputError(
            f"X has shape {source.shape}: pass an array of 1 to {MOST_AXES} axes"
        )
    if any(map(math.isnan, source.shape)):
        raise InputError("X has an unknown shape: call compute_chunk_sizes() first")
    check_shape(source.shape, len(source.shape), "X")


def _default_tile(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """Equal shares of each axis. The longest side is cut, so short axes stay whole."""
    slab = max(1, _SLAB_BYTES // (math.prod(shape[1:]) * dtype.itemsize))
    longest = [min(slab, LONGEST_TILE_SIDE), *[LONGEST_TILE_SIDE] * (len(shape) - 1)]
    counts = [-(-n // most) for n, most in zip(shape, longest, strict=True)]
    while True:
        tile = [-(-n // count) for n, count in zip(shape, counts, strict=True)]
        if math.prod(tile) <= _TILE_VALUES:
            return tuple(tile)
        counts[tile.index(max(tile))] += 1


def _checked_tile(tile: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    if np.shape(tile) != (len(shape),):
        raise InputError(
            f"tile is {tile!r} for an array of shape {shape}: give a side for each axis"
        )
    sides = [check_count(side, "a side of tile") for side in tile]
    sides = list(map(min, sides, shape))
    if max(sides) > LONGEST_TILE_SIDE or math.prod(sides) > MOST_TILE_VALUES:
        raise InputError(
            f"tile is {tile!r}: a tile holds at most {MOST_TILE_VALUES:,} values, "
            f"and {LONGEST_TILE_SIDE:,} along an axis"
        )
    return tuple(sides)


def kept_values(keep: Any, dtype: np.dtype) -> np.ndarray:
    """Those that the dtype can hold, in it. NaN is always kept."""
    listed = np.ravel(() if keep is None else keep)
    if listed.dtype.kind not in "biuf":
        raise InputError(f"keep is {keep!r}: pass a number, or a list of them")
    with np.errstate(invalid="ignore", over="ignore"):
        held = listed.astype(dtype)
    if dtype.kind == "f":
        return held[np.isfinite(held)]
    return held[held == listed]


def _loaded(part: Any) -> Any:
    part = part.compute() if hasattr(part, "compute") else part  # Dask keeps masks so
    return part if is_masked_array(part) else np.asarray(part)


def _fill_value(source: Any) -> np.ndarray | None:
    """That of a masked array, or of a source whose slices are masked."""
    corner = _loaded(source[(slice(1),) * len(source.shape)])
    if not is_masked_array(corner):
        return None
    with np.errstate(over="ignore"):  # the default does not fit the narrow types
        return np.asarray(corner.fill_value).astype(source.dtype)


class Compression:
    """A checked request. `write` does the work."""

    def __init__(
        self,
        data: Any,
        bound: tuple[str, float],
        tile: Any = None,
        keep: Any = None,
        description: bytes = b"",
    ) -> None:
        self.source = _as_source(data)
        _check_source(self.source)
        shape = tuple(map(int, self.source.shape))
        dtype = self.source.dtype
        if tile is None:
            tile = _default_tile(shape, dtype)
        self.keep = kept_values(keep, dtype)
        self.header = Header(
            dtype,
            shape,
            _checked_tile(tile, shape),
            bound,
            _fill_value(self.source),
            deflate(description),
        )

    def _tiles(self) -> Iterator[Tile]:
        """A row of tiles is read at once, if it is small enough."""
        header = self.header
        slab_values = header.tile[0] * math.prod(header.shape[1:])
        by_slabs = slab_values * header.dtype.itemsize <= _SLAB_BYTES
        slab, run = np.empty(0), None
        for window in header.windows():
            if by_slabs and window[0] != run:
                run = window[0]
                slab = _loaded(self.source[run])
            if by_slabs:
                part = slab[(slice(None), *window[1:])]
            else:
                part = _loaded(self.source[window])
            values = np.asarray(part, header.dtype)
            yield values, np.ma.getmaskarray(part) if is_masked_array(part) else None

    def _each(self, title: str, function: Callable[[Tile], Any]) -> Iterator[Any]:
        keep_freed_blocks()
        # One thread's sums are the same whatever the number of threads.
        with progress(title, math.prod(self.header.counts)) as advance, single_blas():
            for result in ordered_map(function, self._tiles()):
                advance(1)
                yield result

    def root_mean_square(self) -> float:
        """That of the values which may have an error."""

        def measure(tile: Tile) -> tuple[float, int]:
            ordinary = ordinary_values(*tile, self.keep)
            return ordinary.root_mean_square(), ordinary.count

        return _pooled(list(self._each("Measuring", measure)))

    def write(self, put: Callable[[bytes], object]) -> Outcome:
        """Pass the parts of the file to `put`, in order."""
        kind, size = self.header.bound
        if kind == "error":
            size *= self.root_mean_square()
        bound = Bound(size, is_rms=kind != "max_error")

        start = self.header.to_bytes()
        put(start)
        written = len(start)
        errors, sizes = [], []
        largest = 0.0
        tiles = self._each("Compressing", lambda t: encode_tile(*t, bound, self.keep))
        for number, tile in enumerate(tiles):
            framed = frame(tile.body, start, number)
            put(framed)
            written += len(framed)
            errors.append((tile.errors.rms, tile.count))
            sizes.append((tile.root_mean_square, tile.count))
            largest = max(largest, tile.errors.largest)
        rms = _pooled(errors)
        return Outcome(written, rms, largest, rms and rms / _pooled(sizes))


def _pooled(parts: list[tuple[float, int]]) -> float:
    """The root mean square of all, from that of each part and its count."""
    total = max(1, sum(count for _, count in parts))
    return math.hypot(*(size * math.sqrt(count / total) for size, count in parts))


def compress(
    X: Any,
    *,
    rms_error: float | None = None,
    max_error: float | None = None,
    error: float | None = None,
    keep: Any = None,
    tile: tuple[int, ...] | None = None,
) -> bytes:
    """Compress an array under a bound on its error, which always holds.

    Give exactly one bound. It holds in the dtype of `X`, over the values that are
    finite and not masked. NaN, infinity and masks are restored exactly.

    Parameters
    ----------
    X : array_like
        Floats, integers or booleans, with one to five axes. A memory map, or an array
        of HDF5, Zarr, xarray or Dask, is read a part at a time.
    rms_error : float, optional
        The root mean square of the errors, in the units of `X`.
    max_error : float, optional
        The largest error of any value, in the units of `X`. Zero loses nothing.
    error : float, optional
        The relative error ‖X − decoded‖ / ‖X‖, in the Frobenius norm.
    keep : float or list of float, optional
        Values to restore exactly wherever they occur, such as a background of 0.
    tile : tuple of int, optional
        The shape of the parts that are coded apart. By default they hold up to five
        million values. Smaller ones make slices quicker to read, and the file larger.

    Returns
    -------
    bytes
        A self-contained file, for `decompress` or `CompressedArray`.

    Examples
    --------
    >>> import numpy as np
    >>> import commonsvd as cs
    >>> X = np.sin(np.arange(60_000, dtype=np.float32) / 500).reshape(20, 50, 60)
    >>> data = cs.compress(X, max_error=0.001)
    >>> bool(np.abs(cs.decompress(data) - X).max() <= 0.001), len(data) < X.nbytes / 20
    (True, True)
    """
    bound = chosen_bound(rms_error=rms_error, max_error=max_error, error=error)
    parts: list[bytes] = []
    Compression(X, bound, tile, keep).write(parts.append)
    return b"".join(parts)
