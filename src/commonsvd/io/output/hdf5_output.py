"""Writing HDF5 files, and NetCDF files, which are HDF5 with named dimensions."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from io import FileIO
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.containers.variables import AXIS_KINDS
from commonsvd.io.files.science import science_module
from commonsvd.io.output.naming import Naming, are_dates, storable

_CHUNK_BYTES = 1 << 20  # the size of HDF5's cache
# NetCDF has no booleans or half floats, and takes one value of each 16-bit type for a
# gap.
_NETCDF_TYPES = {
    "bool": "int8",
    "float16": "float32",
    "int16": "int32",
    "uint16": "int32",
}
_TIME_UNITS = {"D": "days", "s": "seconds", "us": "microseconds"}


def write_hdf5(file: Path, arrays: Mapping[str, np.ndarray]) -> None:
    import h5py

    with creating(file, h5py.File) as (archive, _):
        archive.update(arrays)


def stream_hdf5(
    file: Path, first: np.ndarray, rest: Iterator[np.ndarray], naming: Naming
) -> tuple[int, ...]:
    import h5py

    item = first.shape[1:]
    with creating(file, h5py.File) as (archive, stream):
        data = archive.create_dataset(
            "data",
            (0, *item),
            first.dtype,
            maxshape=(None, *item),
            chunks=_chunk(first),
        )
        for array in chain([first], rest):
            data.resize(len(data) + len(array), axis=0)
            data[len(data) - len(array) :] = array
            stream.check()
        archive.update(naming.beside("data"))
        return data.shape


def _chunk(first: np.ndarray) -> tuple[int, ...]:
    """As many items as fit in HDF5's cache, and no more than come at a time."""
    item_bytes = max(1, first[:1].nbytes)
    items = min(len(first), _CHUNK_BYTES // item_bytes)
    return (max(1, items), *first.shape[1:])


def write_netcdf(
    file: Path,
    path: object,
    arrays: Mapping[str, np.ndarray],
    namings: Mapping[str, Naming],
) -> None:
    with creating(file, science_module("h5netcdf", path).File) as (archive, _):
        dimensions = _Dimensions(archive, set(arrays))
        for name, values in arrays.items():
            axes = dimensions.of(name, values.shape, namings[name])
            variable = new_variable(archive, path, name, axes, values.dtype)
            variable[...] = values.astype(variable.dtype, copy=False)
        dimensions.write_coordinates()


def stream_netcdf(
    file: Path,
    path: object,
    first: np.ndarray,
    rest: Iterator[np.ndarray],
    naming: Naming,
) -> tuple[int, ...]:
    with creating(file, science_module("h5netcdf", path).File) as (archive, stream):
        dimensions = _Dimensions(archive, {"data"})
        axes = dimensions.of("data", (None, *first.shape[1:]), naming)
        data = new_variable(
            archive, path, "data", axes, first.dtype, chunks=_chunk(first)
        )
        length = 0
        for array in chain([first], rest):
            archive.resize_dimension(axes[0], length + len(array))
            data[length : length + len(array)] = array.astype(data.dtype, copy=False)
            length += len(array)
            stream.check()
        dimensions.write_coordinates()
    return (length, *first.shape[1:])


def new_variable(
    archive: Any,
    path: object,
    name: str,
    axes: tuple[str, ...],
    dtype: np.dtype,
    **layout: Any,
) -> Any:
    if dtype.kind == "c":
        raise InputError(
            f"{path} cannot hold complex numbers: end the name with .npy, .mat or .h5"
        )
    dtype = np.dtype(_NETCDF_TYPES.get(dtype.name, dtype.name))
    return archive.create_variable(
        name, axes, dtype, fillvalue=np.nan if dtype.kind == "f" else None, **layout
    )


class _Dimensions:
    """Arrays share a dimension where its title, length and names agree."""

    def __init__(self, archive: Any, taken: set[str]) -> None:
        self.archive = archive
        self.taken = taken
        self.made: dict[str, tuple[int | None, list[Any] | None]] = {}

    def of(
        self, name: str, shape: tuple[int | None, ...], naming: Naming
    ) -> tuple[str, ...]:
        """The dimensions of an array. A length of None can grow."""
        kinds = AXIS_KINDS.get(len(shape))
        axes: list[str] = []
        for axis, length in enumerate(shape):
            title = f"{name}_{axis}"
            names = None
            if kinds:
                kind = kinds[axis]
                given = re.sub(r"\W+", "_", naming.title(kind) or "").strip("_")
                title = given or f"{name}_{kind}"
                names = naming.names(kind)
            axes.append(self._dimension(title, (length, names), axes))
        return tuple(axes)

    def _dimension(
        self, title: str, content: tuple[int | None, list[Any] | None], used: list[str]
    ) -> str:
        """The first of title, title_2, ... that has this content or is still free."""
        unavailable = {*self.taken, *used}
        name = title
        number = 1
        while name in unavailable or self.made.get(name, content) != content:
            number += 1
            name = f"{title}_{number}"
        if name not in self.made:
            self.made[name] = content
            self.archive.dimensions[name] = content[0]
        return name

    def write_coordinates(self) -> None:
        import h5py

        for name, (_, names) in self.made.items():
            if not names:
                continue
            if are_dates(names):
                values, attributes = as_times(names)
            else:
                values = storable(names)
                attributes = {}
            dtype = h5py.string_dtype() if values.dtype == object else values.dtype
            variable = self.archive.create_variable(name, (name,), dtype, data=values)
            variable.attrs.update(attributes)


def as_times(dates: list[Any]) -> tuple[np.ndarray, dict[str, Any]]:
    """Whole numbers of the longest exact unit, as the CF conventions have them."""
    times = np.array(dates, "datetime64[us]")
    for unit in _TIME_UNITS:
        rounded = times.astype(f"datetime64[{unit}]")
        if (rounded == times).all():
            break
    attributes = {
        "units": f"{_TIME_UNITS[unit]} since 1970-01-01",
        "calendar": "proleptic_gregorian",
    }
    return rounded.astype(np.int64), attributes


class _PatientFile(FileIO):
    """A file that keeps a failure for later.

    The HDF5 library ends the process if a write fails while it closes.
    """

    failure: BaseException | None = None

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest and self.failure is None:
                rest = rest[super().write(rest) :]
        except (OSError, KeyboardInterrupt) as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure


@contextmanager
def creating(
    file: Path, library_file: Callable[..., Any]
) -> Iterator[tuple[Any, _PatientFile]]:
    with _PatientFile(file, "w+") as stream:
        try:
            with library_file(stream, "w") as archive:
                yield archive, stream
        finally:
            stream.check()
