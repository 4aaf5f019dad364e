"""The arrays and the labels inside other libraries' containers. None of those libraries is imported here."""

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
    """An array, a sparse matrix or a Dask array, with labels from somewhere else, such as a file."""

    values: Any
    axis_labels: Axes

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape


def _is_instance(value: object, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(
        value, tuple(getattr(library, name, ()) for name in classes)
    )


def unwrapped(data: Any, name: str) -> Any:
    """The matrix of an AnnData object, the array of an xarray, and anything else as it is."""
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
        # Asking for the array of one that is still in its file would load it, and a matrix or a set is read in slices.
        in_file = data.chunks is None and not getattr(data, "_in_memory", True)
        return data if in_file and 1 < data.ndim <= 3 else data.data
    return data


def _matrix_of(table: Any, name: str) -> Any:
    matrix = table.X
    if matrix is None:
        raise InputError(
            f"{name} is an AnnData object without X: pass one of its layers"
        )
    return (
        matrix.to_memory() if hasattr(matrix, "to_memory") else matrix
    )  # a sparse matrix in a file


def is_pandas(data: object) -> bool:
    return _is_instance(data, "pandas", "DataFrame", "Series")


def labels_of(data: Any, depth: int = 0) -> Axes:
    """The labels of each axis. Those of a list's or a Series' items are the first labelled item's."""
    if type(data) is np.ndarray:
        return ()
    if isinstance(data, list | tuple):
        inner = (
            labels_of(data[place], depth + 1)
            if (place := first_labelled(data, depth)) is not None
            else ()
        )
        return (None, *inner) if inner else ()
    if _is_instance(data, "pandas", "DataFrame"):
        return _of_index(data.index), _of_index(data.columns)
    if _is_instance(data, "pandas", "Series"):
        return _of_index(data.index), *(
            labels_of(list(data), depth)[1:] if holds_containers(data) else ()
        )
    if _is_instance(data, "xarray", "DataArray"):
        return tuple(_of_dimension(data, dimension) for dimension in data.dims)
    if _is_instance(data, "anndata", "AnnData"):
        return _of_cell_names(data.obs_names), _of_cell_names(data.var_names)
    if _is_dask_frame(data):
        return _of_dask_index(data), *(
            [_of_index(data.columns)] if data.ndim == 2 else []
        )
    if (frame := other_frame(data)) is not None:
        index = sys.modules["narwhals"].maybe_get_index(frame)
        return None if index is None else Labels(index.to_numpy(), index.name), Labels(
            frame.collect_schema().names()
        )
    return getattr(data, "axis_labels", ())


def first_labelled(items: list[Any] | tuple[Any, ...], depth: int = 0) -> int | None:
    """The position of the first item that is a container with labels."""
    if (
        depth > _DEEPEST
        or not items
        or np.isscalar(items[0])
        or set(map(type, items)) <= {list, tuple, np.ndarray}
    ):
        return None
    return next(
        (place for place, item in enumerate(items) if labels_of(item, depth + 1)), None
    )


def holds_containers(data: Any) -> bool:
    """Whether this is a pandas Series with a whole array or frame in each place."""
    is_series = _is_instance(data, "pandas", "Series")
    return (
        is_series
        and data.dtype == object
        and len(data) > 0
        and len(getattr(data.iloc[0], "shape", ())) > 0
    )


def taken(data: Any, order: np.ndarray, axis: int) -> Any:
    """A labelled container with one axis in another order. What is on disk or on a cluster stays there."""
    index = (slice(None),) * axis + (order,)
    if is_pandas(data):
        return data.take(order, axis=axis)
    if _is_instance(data, "xarray", "DataArray"):
        return data[index]
    if _is_dask_frame(data):
        return data.iloc[index] if axis else data.compute().take(order)
    if (frame := other_frame(data)) is not None:
        names = frame.collect_schema().names()
        return (
            frame.select([names[place] for place in order]) if axis else frame[order]
        ).to_native()
    values, labels = unwrapped(data, "the input"), list(labels_of(data))
    labels[axis] = (own := labels[axis]) and own.taken(order)
    if hasattr(values, "tocsr"):
        values = values.tocsr()[index]
    elif (
        type(values) is np.ndarray
        or _is_instance(values, "dask.array", "Array")
        or axis == 0
    ):
        values = (values if hasattr(values, "dask") else np.asarray(values))[index]
    else:
        values = _Reordered(values, index)
    return Labelled(values, tuple(labels))


def with_dimensions(data: Any, titles: list[Any]) -> Any:
    """An xarray or a set of files with these dimensions last, if it has them all; anything else as it is."""
    if hasattr(type(data), "with_dimensions"):
        return data.with_dimensions(titles)
    if (
        _is_instance(data, "xarray", "DataArray")
        and titles
        and len(set(titles) & set(data.dims)) == len(titles)
    ):
        return data.transpose(..., *titles)
    return data


def with_first_dimension(data: Any, title: Any) -> Any:
    """An xarray with this dimension first, if it has it; anything else as it is."""
    return (
        data.transpose(title, ...)
        if _is_instance(data, "xarray", "DataArray") and title in data.dims
        else data
    )


class _Reordered:
    """An array that is read in runs of its first axis, with a later axis in another order."""

    def __init__(self, values: Any, index: tuple[Any, ...]) -> None:
        self.values, self.index = values, index
        self.shape, self.ndim, self.dtype = (
            values.shape,
            len(values.shape),
            values.dtype,
        )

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
    """Dask's readers count each partition from zero, which names nothing and would cost a pass to learn."""
    index = frame.index
    if index.name is None and index.dtype.kind == "i" and not frame.known_divisions:
        return None
    return _of_index(index.compute())


def _of_dimension(array: Any, dimension: Any) -> Labels:
    title = (
        None if re.fullmatch(r"dim_\d+", str(dimension)) else dimension
    )  # xarray's own, for want of a name
    index = array.indexes.get(dimension)
    if index is None:
        return Labels(range(array.sizes[dimension]), title, 0)
    return Labels(
        index,
        title,
        _of_index(index.rename(None) if index.nlevels == 1 else index).counted_from,
    )


def _of_cell_names(names: Any) -> Labels:
    """AnnData turns default names into text."""
    counts = len(names) > 0 and names[0] == "0" and names[-1] == str(len(names) - 1)
    return Labels(names, names.name, 0 if counts else None)


def other_frame(data: Any) -> Any:
    """A frame of polars, Arrow, Dask or the like, through the interface that narwhals gives to them all."""
    if not hasattr(type(data), "columns"):
        return None
    import narwhals

    if _is_instance(
        data, "pyarrow", "RecordBatch"
    ):  # narwhals knows only Arrow's tables
        data = sys.modules["pyarrow"].Table.from_batches([data])
    frame = narwhals.from_native(data, pass_through=True)
    return None if frame is data else frame
