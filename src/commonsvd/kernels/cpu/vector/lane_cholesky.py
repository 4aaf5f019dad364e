"""Small systems (I + P)·x = b with P positive semidefinite, one in each lane.

A system of `size` unknowns is a square of `size` + 1 vectors: I + P in the lower
triangle, and b as the last row.
"""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lanes import Pointer, allocate
from commonsvd.kernels.cpu.vector.simd import (
    fma,
    gather,
    maximum,
    numbers,
    scatter,
    shift,
    splat,
    sqrt,
    vectors,
    width,
)


@kernel
def factor(gram: Pointer, size: int) -> None:
    """Cholesky in place, with reciprocals on the diagonal.

    The last row becomes the forward-solved target.
    """
    one = splat(gram, 1)
    pitch = size + 1
    for b in range(size):
        pivot = maximum(gram[b * pitch + b], one)  # no exact pivot is below one
        scale = one / sqrt(pivot)
        gram[b * pitch + b] = scale
        # The column is kept in the upper triangle too, where it is contiguous.
        column = shift(gram, b * pitch)
        for a in range(b + 1, pitch):
            row = shift(gram, a * pitch)
            column[a] = row[b] = row[b] * scale
            minus = -row[b]
            for c in range(b + 1, a + 1):
                row[c] = fma(minus, column[c], row[c])


@kernel
def back_substitute(
    gram: Pointer, size: int, solution: Pointer, out: Pointer, last: int
) -> None:
    """Solve with the transposed factor in place; put lanes 0…last in rows of `out`."""
    for a in range(size - 1, -1, -1):
        row = shift(gram, a * (size + 1))
        value = solution[a] = solution[a] * row[a]
        scatter(shift(out, a), size, last, value)
        for b in range(a):
            solution[b] = fma(-value, row[b], solution[b])


@kernel
def invert(gram: Pointer, size: int, inverse: Pointer) -> None:
    """The inverse from its factor, by a recurrence upward from the last row."""
    for a in range(size - 1, -1, -1):
        column = shift(gram, a * (size + 1))
        for b in range(size - 1, a - 1, -1):
            value = -column[a] if a == b else splat(gram, 0)
            for c in range(a + 1, size):
                value = fma(column[c], inverse[b * size + c], value)
            inverse[a * size + b] = inverse[b * size + a] = -value * column[a]


@kernel
def _second_moments(packed: np.ndarray, means: np.ndarray, work: np.ndarray) -> None:
    count, size = means.shape
    length = packed.shape[1]
    gram = vectors(work)
    inverse = shift(vectors(work), (size + 1) * (size + 1))
    target = shift(gram, size * (size + 1))
    for start in range(0, count, width(packed)):
        last = min(width(packed), count - start) - 1
        rows = shift(numbers(packed), start * length)
        mean = shift(numbers(means), start * size)
        for a in range(size):
            for b in range(a + 1):
                entry = shift(rows, a * (a + 1) // 2 + b)
                gram[a * (size + 1) + b] = gather(entry, length, last)
            gram[a * (size + 2)] += splat(gram, 1)
            target[a] = gather(shift(mean, a), size, last)
        factor(gram, size)
        back_substitute(gram, size, target, mean, last)
        invert(gram, size, inverse)
        target[size] = splat(gram, 1)
        for a in range(size + 1):
            for b in range(a + 1):
                covariance = inverse[a * size + b] if a < size else splat(gram, 0)
                entry = shift(rows, a * (a + 1) // 2 + b)
                scatter(entry, length, last, fma(target[a], target[b], covariance))


def second_moments(packed: np.ndarray, means: np.ndarray) -> None:
    """The moments of x ~ N((I + P)⁻¹b, (I + P)⁻¹), in place.

    Both arrays are contiguous float64, with a row for each system. `means` goes from b
    to the mean. `packed` begins with the lower triangle of P, and ends as that of
    E[z zᵀ] for z = (x, 1).
    """
    side = means.shape[1] + 1
    work = allocate((2, side, side), packed.dtype, 0)
    _second_moments(packed, means, work)
