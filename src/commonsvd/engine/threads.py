"""One shared pool of threads, with BLAS held to one thread while the pool works."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from typing import TypeVar

from commonsvd.engine.blas import blas_threads, cap_this_thread, single_blas
from commonsvd.engine.settings import current

Item = TypeVar("Item")
Result = TypeVar("Result")

_IN_FLIGHT = 2  # items for each thread: one at work, and one ready to follow it

_local = threading.local()


def _start_worker() -> None:
    _local.serial = True
    cap_this_thread()


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "commonsvd", initializer=_start_worker)


if hasattr(os, "register_at_fork"):
    # The parent's threads do not exist in the child.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_count() -> int:
    """The caller's threads: one in a worker, else the setting, else BLAS's limit."""
    if getattr(_local, "serial", False):
        return 1
    return current().threads or blas_threads() or os.cpu_count() or 1


@contextmanager
def serial() -> Iterator[None]:
    """Start no threads from this one: something else already fills the cores."""
    before = getattr(_local, "serial", False)
    _local.serial = True
    try:
        with single_blas():
            yield
    finally:
        _local.serial = before


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map` on the pool. Results come in order, and only a few items are in flight."""
    items = iter(items)
    head = list(islice(items, 2))
    threads = thread_count() if len(head) > 1 else 1
    if threads == 1:
        yield from map(function, chain(head, items))
        return
    if getattr(_local, "for_user", False):
        yield from _in_batches(function, chain(head, items), threads)
        return
    head += islice(items, threads - 1)
    pending: deque[Future[Result]] = deque()
    with single_blas():
        try:
            if len(head) <= threads:
                # The caller takes one item, which spares a short job waking a thread.
                for item in head[1:]:
                    pending.append(_pool(threads).submit(function, item))
                with serial():
                    first = function(head[0])
                head = []
                yield first
            for item in chain(head, items):
                pending.append(_pool(threads).submit(function, item))
                if len(pending) > _IN_FLIGHT * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            wait([future for future in pending if not future.cancel()])


def _in_batches(
    function: Callable[[Item], Result], items: Iterator[Item], threads: int
) -> Iterator[Result]:
    """As `ordered_map`, but the pool rests whenever the caller's own code runs."""
    while True:
        batch = list(islice(items, _IN_FLIGHT * threads))
        if not batch:
            return
        with single_blas():
            done = deque(_pool(threads).submit(function, item) for item in batch)
            wait(done)
        del batch
        while done:
            yield done.popleft().result()


def for_user(results: Iterator[Result]) -> Iterator[Result]:
    """A stream that may be left half read, or be finished in another thread.

    It holds neither the pool nor BLAS between two results.
    """
    if current().single_call:
        # No other work follows, so the pool may run ahead while results are written.
        yield from results
        return
    while True:
        before = getattr(_local, "for_user", False)
        _local.for_user = True
        try:
            result = next(results)
        except StopIteration:
            return
        finally:
            _local.for_user = before
        yield result


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> list[Result]:
    return list(ordered_map(function, items))
