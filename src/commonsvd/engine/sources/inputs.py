"""From whatever a caller passes to a source."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from commonsvd.engine.checks import (
    as_numbers,
    check_shape,
    is_dask,
    is_sparse,
    require_dense,
    working_dtype,
)
from commonsvd.engine.labels.containers import labels_of, unwrapped
from commonsvd.engine.labels.matching import (
    NOTHING,
    Expected,
    matched,
    with_rows_as_columns,
)
from commonsvd.engine.settings import current
from commonsvd.engine.sources.dense import ArraySource, MatrixList, one_of_each
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse import SparseSource, as_csr
from commonsvd.engine.sources.streams import Chunks, StreamSource
from commonsvd.engine.sources.structured.reading import structured_source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import is_tensor, numpy_dtype

_SMALL_VALUES = 4096  # a 64×64 matrix, whose work takes microseconds


def as_source(
    data: Any,
    name: str = "A",
    ndim: int = 3,
    *,
    allow_complex: bool = False,
    allow_sparse: bool = False,
    expected: Expected = NOTHING,
    square: bool = False,
) -> Source:
    """A source of `ndim`-dimensional data.

    Its shape and dtype are checked now, and its values as they are read. Labelled
    items are put in the `expected` order. With `square`, their rows are put in the
    order of their columns. With `allow_sparse`, a SciPy sparse matrix gives a
    `SparseSource`; otherwise it is refused. A set of sparse or factored matrices gives
    a `StructuredSource`.
    """
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        raise InputError(
            f"{name} is a path: open it first with commonsvd.open_set or commonsvd.read"
        )
    if isinstance(data, Chunks | Iterator):
        return StreamSource(data, name, ndim, allow_complex, expected, square)
    if ndim == 3 and type(data) is not np.ndarray:
        structured = structured_source(data, name, allow_complex, expected, square)
        if structured is not None:
            return structured
    data = matched(data, name, expected)
    if square:
        data = with_rows_as_columns(data, name)
    values = unwrapped(data, name)
    source: Source
    if allow_sparse and is_sparse(values):
        check_shape(values.shape, ndim, name)
        source = SparseSource(as_csr(values, name, allow_complex=allow_complex), name)
    else:
        source = _array_source(values, name, ndim, allow_complex)
    if not isinstance(getattr(source, "data", None), MatrixList):
        source.labels = labels_of(data)
    return source


def _array_source(data: Any, name: str, ndim: int, allow_complex: bool) -> Source:
    require_dense(data, name)
    template = None
    if isinstance(data, list | tuple) and len(data) and _holds_arrays(data):
        if is_tensor(data[0]):
            template = data[0].new_empty(0)
        data = MatrixList(data, name)
    elif not _is_sliceable(data):
        data = as_numbers(data, name)
    check_shape(tuple(data.shape), ndim, name)
    dtype = working_dtype(numpy_dtype(data), name, allow_complex=allow_complex)
    if is_dask(data):
        from commonsvd.engine.sources.cluster import DaskSource

        return DaskSource(data, name, dtype)
    source = ArraySource(data, name, dtype)
    if template is not None:
        source.template = template
    return source


def _holds_arrays(items: Sequence[Any]) -> bool:
    return all(
        (isinstance(item, np.ndarray) and item.dtype != object) or is_tensor(item)
        for item in one_of_each(items, type)
    )


def _is_sliceable(data: Any) -> bool:
    """Whether `data` can be read a slice at a time, as it is."""
    if is_tensor(data):
        return True
    dtype = getattr(data, "dtype", None)
    by_position = (
        hasattr(data, "shape")
        and hasattr(data, "__getitem__")
        and not hasattr(data, "iloc")
    )
    return by_position and isinstance(dtype, np.dtype) and dtype.kind != "O"


def is_one_item(data: Any, ndim: int) -> bool:
    """Whether `data` is one `ndim`-dimensional item, not a collection of them."""
    if isinstance(data, list | tuple):
        return ndim > 0 and len(data) > 0 and is_one_item(data[0], ndim - 1)
    return len(getattr(data, "shape", ())) == ndim


def is_small_array(value: Any, most_axes: int = 2) -> bool:
    """Whether this is a plain real array too small to be worth walking as a source."""
    if type(value) is not np.ndarray or value.dtype.kind not in "iuf":
        return False
    is_small = 2 <= value.ndim <= most_axes and value.size <= _SMALL_VALUES
    return is_small and current().device == "cpu"
