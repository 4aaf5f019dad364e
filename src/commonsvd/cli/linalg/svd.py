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
    SavedModel,
    Scheduler,
    Seed,
    check_model_path,
)
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report, files_written
from commonsvd.errors import InputError

app = group()

# The options that cannot go with each of these.
_EXCLUDED = {
    "--null-space": (
        "--rank",
        "--smallest",
        "--values-only",
        "--full",
        "--model",
        "--plot",
    ),
    "--values-only": ("--full", "--model"),
    "--model": ("--smallest", "--full"),
}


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
    smallest: Annotated[
        bool, Option("--smallest", help="Take the count of --rank from the small end.")
    ] = False,
    values_only: Annotated[
        bool, Option("--values-only", help="Find and write only the singular values.")
    ] = False,
    null_space: Annotated[
        bool,
        Option("--null-space", help="Write a basis of the x with Ax = 0, as columns."),
    ] = False,
    full: Annotated[
        bool, Option("--full", help="The long form, with square U and Vh.")
    ] = False,
    tol: Tolerance = 1e-6,
    output: OptionalOutput = None,
    saved_model: SavedModel = None,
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

    check_model_path(saved_model)
    _check_together(
        {
            "--rank": rank,
            "--smallest": smallest,
            "--values-only": values_only,
            "--null-space": null_space,
            "--full": full,
            "--model": saved_model,
            "--plot": plot,
        }
    )
    wanted = _parse_rank(rank, smallest)
    redraws = not (smallest or values_only or null_space)
    picture_output = None
    if redraws and output and is_image(data) and is_image(output):
        picture_output = output
    if picture_output and wanted is None:
        raise InputError(
            f"{output} would only be a copy of the picture: choose its rank with --rank"
        )

    if is_image(data):
        picture, loaded = read_picture(data, reading)
    else:
        picture = None
        # Sparse rows can stay on disk for a few leading triplets.
        is_leading = redraws and wanted not in (None, "auto")
        loaded = open_matrix(data, output, reading, (2, 3), sparse_runs=is_leading)
    if (plot or saved_model or null_space) and len(loaded.values.shape) > 2:
        raise InputError(
            f"{data} is a stack of matrices, which has no one scree plot, model or "
            "null space: leave out --plot, --model and --null-space"
        )
    matrix = as_rows(loaded.values, data, scheduler)
    if null_space:
        return _null_space(matrix, loaded, output, seed)
    options: dict[str, Any] = {"tol": tol, "random_state": seed}
    which: Any = "smallest" if smallest else "largest"
    if values_only:
        values = cs.svdvals(matrix, wanted, which=which, **options)
        return _values(values, loaded, output, plot)
    factors = _factors(matrix, wanted, which, full, options)

    report: Report = {
        "shape": loaded.values.shape,
        "kept": factors.S.shape[-1],
        "singular_values": factors.S,
        "rank": factors.numerical_rank() if wanted in (None, "auto") else None,
        "residual": factors.residual if factors.n_iter else None,
    }
    if picture is not None and wanted is not None and redraws:
        report |= _redraw(picture, factors, picture_output)
    report["output"] = picture_output
    if output and not picture_output:
        report["output"] = files_written(_write_factors(output, factors, loaded, data))
    if saved_model:
        from commonsvd.cli.linalg.saved_models import save_truncated_svd

        save_truncated_svd(saved_model, factors, matrix, loaded, **options)
    _draw(plot, factors)
    report["notes"] = loaded.notes or None
    return report


def _check_together(options: dict[str, Any]) -> None:
    for first, others in _EXCLUDED.items():
        for second in others:
            if options[first] and options[second]:
                raise InputError(f"{first} and {second} are both given: leave one out")


def _parse_rank(text: str | None, smallest: bool) -> Any:
    wanted: Any = text
    if text is not None and text != "auto":
        wanted = parse_count_or_share(text, "--rank", "auto, a count (5)")
    if smallest and not isinstance(wanted, int):
        raise InputError("--smallest needs a count: give one with --rank")
    return wanted


def _factors(
    matrix: Any, wanted: Any, which: Any, full: bool, options: dict[str, Any]
) -> Any:
    import commonsvd as cs
    from commonsvd.engine.sources.sparse_runs import SparseRuns

    if not isinstance(matrix, SparseRuns) or full:
        return cs.svd(matrix, wanted, which=which, full_matrices=full, **options)
    from commonsvd.linalg.pca.tables.uncentred import leading_factors
    from commonsvd.linalg.svd.stopping import Stopping

    return leading_factors(matrix, wanted, Stopping(**options))


def _null_space(matrix: Any, loaded: Any, output: Path | None, seed: int) -> Report:
    import commonsvd as cs
    from commonsvd.io.output.writing import write_array

    basis = cs.null_space(matrix, random_state=seed)
    width, count = basis.shape
    if output and not count:
        raise InputError(
            f"the {width} columns are independent, so there is no null vector to "
            "write: --smallest gives the nearest"
        )
    if output:
        rows = {"row_names": loaded.column_names, "row_title": loaded.column_title}
        write_array(output, basis, name="null_space", **rows)
    return {
        "shape": loaded.values.shape,
        "rank": width - count,
        "null_vectors": count,
        "notes": loaded.notes or None,
    }


def _values(values: Any, loaded: Any, output: Path | None, plot: Path | None) -> Report:
    from commonsvd.io.output.writing import write_array

    if output:
        rows = {"row_names": loaded.matrix_names, "row_title": loaded.matrix_title}
        write_array(output, values, name="S", **rows)
    _draw(plot, values)
    return {
        "shape": loaded.values.shape,
        "kept": values.shape[-1],
        "singular_values": values,
        "notes": loaded.notes or None,
    }


def _draw(plot: Path | None, found: Any) -> None:
    if plot:
        import commonsvd as cs
        from commonsvd.io.output.figures import write_figure

        write_figure(plot, cs.plot.scree(found))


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
