"""One shared pool of threads, with BLAS held to one thread while the pool works."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import chain, islice
from typing import Any, TypeVar

from commonsvd.engine.settings import current

Item = TypeVar("Item")
Result = TypeVar("Result")


class _BlasCap:
    """BLAS limits are global, so the first caller in sets them and the last one out restores them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.restore: list[tuple[Any, int]] = []


_cap = _BlasCap()
_local = threading.local()


@cache
def _find_blas(*_loaded: bool) -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _blas_limits() -> list[tuple[Any, int]]:
    # SciPy brings a BLAS of its own, so look again once it has been imported.
    return [(library, library.num_threads) for library in _find_blas("scipy.linalg" in sys.modules)]


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "commonsvd", initializer=lambda: setattr(_local, "serial", True))


def _after_fork() -> None:
    global _cap
    for library, count in _cap.restore:
        library.set_num_threads(count)
    _cap = _BlasCap()
    _pool.cache_clear()  # the parent's threads do not exist here


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def thread_count() -> int:
    """How many threads the caller may use: one inside a worker, else the setting, else BLAS's limit."""
    if getattr(_local, "serial", False):
        return 1
    if (chosen := current().threads) is not None:
        return chosen
    with _cap.lock:
        return min((count for _, count in _cap.restore or _blas_limits()), default=0) or os.cpu_count() or 1


@contextmanager
def single_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Its idle threads spin, and would take the cores from the pool."""
    cap = _cap
    with cap.lock:
        if cap.holders == 0:
            cap.restore = _blas_limits()
            for library, _ in cap.restore:
                library.set_num_threads(1)
        cap.holders += 1
    try:
        yield
    finally:
        with cap.lock:
            cap.holders -= 1
            while cap.holders == 0 and cap.restore:
                library, count = cap.restore.pop()
                library.set_num_threads(count)


def quiet_blas(side: int) -> AbstractContextManager[None]:
    """For work on matrices of this side. Small ones wake BLAS's threads for no gain."""
    return single_blas() if side < 200 else nullcontext()


@contextmanager
def serial() -> Iterator[None]:
    """Start no threads from this one, because something else already fills the cores."""
    before = getattr(_local, "serial", False)
    _local.serial = True
    try:
        with single_blas():
            yield
    finally:
        _local.serial = before


def ordered_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on the pool. Results come in order, and only a few items are in flight at once."""
    items = iter(items)
    head = list(islice(items, 2))
    threads = thread_count() if len(head) > 1 else 1
    if threads == 1:
        yield from map(function, chain(head, items))
        return
    head += islice(items, threads - 1)
    pending: deque[Future[Result]] = deque()
    with single_blas():
        try:
            if len(head) <= threads:  # the caller takes one, which spares a short job the time to wake a thread
                pending.extend(_pool(threads).submit(function, item) for item in head[1:])
                with serial():
                    first, head = function(head[0]), []
                yield first
            for item in chain(head, items):
                pending.append(_pool(threads).submit(function, item))
                if len(pending) > 2 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            wait([future for future in pending if not future.cancel()])


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    return list(ordered_map(function, items))
