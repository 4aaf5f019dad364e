"""Passes over the values of a tile, each in place of several of NumPy's.

All arrays are flat. Only `restore` and `correct` serve the decoder.
"""

import numpy as np

from commonsvd.applications.bitstream.ans import step
from commonsvd.kernels.cpu.jit import kernel

BIN_SHIFT = 20  # a bin is a float32's exponent with three more bits
BINS = 1 << (31 - BIN_SHIFT)

_ONE = np.float32(1).view(np.int32)
_TWO_OCTAVES = np.float32(2**24)  # in a float32's bits; so much energy costs one bit
_ENTRY_BITS = np.float32(1.5)  # for the sign and the place of a value that is coded
_ENTRY_SLOPE = np.float32(1 / 3)


@step
def _settled(value: float, limits: tuple[float, float], whole: bool) -> float:
    low, high = limits
    value = value if value > low else low  # also for the NaN of a forged file
    value = value if value < high else high
    return np.rint(value) if whole else value


@kernel(_nrt=False)
def restore(
    values: np.ndarray,
    unit: float,
    offset: float,
    limits: tuple[float, float],
    whole: bool,
    out: np.ndarray,
) -> None:
    """offset + unit × values in float64, within the limits, and rounded if `whole`."""
    for index in range(len(values)):
        out[index] = _settled(offset + unit * values[index], limits, whole)


@kernel(_nrt=False)
def correct(
    corrections: np.ndarray,
    spacing: float,
    limits: tuple[float, float],
    whole: bool,
    decoded: np.ndarray,
) -> None:
    for index in range(len(decoded)):
        value = decoded[index] + spacing * corrections[index]
        decoded[index] = _settled(value, limits, whole)


@kernel(_nrt=False)
def normalise(values: np.ndarray, offset: float, unit: float, out: np.ndarray) -> None:
    factor = 1 / unit
    for index in range(len(values)):
        out[index] = (values[index] - offset) * factor


@kernel(_nrt=False)
def find_corrections(
    values: np.ndarray, decoded: np.ndarray, spacing: float, out: np.ndarray
) -> None:
    factor = 1 / spacing
    for index in range(len(values)):
        out[index] = np.rint((np.float64(values[index]) - decoded[index]) * factor)


@kernel(_nrt=False)
def _scaled_error(value: float, decoded: float, factor: float) -> float:
    """Apart from the sums, whose licence to reorder must not reach this."""
    return (np.float64(value) - decoded) * factor


@kernel(_nrt=False, fastmath={"reassoc"})
def measure(
    values: np.ndarray, decoded: np.ndarray, factor: float
) -> tuple[float, float]:
    """The sum of the squared errors and the largest error, after scaling them."""
    squares = 0.0
    largest = np.int64(0)  # as bits, since only a maximum of integers is vectorised
    for index in range(len(values)):
        error = abs(_scaled_error(values[index], decoded[index], factor))
        squares += error * error
        largest = max(largest, np.float64(error).view(np.int64))
    return squares, np.int64(largest).view(np.float64)


@kernel(_nrt=False, fastmath={"reassoc"})
def energy(values: np.ndarray, factor: float) -> float:
    """The sum of the squared values, after scaling them."""
    squares = 0.0
    for index in range(len(values)):
        value = _scaled_error(values[index], 0.0, factor)
        squares += value * value
    return squares


@kernel(_nrt=False)
def inner_extremes(values: np.ndarray, low: float, high: float) -> tuple[float, float]:
    """The least value above `low` and the greatest below `high`."""
    least = high
    greatest = low
    for index in range(len(values)):
        value = np.float64(values[index])
        above = value if value > low else high
        below = value if value < high else low
        least = above if above < least else least
        greatest = below if below > greatest else greatest
    return least, greatest


@kernel(_nrt=False)
def count_sizes(values: np.ndarray, stride: int, counts: np.ndarray) -> None:
    """Histograms of the sizes, which take turns so that no count waits for the last."""
    for index in range((len(values) + stride - 1) // stride):
        bits = np.float32(values[index * stride]).view(np.uint32)
        counts[index & 3, (bits >> BIN_SHIFT) & (BINS - 1)] += 1


@kernel(_nrt=False)
def rough_bits(values: np.ndarray, noise: float) -> float:
    """About what coding the values costs, with the error that remains priced in bits.

    `noise` is the RMS error of a value that is coded. The cost is near that of Gaussian
    values of known variance, and the logarithm is read from a float's bits.
    """
    factor = np.float32(1 / noise)
    total = np.int64(0)
    for index in range(len(values)):
        size = np.float32(values[index]) * factor
        square = size * size
        octaves = np.float32(np.float32(1) + square).view(np.int32) - _ONE
        entry = min(square * _ENTRY_SLOPE, _ENTRY_BITS)
        total += octaves + np.int32(entry * _TWO_OCTAVES)
    return total / np.float64(_TWO_OCTAVES)
