"""One series, and its sample rate if the file gives it."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.applications.lags.ranks import FILL_THE_GAP, first_uneven
from commonsvd.engine.checks import as_array, is_sparse, require_finite
from commonsvd.errors import InputError
from commonsvd.io.arrays import is_table, open_array, select
from commonsvd.io.loaded import listing
from commonsvd.io.sound import SOUND_ENDINGS, read_sound
from commonsvd.io.text import ending

_TIME_NAME = re.compile(r"(t|ts|time|time_?stamp|seconds?|secs?|ms|elapsed|year)([\W_].*)?", re.IGNORECASE)
_DATE = re.compile(r"\d{4}-\d\d$|\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\1\d{1,4}\b")
_CLOCK = re.compile(r"\d\d?:\d\d:\d\d(\.\d+)?$")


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
                "resample the series, or save it without this column to take the samples as even"
            )
        if np.diff(times).all():
            return True
    return False


def _times(table: Any, index: int) -> list[np.ndarray]:
    """Each way to read a column as times: none if it holds something else, and two for dates such as 01/02/2024."""
    first = str(table.grid.columns[index][0].as_py())
    if not _DATE.match(first) and not _CLOCK.match(first):
        times = None
        with suppress(InputError):
            times = table.numbers(index) if _TIME_NAME.fullmatch(table.names[index]) else None
        return [times] if times is not None and (np.diff(times) >= 0).all() else []  # or it is a measured duration
    import pandas as pd

    cells = table.text(index).to_pandas()
    if _CLOCK.match(first):
        return [np.unwrap(pd.to_timedelta(cells, errors="coerce").dt.total_seconds(), period=86400)]
    styles: list[Any] = [{"format": "ISO8601"}] if first[:4].isdecimal() else [{}, {"dayfirst": True}]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        dates = [pd.to_datetime(cells, errors="coerce", utc=True, **style) for style in styles]
    return [(one - one[0]).dt.total_seconds().to_numpy() for one in dates]
