"""`commonsvd monitor`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.command import command, group
from commonsvd.cli.linalg.options import Samples
from commonsvd.cli.options import ByPosition, OptionalOutput, Plot
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report

app = group()


@command(app)
@reading_options(labels=True)
def monitor(
    model: Annotated[Path, Argument(help="A file from commonsvd pca --model.")],
    data: Samples,
    reading: Reading,
    rate: Annotated[
        float, Option(help="The share of normal rows that exceed each limit.")
    ] = 0.01,
    fitted: Annotated[
        bool,
        Option("--fitted", help="These are the rows that the model was fitted on."),
    ] = False,
    contributions: Annotated[
        str | None,
        Option(metavar="t2|q", help="Write each column's part in this statistic."),
    ] = None,
    by_position: ByPosition = False,
    output: OptionalOutput = None,
    plot: Plot = None,
) -> Report:
    """Find the rows that are unusual under a saved PCA, by Hotelling's T² and Q.

    The output is a table of both, with the alarms and the columns behind them.
    """
    import commonsvd as cs
    from commonsvd.cli.linalg.alarms import alarm_report, draw_alarms, write_alarms
    from commonsvd.cli.linalg.saved_models import open_fitted_rows, write_rows
    from commonsvd.engine.checks import check_choice
    from commonsvd.errors import InputError
    from commonsvd.io.output.writing import check_output
    from commonsvd.io.stored.models import load_as
    from commonsvd.linalg.pca.tables import monitoring
    from commonsvd.linalg.pca.tables.analysis import as_row_source, completed

    if contributions is not None:
        check_choice(contributions, "--contributions", ("t2", "q"))
        if not output:
            raise InputError("--contributions writes a file: name it with --output")
    if output:
        check_output(output, "array" if contributions else "table")
    pca: Any = load_as(model, cs.PCA)
    found = pca.principal_
    loaded, rows, columns = open_fitted_rows(
        pca, data, None, reading, by_position, None
    )
    rows = as_row_source(completed(found, rows, pca.missing))
    result = monitoring.monitor(found, rows, rate, fitted)
    names = list(columns) if columns and columns.counted_from is None else None

    if output and contributions:
        parts = getattr(monitoring.contributions(found, rows), contributions)
        write_rows(output, parts, columns, loaded)
    elif output:
        write_alarms(output, result, found, rows, loaded, names)
    if plot:
        draw_alarms(plot, result, loaded)
    report = alarm_report(result, found, rows, loaded, names)
    return {"shape": loaded.values.shape, **report, "notes": loaded.notes or None}
