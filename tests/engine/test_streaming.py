"""Sets that are larger than memory, and sources other than arrays."""

import io
import os
import signal
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose
from reference import assert_same_basis, graded_set, sum_error, sums

import commonsvd as cs
from commonsvd.engine import progress

linux_only = pytest.mark.skipif(
    sys.platform != "linux", reason="needs Linux's memory accounting and signals"
)


@pytest.fixture(params=["memmap", "hdf5", "zarr", "chunks"])
def stored(request, rng, tmp_path):
    A = graded_set(rng, 9001, 9, 7)
    if request.param == "memmap":
        np.save(tmp_path / "set.npy", A)
        yield A, np.load(tmp_path / "set.npy", mmap_mode="r")
    elif request.param == "hdf5":
        with h5py.File(tmp_path / "set.h5", "w") as file:
            yield A, file.create_dataset("A", data=A, chunks=(700, 4, 7))
    elif request.param == "zarr":
        yield A, zarr.create_array(tmp_path / "set.zarr", data=A, chunks=(700, 9, 3))
    else:
        yield A, cs.Chunks(lambda: np.array_split(A, 13))


def test_stored_sets_give_the_in_memory_result(stored):
    A, data = stored
    for options in ({"center": True}, {"p": 0.5, "center": True}):
        basis = cs.csvd(data, **options)
        assert_same_basis(basis, cs.csvd(A, **options))
    assert_allclose(basis.transform(data), basis.transform(A), atol=1e-13)
    assert_allclose(
        np.concatenate(list(basis.stream(data))), basis.transform(A), atol=1e-13
    )
    assert_allclose(cs.eigenmatrices(data).variances, cs.eigenmatrices(A).variances)
    assert cs.CommonSVD(2).fit(data).n_samples_seen_ == len(A)


def test_an_iterator_may_refill_one_buffer(rng):
    A, buffer = graded_set(rng, 400, 4, 4), np.empty((10, 4, 4))

    def chunks():
        for part in np.split(A, 40):
            buffer[:] = part
            yield buffer

    assert_same_basis(cs.csvd(chunks(), center=True), cs.csvd(A, center=True))


def test_chunks_must_repeat_themselves(rng):
    once = iter(np.split(graded_set(rng, 40, 4, 4), 4))
    with pytest.raises(cs.InputError, match="every pass must yield the same data"):
        cs.csvd(cs.Chunks(lambda: once), p=0.5, center=True)
    with pytest.raises(cs.InputError, match=r"A\[3\] has shape \(4, 5\)"):
        cs.csvd(iter([np.ones((3, 4, 4)), np.ones((3, 4, 5))]))


@pytest.mark.parametrize(
    "options", [{}, {"p": 0.5}, {"center": True}, {"normalize": "margins"}]
)
@pytest.mark.parametrize("kind", ["uint8", "strided"])
def test_extra_memory_is_bounded(rng, options, kind):
    A = rng.integers(1, 256, size=(200_000, 8, 8), dtype=np.uint8)  # 102 MB as float64
    A = A if kind == "uint8" else A.astype(float)[:, ::-1]
    cs.csvd(A[:20_000], **options)
    tracemalloc.start()
    with cs.settings(threads=2):
        cs.csvd(A, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32e6


def test_more_than_two_billion_values(rng):
    matrix = rng.random((8, 8), np.float32)
    basis = cs.csvd(np.broadcast_to(matrix, (2**25 + 3, 8, 8)))
    assert basis.diagnosis.count == 2**25 + 3
    assert sum_error(basis, *((2**25 + 3) * S for S in sums([matrix]))) < 1e-4


def sparse_set(path, count, matrices):
    """A large file that takes little disk: zeros, but for `matrices` at its two
    ends.
    """
    A = np.lib.format.open_memmap(
        path, "w+", matrices.dtype, (count, *matrices.shape[1:])
    )
    A[:10], A[-10:] = matrices[:10], matrices[10:]
    A.flush()


def command(*arguments, **options):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    line = [sys.executable, "-m", "commonsvd", *map(str, arguments)]
    return subprocess.Popen(
        line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
    )


@linux_only
def test_a_set_of_four_times_the_memory_cap(rng, tmp_path):
    import resource

    cap, matrices = 600 << 20, graded_set(rng, 20, 16, 16)
    sparse_set(tmp_path / "set.npy", 4 * cap // matrices[0].nbytes, matrices)
    options = {
        "cwd": tmp_path,
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
    }
    for arguments in (
        ["fit", "set.npy", "--rank", 2, "-o", "m.npz"],
        ["apply", "m.npz", "set.npy", "-o", "C.npy"],
    ):
        process = command(*arguments, **options)
        errors = process.communicate()[1]
        assert process.returncode == 0, errors
    basis = cs.load(tmp_path / "m.npz")
    assert_same_basis(basis, cs.csvd(matrices, rank=2))
    assert_allclose(
        np.load(tmp_path / "C.npy")[-10:], basis.transform(matrices[10:]), atol=1e-13
    )


@linux_only
def test_a_memory_map_s_pages_are_let_go(rng, tmp_path):
    import psutil

    sparse_set(tmp_path / "set.npy", 200_000, graded_set(rng, 20, 16, 16))  # 410 MB
    A = np.load(tmp_path / "set.npy", mmap_mode="r")
    cs.csvd(A)
    (mapping,) = [
        entry
        for entry in psutil.Process().memory_maps()
        if entry.path.endswith(f"{tmp_path.name}/set.npy")
    ]
    assert mapping.rss < 40e6


def test_changes_to_a_copy_on_write_map_survive(rng, tmp_path):
    np.save(tmp_path / "set.npy", np.zeros((30_000, 8, 8)))
    A = np.load(tmp_path / "set.npy", mmap_mode="c")
    A[:] = expected = rng.normal(size=A.shape)
    cs.csvd(A)
    assert np.array_equal(A, expected)


@linux_only
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_partial_file(rng, tmp_path, stop):
    matrices = graded_set(rng, 20, 16, 16)
    sparse_set(tmp_path / "set.npy", 10_000_000, matrices)
    cs.save(cs.csvd(matrices, rank=1), tmp_path / "m.npz")
    (tmp_path / "C.npy").write_text("earlier")
    before = set(tmp_path.iterdir())
    options = {
        "cwd": tmp_path,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    process = command("apply", "m.npz", "set.npy", "-o", "C.npy", **options)
    while not any(
        Path(path).stat().st_size for path in set(tmp_path.iterdir()) - before
    ):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    process.send_signal(stop)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert set(tmp_path.iterdir()) == before
    assert (tmp_path / "C.npy").read_text() == "earlier"


def test_progress_shows_only_on_a_terminal(rng, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    for stream, wanted, shown in (
        (Terminal(), True, True),
        (Terminal(), False, False),
        (io.StringIO(), True, False),
    ):
        monkeypatch.setattr(sys, "stderr", stream)
        with cs.settings(progress=wanted):
            cs.csvd(iter(graded_set(rng, 4, 3, 3)))
        assert ("Reading A" in stream.getvalue()) == shown
