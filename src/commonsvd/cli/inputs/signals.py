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
from commonsvd.io.arrays import array_shapes, is_table, open_array, select
from commonsvd.io.files.loaded import Loaded, listing
from commonsvd.io.files.sound import SOUND_ENDINGS, read_sound
from commonsvd.io.files.text import ending
from commonsvd.io.files.wording import option

_NO_TIMES = "none"


@dataclass
class Signal:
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
    """A series of float64 samples. `key` chooses a variable, and `columns` a column or a channel.

    The file's own times must be even, and agree with the `rate`. `times` names them, or is "none" to disregard them.
    """
    own_rate = table = None
    if ending(path) in SOUND_ENDINGS:
        loaded, own_rate = read_sound(path)
        loaded = select(loaded, path, {**options, "columns": columns})
    elif is_table(path):
        from commonsvd.io.tabular.tables import as_matrix, open_table

        loaded = as_matrix(
            table := open_table(path, **options), columns, None, gaps=True
        )
    else:
        loaded = open_array(path, ndim=(1, 2), columns=columns, **options)
    series = _one_series(loaded, path)

    if times == _NO_TIMES or len(series) < 2:
        clocks = []
    elif own_rate:
        clocks = [
            Clock([Reading(np.arange(2), (1 / own_rate,))], True, str(path), str, str)
        ]
    elif table:
        clocks = clocks_of_table(table, series, table.chosen(times) if times else None)
    else:
        clocks = clocks_of_arrays(
            _beside(path, len(series), columns, times, options),
            series,
            chosen=bool(times),
        )
    if times not in (None, _NO_TIMES) and not clocks:
        raise InputError(
            f"{option('times', times)} gives no times of {path}: name values that run one way"
        )
    period = check_clocks(
        clocks,
        rate,
        option("rate"),
        f"pass {option('times', _NO_TIMES)} if these are not its times",
    )
    if period not in (None, "second"):
        loaded.notes.append(
            f"by the file's times, {option('rate')} and the frequencies count by the {period}, not in Hz"
        )

    if table and len(series) > 1:
        _require_unbroken(table, series, clocks)
    require_finite(series, str(path), remedy=FILL_THE_GAP)
    name = (loaded.column_names or [options.get("key") or path.name])[0]
    return Signal(series.astype(np.float64, copy=False), own_rate, name, loaded.notes)


def _one_series(loaded: Loaded, path: Path) -> np.ndarray:
    values = loaded.values
    if values.ndim == 2 and min(values.shape) > 1:
        choices = listing(loaded.column_names or range(1, values.shape[1] + 1))
        turn = (
            ", after saving it with one series in each column"
            if values.shape[1] > values.shape[0]
            else ""
        )
        raise InputError(
            f"{path} holds {values.shape[1]} series: choose one with {option('columns')}{turn}: {choices}"
        )
    return as_array(
        (values.toarray() if is_sparse(values) else values).ravel(),
        str(path),
        1,
        finite=False,
    )


def _beside(
    path: Path, length: int, columns: Any, times: str | None, options: dict[str, Any]
) -> Iterator[tuple[str, str, np.ndarray]]:
    """The columns of the series' array, and the file's vectors of its length. `times` keeps only one of them."""
    key = options.get("key")
    for name, shape in array_shapes(path).items():
        if (
            length in shape
            and np.prod(shape) == length
            and name != key
            and times in (None, name)
        ):
            yield (
                name.rpartition("/")[2],
                f"variable {name!r} of {path}",
                open_array(path, ndim=1, key=name).values,
            )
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
    """Refuse empty cells and, unless the table's times show that nothing is missing, empty rows between samples."""
    lines, empty = table.grid.lines, np.array(table.grid.empty_lines, int)
    gaps = lines[np.isnan(series)]
    timed = any(clock.tells_samples_apart for clock in clocks)
    if not timed and np.ptp(np.diff(lines)):  # double spacing is no gap
        gaps = np.append(gaps, empty[(empty > lines[0]) & (empty < lines[-1])])
    if len(gaps):
        raise InputError(
            f"{table.path}, {table.grid.unit} {gaps.min()}: a sample is missing: {FILL_THE_GAP}"
        )
