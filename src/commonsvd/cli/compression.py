"""`commonsvd compress` and `decompress`: any array, under a bound on its error."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.options import ByPosition, Output, check_model_path
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report
from commonsvd.errors import InputError

app = group()

_ENDING = ".csz"
_INDEX_PART = re.compile(r"(-?\d+)|(-?\d+)?:(-?\d+)?(?::(-?[1-9]\d*)?)?")


@command(app)
@reading_options(labels=True)
def compress(
    data: Annotated[
        list[Path],
        Argument(help="An array of one to five axes, or files or a folder to stack."),
    ],
    output: Output,
    reading: Reading,
    error: Annotated[
        float | None, Option(help="A bound on the relative error: 0.01 is 1%.")
    ] = None,
    rms_error: Annotated[
        float | None, Option(help="A bound on the RMS error, in the data's units.")
    ] = None,
    max_error: Annotated[
        float | None,
        Option(help="A bound on every error, in the data's units. 0 loses nothing."),
    ] = None,
    keep: Annotated[
        list[float] | None,
        Option(help="A value to restore exactly. May be given several times."),
    ] = None,
    tile: Annotated[
        str | None,
        Option(metavar="SHAPE", help="The parts that are coded apart, as 10,256,256."),
    ] = None,
    by_position: ByPosition = False,
) -> Report:
    """Compress an array, with its labels and attributes, under one bound."""
    from commonsvd.applications.compression.compressing import Compression, chosen_bound
    from commonsvd.io.described import open_described
    from commonsvd.io.files.atomic import replacing

    if [error, rms_error, max_error].count(None) != 2:
        raise InputError("give exactly one of --error, --rms-error and --max-error")
    bound = chosen_bound(rms_error=rms_error, max_error=max_error, error=error)
    _check_name(output)
    sides = _parse_tile(tile)
    array = open_described(data, lazy=True, by_position=by_position, **reading)
    labels = array.description.to_bytes()
    compression = Compression(array.values, bound, sides, keep, labels)
    with replacing(output) as temporary, temporary.open("wb") as file:
        outcome = compression.write(file.write)
    header = compression.header
    count = math.prod(header.shape)
    return {
        "shape": header.shape,
        "dtype": header.dtype,
        "bytes": outcome.size,
        "ratio": count * header.dtype.itemsize / outcome.size,
        "bits_per_value": 8 * outcome.size / count,
        "rms_error": outcome.rms_error,
        "max_error": outcome.max_error,
        "error": outcome.error,
        "output": output,
        "notes": array.notes or None,
    }


@command(app)
def decompress(
    file: Annotated[Path, Argument(help="A file written by `commonsvd compress`.")],
    output: Output,
    part: Annotated[
        str | None,
        Option(
            "--slice",
            metavar="INDEX",
            help="Decode only this part, counted from 0: 3,:,10:20.",
        ),
    ] = None,
) -> Report:
    """Restore a compressed array. NetCDF and HDF5 take its labels and attributes."""
    from commonsvd.io.compressed import open_compressed, suited_to
    from commonsvd.io.output.described_output import write_described

    array = suited_to(output, open_compressed(file, _parse_slices(part)))
    write_described(output, array.values, array.description)
    return {
        "shape": array.values.shape,
        "dtype": array.values.dtype,
        "output": output,
        "notes": array.notes or None,
    }


def _check_name(output: Path) -> None:
    try:
        check_model_path(output)
        if output.suffix.lower() in (".npz", ".zarr", ".nii", ".gz", ".tif", ".tiff"):
            raise InputError
    except InputError:
        raise InputError(
            f"{output} names another format: end the name with {_ENDING}"
        ) from None


def _parse_tile(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    sides = re.split(r"\s*[,xX×]\s*", text.strip())
    if not all(side.isdecimal() for side in sides):
        raise InputError(
            f"--tile is {text!r}: give a side for each axis, as 10,256,256"
        )
    return tuple(map(int, sides))


def _parse_slices(text: str | None) -> list[Any]:
    slices = []
    for part in text.replace(" ", "").strip("[]").split(",") if text else []:
        found = _INDEX_PART.fullmatch(part)
        if not found:
            raise InputError(
                f"--slice is {text!r}: give a place or a range for each axis, "
                "as 0,:,10:20"
            )
        place, *ends = (None if each is None else int(each) for each in found.groups())
        slices.append(
            slice(*ends) if place is None else slice(place, place + 1 or None)
        )
    return slices
