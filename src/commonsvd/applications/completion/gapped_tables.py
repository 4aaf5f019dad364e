"""A table with gaps as an array, and the way back into the container it came in."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from commonsvd.applications.completion import frames
from commonsvd.applications.completion.scaling import within_range
from commonsvd.engine.checks import as_array, is_masked_array, require_finite
from commonsvd.engine.labels.containers import is_data_array, is_pandas_frame
from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import is_tensor, like

_BYTES_PER_CELL = 64  # eight float64 copies of the table


class GappedTable(NamedTuple):
    """The columns of numbers in the argument called `name`.

    `values` is a copy with NaN in the gaps, and `restore` puts a filled one back.
    `frame` has the labels, if there are any. `places` gives the positions of these
    columns among all `width`.
    """

    name: str
    values: np.ndarray
    frame: Any
    places: list[int]
    width: int
    restore: Callable[[np.ndarray], Any]


def open_gapped(
    data: Any, name: str, places: Sequence[int] | None = None
) -> GappedTable:
    """`places` are the columns of a frame to take; by default those of numbers."""
    if is_pandas_frame(data):
        return _open_frame(data, name, places)
    frame = frames.collected(data)
    if frame is not None:
        return _open_other_frame(frame, data, name, places)

    labelled = None
    restore: Callable[[np.ndarray], Any] = np.asarray
    values = data
    if is_data_array(data) and data.ndim == 2:
        values = labelled = data.to_pandas()
        restore = partial(_as_data_array, data)
    elif is_tensor(data):
        restore = partial(_as_tensor, data)
    elif is_masked_array(data):
        values = np.where(np.ma.getmaskarray(data), np.nan, data.data)
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = frames.with_nan_gaps(values)
    values = _checked_copy(values, name)
    width = values.shape[1]
    return GappedTable(name, values, labelled, list(range(width)), width, restore)


def _as_data_array(original: Any, filled: np.ndarray) -> Any:
    return original.copy(data=filled)


def _as_tensor(original: Any, filled: np.ndarray) -> Any:
    return like(filled, original, filled.dtype)


def _checked_copy(data: Any, name: str) -> np.ndarray:
    needed = _BYTES_PER_CELL * math.prod(getattr(data, "shape", ()))
    require_memory(needed, "Filling this table", "fill a part at a time")
    values = as_array(data, name, 2, finite=False).copy()
    require_finite(np.where(np.isnan(values), 0, values), name)
    return values


def _open_frame(frame: Any, name: str, places: Sequence[int] | None) -> GappedTable:
    """A pandas frame. Only its columns with gaps will change their dtype."""
    frame = frame.infer_objects()
    if places is None:
        places, numbers = frames.numeric_columns(frame)
    else:
        numbers = frames.as_numbers(frame.iloc[:, list(places)], name)
    if not places:
        raise InputError(
            f"{name} has no column of numbers: "
            "convert them first, for example with pandas.to_numeric"
        )
    values = _checked_copy(numbers, name)
    gapped = np.isnan(values).any(axis=0)
    single = np.array([dtype == np.float32 for dtype in numbers.dtypes])

    def restore(filled: np.ndarray) -> Any:
        result = frame.copy()
        # All of a dtype in one step, because pandas walks all columns to replace any.
        for dtype, has_dtype in ((np.float32, single), (np.float64, ~single)):
            chosen = gapped & has_dtype
            if chosen.any():
                columns = within_range(filled[:, chosen], dtype).astype(dtype)
                result.isetitem(np.compress(chosen, places), columns)
        return result

    return GappedTable(name, values, numbers, list(places), frame.shape[1], restore)


def _open_other_frame(
    frame: Any, original: Any, name: str, places: Sequence[int] | None
) -> GappedTable:
    """`frame` is the `collected` form of the `original`."""
    if places is None:
        places = frames.numeric_places(frame)
    numbers = frame.select([frame.columns[place] for place in places]).to_pandas()
    table = _open_frame(numbers, name, range(len(places)))
    gapped = np.isnan(table.values).any(axis=0)

    def restore(filled: np.ndarray) -> Any:
        changed = table.restore(filled).loc[:, gapped]
        return frames.with_columns(frame, changed, original)

    width = len(frame.columns)
    return table._replace(places=list(places), width=width, restore=restore)
