"""BLAS's limit is the user's own again after overlapping settings, and around the
chunks of a stream.
"""

import itertools
import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (loads its own BLAS)
from numpy.testing import assert_allclose
from threadpoolctl import ThreadpoolController

import commonsvd as cs
from commonsvd.engine.blas import single_blas

BLAS = ThreadpoolController().select(user_api="blas")
USERS_LIMIT = 3


def limit():
    (count,) = {library.num_threads for library in BLAS.lib_controllers}
    return count


@pytest.fixture(autouse=True)
def users_limit():
    if {library.threading_layer for library in BLAS.lib_controllers} != {"pthreads"}:
        pytest.skip("this BLAS has no limit for the whole process")
    before = limit()
    set_limit(USERS_LIMIT)
    yield
    set_limit(before)


def set_limit(count):
    with (
        BLAS.select().limit()
    ):  # when it ends, threadpoolctl lets other threads set limits again
        for library in BLAS.lib_controllers:
            library.set_num_threads(count)


@pytest.mark.parametrize(
    "counts", [(1, 1, 1), (1, 2, 4), (4, 2, None), (None, 2, None)]
)
@pytest.mark.parametrize("leaving", list(itertools.permutations(range(3))))
def test_blocks_of_three_threads_end_in_any_order(counts, leaving):
    """None stands for a call that is at work."""
    blocks = [
        single_blas() if count is None else cs.settings(threads=count)
        for count in counts
    ]
    with ExitStack() as stack:
        threads = [stack.enter_context(ThreadPoolExecutor(1)) for _ in blocks]
        inside, seen, expected = {}, [], []
        for index in (0, 1, 2, *leaving):
            if inside.pop(index, None):
                threads[index].submit(blocks[index].__exit__, None, None, None).result()
            else:
                threads[index].submit(blocks[index].__enter__).result()
                inside[index] = counts[index] or 1
            seen.append(limit())
            expected.append(min(inside.values(), default=USERS_LIMIT))
    assert seen == expected


def test_the_innermost_setting_of_a_thread_counts():
    with cs.settings(threads=1):
        with cs.settings(threads=2):
            assert limit() == 2
        assert limit() == 1
    assert limit() == USERS_LIMIT


@pytest.mark.parametrize("count", [None, 1, 2])
def test_a_users_limit_that_ends_during_another_threads_block_is_not_brought_back(
    count,
):
    call = single_blas() if count is None else cs.settings(threads=count)
    with ThreadPoolExecutor(1) as other:
        with BLAS.limit(limits=1):
            other.submit(call.__enter__).result()
        other.submit(call.__exit__, None, None, None).result()
    assert limit() == USERS_LIMIT


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_free_of_other_threads_limits():
    def report():
        os._exit(limit())

    with ThreadPoolExecutor(1) as other:
        stack = ExitStack()
        for block in (cs.settings(threads=2), single_blas()):
            other.submit(stack.enter_context, block).result()
        child = multiprocessing.get_context("fork").Process(target=report)
        child.start()
        child.join()
        other.submit(stack.close).result()
    assert child.exitcode == USERS_LIMIT


@pytest.mark.parametrize("count", [1, 2, 3, 20])
@pytest.mark.parametrize("ending", ["read", "dropped", "closed", "read elsewhere"])
def test_a_stream_holds_nothing_between_its_chunks(rng, count, ending):
    A, seen = rng.normal(size=(count, 5, 4, 3)), []
    basis = cs.csvd(A[0], rank=2)

    def chunks():
        for chunk in A:
            seen.append(limit())
            yield chunk

    def read(stream):
        for part in stream:
            seen.append(limit())
            parts.append(part)

    stream, parts = basis.stream(chunks()), []
    read(itertools.islice(stream, 1))
    assert limit() == USERS_LIMIT
    if ending == "read":
        read(stream)
    elif ending == "read elsewhere":
        with ThreadPoolExecutor(1) as other:
            other.submit(read, stream).result()
    elif ending == "closed":
        stream.close()
    del stream
    assert {*seen, limit()} == {USERS_LIMIT}
    assert len(parts) == (count if ending.startswith("read") else 1)
    assert_allclose(parts, basis.U.T @ A[: len(parts)] @ basis.V, atol=1e-12)


def test_a_stream_yields_the_chunks_before_a_bad_one(rng):
    A = rng.normal(size=(4, 5, 4, 3))
    basis = cs.csvd(A[0])
    A[2, 1, 0, 0] = np.nan
    stream = basis.stream(iter(A))
    assert len(list(itertools.islice(stream, 2))) == 2
    with pytest.raises(cs.InputError, match=r"A\[11, 0, 0\] is NaN"):
        next(stream)
    assert limit() == USERS_LIMIT
