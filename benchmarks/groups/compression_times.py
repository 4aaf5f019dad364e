"""The time to compress an array and decompress it, beside SPERR's."""

import time
from collections.abc import Iterator
from functools import partial

import commonsvd as cs
from benchmarks.groups.compression import stacks
from benchmarks.harness import Row, duration, times
from benchmarks.peers.compressors import Trial, errors_of

SHARE = 0.02  # of the standard deviation
CALLS = 3


def _ours(X, threads=None, **bound) -> Trial:
    with cs.settings(threads=threads):
        start = time.perf_counter()
        data = cs.compress(X, **bound)
        middle = time.perf_counter()
        decoded = cs.decompress(data)
        end = time.perf_counter()
    return Trial(len(data), *errors_of(X, decoded), middle - start, end - middle)


def _both_ways(trial: Trial) -> float:
    return trial.compressing + trial.decompressing


def _best(run) -> Trial:
    return min((run() for _ in range(CALLS)), key=_both_ways)


def bench_round_trips() -> Iterator[Row]:
    """SPERR is in the layout that gives its smaller file. It uses one thread."""
    for name, X, peers in stacks():
        spread = float(X.std())
        bound = SHARE * spread
        layouts = [title for title in peers if "SPERR" in title]
        title = min(layouts, key=lambda title: peers[title](X, largest=bound).size)
        for kind, key in (("rms", "rms_error"), ("largest", "max_error")):
            peer = _best(partial(peers[title], X, **{kind: bound}))
            run = partial(_ours, X, **{key: getattr(peer, kind)})
            ours, alone = _best(run), _best(partial(run, threads=1))
            ratio = _both_ways(peer) / _both_ways(ours)
            errors = [getattr(trial, kind) / spread for trial in (ours, peer)]
            yield Row(
                f"{name}, by {key}",
                duration(_both_ways(ours)),
                f"{title}: {duration(_both_ways(peer))}",
                times(ratio),
                "1×" + (", missed" if ratio < 1 else ""),
                "{:.2%} / {:.2%}".format(*errors),
                f"compress {times(peer.compressing / ours.compressing)}; "
                f"decompress {times(peer.decompressing / ours.decompressing)}; "
                f"on one thread {times(_both_ways(peer) / _both_ways(alone))}",
            )
