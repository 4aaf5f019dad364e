"""A CSR matrix times a block of vectors.

Each row of the block is a cache line or half of one.
"""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import Pointer
from commonsvd.kernels.cpu.vector.simd import (
    element,
    fma,
    numbers,
    shift,
    splat,
    vectors,
)


@kernel(forceinline=True)
def _single_rows(
    starts: np.ndarray,
    columns: Pointer,
    values: Pointer,
    block: Pointer,
    out: Pointer,
    back: bool,
) -> None:
    """For one vector in a row of the block. Two sums in turn hide the latency."""
    for row in range(len(starts) - 1):
        first = starts[row]
        stop = starts[row + 1]
        even = odd = splat(values, 0)
        for k in range(first, stop - 1, 2):
            even = fma(element(values, k), block[columns[k]], even)
            odd = fma(element(values, k + 1), block[columns[k + 1]], odd)
        if (stop - first) & 1:
            even = fma(element(values, stop - 1), block[columns[stop - 1]], even)
        image = even + odd
        if not back:
            out[row] = image
            continue
        for k in range(first, stop):
            out[columns[k]] = fma(element(values, k), image, out[columns[k]])


@kernel
def row_products(
    starts: np.ndarray,
    indices: np.ndarray,
    entries: np.ndarray,
    block: np.ndarray,
    out: np.ndarray,
    back: bool,
) -> None:
    """out = A·block, for the rows that `starts` bounds.

    With `back` it is out += Aᵀ·A·block, while each row is at hand. `block` and `out`
    come from `lanes.allocate`, with one vector in a row or an even number of them.
    """
    pitch = block.shape[1]
    columns = numbers(indices)
    values = numbers(entries)
    if pitch == 1:
        _single_rows(starts, columns, values, vectors(block), vectors(out), back)
        return
    for row in range(len(starts) - 1):
        first = starts[row]
        stop = starts[row + 1]
        for lane in range(0, pitch, 2):
            source = shift(vectors(block), lane)
            target = shift(vectors(out), lane)
            low = high = splat(values, 0)
            for k in range(first, stop):
                value = splat(values, values[k])
                at = shift(source, columns[k] * pitch)
                low = fma(value, at[0], low)
                high = fma(value, at[1], high)
            if not back:
                target[row * pitch] = low
                target[row * pitch + 1] = high
                continue
            for k in range(first, stop):
                value = splat(values, values[k])
                at = shift(target, columns[k] * pitch)
                at[0], at[1] = fma(value, low, at[0]), fma(value, high, at[1])
