"""Calls from threads, from forked and spawned workers, and from a read-only
installation.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_same_basis, graded_set
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_info, threadpool_limits

import commonsvd as cs
from commonsvd.engine.blas import single_blas
from commonsvd.engine.threads import parallel_map


def test_calls_from_several_threads_leave_blas_as_it_was(rng):
    sets = [graded_set(rng, 9000, 6, 6) for _ in range(6)]
    expected = [cs.csvd(A, p=0.5) for A in sets]
    before = threadpool_info()
    with ThreadPoolExecutor(6) as pool:
        for found, basis in zip(
            pool.map(lambda A: cs.csvd(A, p=0.5), sets), expected, strict=True
        ):
            assert_same_basis(found, basis, 0)
    assert threadpool_info() == before


def blas_limits(*_):
    return {
        library["num_threads"]
        for library in threadpool_info()
        if library["user_api"] == "blas"
    }


def test_blas_is_held_for_a_second_thread_and_its_workers():
    def held():
        with single_blas():
            return blas_limits().union(*parallel_map(blas_limits, range(8)))

    with ThreadPoolExecutor(1) as other:
        assert held() == other.submit(held).result() == {1}


def test_blas_is_restored_if_the_first_thread_in_is_not_the_last_one_out():
    before, first, second = blas_limits(), single_blas(), single_blas()
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert other.submit(blas_limits).result() == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert blas_limits() == other.submit(blas_limits).result() == before


def test_another_thread_can_set_a_limit_after_a_call(rng):
    def limited():
        with threadpool_limits(1):
            return blas_limits()

    cs.csvd(rng.normal(size=(50, 4, 4)))
    with ThreadPoolExecutor(1) as other:
        assert other.submit(limited).result() == {1}


def test_threads_follow_threadpoolctl_and_the_setting():
    def used():
        return set(parallel_map(lambda _: threading.get_ident(), range(20)))

    with threadpool_limits(1):
        assert used() == {threading.get_ident()}
    with cs.settings(threads=2):
        assert threading.get_ident() not in used() and len(used()) <= 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_after_the_pool_has_run(rng):
    A = graded_set(rng, 40_000, 8, 8)
    expected = cs.csvd(A)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_same_basis(pool.apply_async(cs.csvd, (A,)).get(timeout=120), expected, 0)


def test_spawned_workers():
    digits = load_digits()
    pipeline = make_pipeline(cs.CommonSVD(5, p=0.5), RidgeClassifier())
    assert_allclose(
        *(
            cross_val_score(pipeline, digits.images, digits.target, cv=2, n_jobs=n)
            for n in (1, 2)
        )
    )


@pytest.mark.skipif(sys.platform == "win32", reason="sets POSIX folders")
def test_an_installation_with_no_writable_folder(tmp_path):
    package = tmp_path / "commonsvd"
    shutil.copytree(
        Path(cs.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    # Files in the folders' places stop even root, whom permissions do not.
    for folder in [path.parent for path in package.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    environment = {
        "PYTHONPATH": str(tmp_path),
        "HOME": str(tmp_path / "home"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    program = (
        "import commonsvd as cs, numpy as np; print(cs.csvd(np.ones((20000, 8, "
        "8))).left_values[0], cs.__file__)"
    )
    result = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    value, origin = result.stdout.split(maxsplit=1)
    assert np.isclose(float(value), 20000 * 64) and origin.startswith(str(tmp_path))
    assert not list(tmp_path.rglob("*.nbi"))
