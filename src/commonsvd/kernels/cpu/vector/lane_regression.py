"""Many small least-squares problems at once, one in each lane.

The normal equations are swept, which gives the solution and the inverse together. The
inverse bounds the error. Where that is too large, the solution is corrected from
Aᵀ(b − Ax) in doubled precision.

A group's `copy` has the rows of [A, b, 1], weighted, and `gram` is their Gram matrix,
of which only the lower triangle is used. Both have the side n + 2.
"""

from typing import Any

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.doubled_sums import add_product
from commonsvd.kernels.cpu.vector.lanes import (
    ADD_LOWER,
    Pointer,
    allocate,
    multiply,
    pack,
    read_only,
)
from commonsvd.kernels.cpu.vector.simd import (
    any_greater,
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
    vectors,
    width,
)

_EPSILON = float(np.finfo(np.float64).eps)
_MOST_CONTRACTION = (
    1e-6  # the inverse has six digits, and each correction gains as many
)
_MAX_CORRECTIONS = 5  # which makes thirty
# Sums of squares in this range, and their inverses, have lost nothing at its ends.
_LEAST_SQUARES = 1e-140
_MOST_SQUARES = 1e140


@kernel(forceinline=True)
def _weigh(copy: Pointer, m: int, n: int, first: int) -> None:
    """Multiply each row by its last entry, which also fills an intercept's column."""
    for i in range(m):
        row = shift(copy, opaque(i) * (n + 2))
        root = row[n + 1]
        for j in range(first):
            row[opaque(j)] = root
        for j in range(first, n + 1):
            row[opaque(j)] *= root


@kernel(forceinline=True)
def _sweep(gram: Pointer, n: int, column: Pointer) -> Any:
    """Turn AᵀA into minus its inverse, and row n into x. Returns the least pivot.

    This is Gauss–Jordan elimination that keeps the symmetry (Goodnight). The last entry
    becomes the sum of squares that A leaves of the ones.
    """
    side = n + 2
    least = gram[0]
    for k in range(n):
        least = minimum(least, gram[k * side + k])
        inverse = splat(gram, 1) / gram[k * side + k]
        for i in range(side):
            column[opaque(i)] = gram[max(i, k) * side + min(i, k)]
        for i in range(n + 1):
            row = shift(gram, opaque(i) * side)
            factor = column[i] * inverse
            for j in range(min(i + 1, n)):
                at = opaque(j)
                row[at] = fma(-factor, column[at], row[at])
        row = shift(gram, (n + 1) * side)
        factor = column[n + 1] * inverse
        for j in range(k + 1, side):
            at = opaque(j)
            row[at] = fma(-factor, column[at], row[at])
        for i in range(n + 1):
            gram[max(i, k) * side + min(i, k)] = column[opaque(i)] * inverse
        gram[k * side + k] = -inverse
    return least


@kernel
def _correct(copy: Pointer, gram: Pointer, m: int, n: int, squares: Pointer) -> Any:
    """Correct x once. Returns the step's length, with the columns of length one."""
    side = n + 2
    x = shift(gram, n * side)
    highs = shift(squares, side)
    lows = shift(squares, 2 * side)
    zero = splat(gram, 0)
    for j in range(n):
        highs[j] = lows[j] = zero
    for i in range(m):
        row = shift(copy, i * side)
        high, low = row[n], zero
        for j in range(n):
            high, low = add_product(high, low, row[opaque(j)], -x[j])
        high, low = add_product(high, zero, low, splat(gram, 1))
        for j in range(n):
            entry = row[opaque(j)]
            low_sum = fma(entry, low, lows[j])
            highs[j], lows[j] = add_product(highs[j], low_sum, entry, high)
    moved = zero
    for i in range(n):
        step = zero
        for j in range(n):
            entry = gram[max(i, j) * side + min(i, j)]
            step = fma(-entry, highs[opaque(j)] + lows[j], step)
        x[i] += step
        moved = fma(step * squares[i], step, moved)
    return sqrt(moved)


@kernel(forceinline=True)
def _scaled_length(x: Pointer, squares: Pointer, n: int) -> Any:
    """‖x‖ with the columns of length one, and at least the rounding of b."""
    size = squares[n] * splat(x, _EPSILON**2)
    for j in range(n):
        at = opaque(j)
        size = fma(x[at] * squares[at], x[at], size)
    return sqrt(size)


@kernel(forceinline=True)
def _norms(copy: Pointer, x: Pointer, mean: Any, m: int, n: int) -> tuple[Any, Any]:
    """‖b − Ax‖, and b's norm about the mean. Two rows a turn; the last may repeat."""
    side = n + 2
    residual = variation = splat(x, 0)
    for i in range(0, m, 2):
        upper = shift(copy, i * side)
        lower = shift(copy, min(i + 1, m - 1) * side)
        first, second = upper[n], lower[n]
        first_centred = fma(-mean, upper[n + 1], first)
        second_centred = fma(-mean, lower[n + 1], second)
        for j in range(n):
            at = opaque(j)
            first = fma(-x[at], upper[at], first)
            second = fma(-x[at], lower[at], second)
        residual = fma(first, first, residual)
        variation = fma(first_centred, first_centred, variation)
        if i + 1 < m:
            residual = fma(second, second, residual)
            variation = fma(second_centred, second_centred, variation)
    return sqrt(residual), sqrt(variation)


@kernel(forceinline=True)
def _contraction(
    gram: Pointer, squares: Pointer, m: int, n: int, pivot: Any, least_share: float
) -> Any:
    """A bound on the share of the error that a correction leaves.

    It is one for a problem that is out of range or singular, or has a tiny column.
    """
    one = splat(gram, 1)
    least = most = squares[0]
    trace = splat(gram, 0)  # of the inverse, with the columns of length one
    for j in range(n):
        at = opaque(j)
        trace = fma(-gram[at * (n + 3)], squares[at], trace)
        least = minimum(least, squares[at])
        most = maximum(most, squares[at])
    bound = trace * splat(gram, _EPSILON * (m**0.5 + n))
    bound = if_greater(least, most * splat(gram, least_share), bound, one)
    bound = if_greater(pivot, splat(gram, _LEAST_SQUARES), bound, one)
    bound = if_greater(squares[n], splat(gram, _LEAST_SQUARES), bound, one)
    return if_greater(splat(gram, _MOST_SQUARES), most + squares[n], bound, one)


@kernel(forceinline=True)
def _settle(
    copy: Pointer, gram: Pointer, m: int, n: int, contraction: Any, tol: float
) -> Any:
    """Correct x as often as any lane needs. Returns one where it is right to `tol`."""
    x = shift(gram, n * (n + 2))
    squares = shift(gram, (n + 2) * (n + 2))
    zero = splat(gram, 0)
    usable = if_greater(
        splat(gram, _MOST_CONTRACTION), contraction, splat(gram, 1), zero
    )
    size = _scaled_length(x, squares, n)
    moved = size + sqrt(squares[n])
    done = if_greater(splat(gram, tol) * size, contraction * moved, usable, zero)
    for _ in range(_MAX_CORRECTIONS):
        if not any_greater(usable, done):
            break
        moved = _correct(copy, gram, m, n, squares)
        allowed = splat(gram, tol) * _scaled_length(x, squares, n)
        done = if_greater(allowed, contraction * moved, usable, zero)
    return done


@kernel
def _solve(
    A: np.ndarray,
    b: np.ndarray,
    roots: np.ndarray,
    first: int,
    limits: tuple[float, float, float, float],
    out: np.ndarray,
    stride: int,
    work: np.ndarray,
) -> int:
    """`out` begins where the first record does, and the next is `stride` further."""
    count, m, given = A.shape
    n = first + given
    side = n + 2
    tol, least_share, in_span, mean_rounding = limits
    copy = vectors(work)
    gram = shift(copy, side * m)
    x = shift(gram, n * side)
    squares = shift(gram, side * side)
    zero = splat(work, 0)
    one = splat(work, 1)
    failures = 0
    for start in range(0, count, width(A)):
        last = min(width(A), count - start) - 1
        source = shift(numbers(A), start * m * given)
        pack(source, last, m, given, one, (shift(copy, first), side, 1))
        pack(shift(numbers(b), start * m), last, m, 1, one, (shift(copy, n), side, 1))
        if len(roots):
            ones = (shift(copy, n + 1), side, 1)
            pack(shift(numbers(roots), start * m), last, m, 1, one, ones)
            _weigh(copy, m, n, first)
        for index in range(side * side):
            gram[opaque(index)] = zero
        multiply((copy, 1, side), (copy, 1, side), gram, side, side, side, m, ADD_LOWER)
        for j in range(side):
            squares[opaque(j)] = gram[j * side + j]
        mean = gram[side * side - 2] / squares[n + 1]

        pivot = _sweep(gram, n, shift(squares, side))
        contraction = _contraction(gram, squares, m, n, pivot, least_share)
        done = _settle(copy, gram, m, n, contraction, tol)
        failures += any_greater(one, done)
        rounding = squares[n + 1] * splat(work, 1 - in_span)
        has_constant = if_greater(rounding, gram[side * side - 1], one, zero)
        residual, variation = _norms(copy, x, mean * has_constant, m, n)
        rounding = sqrt(squares[n]) * splat(work, mean_rounding)
        variation = if_greater(variation, rounding, variation, zero)

        record = shift(numbers(out), start * stride)
        trace = inverse_trace = zero
        for j in range(n):
            variance = -gram[opaque(j) * (side + 1)]
            trace += squares[j]
            inverse_trace += variance
            scatter(shift(record, j), stride, last, x[j])
            scatter(shift(record, n + j), stride, last, sqrt(variance))
        residual = if_greater(done, zero, residual, -one)
        condition = sqrt(trace * inverse_trace)
        facts = (residual, variation, has_constant, condition, splat(work, n))
        for place, fact in enumerate(facts):
            scatter(shift(record, 2 * n + place), stride, last, fact)
    return failures


def solve(
    A: np.ndarray,
    b: np.ndarray,
    roots: np.ndarray | None,
    intercept: bool,
    limits: tuple[float, float, float, float],
    out: np.ndarray,
) -> bool:
    """Solve contiguous float64 problems of shapes (K, m, n) and (K, m).

    `roots` are those of the weights. A row of `out` gets x, the roots of the inverse's
    diagonal, ‖b − Ax‖, b's variation, whether the columns make a constant, the
    Frobenius condition number, and the rank.

    The `limits` are the error allowed in x, with the columns scaled to one length; the
    least share that one column's squared length may be of another's; the share of the
    ones' squared length that makes a constant; and the share of ‖b‖ that is no
    variation. Returns whether any problem misses the first two, as one with NaN or
    infinity does. Its residual is then negative.
    """
    _, m, n = A.shape
    side = n + intercept + 2
    # The copy, the Gram matrix, its diagonal, and two sums for each column. Without
    # weights, the columns of ones stay as they are filled here.
    work = allocate((side * (m + side + 3),), A.dtype, 1)
    roots = b[:0] if roots is None else np.ascontiguousarray(roots)
    given = read_only(A), read_only(b), read_only(roots)
    stride = out.strides[0] // out.itemsize
    return bool(_solve(*given, int(intercept), limits, out[0], stride, work))
