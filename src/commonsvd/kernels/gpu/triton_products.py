"""Triton kernels for sums of products, in one read of the data.

Tensor cores take numbers of 11 bits, so each is split in two to keep float32's
accuracy. Each program adds up a short run and stores its own partial sum, so that the
total is taken in float64 and in a fixed order.
"""

import math

import numpy as np
import torch
import triton
import triton.language as tl

from commonsvd.kernels.arrays import Array, like, to_numpy
from commonsvd.kernels.gpu.fused import launch, tile

_TILES = 64  # for each program, which keeps its float32 sums short
_SMALLEST_DOT = 16  # the least side that `tl.dot` takes
_WARP = 32  # threads; one warp holds a tile of this side in its registers


@triton.jit
def _square(X: tl.tensor) -> tl.tensor:
    """A matrix whose symmetric part is X Xᵀ.

    With X = H + L that is H Hᵀ + 2·H Lᵀ, as L Lᵀ is below rounding.
    """
    # Round to TF32's 10 stored bits: add half of the last place, and clear 13 bits.
    rounded = (X.to(tl.int32, bitcast=True) + 0x1000) & -0x2000
    high = rounded.to(tl.float32, bitcast=True)
    mixed = tl.dot(high, tl.trans(2 * (X - high)), input_precision="tf32")
    return tl.dot(high, tl.trans(high), mixed, input_precision="tf32")


@triton.jit(do_not_specialize=["count"])
def _product_sums(
    A: tl.tensor,
    roots: tl.tensor,
    sums: tl.tensor,
    norms: tl.tensor,
    count: tl.tensor,
    N: tl.constexpr,
    M: tl.constexpr,
    CELL_N: tl.constexpr,
    CELL_M: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    """A tile X holds DOWN×ACROSS matrices in padded cells.

    The diagonal blocks of X Xᵀ and Xᵀ X are the sums.
    """
    HIGH: tl.constexpr = DOWN * CELL_N
    WIDE: tl.constexpr = ACROSS * CELL_M
    i = tl.arange(0, HIGH)
    j = tl.arange(0, WIDE)
    row = (i % CELL_N)[:, None]
    column = (j % CELL_M)[None, :]
    cell = (i // CELL_N)[:, None] * ACROSS + (j // CELL_M)[None, :]
    cells = tl.arange(0, DOWN)[:, None] * ACROSS + tl.arange(0, ACROSS)[None, :]
    left = tl.zeros((HIGH, HIGH), tl.float32)
    right = tl.zeros((WIDE, WIDE), tl.float32)
    start = tl.program_id(0) * (TILES * DOWN * ACROSS)
    stop = tl.minimum(start + TILES * DOWN * ACROSS, count)
    for first in range(start, stop, DOWN * ACROSS):
        k = first + cell
        entries = A + k * (N * M) + row * M + column
        inside = (k < count) & (row < N) & (column < M)
        X = tl.load(entries, inside, 0.0)
        by_cell = tl.reshape(X * X, (DOWN, CELL_N, ACROSS, CELL_M))
        squares = tl.sum(tl.sum(by_cell, 3), 1)
        tl.store(norms + first + cells, squares, first + cells < count)
        if roots is not None:
            X *= tl.load(roots + k, k < count, 0.0)
        left += _square(X)
        right += _square(tl.trans(X))
    sums += tl.program_id(0) * (HIGH * HIGH + WIDE * WIDE)
    tl.store(sums + i[:, None] * HIGH + i[None, :], left)
    tl.store(sums + HIGH * HIGH + j[:, None] * WIDE + j[None, :], right)


def product_sums(A: Array, roots: Array | None) -> tuple[np.ndarray, np.ndarray, Array]:
    """Σ r²·A Aᵀ, Σ r²·Aᵀ A and each ‖A‖².

    Overflow and NaN are left for the caller to find in the norms.
    """
    count, n, m = A.shape
    high = tile(n, _SMALLEST_DOT)
    wide = tile(m, _SMALLEST_DOT)
    down = high // tile(n)
    across = wide // tile(m)
    programs = triton.cdiv(count, _TILES * down * across)
    sums = A.new_empty(programs, high * high + wide * wide)
    norms = A.new_empty(count)
    if roots is not None:
        roots = like(roots, A).contiguous()
    arguments = (A.contiguous(), roots, sums, norms, count)
    shape = (n, m, tile(n), tile(m), down, across)
    # The fewest warps that do not spill their registers: more would repeat each other.
    warps = 1 if roots is None or min(high, wide) < _WARP else 2
    launch(_product_sums, programs, *arguments, *shape, _TILES, num_warps=warps)
    totals = to_numpy(sums.sum(0, dtype=torch.float64))
    left, right = np.split(totals, [high * high])
    with np.errstate(invalid="ignore"):
        left = _diagonal_blocks(left, down, n)
        right = _diagonal_blocks(right, across, m)
    return left, right, norms


def _diagonal_blocks(flat: np.ndarray, blocks: int, side: int) -> np.ndarray:
    """The symmetric part of the sum of a square's diagonal blocks, unpadded."""
    cell = math.isqrt(flat.size) // blocks
    padded = np.einsum("aiaj->ij", flat.reshape(blocks, cell, blocks, cell))
    total = padded[:side, :side]
    return (total + total.T) / 2


@triton.jit(do_not_specialize=["count"])
def _column_sum(
    columns: tl.tensor,
    roots: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    N: tl.constexpr,
    HIGH: tl.constexpr,
    WIDE: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    """Each program sums r²·x xᵀ over TILES tiles of WIDE columns."""
    i = tl.arange(0, HIGH)
    total = tl.zeros((HIGH, HIGH), tl.float32)
    start = tl.program_id(0) * (TILES * WIDE)
    for first in range(start, tl.minimum(start + TILES * WIDE, count), WIDE):
        k = first + tl.arange(0, WIDE)
        entries = columns + i[:, None] * count + k[None, :]
        inside = (i < N)[:, None] & (k < count)[None, :]
        X = tl.load(entries, inside, 0.0)
        X *= tl.load(roots + k, k < count, 0.0)[None, :]
        total += _square(X)
    own = sums + tl.program_id(0) * (HIGH * HIGH)
    tl.store(own + i[:, None] * HIGH + i[None, :], total)


def column_sum(columns: Array, roots: Array) -> np.ndarray:
    """Σ r²·x xᵀ over the columns x of a contiguous table."""
    side, count = columns.shape
    high = tile(side, _SMALLEST_DOT)
    wide = _WARP
    sums = columns.new_empty(triton.cdiv(count, _TILES * wide), high, high)
    arguments = (columns, roots, sums, count, side, high, wide, _TILES)
    warps = 1 if high <= _WARP else 4
    launch(_column_sum, len(sums), *arguments, num_warps=warps)
    return _diagonal_blocks(to_numpy(sums.sum(0, dtype=torch.float64)), 1, side)
