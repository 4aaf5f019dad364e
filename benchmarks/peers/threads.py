"""All cores for NumPy calls that would use one."""

import os
from functools import cache

import numpy as np

CORES = os.cpu_count()
CACHE_BYTES = (
    1 << 19
)  # a piece of this size stays in a core's cache, along with its products


@cache
def _pool():
    """Imported here, so that a script that needs no pool is not timed for it."""
    from concurrent.futures import ThreadPoolExecutor

    from threadpoolctl import ThreadpoolController

    return ThreadPoolExecutor(CORES), ThreadpoolController()


def on_threads(function, pieces):
    """The results in order.

    BLAS is held to one thread meanwhile, or its own would fight the pool's.
    """
    pool, libraries = _pool()
    with libraries.limit(limits=1, user_api="blas"):
        return list(pool.map(function, pieces))


def slices(array, piece_bytes=None):
    """Slices of the first axis: one for each core, or more if they would be larger
    than `piece_bytes`.
    """
    count = CORES if piece_bytes is None else max(CORES, array.nbytes // piece_bytes)
    step = -(-len(array) // count)
    return [slice(start, start + step) for start in range(0, len(array), step)]


def summed(function, array, piece_bytes=CACHE_BYTES):
    """The totals, over pieces of the array, of the arrays that `function` returns."""
    parts = on_threads(lambda piece: function(array[piece]), slices(array, piece_bytes))
    return [sum(terms) for terms in zip(*parts, strict=True)]


def joined(function, array):
    """What `function` gives for the whole array, which is one array or several, from
    one piece on each core.
    """
    parts = on_threads(lambda piece: function(array[piece]), slices(array))
    if isinstance(parts[0], tuple):
        return tuple(np.concatenate(pieces) for pieces in zip(*parts, strict=True))
    return np.concatenate(parts)
