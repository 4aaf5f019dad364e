"""What passes between Python and a kernel's machine code."""

import pickle
from typing import NamedTuple

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose

from commonsvd.kernels.cpu.jit import kernel


class Line(NamedTuple):
    slope: float
    offsets: np.ndarray


@kernel
def weighted(table, line, flag, nothing):
    total = 0.0
    for i in range(table.shape[0]):
        for j in range(table.shape[1]):
            total += (i + 1) * table[i, j] * line.slope + line.offsets[j]
    return not flag, total, np.float32(table.shape[0]), table.size


@kernel
def sum_of_work(count, out):
    if count < 0:
        raise ValueError("a negative count")
    work = np.ones(count)
    out[:] = work[:2]
    return work.sum()


@kernel
def returns_an_array(count):
    return np.ones(count)


def test_arrays_of_any_layout_tuples_and_numbers(rng):
    whole = rng.normal(size=(6, 8))
    for table in (whole, whole.T, whole[::-2, 1::3], whole.astype(np.float32)):
        line = Line(np.float32(0.5), np.arange(table.shape[1]))
        rows = np.arange(1, len(table) + 1)[:, None]
        flag, total, length, size = weighted(table, line, False, None)
        assert (flag, length, size) == (True, len(table), table.size)
        assert_allclose(total, (rows * table * 0.5 + line.offsets).sum())


def test_work_arrays_are_freed():
    out = np.zeros(2)
    assert sum_of_work(5, out) == 5 and out.tolist() == [1, 1]
    before = psutil.Process().memory_info().rss
    for _ in range(300):
        sum_of_work(100_000, out)
    assert psutil.Process().memory_info().rss - before < 50e6


def test_errors_reach_the_caller():
    with pytest.raises(ValueError, match="a negative count"):
        sum_of_work(-1, np.zeros(2))
    with pytest.raises(ValueError):
        sum_of_work(5, np.zeros(3))
    with pytest.raises(MemoryError):
        sum_of_work(2**57, np.zeros(2))
    with pytest.raises(TypeError, match="returns only real numbers"):
        returns_an_array(3)


def test_a_kernel_is_pickled_by_name():
    from commonsvd.kernels.cpu.elementary import decay

    assert pickle.loads(pickle.dumps(decay)) is decay
