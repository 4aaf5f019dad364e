"""Newton–Schulz iteration in Triton: each matrix stays on the chip for all its steps."""

import triton
import triton.language as tl

from commonsvd.kernels.arrays import Array
from commonsvd.kernels.gpu.fused import launch, tile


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
    k = tl.program_id(0)
    i, j = tl.arange(0, HIGH)[:, None], tl.arange(0, WIDE)[None, :]
    place, inside = k * (N * M) + i * M + j, (i < N) & (j < M)
    X = tl.load(A + place, inside, 0.0) * tl.load(scales + k)
    for step in range(STEPS):
        if HIGH <= WIDE:
            cube = tl.dot(
                tl.dot(X, tl.trans(X), input_precision="tf32x3"),
                X,
                input_precision="tf32x3",
            )
        else:
            cube = tl.dot(
                X,
                tl.dot(tl.trans(X), X, input_precision="tf32x3"),
                input_precision="tf32x3",
            )
        X = tl.load(steps + 2 * step) * X + tl.load(steps + 2 * step + 1) * cube
    tl.store(out + place, X, inside)


def polar_factors(A: Array, scales: Array, steps: Array) -> Array:
    """Apply each step (a, b), X ← a·X + b·X Xᵀ X, to the scaled matrices."""
    count, n, m = A.shape
    high, wide = tile(n, 16), tile(m, 16)
    out, warps = A.new_empty(A.shape), max(1, high * wide // 1024)
    launch(
        _polar,
        count,
        A.contiguous(),
        scales,
        steps,
        out,
        n,
        m,
        high,
        wide,
        len(steps),
        num_warps=warps,
        num_stages=1,
    )
    return out
