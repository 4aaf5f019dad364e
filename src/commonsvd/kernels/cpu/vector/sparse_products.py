"""A CSR matrix times a block of vectors. Each row of the block is a cache line or half of one."""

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
    """out = A·block for the rows that `starts` bounds, or with `back`, out += Aᵀ·A·block while each row is at hand.

    `block` and `out` come from `lanes.allocate`, with one vector in a row or an even number of them.
    """
    pitch, columns, values = block.shape[1], numbers(indices), numbers(entries)
    second = min(1, pitch - 1)
    for row in range(len(starts) - 1):
        first, stop = starts[row], starts[row + 1]
        for lane in range(0, pitch, 2):
            source, target = shift(vectors(block), lane), shift(vectors(out), lane)
            low = high = splat(values, 0)
            for k in range(first, stop):
                value, at = splat(values, values[k]), shift(source, columns[k] * pitch)
                low, high = fma(value, at[0], low), fma(value, at[second], high)
            if not back:
                target[row * pitch], target[row * pitch + second] = low, high
                continue
            for k in range(first, stop):
                value, at = splat(values, values[k]), shift(target, columns[k] * pitch)
                at[0], at[second] = fma(value, low, at[0]), fma(value, high, at[second])
