"""Sources over anything that can be sliced: arrays, tensors, lists, memory maps, HDF5 and Zarr."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from commonsvd.engine.checks import as_numbers, require_finite, working_dtype
from commonsvd.engine.source import Source
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import is_tensor, numpy_dtype


class ArraySource(Source):
    """`data` needs only `shape`, `dtype` and slices along its first axis."""

    def __init__(self, data: Any, name: str, dtype: np.dtype) -> None:
        super().__init__(name, data.shape[0], tuple(data.shape[1:]), dtype)
        self.data = data
        if is_tensor(data):
            self.template = data.new_empty(0)

    def pieces(self, count: int) -> Iterator[tuple[int, int, Callable[[], Any]]]:
        length = self.data.shape[0]
        stored = getattr(self.data, "chunks", None)
        if stored and not self.on_device:  # HDF5 and Zarr decode whole stored chunks, so do not split one
            count = max(1, count // stored[0]) * stored[0] if stored[0] <= 8 * count else 8 * count
        for start in range(0, length, count):
            stop = min(start + count, length)
            yield start, stop, partial(self.data.__getitem__, slice(start, stop))

    def load(self) -> np.ndarray:
        if type(self.data) is not np.ndarray or self.data.dtype != self.dtype:
            return super().load()
        require_finite(self.data, self.name)
        return self.data


class MatrixList:
    """A list of arrays seen as one array, stacked a chunk at a time."""

    def __init__(self, items: Sequence[Any], name: str) -> None:
        self.items, self.name = items, name
        first = tuple(items[0].shape)
        for k, item in enumerate(items):
            if item.shape != first:
                raise InputError(
                    f"{name}[{k}] has shape {tuple(item.shape)} but {name}[0] has {first}: "
                    "crop or pad them to one shape"
                )
        self.shape = (len(items), *first)
        examples = {item.dtype: item for item in items}.values()
        dtypes = (working_dtype(numpy_dtype(item), name, allow_complex=True) for item in examples)
        self.dtype = np.result_type(*dtypes)

    def __getitem__(self, run: slice) -> np.ndarray:
        return as_numbers(self.items[run], self.name, run.start)
