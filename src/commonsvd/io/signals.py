"""One series, and its sample rate if the file gives it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.engine.checks import as_array, is_sparse
from commonsvd.errors import InputError
from commonsvd.io.arrays import open_array, select
from commonsvd.io.loaded import FilePath, listing
from commonsvd.io.sound import SOUND_ENDINGS, read_sound
from commonsvd.io.text import ending


@dataclass
class Signal:
    values: np.ndarray
    rate: float | None
    name: str
    notes: list[str]


def read_signal(path: FilePath, **options: Any) -> Signal:
    """A series of float64 samples. `key` chooses a variable, and `columns` a column or a channel."""
    rate = None
    if ending(path) in SOUND_ENDINGS:
        loaded, rate = read_sound(path)
        loaded = select(loaded, path, options.get("columns"), options.get("missing"))
    else:
        loaded = open_array(path, ndim=(1, 2), gaps=False, **options)
    values = loaded.values
    if values.ndim == 2 and min(values.shape) > 1:
        choices = listing(loaded.column_names or range(1, values.shape[1] + 1))
        turn = ", after saving it with one series in each column" if values.shape[1] > values.shape[0] else ""
        raise InputError(f"{path} holds {values.shape[1]} series: choose one with --columns{turn}: {choices}")
    series = as_array((values.toarray() if is_sparse(values) else values).ravel(), str(path), 1)
    name = (loaded.column_names or [options.get("key") or Path(path).name])[0]
    return Signal(series.astype(np.float64, copy=False), rate, name, loaded.notes)
