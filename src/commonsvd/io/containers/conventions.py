"""What NetCDF, HDF5 and Zarr arrays declare about themselves, in the manner of the CF conventions."""

import posixpath
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.containers.variables import Axis, Role, Variable, as_names, unpacked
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
    dimensions: tuple[
        str | None, ...
    ] = ()  # each is also the name, or the path, of its coordinate
    fill: Any = None  # what stands where nothing was written


def known_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Only those that we act on, since the others may be large or unreadable."""
    return {
        plain_name(name): attributes[name]
        for name in attributes
        if plain_name(name) in _ATTRIBUTES
    }


def as_declared(path: Path, arrays: dict[str, Stored]) -> dict[str, Variable]:
    """The arrays unpacked, with their coordinates as names. Coordinates and their like are not taken for data."""
    found = {
        name: _unpacked(stored, f"{name} in {path}" if name else path)
        for name, stored in arrays.items()
    }
    for name, stored in arrays.items():
        words = " ".join(
            as_text(stored.attributes.get(kind, "")) for kind in _COMPANIONS
        ).split()
        companions = [_nearest(word, name, arrays) for word in words]
        coordinates = [
            _coordinate(name, axis, companions, arrays)
            for axis in range(len(stored.dimensions))
        ]
        for other in filter(None, [*companions, *coordinates]):
            found[other].role = Role.AUXILIARY
        if any(stored.dimensions):
            found[name].axes = tuple(
                Axis(
                    dimension and posixpath.basename(dimension),
                    partial(_names, found[source], arrays[source].attributes, source)
                    if source
                    else None,
                )
                for dimension, source in zip(
                    stored.dimensions, coordinates, strict=True
                )
            )
            found[name].nesting = tuple(range(len(stored.dimensions)))
    return found


def _unpacked(stored: Stored, title: object) -> Variable:
    variable, attributes = stored.variable, stored.attributes
    if "fillvalue" not in attributes and is_gap_code(stored.fill, variable.dtype):
        attributes = attributes | {"fillvalue": stored.fill}
        variable.notes.append(f"the fill value {stored.fill} is read as a gap")
    try:
        return unpacked(variable, declared_packing(attributes, variable.dtype, title))
    except InputError as error:
        return replace(variable, fault=str(error))


def _nearest(wanted: str, user: str, arrays: dict[str, Stored]) -> str | None:
    """A name is looked for in the group of the array that uses it, and then in each group above."""
    groups = user.split("/")[:-1]
    for depth in range(len(groups), -1, -1):
        name = posixpath.normpath(posixpath.join("/", *groups[:depth], wanted)).lstrip(
            "/"
        )
        if name in arrays:
            return name
    return None


def _coordinate(
    name: str, axis: int, companions: list[str | None], arrays: dict[str, Stored]
) -> str | None:
    """The vector that is named after an axis or, failing that, a list of text along it, such as stations' names."""
    if (dimension := arrays[name].dimensions[axis]) is None:
        return None
    texts = [
        other
        for other in companions
        if other and arrays[other].variable.dtype.kind in "SUOT"
    ]
    along = [other for other in texts if arrays[other].dimensions == (dimension,)]
    length = arrays[name].variable.shape[axis]
    candidates = filter(None, [_nearest(dimension, name, arrays), *along])
    return next(
        (other for other in candidates if arrays[other].variable.shape == (length,)),
        None,
    )


def _names(
    coordinate: Variable, attributes: dict[str, Any], title: str
) -> list[Any] | None:
    if coordinate.fault:
        return None
    require_array(title, coordinate.shape, coordinate.dtype)
    values = coordinate.load()
    if " since " in (units := as_text(attributes.get("units", ""))):
        values = _as_dates(
            values, units, as_text(attributes.get("calendar", "standard"))
        )
    return as_names(values)


def _as_dates(values: np.ndarray, units: str, calendar: str) -> np.ndarray:
    """Times stay numbers without xarray, and in units that have no fixed length, such as months."""
    with (
        suppress(ImportError, ValueError, OverflowError),
        warnings.catch_warnings(action="ignore"),
    ):
        import xarray

        times = xarray.Dataset(
            {"times": ("axis", values, {"units": units, "calendar": calendar})}
        )
        coder = xarray.coders.CFDatetimeCoder(
            time_unit="us"
        )  # nanoseconds reach back only to 1678
        dates = xarray.decode_cf(times, decode_times=coder)["times"].to_numpy()
        return (
            dates.astype(str) if dates.dtype == object else dates
        )  # 30 February is no date to Python
    return values
