"""The arrays in Zarr folders."""

from base64 import b64decode
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.io.containers.conventions import Stored, as_declared, known_attributes
from commonsvd.io.containers.single_cell import anndata_variables, is_anndata
from commonsvd.io.containers.variables import Variable, on_disk
from commonsvd.io.files.description import portable_attributes


def zarr_variables(path: Path) -> dict[str, Variable]:
    import zarr

    root = zarr.open(path.resolve(), mode="r")
    file_attributes: Any = {}
    if isinstance(root, zarr.Array):
        nodes = [("", root)]
    else:
        file_attributes = root.attrs
        nodes = sorted(root.members(max_depth=None))
    size = sum(file.stat().st_size for file in path.rglob("*"))
    arrays = {}
    for name, node in nodes:
        if isinstance(node, zarr.Array):
            arrays[name] = _stored(node, size)
    found = as_declared(path, arrays, partial(portable_attributes, file_attributes))
    if is_anndata(root):
        return anndata_variables(path, found, partial(nullcontext, root))
    return found


def _stored(node: Any, size: int) -> Stored:
    variable = on_disk(node.shape, node.dtype, node.__getitem__, size, node.chunks)
    attributes = known_attributes(node.attrs)
    dimensions = getattr(node.metadata, "dimension_names", None)
    if not dimensions:
        dimensions = node.attrs.get("_ARRAY_DIMENSIONS")
    if not dimensions or len(dimensions) != node.ndim:
        dimensions = ()
    if "_ARRAY_DIMENSIONS" in node.attrs and node.fill_value is not None:
        # That is where xarray and GDAL put the code for gaps in format 2.
        attributes.setdefault("fillvalue", node.fill_value)
    code = attributes.get("fillvalue")
    if isinstance(code, str) and code.endswith("="):
        with suppress(ValueError):  # xarray's form of a float in format 3
            attributes["fillvalue"] = np.frombuffer(b64decode(code), "<f8")
    read_attributes = partial(portable_attributes, node.attrs)
    return Stored(
        variable, attributes, tuple(dimensions), node.fill_value, read_attributes
    )
