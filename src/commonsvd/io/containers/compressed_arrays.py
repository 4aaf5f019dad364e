"""What `compress` wrote, as the input of any command."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.applications.compression.decompressing import (
    CompressedArray,
    description_bytes,
)
from commonsvd.errors import InputError
from commonsvd.io.containers.variables import Axis, Variable, as_names
from commonsvd.io.files.description import Description


def open_with_description(path: Path) -> tuple[CompressedArray, Description]:
    array = CompressedArray(path)
    stored = description_bytes(array)
    try:
        description = Description.from_bytes(stored) if stored else Description()
        description.require_shape(array.shape)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return array, description


def gap_type(array: CompressedArray) -> np.dtype:
    """The dtype in which masked values can be NaN."""
    if array.is_masked and array.dtype.kind != "f":
        return np.promote_types(array.dtype, np.float32)
    return array.dtype


def with_gaps(array: CompressedArray, index: Any) -> np.ndarray:
    values = array[index]
    return values.astype(gap_type(array)).filled(np.nan) if array.is_masked else values


def csz_variables(path: Path) -> dict[str, Variable]:
    array, description = open_with_description(path)
    read = partial(with_gaps, array)
    axes = tuple(
        Axis(title, None if names is None else partial(as_names, names))
        for title, names in description.axes(array.ndim)
    )
    variable = Variable(
        array.shape, gap_type(array), partial(read, ...), read, array.chunks
    )
    variable.axes = axes
    variable.describe = lambda: description
    is_named = description.name != Description.name
    return {description.name if is_named else "": variable}
