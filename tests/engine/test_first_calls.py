"""What a new process loads, and what it leaves to NumPy."""

import os
import subprocess
import sys

import numpy as np
import pytest

import commonsvd as cs
from commonsvd.engine import compiling
from commonsvd.kernels import trials
from commonsvd.kernels.cpu import jit

START = """
import sys
import numpy as np
import commonsvd as cs
A = np.random.default_rng(0).normal(size=({}, 8, 8))
def fit(p):
    basis = cs.csvd(A, p=p)
    loaded = ("llvmlite" in sys.modules, "numba" in sys.modules)
    print("not compiled" not in basis.route, *loaded)
    return basis.U
"""


def run(count, script, **environment):
    command = [sys.executable, "-c", START.format(count) + script]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout.splitlines()


def test_kernels_load_once_they_have_paid_for_themselves():
    lines = run(10_000, "for _ in range(40): fit(1)")
    assert lines[0] == "False False False"
    assert lines[-1].startswith("True True")
    assert lines == sorted(lines)


def test_a_process_may_ask_for_the_kernels_at_once():
    (line,) = run(10_000, "with cs.settings(single_call=False): fit(1)")
    assert line.startswith("True True")


def test_the_first_large_call_leaves_compiling_to_another_process(tmp_path):
    script = "assert np.allclose(fit(1), fit(1), atol=1e-9)"
    lines = run(300_000, script, NUMBA_CACHE_DIR=str(tmp_path))
    assert lines == ["False True False", "True True False"]


@pytest.mark.parametrize("dtype", [np.dtype(np.float64), np.dtype(np.float32)])
def test_a_trial_needs_every_kernel_of_its_job(rng, monkeypatch, dtype):
    A = rng.normal(size=(4000, 16, 12)).astype(dtype)
    used = set()
    call = jit.Kernel.__call__

    def recorded(kernel, *arguments):
        used.add((kernel, tuple(map(jit._kind, arguments))))
        return call(kernel, *arguments)

    monkeypatch.setattr(jit.Kernel, "__call__", recorded)
    monkeypatch.setattr(compiling.ledger, "trials", set())
    for p in (1, 0.3):
        cs.csvd(A, p=p, rank=3).transform(A)
    cs.svd(A)
    cs.svd(A.reshape(1000, -1), 3)
    cs.PCA(2).fit(np.tile(A, (2, 1, 1)).reshape(-1, 12))
    of_jobs = used.copy()
    assert (trials.row_scatter, dtype) in compiling.ledger.trials
    used.clear()
    for function, *arguments in compiling.ledger.trials:
        function(*arguments)
    assert of_jobs <= used


def test_a_plain_fit_imports_nothing_heavy():
    script = (
        "import sys, numpy as np, commonsvd as cs;"
        "cs.csvd(np.sin(np.arange(6400.0) ** 2).reshape(-1, 8, 8));"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy.random", "scipy", "pandas", "sklearn", "llvmlite"} & set(loaded)
