"""Triton kernels for sums of products, in one read of the data.

Tensor cores take numbers of 11 bits, so each is split in two to keep float32's accuracy. Each program adds up a short
run and stores its own partial sum, so that the total is taken in float64 and in a fixed order.
"""

import math

import numpy as np
import torch
import triton
import triton.language as tl

from commonsvd.kernels.arrays import Array, like, to_numpy
from commonsvd.kernels.gpu.fused import launch, tile

_TILES = 64  # for each program
_SMALLEST_DOT = 16


@triton.jit
def _square(X: tl.tensor) -> tl.tensor:
    """A matrix whose symmetric part is X Xᵀ. With X = H + L that is H Hᵀ + 2·H Lᵀ, as L Lᵀ is below rounding."""
    high = ((X.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(
        tl.float32, bitcast=True
    )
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
    """A tile X holds DOWN×ACROSS matrices in padded cells. The diagonal blocks of X Xᵀ and Xᵀ X are the sums."""
    HIGH: tl.constexpr = DOWN * CELL_N
    WIDE: tl.constexpr = ACROSS * CELL_M
    i, j = tl.arange(0, HIGH), tl.arange(0, WIDE)
    row, column = (i % CELL_N)[:, None], (j % CELL_M)[None, :]
    cell = (i // CELL_N)[:, None] * ACROSS + (j // CELL_M)[None, :]
    cells = tl.arange(0, DOWN)[:, None] * ACROSS + tl.arange(0, ACROSS)[None, :]
    left, right = tl.zeros((HIGH, HIGH), tl.float32), tl.zeros((WIDE, WIDE), tl.float32)
    start = tl.program_id(0) * (TILES * DOWN * ACROSS)
    for first in range(
        start, tl.minimum(start + TILES * DOWN * ACROSS, count), DOWN * ACROSS
    ):
        k = first + cell
        X = tl.load(
            A + k * (N * M) + row * M + column,
            (k < count) & (row < N) & (column < M),
            0.0,
        )
        squares = tl.sum(
            tl.sum(tl.reshape(X * X, (DOWN, CELL_N, ACROSS, CELL_M)), 3), 1
        )
        tl.store(norms + first + cells, squares, first + cells < count)
        if roots is not None:
            X *= tl.load(roots + k, k < count, 0.0)
        left += _square(X)
        right += _square(tl.trans(X))
    sums += tl.program_id(0) * (HIGH * HIGH + WIDE * WIDE)
    tl.store(sums + i[:, None] * HIGH + i[None, :], left)
    tl.store(sums + HIGH * HIGH + j[:, None] * WIDE + j[None, :], right)


def product_sums(A: Array, roots: Array | None) -> tuple[np.ndarray, np.ndarray, Array]:
    """Σ r²·A Aᵀ, Σ r²·Aᵀ A and each ‖A‖². Overflow and NaN are left for the caller to find in the norms."""
    count, n, m = A.shape
    high, wide = tile(n, _SMALLEST_DOT), tile(m, _SMALLEST_DOT)
    down, across = high // tile(n), wide // tile(m)
    programs = triton.cdiv(count, _TILES * down * across)
    sums, norms = A.new_empty(programs, high * high + wide * wide), A.new_empty(count)
    arguments = (
        A.contiguous(),
        None if roots is None else like(roots, A).contiguous(),
        sums,
        norms,
        count,
    )
    shape = n, m, tile(n), tile(m), down, across
    warps = (
        1 if roots is None or min(high, wide) < 32 else 2
    )  # the fewest that do not spill: more repeat each other
    launch(_product_sums, programs, *arguments, *shape, _TILES, num_warps=warps)
    left, right = np.split(to_numpy(sums.sum(0, dtype=torch.float64)), [high * high])
    with np.errstate(invalid="ignore"):
        return (
            _diagonal_blocks(left, down, n),
            _diagonal_blocks(right, across, m),
            norms,
        )


def _diagonal_blocks(flat: np.ndarray, blocks: int, side: int) -> np.ndarray:
    """The symmetric part of the sum of a square's diagonal blocks, without their padding."""
    cell = math.isqrt(flat.size) // blocks
    total = np.einsum("aiaj->ij", flat.reshape(blocks, cell, blocks, cell))[
        :side, :side
    ]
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
    i = tl.arange(0, HIGH)
    total = tl.zeros((HIGH, HIGH), tl.float32)
    start = tl.program_id(0) * (TILES * WIDE)
    for first in range(start, tl.minimum(start + TILES * WIDE, count), WIDE):
        k = first + tl.arange(0, WIDE)
        X = tl.load(
            columns + i[:, None] * count + k[None, :],
            (i < N)[:, None] & (k < count)[None, :],
            0.0,
        )
        X *= tl.load(roots + k, k < count, 0.0)[None, :]
        total += _square(X)
    tl.store(
        sums + tl.program_id(0) * (HIGH * HIGH) + i[:, None] * HIGH + i[None, :], total
    )


def column_sum(columns: Array, roots: Array) -> np.ndarray:
    """Σ r²·x xᵀ over the columns x of a contiguous table."""
    side, count = columns.shape
    high, wide = tile(side, _SMALLEST_DOT), 32
    sums = columns.new_empty(triton.cdiv(count, _TILES * wide), high, high)
    launch(
        _column_sum,
        len(sums),
        columns,
        roots,
        sums,
        count,
        side,
        high,
        wide,
        _TILES,
        num_warps=1 if high <= 32 else 4,
    )
    return _diagonal_blocks(to_numpy(sums.sum(0, dtype=torch.float64)), 1, side)
