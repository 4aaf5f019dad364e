"""`commonsvd svd`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.linalg.options import (
    Tolerance,
    parse_count_or_share,
)
from commonsvd.cli.options import (
    Device,
    OptionalOutput,
    Plot,
    Scheduler,
    Seed,
)
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report, files_written
from commonsvd.errors import InputError

app = group()


@command(app)
@reading_options(labels=True)
def svd(
    data: Annotated[
        Path,
        Argument(help="A dense or sparse matrix, a stack of matrices, or a picture."),
    ],
    reading: Reading,
    rank: Annotated[
        str | None,
        Option("--rank", "-k", help="A count, a share of the energy (0.9), or auto."),
    ] = None,
    full: Annotated[
        bool, Option("--full", help="The long form, with square U and Vh.")
    ] = False,
    tol: Tolerance = 1e-6,
    output: OptionalOutput = None,
    plot: Plot = None,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Factorise a matrix, and write U, S and Vh. For a picture, -o can also name its
    rank-k version.
    """
    import commonsvd as cs
    from commonsvd.cli.inputs.samples import as_rows, open_matrix, read_picture
    from commonsvd.io.pictures.images import is_image

    wanted: Any = rank
    if rank is not None and rank != "auto":
        wanted = parse_count_or_share(rank, "--rank", "auto, a count (5)")
    picture_output = None
    if output and is_image(data) and is_image(output):
        picture_output = output
    if picture_output and wanted is None:
        raise InputError(
            f"{output} would only be a copy of the picture: choose its rank with --rank"
        )

    if is_image(data):
        picture, loaded = read_picture(data, reading)
    else:
        picture = None
        loaded = open_matrix(data, output, reading, ndim=(2, 3))
    if plot and len(loaded.values.shape) > 2:
        raise InputError(
            f"{data} is a stack of matrices, which has no one scree plot: leave out "
            "--plot"
        )
    matrix = as_rows(loaded.values, data, scheduler)
    factors = cs.svd(matrix, wanted, full_matrices=full, tol=tol, random_state=seed)

    report: Report = {
        "shape": loaded.values.shape,
        "kept": factors.S.shape[-1],
        "singular_values": factors.S,
        "rank": factors.numerical_rank() if wanted in (None, "auto") else None,
        "residual": factors.residual if factors.n_iter else None,
    }
    if picture is not None and wanted is not None:
        report |= _redraw(picture, factors, picture_output)
    report["output"] = picture_output
    if output and not picture_output:
        report["output"] = files_written(_write_factors(output, factors, loaded, data))
    if plot:
        from commonsvd.io.output.figures import write_figure

        write_figure(plot, cs.plot.scree(factors))
    report["notes"] = loaded.notes or None
    return report


def _write_factors(output: Path, factors: Any, loaded: Any, data: Path) -> list[Any]:
    """Write U, S and Vh with the names from the input. Returns the files."""
    from commonsvd.io.files.names import by_field, loaded_naming
    from commonsvd.io.output.writing import write_arrays

    arrays = {"U": factors.U, "S": factors.S, "Vh": factors.Vh}
    namings = {
        "U": loaded_naming(loaded, "matrix", "row"),
        "Vh": loaded_naming(loaded, "matrix", "column"),
        "S": {"row_names": loaded.matrix_names, "row_title": loaded.matrix_title},
    }
    return write_arrays(output, arrays, inputs=[data], **by_field(namings))


def _redraw(picture: Any, factors: Any, output: Path | None) -> Report:
    """Write the picture that the factors make, and report its storage and quality."""
    import numpy as np

    from commonsvd.applications.codec.quality import psnr, white
    from commonsvd.io.pictures.images import write_image

    redrawn = factors.reconstruct().reshape(picture.shape)
    if picture.dtype.kind in "iu":
        limits = np.iinfo(picture.dtype)
        redrawn = redrawn.round().clip(limits.min, limits.max).astype(picture.dtype)
    if output:
        write_image(output, redrawn)
    numbers = sum(part.size for part in factors)
    return {
        "numbers_stored": numbers,
        "storage_saved": 1 - numbers / picture.size,
        "psnr": psnr(picture, redrawn),
        "white": white(picture),
    }
