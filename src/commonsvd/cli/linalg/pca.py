"""`commonsvd pca`."""

from typing import Annotated, Any

from typer import Option

from commonsvd.cli.command import command, group
from commonsvd.cli.linalg.options import (
    Samples,
    Standardize,
    Tolerance,
    WeightColumn,
    WeightsFile,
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
from commonsvd.cli.report import Report, table_rows
from commonsvd.errors import InputError

app = group()

# These keep the printed tables within one screen.
_MOST_ROWS = 20  # components by default, and columns whose loadings are listed
_MOST_LOADINGS = 5  # components in the table of loadings


@command(app)
@reading_options(labels=True)
def pca(
    data: Samples,
    reading: Reading,
    components: Annotated[
        str | None,
        Option(
            "--components",
            "--rank",
            "-k",
            help="A count, a share of the variance (0.9), or auto for those above the "
            "noise. By default up to 20.",
        ),
    ] = None,
    standardize: Standardize = False,
    fit_gaps: Annotated[
        bool,
        Option(
            "--fit-gaps", help="Fit around empty cells and NaN. --missing implies it."
        ),
    ] = False,
    weights: WeightsFile = None,
    weight_column: WeightColumn = None,
    varimax: Annotated[
        bool, Option("--varimax", help="Rotate the components to few large loadings.")
    ] = False,
    alarms: Annotated[
        float | None,
        Option(
            metavar="RATE",
            help="List the rows beyond the T² and Q limits for this share of false "
            "alarms (0.01).",
        ),
    ] = None,
    whiten: Annotated[
        bool, Option("--whiten", help="Scale the scores to variance one.")
    ] = False,
    tol: Tolerance = 1e-6,
    output: OptionalOutput = None,
    saved_model: SavedModel = None,
    plot: Plot = None,
    biplot: Annotated[
        bool, Option("--biplot", help="Make the figure of --plot a biplot.")
    ] = False,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Find principal components, and write the scores. An .npz, .mat, .h5 or .nc output
    also gets the axes.
    """
    from commonsvd.cli.inputs.row_weights import read_row_weights
    from commonsvd.cli.inputs.samples import open_samples, real_rows
    from commonsvd.cli.linalg.saved_models import save_pca
    from commonsvd.cli.linalg.scores import draw_biplot, draw_components, write_scores
    from commonsvd.linalg.pca.tables.analysis import analyse, completed
    from commonsvd.linalg.pca.tables.options import Options, suggesting
    from commonsvd.linalg.svd.stopping import Stopping

    check_model_path(saved_model)
    if biplot and not plot:
        raise InputError("--biplot needs a file to draw to: name it with --plot")
    wanted = _parse_components(components)
    gaps = fit_gaps or reading["missing"] is not None
    with suggesting("give --fit-gaps"):
        loaded = open_samples(data, output, reading, gaps=gaps, sparse_runs=True)
        row_weights = read_row_weights(weights, weight_column, loaded, data)
        rows = real_rows(loaded.values, data, scheduler, gaps)
        parameters: dict[str, Any] = {
            "n_components": wanted or min(_MOST_ROWS, *loaded.values.shape),
            "scale": standardize,
            "missing": "fit" if gaps else "error",
            "rotation": "varimax" if varimax else None,
        }
        stopping = Stopping(tol, random_state=seed)
        options = Options(**parameters, stopping=stopping, is_most=wanted is None)
        found = analyse(rows, options, row_weights)

    rows = completed(found, rows, options.missing)
    scores = found.scores(rows, whiten) if output or plot else None
    arrays = _fitted_arrays(found)
    report = _report(found, loaded)
    if alarms is not None:
        statistics, facts = _monitored(found, rows, alarms, loaded)
        arrays |= statistics
        report |= facts
    if plot and biplot:
        draw_biplot(plot, found, scores, loaded)
    elif plot:
        draw_components(plot, found.shown, scores, loaded)
    if output:
        write_scores(output, scores, arrays, loaded)
    if saved_model:
        parameters |= {"whiten": whiten, "tol": tol, "random_state": seed}
        save_pca(saved_model, found, loaded, **parameters)
    return report


def _parse_components(text: str | None) -> int | float | str | None:
    if text is None or text == "auto":
        return text
    return parse_count_or_share(text, "--components", "auto, a count (5)")


def _fitted_arrays(found: Any) -> dict[str, Any]:
    shown = found.shown
    arrays = {
        "components": shown.axes,
        "explained_variance": shown.variances,
        "mean": shown.mean,
    }
    if shown.scale is not None:
        arrays["scale"] = shown.scale
    if found.rotation is not None:
        arrays["loadings"] = found.loadings
    return arrays


def _monitored(
    found: Any, rows: Any, rate: float, loaded: Any
) -> tuple[Report, Report]:
    """The fitted rows' T² and Q, and their report."""
    from commonsvd.cli.linalg.alarms import alarm_report
    from commonsvd.linalg.pca.tables.analysis import as_row_source
    from commonsvd.linalg.pca.tables.monitoring import monitor

    source = as_row_source(rows)
    result = monitor(found, source, rate, fitted=True)
    facts = alarm_report(result, found, source, loaded, loaded.column_names)
    return {"t2": result.t2, "q": result.q}, facts


def _report(found: Any, loaded: Any) -> Report:
    shown = found.shown
    ties = [f"{start + 1} to {stop}" for start, stop in found.ties]
    unused = len(shown.mean) - len(found.mean)
    return {
        "shape": loaded.values.shape,
        "singular_values": shown.singular_values,
        "without_variance": int((found.singular_values == 0).sum()) or None,
        "columns_without_values": unused or None,
        "tied_components": ties or None,
        "notes": loaded.notes or None,
        "components": _variance_table(shown),
        "loadings": _loading_table(shown, loaded.column_names),
    }


def _variance_table(found: Any) -> list[Report]:
    columns = {
        "component": range(1, len(found.axes) + 1),
        "variance": found.variances,
        "share": found.shares,
        "cumulative": found.shares.cumsum(),
    }
    return table_rows(columns)


def _loading_table(found: Any, names: Any) -> list[Report] | None:
    """Each column's weights in the leading components, if it is a small named table."""
    from commonsvd.cli.linalg.scores import score_names

    if not names or len(found.mean) > _MOST_ROWS:
        return None
    axes = found.axes[:_MOST_LOADINGS]
    weights = dict(zip(score_names(len(axes)), axes, strict=True))
    return table_rows({"column": names, **weights})
