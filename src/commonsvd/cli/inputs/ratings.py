"""Tables of ratings or events, of pairs to predict, and of titles."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pandas import DataFrame

from commonsvd.applications.completion.ratings.observations import id_key
from commonsvd.cli.inputs.rating_columns import find_roles, roles_in_order
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import FilePath
from commonsvd.io.files.wording import option
from commonsvd.io.tabular.tables import numeric_column, place, read_table


@dataclass
class Ratings:
    """The (user, item) ids as they are written, and their ratings. Events have none.

    `columns` gives each role's column, and `dropped` the number of rows that were
    marked as unrated.
    """

    pairs: DataFrame
    values: np.ndarray | None
    columns: dict[str, str]
    dropped: int = 0


def _choose(
    frame: DataFrame,
    roles: tuple[str, ...],
    path: FilePath,
    by_position: bool,
    fitted: Sequence[str],
) -> DataFrame:
    """The columns that have these roles, in their order. Empty ids are refused."""
    if by_position:
        chosen = roles_in_order(frame, roles, path)
    else:
        chosen = find_roles(frame, roles, path, fitted)
    for role, name in chosen.items():
        if role not in ("user", "item"):
            continue
        empty = np.flatnonzero(frame[name] == "")
        if empty.size:
            raise InputError(
                f"{path}, {place(frame, int(empty[0]))}: the {role} id is empty: give "
                "it, or remove the row"
            )
    return frame[list(chosen.values())]


def _read(
    path: FilePath,
    roles: tuple[str, ...],
    is_id: Callable[[Any], bool] | None,
    fitted: Sequence[str],
    **options: Any,
) -> DataFrame:
    """The roles' columns as text.

    With no numbers in a table, its first row passes for names, unless those are ids:
    ones that `is_id` knows, or without it ones that recur below.
    """
    frame = read_table(path, text=True, **options)
    if options.get("header") is None and frame.attrs["header"]:
        first = list(filter(None, frame.columns[:2]))
        if is_id:
            first_row_is_data = any(map(is_id, first))
        else:
            first_row_is_data = _begins_with_event(frame, first)
        if first_row_is_data:
            frame = read_table(path, text=True, **{**options, "header": False})
    return _choose(frame, roles, path, bool(options.get("columns")), fitted)


def _begins_with_event(frame: DataFrame, first: list[str]) -> bool:
    """A name that recurs in its column is an id, unless the whole header recurs."""
    recurring = [frame[name] == name for name in first]
    return len(recurring) == 2 and bool((recurring[0] != recurring[1]).any())


def read_ratings(path: FilePath, fitted: Sequence[str] = (), **options: Any) -> Ratings:
    """Rows without a rating are refused, or with the option `missing` dropped."""
    roles = ("user", "item", "rating")
    frame = _read(path, roles, None, fitted, **options)
    columns = dict(zip(roles, frame.columns, strict=False))
    pairs = frame.iloc[:, :2]
    if "rating" not in columns:
        return Ratings(pairs, None, columns)
    values = _rating_values(frame, columns["rating"])
    unrated = np.isnan(values)
    faulty = np.isinf(values)
    if options.get("missing") is None:
        faulty |= unrated
    if faulty.any():
        row = int(faulty.argmax())
        fault = "infinite: fix it"
        if unrated[row]:
            fault = f"missing: give it, drop such rows with {option('missing', 'NA')}"
        raise InputError(
            f"{path}, {place(frame, row)}: the rating is {fault}, or remove the row"
        )
    if unrated.all():
        raise InputError(
            f"{path}: every rating is marked as missing: check {option('missing')}"
        )
    if unrated.any():
        pairs = pairs[~unrated]
        values = values[~unrated]
    return Ratings(pairs, values, columns, int(unrated.sum()))


def _rating_values(frame: DataFrame, name: str) -> np.ndarray:
    try:
        return numeric_column(frame, name)
    except InputError as error:
        if frame[name].str.contains(r"\d").any():
            raise
        raise InputError(
            f"{frame.attrs['path']}: column {name!r} holds words, not ratings: name "
            f"the user, the item and the rating with {option('columns')}, or only the "
            "first two to fit events"
        ) from error


def read_pairs(
    path: FilePath, is_id: Callable[[Any], bool], fitted: Sequence[str], **options: Any
) -> DataFrame:
    """`fitted` are the names that the model's user and item columns had."""
    return _read(path, ("user", "item"), is_id, fitted, **options)


def read_titles(
    path: FilePath, is_id: Callable[[Any], bool], fitted: Sequence[str], **options: Any
) -> dict[str, str]:
    """Titles by the `id_key` of their items."""
    frame = _read(path, ("item", "title"), is_id, fitted[1:], **options)
    return dict(zip(map(id_key, frame.iloc[:, 0]), frame.iloc[:, 1], strict=True))
