"""Data frames of any library as pandas', their columns of numbers, and the way back."""

import json
import sys
from typing import Any

import numpy as np

from commonsvd.engine.labels.containers import is_pandas_frame, other_frame
from commonsvd.errors import InputError

# What pandas infers of a column of objects that are numbers, apart from its gaps.
_NUMBERS = (
    "integer",
    "floating",
    "mixed-integer-float",
    "integer-na",
    "decimal",
    "boolean",
)


def collected(data: Any) -> Any:
    """A frame of polars, Arrow, Dask or the like, in memory and wrapped by narwhals.

    None for anything else.
    """
    if is_pandas_frame(data):
        return None
    frame: Any = other_frame(data)
    is_lazy = hasattr(frame, "collect")
    return frame.collect() if is_lazy else frame


def as_pandas(data: Any) -> Any:
    """Any library's frame as pandas', and anything else as it is."""
    frame = collected(data)
    return data if frame is None else frame.to_pandas()


def numeric_columns(frame: Any) -> tuple[list[int], Any]:
    """The positions of a pandas frame's columns of numbers, and those columns.

    Objects count if they are all numbers or gaps, as `replace(-999, pd.NA)` leaves
    them.
    """
    places = []
    converted = []
    for place, dtype in enumerate(frame.dtypes):
        holds_objects = dtype == np.dtype(object) or _is_decimal(dtype)
        if holds_objects and _holds_numbers(frame.iloc[:, place]):
            converted.append(place)
            places.append(place)
        elif dtype.kind in "biufc":
            places.append(place)
    if converted:
        cells = with_nan_gaps(frame.iloc[:, converted].to_numpy(object))
        frame = frame.copy(deep=False)
        frame.isetitem(converted, cells.astype(np.float64))
    return places, frame.iloc[:, places]


def as_numbers(frame: Any, name: str) -> Any:
    """A pandas frame that must be all numbers. An empty column may have any dtype."""
    empty = np.flatnonzero(frame.isna().to_numpy().all(axis=0))
    untyped = [place for place in empty if frame.dtypes.iloc[place].kind != "f"]
    if untyped:
        frame = frame.copy(deep=False)
        frame.isetitem(untyped, np.full((len(frame), len(untyped)), np.nan))
    places, numbers = numeric_columns(frame)
    others = np.delete(frame.columns, places).tolist()
    if others:
        raise InputError(
            f"column {others[0]!r} of {name} does not hold numbers, as it did in the "
            "fit: convert it, for example with pandas.to_numeric"
        )
    return numbers


def _is_decimal(dtype: Any) -> bool:
    return str(dtype).startswith("decimal")


def _holds_numbers(column: Any) -> bool:
    import pandas as pd

    cells = column.dropna().to_numpy(object)
    if not len(cells):  # an empty column of text holds None or NaN
        return any(cell is pd.NA for cell in column)
    return pd.api.types.infer_dtype(cells) in _NUMBERS


def with_nan_gaps(cells: np.ndarray) -> np.ndarray:
    """Objects with NaN for pandas' missing values, which do not convert to numbers."""
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return cells
    return np.where(pandas.isna(cells), np.nan, cells)


def numeric_places(frame: Any) -> list[int]:
    """The positions of the numeric columns of a `collected` frame."""
    import narwhals as nw

    return [
        place
        for place, dtype in enumerate(frame.schema.values())
        if dtype.is_numeric() or dtype == nw.Boolean
    ]


def with_columns(frame: Any, columns: Any, original: Any) -> Any:
    """A frame of the `original`'s kind, with some of its columns replaced.

    `frame` is its `collected` form, and `columns` a pandas frame of the new ones.
    """
    import narwhals as nw

    backend = frame.implementation
    replacements = [
        nw.new_series(name, part.to_numpy(), backend=backend)
        for name, part in columns.items()
    ]
    result = frame.with_columns(replacements)
    source = nw.from_native(original)
    if isinstance(source, nw.LazyFrame) and source.implementation == backend:
        result = result.lazy()
    if backend.is_pyarrow():
        return _retyped(result.to_native(), columns)
    return result.to_native()


def _retyped(table: Any, columns: Any) -> Any:
    """An Arrow table whose pandas metadata has the dtypes of `columns`.

    With the old ones, pandas would turn the fills back into integers.
    """
    remembered = table.schema.pandas_metadata
    if not remembered:
        return table
    for column in remembered["columns"]:
        if column["name"] in columns:
            dtype = str(columns[column["name"]].dtype)
            column["numpy_type"] = dtype
            column["pandas_type"] = dtype
    metadata = {**table.schema.metadata, b"pandas": json.dumps(remembered)}
    return table.replace_schema_metadata(metadata)
