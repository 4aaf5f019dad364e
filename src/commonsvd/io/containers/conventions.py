"""What NetCDF, HDF5 and Zarr arrays declare in the manner of the CF conventions."""

import posixpath
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.containers.variables import Axis, Role, Variable, as_names, unpacked
from commonsvd.io.files.description import Attributes, Companion, Description
from commonsvd.io.files.loaded import require_array
from commonsvd.io.files.packing import (
    PACKING_ATTRIBUTES,
    as_text,
    declared_packing,
    is_gap_code,
    plain_name,
)

# These list the variables that only describe another.
_COMPANIONS = (
    "coordinates",
    "bounds",
    "climatology",
    "gridmapping",
    "ancillaryvariables",
    "cellmeasures",
)
_ATTRIBUTES = {*PACKING_ATTRIBUTES, *_COMPANIONS, "units", "calendar"}


@dataclass
class Stored:
    """An array as its container has it."""

    variable: Variable
    attributes: dict[str, Any]
    # Each is also the name, or the path, of its coordinate.
    dimensions: tuple[str | None, ...] = ()
    fill: Any = None  # what stands where nothing was written
    read_attributes: Callable[[], Attributes] = dict  # all that a copy keeps


def known_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Only those that we act on, since the others may be large or unreadable."""
    return {
        plain_name(name): attributes[name]
        for name in attributes
        if plain_name(name) in _ATTRIBUTES
    }


def as_declared(
    path: Path, arrays: dict[str, Stored], file_attributes: Callable[[], Attributes]
) -> dict[str, Variable]:
    """The arrays unpacked, with their coordinates as names.

    Coordinates and their like are not taken for data.
    """
    found = {}
    for name, stored in arrays.items():
        title = f"{name} in {path}" if name else path
        found[name] = _unpacked(stored, title)

    def named_axis(dimension: str | None, coordinate: str | None) -> Axis:
        title = posixpath.basename(dimension) if dimension else dimension
        if not coordinate:
            return Axis(title)
        attributes = arrays[coordinate].attributes
        return Axis(title, partial(_names, found[coordinate], attributes, coordinate))

    for name, stored in arrays.items():
        companions = _companions(name, arrays)
        axes = range(len(stored.dimensions))
        coordinates = [_coordinate(name, axis, companions, arrays) for axis in axes]
        others = list(filter(None, [*coordinates, *companions]))
        for other in others:
            found[other].role = Role.AUXILIARY
        found[name].describe = partial(
            _description, stored, others, arrays, file_attributes
        )
        if any(stored.dimensions):
            found[name].axes = tuple(map(named_axis, stored.dimensions, coordinates))
            found[name].nesting = tuple(axes)
    return found


def _description(
    stored: Stored,
    others: list[str],
    arrays: dict[str, Stored],
    file_attributes: Callable[[], Attributes],
) -> Description:
    """An array's attributes, with its companions and theirs, such as bounds."""
    indirect = [name for other in others for name in _companions(other, arrays)]
    companions = {}
    for name in dict.fromkeys(others + indirect):
        other = arrays[name]
        variable = _unpacked(other, name)
        titles = tuple(posixpath.basename(title or "") for title in other.dimensions)
        short = posixpath.basename(name)
        if len(variable.shape) == 1 and not any(titles):
            titles = (short,)  # HDF5's scales do not name their own axis
        if variable.fault or len(titles) != len(variable.shape) or not all(titles):
            continue
        require_array(name, variable.shape, variable.dtype)
        values = np.asarray(variable.load())
        if values.dtype == object:
            values = np.array(as_names(values), object).reshape(values.shape)
        companions[short] = Companion(titles, values, other.read_attributes())
    return Description(
        attributes=stored.read_attributes(),
        file_attributes=file_attributes(),
        companions=companions,
    )


def _companions(name: str, arrays: dict[str, Stored]) -> list[str]:
    """The arrays that this one's attributes list as describing it."""
    companions = []
    for kind in _COMPANIONS:
        for word in as_text(arrays[name].attributes.get(kind, "")).split():
            other = _nearest(word, name, arrays)
            if other:
                companions.append(other)
    return companions


def _unpacked(stored: Stored, title: object) -> Variable:
    variable = stored.variable
    attributes = stored.attributes
    if "fillvalue" not in attributes and is_gap_code(stored.fill, variable.dtype):
        attributes = attributes | {"fillvalue": stored.fill}
        variable.notes.append(f"the fill value {stored.fill} is read as a gap")
    try:
        return unpacked(variable, declared_packing(attributes, variable.dtype, title))
    except InputError as error:
        return replace(variable, fault=str(error))


def _nearest(wanted: str, user: str, arrays: dict[str, Stored]) -> str | None:
    """Look for a name in the group of the array `user`, and then in each above."""
    groups = user.split("/")[:-1]
    for depth in range(len(groups), -1, -1):
        absolute = posixpath.normpath(posixpath.join("/", *groups[:depth], wanted))
        name = absolute.lstrip("/")
        if name in arrays:
            return name
    return None


def _coordinate(
    name: str, axis: int, companions: list[str], arrays: dict[str, Stored]
) -> str | None:
    """The vector that is named after an axis.

    Failing that, a list of text along it, such as stations' names.
    """
    dimension = arrays[name].dimensions[axis]
    if dimension is None:
        return None
    candidates = [_nearest(dimension, name, arrays)]
    for other in companions:
        is_text = arrays[other].variable.dtype.kind in "SUOT"
        if is_text and arrays[other].dimensions == (dimension,):
            candidates.append(other)
    length = arrays[name].variable.shape[axis]
    for candidate in candidates:
        if candidate and arrays[candidate].variable.shape == (length,):
            return candidate
    return None


def _names(
    coordinate: Variable, attributes: dict[str, Any], title: str
) -> list[Any] | None:
    if coordinate.fault:
        return None
    require_array(title, coordinate.shape, coordinate.dtype)
    values = coordinate.load()
    units = as_text(attributes.get("units", ""))
    if " since " in units:
        calendar = as_text(attributes.get("calendar", "standard"))
        values = _as_dates(values, units, calendar)
    return as_names(values)


def _as_dates(values: np.ndarray, units: str, calendar: str) -> np.ndarray:
    """Times stay numbers without xarray, or in units of no fixed length (months)."""
    with (
        suppress(ImportError, ValueError, OverflowError),
        warnings.catch_warnings(action="ignore"),
    ):
        import xarray

        times = xarray.Dataset(
            {"times": ("axis", values, {"units": units, "calendar": calendar})}
        )
        # Nanoseconds reach back only to 1678.
        coder = xarray.coders.CFDatetimeCoder(time_unit="us")
        dates = xarray.decode_cf(times, decode_times=coder)["times"].to_numpy()
        # 30 February is no date to Python.
        return dates.astype(str) if dates.dtype == object else dates
    return values
