"""`commonsvd tucker`, `parafac` and `denoise`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.options import (
    Device,
    OptionalOutput,
    Plot,
    SavedModel,
    Scheduler,
    Seed,
    check_model_path,
    parse_ranks,
)
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report, files_written
from commonsvd.errors import InputError

app = group()

Stack = Annotated[
    list[Path],
    Argument(
        help="A file with an array of two axes or more; or a folder or several files, "
        "which are stacked. NaN is a gap."
    ),
]
Reconstruct = Annotated[
    bool,
    Option(
        "--reconstruct",
        help="Write the array as the model has it, in place of the factors.",
    ),
]


@command(app)
@reading_options(labels=True)
def tucker(
    data: Stack,
    reading: Reading,
    rank: Annotated[
        str | None,
        Option(
            "--rank",
            "-k",
            help="Vectors for each axis (60,60,10), for all (10), or a share of the "
            "energy (99%).",
        ),
    ] = None,
    error: Annotated[
        float | None, Option(help="In place of --rank, the relative error, as 0.01.")
    ] = None,
    modes: Annotated[
        str | None,
        Option(help="The axes that get a basis: numbers from 0 or names, with commas."),
    ] = None,
    output: OptionalOutput = None,
    reconstruct: Reconstruct = False,
    saved_model: SavedModel = None,
    plot: Plot = None,
    max_iter: Annotated[int, Option(help="The most sweeps over the axes.")] = 500,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Find a basis for each axis of an array, and the array in those bases.

    The output gets the arrays core, factor_0, factor_1 and so on. Without --rank or
    --error nothing is cut.
    """
    import commonsvd as cs
    from commonsvd.cli.multiway.files import check_core_output, open_stack

    ranks = parse_ranks(rank)
    _check_outputs(output, reconstruct, saved_model)
    like_it = output if reconstruct else None
    stack, source = open_stack(
        data, reading, like_it=like_it, scheduler=scheduler, allow_complex=True
    )
    if output and not reconstruct:
        check_core_output(output, stack.values.shape)
    axes = _parse_modes(modes)
    fit = cs.tucker(
        source, ranks, error=error, modes=axes, missing="fit", max_iter=max_iter
    )
    return _finished(fit, stack, data, output, reconstruct, saved_model, plot)


@command(app)
@reading_options(labels=True)
def parafac(
    data: Stack,
    reading: Reading,
    rank: Annotated[
        int, Option("--rank", "-k", min=1, help="The number of components.")
    ],
    nonnegative: Annotated[
        bool, Option("--nonnegative", help="Allow no negative loading.")
    ] = False,
    output: OptionalOutput = None,
    reconstruct: Reconstruct = False,
    saved_model: SavedModel = None,
    plot: Plot = None,
    starts: Annotated[
        int | None, Option(min=1, help="How many starts. Chosen by default.")
    ] = None,
    max_iter: Annotated[int, Option(help="The most iterations.")] = 2000,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Split an array into components, each a product of one vector for each axis.

    The output gets the arrays weights, factor_0, factor_1 and so on. A core consistency
    far below 100 is a sign of too many components.
    """
    from commonsvd.basis.multiway.parafac import decomposition
    from commonsvd.basis.multiway.parafac.search import Options
    from commonsvd.cli.multiway.files import open_stack

    _check_outputs(output, reconstruct, saved_model)
    like_it = output if reconstruct else None
    stack, source = open_stack(data, reading, like_it=like_it, scheduler=scheduler)
    options = Options.checked(source, rank, starts, decomposition.TOL, max_iter, seed)
    fit = decomposition.fit_quietly(source, options, nonnegative, fits_gaps=True)
    decomposition.warn_of_doubts(fit, first=1)
    return _finished(fit, stack, data, output, reconstruct, saved_model, plot)


@command(app)
@reading_options(labels=True)
def denoise(
    data: Stack,
    reading: Reading,
    output: OptionalOutput = None,
    noise: Annotated[
        float | None,
        Option(help="The noise's standard deviation. Found from the data by default."),
    ] = None,
    plot: Plot = None,
) -> Report:
    """Remove white noise from an array, and tell its level.

    Gaps stay gaps, and the output keeps the labels and attributes.
    """
    import commonsvd as cs
    from commonsvd.cli.multiway.files import open_stack, write_like
    from commonsvd.io.output.figures import write_figure

    stack, source = open_stack(data, reading, like_it=output)
    clean, found = cs.denoise(source, noise=noise, missing="fit", return_report=True)
    if output:
        write_like(output, clean, stack)
    if plot:
        write_figure(plot, cs.plot.denoising(stack.values[:], clean))
    return {
        "shape": clean.shape,
        "noise": found.noise,
        "removed": found.removed,
        "gaps": found.gaps or None,
        "output": output or "none: give -o FILE to write the clean array",
        "notes": stack.notes or None,
    }


def _parse_modes(text: str | None) -> list[int | str] | None:
    if text is None:
        return None
    parts = [part.strip() for part in text.split(",")]
    return [int(part) if part.removeprefix("-").isdecimal() else part for part in parts]


def _check_outputs(output: Path | None, reconstruct: bool, model: Path | None) -> None:
    from commonsvd.io.output.writing import check_output

    check_model_path(model)
    if reconstruct and not output:
        raise InputError("--reconstruct writes the model's array: give --output")
    if output and not reconstruct:
        check_output(output)


def _finished(
    fit: Any,
    stack: Any,
    inputs: list[Path],
    output: Path | None,
    reconstruct: bool,
    saved_model: Path | None,
    plot: Path | None,
) -> Report:
    """Write what was asked for, and report."""
    from commonsvd.cli.multiway.files import Reconstruction, write_factors, write_like
    from commonsvd.cli.multiway.saved_models import describe
    from commonsvd.io.stored.models import save

    written = output
    if output and reconstruct:
        write_like(output, Reconstruction(fit), stack)
    elif output:
        written = files_written(write_factors(output, fit, inputs))
    if saved_model:
        save(fit, saved_model)
    return describe(fit, plot) | {"output": written, "notes": stack.notes or None}
