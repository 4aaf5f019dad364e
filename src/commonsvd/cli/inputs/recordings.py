"""A recording of several channels, and its sample rate if the files give it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.applications.lags.clocks import reading_of_numbers
from commonsvd.cli.reading import Reading
from commonsvd.engine.checks import is_sparse, working_dtype
from commonsvd.errors import InputError
from commonsvd.io.arrays import open_array
from commonsvd.io.files.loaded import Loaded
from commonsvd.io.files.sound import SOUND_ENDINGS, read_sound
from commonsvd.io.files.text import ending
from commonsvd.io.formats import select

_PROBED_SAMPLES = 5000  # no channel of a recording rises steadily for so long


@dataclass
class Channels:
    """`loaded` has a sample in each row."""

    loaded: Loaded
    rate: float | None
    title: str


def read_channels(paths: list[Path], reading: Reading, transpose: bool) -> Channels:
    """One file of any kind, or several sound files that were recorded together."""
    title = str(paths[0]) if len(paths) == 1 else "the recording"
    others = [path for path in paths if ending(path) not in SOUND_ENDINGS]
    if not others:
        if transpose:
            raise InputError("a sound file knows its channels: leave out --transpose")
        loaded, rate = _joined_sounds(paths)
        return Channels(select(loaded, title, reading), rate, title)
    if len(paths) > 1:
        raise InputError(
            f"{others[0]} is no sound file: give one table or array with all channels"
        )

    loaded = open_array(paths[0], ndim=2, lazy=not transpose, gaps=False, **reading)
    working_dtype(loaded.values.dtype, title)  # refuses complex numbers
    if is_sparse(loaded.values):
        raise InputError(f"{title} is a sparse matrix, which is no recording")
    if transpose:
        loaded = _transposed(loaded)
    if reading["columns"] is None or transpose:
        _set_times_aside(loaded)
    return Channels(loaded, None, title)


def _joined_sounds(paths: list[Path]) -> tuple[Loaded, float]:
    sounds = [read_sound(path) for path in paths]
    first, rate = sounds[0]
    if len(paths) == 1:
        first.values = first.values.reshape(len(first.values), -1)
        return first, rate
    for path, (loaded, own_rate) in zip(paths, sounds, strict=True):
        if own_rate != rate:
            raise InputError(
                f"{path} has {own_rate:g} samples a second and {paths[0]} has "
                f"{rate:g}: resample one of them"
            )
        if len(loaded.values) != len(first.values):
            raise InputError(
                f"{path} has {len(loaded.values)} samples and {paths[0]} has "
                f"{len(first.values)}: align them, and cut them to one length"
            )
    values = np.column_stack([loaded.values for loaded, _ in sounds])
    notes = [note for loaded, _ in sounds for note in loaded.notes]
    return Loaded(values, notes=notes), rate


def _transposed(loaded: Loaded) -> Loaded:
    return replace(
        loaded,
        values=loaded.values.T,
        row_names=loaded.column_names,
        row_title=loaded.column_title,
        column_names=loaded.row_names,
        column_title=loaded.row_title,
        row_range=None,
    )


def _set_times_aside(loaded: Loaded) -> None:
    """Columns of times or sample numbers are no channels. The first names the rows."""
    head = np.asarray(loaded.values[:_PROBED_SAMPLES])
    names: list[Any] = loaded.column_names or list(range(1, head.shape[1] + 1))
    is_time = np.array(
        [
            reading_of_numbers(column, str(name), leading=False) is not None
            for name, column in zip(names, head.T, strict=True)
        ]
    )
    if not is_time.any() or is_time.all():
        return
    values = np.asarray(loaded.values[:])
    times = np.flatnonzero(is_time)
    if loaded.row_names is None:
        loaded.row_names = values[:, times[0]].tolist()
        loaded.row_title = str(names[times[0]]) if loaded.column_names else "time"
    listed = ", ".join(repr(names[index]) for index in times)
    loaded.notes.append(
        f"set aside as times: column {listed}; choose the channels with --columns"
    )
    loaded.values = values[:, ~is_time]
    if loaded.column_names:
        loaded.column_names = [names[index] for index in np.flatnonzero(~is_time)]
