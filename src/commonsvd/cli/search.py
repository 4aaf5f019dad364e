"""What the text and image commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from commonsvd.cli.report import Report

IndexFile = Annotated[
    Path, Argument(metavar="INDEX", help="The file that `index` wrote.")
]
Add = Annotated[
    bool,
    Option(
        "--add",
        help="Update the index at --output with new, changed and deleted files. It "
        "keeps its settings.",
    ),
]
Top = Annotated[int, Option("--top", "-k", min=1, help="The most hits to list.")]
Clusters = Annotated[int, Option("--clusters", "-n", help="How many clusters.")]
Method = Annotated[str, Option(help="auto, kmeans or ward.")]
Metric = Annotated[str, Option(help="cosine or spearman.")]
Labels = Annotated[
    Path | None,
    Option("--output", "-o", help="Write each item's cluster to this table."),
]


def cluster_report(
    index: Any, labels: Any, output: Path | None, **columns: list[Any]
) -> Report:
    """Clusters count from 1 here, and 0 stands for none."""
    from commonsvd.applications.search.clusters import members

    names = [index.name(position) for position in range(len(labels))]
    if output:
        from commonsvd.io.output.writing import write_table

        write_table(output, {"name": names, "cluster": labels + 1})
    rows = []
    for k, group in enumerate(members(index.vectors_, labels)):
        row = {"cluster": k + 1, "size": len(group), "most_typical": names[group[0]]}
        for title, values in columns.items():
            row[title] = values[k]
        rows.append(row)
    return {
        "items": len(labels),
        "in_no_cluster": (labels < 0).sum() or None,
        "labels": labels + 1,
        "clusters": rows,
    }
