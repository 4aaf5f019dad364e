"""Dask arrays: each block is walked on a worker, and results are merged as a tree."""

import functools
import math
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from commonsvd.engine.progress import progress
from commonsvd.engine.settings import current
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Piece, Source
from commonsvd.engine.threads import serial
from commonsvd.errors import InputError, import_extra
from commonsvd.kernels.arrays import Array

T = TypeVar("T")

_FAN_IN = 8  # results that one task merges: a shallow tree, with few held at once
_BLOCK_BYTES = 64 << 20  # enough work to hide the scheduler's cost for a task
_LEAST_BLOCKS = 8  # so that small data also reaches several workers
_CONNECT_SECONDS = 10  # a scheduler that is up answers far sooner
_POLL_SECONDS = 0.02  # more often than the bar is drawn


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Run Dask work inside the block on the cluster with this scheduler."""
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address}: "
            "check the address, or run `dask scheduler`"
        ) from error
    with client:
        yield


def on_workers(data: Any) -> Any:
    """Anything sliceable as a Dask array.

    Workers take their own slices, so they must see its files.
    """
    array = import_extra("dask.array", "dask")
    item_bytes = math.prod(data.shape[1:]) * data.dtype.itemsize
    even_share = math.ceil(data.shape[0] / _LEAST_BLOCKS)
    count = max(1, min(_BLOCK_BYTES // item_bytes, even_share))
    meta = np.empty((0,) * len(data.shape), data.dtype)
    return array.from_array(
        data, chunks=(count, *data.shape[1:]), name=False, meta=meta
    )


class _OnBlock:
    """A task that calls one method of the source made from a block."""

    def __init__(
        self, name: str, dtype: np.dtype, call: Callable[[Source], Any]
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.call = call

    def __call__(self, block: Any, offset: int, weights: np.ndarray | None) -> Any:
        source = ArraySource(block, self.name, self.dtype)
        source.offset = offset
        source.weights = weights
        with serial():  # the cluster already runs one task on each core
            return self.call(source)


class DaskSource(Source):
    """A Dask array, in blocks of whole items. `map` gives a Dask array again."""

    def __init__(self, data: Any, name: str, dtype: np.dtype) -> None:
        if any(math.isnan(side) for side in data.shape):
            data = data.copy().compute_chunk_sizes()
        super().__init__(name, data.shape[0], tuple(data.shape[1:]), dtype)
        if any(count > 1 for count in data.numblocks[1:]):
            data = data.rechunk((_whole_item_chunks(data), *self.item_shape))
        self.data = data

    @property
    def on_device(self) -> bool:
        return False

    def pieces(self, count: int) -> Iterator[Piece]:
        for start, stop, block in self._blocks():
            yield start, stop, block.compute

    def reduce(
        self,
        function: Callable[[Chunk], T],
        merge: Callable[[T, T], T],
        *,
        chunk_bytes: int = CHUNK_BYTES,
        check: bool = True,
    ) -> T:
        import dask

        def reduce_block(block: Source) -> T:
            return block.reduce(function, merge, chunk_bytes=chunk_bytes, check=check)

        def merge_all(*parts: T) -> T:
            return functools.reduce(merge, parts)

        join = dask.delayed(merge_all, name="commonsvd-merge", pure=False)
        level = [task for _, task in self._tasks(reduce_block)]
        while len(level) > 1:
            starts = range(0, len(level), _FAN_IN)
            level = [join(*level[start : start + _FAN_IN]) for start in starts]
        return _computed(level[0], f"Reading {self.name}")

    def map(
        self,
        function: Callable[[Chunk], Array],
        item_shape: tuple[int, ...],
        *,
        dtype: Any = None,
        chunk_bytes: int = CHUNK_BYTES,
        check: bool = True,
    ) -> Array:
        import dask.array

        dtype = dtype or self.dtype

        def map_block(block: Source) -> Array:
            return block.map(
                function, item_shape, dtype=dtype, chunk_bytes=chunk_bytes, check=check
            )

        parts = [
            dask.array.from_delayed(task, (count, *item_shape), dtype)
            for count, task in self._tasks(map_block)
        ]
        return dask.array.concatenate(parts)

    def stream(
        self,
        function: Callable[[Chunk], T],
        *,
        chunk_bytes: int = CHUNK_BYTES,
        check: bool = True,
    ) -> Generator[T, None, None]:
        import dask

        def stream_block(block: Source) -> list[T]:
            return list(block.stream(function, chunk_bytes=chunk_bytes, check=check))

        tasks = self._tasks(stream_block)
        with progress(f"Reading {self.name}", self.length) as advance:
            # A few blocks at a time, to bound the client's memory.
            for start in range(0, len(tasks), _FAN_IN):
                counts, batch = zip(*tasks[start : start + _FAN_IN], strict=True)
                for results in dask.compute(*batch):
                    yield from results
                advance(sum(counts))

    def _blocks(self) -> Iterator[tuple[int, int, Any]]:
        start = 0
        for count, block in zip(
            self.data.chunks[0], self.data.to_delayed().ravel(), strict=True
        ):
            if count:
                yield start, start + count, block
            start += count

    def _tasks(self, call: Callable[[Source], Any]) -> list[tuple[int, Any]]:
        """For each block, its length and the task that runs `call` on its source."""
        import dask

        task = dask.delayed(
            _OnBlock(self.name, self.dtype, call), name="commonsvd-block", pure=False
        )
        return [
            (stop - start, task(block, start, self._weights_of(start, stop)))
            for start, stop, block in self._blocks()
        ]


def _computed(task: Any, description: str) -> Any:
    """The task's result, with a running bar while a cluster works on it."""
    if not current().progress:
        return task.compute()
    started = task.persist()
    with progress(description, None) as advance:
        futures = []
        if "distributed" in sys.modules:
            futures = sys.modules["distributed"].futures_of(started)
        while not all(future.done() for future in futures):
            time.sleep(_POLL_SECONDS)
            advance(0)
    return started.compute()


def _whole_item_chunks(data: Any) -> tuple[int, ...]:
    """Lengths of blocks that hold whole items in about the present blocks' bytes."""
    most = max(1, math.prod(data.chunksize) // math.prod(data.shape[1:]))
    return tuple(
        min(most, count - start)
        for count in data.chunks[0]
        for start in range(0, count, most)
    )
