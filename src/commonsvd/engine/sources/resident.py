"""Keeping a source in memory, for methods that make many passes over it."""

from collections.abc import Callable

import numpy as np

from commonsvd.engine.checks import is_dask
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.arrays import Array, is_tensor


def is_lazy(source: Source) -> bool:
    """Whether the data is a Dask array, whose chunks belong on their workers."""
    return is_dask(getattr(source, "data", None))


def host_array(source: Source) -> np.ndarray | None:
    """The NumPy array behind a source, if it has one and the CPU works on it."""
    data = getattr(source, "data", None)
    if type(data) is np.ndarray and not source.on_device:
        return data
    return None


def is_resident(source: Source) -> bool:
    """Whether a pass can use the data where it lies, without reading or converting."""
    data = getattr(source, "data", None)
    if type(data) is np.ndarray:
        return data.dtype == source.dtype and data.flags.c_contiguous
    return is_tensor(data)


def mapped_into_memory(
    source: Source, function: Callable[[Chunk], Array], shape: tuple[int, ...]
) -> ArraySource:
    """A source that holds `function` of every chunk, with the same weights."""
    values = source.map(function, shape)
    if is_dask(values):
        values = values.compute()
    held = ArraySource(values, source.name, source.dtype)
    held.weights = source.weights
    return held
