"""Gaussian posteriors of many small regressions, one for each row of a sparse matrix.

Each row takes one lane of the vectors, which wastes least when neighbouring rows have
about as many entries.
"""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lane_cholesky import back_substitute, factor
from commonsvd.kernels.cpu.vector.lanes import ADD_LOWER, Pointer, allocate, multiply
from commonsvd.kernels.cpu.vector.simd import (
    fma,
    gather,
    numbers,
    prefetch,
    scatter,
    shift,
    splat,
    vectors,
    width,
)

_DEPTH = 24  # entries of each row that are gathered at a time, to stay in the cache
_LINE = 16  # float32 numbers in a cache line


@kernel(forceinline=True)
def _gather_entries(
    tile: Pointer,
    size: int,
    indices: Pointer,
    values: Pointer,
    count: int,
    depth: int,
    design: Pointer,
) -> None:
    """Put `count` entries into one lane as (regressors, target), padded to `depth`."""
    lanes = width(tile)
    stride = (size + 1) | 1
    for step in range(count):
        source = shift(design, indices[step] * (size + 2))
        target = shift(tile, step * stride * lanes)
        for a in range(size):
            target[a * lanes] = source[a]
        target[size * lanes] = source[size] * values[step] - source[size + 1]
    for index in range(count * stride, depth * stride):
        tile[index * lanes] = 0


@kernel
def _sum_products(
    indptr: Pointer,
    last: int,
    indices: Pointer,
    values: Pointer,
    design: Pointer,
    tile: np.ndarray,
    gram: Pointer,
    pitch: int,
) -> None:
    """For rows 0…last, the lower triangle of (regressors, target)'s Gram matrix."""
    longest = 0
    for index in range(pitch * pitch):
        gram[index] = splat(gram, 0)
    for lane in range(last + 1):
        longest = max(longest, indptr[lane + 1] - indptr[lane])
    for done in range(0, longest, _DEPTH):
        depth = min(_DEPTH, longest - done)
        for lane in range(last + 1):
            first = indptr[lane] + done
            count = max(0, min(depth, indptr[lane + 1] - first))
            _gather_entries(
                shift(numbers(tile), lane),
                pitch - 1,
                shift(indices, first),
                shift(values, first),
                count,
                depth,
                design,
            )
            for ahead in range(first + depth, min(first + 2 * depth, indptr[lane + 1])):
                for a in range(0, pitch + _LINE, _LINE):
                    prefetch(shift(design, indices[ahead] * (pitch + 1) + a))
        # An odd stride spreads the entries over the cache's sets.
        entries = (vectors(tile), 1, pitch | 1)
        multiply(entries, entries, gram, pitch, pitch, pitch, depth, ADD_LOWER)


@kernel
def _solve_rows(
    matrix: tuple[np.ndarray, np.ndarray, np.ndarray],
    design: np.ndarray,
    precision: np.ndarray,
    results: tuple[np.ndarray, np.ndarray, np.ndarray],
    tile: np.ndarray,
    work: np.ndarray,
) -> None:
    """`row_posteriors` in place: `results` starts with the priors and the normals."""
    indptr, indices, values = matrix
    means, spreads, misfit = results
    count, size = means.shape
    gram = vectors(work)
    target = shift(gram, size * (size + 1))
    for start in range(0, count, width(design)):
        last = min(width(design), count - start) - 1
        mean = shift(numbers(means), start * size)
        spread = shift(numbers(spreads), start * size)
        _sum_products(
            shift(numbers(indptr), start),
            last,
            numbers(indices),
            numbers(values),
            numbers(design),
            tile,
            gram,
            size + 1,
        )

        # Weigh the data by their precision, and add the prior.
        weight = gather(shift(numbers(precision), start), 1, last)
        for index in range((size + 1) * (size + 1)):
            gram[index] *= weight
        for a in range(size):
            prior = gather(shift(mean, a), size, last)
            gram[a * (size + 2)] += splat(gram, 1)
            target[a] += prior
            target[size] = fma(prior, prior, target[size])

        # The factorisation leaves the least misfit in the last entry.
        factor(gram, size)
        scatter(shift(numbers(misfit), start), 1, last, target[size])
        back_substitute(gram, size, target, mean, last)
        for a in range(size):
            target[a] = gather(shift(spread, a), size, last)
        back_substitute(gram, size, target, spread, last)


def row_posteriors(
    matrix: tuple[np.ndarray, np.ndarray, np.ndarray],
    design: np.ndarray,
    precision: np.ndarray,
    prior: np.ndarray,
    normals: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Solve each row's regression, in single precision.

    A row has unknowns x ~ N(prior, I), and sees `w·value − c = d·x + noise` in each of
    its columns, where (d, w, c) is that column's row of `design`.

    `matrix` is (indptr, indices, values). Returns the posterior means, draws of
    x − mean made from the standard `normals`, and the least values of
    `precision`·(squared error) + |x − prior|².
    """
    single = np.dtype(np.float32)
    pitch = prior.shape[1] + 1
    indptr, indices, values = matrix
    matrix = (
        np.require(indptr, np.int64, "C"),
        np.require(indices, np.int32, "C"),
        np.require(values, single, "C"),
    )
    design = np.require(design, single, "C")
    precision = np.require(precision, single, "C")
    results = (
        prior.astype(single, "C"),
        normals.astype(single, "C"),
        np.empty(len(prior), single),
    )
    tile = allocate((_DEPTH, pitch | 1), single, 0)
    work = allocate((pitch, pitch), single)
    _solve_rows(matrix, design, precision, results, tile, work)
    return results
