"""Limiting BLAS's threads and restoring them.

Depending on the library, the limit belongs to the process or to each calling thread.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any

Limits = dict[Any, int]  # from threadpoolctl's controller of a library to its threads

_THREADED_SIDE = 200  # smaller matrices wake BLAS's threads for no gain


@cache
def _libraries(_scipy_loaded: bool) -> dict[bool, list[Any]]:
    """The loaded BLAS libraries, by whether each thread has a limit of its own.

    The argument keys the cache.
    """
    from threadpoolctl import ThreadpoolController

    kinds: dict[bool, list[Any]] = {False: [], True: []}
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        kinds[_is_per_thread(library)].append(library)
    return kinds


def _is_per_thread(library: Any) -> bool:
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return library.internal_api == "mkl"


def _set(limits: Limits) -> None:
    if limits:
        # threadpoolctl ignores all other threads after one has set a limit, until a
        # block like this empty one ends.
        with next(iter(limits)).parent.select().limit():
            for library, count in limits.items():
                library.set_num_threads(count)


class _Cap:
    """A limit that callers share: the first in notes it, and the last out restores it.

    `holders` keep BLAS at one thread. Without them it follows the `requests` of
    `settings`: within a thread the innermost, and among threads the lowest.
    """

    def __init__(self, per_thread: bool) -> None:
        self.per_thread = per_thread
        self.lock = threading.Lock()
        self.holders: set[object] = set()
        # The thread and the count of each request, the oldest first.
        self.requests: dict[object, tuple[int, int]] = {}
        self.requested = 1
        self.before_holders: Limits = {}
        self.before_requests: Limits = {}

    def limits(self) -> Limits:
        """As they are when no one holds the cap."""
        if self.holders:
            return self.before_holders
        # SciPy brings a BLAS of its own, so look again once it has been imported.
        libraries = _libraries("scipy.linalg" in sys.modules)[self.per_thread]
        return {library: library.num_threads for library in libraries}

    def hold(self, key: object) -> None:
        with self.lock:
            if not self.holders:
                self.before_holders = self.limits()
                _set(dict.fromkeys(self.before_holders, 1))
            self.holders.add(key)

    def request(self, key: object, count: int) -> None:
        with self.lock:
            if not self.requests:
                self.before_requests = self.limits()
            self.requests[key] = threading.get_ident(), count
            self._follow_requests()

    def release(self, key: object) -> None:
        """End a hold or a request."""
        with self.lock:
            if key in self.holders:
                self.holders.remove(key)
                if not self.holders:
                    self._restore(self.before_holders, ours=1)
            elif key in self.requests:
                del self.requests[key]
                if self.requests:
                    self._follow_requests()
                else:
                    self._restore(self.before_requests, ours=self.requested)

    def after_fork(self) -> None:
        """A child has no pool at work, and only the thread that forked."""
        self.lock = threading.Lock()
        of_others = [
            key
            for key, (thread, _) in self.requests.items()
            if thread != threading.get_ident()
        ]
        for key in [*self.holders, *of_others]:
            self.release(key)

    def _follow_requests(self) -> None:
        innermost = dict(self.requests.values())
        self.requested = min(innermost.values())
        self._put(dict.fromkeys(self.before_requests, self.requested))

    def _restore(self, before: Limits, ours: int) -> None:
        if self.holders:
            now = self.before_holders
        else:
            now = {library: library.num_threads for library in before}
        # A limit above ours is the user's: their block in another thread has ended.
        still_ours = [library for library in before if now.get(library, ours) <= ours]
        self._put({library: before[library] for library in still_ours})

    def _put(self, limits: Limits) -> None:
        """Set the limits now, or when the last holder leaves."""
        if self.holders:
            self.before_holders = self.before_holders | limits
        else:
            _set(limits)


class _ThreadCap(threading.local):
    def __init__(self) -> None:
        self.cap = _Cap(per_thread=True)


_shared = _Cap(per_thread=False)
_local = _ThreadCap()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.after_fork)


def blas_threads() -> int:
    """The limit that the user has left or set, or 0 if no BLAS tells."""
    with _shared.lock:
        return min((_shared.limits() | _local.cap.limits()).values(), default=0)


def cap_this_thread() -> None:
    """For good, where BLAS has a limit for each thread."""
    _local.cap.hold(object())


@contextmanager
def single_blas() -> Iterator[None]:
    """Hold BLAS to one thread.

    Its idle threads spin, and would take the cores from the pool.
    """
    key = object()
    caps = (_shared, _local.cap)
    try:
        for cap in caps:
            cap.hold(key)
        yield
    finally:
        for cap in caps:
            cap.release(key)


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """Limit BLAS and OpenMP.

    Unlike threadpoolctl's own blocks, those of several threads may overlap in any
    order.
    """
    from threadpoolctl import ThreadpoolController

    import_module("scipy.linalg")  # its own BLAS must be loaded to be limited

    # OpenMP's limit is the calling thread's own.
    libraries = ThreadpoolController().select(user_api="openmp").lib_controllers
    openmp = {library: library.num_threads for library in libraries}
    key = object()
    caps = (_shared, _local.cap)
    try:
        for cap in caps:
            cap.request(key, count)
        _set(dict.fromkeys(openmp, count))
        yield
    finally:
        _set(openmp)
        for cap in caps:
            cap.release(key)


def quiet_blas(side: int) -> AbstractContextManager[None]:
    """Hold BLAS to one thread if matrices of this side are small."""
    return single_blas() if side < _THREADED_SIDE else nullcontext()
