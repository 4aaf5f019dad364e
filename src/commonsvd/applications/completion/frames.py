"""Data frames of any library as pandas', their columns of numbers, and the way back."""

import json
import sys
from typing import Any

import numpy as np

from commonsvd.engine.labels.containers import other_frame

# What pandas infers of a column of objects that are numbers, apart from its gaps.
_NUMBERS = (
    "integer",
    "floating",
    "mixed-integer-float",
    "integer-na",
    "decimal",
    "boolean",
)


def is_pandas_frame(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("pandas"), "DataFrame", ()))


def collected(data: Any) -> Any:
    """A frame of polars, Arrow, Dask or the like, in memory and behind narwhals' interface. None for anything else."""
    frame: Any = None if is_pandas_frame(data) else other_frame(data)
    return frame.collect() if hasattr(frame, "collect") else frame


def as_pandas(data: Any) -> Any:
    """Any library's frame as pandas', and anything else as it is."""
    frame = collected(data)
    return data if frame is None else frame.to_pandas()


def numeric_columns(frame: Any) -> tuple[list[int], Any]:
    """The positions of a pandas frame's columns of numbers, and those columns.

    Objects count if they are all numbers or gaps, as `replace(-999, pd.NA)` leaves them.
    """
    kinds = [dtype.kind for dtype in frame.dtypes]
    objects = [
        place
        for place, dtype in enumerate(frame.dtypes)
        if dtype == np.dtype(object) or _is_decimal(dtype)
    ]
    converted = [place for place in objects if _holds_numbers(frame.iloc[:, place])]
    if converted:
        frame = frame.copy(deep=False)
        frame.isetitem(
            converted,
            with_nan_gaps(frame.iloc[:, converted].to_numpy(object)).astype(np.float64),
        )
    places = sorted(
        {*converted, *(place for place, kind in enumerate(kinds) if kind in "biufc")}
    )
    return places, frame.iloc[:, places]


def _is_decimal(dtype: Any) -> bool:
    return str(dtype).startswith("decimal")


def _holds_numbers(column: Any) -> bool:
    import pandas as pd

    cells = column.dropna().to_numpy(object)
    if not len(cells):  # an empty column of text holds None or NaN
        return any(cell is pd.NA for cell in column)
    return pd.api.types.infer_dtype(cells) in _NUMBERS


def with_nan_gaps(cells: np.ndarray) -> np.ndarray:
    """Objects with NaN in place of pandas' missing values, which do not convert to numbers."""
    pandas = sys.modules.get("pandas")
    return cells if pandas is None else np.where(pandas.isna(cells), np.nan, cells)


def numbers_as_pandas(frame: Any) -> Any:
    """The numeric columns of a `collected` frame."""
    import narwhals as nw

    names = [
        name
        for name, dtype in frame.schema.items()
        if dtype.is_numeric() or dtype == nw.Boolean
    ]
    return frame.select(names).to_pandas()


def with_columns(frame: Any, columns: Any, original: Any) -> Any:
    """A frame of the `original`'s kind, with a pandas frame's `columns` in place of those of its `collected` form."""
    import narwhals as nw

    backend = frame.implementation
    result = frame.with_columns(
        nw.new_series(name, part.to_numpy(), backend=backend)
        for name, part in columns.items()
    )
    source = nw.from_native(original)
    if isinstance(source, nw.LazyFrame) and source.implementation == backend:
        result = result.lazy()
    return (
        _retyped(result.to_native(), columns)
        if backend.is_pyarrow()
        else result.to_native()
    )


def _retyped(table: Any, columns: Any) -> Any:
    """An Arrow table remembers the dtypes that it had in pandas, and would turn the fills back into integers."""
    if not (remembered := table.schema.pandas_metadata):
        return table
    for column in remembered["columns"]:
        if column["name"] in columns:
            column["numpy_type"] = column["pandas_type"] = str(
                columns[column["name"]].dtype
            )
    return table.replace_schema_metadata(
        {**table.schema.metadata, b"pandas": json.dumps(remembered)}
    )
