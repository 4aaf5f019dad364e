"""Arrays of any order as sources, and their gaps."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from commonsvd.basis.multiway.axes import frobenius_norm
from commonsvd.engine.checks import (
    as_numbers,
    check_choice,
    is_masked_array,
    position,
    require_finite,
)
from commonsvd.engine.chunk import Chunk
from commonsvd.engine.labels.axis import Axes
from commonsvd.engine.labels.containers import is_data_array, is_pandas_frame, unwrapped
from commonsvd.engine.labels.matching import NOTHING, Expected
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.streams import Chunks
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import namespace, to_numpy

_COPIES = 8  # of the array in double precision, which a fit in memory may hold


class GapError(InputError):
    """The array has gaps, and they were not to be fitted."""


def check_missing(missing: Any) -> bool:
    """Whether gaps are to be fitted."""
    return check_choice(missing, "missing", ("error", "fit")) == "fit"


def check_part(part: Any) -> slice:
    """A run of the first axis; by default all of it."""
    if part is not None and not isinstance(part, slice):
        raise InputError(f"part is {part!r}: pass a slice, such as slice(0, 10)")
    return part or slice(None)


def as_multiway(
    X: Any,
    name: str = "X",
    *,
    allow_complex: bool = False,
    expected: Expected = NOTHING,
) -> Source:
    """A source of two axes or more, whose masked entries are NaN."""
    if is_masked_array(X) and X.dtype.kind in "biufc":
        X = np.where(np.ma.getmaskarray(X), np.nan, X.data)
    ndim = order_of_array(X, name)
    if ndim < 2:
        raise InputError(f"{name} has fewer than two axes: pass a matrix or a stack")
    source = as_source(X, name, ndim, allow_complex=allow_complex, expected=expected)
    source.require_repeatable("A decomposition along several axes")
    if source.length is None:
        source.length = source.reduce(_count, operator.add, check=False)
    return source


def order_of_array(X: Any, name: str = "X") -> int:
    """The number of axes. That of a stream is its first chunk's."""
    if isinstance(X, Source):
        return 1 + len(X.item_shape)
    if isinstance(X, Chunks):
        return max(2, order_of_array(next(iter(X.open()), [[]]), name))
    if isinstance(X, Iterator):
        raise InputError(
            f"{name} can be read only once, and this takes several passes: pass an "
            "array, a memory map, or commonsvd.Chunks(function_that_yields_chunks)"
        )
    values = unwrapped(X, name)
    if hasattr(values, "shape"):
        return len(values.shape)
    if isinstance(X, list | tuple) and X and hasattr(X[0], "shape"):
        return 1 + len(X[0].shape)
    return 2 if isinstance(X, str) else as_numbers(values, name).ndim


def _count(chunk: Chunk) -> int:
    return len(chunk.values)


def shape_of(source: Source) -> tuple[int, ...]:
    return (source.length or 0, *source.item_shape)


def kept_labels(source: Source) -> Axes:
    """The labels of each axis, as a model keeps them."""
    if not any(source.labels):
        return ()
    return tuple(labels.frozen() if labels else None for labels in source.labels)


def checked_norm(chunk: Chunk) -> float:
    """The norm of a chunk, which must have neither gaps nor infinities."""
    norm = frobenius_norm(chunk.values)
    if math.isfinite(norm):
        return norm
    gaps = np.argwhere(np.isnan(to_numpy(chunk.values)))
    if len(gaps):
        where = position(chunk.name, gaps[0], chunk.start)
        raise GapError(f'{where} is NaN or masked: pass missing="fit" if it is a gap')
    chunk.require_finite()
    raise InputError(f"the norm of {chunk.name} overflows: scale it down")


def has_gaps(source: Source) -> bool:
    return source.reduce(_has_gaps, operator.or_, check=False)


def _has_gaps(chunk: Chunk) -> bool:
    return bool(namespace(chunk.values).isnan(chunk.values).any())


def loaded_with_gaps(source: Source, work: str) -> tuple[np.ndarray, np.ndarray]:
    """A copy of all values as float64, with zeros in the gaps, and the gaps."""
    if source.dtype.kind == "c":
        raise InputError(f"{work} takes real numbers, and {source.name} is complex")
    require_memory(_COPIES * 8 * source.size, work, "work on a part at a time")
    parts = source.stream(lambda chunk: to_numpy(chunk.values), check=False)
    values = np.concatenate(list(parts), dtype=np.float64)
    gaps = np.isnan(values)
    values[gaps] = 0
    require_finite(values, source.name)
    if gaps.all():
        raise InputError(f"{source.name} holds only gaps: pass some known values")
    return values, gaps


def empty_slices(gaps: np.ndarray, axis: int) -> np.ndarray:
    """The positions along an axis at which no value is known."""
    others = tuple(other for other in range(gaps.ndim) if other != axis)
    return np.flatnonzero(gaps.all(axis=others))


def refuse_empty_slices(gaps: np.ndarray, name: str) -> None:
    """Nothing in a model of separate axes tells what such a slice holds."""
    for axis in range(gaps.ndim):
        empty = empty_slices(gaps, axis)
        if empty.size:
            raise InputError(
                f"{name}[{':, ' * axis}{empty[0]}] has no known value to fill its gaps "
                "from: leave it out"
            )


def as_given(values: np.ndarray, X: Any, source: Source) -> Any:
    """Values of the shape of `X` in its kind of container, and with its labels."""
    result = source.result(values)
    if is_data_array(X):
        return X.copy(data=result)
    if is_pandas_frame(X):
        return type(X)(result, X.index, X.columns)
    if is_masked_array(X):
        return np.ma.masked_invalid(result)
    return result
