"""Options that several commands share, so that they have one name and one meaning."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from commonsvd.errors import InputError

_OTHER_FORMATS = (
    ".csv",
    ".tsv",
    ".txt",
    ".xlsx",
    ".json",
    ".npy",
    ".mat",
    ".h5",
    ".nc",
    ".png",
    ".jpg",
    ".pdf",
    ".svg",
)

Output = Annotated[Path, Option("--output", "-o", help="File to write.")]
OptionalOutput = Annotated[Path | None, Option("--output", "-o", help="File to write.")]
Plot = Annotated[
    Path | None, Option(help="Draw a figure to this file (.png, .jpg, .pdf or .svg).")
]
Key = Annotated[
    str | None,
    Option(
        help="Variable, dataset, sheet or channel to read, where a file holds several."
    ),
]
Axis = Annotated[
    int | None,
    Option(help="Axis that counts the matrices: 0 is the first, -1 the last."),
]
Columns = Annotated[
    str | None,
    Option(help="Columns of a table to use: names or numbers from 1, with commas."),
]
Labels = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="The column that names the rows. It is not analysed, even if numeric.",
    ),
]
SavedModel = Annotated[
    Path | None, Option("--model", help="Save the fitted model, for commonsvd apply.")
]
Header = Annotated[
    bool | None,
    Option("--header/--no-header", help="Whether a table's first row holds names."),
]
Separator = Annotated[
    str | None,
    Option(help="What separates a table's fields. Found from the file by default."),
]
Decimal = Annotated[
    str | None,
    Option(help="A table's decimal mark, '.' or ','. Found from the file by default."),
]
Encoding = Annotated[
    str | None, Option(help="Encoding of a text file. Found from the file by default.")
]
Missing = Annotated[
    str | None, Option(help="A value that marks a gap in a table, such as -200.")
]
Skip = Annotated[
    int | None,
    Option(help="Lines above a table to leave out. Found from the file by default."),
]
Summaries = Annotated[
    bool | None,
    Option(
        "--summaries/--no-summaries",
        help="Read last rows that are sums, means or the like as data, or drop them.",
    ),
]
Blocks = Annotated[
    str | None,
    Option(metavar="SIZE", help="Cut images or matrices into blocks: 8, or 8x16."),
]
ByPosition = Annotated[
    bool,
    Option(
        "--by-position", help="Pair rows and columns by position, whatever their names."
    ),
]
Device = Annotated[str, Option(help="cpu, or cuda to stream the data through a GPU.")]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on the Dask cluster with this scheduler."),
]
Seed = Annotated[int, Option(help="Seed of the random numbers.")]


def check_model_path(path: Path | None) -> None:
    """A model file may have any name that does not promise another format."""
    if path and path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"cannot save a model as {path}: end the name with .npz")


def parse_ranks(
    text: str | None, name: str = "--rank", several: str = "one for each axis (5,3,2)"
) -> int | float | tuple[int, ...] | None:
    """`5` is a count, `5,3` or `5x3` several, and `0.9` or `90%` a share of energy."""
    if text is None:
        return None
    try:
        if text.endswith("%"):
            return float(text[:-1]) / 100
        parts = re.split("[,xX×]", text)
        if len(parts) > 1:
            return tuple(map(int, parts))
        if text.strip().lstrip("-").isdigit():
            return int(text)
        return float(text)
    except ValueError:
        raise _not_a_rank(text, name, several) from None


def parse_rank(
    text: str | None, name: str = "--rank"
) -> int | float | tuple[int, int] | None:
    """`parse_ranks` for the two sides of a matrix."""
    pair = "a pair (5,3)"
    rank = parse_ranks(text, name, pair)
    if not isinstance(rank, tuple):
        return rank
    if len(rank) != 2:
        raise _not_a_rank(text, name, pair)
    return rank


def _not_a_rank(text: str | None, name: str, several: str) -> InputError:
    return InputError(
        f"{name} is {text!r}: give a count (5), {several} or a share of the "
        "energy (0.9)"
    )


def parse_blocks(text: str | None, name: str = "--blocks") -> tuple[int, int] | None:
    """`8` is a square, and `8x16` or `8,16` is rows by columns."""
    if text is None:
        return None
    sides = re.fullmatch(r"\s*([1-9]\d*)(?:\s*[xX×,]\s*([1-9]\d*))?\s*", text)
    if not sides:
        raise InputError(
            f"{name} is {text!r}: give a side (8), or rows and columns (8x16)"
        )
    return int(sides[1]), int(sides[2] or sides[1])
