"""The times that a file holds beside a series."""

import re
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from commonsvd.applications.lags.clocks import (
    Clock,
    Reading,
    is_time_name,
    reading_of_numbers,
    readings_of_dates,
)
from commonsvd.applications.lags.times import first_uneven
from commonsvd.errors import InputError

DATE = re.compile(r"\d{4}-\d\d$|\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\1\d{1,4}(\b|T)")
TIME_OF_DAY = re.compile(r"(\d+ days?,? )?\d\d?:\d\d(?P<seconds>:\d\d)?([.,]\d+)?$")
# The formats of dates that are written as one number, by their count of digits.
_STAMPS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEARS = (1000, 3000)  # numbers between these may be years
# For times in two parts, such as 12:30: the value at which the first part may start
# again, and the seconds that the second part then counts.
_WRAPS = {24: 60, 12: 60, 60: 1}
_CENTURY = 36_525 * 86_400  # seconds; years of two digits wrap


def clocks_of_table(
    table: Any, series: np.ndarray, chosen: list[int] | None
) -> list[Clock]:
    """The columns that hold times, or the `chosen` ones, which must."""
    clocks = []
    is_chosen = chosen is not None
    leading = True  # no column but row numbers has come before
    for index in range(len(table.names)) if chosen is None else chosen:
        name = table.names[index]
        first = str(table.grid.columns[index][0].as_py()).strip()
        written = bool(TIME_OF_DAY.match(first) or DATE.match(first))
        if written:
            readings = _written_times(table.text(index).to_pandas(), first)
        else:
            readings = _numeric_times(table, index, first, series, leading or is_chosen)
        readings = [reading for reading in readings if _runs(reading)]
        if readings:
            declared = written or is_time_name(name) or is_chosen
            title = f"column {name!r} of {table.path}"
            place = partial(table.place, index=index)
            cell = partial(_cell, table, index)
            clocks.append(Clock(readings, declared, title, place, cell))
        if not readings or readings[0].units:
            leading = False
    return clocks


def _runs(reading: Reading) -> bool:
    """Whether every tick is known, and they are not all the same."""
    return bool(np.isfinite(reading.ticks).all() and np.diff(reading.ticks).any())


def clocks_of_arrays(
    vectors: Iterable[tuple[str, str, np.ndarray]],
    series: np.ndarray,
    *,
    chosen: bool = False,
) -> list[Clock]:
    """Those of the `vectors` that hold times. Each is a name, a title and values."""
    clocks = []
    for name, title, values in vectors:
        if values.dtype.kind not in "iuf" or np.array_equal(values, series):
            continue
        reading = reading_of_numbers(values, name, leading=chosen)
        if reading:
            declared = chosen or is_time_name(name)
            place: Callable[[int], str] = partial("{}, position {}".format, title)
            clocks.append(Clock([reading], declared, title, place, values.item))
    return clocks


def _cell(table: Any, index: int, row: int) -> str:
    return table.text(index)[row].as_py()


def _numeric_times(
    table: Any, index: int, first: str, series: np.ndarray, leading: bool
) -> list[Reading]:
    """The ways to read a column of numbers as times. `first` is its first cell."""
    try:
        values = table.numbers(index)
    except InputError:
        return []
    if values is None or np.array_equal(values, series):
        return []
    reading = reading_of_numbers(values, table.names[index], leading)
    if reading is None:
        return []
    readings = [reading]
    if first_uneven(values) is None:
        return readings
    # Uneven numbers may be even dates.
    if _YEARS[0] < values[0] < _YEARS[1]:  # the month after the point, as in 1950.01
        months = 12 * (values // 1) + 100 * (values % 1)
        readings.append(Reading(months))
    if len(first) in _STAMPS:
        readings += _dates(table.text(index).to_pandas(), format=_STAMPS[len(first)])
    return readings


def _times_of_day(cells: Any, with_seconds: bool) -> list[Reading]:
    """A reading for each period after which the times may start again."""
    import pandas as pd

    cells = cells.str.replace(r"(?<=\d),(?=\d)", ".", regex=True)
    if with_seconds:
        seconds = pd.to_timedelta(cells, errors="coerce").dt.total_seconds()
        return [
            Reading(np.unwrap(seconds, period=hours * 3600), (1,)) for hours in (24, 12)
        ]
    # These count minutes, or else seconds.
    ticks = pd.to_timedelta("0:" + cells, errors="coerce").dt.total_seconds()
    return [
        Reading(np.unwrap(ticks, period=60 * wrap), (unit, 1))
        for wrap, unit in _WRAPS.items()
    ]


def _written_times(cells: Any, first: str) -> list[Reading]:
    """The ways to read dates or times of day that are written like the `first`."""
    time = TIME_OF_DAY.match(first)
    if time:
        return _times_of_day(cells, with_seconds=bool(time["seconds"]))
    if first[:4].isdecimal():
        return _dates(cells, format="ISO8601")
    styles: list[Any] = [{}, {"dayfirst": True}, {"yearfirst": True}]
    readings = [reading for style in styles for reading in _dates(cells, **style)]
    return [
        Reading(np.unwrap(reading.ticks, period=_CENTURY), reading.units)
        for reading in readings
    ]


def _dates(cells: Any, **style: Any) -> list[Reading]:
    import pandas as pd

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        dates = pd.to_datetime(cells, errors="coerce", utc=True, **style)
    return readings_of_dates(dates.dt.tz_localize(None).to_numpy())
