"""Dask arrays: each block is walked on a worker, and the results are merged as a tree."""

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
from commonsvd.engine.sources.source import CHUNK_BYTES, Chunk, Source
from commonsvd.engine.threads import serial
from commonsvd.errors import InputError, import_extra
from commonsvd.kernels.arrays import Array

T = TypeVar("T")

_FAN_IN = 8
_BLOCK_BYTES = 64 << 20


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Run Dask work inside the block on the cluster whose scheduler is at `address`."""
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"no Dask scheduler answers at {address}: check the address, or run `dask scheduler`"
        ) from error
    with client:
        yield


def on_workers(data: Any) -> Any:
    """Anything sliceable as a Dask array. Workers take their own slices, so they must see its files."""
    array = import_extra("dask.array", "dask")
    count = max(
        1,
        min(
            _BLOCK_BYTES // (math.prod(data.shape[1:]) * data.dtype.itemsize),
            -(-data.shape[0] // 8),
        ),
    )
    meta = np.empty((0,) * len(data.shape), data.dtype)
    return array.from_array(
        data, chunks=(count, *data.shape[1:]), name=False, meta=meta
    )


class _OnBlock:
    """A task that calls one method of the source made from a block."""

    def __init__(
        self, name: str, dtype: np.dtype, call: Callable[[Source], Any]
    ) -> None:
        self.name, self.dtype, self.call = name, dtype, call

    def __call__(self, block: Any, offset: int, weights: np.ndarray | None) -> Any:
        source = ArraySource(block, self.name, self.dtype)
        source.offset, source.weights = offset, weights
        with serial():  # the cluster already runs one task on each core
            return self.call(source)


class DaskSource(Source):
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

    def pieces(self, count: int) -> Iterator[tuple[int, int, Callable[[], Any]]]:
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

        tasks = self._tasks(
            lambda part: part.reduce(
                function, merge, chunk_bytes=chunk_bytes, check=check
            )
        )
        level = [task for _, task in tasks]
        join = dask.delayed(
            lambda *parts: functools.reduce(merge, parts),
            name="commonsvd-merge",
            pure=False,
        )
        while len(level) > 1:
            level = [
                join(*level[start : start + _FAN_IN])
                for start in range(0, len(level), _FAN_IN)
            ]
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
        tasks = self._tasks(
            lambda part: part.map(
                function, item_shape, dtype=dtype, chunk_bytes=chunk_bytes, check=check
            )
        )
        return dask.array.concatenate(
            [
                dask.array.from_delayed(task, (n, *item_shape), dtype)
                for n, task in tasks
            ]
        )

    def stream(
        self,
        function: Callable[[Chunk], T],
        *,
        chunk_bytes: int = CHUNK_BYTES,
        check: bool = True,
    ) -> Generator[T, None, None]:
        import dask

        tasks = self._tasks(
            lambda part: list(
                part.stream(function, chunk_bytes=chunk_bytes, check=check)
            )
        )
        with progress(f"Reading {self.name}", self.length) as advance:
            for start in range(
                0, len(tasks), _FAN_IN
            ):  # a few blocks at a time, to bound the client's memory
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
        import dask

        task = dask.delayed(
            _OnBlock(self.name, self.dtype, call), name="commonsvd-block", pure=False
        )
        return [
            (
                stop - start,
                task(
                    block,
                    start,
                    None if self.weights is None else self.weights[start:stop],
                ),
            )
            for start, stop, block in self._blocks()
        ]


def _computed(task: Any, description: str) -> Any:
    """The task's result, with a running bar while a cluster works on it."""
    if not current().progress:
        return task.compute()
    started = task.persist()
    with progress(description, None) as advance:
        futures = (
            sys.modules["distributed"].futures_of(started)
            if "distributed" in sys.modules
            else []
        )
        while not all(future.done() for future in futures):
            time.sleep(0.02)
            advance(0)
    return started.compute()


def _whole_item_chunks(data: Any) -> tuple[int, ...]:
    """Chunks along the first axis that hold whole items in about the bytes of the present blocks."""
    most = max(1, math.prod(data.chunksize) // math.prod(data.shape[1:]))
    return tuple(
        min(most, count - start)
        for count in data.chunks[0]
        for start in range(0, count, most)
    )
