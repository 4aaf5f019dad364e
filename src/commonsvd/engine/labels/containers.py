"""The arrays and the labels inside other libraries' containers.

None of those libraries is imported here.
"""

import re
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.errors import InputError

_DEEPEST = 3  # lists within lists that are searched for labels; a list may hold itself


@dataclass(frozen=True)
class Labelled:
    """An array, a sparse matrix or a Dask array, with labels, as from a file."""

    values: Any
    axis_labels: Axes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


def _is_instance(value: object, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    if library is None:
        return False
    return isinstance(value, tuple(getattr(library, name, ()) for name in classes))


def unwrapped(data: Any, name: str) -> Any:
    """The matrix of an AnnData object, the array of an xarray, or `data` as it is."""
    if isinstance(data, Labelled):
        return data.values
    if _is_instance(data, "anndata", "AnnData"):
        return _matrix_of(data, name)
    if _is_instance(data, "xarray", "Dataset"):
        variables = ", ".join(map(repr, data.data_vars))
        raise InputError(
            f"{name} is an xarray Dataset: pass one of its variables ({variables})"
        )
    if _is_instance(data, "xarray", "DataArray", "Variable"):
        # Asking for the array would load a matrix or a set that can be read in slices.
        if data.ndim in (2, 3) and _is_in_file(data):
            return data
        return data.data
    return data


def _is_in_file(array: Any) -> bool:
    """Whether an xarray is not loaded: two reads of one value then share no memory."""
    if array.chunks is not None or not array.size:
        return False
    variable = getattr(array, "variable", array)
    corner = (slice(1),) * array.ndim
    first = variable[corner].data
    if not isinstance(first, np.ndarray):  # a sparse array, or one with units
        return False
    return not np.may_share_memory(first, variable[corner].data)


def _matrix_of(table: Any, name: str) -> Any:
    matrix = table.X
    if matrix is None:
        raise InputError(
            f"{name} is an AnnData object without X: pass one of its layers"
        )
    if hasattr(matrix, "to_memory"):  # a sparse matrix in a file
        return matrix.to_memory()
    return matrix


def is_pandas(data: object) -> bool:
    return _is_instance(data, "pandas", "DataFrame", "Series")


def is_pandas_frame(data: object) -> bool:
    return _is_instance(data, "pandas", "DataFrame")


def is_frame(data: object) -> bool:
    """Whether this is a data frame of any library."""
    return hasattr(type(data), "columns")


def is_data_array(data: object) -> bool:
    return _is_instance(data, "xarray", "DataArray")


def labels_of(data: Any, depth: int = 0) -> Axes:
    """The labels of each axis.

    Those of the items of a list or a Series are the first labelled item's.
    """
    if type(data) is np.ndarray:
        return ()
    if isinstance(data, list | tuple):
        inner = _of_items(data, depth)
        return (None, *inner) if inner else ()
    if is_pandas(data):
        return _of_pandas(data, depth)
    if is_data_array(data):
        return tuple(_of_dimension(data, dimension) for dimension in data.dims)
    if _is_instance(data, "anndata", "AnnData"):
        return _of_cell_names(data.obs_names), _of_cell_names(data.var_names)
    if _is_dask_frame(data):
        rows = _of_dask_index(data)
        return (rows, _of_index(data.columns)) if data.ndim == 2 else (rows,)
    frame = other_frame(data)
    if frame is not None:
        return _of_other_frame(frame)
    return getattr(data, "axis_labels", ())


def _of_items(items: list[Any] | tuple[Any, ...], depth: int) -> Axes:
    place = first_labelled(items, depth)
    return () if place is None else labels_of(items[place], depth + 1)


def _of_pandas(data: Any, depth: int) -> Axes:
    rows = _of_index(data.index)
    if data.ndim == 2:
        return rows, _of_index(data.columns)
    if holds_containers(data):
        return rows, *_of_items(list(data), depth)
    return (rows,)


def _of_other_frame(frame: Any) -> Axes:
    index = sys.modules["narwhals"].maybe_get_index(frame)
    rows = None if index is None else Labels(index.to_numpy(), index.name)
    return rows, Labels(frame.collect_schema().names())


def first_labelled(items: list[Any] | tuple[Any, ...], depth: int = 0) -> int | None:
    """The position of the first item that is a container with labels."""
    if depth > _DEEPEST or not items or np.isscalar(items[0]):
        return None
    if set(map(type, items)) <= {list, tuple, np.ndarray}:
        return None
    for place, item in enumerate(items):
        if labels_of(item, depth + 1):
            return place
    return None


def holds_containers(data: Any) -> bool:
    """Whether this is a pandas Series with a whole array or frame in each place."""
    if not _is_instance(data, "pandas", "Series"):
        return False
    if data.dtype != object or not len(data):
        return False
    return len(getattr(data.iloc[0], "shape", ())) > 0


def taken(data: Any, order: np.ndarray, axis: int) -> Any:
    """A labelled container with one axis in another order.

    What is on disk or on a cluster stays there.
    """
    index = (slice(None),) * axis + (order,)
    if is_pandas(data):
        return data.take(order, axis=axis)
    if is_data_array(data):
        return data[index]
    if _is_dask_frame(data):
        return data.iloc[index] if axis else data.compute().take(order)
    frame = other_frame(data)
    if frame is not None:
        if axis == 0:
            return frame[order].to_native()
        names = frame.collect_schema().names()
        return frame.select([names[place] for place in order]).to_native()
    values = unwrapped(data, "the input")
    labels = list(labels_of(data))
    own = labels[axis]
    if own:
        labels[axis] = own.taken(order)
    return Labelled(_indexed(values, index), tuple(labels))


def _indexed(values: Any, index: tuple[Any, ...]) -> Any:
    """`values[index]` for an array of any kind, without loading it if possible."""
    if hasattr(values, "tocsr"):
        return values.tocsr()[index]
    if hasattr(values, "dask"):
        return values[index]
    if type(values) is np.ndarray or len(index) == 1:
        return np.asarray(values)[index]
    return _Reordered(values, index)


def with_dimensions(data: Any, titles: list[Any]) -> Any:
    """An xarray or a set of files with these dimensions last, if it has them all.

    Anything else stays as it is.
    """
    if hasattr(type(data), "with_dimensions"):
        return data.with_dimensions(titles)
    if not titles or not _is_instance(data, "xarray", "DataArray"):
        return data
    if len(set(titles) & set(data.dims)) == len(titles):
        return data.transpose(..., *titles)
    return data


def with_first_dimension(data: Any, title: Any) -> Any:
    """An xarray with this dimension first, if it has it; anything else as it is."""
    if _is_instance(data, "xarray", "DataArray") and title in data.dims:
        return data.transpose(title, ...)
    return data


class _Reordered:
    """An array read in runs of its first axis, with a later axis in another order."""

    def __init__(self, values: Any, index: tuple[Any, ...]) -> None:
        self.values = values
        self.index = index
        self.shape = values.shape
        self.ndim = len(values.shape)
        self.dtype = values.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, slices: slice | tuple[slice, ...]) -> np.ndarray:
        run, *others = slices if isinstance(slices, tuple) else (slices,)
        return np.asarray(self.values[run])[self.index][(slice(None), *others)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def _of_index(index: Any) -> Labels:
    counts = (
        _is_instance(index, "pandas", "RangeIndex")
        and index.step == 1
        and index.name is None
    )
    title = tuple(index.names) if index.nlevels > 1 else index.name
    return Labels(index, title, index.start if counts else None)


def _is_dask_frame(data: object) -> bool:
    return _is_instance(data, "dask.dataframe", "DataFrame", "Series")


def _of_dask_index(frame: Any) -> Labels | None:
    """The index, unless it counts each partition from zero as Dask's readers do.

    That names nothing, and would cost a pass to learn.
    """
    index = frame.index
    if index.name is None and index.dtype.kind == "i" and not frame.known_divisions:
        return None
    return _of_index(index.compute())


def _of_dimension(array: Any, dimension: Any) -> Labels:
    title = dimension
    if re.fullmatch(r"dim_\d+", str(dimension)):  # xarray's own, for want of a name
        title = None
    index = array.indexes.get(dimension)
    if index is None:
        return Labels(range(array.sizes[dimension]), title, 0)
    unnamed = index.rename(None) if index.nlevels == 1 else index
    return Labels(index, title, _of_index(unnamed).counted_from)


def _of_cell_names(names: Any) -> Labels:
    """AnnData turns default names into text."""
    counts = len(names) > 0 and names[0] == "0" and names[-1] == str(len(names) - 1)
    return Labels(names, names.name, 0 if counts else None)


def other_frame(data: Any) -> Any:
    """A frame of polars, Arrow, Dask or the like, behind narwhals; otherwise None."""
    if not is_frame(data):
        return None
    import narwhals

    if _is_instance(data, "pyarrow", "RecordBatch"):  # narwhals knows only tables
        data = sys.modules["pyarrow"].Table.from_batches([data])
    frame = narwhals.from_native(data, pass_through=True)
    return None if frame is data else frame
