"""Refusing work that cannot fit in memory, and keeping freed memory at hand."""

from contextlib import suppress
from functools import cache

import numpy as np

from commonsvd.errors import InputError

_ALWAYS_FITS = 64 << 20  # not worth asking the system about
_KEPT_BLOCK_BYTES = 16 << 20  # four chunks, and within glibc's limit of 32 MB
_CONTAINER_LIMITS = (
    "/sys/fs/cgroup/memory.max",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes",
)


def available_memory() -> int:
    """Bytes that this process can allocate, within its limits and its container's."""
    from pathlib import Path

    import psutil

    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    if hasattr(process, "rlimit"):
        taken_by_kind = {
            psutil.RLIMIT_AS: used.vms,
            psutil.RLIMIT_DATA: getattr(used, "data", 0),
        }
        for kind, taken in taken_by_kind.items():
            limit = process.rlimit(kind)[0]
            if limit != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    private = used.rss - getattr(used, "shared", 0)
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            room.append(int(Path(path).read_text()) - private)
    return max(0, min(room))


def format_bytes(size: float) -> str:
    from rich.filesize import decimal

    return decimal(int(size))


def require_memory(size: float, what: str, remedy: str = "use a smaller input") -> None:
    """Raise an error that gives the size needed, unless `size` bytes are free."""
    if size <= _ALWAYS_FITS:
        return
    room = available_memory()
    if size > room:
        raise InputError(
            f"{what} would need {format_bytes(size)} of memory, "
            f"and {format_bytes(room)} is free: {remedy}"
        )


@cache
def keep_freed_blocks() -> None:
    """Allocate one large block and free it, once, when large work first begins.

    glibc keeps freed blocks up to the size of the largest that it has seen freed.
    Otherwise each chunk's temporaries would go back to the system and be faulted in
    again, which can take longer than the arithmetic. The block is never touched.
    """
    np.empty(_KEPT_BLOCK_BYTES, np.uint8)
