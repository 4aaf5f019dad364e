"""Sets on disk, and on a Dask cluster."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, Skip, best_time, compare, duration
from benchmarks.peers.common_basis import by_dask, by_tensordot, eigenpairs

GIGABYTES = 2


def write_set(path):
    tile = np.random.default_rng(0).standard_normal((65_536, 8, 8)) * np.arange(1, 9)
    A = np.lib.format.open_memmap(path, "w+", float, (32 * GIGABYTES * len(tile), 8, 8))
    for start in range(0, len(A), len(tile)):
        A[start : start + len(tile)] = tile
    A.flush()
    cs.save(cs.csvd(tile, rank=2), path.with_suffix(".npz"))


def cold_time(path, function):
    """The best of three calls, each after the file has been dropped from the page
    cache.
    """
    times = []
    for _ in range(3):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def read_through(path):
    buffer = bytearray(4 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def interrupt_row(path):
    command = [
        sys.executable,
        "-m",
        "commonsvd",
        "fit",
        path,
        "--p",
        "0.5",
        "-o",
        path.with_name("new.npz"),
    ]
    process = subprocess.Popen(
        command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    time.sleep(2)
    start = time.perf_counter()
    process.send_signal(signal.SIGINT)
    process.wait()
    return Row(
        "From Ctrl-C to the end of `commonsvd fit`",
        duration(time.perf_counter() - start),
        target="1 s",
    )


def bench_disk():
    if not hasattr(os, "posix_fadvise"):
        raise Skip("this system cannot drop a file from its cache")
    with tempfile.TemporaryDirectory() as folder:
        write_set(path := Path(folder, "set.npy"))
        cs.csvd(cs.open_set(path)[:100_000], p=0.5)
        read = cold_time(path, lambda: read_through(path))
        for name, opened in (
            ("`open_set`", cs.open_set),
            ("a memory map", lambda path: np.load(path, mmap_mode="r")),
        ):
            ours = cold_time(path, lambda opened=opened: cs.csvd(opened(path)))
            case, target = (
                f"p = 1 from a cold disk, {path.stat().st_size / 1e9:.1f} GB of "
                f"8×8, {name}",
                "0.7×",
            )
            target += ", missed" * (read < 0.7 * ours)
            yield Row(
                case,
                duration(ours),
                f"reading the file: {duration(read)}",
                f"{read / ours:.2f}×",
                target,
            )
        yield interrupt_row(path)


def bench_cluster():
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    shape, chunks, times = (2_097_152, 8, 8), (65_536, 8, 8), {}
    for workers in (1, 2):
        with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster):
            wait(
                A := da.random.default_rng(0)
                .standard_normal(shape, chunks=chunks)
                .persist()
            )
            cs.csvd(A[: 8 * chunks[0]], p=0.5)
            times[workers] = best_time(lambda A=A: cs.csvd(A, p=0.5))
            if workers == 2:
                peers = {
                    "da.tensordot": lambda A=A: eigenpairs(
                        da.compute(*by_tensordot(A, da))
                    ),
                    "one Gram matrix for each chunk": lambda A=A: eigenpairs(
                        by_dask(A)
                    ),
                }
                yield compare(
                    "p = 1: 1.1 GB of 8×8 on two workers", lambda A=A: cs.csvd(A), peers
                )
    (one, first), (two, second) = times[1], times[2]
    yield Row(
        "p = 0.5: 1.1 GB of 8×8 on two single-threaded workers",
        duration(two),
        f"one worker: {duration(one)}",
        f"{one / two:.2f}×",
        "1.7×" + ", missed" * (one < 1.7 * two),
        note=f"bases differ by {np.abs(first.U - second.U).max():.0e}",
    )
