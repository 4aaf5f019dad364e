"""The types of the options that `read`, `read_table` and `open_set` take."""

from collections.abc import Collection, Sequence
from typing import Literal, TypeAlias, TypedDict

Columns: TypeAlias = str | int | Sequence[str | int]  # names, or numbers from 1
DecimalMark: TypeAlias = Literal[".", ","]
GapCodes: TypeAlias = float | str | Collection[float | str]


class _ParsingOptions(TypedDict, total=False):
    header: bool | None
    separator: str | None
    encoding: str | None
    skip: int | None
    summaries: bool | None


class LayoutOptions(_ParsingOptions, total=False):
    """Where a table is in its file, and how it is written."""

    key: str | None


class MatrixOptions(_ParsingOptions, total=False):
    """How a table becomes a matrix."""

    columns: Columns | None
    labels: str | int | None
    decimal: DecimalMark | None
    missing: GapCodes | None


class ReadOptions(MatrixOptions, total=False):
    """Which array of a file is read, and how."""

    key: str | None
