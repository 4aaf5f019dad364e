"""From coefficients to a field of whole steps, and the step that gives an error."""

import math
from functools import cache

import numpy as np

from commonsvd.applications.compression.fields import Neighbourhood, strands
from commonsvd.applications.compression.kernels.contexts import PLAIN_CONTEXTS
from commonsvd.applications.compression.kernels.symbols import DIRECT
from commonsvd.applications.compression.kernels.trellis import NEGLIGIBLE, quantise_rows
from commonsvd.applications.compression.kernels.values import (
    BIN_SHIFT,
    BINS,
    count_sizes,
    energy,
)
from commonsvd.applications.compression.priors import token_shares
from commonsvd.applications.compression.sampling import spread_picks
from commonsvd.engine.threads import parallel_map

NOISE = 0.53  # the RMS error of a large coefficient, in steps
_BIT = 0.36  # the squared error, in steps, that one bit is worth

# The mean squared error that the quantiser leaves, by size, both in steps.
_SIZES = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 3)
_ERRORS = (0, 0.0625, 0.25, 0.45, 0.55, 0.55, 0.45, 0.32, 0.29)
_BISECTIONS = 18
_PILOT_SHARE = 16  # one row in so many shows how good the forecast is


@cache
def _prices() -> np.ndarray:
    bits = -np.log2(token_shares()[:, :, :DIRECT])
    bits[:, :, 1:] += 1  # the sign
    bits[:, PLAIN_CONTEXTS:] = 0  # neighbouring numbers cost the same there
    return np.ascontiguousarray(_BIT * bits, np.float32)


def quantise(
    coefficients: np.ndarray, step: float, around: Neighbourhood
) -> np.ndarray:
    field = np.zeros(coefficients.shape, coefficients.dtype)
    length = field.shape[-1]
    rows = coefficients.reshape(-1, length)

    def quantise_strand(strand: tuple[int, int]) -> None:
        walk = around.walk(field.shape, field.dtype)
        ways = np.empty(length, np.int16)
        out = field.reshape(rows.shape)
        quantise_rows(rows, 1 / step, _prices(), strand, walk, ways, out)

    parallel_map(quantise_strand, strands(rows, NEGLIGIBLE * step))
    return field


def surprise(coefficients: np.ndarray, step: float, around: Neighbourhood) -> float:
    """The quantiser's error over that which `Sizes` foretells, in a sample of rows."""
    rows = coefficients.reshape(-1, coefficients.shape[-1])
    axis = int(np.argmax(coefficients.shape[:-1] or (1,)))
    length = coefficients.shape[axis]
    if len(rows) < _PILOT_SHARE**2:
        return 1.0
    sample = coefficients.take(spread_picks(length, -(-length // _PILOT_SHARE)), axis)
    errors = quantise(sample, step, around)
    errors *= step
    errors -= sample
    expected = Sizes(sample).error(step)
    reached = math.sqrt(energy(errors.reshape(-1), 1.0) / errors.size)
    return reached / expected if reached and expected else 1.0


class Sizes:
    """A histogram of the coefficients' sizes, which foretells what a step gives."""

    def __init__(self, coefficients: np.ndarray, stride: int = 1) -> None:
        counts = np.zeros((4, BINS), np.int32)
        count_sizes(coefficients.reshape(-1), stride, counts)
        totals = counts.sum(axis=0)
        bins = np.flatnonzero(totals).astype(np.int32)
        middles = (bins << BIN_SHIFT) | (1 << (BIN_SHIFT - 1))
        self.sizes = middles.view(np.float32).astype(np.float64)
        self.shares = totals[bins] / totals.sum()

    def error(self, step: float) -> float:
        """The RMS error."""
        sizes = self.sizes / step
        squares = np.minimum(np.interp(sizes, _SIZES, _ERRORS), sizes * sizes)
        return step * math.sqrt(squares @ self.shares)

    def bits(self, step: float) -> float:
        """Roughly, for each coefficient. Only its ratio between steps is used."""
        return float(np.log2(1 + np.square(self.sizes / step)) @ self.shares) / 2

    def step_for(self, error: float) -> float:
        """The step that gives this RMS error, or one at which all becomes zero."""
        low = error
        high = max(low, self.sizes[-1] * 2)
        for _ in range(_BISECTIONS):
            middle = math.sqrt(low * high)
            if self.error(middle) > error:
                high = middle
            else:
                low = middle
        return low
