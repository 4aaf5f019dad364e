"""Long products split across the engine's threads.

An iteration whose operator runs on those threads must not wake BLAS's own between steps: they would go on spinning.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import numpy as np

from commonsvd.engine.threads import parallel_map, thread_count
from commonsvd.kernels.arrays import Array

T = TypeVar("T")

_THREAD_VALUES = 1 << 17  # handing less than this to a thread costs more than it saves


def over_runs(function: Callable[[slice], T], length: int, values: int) -> list[T]:
    """`function` of one run of `range(length)` for each thread that a job over so many values can keep busy."""
    count = min(thread_count(), values // _THREAD_VALUES, length) if values >= 2 * _THREAD_VALUES else 1
    return parallel_map(function, [slice(*ends) for ends in pairwise(length * k // count for k in range(count + 1))])


def pooled_inner(rows: np.ndarray, others: np.ndarray) -> Array:
    """rows·othersᴴ."""
    conjugates = rows.conj()
    return sum(over_runs(lambda run: conjugates[:, run] @ others[:, run].T, rows.shape[1], others.size)).conj()


def pooled_product(coefficients: np.ndarray, rows: np.ndarray) -> Array:
    """coefficients·rows."""
    out = np.empty((len(coefficients), rows.shape[1]), rows.dtype)
    over_runs(lambda run: np.matmul(coefficients, rows[:, run], out=out[:, run]), rows.shape[1], rows.size)
    return out
