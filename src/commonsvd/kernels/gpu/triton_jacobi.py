"""One-sided Jacobi in Triton, with each matrix held in registers.

A matrix is a tuple of rows along its longer side, and a row is a tuple of tensors with
one number for each thread of a warp. Up to 8×8 a thread holds a whole matrix; larger
ones are shared by LANES neighbouring threads. Rows are rotated until they are
orthogonal; their lengths are then the singular values. The other side's vectors are one
product away.

Triton's compile time grows steeply with the number of loads and stores. So they stand
in loops that are not unrolled, in which the rows queue up: each turn takes the first
and puts it last.
"""

# ruff: noqa: RUF005  (Triton has no unpacking in lists)

from dataclasses import dataclass

import numpy as np
import triton
import triton.language as tl

from commonsvd.kernels.arrays import Array
from commonsvd.kernels.gpu.fused import launch, tile
from commonsvd.kernels.gpu.triton_products import column_sum

_WARP = tl.constexpr(32)  # threads
_EPS = tl.constexpr(2.0**-23)  # of float32
# Matrices are scaled to this norm, lest fourth powers of rounding errors underflow.
_NORM = tl.constexpr(2.0**16)
# The squared length of a row that is only rounding: (norm·eps/8)².
_NULL = tl.constexpr((2.0**16 * 2.0**-23 / 8) ** 2)
_MAX_SWEEPS = 40  # a safeguard: convergence is quadratic


@triton.jit
def _dot(x: tl.tuple, y: tl.tuple, LANES: tl.constexpr) -> tl.tensor:
    """The inner product of two rows, in each thread that shares them."""
    total = x[0] * y[0]
    for e in tl.static_range(1, len(x)):
        total += x[e] * y[e]
    if LANES > 1:
        shared = tl.sum(tl.reshape(total, (_WARP // LANES, LANES)), 1, keep_dims=True)
        total = tl.reshape(tl.broadcast_to(shared, (_WARP // LANES, LANES)), (_WARP,))
    return total


@triton.jit
def _rotate(
    x: tl.tuple, y: tl.tuple, a: tl.tensor, b: tl.tensor, LANES: tl.constexpr
) -> tl.tuple:
    """Make two rows, of squared lengths a and b, orthogonal.

    Returns the rows, the new a and b, the rows' old cosine, and the sine turned by.
    """
    dot = _dot(x, y, LANES)
    gap = b - a
    # The floors 1e-30 and 1e-36 keep zero from `rsqrt`, and are normal in float32.
    above_noise = tl.minimum(a, b) > _NULL
    cosine = tl.abs(dot) * tl.rsqrt(tl.maximum(a * b, 1e-30))
    cosine = tl.where(above_noise, cosine, 0.0)
    inverse_radius = tl.rsqrt(tl.maximum(gap * gap + 4 * dot * dot, 1e-36))
    squared = 0.5 + 0.5 * tl.abs(gap) * inverse_radius  # cos² of the turn
    secant = tl.rsqrt(squared)
    is_needed = cosine > _EPS
    sine = tl.where(gap < 0, -dot, dot) * inverse_radius * secant
    sine = tl.where(is_needed, sine, 0.0)
    root = tl.rsqrt(1 + squared * secant)
    half = sine * root * root  # the tangent of half the angle
    # Three shears: the card's approximate roots then cannot stretch a row over hundreds
    # of small rotations.
    new_x: tl.tuple = []
    new_y: tl.tuple = []
    for e in tl.static_range(len(x)):
        sheared = x[e] - half * y[e]
        turned = y[e] + sine * sheared
        new_x = new_x + [sheared - half * turned]
        new_y = new_y + [turned]
    moved = sine * secant * dot
    return new_x, new_y, a - moved, b + moved, cosine, tl.abs(sine)


@triton.jit
def _sweep(rows: tl.tuple, LANES: tl.constexpr) -> tl.tuple:
    """Rotate every pair once.

    Returns the rows in their old order, and a bound on the cosines that are left.
    """
    SIZE: tl.constexpr = len(rows)
    norms = [_dot(row, row, LANES) for row in rows]
    worst_cosine = tl.zeros((_WARP,), tl.float32)
    worst_sine = tl.zeros((_WARP,), tl.float32)
    for _ in range(SIZE - 1):
        # A tournament: row i meets row SIZE − 1 − i, then all but the first move on by
        # one seat.
        pairs: tl.tuple = []
        for i in tl.static_range(SIZE // 2):
            x, y, a, b, cosine, sine = _rotate(
                rows[i], rows[SIZE - 1 - i], norms[i], norms[SIZE - 1 - i], LANES
            )
            pairs = pairs[:i] + [(x, a), (y, b)] + pairs[i:]
            worst_cosine = tl.maximum(worst_cosine, cosine)
            worst_sine = tl.maximum(worst_sine, sine)
        pairs = pairs[:1] + pairs[2:] + pairs[1:2]
        rows = [pair[0] for pair in pairs]
        norms = [pair[1] for pair in pairs]
    return rows, worst_cosine * tl.maximum(worst_cosine, worst_sine)


@triton.jit
def _load_row(
    start: tl.tensor,
    inside: tl.tensor,
    scale: tl.tensor,
    LENGTH: tl.constexpr,
    STEP: tl.constexpr,
    LANES: tl.constexpr,
) -> tl.tuple:
    """One row times `scale`, with zeros beyond its end and where not `inside`."""
    lane = tl.arange(0, _WARP) % LANES
    row: tl.tuple = []
    if LANES == 1 and STEP == 1 and LENGTH % 4 == 0:
        # Threads read far apart, so let each read 16 bytes at once.
        for e in tl.static_range(0, LENGTH, 4):
            entries = start[:, None] + e + tl.arange(0, 4)[None, :]
            four = tl.load(entries, inside[:, None], 0.0)
            even, odd = tl.split(tl.reshape(four, (_WARP, 2, 2)))
            first, third = tl.split(even)
            second, fourth = tl.split(odd)
            row = row + [first * scale, second * scale, third * scale, fourth * scale]
    else:
        for e in tl.static_range(0, LENGTH, LANES):
            one = tl.load(start + (e + lane) * STEP, inside & (e + lane < LENGTH), 0.0)
            row = row + [one * scale]
    return row


@triton.jit
def _store_row(
    start: tl.tensor,
    row: tl.tuple,
    inside: tl.tensor,
    step: tl.tensor,
    LENGTH: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    for e in tl.static_range(len(row)):
        entry = e * LANES + tl.arange(0, _WARP) % LANES
        tl.store(start + entry * step, row[e], inside & (entry < LENGTH))


@triton.jit
def _products(rows: tl.tuple, other: tl.tuple, LANES: tl.constexpr) -> tl.tuple:
    """Each row's inner product with another, shared out as a row's entries are."""
    lane = tl.arange(0, _WARP) % LANES
    result: tl.tuple = []
    for i in tl.static_range(len(rows)):
        dot = _dot(rows[i], other, LANES)
        if i % LANES == 0:
            result = result + [dot]
        else:
            merged = tl.where(lane == i % LANES, dot, result[i // LANES])
            result = result[: i // LANES] + [merged]
    return result


@triton.jit(do_not_specialize=["count"])
def _factorise(
    A: tl.tensor,
    squared_norms: tl.tensor,
    short: tl.tensor,
    values: tl.tensor,
    long: tl.tensor,
    unfinished: tl.tensor,
    count: tl.tensor,
    RANK: tl.constexpr,
    LENGTH: tl.constexpr,
    PITCH: tl.constexpr,
    STEP: tl.constexpr,
    LANES: tl.constexpr,
    SWEEPS: tl.constexpr,
) -> None:
    """Entry e of row i of matrix k is A[k·RANK·LENGTH + i·PITCH + e·STEP].

    The results have k as their last axis.
    """
    thread = tl.arange(0, _WARP)
    k = tl.program_id(0) * (_WARP // LANES) + thread // LANES
    lane = thread % LANES
    inside = k < count
    start = A + k * (RANK * LENGTH)
    norm = tl.load(squared_norms + k, inside, 1.0)
    scale = _NORM * tl.rsqrt(tl.where(norm > 0, norm, 1.0))
    rows = [[tl.zeros((_WARP,), tl.float32)] * ((LENGTH + LANES - 1) // LANES)] * (
        RANK + RANK % 2
    )
    # Load the rows. An odd count gets a row of zeros, so that all are paired.
    for i in range(RANK + RANK % 2):
        source = start + i * PITCH
        loaded = _load_row(source, inside & (i < RANK), scale, LENGTH, STEP, LANES)
        rows = rows[1:] + [loaded]
    # Sweep until the cosines are within the rotations' own rounding.
    sweeps = 0
    left_over = 1.0
    while (left_over > 8 * _EPS) & (sweeps < SWEEPS):
        rows, bound = _sweep(rows, LANES)
        sweeps = sweeps + 1
        left_over = tl.max(bound, 0)
    tl.store(unfinished, 1.0, left_over > 8 * _EPS)
    # Store the lengths and the unit rows, and keep each row over its squared length.
    rows = rows[:RANK]
    for i in range(RANK):
        squared = _dot(rows[0], rows[0], LANES)
        inverse = tl.where(squared > _NULL, tl.rsqrt(tl.maximum(squared, _NULL)), 0.0)
        target = values + i * count + k
        tl.store(target, squared * inverse / scale, inside & (lane == 0))
        target = long + i * count + k
        unit = [x * inverse for x in rows[0]]
        _store_row(target, unit, inside, RANK * count, LENGTH, LANES)
        rows = rows[1:] + [[x * inverse * inverse for x in rows[0]]]
    # Products of those with the original rows are the other side's vectors.
    for j in range(RANK):
        row = _load_row(start + j * PITCH, inside, scale, LENGTH, STEP, LANES)
        target = short + j * RANK * count + k
        _store_row(target, _products(rows, row, LANES), inside, count, RANK, LANES)


@dataclass
class ColumnFactors:
    left: Array  # (n, rank, K)
    values: Array
    right: Array

    def sums(self, roots: Array) -> tuple[np.ndarray, np.ndarray]:
        flat = roots.contiguous().view(-1)
        left = column_sum(self.left.flatten(1), flat)
        right = column_sum(self.right.flatten(1), flat)
        return left, right


def _entries_per_thread(rank: int) -> int:
    """Of each row, so that a thread holds at most 128 numbers."""
    if rank <= 8:
        return 8
    return 4 if rank <= 32 else 2


def factorise(A: Array, squared_norms: Array) -> ColumnFactors | None:
    """Factors whose values are in no order, or None if some matrix did not converge."""
    count, n, m = A.shape
    rank = min(n, m)
    length = max(n, m)
    lanes = tile(triton.cdiv(length, _entries_per_thread(rank)))
    short = A.new_empty(rank, rank, count)
    values = A.new_empty(rank, count)
    long = A.new_empty(length, rank, count)
    unfinished = A.new_zeros(1)
    inputs = (A.contiguous(), squared_norms.contiguous())
    outputs = (short, values, long, unfinished)
    pitch, step = (m, 1) if n <= m else (1, m)
    sizes = (count, rank, length, pitch, step, lanes, _MAX_SWEEPS)
    programs = triton.cdiv(count * lanes, _WARP.value)
    launch(_factorise, programs, *inputs, *outputs, *sizes, num_warps=1, num_stages=1)
    if unfinished.item():
        return None
    if n <= m:
        return ColumnFactors(short, values, long)
    return ColumnFactors(long, values, short)
