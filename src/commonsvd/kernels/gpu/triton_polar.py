"""Newton–Schulz iteration in Triton: each matrix stays on the chip for all steps."""

import triton
import triton.language as tl

from commonsvd.kernels.arrays import Array
from commonsvd.kernels.gpu.fused import launch, tile

_SMALLEST_DOT = 16  # the least side that `tl.dot` takes
_WARP_VALUES = 1024  # of a tile for each warp: 32 for each thread


@triton.jit
def _polar(
    A: tl.tensor,
    scales: tl.tensor,
    steps: tl.tensor,
    out: tl.tensor,
    N: tl.constexpr,
    M: tl.constexpr,
    HIGH: tl.constexpr,
    WIDE: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    """One program takes one N×M matrix, padded to a tile of HIGH×WIDE."""
    k = tl.program_id(0)
    i = tl.arange(0, HIGH)[:, None]
    j = tl.arange(0, WIDE)[None, :]
    place = k * (N * M) + i * M + j
    inside = (i < N) & (j < M)
    X = tl.load(A + place, inside, 0.0) * tl.load(scales + k)
    for step in range(STEPS):
        if HIGH <= WIDE:
            gram = tl.dot(X, tl.trans(X), input_precision="tf32x3")
            cube = tl.dot(gram, X, input_precision="tf32x3")
        else:
            gram = tl.dot(tl.trans(X), X, input_precision="tf32x3")
            cube = tl.dot(X, gram, input_precision="tf32x3")
        X = tl.load(steps + 2 * step) * X + tl.load(steps + 2 * step + 1) * cube
    tl.store(out + place, X, inside)


def polar_factors(A: Array, scales: Array, steps: Array) -> Array:
    """Apply each step (a, b), X ← a·X + b·X Xᵀ X, to the scaled matrices."""
    count, n, m = A.shape
    high = tile(n, _SMALLEST_DOT)
    wide = tile(m, _SMALLEST_DOT)
    out = A.new_empty(A.shape)
    warps = max(1, high * wide // _WARP_VALUES)
    tensors = (A.contiguous(), scales, steps, out)
    sizes = (n, m, high, wide, len(steps))
    launch(_polar, count, *tensors, *sizes, num_warps=warps, num_stages=1)
    return out
