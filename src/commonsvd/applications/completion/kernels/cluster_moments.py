"""The E-step of a Gaussian mixture on rows with gaps, with a cluster in each lane.

All lanes see the same row, and so the same gaps. With Λ a cluster's precision and d the
row less its mean (zero in the gaps), the gaps deviate by −Λ[gaps, gaps]⁻¹ (Λd)[gaps],
so a row costs one system of the size of its gaps.
"""

import math

import numpy as np

from commonsvd.kernels.cpu.elementary import exp2, log2
from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.lane_cholesky import factor, invert
from commonsvd.kernels.cpu.vector.lanes import Pointer, allocate, vector_count
from commonsvd.kernels.cpu.vector.simd import (
    as_numbers,
    fma,
    numbers,
    shift,
    splat,
    total,
    vectors,
    width,
)

_HALF_LOG2_E = 0.5 / math.log(2)
_RUN = 6  # pivots whose product cannot underflow in float32


@kernel
def _condition(
    row: Pointer,
    order: Pointer,
    gaps: int,
    size: int,
    mean: Pointer,
    precision: Pointer,
    deviation: Pointer,
    gram: Pointer,
) -> None:
    """Factor the system of the gaps, which come first in `order`.

    The last entry of `gram` becomes the known cells' squared Mahalanobis distance.
    """
    for a in range(gaps, size):
        deviation[a] = splat(mean, row[order[a]]) - mean[order[a]]
    target = shift(gram, gaps * (gaps + 1))
    for a in range(gaps):
        line = shift(precision, order[a] * size)
        for b in range(a + 1):
            gram[a * (gaps + 1) + b] = line[order[b]]
        pull = splat(mean, 0)
        for b in range(gaps, size):
            pull = fma(line[order[b]], deviation[b], pull)
        target[a] = -pull
    half_distance = splat(mean, 0)
    for a in range(gaps, size):
        line = shift(precision, order[a] * size)
        pull = splat(mean, 0.5) * line[order[a]] * deviation[a]
        for b in range(gaps, a):
            pull = fma(line[order[b]], deviation[b], pull)
        half_distance = fma(pull, deviation[a], half_distance)
    target[gaps] = half_distance + half_distance
    factor(gram, gaps)


@kernel
def _solve_gaps(gram: Pointer, gaps: int, deviation: Pointer) -> None:
    """The gaps' expected deviations, by back substitution."""
    for a in range(gaps - 1, -1, -1):
        column = shift(gram, a * (gaps + 1))
        value = column[gaps]
        for b in range(a + 1, gaps):
            value = fma(-column[b], deviation[b], value)
        deviation[a] = value * column[a]


@kernel
def _add_log_volume(gram: Pointer, gaps: int, volume: Pointer, logs: Pointer) -> None:
    """Add log₂ of the root determinant of the gaps' covariance to `logs`."""
    for start in range(0, gaps, _RUN):
        volume[0] = splat(gram, 1)
        for a in range(start, min(gaps, start + _RUN)):
            volume[0] *= gram[a * (gaps + 2)]
        for lane in range(width(gram)):
            as_numbers(logs)[lane] += log2(np.float64(as_numbers(volume)[lane]))


@kernel
def _normalise(shares: np.ndarray, negligible: float) -> None:
    """From log₂ densities to responsibilities, in place."""
    best = shares[0]
    for cluster in range(len(shares)):
        best = max(best, shares[cluster])
    for cluster in range(len(shares)):
        share = exp2(np.float64(shares[cluster] - best))
        shares[cluster] = share if share > negligible else 0.0
    whole = 0.0
    for cluster in range(len(shares)):
        whole += shares[cluster]
    for cluster in range(len(shares)):
        shares[cluster] *= 1 / whole


@kernel
def _add_moments(
    order: Pointer,
    gaps: int,
    size: int,
    share: Pointer,
    deviation: Pointer,
    covariance: Pointer,
    moments: Pointer,
) -> None:
    """Add E[z zᵀ] for z = (deviation, 1), each pair on one side of the diagonal."""
    pitch = size + 1
    for a in range(size):
        line = shift(moments, order[a] * pitch)
        weighted = share[0] * deviation[a]
        for b in range(a + 1):
            line[order[b]] = fma(weighted, deviation[b], line[order[b]])
        line[size] += weighted
        if a < gaps:
            for b in range(a + 1):
                entry = covariance[a * gaps + b]
                line[order[b]] = fma(share[0], entry, line[order[b]])
    moments[pitch * pitch - 1] += share[0]


@kernel
def _expect(
    rows: np.ndarray,
    orders: np.ndarray,
    gap_counts: np.ndarray,
    model: tuple[np.ndarray, np.ndarray, np.ndarray],
    work: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    moments: np.ndarray,
    fills: np.ndarray,
    negligible: float,
) -> None:
    """Add each row to `moments` or, if that is empty, its gaps' means to `fills`."""
    means, precisions, constants = model
    grams, deviations, covariance, shares, volume = work
    groups, size, _ = means.shape
    square = (size + 1) * (size + 1)
    for index in range(len(rows)):
        row = shift(numbers(rows), index * size)
        order = shift(numbers(orders), index * size)
        gaps = gap_counts[index]
        used = (gaps + 1) * (gaps + 1)
        for group in range(groups):
            gram = shift(vectors(grams), group * used)
            mean = shift(vectors(means), group * size)
            precision = shift(vectors(precisions), group * size * size)
            deviation = shift(vectors(deviations), group * size)
            _condition(row, order, gaps, size, mean, precision, deviation, gram)
            logs = shift(vectors(shares), group)
            constant = vectors(constants)[group]
            logs[0] = fma(splat(gram, -_HALF_LOG2_E), gram[used - 1], constant)
            _add_log_volume(gram, gaps, vectors(volume), logs)
        _normalise(shares, negligible)

        for group in range(groups):
            share = shift(vectors(shares), group)
            if total(share[0]) == 0:
                continue
            gram = shift(vectors(grams), group * used)
            deviation = shift(vectors(deviations), group * size)
            _solve_gaps(gram, gaps, deviation)
            if len(moments):
                inverse = vectors(covariance)
                invert(gram, gaps, inverse)
                sums = shift(vectors(moments), group * square)
                _add_moments(order, gaps, size, share, deviation, inverse, sums)
                continue
            mean = shift(vectors(means), group * size)
            for a in range(gaps):
                value = mean[order[a]] + deviation[a]
                fills[index, order[a]] += total(share[0] * value)


def _in_lanes(values: np.ndarray, padding: float | None = None) -> np.ndarray:
    """The first axis as groups of lanes. Spare lanes repeat the last, or are padded."""
    groups = vector_count(len(values), values.dtype)
    array = allocate((groups, *values.shape[1:]), values.dtype)
    places = np.arange(groups * array.shape[-1]).reshape(groups, -1)
    grouped = values[places.clip(max=len(values) - 1)]
    if padding is not None:
        grouped[places >= len(values)] = padding
    array[...] = np.moveaxis(grouped, 1, -1)
    return array


def expect(
    rows: np.ndarray,
    orders: np.ndarray,
    gap_counts: np.ndarray,
    model: tuple[np.ndarray, np.ndarray, np.ndarray],
    negligible: float,
    with_moments: bool,
) -> np.ndarray:
    """Each cluster's Σ E[z zᵀ] for z = (row − mean, 1), or else the gaps' means.

    `orders` lists each row's columns, its gaps first. `model` has the means, the
    precisions, of which none may be below I, and each cluster's log density at its
    mean. A cluster that is `negligible` times as likely as the best gets no share.
    The work is done in the dtype of `rows`.
    """
    dtype = rows.dtype
    means, precisions, constants = (part.astype(dtype) for part in model)
    count, size = means.shape
    groups = vector_count(count, dtype)
    side = int(gap_counts.max(initial=0)) + 1
    logs = _in_lanes(constants / math.log(2), -np.inf)
    in_lanes = _in_lanes(means), _in_lanes(precisions), logs
    work = (
        allocate((groups * side * side,), dtype),
        allocate((groups * size,), dtype),
        allocate((side * side,), dtype),
        allocate((groups,), dtype).reshape(-1),
        allocate((1,), dtype),
    )
    sums = allocate((groups * with_moments, size + 1, size + 1), dtype, 0)
    fills = np.zeros((0, size) if with_moments else rows.shape)
    _expect(rows, orders, gap_counts, in_lanes, work, sums, fills, negligible)
    if not with_moments:
        return fills
    halves = np.moveaxis(sums, -1, 1).reshape(-1, size + 1, size + 1)[:count]
    return halves + halves.mT - halves * np.eye(size + 1)
