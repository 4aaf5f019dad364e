"""The times that a file holds beside a series."""

import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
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
_STAMPS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_CENTURY = 36_525 * 86_400  # seconds; years of two digits wrap


def clocks_of_table(
    table: Any, series: np.ndarray, chosen: list[int] | None
) -> list[Clock]:
    """The columns that hold times, or the `chosen` ones, which must."""
    clocks, leading = [], True
    for index in range(len(table.names)) if chosen is None else chosen:
        name, first = (
            table.names[index],
            str(table.grid.columns[index][0].as_py()).strip(),
        )
        written = bool(TIME_OF_DAY.match(first) or DATE.match(first))
        if written:
            readings = _written_times(table.text(index).to_pandas(), first)
        else:
            readings = _numeric_times(
                table, index, first, series, leading or chosen is not None
            )
        readings = [
            one
            for one in readings
            if np.isfinite(one.ticks).all() and np.diff(one.ticks).any()
        ]
        if readings:
            declared = written or is_time_name(name) or chosen is not None
            place, cell = (
                partial(table.place, index=index),
                partial(_cell, table, index),
            )
            clocks.append(
                Clock(
                    readings, declared, f"column {name!r} of {table.path}", place, cell
                )
            )
        leading = (
            leading and bool(readings) and not readings[0].units
        )  # row numbers may come first
    return clocks


def clocks_of_arrays(
    vectors: Iterable[tuple[str, str, np.ndarray]],
    series: np.ndarray,
    *,
    chosen: bool = False,
) -> list[Clock]:
    """Those of the `vectors` that hold times. Each comes with its name, and a title for messages."""
    clocks = []
    for name, title, values in vectors:
        if values.dtype.kind not in "iuf" or np.array_equal(values, series):
            continue
        if reading := reading_of_numbers(values, name, leading=chosen):
            place: Callable[[int], str] = partial("{}, position {}".format, title)
            clocks.append(
                Clock(
                    [reading], chosen or is_time_name(name), title, place, values.item
                )
            )
    return clocks


def _cell(table: Any, index: int, row: int) -> str:
    return table.text(index)[row].as_py()


def _numeric_times(
    table: Any, index: int, first: str, series: np.ndarray, leading: bool
) -> list[Reading]:
    values = None
    with suppress(InputError):
        values = table.numbers(index)
    if values is None or np.array_equal(values, series):
        return []
    if (reading := reading_of_numbers(values, table.names[index], leading)) is None:
        return []
    readings = [reading]
    if first_uneven(values) is not None:
        if (
            1000 < values[0] < 3000
        ):  # years with the month after the point, as in 1950.01
            readings.append(Reading(12 * (values // 1) + 100 * (values % 1)))
        if len(first) in _STAMPS:
            readings += _dates(
                table.text(index).to_pandas(), format=_STAMPS[len(first)]
            )
    return readings


def _written_times(cells: Any, first: str) -> list[Reading]:
    import pandas as pd

    if time := TIME_OF_DAY.match(first):
        cells = cells.str.replace(r"(?<=\d),(?=\d)", ".", regex=True)
        if time["seconds"]:
            seconds = pd.to_timedelta(cells, errors="coerce").dt.total_seconds()
            return [
                Reading(np.unwrap(seconds, period=hours * 3600), (1,))
                for hours in (24, 12)
            ]
        ticks = pd.to_timedelta(
            "0:" + cells, errors="coerce"
        ).dt.total_seconds()  # minutes, or else seconds
        wraps = {
            24: 60,
            12: 60,
            60: 1,
        }  # at which the first of the two parts may start again, and a tick's seconds
        return [
            Reading(np.unwrap(ticks, period=60 * wrap), (unit, 1))
            for wrap, unit in wraps.items()
        ]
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
