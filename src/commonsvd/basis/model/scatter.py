"""The two sums of the common SVD, in a form that merges across chunks and batches."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from commonsvd.basis.model.means import Mean, centred, log_weights
from commonsvd.engine.sources.source import Chunk
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, namespace, numpy_dtype, to_numpy
from commonsvd.kernels.power_sums import Power, PowerSums, power_sums
from commonsvd.kernels.scaling import NotFiniteError

# The share of the trace from which a matrix is remembered, which makes 200 at most.
_HEAVY = 0.005


@dataclass(frozen=True)
class Scatter:
    """L and R, in units of 2^exponent. One is None if only the other was made.

    With `pivot`, they are sums about that mean, which is weighted as they are, by w^q.
    `mean` is weighted by w. `plain` holds the sums at p = q = 1 without a
    normalisation, if these are others and a share must be kept.
    """

    left: Any
    right: Any
    exponent: float
    count: int  # matrices of positive weight
    heavy: dict[int, float] = field(default_factory=dict)  # index to trace
    single: np.ndarray | None = None  # the matrix itself, while there is only one
    pivot: Mean | None = None
    mean: Mean | None = None
    plain: "Scatter | None" = None

    @property
    def trace(self) -> float:
        return _trace(self.left, self.right)

    @property
    def dtype(self) -> np.dtype:
        return (self.right if self.left is None else self.left).dtype

    @property
    def only_side(self) -> int | None:
        if self.left is None:
            return 1
        return 0 if self.right is None else None

    @property
    def shape(self) -> tuple[Any, Any]:
        """That of the matrices, with None for a side that may have any length."""
        if self.mean is not None:
            n, m = self.mean.value.shape
            return n, m
        n = None if self.left is None else len(self.left)
        m = None if self.right is None else len(self.right)
        return n, m

    def __add__(self, other: "Scatter") -> "Scatter":
        total = self._plus(other)
        if self.pivot and other.pivot and self.mean and other.mean:
            pivot = self.pivot + other.pivot
            if self.count and other.count:
                # Chan's update: the gap between the pivots has the weight ab/(a + b).
                gap = self.pivot.value - other.pivot.value
                log_product = self.pivot.log_weight + other.pivot.log_weight
                total = total._shifted(gap, log_product - pivot.log_weight)
            total = replace(total, pivot=pivot, mean=self.mean + other.mean)
        if self.plain and other.plain:
            total = replace(total, plain=self.plain + other.plain)
        return total

    def renumbered(self, start: int) -> "Scatter":
        """The sums of a batch whose first matrix has this index in the whole set."""
        heavy = {start + index: trace for index, trace in self.heavy.items()}
        return replace(self, heavy=heavy)

    def about_mean(self) -> "Scatter":
        """The sums about the w-weighted mean, which is the one that a model stores."""
        if self.pivot is None or self.mean is None:
            return self
        gap = self.pivot.value - self.mean.value
        total = self._shifted(gap, self.pivot.log_weight)
        return replace(total, mean=self.mean, plain=self.plain)

    def _shifted(self, gap: np.ndarray, log_weight: float) -> "Scatter":
        """With the term that a shift of the centre adds. It counts as no matrix."""
        logs = np.array([log_weight])
        term = _of_matrices(gap[None], logs, 1.0, False, self.only_side)
        return self._plus(replace(term, count=0, heavy={}, single=None))

    def _plus(self, other: "Scatter") -> "Scatter":
        """The sum in the larger of the two units, without regard to centres."""
        exponent = max(self.exponent, other.exponent)
        own_factor = self._factor_to(exponent)
        other_factor = other._factor_to(exponent)
        left = right = None
        if self.left is not None:
            left = own_factor * self.left + other_factor * other.left
        if self.right is not None:
            right = own_factor * self.right + other_factor * other.right
        count = self.count + other.count

        least = _HEAVY * _trace(left, right)
        heavy = self._heavier_than(least, own_factor)
        heavy |= other._heavier_than(least, other_factor)
        single = None
        if count == 1:
            single = self.single if self.count else other.single
        return Scatter(left, right, exponent, count, heavy, single)

    def _factor_to(self, exponent: float) -> float:
        if self.exponent == exponent:  # both may be −∞
            return 1.0
        return 2.0 ** (self.exponent - exponent)

    def _heavier_than(self, least: float, factor: float) -> dict[int, float]:
        scaled = {index: factor * trace for index, trace in self.heavy.items()}
        return {index: trace for index, trace in scaled.items() if trace > least}


def _trace(left: Any, right: Any) -> float:
    present = right if left is None else left
    return float(present.trace().real)


def _of_matrices(
    A: Array,
    logs: Array | None,
    p: Power,
    compiled: bool,
    side: int | None,
    chunk: Chunk | None = None,
) -> Scatter:
    stored_dtype = None if chunk is None else numpy_dtype(chunk.values)
    start = 0 if chunk is None else chunk.start
    sums = power_sums(A, logs, p, compiled, stored_dtype, side)
    return as_scatter(sums, A, logs, start)


def as_scatter(sums: PowerSums, A: Array, logs: Array | None, start: int) -> Scatter:
    """A kernel's sums over `A`, whose first matrix has the index `start` in the set.

    `A` is None if the matrices are not formed.
    """
    trace = _trace(sums.left, sums.right)
    exponent = sums.exponent if trace > 0 else -math.inf

    (places,) = namespace(sums.traces).nonzero(sums.traces > _HEAVY * trace)
    indices = (to_numpy(places) + start).tolist()
    traces = to_numpy(sums.traces[places]).tolist()
    heavy = dict(zip(indices, traces, strict=True))

    count = len(sums.traces) if logs is None else int((logs > -math.inf).sum())
    single = None
    has_both = sums.left is not None and sums.right is not None
    if count == 1 and has_both and A is not None:
        place = 0 if logs is None else int(logs.argmax())
        single = to_numpy(A[place]).copy()
    return Scatter(sums.left, sums.right, exponent, count, heavy, single)


def chunk_scatter(
    chunk: Chunk,
    A: Array,
    logs: Array | None,
    p: Power,
    compiled: bool,
    center: bool,
    side: int | None,
) -> Scatter:
    """The sums over `A`, the chunk's prepared values, with the weights 2^logs.

    The chunk need not have been checked.
    """
    try:
        if center:
            return _centred_scatter(chunk, A, logs, p, compiled, side)
        return _of_matrices(A, logs, p, compiled, side, chunk)
    except NotFiniteError:
        chunk.require_finite()
        raise InputError(
            f"{chunk.name} overflows once it is centred or whitened: rescale it"
        ) from None


def _centred_scatter(
    chunk: Chunk,
    A: Array,
    logs: Array | None,
    p: Power,
    compiled: bool,
    side: int | None,
) -> Scatter:
    with np.errstate(over="ignore", invalid="ignore"):
        pivot, rest = centred(A, logs)
        plain_logs = log_weights(chunk)
        if plain_logs is None or logs is None or np.array_equal(plain_logs, logs):
            mean = pivot
        else:
            mean, _ = centred(A, plain_logs)
    scatter = _of_matrices(rest, logs, p, compiled, side, chunk)
    return replace(scatter, pivot=pivot, mean=mean, single=None)
