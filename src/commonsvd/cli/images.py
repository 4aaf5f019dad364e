"""`commonsvd images`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from commonsvd.cli import search as shared
from commonsvd.cli.command import command, group
from commonsvd.cli.options import Output, Plot, Seed, check_model_path, parse_rank
from commonsvd.cli.report import Report

app = group("Search and cluster aligned images, by a common basis or by eigenimages.")

_ROW, _ROWS = 10, 60  # of a contact sheet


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
    if add:
        index = load_as(output, ImageIndex)
        changes = update_images(index, files, sources)
    else:
        size = parse_rank(shape, "--shape") if shape else common_shape(files.shapes)
        index = ImageIndex(parse_rank(rank), method=method, shape=size, shift=shift)  # type: ignore[arg-type]
        stamps = stamps_of(files.names)
        index.fit(files, names=files.names).sources_ = stamps
    cs.save(index, output)
    if plot:
        write_figure(plot, cs.plot.eigenimages(index))
    return {
        "images": len(index.vectors_),
        "added": changes.added if add else None,
        "removed": changes.removed if add else None,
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
    import commonsvd as cs
    from commonsvd.applications.search.images import ImageIndex
    from commonsvd.io.output.figures import write_figure
    from commonsvd.io.pictures.images import read_image
    from commonsvd.io.stored.models import load_as

    hits = load_as(index, ImageIndex).search(read_image(query), top)
    if plot:
        from commonsvd.cli.inputs.image_files import read_preview

        shown = hits[: _ROW * _ROWS]
        images = [
            read_image(query, colour=True),
            *(read_preview(hit.name) for hit in shown),
        ]
        labels = [f"{query}\nquery", *(f"{hit.name}\n{hit.score:.3f}" for hit in shown)]
        write_figure(plot, cs.plot.contact_sheet(images, labels))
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
    """Group the images. --plot draws the ten most typical of each of the 60 largest groups, a row each."""
    import commonsvd as cs
    from commonsvd.applications.search.clusters import members
    from commonsvd.applications.search.images import ImageIndex
    from commonsvd.cli.inputs.image_files import read_preview
    from commonsvd.io.output.figures import write_figure
    from commonsvd.io.stored.models import load_as

    model = load_as(index, ImageIndex)
    labels = model.cluster(clusters, method=method, metric=metric, random_state=seed)  # type: ignore[arg-type]
    if plot:
        groups = [
            list(map(model.name, group[:_ROW]))
            for group in members(model.vectors_, labels)[:_ROWS]
        ]
        width = len(groups[0])
        cells = [
            (k, name)
            for k, names in enumerate(groups, 1)
            for name in names + [""] * (width - len(names))
        ]
        images = [read_preview(name) if name else None for _, name in cells]
        write_figure(
            plot,
            cs.plot.contact_sheet(
                images, [f"{name}\ncluster {k}" for k, name in cells], columns=width
            ),
        )
    return shared.cluster_report(model, labels, output)
