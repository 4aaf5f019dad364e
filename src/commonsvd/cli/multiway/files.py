"""Reading arrays of any order, and writing what is made of them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.basis.multiway.parafac.fit import ParafacFit
from commonsvd.basis.multiway.tucker.fit import TuckerFit
from commonsvd.cli.inputs.sources import source_of
from commonsvd.cli.reading import Reading
from commonsvd.errors import InputError
from commonsvd.io.described import Described, open_described
from commonsvd.io.files.loaded import dimensions
from commonsvd.io.files.names import axis_naming, by_field
from commonsvd.io.output.described_output import check_described_output, write_described
from commonsvd.io.output.writing import ARCHIVE_ENDINGS, check_output, write_arrays
from commonsvd.io.pictures.images import is_image
from commonsvd.kernels.arrays import to_numpy


def open_stack(
    paths: list[Path],
    reading: Reading,
    *,
    like_it: Path | None = None,
    scheduler: str | None = None,
    allow_complex: bool = False,
) -> tuple[Described, Any]:
    """The array, also as a source. The output `like_it` must be able to hold it."""
    if like_it:
        check_described_output(like_it)
    data = open_described(paths, lazy=True, **reading)
    title = str(paths[0]) if len(paths) == 1 else "the stack"
    shape = data.values.shape
    if len(shape) < 2:
        raise InputError(f"{title} has only one axis: give a matrix or a stack")
    if like_it:
        check_described_output(like_it, shape)
    return data, source_of(data.labelled(), title, scheduler, allow_complex)


@dataclass(frozen=True)
class Reconstruction:
    """A model's array, which is made a run at a time as it is written."""

    fit: TuckerFit | ParafacFit

    @property
    def shape(self) -> tuple[int, ...]:
        return self.fit.shape

    @property
    def dtype(self) -> np.dtype:
        return to_numpy(self.fit.factors[0]).dtype

    def __getitem__(self, run: slice) -> np.ndarray:
        return to_numpy(self.fit.reconstruct(run))


def write_like(path: Path, values: Any, given: Described) -> None:
    """Write an array of the shape of the one `given`, with its description.

    A picture of whole numbers stays one, unless its format holds fractions.
    """
    dtype = given.values.dtype
    if (
        is_image(path)
        and path.suffix.lower() not in (".tif", ".tiff")
        and dtype.kind == "u"
    ):
        values = np.rint(values[:]).clip(0, np.iinfo(dtype).max).astype(dtype)
    write_described(path, values, given.description)


def check_core_output(path: Path, shape: tuple[int, ...]) -> None:
    if len(shape) > 2 and check_output(path) not in (".npy", *ARCHIVE_ENDINGS):
        raise InputError(
            f"{path} cannot hold the core of an array of {dimensions(shape)}: "
            "end the name with .npz, .mat, .h5, .nc or .npy"
        )


def component_names(count: int) -> list[str]:
    return [f"component {number}" for number in range(1, count + 1)]


def write_factors(
    path: Path, fit: TuckerFit | ParafacFit, inputs: list[Path]
) -> list[Path]:
    """The core or the weights, and a factor named for each axis. Returns the files."""
    arrays: dict[str, Any]
    if isinstance(fit, TuckerFit):
        arrays, axes = {"core": fit.core}, fit.modes
    else:
        arrays, axes = {"weights": fit.weights}, tuple(range(len(fit.shape)))
    namings = {}
    for axis, factor in zip(axes, fit.factors, strict=True):
        name = f"factor_{axis}"
        arrays[name] = factor
        namings[name] = axis_naming("row", fit.labels[axis] if fit.labels else None)
        if path.suffix.lower() not in ARCHIVE_ENDINGS:
            namings[name]["column_names"] = component_names(factor.shape[1])
    return write_arrays(path, arrays, inputs=inputs, **by_field(namings))
