"""A CSR matrix times a block of vectors.

Each row of the block is a cache line or half of one.
"""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.simd import fma, numbers, shift, splat, vectors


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
    second = min(1, pitch - 1)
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
                high = fma(value, at[second], high)
            if not back:
                target[row * pitch] = low
                target[row * pitch + second] = high
                continue
            for k in range(first, stop):
                value = splat(values, values[k])
                at = shift(target, columns[k] * pitch)
                # Both are loaded before either is stored: they may be one vector.
                at[0], at[second] = fma(value, low, at[0]), fma(value, high, at[second])
