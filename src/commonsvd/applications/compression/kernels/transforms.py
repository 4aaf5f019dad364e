"""The transform of one axis: a CDF 9/7 wavelet, and then Householder reflections.

A fibre is a line of the array along that axis. Fibres are copied a bundle at a time to
a scratch array, one in each lane. No operation is fused or reordered, so the results
are the same on every processor.
"""

import math
from typing import Any

import numpy as np

from commonsvd.kernels.cpu.jit import kernel
from commonsvd.kernels.cpu.vector.simd import (
    any_greater,
    as_numbers,
    gather,
    gather_run,
    load,
    maximum,
    numbers,
    prefetch,
    scatter,
    shift,
    splat,
    store,
    vectors,
    width,
)

step = kernel(forceinline=True, _nrt=False)

BUNDLE = 4  # vectors, whose independent sums hide the latency of an addition

# The lifting steps of Daubechies and Sweldens, for odd and even places in turn.
_LIFTS = np.array(
    [-1.586134342059924, -0.052980118572961, 0.882911075530934, 0.443506852043971]
)
_GAIN = 1.149604398860241  # gives the basis vectors nearly unit length


@step
def _lift(rows: Any, pitch: int, count: int, gap: int, first: int, by: float) -> None:
    """Add a multiple of both neighbours to every other row, mirrored at the ends."""
    factor = splat(rows, by)
    for index in range(first, count, 2):
        here = shift(rows, index * gap)
        before = shift(rows, abs(index - 1) * gap)
        after = shift(here, gap if index + 1 < count else -gap)
        for part in range(pitch):
            here[part] += factor * (before[part] + after[part])


@step
def _scale(rows: Any, pitch: int, count: int, gap: int, first: int, by: float) -> None:
    factor = splat(rows, by)
    for index in range(first, count, 2):
        here = shift(rows, index * gap)
        for part in range(pitch):
            here[part] *= factor


@step
def _analyse(rows: Any, pitch: int, length: int, levels: int) -> None:
    """In place: each level leaves its details in the odd rows of those it works on."""
    for level in range(levels):
        count = ((length - 1) >> level) + 1
        gap = pitch << level
        for stage in range(len(_LIFTS)):
            _lift(rows, pitch, count, gap, 1 - stage % 2, _LIFTS[stage])
        _scale(rows, pitch, count, gap, 0, _GAIN)
        _scale(rows, pitch, count, gap, 1, 1 / _GAIN)


@step
def _synthesise(rows: Any, pitch: int, length: int, levels: int) -> None:
    for level in range(levels - 1, -1, -1):
        count = ((length - 1) >> level) + 1
        gap = pitch << level
        _scale(rows, pitch, count, gap, 0, 1 / _GAIN)
        _scale(rows, pitch, count, gap, 1, _GAIN)
        for stage in range(len(_LIFTS) - 1, -1, -1):
            _lift(rows, pitch, count, gap, 1 - stage % 2, -_LIFTS[stage])


@step
def _products(rows: Any, places: Any, normal: Any, first: int, length: int) -> Any:
    """wᵀx for each vector of a bundle. The normal w is zero before `first`."""
    a = b = c = d = splat(rows, 0)
    for index in range(first, length):
        weight = splat(rows, normal[index])
        row = shift(rows, BUNDLE * places[index])
        a += weight * row[0]
        b += weight * row[1]
        c += weight * row[2]
        d += weight * row[3]
    return a, b, c, d


@step
def _reflect(rows: Any, places: Any, normals: np.ndarray, inverse: bool) -> None:
    """x − w·(wᵀx) for each normal w in turn. One pass also finds the next products."""
    count, length = normals.shape
    if count == 0:
        return
    turn, onward = (count - 1, -1) if inverse else (0, 1)
    sums = _products(rows, places, numbers(normals[turn]), turn, length)
    for _ in range(count):
        following = min(max(turn + onward, 0), count - 1)
        normal = numbers(normals[turn])
        next_normal = numbers(normals[following])
        p, q, r, s = sums
        a = b = c = d = splat(rows, 0)
        for index in range(min(turn, following), length):
            weight = splat(rows, normal[index])
            row = shift(rows, BUNDLE * places[index])
            x0 = row[0] - weight * p
            x1 = row[1] - weight * q
            x2 = row[2] - weight * r
            x3 = row[3] - weight * s
            row[0], row[1], row[2], row[3] = x0, x1, x2, x3
            weight = splat(rows, next_normal[index])
            a += weight * x0
            b += weight * x1
            c += weight * x2
            d += weight * x3
        sums = a, b, c, d
        turn = following


@step
def _in_squares(strides: Any, length: int, lanes: int) -> int:
    """How much of each fibre can be moved by transposing squares in the registers."""
    return length - length % lanes if strides[0] == 1 else 0


@step
def _fetch(
    source: Any, strides: Any, fibres: int, rows: Any, pitch: int, places: np.ndarray
) -> bool:
    """Copy a bundle in, and tell whether any of it is not zero."""
    along, across = strides
    lanes = width(rows)
    zero = largest = splat(rows, 0)
    squared = _in_squares(strides, len(places), lanes)
    for index in range(0, squared, lanes):
        for part in range(pitch):
            first = min(part * lanes, fibres - 1)
            at = shift(source, index + first * across)
            run = gather_run(at, across, fibres - first - 1)
            for lane in range(lanes):
                rows[pitch * places[index + lane] + part] = run[lane]
                largest = maximum(largest, abs(run[lane]))
    for index in range(squared, len(places)):
        row = shift(rows, pitch * places[index])
        for part in range(pitch):
            last = fibres - part * lanes - 1
            at = shift(source, index * along + part * lanes * across)
            if last < 0:
                row[part] = zero
            elif across == 1 and last >= lanes - 1:
                row[part] = load(at)
                prefetch(shift(at, pitch * lanes))  # the next bundle
            else:
                row[part] = gather(at, across, last)
            largest = maximum(largest, abs(row[part]))
    return any_greater(largest, zero)


@step
def _deliver(
    target: Any, strides: Any, fibres: int, rows: Any, pitch: int, places: np.ndarray
) -> None:
    """The inverse of `_fetch`. A square of spare vectors follows the rows."""
    along, across = strides
    lanes = width(rows)
    square = shift(rows, pitch * len(places))
    squared = _in_squares(strides, len(places), lanes)
    for index in range(0, squared, lanes):
        for part in range(pitch):
            for lane in range(lanes):
                square[lane] = rows[pitch * places[index + lane] + part]
            run = gather_run(as_numbers(square), lanes, lanes - 1)
            for lane in range(lanes):
                if part * lanes + lane < fibres:
                    at = shift(target, index + (part * lanes + lane) * across)
                    store(at, run[lane])
    for index in range(squared, len(places)):
        row = shift(rows, pitch * places[index])
        for part in range(pitch):
            last = fibres - part * lanes - 1
            at = shift(target, index * along + part * lanes * across)
            if across == 1 and last >= lanes - 1:
                store(at, row[part])
            elif last >= 0:
                scatter(at, across, last, row[part])


@kernel(_nrt=False)
def transform_axis(
    values: np.ndarray,
    levels: int,
    normals: np.ndarray,
    orders: np.ndarray,
    scratch: np.ndarray,
    inverse: bool,
    share: tuple[int, int],
) -> None:
    """Transform the middle axis of `values` in place, as far as `orders` reach.

    `orders[0]` counts up, and `orders[1]` has the row of each wavelet coefficient.
    `normals` are the reflections, one in each row. `scratch` is aligned, with shape
    (length + lanes, vectors, lanes), and has `BUNDLE` vectors if there are reflections.
    `share` is (k, n): only the k-th of n shares of the fibres is done.
    """
    outer, whole, inner = values.shape
    length = orders.shape[1]
    rows = vectors(scratch)
    pitch = scratch.shape[1]
    bundle = pitch * width(rows)
    if inner >= min(outer, width(rows)):
        groups, group_stride, fibres, across = outer, whole * inner, inner, 1
    else:
        groups, group_stride, fibres, across = inner, 1, outer, whole * inner
    strides = (inner, across)
    places = numbers(orders[1])
    per_group = (fibres + bundle - 1) // bundle
    count = groups * per_group
    for index in range(
        count * share[0] // share[1], count * (share[0] + 1) // share[1]
    ):
        first = index % per_group * bundle
        start = shift(
            numbers(values), index // per_group * group_stride + first * across
        )
        left = fibres - first
        if not _fetch(start, strides, left, rows, pitch, orders[int(inverse)]):
            continue
        if not inverse:
            _analyse(rows, pitch, length, levels)
        _reflect(rows, places, normals, inverse)
        if inverse:
            _synthesise(rows, pitch, length, levels)
        _deliver(start, strides, left, rows, pitch, orders[int(not inverse)])


@step
def _make_normal(direction: np.ndarray, first: int, normal: np.ndarray) -> None:
    """The w for which I − wwᵀ takes `direction[first:]` to the axis `first`."""
    energy = 0.0
    for index in range(first, len(direction)):
        energy += direction[index] * direction[index]
    if energy == 0:
        return
    norm = math.sqrt(energy)
    lead = direction[first]
    divisor = math.sqrt(norm * (norm + abs(lead)))
    for index in range(first, len(direction)):
        normal[index] = direction[index] / divisor
    normal[first] = (lead - norm if lead < 0 else lead + norm) / divisor


@kernel(_nrt=False)
def make_normals(directions: np.ndarray, normals: np.ndarray) -> None:
    """Fill `normals`, which are zero, from the whole numbers that a file holds."""
    for index in range(len(directions)):
        _make_normal(directions[index], index, normals[index])


@kernel(_nrt=False, fastmath={"reassoc"})
def _reflect_vectors(basis: np.ndarray, normal: np.ndarray) -> None:
    for row in range(len(basis)):
        product = 0.0
        for index in range(len(normal)):
            product += normal[index] * basis[row, index]
        for index in range(len(normal)):
            basis[row, index] -= product * normal[index]


@kernel(_nrt=False)
def round_directions(
    basis: np.ndarray, steps: np.ndarray, directions: np.ndarray, normals: np.ndarray
) -> None:
    """Round each row of `basis` to its step, as the reflections before it leave it.

    `basis` is overwritten. `directions` and `normals` start as zeros.
    """
    for row in range(len(basis)):
        for index in range(row, basis.shape[1]):
            directions[row, index] = np.rint(basis[row, index] / steps[row])
        _make_normal(directions[row], row, normals[row])
        _reflect_vectors(basis[row + 1 :], normals[row])
