"""Where and how work runs. Results do not depend on it beyond rounding."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from commonsvd.engine.blas import limited_threads
from commonsvd.engine.checks import check_count, check_device


@dataclass(frozen=True)
class Settings:
    threads: int | None = None
    device: str = "cpu"
    progress: bool = False
    single_call: bool | None = None


_DEFAULTS = Settings()
_current = ContextVar("commonsvd_settings", default=_DEFAULTS)


def current() -> Settings:
    return _current.get()


@contextmanager
def settings(
    *,
    threads: int | None = None,
    device: str | None = None,
    progress: bool | None = None,
    single_call: bool | None = None,
) -> Iterator[None]:
    """Change how calls inside the block run. What is left out stays as it is.

    Parameters
    ----------
    threads : int, optional
        The most threads to use. By default, as many as threadpoolctl allows BLAS.
    device : str, optional
        "cuda" or "cuda:1" streams host data through that card. "torch" runs the same
        route on the CPU. At first it is "cpu".
    progress : bool, optional
        Show a bar on standard error during long passes, if that is a terminal.
    single_call : bool, optional
        Whether the process makes one call and ends, as the command does. If true,
        compiled kernels are loaded only where that call wins the time back. If false,
        they are used from the first call on, so that equal calls agree to the last
        bit. At first, they are loaded once the calls so far would have repaid it.

    Returns
    -------
    context manager
        The former settings hold again when its block ends.

    Raises
    ------
    InputError
        If `threads` is not a whole number above zero, or the device is not there.

    Examples
    --------
    >>> import numpy as np
    >>> import commonsvd as cs
    >>> with cs.settings(threads=1):
    ...     cs.svd(np.diag([3.0, 2.0])).S
    array([3., 2.])
    """
    changed = current()
    with ExitStack() as stack:
        if threads is not None:
            threads = check_count(threads, "threads")
            changed = replace(changed, threads=threads)
            stack.enter_context(limited_threads(threads))
        if device is not None:
            changed = replace(changed, device=check_device(device))
        if progress is not None:
            changed = replace(changed, progress=progress)
        if single_call is not None:
            changed = replace(changed, single_call=single_call)
        token = _current.set(changed)
        stack.callback(_current.reset, token)
        yield
