"""A script that loads a set and fits it once, beside the same script in NumPy."""

import tempfile
import time
from pathlib import Path

import numpy as np

import commonsvd as cs
from benchmarks.harness import Row, best_time, duration, times
from benchmarks.peers import common_basis as peer
from benchmarks.processes import PRELUDE, best, process

LOAD = "A = np.load('set.npy'); "
OURS = LOAD + "import commonsvd as cs; cs.csvd(A, p={})"
PEER = LOAD + "from benchmarks.peers.common_basis import *; eigenpairs({})"
PEERS = {
    1: {"one Gram matrix": "by_gram(A)"},
    0.5: {"eigh on threads": "by_eigh_on_threads(A, 0.5)"},
}
RUNS = 9

# The power, the matrices, and the target for our time over the peer's.
CASES = [(1, 10_000, 1.5), (1, 196_608, 1), (0.5, 10_000, 1.2), (0.5, 196_608, 0.33)]


def noise(count):
    return np.random.default_rng(count).standard_normal((count, 8, 8))


def row(case, seconds, name, theirs, most=None):
    target = ""
    if most:
        target = f"{1 / most:.2g}×" + ", missed" * (seconds > most * theirs)
    peer_time = f"{name}: {duration(theirs)}"
    return Row(case, duration(seconds), peer_time, times(theirs / seconds), target)


def peer_script(p, folder):
    ((name, call),) = PEERS[p].items()
    seconds, _ = best(["-c", PRELUDE + PEER.format(call)], folder, RUNS)
    return name, seconds


def bench_scripts():
    with tempfile.TemporaryDirectory() as folder:
        for p, count, most in CASES:
            A = noise(count)
            np.save(Path(folder, "set.npy"), A)
            cs.csvd(A, p=p)  # the installation has its kernels
            seconds, _ = best(["-c", PRELUDE + OURS.format(p)], folder, RUNS)
            case = f"A script, p = {p:g}: {count:,} of 8×8"
            yield row(case, seconds, *peer_script(p, folder), most)


def bench_after_a_product():
    """BLAS's threads go on spinning after a product, on the cores that we need."""
    A = noise(196_608)
    X = np.ones((600, 600))

    def after_product(function):
        taken = []
        for _ in range(15):
            X @ X
            start = time.perf_counter()
            function()
            taken.append(time.perf_counter() - start)
        return float(np.median(taken))

    alone, _ = best_time(lambda: cs.csvd(A))
    seconds = after_product(lambda: cs.csvd(A))
    theirs = after_product(lambda: peer.eigenpairs(peer.by_gram_on_threads(A)))
    case = "p = 1: 196,608 of 8×8, right after a NumPy product"
    found = row(case, seconds, "one Gram matrix on threads", theirs)
    found.add_note(f"medians; {duration(alone)} at best on an idle machine")
    yield found


def bench_installation():
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "set.npy"), noise(50_000))
        name, theirs = peer_script(0.5, folder)
        arguments = ["-c", PRELUDE + OURS.format(0.5)]
        seconds, _ = process(arguments, folder, NUMBA_CACHE_DIR=folder)
        time.sleep(15)  # for the compiler, which outlives the script
    case = "The first script of an installation, p = 0.5: 50,000 of 8×8"
    yield row(case, seconds, name, theirs)
