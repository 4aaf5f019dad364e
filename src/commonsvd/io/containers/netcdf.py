"""NetCDF files, through xarray."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.containers.conventions import Stored, as_declared, known_attributes
from commonsvd.io.containers.variables import Variable, on_disk
from commonsvd.io.files.description import portable_attributes
from commonsvd.io.files.science import science_module

# The format's own codes for an entry that was never written. Bytes have none.
_DEFAULT_FILLS = {
    "i2": -32767,
    "u2": 65535,
    "i4": -(2**31) + 1,
    "u4": 2**32 - 1,
    "i8": -(2**63) + 2,
    "u8": 2**64 - 2,
}
_DEFAULT_FILLS |= dict.fromkeys(("f4", "f8"), 15 * 2**119)
# xarray's unpacking knows neither those codes nor valid ranges, so it hands over the
# numbers as they are stored.
_AS_STORED = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords", "cache"),
    False,
)


def netcdf_variables(path: Path) -> dict[str, Variable]:
    arrays = {}
    file_attributes = {}
    for group, dataset in _open_groups(path).items():
        if not group.strip("/"):
            file_attributes = dataset.attrs
        with dataset:
            for name, node in dataset.variables.items():
                arrays[f"{group}/{name}".strip("/")] = _stored(
                    dataset, name, node, path.stat().st_size
                )
    return as_declared(path, arrays, partial(portable_attributes, file_attributes))


def _open_groups(path: Path) -> dict[str, Any]:
    xarray = science_module("xarray", path)
    with path.open("rb") as file:
        signature = file.read(4)
    if signature == b"CDF\x05":
        raise InputError(
            f"{path} is NetCDF of the kind CDF-5, which is not read: "
            "convert it with nccopy -k nc4"
        )
    # About square matrices, whose axes have one name.
    with warnings.catch_warnings(action="ignore"):
        if signature.startswith(b"CDF"):
            return {
                "": xarray.open_dataset(path.resolve(), engine="scipy", **_AS_STORED)
            }
        science_module("h5netcdf", path)
        return xarray.open_groups(
            path.resolve(), engine="h5netcdf", phony_dims="sort", **_AS_STORED
        )


def _stored(dataset: Any, name: str, node: Any, file_size: int) -> Stored:
    fetch = partial(_fetch, dataset, name)
    variable = on_disk(
        node.shape, node.dtype, fetch, file_size, node.encoding.get("chunksizes")
    )
    attributes = known_attributes(node.attrs)
    fill = _DEFAULT_FILLS.get(node.dtype.str[1:])
    if fill is not None:
        attributes.setdefault(
            "fillvalue", float(fill) if node.dtype.kind == "f" else fill
        )
    dimensions = tuple(
        None if title.startswith("phony_dim_") else title for title in node.dims
    )
    if len(set(node.dims)) < node.ndim:  # xarray would warn at every slice
        node.dims = tuple(f"{title}_{axis}" for axis, title in enumerate(node.dims))
    read_attributes = partial(portable_attributes, node.attrs)
    return Stored(variable, attributes, dimensions, read_attributes=read_attributes)


def _fetch(dataset: Any, name: str, index: Any) -> np.ndarray:
    """xarray opens the file again when it is needed.

    It stays open only between the parts of a streamed array.
    """
    node = dataset.variables[name]
    if index is ...:
        with dataset:
            return node.to_numpy()
    return node[index].to_numpy()
