"""The SVDs of many small matrices at once, by one-sided Jacobi in every lane.

The vectors along a matrix's longer side are rotated until they are orthogonal; their
lengths are the singular values. The other side's vectors are then one product away,
which costs less than rotating them too.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.native.processor import VECTOR_BYTES
from commonsvd.kernels.cpu.vector.lane_products import outer_sum
from commonsvd.kernels.cpu.vector.lanes import (
    OVERWRITE,
    Pointer,
    allocate,
    dot,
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
from commonsvd.kernels.cpu.vector.tridiagonal import nearly_orthogonal, work_size

_MAX_SWEEPS = 60  # a safeguard: convergence is quadratic
_TRIDIAGONAL_RANK = 12  # from here on, QR steps before the sweeps save time
# Rows of the cyclic order that advance together. More would leave the first cache.
_BAND = 4
# Tiny matrices have too few pairs to hide the latencies, so several groups are rotated
# together: at most this many, and as many as fit that cache beside their copies.
_BATCH_GROUPS = 8
_BATCH_VECTORS = (16 << 10) // VECTOR_BYTES
# Matrices are scaled to this norm, lest fourth powers of rounding errors underflow.
_NORM = 2.0**16
_TINY = 1e-15  # far below the length of rounding noise


@lru_cache(maxsize=64)
def _schedule(rank: int, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The row-cyclic order as pairs of rows, and where each stage of them ends.

    The pairs of a stage are disjoint, so their square roots and divisions can overlap.
    """
    pairs: list[tuple[int, int]] = []
    ends = [0]
    for top in range(0, rank - 1, _BAND):
        band = range(top, top + _BAND)
        for diagonal in range(2 * top + 1, top + _BAND + rank - 1):
            stage = [(i, diagonal - i) for i in band if i < diagonal - i < rank]
            for first in range(0, groups * rank, rank):
                pairs += [(first + i, first + j) for i, j in stage]
            ends.append(len(pairs))
    return np.array(pairs, np.intp).reshape(-1, 2), np.array(sorted(set(ends)), np.intp)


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
    """Rotate each pair once, leaving the longer vector first.

    Returns whether the next sweep would change nothing.
    """
    pitch = length | 1
    zero = splat(rows, 0)
    one = splat(rows, 1)
    tiny = splat(rows, eps * (eps * _NORM) ** 2)  # keeps equal lengths from giving 0/0
    tolerance = splat(rows, 4 * length * eps * eps)  # a dot product's rounding, squared
    # Cosines left just under the tolerance would be pushed over it again and again, by
    # turns between rows of equal length.
    worth_turning = splat(rows, length * eps * eps)
    noise = splat(rows, (eps * _NORM / 4) ** 2)  # the squared length of a null row
    worst_cosine = worst_sine = zero  # both squared
    for stage in range(stages):
        pair = shift(pairs, 2 * ends[stage])
        count = ends[stage + 1] - ends[stage]
        # Four short loops, so that the processor overlaps the pairs' slow steps.
        # First, each pair's dot product.
        for k in range(count):
            x = shift(rows, pair[2 * k] * pitch)
            y = shift(rows, pair[2 * k + 1] * pitch)
            turns[2 * k] = dot(x, y, length)
        # Second, 2·dot and its hypotenuse with the gap: tan 2θ = 2·dot/gap.
        for k in range(count):
            a = norms[pair[2 * k]]
            b = norms[pair[2 * k + 1]]
            product = turns[2 * k]
            cosine = if_greater(minimum(a, b), noise, product * product / (a * b), zero)
            product = if_greater(cosine, worth_turning, product + product, zero)
            gap = maximum(abs(a - b), tiny)
            radius = sqrt(fma(gap, gap, product * product))
            turns[2 * k] = product
            turns[2 * k + 1] = radius
            worst_cosine = maximum(worst_cosine, cosine)
        # Third, cos θ and sin θ, swapped if the rows are to change places.
        for k in range(count):
            a = norms[pair[2 * k]]
            b = norms[pair[2 * k + 1]]
            product = turns[2 * k]
            radius = turns[2 * k + 1]
            reach = radius + maximum(abs(a - b), tiny)
            scale = one / sqrt((radius + radius) * reach)
            large = reach * scale
            small = product * scale
            c = if_greater(b, a, small, large)
            s = if_greater(b, a, large, small)
            turns[2 * k] = c
            turns[2 * k + 1] = s
            moved = small * small * radius
            longer = maximum(a, b) + moved
            shorter = minimum(a, b) - moved
            norms[pair[2 * k]] = longer
            norms[pair[2 * k + 1]] = shorter
            # A swap counts as a right angle: it makes the sweep miss other pairs.
            worst_sine = maximum(worst_sine, s * s)
        # Fourth, the rotations.
        for k in range(count):
            x = shift(rows, pair[2 * k] * pitch)
            y = shift(rows, pair[2 * k + 1] * pitch)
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
    """Scale each row to length one; a zero row stays zero.

    Optionally take its group's earlier rows out of it first.
    """
    pitch = length | 1
    for i in range(count):
        for g in range(groups):
            x = shift(rows, (g * count + i) * pitch)
            lengths[g * count + i] = sqrt(dot(x, x, length))
        for g in range(groups):
            x = shift(rows, (g * count + i) * pitch)
            scale = splat(x, 1) / maximum(lengths[g * count + i], splat(x, _TINY))
            for e in range(length):
                x[opaque(e)] *= scale
            for j in range(1, count - i if orthogonalise else 0):
                y = shift(x, j * pitch)
                share = -dot(x, y, length)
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
    negligible: float,
    eps: float,
) -> None:
    """Fill `long`, `values` and `short`, for `batch` groups of matrices at a time.

    Unless `negligible` is zero, the sweeps start from nearly orthogonal rows.
    """
    count, n, m = A.shape
    lanes = width(A)
    rank = min(n, m)
    length = max(n, m)
    pitch = length | 1
    size = rank * pitch
    copies = vectors(work)
    norms = shift(copies, batch * size)
    spare = shift(copies, batch * (size + rank))
    for first in range(0, len(long), batch):
        rows = shift(vectors(long), first * size)
        for g in range(batch):
            start = min((first + g) * lanes, count - 1)
            copy = shift(copies, g * size)
            # A tall matrix is transposed, so that rows run along the longer side.
            row_step = pitch if n <= m else 1
            column_step = 1 if n <= m else pitch
            target = (copy, row_step, column_step)
            last = min(lanes, count - start) - 1
            source = shift(numbers(A), start * n * m)
            pack(source, last, n, m, vectors(scales)[first + g], target)
        for index in range(batch * size):
            rows[index] = copies[index]
        for g in range(batch if negligible else 0):
            nearly_orthogonal(shift(rows, g * size), rank, length, spare, negligible)
        for _ in range(_MAX_SWEEPS):
            for i in range(batch * rank):
                norms[i] = dot(shift(rows, i * pitch), shift(rows, i * pitch), length)
            order = numbers(pairs)
            stops = numbers(ends)
            stages = len(ends) - 1
            if _sweep(rows, length, norms, spare, order, stops, stages, eps):
                break
        _normalise(rows, batch, rank, length, norms, np.bool_(False))
        for g in range(batch):
            for i in range(rank):
                value = norms[g * rank + i] / vectors(scales)[first + g]
                vectors(values)[i * len(long) + first + g] = value
            out = shift(vectors(short), (first + g) * rank * (rank | 1))
            rotated = (shift(rows, g * size), pitch, 1)
            original = (shift(copies, g * size), pitch, 1)
            multiply(rotated, original, out, rank | 1, rank, rank, length, OVERWRITE)
        # The product leaves an error of eps·σ₁/σ, nearly all of it along the vectors of
        # larger σ.
        short_rows = shift(vectors(short), first * rank * (rank | 1))
        _normalise(short_rows, batch, rank, rank, norms, orthogonalise)


@dataclass
class LaneFactors:
    """`left` and `right` are (groups, rank, padded size, lanes).

    `values` is (rank, K), descending to rounding.
    """

    left: np.ndarray
    values: np.ndarray
    right: np.ndarray
    shape: tuple[int, int]

    def sums(self, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        n, m = self.shape
        return outer_sum(self.left, n, roots), outer_sum(self.right, m, roots)


def factorise(
    A: np.ndarray, squared_norms: np.ndarray, power: float = 0.0
) -> LaneFactors:
    """The SVD of each matrix, whose squared norms must be finite and not underflow.

    Null vectors are arbitrary. For a `power` of ½ or more, the terms σ^(2·power) hide
    the errors in the vectors of small σ, which are then left in.
    """
    count, n, m = A.shape
    rank = min(n, m)
    pitch = max(n, m) | 1  # odd, so that the rows spread over the cache's sets
    lanes = lane_count(A.dtype)
    batch = min(_BATCH_GROUPS, max(1, _BATCH_VECTORS // (rank * pitch)))
    groups = -(-count // (lanes * batch)) * batch
    # Spare lanes are scaled to zero: an overflow would hide the others' convergence.
    scales = np.zeros(groups * lanes, A.dtype)
    scales[:count] = _NORM / np.sqrt(np.where(squared_norms > 0, squared_norms, 1))
    long = allocate((groups, rank, pitch), A.dtype)
    short = allocate((groups, rank, rank | 1), A.dtype)
    values = allocate((rank, groups), A.dtype)
    # A copy of the batch, its squared lengths, and a stage's cosines and sines.
    spare = max(2 * _BAND * batch, work_size(rank))
    work = allocate((batch * rank * (pitch + 1) + spare,), A.dtype)
    pairs, ends = _schedule(rank, batch)
    orthogonalise = power < 0.5
    eps = float(np.finfo(A.dtype).eps)
    negligible = eps * _NORM**2 if rank >= _TRIDIAGONAL_RANK else 0.0
    plan = (pairs, ends, batch, orthogonalise, negligible, eps)
    _factorise(read_only(A), spread(scales, A.dtype), long, values, short, work, *plan)
    sigma = values.reshape(rank, -1)[:, :count]
    if n <= m:
        return LaneFactors(short, sigma, long, (n, m))
    return LaneFactors(long, sigma, short, (n, m))
