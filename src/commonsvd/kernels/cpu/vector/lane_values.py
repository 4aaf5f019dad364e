"""The singular values of many small matrices at once, one in each lane.

Householder reflections make each matrix bidiagonal. The squares of its diagonal (q) and
of its superdiagonal (e) then go through the dqds iteration of Fernando and Parlett,
which keeps the digits of small values. Its shifts are Laguerre's lower bound on the
least eigenvalue, so that no lane ever has to take a step back.

Each step of that iteration waits for a division, so a batch of groups advances
together. Entry i of group g is at `i * _BATCH + g`.
"""

from typing import Any

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import Pointer, allocate, pack, read_only
from commonsvd.kernels.cpu.vector.simd import (
    fma,
    if_greater,
    maximum,
    minimum,
    numbers,
    opaque,
    scatter,
    shift,
    splat,
    sqrt,
    total,
    vectors,
    width,
)

_EPSILON = float(np.finfo(np.float64).eps)
_BATCH = 4  # more groups would hide more latency, but all wait for the slowest lane
_MAX_STEPS = 24  # for one value. Five are usual, and close values take more
# Squared norms in this range leave room for the inverse squares of tiny values.
_LEAST_SQUARES = 1e-80
_MOST_SQUARES = 1e80
_FLOOR = 1e-40  # of the squared norm: far below rounding, yet safe to divide by
_ROUNDINGS = 8  # for each row, by which the traces in a shift may be off

# What each group carries from one entry of a step to the next, and between steps.
_PIVOT, _SHIFT, _SUM, _COLUMN, _CROSS, _TRACE, _SQUARES, _LOW, _OK = range(9)
_STATE = 9


@kernel(forceinline=True)
def _reflect(x: Pointer, length: int, step: int, others: int, gap: int) -> Any:
    """Apply the reflection that takes x to its first axis to the vectors after it.

    Entries are `step` apart and vectors `gap`. Returns the squared length of x.
    """
    zero = splat(x, 0)
    squares = zero
    for i in range(length):
        entry = x[opaque(i * step)]
        squares = fma(entry, entry, squares)
    norm = sqrt(squares)
    size = norm * (norm + abs(x[0]))
    factor = if_greater(size, splat(x, _LEAST_SQUARES**3), splat(x, -1) / size, zero)
    x[0] += if_greater(zero, x[0], -norm, norm)
    # Two vectors a turn. An odd one out is taken twice, which stores the same values.
    for j in range(1, others + 1, 2):
        y = shift(x, j * gap)
        z = shift(x, min(j + 1, others) * gap)
        along_y = along_z = zero
        for i in range(length):
            at = opaque(i * step)
            along_y = fma(x[at], y[at], along_y)
            along_z = fma(x[at], z[at], along_z)
        along_y *= factor
        along_z *= factor
        for i in range(length):
            at = opaque(i * step)
            y[at], z[at] = fma(along_y, x[at], y[at]), fma(along_z, x[at], z[at])
    return squares


@kernel
def _bidiagonalise(matrices: Pointer, m: int, n: int, q: Pointer, e: Pointer) -> None:
    """For a batch of matrices with n ≤ m columns, stored by columns."""
    for k in range(n):
        for g in range(_BATCH):
            corner = shift(matrices, (g * n + k) * m + k)
            q[k * _BATCH + g] = _reflect(corner, m - k, 1, n - k - 1, m)
        for g in range(_BATCH if k < n - 1 else 0):
            corner = shift(matrices, (g * n + k + 1) * m + k)
            others = m - k - 1 if k < n - 2 else 0  # one entry needs no reflection
            e[k * _BATCH + g] = _reflect(corner, n - k - 1, m, others, 1)


@kernel(forceinline=True)
def _add_to_traces(own: Pointer, inverse: Any, above: Any) -> None:
    """Extend the traces of (BᵀB)⁻¹ and of its square by one column of B⁻¹.

    `inverse` is 1/q of that column, and `above` the e before it.
    """
    ratio = above * inverse
    before = own[_COLUMN]
    cross = own[_CROSS] = ratio * fma(before, before, own[_CROSS])
    column = own[_COLUMN] = fma(ratio, before, inverse)
    own[_TRACE] += column
    own[_SQUARES] += fma(column, column, cross + cross)


@kernel
def _step(q: Pointer, e: Pointer, size: int, state: Pointer) -> None:
    """One dqds step on the leading `size` entries, with the traces of all but the last.

    e has zeros before its first entry.
    """
    zero = splat(q, 0)
    for g in range(_BATCH):
        own = shift(state, g * _STATE)
        own[_PIVOT] = q[g] - own[_SHIFT]
        own[_SUM] += own[_SHIFT]
        own[_COLUMN] = own[_CROSS] = own[_TRACE] = own[_SQUARES] = zero
    for i in range(size - 1):
        for g in range(_BATCH):
            own = shift(state, g * _STATE)
            at = i * _BATCH + g
            pivot = maximum(own[_PIVOT], own[_LOW])
            q[at] = pivot + e[at]
            inverse = splat(q, 1) / q[at]
            ratio = q[at + _BATCH] * inverse
            e[at] *= ratio
            own[_PIVOT] = fma(pivot, ratio, -own[_SHIFT])
            _add_to_traces(own, inverse, e[at - _BATCH])
    for g in range(_BATCH):
        own = shift(state, g * _STATE)
        q[(size - 1) * _BATCH + g] = maximum(own[_PIVOT], own[_LOW])


@kernel(forceinline=True)
def _laguerre(own: Pointer, size: int) -> Any:
    """A lower bound on the least eigenvalue, or zero if the traces have overflowed."""
    zero = splat(own, 0)
    slack = 1 + _ROUNDINGS * size * _EPSILON
    trace = own[_TRACE]
    spread = fma(splat(own, size * slack), own[_SQUARES], -trace * trace)
    bound = splat(own, size / slack) / (trace + sqrt(splat(own, size - 1) * spread))
    return if_greater(bound, zero, bound, zero)


@kernel(forceinline=True)
def _is_coupled(last: Any, above: Any, shifted: Any) -> Any:
    """One where dropping the last e would change a value by more than its rounding."""
    allowed = (shifted + last) * splat(last, _EPSILON)
    # It stands on the diagonal of BBᵀ, and beside it in the root of its product with q.
    change = above * maximum(above, last)
    return if_greater(change, allowed * allowed, splat(last, 1), splat(last, 0))


@kernel
def _split_off_last(q: Pointer, e: Pointer, size: int, state: Pointer) -> None:
    """Step until the last of `size` entries is an eigenvalue, in every lane."""
    zero = splat(q, 0)
    last = shift(q, (size - 1) * _BATCH)
    above = shift(e, (size - 2) * _BATCH)
    for steps in range(1, _MAX_STEPS + 1):
        _step(q, e, size, state)
        waiting = zero
        for g in range(_BATCH):
            own = shift(state, g * _STATE)
            waiting += _is_coupled(last[g], above[g], own[_SUM]) * own[_OK]
        if steps == _MAX_STEPS or total(waiting) == 0:
            break
        for g in range(_BATCH):
            own = shift(state, g * _STATE)
            _add_to_traces(own, splat(q, 1) / last[g], above[g])
            own[_SHIFT] = _laguerre(own, size)
    for g in range(_BATCH):
        own = shift(state, g * _STATE)
        own[_OK] *= splat(q, 1) - _is_coupled(last[g], above[g], own[_SUM])
        own[_SHIFT] = _laguerre(own, size - 1)
        last[g] += own[_SUM]


@kernel
def _finish(q: Pointer, e: Pointer, n: int, own: Pointer) -> None:
    """Solve a group's leading 2×2 problem, and sort the roots of its eigenvalues."""
    if n > 1:
        first = maximum(q[0], own[_LOW])
        second = q[_BATCH]
        gap = first + e[0] - second
        root = sqrt(fma(gap, gap, splat(q, 4) * e[0] * second))
        larger = (first + e[0] + second + root) * splat(q, 0.5)
        q[0] = larger + own[_SUM]
        q[_BATCH] = first * second / larger + own[_SUM]
    for i in range(n):
        value = sqrt(q[i * _BATCH])
        for j in range(i):
            at = opaque(j * _BATCH)
            q[at], value = maximum(q[at], value), minimum(q[at], value)
        q[i * _BATCH] = value
    q[0] = if_greater(own[_OK], splat(q, 0), q[0], splat(q, -1))


@kernel
def _values(A: np.ndarray, out: np.ndarray, work: np.ndarray) -> None:
    count, rows, columns = A.shape
    m = max(rows, columns)
    n = min(rows, columns)
    lanes = width(A)
    zero = splat(A, 0)
    one = splat(A, 1)
    q = vectors(work)
    e = shift(q, (n + 1) * _BATCH)
    state = shift(e, n * _BATCH)
    matrices = shift(state, _STATE * _BATCH)
    row_step = 1 if rows >= columns else m
    column_step = m if rows >= columns else 1
    for first in range(0, count, _BATCH * lanes):
        for g in range(_BATCH):
            start = min(first + g * lanes, count - 1)
            last = min(lanes, count - start) - 1
            source = shift(numbers(A), start * m * n)
            target = (shift(matrices, g * m * n), row_step, column_step)
            squares = pack(source, last, rows, columns, one, target)
            own = shift(state, g * _STATE)
            own[_SHIFT] = own[_SUM] = zero
            own[_LOW] = squares * splat(A, _FLOOR)
            is_large = if_greater(squares, splat(A, _LEAST_SQUARES), one, zero)
            own[_OK] = if_greater(splat(A, _MOST_SQUARES), squares, is_large, zero)
        _bidiagonalise(matrices, m, n, q, e)
        for size in range(n, 2, -1):
            _split_off_last(q, e, size, state)
        for g in range(_BATCH):
            start = first + g * lanes
            last = min(lanes, count - start) - 1
            _finish(shift(q, g), shift(e, g), n, shift(state, g * _STATE))
            for i in range(n if start < count else 0):
                scatter(shift(numbers(out), start * n + i), n, last, q[i * _BATCH + g])


def singular_values(A: np.ndarray) -> np.ndarray:
    """The values of each matrix of a contiguous float64 stack, largest first.

    The first is negative for a matrix that is zero, of extreme size or not finite, or
    that did not converge.
    """
    count, rows, columns = A.shape
    side = min(rows, columns)
    out = np.empty((count, side))
    # For each group: q, a zero, e, the state and the matrix.
    work = allocate((_BATCH, 2 * side + 1 + _STATE + rows * columns), A.dtype, 0)
    _values(read_only(A), out, work)
    return out
