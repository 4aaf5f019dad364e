"""A progress bar on standard error, for long work on a terminal."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from commonsvd.engine.settings import current
from commonsvd.engine.threads import Item, Result, ordered_map

_QUIET_SECONDS = 0.5  # for shorter work a bar would only flicker
_inside = ContextVar("commonsvd_progress", default=False)


@contextmanager
def progress(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields `advance(count)`.

    The bar appears once the work has proved long, and only the outermost one shows.
    """
    if not current().progress or _inside.get() or not sys.stderr.isatty():
        yield lambda count: None
        return
    began = time.monotonic()
    done = 0
    bar: Any = None

    def advance(count: int) -> None:
        nonlocal bar, done
        done += count
        if bar is None and time.monotonic() - began > _QUIET_SECONDS:
            bar = _start_bar(stack, description, total)
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        _inside.set(True)
        stack.callback(_inside.set, False)
        yield advance


def _start_bar(stack: ExitStack, description: str, total: int | None) -> Any:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    stack.enter_context(bar)
    bar.add_task(escape(description), total=total)
    return bar


def shown_map(
    description: str, function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """`ordered_map`, with a bar."""
    with progress(description, len(items)) as advance:
        for result in ordered_map(function, items):
            advance(1)
            yield result
