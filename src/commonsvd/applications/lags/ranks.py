"""From a series to its ranks, and polynomials of the ranks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from commonsvd.applications.lags.times import FILL_THE_GAP
from commonsvd.engine.checks import (
    as_numbers,
    check_shape,
    require_finite,
    working_dtype,
)
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.engine.memory import require_memory
from commonsvd.engine.threads import ordered_map, parallel_map
from commonsvd.errors import InputError

_RUN = 1 << 16  # samples that one thread takes at a time

# Of a polynomial over the sample, against that over the interval. Below it, rounding
# shows.
_LEAST_VARIANCE = 1e-8


def as_series(data: Any, name: str) -> np.ndarray:
    """A checked vector.

    Integers stay integers: only their order matters, and float64 merges large ones.
    """
    series = as_numbers(data, name)
    if series.ndim == 2 and 1 in series.shape:
        series = series.reshape(-1)
    check_shape(series.shape, 1, name)
    working_dtype(series.dtype, name)
    if series.dtype.kind == "f":
        require_finite(series, name, remedy=FILL_THE_GAP)
    if series.min() == series.max():
        raise InputError(
            f"{name} is constant (every sample is {series[0]}): "
            "pass a series that varies"
        )
    return series


def check_pair(x: Any, y: Any) -> list[np.ndarray]:
    """One series, or two of the same length."""
    y = aligned(y, "y", first_axis(x), "x")
    series = [as_series(x, "x")]
    if y is not None:
        series.append(as_series(y, "y"))
    if len(series[0]) != len(series[-1]):
        raise InputError(
            f"x has {len(series[0])} samples and y has {len(series[-1])}: "
            "cut them to the same times"
        )
    return series


def _centred_ranks(series: np.ndarray) -> np.ndarray:
    """N(2u − 1) for u = (rank − ½)/N.

    Ties share their mean rank, and this is still a whole number.
    """
    length = len(series)
    size = length * (12 + 2 * series.itemsize)  # the order, the ranks and two copies
    require_memory(size, f"Ranking {length} samples", "analyse a part at a time")
    has_radix_sort = series.itemsize <= 2
    order = np.argsort(series, kind="stable" if has_radix_sort else None)
    ordered = series[order]
    ranks = np.empty(length, np.int32 if length < 2**31 else np.int64)

    def fill(start: int) -> None:
        run = ordered[start : start + _RUN]
        is_edge = np.concatenate([[True], run[1:] != run[:-1], [True]])
        edges = np.flatnonzero(is_edge) + start
        sizes = np.diff(edges)
        # The first and the last value may go on in the neighbouring runs.
        edges[0] = ordered.searchsorted(run[0])
        edges[-1] = ordered.searchsorted(run[-1], "right")
        values = edges[:-1] + edges[1:] - length
        if len(values) < len(run):
            values = np.repeat(values, sizes)
        ranks[order[start : start + _RUN]] = values

    parallel_map(fill, range(0, length, _RUN))
    return ranks


def _legendre(points: np.ndarray, degree: int) -> np.ndarray:
    """Rows f_0 … f_degree at points of [−1, 1], each of mean square one over it."""
    values = np.empty((degree + 1, len(points)))
    values[0] = 1
    np.multiply(points, 3**0.5, out=values[1])
    scratch = np.empty_like(points)
    before = 3**-0.5  # the previous coefficient of the three-term recurrence
    for j in range(2, degree + 1):
        step = j / (4 * j * j - 1) ** 0.5
        np.multiply(points, values[j - 1], out=values[j])
        values[j] -= np.multiply(values[j - 2], before, out=scratch)
        values[j] *= 1 / step
        before = step
    return values


@dataclass(frozen=True)
class RankFunctions:
    """Polynomials of a series' ranks, evaluated a run at a time to spare memory.

    The rows of `mixing` combine f_0 … f_degree. None stands for f_1 … f_degree.
    """

    ranks: np.ndarray
    degree: int
    mixing: np.ndarray | None = None

    @classmethod
    def of(cls, series: np.ndarray, degree: int) -> "RankFunctions":
        return cls(_centred_ranks(series), degree)

    def __len__(self) -> int:
        return len(self.ranks)

    def at(self, ranks: np.ndarray) -> np.ndarray:
        """Shape (degree, len(ranks))."""
        values = _legendre(ranks / len(self.ranks), self.degree)
        return values[1:] if self.mixing is None else self.mixing @ values

    def between(self, start: int, stop: int) -> np.ndarray:
        return self.at(self.ranks[start:stop])

    def orthonormal(self) -> "RankFunctions":
        """Centred and orthonormal on the sample, lowest degree first.

        Few distinct values allow fewer functions.
        """
        length = len(self.ranks)

        def products(start: int) -> np.ndarray:
            values = _legendre(self.ranks[start : start + _RUN] / length, self.degree)
            return values @ values.T / length

        gram: Any = sum(ordered_map(products, range(0, length, _RUN)))
        rows = np.eye(self.degree + 1)
        kept = 1
        for j in range(1, self.degree + 1):
            for _ in range(2):  # Gram-Schmidt, twice for accuracy
                rows[j] -= rows[:j] @ gram @ rows[j] @ rows[:j]
            variance = rows[j] @ gram @ rows[j]
            if j > 1 and variance < _LEAST_VARIANCE * (rows[j] @ rows[j]):
                break
            rows[j] /= variance**0.5
            kept = j
        return replace(self, degree=kept, mixing=rows[1 : kept + 1, : kept + 1])
