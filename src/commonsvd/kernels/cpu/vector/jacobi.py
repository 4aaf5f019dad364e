"""The SVDs of many small matrices at once, by one-sided Jacobi rotations in every lane.

The vectors along a matrix's longer side are rotated until they are orthogonal; their lengths are the singular values.
The other side's vectors are then one product away, which costs less than rotating them too.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lane_products import outer_sum
from commonsvd.kernels.cpu.vector.lanes import (
    OVERWRITE,
    Pointer,
    allocate,
    lane_count,
    multiply,
    pack,
    read_only,
    rotate,
    spread,
)
from commonsvd.kernels.cpu.vector.simd import (
    fma,
    if_greater,
    maximum,
    minimum,
    numbers,
    opaque,
    shift,
    splat,
    sqrt,
    total,
    vectors,
    width,
)

_MAX_SWEEPS = 60
_BAND = 4  # rows of the cyclic order that advance together; more would leave the first-level cache
_NORM = (
    2.0**16
)  # matrices are scaled to this norm, so that fourth powers of rounding errors do not underflow
_TINY = 1e-15  # far below the length of rounding noise


@lru_cache(maxsize=64)
def _schedule(rank: int, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The row-cyclic order, in stages of disjoint pairs whose square roots and divisions can overlap."""
    pairs, ends = [], [0]
    for top in range(0, rank - 1, _BAND):
        for diagonal in range(2 * top + 1, top + _BAND + rank - 1):
            stage = [
                (i, diagonal - i)
                for i in range(top, top + _BAND)
                if i < diagonal - i < rank
            ]
            pairs += [
                (g * rank + i, g * rank + j) for g in range(groups) for i, j in stage
            ]
            ends.append(len(pairs))
    return np.array(pairs, np.intp).reshape(-1, 2), np.unique(ends)


@kernel(forceinline=True)
def _dot(x: Pointer, y: Pointer, length: int) -> Any:
    even = odd = splat(x, 0)
    for half in range(length >> 1):
        e = opaque(2 * half)
        even, odd = fma(x[e], y[e], even), fma(x[e + 1], y[e + 1], odd)
    if length & 1:
        even = fma(x[length - 1], y[length - 1], even)
    return even + odd


@kernel
def _sweep(
    rows: Pointer,
    length: int,
    norms: Pointer,
    turns: Pointer,
    pairs: Pointer,
    ends: Pointer,
    stages: int,
    eps: float,
) -> bool:
    """Rotate each pair once, leaving the longer vector first. Returns whether the next sweep would change nothing."""
    pitch = length | 1
    zero, one, tiny = (
        splat(rows, 0),
        splat(rows, 1),
        splat(rows, eps * (eps * _NORM) ** 2),
    )
    tolerance, noise = (
        splat(rows, 4 * length * eps * eps),
        splat(rows, (eps * _NORM / 4) ** 2),
    )
    worst_cosine = worst_sine = zero  # both squared
    for stage in range(stages):
        pair, count = shift(pairs, 2 * ends[stage]), ends[stage + 1] - ends[stage]
        # Short loops over the stage, not one long one, so that the processor overlaps the pairs' slow steps.
        for k in range(count):
            turns[2 * k] = _dot(
                shift(rows, pair[2 * k] * pitch),
                shift(rows, pair[2 * k + 1] * pitch),
                length,
            )
        for k in range(count):
            a, b, dot = norms[pair[2 * k]], norms[pair[2 * k + 1]], turns[2 * k]
            cosine = if_greater(minimum(a, b), noise, dot * dot / (a * b), zero)
            dot, gap = (
                if_greater(cosine, tolerance, dot + dot, zero),
                maximum(abs(a - b), tiny),
            )
            turns[2 * k], turns[2 * k + 1] = dot, sqrt(fma(gap, gap, dot * dot))
            worst_cosine = maximum(worst_cosine, cosine)
        for k in range(count):
            a, b, dot, radius = (
                norms[pair[2 * k]],
                norms[pair[2 * k + 1]],
                turns[2 * k],
                turns[2 * k + 1],
            )
            reach = radius + maximum(abs(a - b), tiny)
            scale = one / sqrt((radius + radius) * reach)
            large, small = reach * scale, dot * scale
            turns[2 * k], turns[2 * k + 1] = (
                if_greater(b, a, small, large),
                if_greater(b, a, large, small),
            )
            moved = small * small * radius
            norms[pair[2 * k]], norms[pair[2 * k + 1]] = (
                maximum(a, b) + moved,
                minimum(a, b) - moved,
            )
            worst_sine = maximum(worst_sine, small * small)
        for k in range(count):
            x, y = (
                shift(rows, pair[2 * k] * pitch),
                shift(rows, pair[2 * k + 1] * pitch),
            )
            rotate(x, y, length, turns[2 * k], turns[2 * k + 1])
    left_over = worst_cosine * maximum(worst_cosine, worst_sine)
    return total(if_greater(left_over, tolerance, one, zero)) == 0


@kernel
def _normalise(
    rows: Pointer,
    groups: int,
    count: int,
    length: int,
    lengths: Pointer,
    orthogonalise: bool,
) -> None:
    """Scale each row to length one; a zero row stays zero. Optionally take its group's earlier rows out of it first."""
    pitch = length | 1
    for i in range(count):
        for g in range(groups):
            x = shift(rows, (g * count + i) * pitch)
            lengths[g * count + i] = sqrt(_dot(x, x, length))
        for g in range(groups):
            x = shift(rows, (g * count + i) * pitch)
            scale = splat(x, 1) / maximum(lengths[g * count + i], splat(x, _TINY))
            for e in range(length):
                x[opaque(e)] *= scale
            for j in range(1, count - i if orthogonalise else 0):
                y = shift(x, j * pitch)
                share = -_dot(x, y, length)
                for e in range(length):
                    at = opaque(e)
                    y[at] = fma(share, x[at], y[at])


@kernel
def _factorise(
    A: np.ndarray,
    scales: np.ndarray,
    long: np.ndarray,
    values: np.ndarray,
    short: np.ndarray,
    work: np.ndarray,
    pairs: np.ndarray,
    ends: np.ndarray,
    batch: int,
    orthogonalise: bool,
    eps: float,
) -> None:
    count, n, m = A.shape
    lanes, rank, length = width(A), min(n, m), max(n, m)
    pitch = length | 1
    size = rank * pitch
    copies = vectors(work)
    norms, spare = shift(copies, batch * size), shift(copies, batch * (size + rank))
    for first in range(0, len(long), batch):
        rows = shift(vectors(long), first * size)
        for g in range(batch):
            start = min((first + g) * lanes, count - 1)
            target = (
                shift(copies, g * size),
                pitch if n <= m else 1,
                1 if n <= m else pitch,
            )
            last = min(lanes, count - start) - 1
            pack(
                shift(numbers(A), start * n * m),
                last,
                n,
                m,
                vectors(scales)[first + g],
                target,
            )
        for index in range(batch * size):
            rows[index] = copies[index]
        for _ in range(_MAX_SWEEPS):
            for i in range(batch * rank):
                norms[i] = _dot(shift(rows, i * pitch), shift(rows, i * pitch), length)
            if _sweep(
                rows,
                length,
                norms,
                spare,
                numbers(pairs),
                numbers(ends),
                len(ends) - 1,
                eps,
            ):
                break
        _normalise(rows, batch, rank, length, norms, np.bool_(False))
        for g in range(batch):
            for i in range(rank):
                vectors(values)[i * len(long) + first + g] = (
                    norms[g * rank + i] / vectors(scales)[first + g]
                )
            out = shift(vectors(short), (first + g) * rank * (rank | 1))
            rotated, original = (
                (shift(rows, g * size), pitch, 1),
                (shift(copies, g * size), pitch, 1),
            )
            multiply(rotated, original, out, rank | 1, rank, rank, length, OVERWRITE)
        # The product leaves an error of eps·σ₁/σ, nearly all of it along the vectors of larger σ.
        _normalise(
            shift(vectors(short), first * rank * (rank | 1)),
            batch,
            rank,
            rank,
            norms,
            orthogonalise,
        )


@dataclass
class LaneFactors:
    """`left` and `right` are (groups, rank, padded size, lanes); `values` is (rank, K), descending to rounding."""

    left: np.ndarray
    values: np.ndarray
    right: np.ndarray
    shape: tuple[int, int]

    def sums(self, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return outer_sum(self.left, self.shape[0], roots), outer_sum(
            self.right, self.shape[1], roots
        )


def factorise(
    A: np.ndarray, squared_norms: np.ndarray, power: float = 0.0
) -> LaneFactors:
    """The SVD of each matrix, whose squared norms must be finite and not underflow. Null vectors are arbitrary.

    For a `power` of ½ or more, the terms σ^(2·power) hide the errors in the vectors of small σ, which are then left in.
    """
    count, n, m = A.shape
    rank, pitch, lanes = min(n, m), max(n, m) | 1, lane_count(A.dtype)
    batch = min(
        8, max(1, 640 // (rank * pitch))
    )  # tiny matrices have too few pairs to hide the latencies
    groups = -(-count // (lanes * batch)) * batch
    scales = np.zeros(
        groups * lanes, A.dtype
    )  # an overflow in a spare lane would hide the others' convergence
    scales[:count] = _NORM / np.sqrt(np.where(squared_norms > 0, squared_norms, 1))
    long, short = (
        allocate((groups, rank, pitch), A.dtype),
        allocate((groups, rank, rank | 1), A.dtype),
    )
    values = allocate((rank, groups), A.dtype)
    work = allocate((batch * rank * (pitch + 1) + 2 * _BAND * batch,), A.dtype)
    plan = *_schedule(rank, batch), batch, power < 0.5, float(np.finfo(A.dtype).eps)
    _factorise(read_only(A), spread(scales, A.dtype), long, values, short, work, *plan)
    sigma = values.reshape(rank, -1)[:, :count]
    return (
        LaneFactors(short, sigma, long, (n, m))
        if n <= m
        else LaneFactors(long, sigma, short, (n, m))
    )
