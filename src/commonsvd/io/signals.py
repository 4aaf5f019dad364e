"""One series, and its sample rate if the file gives it."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.applications.lags.times import FILL_THE_GAP, counts_of_dates, first_uneven
from commonsvd.engine.checks import as_array, is_sparse, require_finite
from commonsvd.errors import InputError
from commonsvd.io.arrays import is_table, open_array, select
from commonsvd.io.loaded import listing
from commonsvd.io.sound import SOUND_ENDINGS, read_sound
from commonsvd.io.text import ending

_TIME_NAME = re.compile(r"(t|ts|time|time_?stamp|seconds?|secs?|ms|elapsed|year)([\W_].*)?", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d$|\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\1\d{1,4}\b")
_CLOCK = re.compile(r"\d\d?:\d\d:\d\d(\.\d+)?$")
_STAMPS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_CENTURY = 36_525 * 86_400  # seconds; years of two digits wrap


@dataclass
class Signal:
    values: np.ndarray
    rate: float | None
    name: str
    notes: list[str]


def read_signal(path: Path, stated_rate: float | None = None, columns: Any = None, **options: Any) -> Signal:
    """A series of float64 samples. `key` chooses a variable, and `columns` a column or a channel."""
    rate = table = None
    if ending(path) in SOUND_ENDINGS:
        loaded, rate = read_sound(path)
        loaded = select(loaded, path, {**options, "columns": columns})
    elif is_table(path):
        from commonsvd.io.tables import as_matrix, open_table

        loaded = as_matrix(table := open_table(path, **options), columns, None, gaps=True)
    else:
        loaded = open_array(path, ndim=(1, 2), columns=columns, **options)
    values = loaded.values
    if values.ndim == 2 and min(values.shape) > 1:
        choices = listing(loaded.column_names or range(1, values.shape[1] + 1))
        turn = ", after saving it with one series in each column" if values.shape[1] > values.shape[0] else ""
        raise InputError(f"{path} holds {values.shape[1]} series: choose one with --columns{turn}: {choices}")
    series = as_array((values.toarray() if is_sparse(values) else values).ravel(), str(path), 1, finite=False)
    if table and len(values) > 1:
        _require_unbroken(table, series, loaded.column_names or [], stated_rate)
    require_finite(series, str(path), remedy=FILL_THE_GAP)
    name = (loaded.column_names or [options.get("key") or path.name])[0]
    return Signal(series.astype(np.float64, copy=False), rate, name, loaded.notes)


def _require_unbroken(table: Any, series: np.ndarray, own: list[str], rate: float | None) -> None:
    """Refuse empty cells and, unless the table's times show that nothing is missing, empty rows between samples."""
    lines, empty = table.grid.lines, np.array(table.grid.empty_lines, int)
    gaps = lines[np.isnan(series)]
    if not _has_even_times(table, own, rate) and np.ptp(np.diff(lines)):  # double spacing is no gap
        gaps = np.append(gaps, empty[(empty > lines[0]) & (empty < lines[-1])])
    if len(gaps):
        raise InputError(f"{table.path}, {table.grid.unit} {gaps.min()}: a sample is missing: {FILL_THE_GAP}")


def _has_even_times(table: Any, own: list[str], rate: float | None) -> bool:
    """Whether some column gives each row its own time. Uneven times are an error."""
    for index, name in enumerate(table.names):
        readings = [] if name in own else [times for times in _times(table, index) if np.isfinite(times).all()]
        if not readings:
            continue
        rows, times = list(map(first_uneven, readings)), readings[0]
        rounded = rate and np.ptp(times * rate - np.arange(len(times))) < 0.95  # too few decimals to look even
        if None not in rows and not rounded:
            row, cells = max(filter(None, rows)), table.text(index)
            raise InputError(
                f"{table.place(row, index)}: the times are not evenly spaced ({cells[row]} follows {cells[row - 1]}): "
                "resample the series, give --rate if they are only rounded, or save it without this column"
            )
        if np.diff(times).all():
            return True
    return False


def _times(table: Any, index: int) -> list[np.ndarray]:
    """Each way to read a column as times: none if it holds something else, and several for the like of 01/02/24."""
    first = str(table.grid.columns[index][0].as_py())
    if _CLOCK.match(first) or _DATE.match(first):
        return _written_times(table.text(index).to_pandas(), first)
    times = None
    with suppress(InputError):
        times = table.numbers(index) if _TIME_NAME.fullmatch(table.names[index]) else None
    if times is None or not (np.diff(times) >= 0).all():  # a measured duration
        return []
    readings = [times]
    if first_uneven(times) is not None:
        if 1000 < times[0] < 3000:  # years with the month after the point, as in 1950.01
            readings.append(12 * (times // 1) + 100 * (times % 1))
        if len(first) in _STAMPS:
            readings += _dates(table.text(index).to_pandas(), format=_STAMPS[len(first)])
    return readings


def _written_times(cells: Any, first: str) -> list[np.ndarray]:
    import pandas as pd

    if _CLOCK.match(first):
        seconds = pd.to_timedelta(cells, errors="coerce").dt.total_seconds()
        return [np.unwrap(seconds, period=hours * 3600) for hours in (24, 12)]
    if first[:4].isdecimal():
        return _dates(cells, format="ISO8601")
    styles: list[Any] = [{}, {"dayfirst": True}, {"yearfirst": True}]
    return [np.unwrap(times, period=_CENTURY) for style in styles for times in _dates(cells, **style)]


def _dates(cells: Any, **style: Any) -> list[np.ndarray]:
    import pandas as pd

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return counts_of_dates(
            pd.to_datetime(cells, errors="coerce", utc=True, **style).dt.tz_localize(None).to_numpy()
        )
