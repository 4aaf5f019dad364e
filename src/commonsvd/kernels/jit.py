"""How Numba kernels are compiled. Importing this costs half a second, so small jobs must not."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile serial code that releases the GIL, so that the engine's threads can run it side by side."""
    if function is None:
        return lambda later: kernel(later, **options)
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder is writable: compile in each process
        return numba.njit(**options)(function)
