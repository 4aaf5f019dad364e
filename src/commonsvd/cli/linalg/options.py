"""Options that `svd`, `pca`, `kpca` and `lstsq` share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from commonsvd.cli.options import parse_rank
from commonsvd.errors import InputError

Samples = Annotated[
    Path,
    Argument(
        help="A table or matrix, with one sample in each row, or a folder of images."
    ),
]
Standardize = Annotated[
    bool, Option("--standardize", help="Scale each column to variance one first.")
]
WeightsFile = Annotated[Path | None, Option(help="A file with a weight for each row.")]
WeightColumn = Annotated[
    str | None, Option(metavar="COLUMN", help="The column that holds the weights.")
]
Tolerance = Annotated[
    float, Option(help="Relative error allowed in each value that is iterated for.")
]


def parse_count_or_share(
    text: str, name: str, choices: str = "a count (5)"
) -> int | float:
    """`5` is a count, and `0.9` or `90%` a share. `choices` is for the message."""
    try:
        wanted = parse_rank(text)
    except InputError:
        wanted = None
    if isinstance(wanted, int) and wanted > 0:
        return wanted
    if isinstance(wanted, float) and 0 < wanted < 1:
        return wanted
    raise InputError(
        f"{name} is {text!r}: give {choices} or a share between 0 and 1 (0.9)"
    )
