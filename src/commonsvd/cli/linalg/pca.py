"""`commonsvd pca`."""

from typing import Annotated, Any

from typer import Option

from commonsvd.cli.command import command, group
from commonsvd.cli.linalg.options import (
    Samples,
    Standardize,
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
)
from commonsvd.cli.reading import Reading, reading_options
from commonsvd.cli.report import Report, table_rows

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
            help="A count or a share of the variance (0.9). By default up to 20.",
        ),
    ] = None,
    standardize: Standardize = False,
    whiten: Annotated[
        bool, Option("--whiten", help="Scale the scores to variance one.")
    ] = False,
    tol: Tolerance = 1e-6,
    output: OptionalOutput = None,
    saved_model: SavedModel = None,
    plot: Plot = None,
    seed: Seed = 0,
    device: Device = "cpu",
    scheduler: Scheduler = None,
) -> Report:
    """Find principal components, and write the scores. An .npz, .mat, .h5 or .nc output
    also gets the axes.
    """
    from commonsvd.cli.inputs.samples import read_samples
    from commonsvd.cli.linalg.saved_models import check_savable, save_pca
    from commonsvd.cli.linalg.scores import draw_components, write_scores
    from commonsvd.linalg.pca.routes import pca as find_components

    check_savable(saved_model, standardize)
    loaded, rows = read_samples(data, output, reading, standardize, scheduler)
    if components is None:
        wanted = min(_MOST_ROWS, *loaded.values.shape)
    else:
        wanted = parse_count_or_share(components, "--components")
    found = find_components(rows, wanted, tol=tol, random_state=seed)

    scores = found.scores(rows, whiten) if output or plot else None
    if output:
        arrays = {
            "components": found.axes,
            "explained_variance": found.variances,
            "mean": found.mean,
        }
        write_scores(output, scores, arrays, loaded)
    if saved_model:
        save_pca(
            saved_model,
            found,
            loaded,
            n_components=wanted,
            whiten=whiten,
            tol=tol,
            random_state=seed,
        )
    if plot:
        draw_components(plot, found, scores, loaded)

    ties = [f"{start + 1} to {stop}" for start, stop in found.ties]
    return {
        "shape": loaded.values.shape,
        "singular_values": found.singular_values,
        "without_variance": int((found.singular_values == 0).sum()) or None,
        "tied_components": ties or None,
        "notes": loaded.notes or None,
        "components": _variance_table(found),
        "loadings": _loading_table(found, loaded.column_names),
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
