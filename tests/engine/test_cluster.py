"""Dask arrays, on a real cluster of two processes on the loopback address."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from reference import assert_same_basis, graded_set, sum_error, sums

import commonsvd as cs

WORKER_MEMORY = 600 << 20


@pytest.fixture(scope="module")
def client(optional):
    distributed = optional("distributed")
    options = {
        "threads_per_worker": 1,
        "memory_limit": WORKER_MEMORY,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("chunks", [(37, 6, 5), (200, 4, 2), ((0, 1, 499), 6, 5)])
def test_any_chunks_give_the_in_memory_result(client, da, rng, chunks):
    A, w = graded_set(rng, 500, 6, 5) + 1, rng.random(500)
    lazy = da.from_array(A, chunks=chunks)
    for options in (
        {"center": True, "q": 2},
        {"p": 0.5, "normalize": "unit"},
        {"p": lambda s: s**0.3},
    ):
        basis = cs.csvd(lazy, w, **options)
        assert sum_error(basis, *sums(A, w, **options)) < 1e-12
    assert_allclose(
        cs.eigenmatrices(lazy, w).variances, cs.eigenmatrices(A, w).variances
    )
    assert_allclose(
        cs.CommonSVD(2).fit_transform(lazy).compute(),
        cs.CommonSVD(2).fit_transform(A),
        atol=1e-11,
    )


def test_unknown_lengths_and_positions_of_faults(client, da, rng):
    A = graded_set(rng, 100, 3, 3)
    lazy = da.from_array(A, chunks=30)
    assert_same_basis(cs.csvd(lazy[lazy[:, 0, 0] > 0]), cs.csvd(A[A[:, 0, 0] > 0]))
    A[77, 2, 1] = np.inf
    with pytest.raises(cs.InputError, match=r"A\[77, 2, 1\] is infinity"):
        cs.csvd(da.from_array(A, chunks=30))


def test_one_pass_on_the_workers_and_a_lazy_transform(client, da, rng, tmp_path):
    A = graded_set(rng, 120, 4, 4)

    def log_read(block):
        with (tmp_path / "reads").open("a") as log:
            print(os.getpid(), file=log)
        return block

    lazy = da.from_array(A, chunks=10).map_blocks(log_read, meta=A[:0])
    basis = cs.csvd(lazy, center=True)
    C = basis.transform(lazy)
    readers = (tmp_path / "reads").read_text().split()
    assert len(readers) == 12 and str(os.getpid()) not in readers
    assert isinstance(C, da.Array)
    assert_allclose(basis.inverse_transform(C).compute(), A, atol=1e-13)


def test_the_other_methods_inherit_the_cluster(client, da, rng):
    A, X = rng.laplace(size=(300, 4, 4)) ** 3, graded_set(rng, 1, 600, 12)[0]
    for fit, data in ((cs.refine, A), (cs.joint_diagonalize, A @ A.mT)):
        assert fit(da.from_array(data, 150), n_starts=1).objective == pytest.approx(
            fit(data, n_starts=1).objective
        )
    rows = da.from_array(X, (200, 5))
    assert_allclose(cs.svd(rows, 3).S, np.linalg.svdvals(X)[:3])
    assert_allclose(
        cs.PCA(3).fit(rows).components_, cs.PCA(3).fit(X).components_, atol=1e-9
    )
    assert_allclose(
        cs.KernelPCA(3).fit(rows).eigenvalues_, cs.KernelPCA(3).fit(X).eigenvalues_
    )


def test_a_set_of_ten_times_a_worker_s_memory(client, da, rng):
    tile = graded_set(rng, 16, 16, 16)
    blocks = -(-10 * WORKER_MEMORY // (1000 * tile.nbytes))
    lazy = da.map_blocks(
        lambda: np.tile(tile, (1000, 1, 1)),
        chunks=((16_000,) * blocks, 16, 16),
        meta=tile[:0],
    )
    workers = client.run(os.getpid)
    assert lazy.nbytes >= 10 * WORKER_MEMORY
    assert sum_error(cs.csvd(lazy), *(1000 * blocks * S for S in sums(tile))) < 1e-12
    assert client.run(os.getpid) == workers


def test_the_command_joins_a_running_cluster(client, cli, rng):
    A = rng.integers(0, 256, size=(20, 16, 16), dtype=np.uint8)
    np.save("set.npy", A)
    np.save(
        "large.npy", np.tile(A, (14_000, 1, 1))
    )  # too large to be sent along with the tasks
    Path("images").mkdir()
    for index, image in enumerate(A):
        Image.fromarray(image).save(f"images/{index}.png")
    for data in ("large.npy", "set.npy", "images"):
        cli.json("fit", data, "-o", "m.npz", "--scheduler", client.scheduler.address)
        assert_same_basis(cs.load("m.npz"), cs.csvd(A))
    cli.json(
        "apply",
        "m.npz",
        "images",
        "-o",
        "C.npy",
        "--scheduler",
        client.scheduler.address,
    )
    assert_allclose(np.load("C.npy"), cs.csvd(A).transform(A), atol=1e-7)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_worker_is_killed_in_mid_run(client, da, rng, tmp_path):
    A = graded_set(rng, 400, 4, 4)

    def die_once(block, block_id=None):
        if block_id[0] == 25 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    assert_same_basis(
        cs.csvd(da.from_array(A, chunks=10).map_blocks(die_once, meta=A[:0])),
        cs.csvd(A),
    )
    assert (tmp_path / "killed").exists()


def test_a_missing_extra_gets_its_remedy(cli, monkeypatch):
    np.save("set.npy", np.ones((2, 2, 2)))
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install '.[dask]'" in cli.error(
        "fit", "set.npy", "-o", "m.npz", "--scheduler", "127.0.0.1:1"
    )
