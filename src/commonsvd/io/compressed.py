"""A file of `commonsvd compress`, or a part of it, with its labels and attributes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.containers.compressed_arrays import (
    gap_type,
    open_with_description,
    with_gaps,
)
from commonsvd.io.described import Described
from commonsvd.io.files.description import Companion, Description
from commonsvd.io.files.loaded import LazyArray, dimensions


def open_compressed(path: Path, slices: list[slice]) -> Described:
    """The part that `slices` of the first axes select. It is decoded on demand."""
    array, description = open_with_description(path)

    cuts = [*slices, *[slice(None)] * (array.ndim - len(slices))]
    ranges = [range(n)[cut] for n, cut in zip(array.shape, cuts, strict=False)]
    if len(cuts) > array.ndim or not all(ranges):
        raise InputError(
            f"the slice selects nothing of {path}, which is {dimensions(array.shape)}: "
            "give at most one range for each axis, counting from 0"
        )

    notes = ["masked values are written as NaN"] if array.is_masked else []

    def read(start: int, stop: int) -> np.ndarray:
        run = ranges[0][start:stop]
        first = slice(run.start, run.stop if run.stop >= 0 else None, run.step)
        return with_gaps(array, (first, *cuts[1:]))

    shape = tuple(map(len, ranges))
    values = LazyArray(str(path), shape, gap_type(array), read, array.chunks)
    if ranges != [range(length) for length in array.shape]:
        description = _sliced(description, cuts)
        if description.nifti_header is not None:
            description = replace(description, nifti_header=None)
            notes.append(
                "a slice does not keep the NIfTI header, which placed the whole"
            )
    return Described(values, description, notes)


def _sliced(description: Description, cuts: list[slice]) -> Description:
    names = [
        None if labels is None else labels[cut]
        for labels, cut in zip(description.names, cuts, strict=False)
    ]
    by_title = dict(zip(description.titles, cuts, strict=False))
    companions = {}
    for name, companion in description.companions.items():
        index: list[Any] = [
            by_title.get(title, slice(None)) for title in companion.dimensions
        ]
        values = companion.values[(*index, ...)]
        companions[name] = Companion(companion.dimensions, values, companion.attributes)
    return replace(description, names=tuple(names), companions=companions)
