"""Holding BLAS to one thread, whether its limit belongs to the process or to each calling thread."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

Limits = list[tuple[Any, int]]


@cache
def _libraries(per_thread: bool, _scipy_loaded: bool) -> list[Any]:
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if _is_per_thread(library) == per_thread]


def _is_per_thread(library: Any) -> bool:
    return library.threading_layer == "openmp" if library.internal_api == "openblas" else library.internal_api == "mkl"


def _set(limits: Limits) -> None:
    if limits:
        # threadpoolctl ignores all other threads after one has set a limit, until a block like this empty one ends.
        with limits[0][0].parent.select().limit():
            for library, count in limits:
                library.set_num_threads(count)


class _Cap:
    """Callers share a limit, so the first one in sets it and the last one out restores it."""

    def __init__(self, per_thread: bool) -> None:
        self.per_thread, self.lock, self.holders = per_thread, threading.Lock(), 0
        self.restore: Limits = []

    def limits(self) -> Limits:
        """As they are when no one holds the cap."""
        if self.holders:
            return self.restore
        # SciPy brings a BLAS of its own, so look again once it has been imported.
        return [(each, each.num_threads) for each in _libraries(self.per_thread, "scipy.linalg" in sys.modules)]

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders:
                self.restore = self.limits()
                _set([(library, 1) for library, _ in self.restore])
            self.holders += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                _set(self.restore)


class _Local(threading.local):
    def __init__(self) -> None:
        self.cap = _Cap(per_thread=True)


_shared, _local = _Cap(per_thread=False), _Local()


def _after_fork() -> None:
    global _shared
    if _shared.holders:
        _set(_shared.restore)
    _shared = _Cap(per_thread=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def blas_threads() -> int:
    """The limit that the user has left or set, or 0 if no BLAS tells."""
    with _shared.lock:
        return min((count for _, count in _shared.limits() + _local.cap.limits()), default=0)


def cap_this_thread() -> None:
    """For good, where BLAS has a limit for each thread."""
    _local.cap.__enter__()


@contextmanager
def single_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Its idle threads spin, and would take the cores from the pool."""
    with _shared, _local.cap:
        yield


def quiet_blas(side: int) -> AbstractContextManager[None]:
    """For work on matrices of this side. Small ones wake BLAS's threads for no gain."""
    return single_blas() if side < 200 else nullcontext()
