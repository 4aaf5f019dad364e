"""`commonsvd lstsq`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.options import (
    ByPosition,
    OptionalOutput,
)
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report, table_rows

app = group()


@command(app)
@reading_options(labels=True)
def lstsq(
    data: Annotated[Path, Argument(help="The matrix A, or a file that also holds b.")],
    reading: Reading,
    rhs: Annotated[
        Path | None,
        Argument(help="The right-hand sides b, if they are in a file of their own."),
    ] = None,
    target: Annotated[
        str | None,
        Option(help="Where b is in DATA: columns, by name or number, or a variable."),
    ] = None,
    intercept: Annotated[
        bool, Option("--intercept", help="Add a column of ones to A.")
    ] = False,
    by_position: ByPosition = False,
    output: OptionalOutput = None,
) -> Report:
    """Solve Ax ≈ b by least squares, and write x."""
    import commonsvd as cs
    from commonsvd.cli.inputs.regression import read_problem
    from commonsvd.io.output.writing import check_output, write_array

    if output:
        check_output(output)
    matrix, targets = read_problem(data, rhs, target, intercept, by_position, reading)
    fit = cs.lstsq(matrix.values, targets.values)
    terms = matrix.column_names
    if output:
        write_array(
            output,
            fit.x,
            row_names=terms,
            column_names=targets.column_names,
            row_title="term",
            name="x",
        )

    if terms:
        left_out = [terms[column] for column in fit.left_out]
    else:  # numbered as in the file, which has no column for the intercept
        left_out = [f"column {column + 1 - intercept}" for column in fit.left_out]
    one_target = fit.x.shape[1] == 1
    return {
        "shape": matrix.values.shape,
        "rank": fit.rank,
        "left_out": left_out or None,
        "condition": fit.condition,
        "residual": fit.residual[0] if one_target else fit.residual,
        "x": fit.x[:, 0] if one_target else fit.x,
        "notes": (matrix.notes + targets.notes) or None,
        "coefficients": _coefficient_table(fit.x, terms, targets.column_names),
    }


def _coefficient_table(x: Any, terms: Any, target_names: Any) -> list[Report] | None:
    """A row for each named column of A, with its coefficient for each target."""
    if not terms:
        return None
    n_targets = x.shape[1]
    if n_targets == 1:
        headings = ["x"]
    else:
        headings = [f"x for {name}" for name in target_names or range(1, n_targets + 1)]
    coefficients = dict(zip(headings, x.T, strict=False))
    return table_rows({"term": terms, **coefficients})
