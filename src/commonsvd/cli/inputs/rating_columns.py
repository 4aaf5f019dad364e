"""Which columns of a table hold users, items, ratings and titles."""

import re
from collections.abc import Sequence

import numpy as np
from pandas import DataFrame, Series, to_numeric

from commonsvd.cli.inputs.time_columns import DATE, TIME_OF_DAY
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import FilePath, listing
from commonsvd.io.files.wording import option

_USUAL_NAMES = {
    "user": r"(user|customer|member|reviewer|reader|person|visitor|u)(id|name)?",
    "item": (
        r"(item|movie|film|product|book|song|track|article|game|i)(id)?|isbn|asin|sku"
    ),
    "rating": r"(user|book|movie|star)?(rating|score|star|grade)s?",
    "title": r"(item|movie|film|product|book)?(title|name)",
}
_TIME_NAME = re.compile(
    r"\w*(timestamp|date|datetime)(ms|utc)?|(unix\w*|event)?time|ts|when"
    r"|(created|rated)(at|on)"
)
_MONTH_AND_YEAR = re.compile(
    r"(?i)[\w, -]{0,15}"
    r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b.*\d{4}"
)
_ID_NAME = re.compile(r".*([ _-](id|ID)|[a-z]I[dD]|:token)")
_COUNTERS = ("id", "index", "row", "ratingid", "reviewid")
_DECLARED_TYPE = re.compile(r":(token|float)(_seq)?$")  # of RecBole's files
_UNIX_TIMES = (3e8, 4.1e9)  # seconds, from 1979 to 2100
_SERIAL_DAYS = (33_000, 55_000)  # of spreadsheets, from 1990 to 2050
_PACKED_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d\d){0,3}"
_SAMPLE = 1000  # cells, which show what a column holds
_FEWEST = 10  # cells; fewer are often in order by chance
_TICKS_A_SECOND = (1, 1e3, 1e6, 1e9)  # Unix times come in s, ms, µs and ns
_RISING_SHARE = 0.5  # of the steps; sorted ratings rise only a few times
_DISTINCT_SHARE = 0.9  # of a log's times; a user's id recurs far more often
_MOST_SPARE = 3  # columns besides the ids; more make a grid, or a table of anything
_LONGEST_LISTING = 200  # characters of column names in a message


def _plain(name: str) -> str:
    """A column's name in lower case, without punctuation or a declared type."""
    return re.sub(r"[\W_]", "", _DECLARED_TYPE.sub("", name.lower()))


def _has_usual_name(name: str, role: str) -> bool:
    return re.fullmatch(_USUAL_NAMES[role], _plain(name)) is not None


def _sample(column: Series) -> Series:
    """The filled ones among cells from all along the column."""
    cells = column.iloc[:: 1 + len(column) // _SAMPLE].str.strip()
    return cells[cells != ""]


def _is_written_as_time(cell: str) -> bool:
    return any(form.match(cell) for form in (DATE, TIME_OF_DAY, _MONTH_AND_YEAR))


def _is_dated(column: Series) -> bool:
    """Whether a column's name, or the form of its cells, says that it holds times."""
    cells = _sample(column)
    if len(cells) > 0 and all(map(_is_written_as_time, cells)):
        return True
    return _TIME_NAME.fullmatch(_plain(str(column.name))) is not None


def _counts_time(column: Series) -> bool:
    """Whether numbers are Unix times, dates (45322, 20240131), or a rising count."""
    cells = _sample(column)
    values = to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    values = values[values != 0]  # which stands for an unknown time
    if not len(values) or not np.isfinite(values).all():
        return False
    spans = [_SERIAL_DAYS, *np.outer(_TICKS_A_SECOND, _UNIX_TIMES)]
    if any(low <= values.min() and values.max() <= high for low, high in spans):
        return True
    steps = np.diff(values)
    rising = (
        len(values) >= _FEWEST
        and (steps >= 0).all()
        and np.mean(steps > 0) > _RISING_SHARE
        and not (values % 1).any()
    )
    return rising or bool(cells.str.fullmatch(_PACKED_DATE).all())


def _holds_times(column: Series) -> bool:
    if _has_usual_name(str(column.name), "rating"):
        return False
    return _is_dated(column) or _counts_time(column)


def _by_name(
    columns: list[str], roles: tuple[str, ...], fitted: Sequence[str]
) -> dict[str, str]:
    """The roles' columns that have the fitted name, or else a usual one."""
    known = {
        role: _plain(name)
        for role, name in zip(roles, fitted, strict=False)
        if not name.isdecimal()
    }
    if len(set(known.values())) < len(known):  # the names do not tell the roles apart
        known = {}
    free = [name for name in columns if _plain(name) not in known.values()]
    named = {}
    for role in roles:
        fitting = [name for name in columns if _plain(name) == known.get(role)]
        fitting += [name for name in free if _has_usual_name(name, role)]
        if fitting:
            named[role] = fitting[0]
    return named


def _unclear(frame: DataFrame, roles: tuple[str, ...], path: FilePath) -> InputError:
    names = listing(list(frame.columns))[:_LONGEST_LISTING]
    wanted = " and the ".join(roles)
    return InputError(
        f"{path} gives {frame.shape[1]} column(s), {names}, whose roles are unclear: "
        f"name the {wanted} with {option('columns')}, or give {option('separator')} "
        "(a grid of ratings is for commonsvd complete)"
    )


def roles_in_order(
    frame: DataFrame, roles: tuple[str, ...], path: FilePath
) -> dict[str, str]:
    """For columns that the user has chosen. The rating may be absent."""
    if not 2 <= frame.shape[1] <= len(roles):
        raise _unclear(frame, roles, path)
    chosen = dict(zip(roles, frame.columns, strict=False))
    if "rating" in chosen and _holds_times(frame[chosen["rating"]]):
        raise InputError(
            f"{path}: column {chosen['rating']!r} holds times, not ratings: give "
            f"{option('columns')} only the user and the item to fit events, or call "
            'the column "rating" if it is one'
        )
    return chosen


def find_roles(
    frame: DataFrame, roles: tuple[str, ...], path: FilePath, fitted: Sequence[str]
) -> dict[str, str]:
    """A column for each role: the one with its name, or else the first that suits it.

    The rating may be absent.
    """
    columns = _without_row_numbers(frame, len(roles))
    named = _by_name(columns, roles, fitted)
    others = [name for name in columns if name not in named.values()]
    unnamed = [role for role in roles if role not in named and role != "rating"]

    # While there are columns to spare, pass over dates and then a leading counter.
    if len(others) > len(unnamed):
        others = [name for name in others if not _is_dated(frame[name])]
    may_skip_first = len(others) > len(unnamed) and "rating" in roles
    if may_skip_first and _orders_rows(frame[others[0]], len(columns)):
        others.pop(0)
    if len(others) < len(unnamed):
        raise _unclear(frame, roles, path)
    for role in unnamed:
        named[role] = others.pop(0)

    if "rating" in roles and "rating" not in named:
        if len(others) > _MOST_SPARE:
            raise _unclear(frame, roles, path)
        suitable = [name for name in others if _may_be_rating(frame[name])]
        if suitable:
            named["rating"] = suitable[0]
    return {role: named[role] for role in roles if role in named}


def _without_row_numbers(frame: DataFrame, n_roles: int) -> list[str]:
    """The columns, less a first one without a name, as pandas and R write it."""
    columns = list(frame.columns)
    if columns[0] not in ("column 1", "Unnamed: 0") or len(columns) <= 2:
        return columns
    if len(columns) > n_roles or frame[columns[0]].is_unique:
        return columns[1:]
    return columns


def _may_be_rating(column: Series) -> bool:
    return not _ID_NAME.fullmatch(str(column.name)) and not _holds_times(column)


def _orders_rows(column: Series, width: int) -> bool:
    """Whether a first column is a counter or a log's times, and not the users."""
    if _plain(str(column.name)) in _COUNTERS:
        return width > 3 and column.is_unique  # user, item and rating must remain
    if len(column) < _FEWEST or not _counts_time(column):
        return False
    values = to_numeric(column, errors="coerce")
    return (
        values.is_monotonic_increasing
        and values.min() >= _UNIX_TIMES[0]
        and column.nunique() > _DISTINCT_SHARE * len(column)
    )
