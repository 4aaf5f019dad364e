"""How large a number is expected to be, from the sizes of those coded before it.

A field is walked in rows, which lie along its last axis. Each axis has a *nearness*
below one, and a neighbour weighs the product of the nearness of each step to it.
"""

import numpy as np

from commonsvd.kernels.cpu.jit import kernel

step = kernel(forceinline=True, _nrt=False)

SEGMENT = 16  # numbers of a row that may be declared zero at once
MARGIN = 2  # the reach along a row, to either side

# A context is the exponent of the expected size, with the next two bits.
PER_OCTAVE = 4
LEAST_EXPONENT = -6
PLAIN_CONTEXTS = 9 * PER_OCTAVE  # for sizes below eight; larger ones lose low bits
CONTEXTS = PLAIN_CONTEXTS + PER_OCTAVE
_LEAST_SIZE = np.float32(2.0**LEAST_EXPONENT)
_DROPPED_BITS = 21
_LEAST_CODE = int(_LEAST_SIZE.view(np.int32)) >> _DROPPED_BITS
_MOST_OCTAVES = 48  # more than any number that the encoder writes

_DEPTH = 3  # the reach along each of the other axes
_PARENT = np.float32(0.25)  # weight of the row at half the index, over the nearness

# The quantiser is a machine of eight states, driven by the parity of each number.
# Even states have the values 0, ±2, ±4, ..., and odd ones 0, ±1, ±3, ...
# Sixteen zeros leave every state as it was.
NEXT_STATE = np.array([[0, 2], [5, 7], [1, 3], [6, 4], [2, 0], [4, 6], [3, 1], [7, 5]])


@step
def context_of(expected: np.float32) -> tuple[int, int]:
    """The context, and how many low bits of the number are sent plainly."""
    bits = np.float32(expected + _LEAST_SIZE).view(np.int32)
    code = (int(bits) >> _DROPPED_BITS) - _LEAST_CODE
    if code < PLAIN_CONTEXTS:
        return code, 0
    octaves = (code - PLAIN_CONTEXTS) // PER_OCTAVE + 1
    return PLAIN_CONTEXTS + code % PER_OCTAVE, min(octaves, _MOST_OCTAVES)


@kernel(_nrt=False)
def _add_row(sums: np.ndarray, row: np.ndarray, weight: np.float32) -> None:
    for index in range(len(row)):
        sums[index] += weight * np.float32(abs(row[index]))


@kernel(_nrt=False)
def list_neighbours(
    row: int,
    origin: int,
    geometry: np.ndarray,
    nearness: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
) -> int:
    """Fill in the earlier rows near `row` with their weights, and count them.

    None is before `origin`, where the strand begins. `geometry` has a column for each
    axis but the last: its length, its stride in rows, and whether it has levels.
    """
    count = 0
    for axis in range(geometry.shape[1]):
        stride = geometry[1, axis]
        place = row // stride % geometry[0, axis]
        weight = np.float32(1)
        for distance in range(1, min(place, _DEPTH) + 1):
            weight *= nearness[axis]
            rows[count] = row - distance * stride
            weights[count] = weight
            count += 1
        if geometry[2, axis] and place > 2 * _DEPTH:
            rows[count] = row - (place - place // 2) * stride
            weights[count] = _PARENT * nearness[axis]
            count += 1
        if place == 0:
            continue
        for later in range(axis + 1, geometry.shape[1]):
            other = row // geometry[1, later] % geometry[0, later]
            for side in (-1, 1):
                if 0 <= other + side < geometry[0, later]:
                    rows[count] = row - stride + side * geometry[1, later]
                    weights[count] = nearness[axis] * nearness[later]
                    count += 1
    kept = 0
    for index in range(count):
        rows[kept] = rows[index]
        weights[kept] = weights[index]
        kept += rows[index] >= origin
    return kept


@kernel(_nrt=False)
def expect_row(
    field: np.ndarray,
    occupied: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    along: np.float32,
    work: np.ndarray,
) -> np.float32:
    """Put the weighted sum of the sizes in earlier rows into `work[1]`.

    Returns the reciprocal of all weights, with those of the row's own earlier numbers.
    `along` is the last axis's nearness. `work` is `2 * MARGIN` longer than a row.
    """
    length = field.shape[1]
    padded = work[0]
    for index in range(len(padded)):
        padded[index] = 0
    weight = np.float32(0)
    for index in range(len(rows)):
        weight += weights[index]
        if occupied[rows[index]]:
            _add_row(padded[MARGIN:], field[rows[index]], weights[index])
    for index in range(MARGIN):
        padded[index] = padded[MARGIN]
        padded[MARGIN + length + index] = padded[MARGIN + length - 1]
    sums = work[1]
    further = along * along
    for index in range(length):
        near = padded[index + 1] + padded[index + 3]
        far = padded[index] + padded[index + 4]
        sums[index] = padded[index + 2] + along * near + further * far
    one = np.float32(1)
    spread = one + (along + along) + (further + further)
    return one / (weight * spread + along / (one - along))


@step
def count_above(values: np.ndarray, limit: float) -> int:
    count = 0
    for index in range(len(values)):
        count += abs(values[index]) > limit
    return count


@kernel(_nrt=False)
def count_busy_segments(
    field: np.ndarray, stride: int, limit: float, counts: np.ndarray
) -> None:
    """For every `stride`-th row, how many segments have a value above the limit."""
    for place in range(len(counts)):
        row = field[place * stride]
        for start in range(0, len(row), SEGMENT):
            counts[place] += count_above(row[start : start + SEGMENT], limit) > 0
