"""One series, and its sample rate if the file gives it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.applications.lags.clocks import Clock, Reading, check_clocks
from commonsvd.applications.lags.times import FILL_THE_GAP
from commonsvd.cli.inputs.time_columns import clocks_of_arrays, clocks_of_table
from commonsvd.engine.checks import as_array, is_sparse, require_finite
from commonsvd.errors import InputError
from commonsvd.io.arrays import array_shapes, is_table, open_array
from commonsvd.io.files.loaded import Loaded, listing
from commonsvd.io.files.sound import SOUND_ENDINGS, read_sound
from commonsvd.io.files.text import ending
from commonsvd.io.files.wording import option
from commonsvd.io.formats import select

_NO_TIMES = "none"


@dataclass
class Signal:
    """`rate` is the file's own, which only sound files have."""

    values: np.ndarray
    rate: float | None
    name: str
    notes: list[str]


def read_signal(
    path: Path,
    rate: float | None = None,
    columns: Any = None,
    times: str | None = None,
    **options: Any,
) -> Signal:
    """A series of float64 samples.

    `key` chooses a variable, and `columns` a column or a channel. The file's own times
    must be even, and agree with the `rate`. `times` names them, or is "none" to
    disregard them.
    """
    own_rate = None
    table = None
    if ending(path) in SOUND_ENDINGS:
        loaded, own_rate = read_sound(path)
        loaded = select(loaded, path, {**options, "columns": columns})
    elif is_table(path):
        from commonsvd.io.tabular.matrices import as_matrix
        from commonsvd.io.tabular.tables import open_table

        table = open_table(path, **options)
        loaded = as_matrix(table, columns, None, gaps=True)
    else:
        loaded = open_array(path, ndim=(1, 2), columns=columns, **options)
    series = _one_series(loaded, path)

    if times == _NO_TIMES or len(series) < 2:
        clocks = []
    elif own_rate:
        clocks = [_sound_clock(path, own_rate)]
    elif table:
        clocks = clocks_of_table(table, series, table.chosen(times) if times else None)
    else:
        vectors = _beside(path, len(series), columns, times, options)
        clocks = clocks_of_arrays(vectors, series, chosen=bool(times))
    if times not in (None, _NO_TIMES) and not clocks:
        raise InputError(
            f"{option('times', times)} gives no times of {path}: name values that run "
            "one way"
        )
    remedy = f"pass {option('times', _NO_TIMES)} if these are not its times"
    period = check_clocks(clocks, rate, option("rate"), remedy)
    if period not in (None, "second"):
        loaded.notes.append(
            f"by the file's times, {option('rate')} and the frequencies count by the "
            f"{period}, not in Hz"
        )

    if table and len(series) > 1:
        _require_unbroken(table, series, clocks)
    require_finite(series, str(path), remedy=FILL_THE_GAP)
    name = options.get("key") or path.name
    if loaded.column_names:
        name = loaded.column_names[0]
    return Signal(series.astype(np.float64, copy=False), own_rate, name, loaded.notes)


def _sound_clock(path: Path, rate: float) -> Clock:
    """A sound file's sample rate as two ticks, so that it is checked like any times."""
    reading = Reading(np.arange(2), (1 / rate,))
    return Clock([reading], True, str(path), str, str)


def _one_series(loaded: Loaded, path: Path) -> np.ndarray:
    values = loaded.values
    if values.ndim == 2 and min(values.shape) > 1:
        choices = listing(loaded.column_names or range(1, values.shape[1] + 1))
        turn = ""
        if values.shape[1] > values.shape[0]:
            turn = ", after saving it with one series in each column"
        raise InputError(
            f"{path} holds {values.shape[1]} series: choose one with "
            f"{option('columns')}{turn}: {choices}"
        )
    if is_sparse(values):
        values = values.toarray()
    return as_array(values.ravel(), str(path), 1, finite=False)


def _beside(
    path: Path, length: int, columns: Any, times: str | None, options: dict[str, Any]
) -> Iterator[tuple[str, str, np.ndarray]]:
    """The file's vectors of the series' length, and the columns of its own array.

    Each comes after its name and a title for messages. `times` keeps only one of them.
    """
    key = options.get("key")
    for name, shape in array_shapes(path).items():
        is_vector = length in shape and np.prod(shape) == length
        if is_vector and name != key and times in (None, name):
            values = open_array(path, ndim=1, key=name).values
            yield name.rpartition("/")[2], f"variable {name!r} of {path}", values
    if columns is None:
        return
    whole = open_array(path, ndim=2, **options)
    if is_sparse(whole.values) or len(whole.values) != length:
        return
    for number, values in enumerate(whole.values.T, 1):
        name = whole.column_names[number - 1] if whole.column_names else str(number)
        if times in (None, name, str(number)):
            yield name, f"column {name} of {path}", values


def _require_unbroken(table: Any, series: np.ndarray, clocks: list[Clock]) -> None:
    """Refuse empty cells, and empty rows unless the times show that none is a gap."""
    lines = table.grid.lines
    empty = np.array(table.grid.empty_lines, int)
    gaps = lines[np.isnan(series)]
    timed = any(clock.tells_samples_apart for clock in clocks)
    if not timed and np.ptp(np.diff(lines)):  # double spacing is no gap
        gaps = np.append(gaps, empty[(empty > lines[0]) & (empty < lines[-1])])
    if len(gaps):
        raise InputError(
            f"{table.path}, {table.grid.unit} {gaps.min()}: a sample is missing: "
            f"{FILL_THE_GAP}"
        )
