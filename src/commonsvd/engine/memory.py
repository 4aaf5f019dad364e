"""Refusing, before it starts, work that cannot fit in memory."""

from contextlib import suppress
from pathlib import Path

from commonsvd.errors import InputError

_ALWAYS_FITS = 64 << 20
_CONTAINER_LIMITS = (
    "/sys/fs/cgroup/memory.max",
    "/sys/fs/cgroup/memory/memory.limit_in_bytes",
)


def available_memory() -> int:
    """Bytes that this process can still allocate, within its own limits and its container's."""
    import psutil

    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available]
    if hasattr(process, "rlimit"):
        for kind, taken in (
            (psutil.RLIMIT_AS, used.vms),
            (psutil.RLIMIT_DATA, getattr(used, "data", 0)),
        ):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            room.append(
                int(Path(path).read_text()) - used.rss + getattr(used, "shared", 0)
            )
    return max(0, min(room))


def format_bytes(size: float) -> str:
    from rich.filesize import decimal

    return decimal(int(size))


def require_memory(size: float, what: str, remedy: str = "use a smaller input") -> None:
    """Raise an error that gives the size needed, unless `size` bytes are free."""
    if size > _ALWAYS_FITS and size > (room := available_memory()):
        raise InputError(
            f"{what} would need {format_bytes(size)} of memory, and {format_bytes(room)} is free: {remedy}"
        )
