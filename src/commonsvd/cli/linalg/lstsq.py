"""`commonsvd lstsq`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.linalg.options import WeightColumn, WeightsFile
from commonsvd.cli.options import (
    ByPosition,
    OptionalOutput,
    Plot,
    SavedModel,
    check_model_path,
)
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report
from commonsvd.errors import InputError

app = group()


@command(app)
@reading_options(labels=True)
def lstsq(
    data: Annotated[
        Path,
        Argument(help="The matrix A or a stack of them, or a file that also holds b."),
    ],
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
    weights: WeightsFile = None,
    weight_column: WeightColumn = None,
    ridge: Annotated[
        str | None,
        Option(
            help="A penalty on the size of x; or several with commas, or auto, to "
            "choose one by cross-validation."
        ),
    ] = None,
    total: Annotated[
        bool, Option("--total", help="Total least squares, for equal noise in A and b.")
    ] = False,
    level: Annotated[float, Option(help="The level of the intervals.")] = 0.95,
    statistics: Annotated[
        bool,
        Option(
            "--statistics",
            help="Write the standard errors and intervals beside x.",
        ),
    ] = False,
    by_position: ByPosition = False,
    output: OptionalOutput = None,
    saved_model: SavedModel = None,
    plot: Plot = None,
) -> Report:
    """Solve Ax ≈ b by least squares. Report x with its statistics, and write it."""
    import commonsvd as cs
    from commonsvd.cli.inputs.regression import read_problem
    from commonsvd.cli.linalg import regressions
    from commonsvd.io.output.writing import check_output

    check_model_path(saved_model)
    if not 0 < level < 1:
        raise InputError(f"--level is {level:g}: give a share below 1, such as 0.95")
    if statistics and not output:
        raise InputError("--statistics writes a file: name it with --output")
    if total and ridge:
        raise InputError("--ridge and --total are both given: leave one out")
    if output:
        check_output(output, "table or array" if statistics else "array")
    penalty = _parse_ridge(ridge)
    problem = read_problem(
        data, rhs, target, intercept, by_position, reading, weights, weight_column
    )
    fit = cs.lstsq(
        problem.A,
        problem.b,
        problem.weights,
        penalty,
        intercept=problem.intercept,
        total=total,
    )

    if plot:
        from commonsvd.io.output.figures import write_figure

        write_figure(plot, cs.plot.regression(fit, problem.A, problem.b))
    if output and statistics:
        regressions.write_statistics(output, fit, problem, level)
    elif output:
        regressions.write_solution(output, fit, problem)
    if saved_model:
        cs.save(fit, saved_model)
    return regressions.fit_report(fit, problem, level, statistics)


def _parse_ridge(text: str | None) -> Any:
    if text is None:
        return 0.0
    if text == "auto":
        return text
    try:
        penalties = [float(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"--ridge is {text!r}: give a number, several with commas, or auto"
        ) from None
    return penalties[0] if len(penalties) == 1 else penalties
