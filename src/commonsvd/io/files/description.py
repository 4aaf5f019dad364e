"""All that a file says about an array, so that a result of its shape can say it too."""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from commonsvd.engine.labels.axis import Axes, Labels, labels_from_file
from commonsvd.errors import InputError
from commonsvd.io.files.packing import PACKING_ATTRIBUTES, plain_name

# A value is text, or an array of numbers or text.
Attributes: TypeAlias = dict[str, str | np.ndarray]

# The formats' own bookkeeping, by plain names, which their libraries write afresh.
_INTERNAL = {
    "arraydimensions",
    "dimensionlabels",
    "dimensionlist",
    "ncproperties",
    "nc3strict",
    "netcdf4coordinates",
    "netcdf4dimid",
    "referencelist",
}
_SCALE_MARKS = ("CLASS", "NAME")  # HDF5's, on a coordinate
_BINARY_KINDS = "biufcMmS"


@dataclass(frozen=True)
class Companion:
    """An array that describes another: a coordinate, its bounds or a grid mapping."""

    dimensions: tuple[str, ...]
    values: np.ndarray
    attributes: Attributes = field(default_factory=dict)


@dataclass(frozen=True)
class Description:
    """The labels and attributes of an array of any number of axes.

    `titles` and `names` have an entry for each axis, or none. A coordinate is also
    among the `companions`, as it was stored: times keep their unit and calendar there.
    """

    name: str = "data"
    titles: tuple[str | None, ...] = ()
    names: tuple[np.ndarray | None, ...] = ()
    attributes: Attributes = field(default_factory=dict)
    file_attributes: Attributes = field(default_factory=dict)
    companions: dict[str, Companion] = field(default_factory=dict)
    nifti_header: np.ndarray | None = None  # its bytes

    def axes(self, ndim: int) -> list[tuple[str | None, np.ndarray | None]]:
        """The title and the names of each axis."""
        nothing = (None,) * ndim
        return list(zip(self.titles or nothing, self.names or nothing, strict=True))

    def labels(self, shape: tuple[int, ...]) -> Axes:
        """The axes' labels, as the engine compares them."""
        axes: list[Labels | None] = []
        for length, (title, names) in zip(shape, self.axes(len(shape)), strict=True):
            if names is None and title:
                axes.append(Labels(range(length), title, 0))
            else:
                axes.append(labels_from_file(names, title))
        return tuple(axes) if any(axes) else ()

    def require_shape(self, shape: tuple[int, ...]) -> None:
        """Refuse an array that this does not describe."""
        fits = {len(self.titles), len(self.names)} <= {0, len(shape)}
        for length, names in zip(shape, self.names, strict=False):
            fits = fits and (names is None or names.shape == (length,))
        lengths = dict(zip(self.titles, shape, strict=False))
        for companion in self.companions.values():
            sides = companion.values.shape
            fits = fits and len(companion.dimensions) == len(sides)
            for title, side in zip(companion.dimensions, sides, strict=False):
                fits = fits and lengths.setdefault(title, side) == side
        if not fits:
            raise InputError(
                f"the labels do not fit an array of shape {shape}: "
                "make the file again from its source"
            )

    def to_bytes(self) -> bytes:
        """JSON, which a general compressor shrinks well."""
        return json.dumps(self, default=_encoded).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Description":
        """The inverse of `to_bytes`. Anything else is refused."""
        try:
            return _decoded_description(json.loads(data))
        except (
            ValueError,
            TypeError,
            LookupError,
            AttributeError,
            RecursionError,
        ) as error:
            raise InputError(
                "the stored labels and attributes are damaged: "
                "make the file again from its source"
            ) from error


def portable_attributes(stored: Mapping[str, Any]) -> Attributes:
    """The attributes that hold for the unpacked values, in types that formats share."""
    left_out = {*_INTERNAL, *PACKING_ATTRIBUTES}
    if "scalefactor" not in map(plain_name, stored):
        left_out.remove("offset")  # without a scale it was not applied
    attributes = {}
    for name in stored:
        if plain_name(name) in left_out or name in _SCALE_MARKS:
            continue
        try:
            attributes[name] = _portable(stored[name])
        except (OSError, TypeError):  # such as HDF5's references, which point nowhere
            continue
    return attributes


def _portable(value: Any) -> str | np.ndarray:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, str):
        return str(value)
    items = value if isinstance(value, list) else np.ravel(value).tolist()
    if items and all(isinstance(item, str | bytes) for item in items):
        return np.array([_portable(item) for item in items])
    if all(isinstance(item, int | float) for item in items):
        numbers = np.asarray(value)
        if numbers.dtype.kind in "iuf":
            return numbers
        if numbers.dtype == bool:
            return numbers.astype(np.int8)  # NetCDF has no booleans
    return json.dumps(value)  # Zarr's may be any JSON


def _encoded(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return vars(value)
    if value.dtype.kind not in _BINARY_KINDS:
        return {"shape": value.shape, "text": list(map(str, value.flat))}
    # The changes of each byte from value to value repeat along an even coordinate.
    planes = np.frombuffer(value.tobytes(), np.uint8).reshape(-1, value.itemsize).T
    changes = np.diff(planes, prepend=np.uint8(0))
    content = b64encode(changes.tobytes()).decode()
    return {"shape": value.shape, "dtype": value.dtype.str, "bytes": content}


def _decoded_array(node: dict[str, Any]) -> np.ndarray:
    """It takes no more memory than its text, whatever shape it claims."""
    if "text" in node:
        values = np.array(list(map(_text, node["text"])), object)
    else:
        dtype = np.dtype(_text(node["dtype"]))
        if dtype.kind not in _BINARY_KINDS:
            raise ValueError(dtype)
        changes = np.frombuffer(b64decode(node["bytes"]), np.uint8)
        planes = changes.reshape(dtype.itemsize, -1).cumsum(axis=1, dtype=np.uint8)
        values = np.frombuffer(planes.T.tobytes(), dtype)
    return values.reshape(node["shape"])


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def _decoded_attributes(node: dict[str, Any]) -> Attributes:
    return {
        name: value if isinstance(value, str) else _decoded_array(value)
        for name, value in node.items()
    }


def _optional_array(node: dict[str, Any] | None) -> np.ndarray | None:
    return None if node is None else _decoded_array(node)


def _decoded_description(tree: dict[str, Any]) -> Description:
    companions = {
        name: Companion(
            tuple(map(_text, node["dimensions"])),
            _decoded_array(node["values"]),
            _decoded_attributes(node["attributes"]),
        )
        for name, node in tree["companions"].items()
    }
    return Description(
        name=_text(tree["name"]),
        titles=tuple(_text(title) if title else None for title in tree["titles"]),
        names=tuple(map(_optional_array, tree["names"])),
        attributes=_decoded_attributes(tree["attributes"]),
        file_attributes=_decoded_attributes(tree["file_attributes"]),
        companions=companions,
        nifti_header=_optional_array(tree["nifti_header"]),
    )
