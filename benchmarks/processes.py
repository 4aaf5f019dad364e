"""Timing whole processes."""

import os
import subprocess
import sys
from pathlib import Path

# What a peer's script begins with, so that it finds `benchmarks.peers`.
ROOT = str(Path(__file__).parents[1])
PRELUDE = f"import pickle, sys, numpy as np; sys.path.append({ROOT!r}); "


def process(arguments, folder, **variables):
    """Seconds and peak megabytes.

    A small parent starts it, because a child inherits its parent's peak.
    """
    launcher = (
        "import resource as r, subprocess as s, sys, time; start = "
        "time.perf_counter(); "
        "s.run(sys.argv[1:], check=True, stdout=s.DEVNULL); "
        "print(time.perf_counter() - start, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, *arguments]
    # An installed package has its bytecode.
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
    done = subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, text=True
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)


def best(arguments, folder, count=3):
    """Of so many runs, or fewer if they are long. The first may compile."""
    runs = [process(arguments, folder)]
    while len(runs) < count and sum(seconds for seconds, _ in runs) < 10:
        runs.append(process(arguments, folder))
    return min(runs)
