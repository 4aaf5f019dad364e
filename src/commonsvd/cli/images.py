"""`commonsvd images`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli import search as shared
from commonsvd.cli.command import command, group
from commonsvd.cli.options import Output, Plot, Seed, check_model_path, parse_rank
from commonsvd.cli.report import Report

app = group("Search and cluster aligned images, by a common basis or by eigenimages.")

# A contact sheet's size, as the help of `cluster` states it.
_SHEET_COLUMNS = 10
_SHEET_ROWS = 60


@command(app, "index")
def make_index(
    sources: Annotated[
        list[Path],
        Argument(help="Images of any sizes and formats, or folders of them."),
    ],
    output: Output,
    method: Annotated[str, Option(help="common or eigenimages.")] = "common",
    rank: Annotated[
        str | None,
        Option(
            "--rank",
            "--components",
            "-k",
            help="Basis vectors on each side (12 or 12x8), or eigenimages.",
        ),
    ] = None,
    shape: Annotated[
        str | None, Option(help="Height and width at which to compare, such as 64x48.")
    ] = None,
    shift: Annotated[
        float, Option(help="Also try queries this share of a side out of place.")
    ] = 0.025,
    plot: Plot = None,
    add: shared.Add = False,
) -> Report:
    """Index images. --plot draws the eigenimages."""
    import commonsvd as cs
    from commonsvd.applications.search.images import ImageIndex
    from commonsvd.applications.search.pixels import common_shape
    from commonsvd.cli.inputs.image_files import ImageFiles
    from commonsvd.cli.inputs.image_updates import stamps_of, update_images
    from commonsvd.io.output.figures import write_figure
    from commonsvd.io.stored.models import load_as

    check_model_path(output)
    files = ImageFiles(sources)
    changes = None
    if add:
        index = load_as(output, ImageIndex)
        changes = update_images(index, files, sources)
    else:
        # These may be of the wrong kind so far. Fitting checks them.
        size: Any = (
            parse_rank(shape, "--shape") if shape else common_shape(files.shapes)
        )
        wanted: Any = parse_rank(rank)
        settings: dict[str, Any] = {"method": method, "shape": size, "shift": shift}
        index = ImageIndex(wanted, **settings)
        stamps = stamps_of(files.names)  # first, so that an edit meanwhile is noticed
        index.fit(files, names=files.names)
        index.sources_ = stamps
    cs.save(index, output)
    if plot:
        write_figure(plot, cs.plot.eigenimages(index))
    return {
        "images": len(index.vectors_),
        "added": changes.added if changes else None,
        "removed": changes.removed if changes else None,
        "compared_at": "{}×{}".format(*index.shape_),
        "method": index.method,
        "coefficients": index.vectors_.shape[1],
        "bytes": output.stat().st_size,
    }


@command(app)
def search(
    index: shared.IndexFile,
    query: Annotated[Path, Argument(help="The image to look for.")],
    top: shared.Top = 10,
    plot: Plot = None,
) -> Report:
    """List the images most like one image. --plot draws them."""
    from commonsvd.applications.search.images import ImageIndex
    from commonsvd.io.pictures.images import read_image
    from commonsvd.io.stored.models import load_as

    hits = load_as(index, ImageIndex).search(read_image(query), top)
    if plot:
        _draw_hits(plot, query, hits[: _SHEET_COLUMNS * _SHEET_ROWS])
    return {
        "hits": [{"name": hit.name, "score": round(hit.score, 4)} for hit in hits],
        "reason": hits.reason,
    }


@command(app)
def cluster(
    index: shared.IndexFile,
    clusters: shared.Clusters,
    method: shared.Method = "auto",
    metric: shared.Metric = "cosine",
    seed: Seed = 0,
    output: shared.Labels = None,
    plot: Plot = None,
) -> Report:
    """Group the images. --plot draws the ten most typical of each of the 60 largest
    groups, a row each.
    """
    from commonsvd.applications.search.images import ImageIndex
    from commonsvd.io.stored.models import load_as

    model: Any = load_as(index, ImageIndex)  # it checks the method and the metric
    labels = model.cluster(clusters, method=method, metric=metric, random_state=seed)
    if plot:
        _draw_clusters(plot, model, labels)
    return shared.cluster_report(model, labels, output)


def _draw_hits(path: Path, query: Path, hits: Any) -> None:
    import commonsvd as cs
    from commonsvd.cli.inputs.image_files import read_preview
    from commonsvd.io.output.figures import write_figure
    from commonsvd.io.pictures.images import read_image

    images = [read_image(query, colour=True)]
    captions = [f"{query}\nquery"]
    for hit in hits:
        images.append(read_preview(hit.name))
        captions.append(f"{hit.name}\n{hit.score:.3f}")
    write_figure(path, cs.plot.contact_sheet(images, captions))


def _draw_clusters(path: Path, model: Any, labels: Any) -> None:
    """A row for each cluster, with its most typical images."""
    import commonsvd as cs
    from commonsvd.applications.search.clusters import members
    from commonsvd.cli.inputs.image_files import read_preview
    from commonsvd.io.output.figures import write_figure

    groups = members(model.vectors_, labels)[:_SHEET_ROWS]
    width = min(len(groups[0]), _SHEET_COLUMNS)  # the first group is the largest
    images = []
    captions = []
    for number, positions in enumerate(groups, 1):
        names = [model.name(position) for position in positions[:width]]
        names += [""] * (width - len(names))
        for name in names:
            images.append(read_preview(name) if name else None)
            captions.append(f"{name}\ncluster {number}")
    write_figure(path, cs.plot.contact_sheet(images, captions, columns=width))
