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
    """The (user, item) ids as they are written, and their ratings, of which events have none.

    `columns` gives each role's column, and `dropped` the number of rows that were marked as unrated.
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
    chosen = (
        roles_in_order(frame, roles, path)
        if by_position
        else find_roles(frame, roles, path, fitted)
    )
    for role, name in chosen.items():
        if (
            role in ("user", "item")
            and (empty := np.flatnonzero(frame[name] == "")).size
        ):
            raise InputError(
                f"{path}, {place(frame, int(empty[0]))}: the {role} id is empty: give it, or remove the row"
            )
    return frame[list(chosen.values())]


def _read(
    path: FilePath,
    roles: tuple[str, ...],
    is_id: Callable[[Any], bool] | None,
    fitted: Sequence[str],
    **options: Any,
) -> DataFrame:
    """With no numbers in a table, its first row passes for names, unless those are ids: known ones, or ones below."""
    frame = read_table(path, text=True, **options)
    if options.get("header") is None and frame.attrs["header"]:
        first = list(filter(None, frame.columns[:2]))
        if any(map(is_id, first)) if is_id else _begins_with_event(frame, first):
            frame = read_table(path, text=True, **{**options, "header": False})
    return _choose(frame, roles, path, bool(options.get("columns")), fitted)


def _begins_with_event(frame: DataFrame, first: list[str]) -> bool:
    """A name that recurs in its column is an id, unless the whole row of names is repeated there."""
    recurring = [frame[name] == name for name in first]
    return len(recurring) == 2 and bool((recurring[0] != recurring[1]).any())


def read_ratings(path: FilePath, fitted: Sequence[str] = (), **options: Any) -> Ratings:
    """With the option `missing`, rows without a rating are dropped. Otherwise they are refused."""
    roles = ("user", "item", "rating")
    frame = _read(path, roles, None, fitted, **options)
    columns, pairs = dict(zip(roles, frame.columns, strict=False)), frame.iloc[:, :2]
    if "rating" not in columns:
        return Ratings(pairs, None, columns)
    values = _rating_values(frame, columns["rating"])
    unrated = np.isnan(values)
    faulty = (
        ~np.isfinite(values) if options.get("missing") is None else np.isinf(values)
    )
    for row in np.flatnonzero(faulty)[:1].tolist():
        fault = (
            f"missing: give it, drop such rows with {option('missing', 'NA')}"
            if unrated[row]
            else "infinite: fix it"
        )
        raise InputError(
            f"{path}, {place(frame, row)}: the rating is {fault}, or remove the row"
        )
    if unrated.all():
        raise InputError(
            f"{path}: every rating is marked as missing: check {option('missing')}"
        )
    if unrated.any():
        pairs, values = pairs[~unrated], values[~unrated]
    return Ratings(pairs, values, columns, int(unrated.sum()))


def _rating_values(frame: DataFrame, name: str) -> np.ndarray:
    try:
        return numeric_column(frame, name)
    except InputError as error:
        if frame[name].str.contains(r"\d").any():
            raise
        raise InputError(
            f"{frame.attrs['path']}: column {name!r} holds words, not ratings: name the user, the item and the rating "
            f"with {option('columns')}, or only the first two to fit events"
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
