"""The two sums of the common SVD, in a form that merges across chunks, workers and batches."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from commonsvd.basis.model.means import Mean, centred, log_weights
from commonsvd.engine.sources.source import Chunk
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, namespace, numpy_dtype, to_numpy
from commonsvd.kernels.power_sums import Power, PowerSums, power_sums
from commonsvd.kernels.scaling import NotFiniteError

_HEAVY = 0.005  # the share of the trace from which a matrix is remembered


@dataclass(frozen=True)
class Scatter:
    """L and R, in units of 2^exponent.

    With `pivot`, they are sums about that mean, which is weighted as they are, by w^q. `mean` is weighted by w.
    `plain` holds the sums at p = q = 1 without a normalisation, if these are others and a share must be kept.
    """

    left: np.ndarray
    right: np.ndarray
    exponent: float
    count: int  # matrices of positive weight
    heavy: dict[int, float] = field(default_factory=dict)  # index to trace
    single: np.ndarray | None = None  # the matrix itself, while there is only one
    pivot: Mean | None = None
    mean: Mean | None = None
    plain: "Scatter | None" = None

    @property
    def trace(self) -> float:
        return float(self.left.trace())

    def __add__(self, other: "Scatter") -> "Scatter":
        total = self._plus(other)
        if self.pivot and other.pivot and self.mean and other.mean:
            pivot = self.pivot + other.pivot
            if self.count and other.count:
                weight = (
                    self.pivot.log_weight + other.pivot.log_weight - pivot.log_weight
                )
                total = total._plus(
                    _of_difference(self.pivot.value - other.pivot.value, weight)
                )
            total = replace(total, pivot=pivot, mean=self.mean + other.mean)
        if self.plain and other.plain:
            total = replace(total, plain=self.plain + other.plain)
        return total

    def renumbered(self, start: int) -> "Scatter":
        return replace(
            self, heavy={start + index: trace for index, trace in self.heavy.items()}
        )

    def about_mean(self) -> "Scatter":
        """The sums about the w-weighted mean, which is the one that the model stores."""
        if self.pivot is None or self.mean is None:
            return self
        total = self._plus(
            _of_difference(self.pivot.value - self.mean.value, self.pivot.log_weight)
        )
        return replace(total, mean=self.mean, plain=self.plain)

    def _plus(self, other: "Scatter") -> "Scatter":
        exponent = max(self.exponent, other.exponent)
        a, b = (
            1.0 if part.exponent == exponent else 2.0 ** (part.exponent - exponent)
            for part in (self, other)
        )
        left, right, count = (
            a * self.left + b * other.left,
            a * self.right + b * other.right,
            self.count + other.count,
        )
        least = _HEAVY * left.trace()
        heavy = {
            k: c * t
            for c, part in ((a, self), (b, other))
            for k, t in part.heavy.items()
            if c * t > least
        }
        single = (self.single if self.count else other.single) if count == 1 else None
        return Scatter(left, right, exponent, count, heavy, single)


def _of_difference(difference: np.ndarray, log_weight: float) -> Scatter:
    return replace(
        _of_matrices(difference[None], np.array([log_weight]), 1.0, False),
        count=0,
        heavy={},
        single=None,
    )


def _of_matrices(
    A: Array, logs: Array | None, p: Power, compiled: bool, chunk: Chunk | None = None
) -> Scatter:
    stored, start = (
        (None, 0) if chunk is None else (numpy_dtype(chunk.values), chunk.start)
    )
    return as_scatter(power_sums(A, logs, p, compiled, stored), A, logs, start)


def as_scatter(sums: PowerSums, A: Array, logs: Array | None, start: int) -> Scatter:
    xp, trace = namespace(A), float(sums.left.trace())
    (heavy,) = xp.nonzero(sums.traces > _HEAVY * trace)
    traces = dict(
        zip(
            (to_numpy(heavy) + start).tolist(),
            to_numpy(sums.traces[heavy]).tolist(),
            strict=True,
        )
    )
    count = len(A) if logs is None else int((logs > -math.inf).sum())
    single = (
        to_numpy(A[0 if logs is None else int(logs.argmax())]).copy()
        if count == 1
        else None
    )
    return Scatter(
        sums.left,
        sums.right,
        sums.exponent if trace > 0 else -math.inf,
        count,
        traces,
        single,
    )


def chunk_scatter(
    chunk: Chunk, A: Array, logs: Array | None, p: Power, compiled: bool, center: bool
) -> Scatter:
    """The sums over `A`, the chunk's prepared values, with the weights 2^logs. The chunk need not have been checked."""
    try:
        if not center:
            return _of_matrices(A, logs, p, compiled, chunk)
        with np.errstate(over="ignore", invalid="ignore"):
            pivot, rest = centred(A, logs)
            plain = log_weights(chunk)
            mean = (
                pivot
                if plain is None or logs is None or np.array_equal(plain, logs)
                else centred(A, plain)[0]
            )
        return replace(
            _of_matrices(rest, logs, p, compiled, chunk),
            pivot=pivot,
            mean=mean,
            single=None,
        )
    except NotFiniteError:
        chunk.require_finite()
        raise InputError(
            f"{chunk.name} overflows once it is centred or whitened: rescale it"
        ) from None
