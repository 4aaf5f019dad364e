"""Tables of ratings, of pairs to predict, and of titles."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pandas import DataFrame

from commonsvd.applications.completion.observations import id_key
from commonsvd.errors import InputError
from commonsvd.io.loaded import FilePath, listing
from commonsvd.io.tables import numeric_column, place, read_table

_USUAL_NAMES = {
    "user": r"(user|customer|member|reviewer|reader|person|u)(id|name)?",
    "item": r"(item|movie|film|product|book|song|track|article|game|i)(id)?|isbn|asin|sku",
    "rating": r"(user|book|movie|star)?(rating|score|star|grade)s?",
    "title": r"(item|movie|film|product|book)?(title|name)",
}
_TIMES = r"\w*(timestamp|date)|time|ts|when"
_COUNTERS = ("id", "index", "row", "ratingid", "reviewid")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _by_name(plain: dict[str, str], roles: tuple[str, ...], fitted: Sequence[str]) -> dict[str, list[str]]:
    """For each role, the columns with the name that it was fitted with, or else with a usual one."""
    known = {role: _plain(name) for role, name in zip(roles, fitted, strict=False) if not name.isdecimal()}
    known = known if len(set(known.values())) == len(known) else {}
    free = [name for name in plain if plain[name] not in known.values()]
    return {
        role: [name for name in plain if plain[name] == known.get(role)]
        or [name for name in free if re.fullmatch(_USUAL_NAMES[role], plain[name])]
        for role in roles
    }


def _choose(
    frame: DataFrame, roles: tuple[str, ...], path: FilePath, by_position: bool, fitted: Sequence[str]
) -> DataFrame:
    """A column for each role: the one with its name, or else the first that is no time and no counter."""
    if frame.shape[1] < len(roles) or (by_position and frame.shape[1] > len(roles)):
        raise InputError(
            f"{path} gives {frame.shape[1]} column(s), {listing(list(frame.columns))[:200]}, for {len(roles)} roles: "
            f"name those of the {' and the '.join(roles)} with --columns, or give --separator"
        )
    if frame.shape[1] > len(roles) and frame.columns[0] in ("column 1", "Unnamed: 0"):
        frame = frame.iloc[:, 1:]  # the row numbers that pandas and R write
    plain = {} if by_position else {name: _plain(name) for name in frame.columns}
    named = _by_name(plain, roles, fitted)
    others = [name for name in frame.columns if not any(name in names[:1] for names in named.values())]
    others = [name for name in others if not re.fullmatch(_TIMES, plain.get(name, ""))]
    spare = len(others) - sum(not names for names in named.values())
    if spare > 0 and "rating" in roles and plain.get(others[0]) in _COUNTERS and frame[others[0]].is_unique:
        others.pop(0)
    if spare < 0 or (spare > 2 and not named.get("rating", True)):
        raise InputError(
            f"{path} has the columns {listing(list(frame.columns))[:200]}, and their roles are unclear: name the "
            f"{' and the '.join(roles)} with --columns (a grid of ratings is for commonsvd complete)"
        )
    chosen = frame[[names[0] if names else others.pop(0) for names in named.values()]]
    for role, name in zip(roles, chosen.columns, strict=True):
        if role in ("user", "item") and (empty := np.flatnonzero(chosen[name] == "")).size:
            raise InputError(
                f"{path}, {place(frame, int(empty[0]))}: the {role} id is empty: give it, or remove the row"
            )
    return chosen


def _read_ids(
    path: FilePath, roles: tuple[str, ...], is_id: Callable[[Any], bool], fitted: Sequence[str], **options: Any
) -> DataFrame:
    """With no numbers in a table, its first row passes for names, unless those are ids that the model knows."""
    frame = read_table(path, text=True, **options)
    if options.get("header") is None and frame.attrs["header"] and any(map(is_id, filter(None, frame.columns[:2]))):
        frame = read_table(path, text=True, **{**options, "header": False})
    return _choose(frame, roles, path, bool(options.get("columns")), fitted)


def read_ratings(path: FilePath, fitted: Sequence[str] = (), **options: Any) -> tuple[DataFrame, np.ndarray, str]:
    """The (user, item) ids as they are written, the ratings, and the name of the ratings' column."""
    frame = read_table(path, text=True, **options)
    frame = _choose(frame, ("user", "item", "rating"), path, bool(options.get("columns")), fitted)
    values = numeric_column(frame, frame.columns[2])
    if (bad := np.flatnonzero(~np.isfinite(values))).size:
        what = "missing" if np.isnan(values[bad[0]]) else "infinite"
        raise InputError(f"{path}, {place(frame, int(bad[0]))}: the rating is {what}: give it, or remove the row")
    return frame.iloc[:, :2], values, frame.columns[2]


def read_pairs(path: FilePath, is_id: Callable[[Any], bool], fitted: Sequence[str], **options: Any) -> DataFrame:
    """`fitted` are the names that the model's user and item columns had."""
    return _read_ids(path, ("user", "item"), is_id, fitted, **options)


def read_titles(path: FilePath, is_id: Callable[[Any], bool], fitted: Sequence[str], **options: Any) -> dict[str, str]:
    """Titles by the `id_key` of their items."""
    frame = _read_ids(path, ("item", "title"), is_id, fitted[1:], **options)
    return dict(zip(map(id_key, frame.iloc[:, 0]), frame.iloc[:, 1], strict=True))
