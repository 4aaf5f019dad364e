"""`commonsvd complete`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.options import OptionalOutput, Seed
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report

app = group()


@command(app)
@reading_options(labels=True)
def complete(
    data: Annotated[
        Path, Argument(help="A table or a matrix with empty, NA or NaN cells.")
    ],
    reading: Reading,
    output: OptionalOutput = None,
    rank: Annotated[
        int | None,
        Option(
            "--rank", "-k", help="Factors besides the column means. Chosen by default."
        ),
    ] = None,
    max_iter: Annotated[int, Option(help="The most iterations.")] = 500,
    seed: Seed = 0,
) -> Report:
    """Fill the gaps of a table from a low-rank model.

    Known cells, text and the columns left out by --columns stay as they are. A known
    cell that contradicts the rest, such as a typing slip, is named and left out of the
    fit. Errors are in standard deviations of the columns, and rank 0 stands for the
    column means.
    """
    from commonsvd.applications.completion.tables.filling import (
        fill_quietly,
        warn_of_doubts,
    )
    from commonsvd.cli.inputs.gapped import read_gapped

    table = read_gapped(data, output, **reading)
    filled, report = fill_quietly(
        table.numbers, rank, max_iter=max_iter, random_state=seed
    )
    outliers = [
        {"place": table.place(cell.row), **cell._asdict()} for cell in report.outliers
    ]
    places = [f"{cell['place']}, column {cell['column']!r}" for cell in outliers]
    warn_of_doubts(report, max_iter, places)
    if output:
        table.write(output, filled)
    held_out = [
        {"rank": tried, "held_out_error": error}
        for tried, error in report.errors.items()
    ]
    return {
        "rows": filled.shape[0],
        "columns": filled.shape[1],
        "gaps_filled": report.gaps,
        "rank": report.rank if report.errors else None,
        "expected_error": report.error if report.errors else None,
        "outliers": outliers,
        "output": output or "none: give -o FILE to write the filled table",
        "notes": table.notes or None,
        "held_out": held_out or None,
    }
