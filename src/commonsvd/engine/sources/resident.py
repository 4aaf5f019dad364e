"""Keeping a source in memory, for methods that make many passes over it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from commonsvd.engine.checks import computed, is_dask, is_masked_array, require_finite
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import LOADED_BYTES, SMALL_BYTES
from commonsvd.kernels.arrays import Array, is_tensor, like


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
    values = computed(source.map(function, shape))
    held = ArraySource(values, source.name, source.dtype)
    held.weights = source.weights
    return held


def in_memory(source: Source) -> Array | None:
    """The source's values, unchecked, if they lie where the work is done already."""
    if not isinstance(source, ArraySource):
        return None
    data: Any = source.data
    if is_tensor(data):
        if source.on_device:
            return like(data.detach(), data, source.dtype)
        return like(data, np.empty(0, source.dtype))
    if source.on_device or not isinstance(data, np.ndarray) or is_masked_array(data):
        return None
    if isinstance(data, np.memmap) and data.dtype != source.dtype:
        return None  # converting it would load it
    return np.asarray(data, source.dtype)


def gathered(source: Source) -> Array:
    """All of a source's values, checked, and on the device if they are there."""
    values = in_memory(source)
    if values is None:
        return source.load()
    require_finite(values, source.name)
    return values


def is_worth_loading(source: Source) -> bool:
    """Whether passes would cost more than the work, or could not reduce the source."""
    if source.on_device:
        return False
    is_wide = source.length is not None and source.length < math.prod(source.item_shape)
    most = LOADED_BYTES if is_wide else SMALL_BYTES
    return source.size * source.dtype.itemsize <= most


def chunk_model(source: Source) -> Array:
    """An empty array or tensor with the dtype and the place of the work on chunks."""
    model = np.empty(0, source.dtype)
    return source.result(model) if source.on_device else model
