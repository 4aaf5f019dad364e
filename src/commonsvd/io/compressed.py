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
from commonsvd.io.output.described_output import check_described_output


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


def suited_to(output: Path, array: Described) -> Described:
    """Axes of length one stay, with their labels, unless the format has too few."""
    shape = array.values.shape
    kept = [axis for axis, length in enumerate(shape) if length > 1]
    try:
        check_described_output(output, shape)
    except InputError:
        if not 0 < len(kept) < len(shape):
            raise
        check_described_output(output, tuple(shape[axis] for axis in kept))
        axes = array.description.axes(len(shape))
        titles, names = zip(*(axes[axis] for axis in kept), strict=True)
        description = Description(array.description.name, titles, names)
        return Described(np.squeeze(array.values[:]), description, array.notes)
    return array


def summary(path: Path) -> dict[str, Any]:
    """What the header says. No tile is decoded."""
    array, description = open_with_description(path)
    titles = description.titles if any(description.titles) else None
    return {"name": description.name, "axes": titles, **array._facts()}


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
