"""`commonsvd complete`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.options import (
    OptionalOutput,
    SavedModel,
    Seed,
    check_model_path,
    parse_ranks,
)
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report
from commonsvd.errors import InputError

app = group()


@command(app)
@reading_options(labels=True)
def complete(
    data: Annotated[
        Path, Argument(help="A table or an array with empty, NA or NaN cells.")
    ],
    reading: Reading,
    output: OptionalOutput = None,
    rank: Annotated[
        str | None,
        Option(
            "--rank",
            "-k",
            help="Factors besides the column means, or for each axis of a stack "
            "(5,3,2). Chosen by default.",
        ),
    ] = None,
    clusters: Annotated[
        int | None,
        Option(
            help="Clusters of rows, each with its own model; 1 for no mixture. Chosen "
            "by default, unless --rank is given."
        ),
    ] = None,
    saved_model: SavedModel = None,
    max_iter: Annotated[int, Option(help="The most iterations.")] = 500,
    seed: Seed = 0,
) -> Report:
    """Fill the gaps of a table from a low-rank model, or a mixture of them.

    Known cells, text and the columns left out by --columns stay as they are. A known
    cell that contradicts the rest, such as a typing slip, is named and left out of the
    fit. Errors are in standard deviations of the columns, and rank 0 stands for the
    column means. An array of three axes or more is filled from a Tucker model.
    """
    from commonsvd.applications.completion.tables.filling import fill_quietly
    from commonsvd.applications.completion.tables.fitting import FillOptions
    from commonsvd.cli.filling import fit_imputer, write_filled
    from commonsvd.cli.inputs.gapped import read_gapped
    from commonsvd.cli.multiway.filling import complete_stack, holds_stack

    check_model_path(saved_model)
    ranks: Any = parse_ranks(rank)
    options = FillOptions(ranks, clusters, max_iter=max_iter, random_state=seed)
    if holds_stack(data, reading["key"]):
        if saved_model:
            raise InputError("--model is for tables: for a stack, use tucker --model")
        return complete_stack(data, output, reading, options)
    table = read_gapped(data, output, **reading)
    if saved_model:
        filled, report = fit_imputer(table, options, saved_model)
    else:
        filled, report = fill_quietly(table.numbers, options)
    outliers = write_filled(output, table, filled, report, max_iter)
    held_out = [
        {"rank": tried, "held_out_error": error}
        for tried, error in report.errors.items()
    ]
    return {
        "rows": filled.shape[0],
        "columns": filled.shape[1],
        "gaps_filled": report.gaps,
        "rank": report.rank if report.errors else None,
        "clusters": report.n_clusters if report.errors else None,
        "expected_error": report.error if report.errors else None,
        "outliers": outliers,
        "output": output or "none: give -o FILE to write the filled table",
        "notes": table.notes or None,
        "held_out": held_out or None,
    }
