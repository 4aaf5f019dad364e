"""Timing both sides of a comparison in one run."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from numba.core.event import install_recorder


@dataclass
class Row:
    """One line of a results table. All but `case` are text as it is printed."""

    case: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    errors: str = ""
    note: str = ""

    def __iter__(self):
        return iter(astuple(self))

    def add_note(self, note: str) -> None:
        self.note = "; ".join(filter(None, [self.note, note]))


COLUMNS = ("Case", "Ours", "Peer", "Ratio", "Target", "Errors (ours / peer)", "Note")


class Skip(Exception):
    """A case that cannot run on this machine, and why."""


def data_folder() -> Path:
    if not (folder := os.environ.get("COMMONSVD_DATA")):
        raise Skip("COMMONSVD_DATA does not name the folder of real data sets")
    return Path(folder)


def _timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def best_time(function: Callable[[], Any], seconds: float = 0.4) -> tuple[float, Any]:
    """The shortest of several calls, and the result.

    Only a call of over two seconds is timed just once, and a first call that compiles
    does not count.
    """
    time.sleep(0.15)  # BLAS threads spin for a while after the other side's last call
    with install_recorder("numba:compile") as compiled:
        first, result = _timed(function)
    taken = [] if compiled.buffer else [first]
    while sum(taken) < 2 and (len(taken) < 3 or sum(taken[1:]) <= seconds):
        last, result = _timed(function)
        taken.append(last)
    return min(taken), result


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def times(ratio: float) -> str:
    return f"{ratio:.0f}×" if ratio >= 20 else f"{ratio:.1f}×"


def compare(
    case: str,
    ours: Callable[[], Any],
    peers: Mapping[str, Callable[[], Any]],
    error: Callable[[Any], float] | None = None,
    target: float | None = None,
    floor: float | None = None,
    elsewhere: Mapping[str, tuple[float, Any]] | None = None,
) -> Row:
    """Ours beside the fastest of `peers`, with the ratios to the others and their
    errors in the note.

    `error` scores either side's result, and `floor` is the hardware's time. `elsewhere`
    has the times and results of peers that were timed in another program.
    """
    ours()  # compiling and loading kernels is timed separately
    our_time, our_result = best_time(ours)
    timed = {name: best_time(peer) for name, peer in peers.items()} | dict(
        elsewhere or {}
    )
    name, *slower = sorted(timed, key=lambda key: timed[key][0])
    peer_time, peer_result = timed[name]
    ratio = peer_time / our_time
    row = Row(
        case,
        duration(our_time),
        f"{name}: {duration(peer_time)}",
        times(ratio),
        ""
        if target is None
        else f"{target:g}×" + (", missed" if ratio < target else ""),
        "" if error is None else f"{error(our_result):.0e} / {error(peer_result):.0e}",
        "" if floor is None else f"{our_time / floor:.1f}× the floor",
    )
    for other in slower:
        seconds, result = timed[other]
        its_error = "" if error is None else f" ({error(result):.0e})"
        row.add_note(f"{times(seconds / our_time)} {other}{its_error}")
    return row
