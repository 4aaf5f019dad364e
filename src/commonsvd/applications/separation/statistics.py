"""What is summed over a recording. The sums do not depend on how it is chunked."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from commonsvd.applications.separation.cumulants import (
    compile_moments,
    cumulant_table,
    fourth_moments,
)
from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import FOURTH_MOMENT_SAVING
from commonsvd.kernels.arrays import Array, like, namespace, to_numpy

_SAMPLED_VALUES = 1 << 18
_ROW_VALUES = 96  # wide enough for BLAS's full rate


class Blocks(NamedTuple):
    """The covariance of each block about its own mean, and its number of samples."""

    covariances: np.ndarray
    lengths: np.ndarray


class LagSums(NamedTuple):
    """Σ y[t]ᵀ y[t + lag] over a run of samples, and both ends of the run."""

    sums: np.ndarray
    head: np.ndarray
    tail: np.ndarray

    @classmethod
    def of(cls, Y: Array, lags: int) -> "LagSums":
        head, tail = to_numpy(Y[:lags]).copy(), to_numpy(Y[-lags:]).copy()
        return cls(_lagged_products(Y, lags), head, tail)

    def followed_by(self, other: "LagSums") -> "LagSums":
        lags = len(self.sums)
        sums = self.sums + other.sums
        for lag in range(1, lags + 1):
            # The pairs that begin in this run and end in the other.
            first = max(0, lag - len(self.tail))
            later = other.head[first:lag]
            earlier = self.tail[len(self.tail) - lag + first :][: len(later)]
            sums[lag - 1] += earlier.T @ later
        head = np.concatenate([self.head, other.head])[:lags]
        tail = np.concatenate([self.tail, other.tail])[-lags:]
        return LagSums(sums, head, tail)


def _lagged_products(Y: Array, lags: int) -> np.ndarray:
    """Σ y[t]ᵀ y[t + lag], from lag 1 on.

    BLAS is slow on a few channels, so several samples stand side by side in a row.
    """
    count, side = Y.shape
    group = max(1, min(lags, _ROW_VALUES // side))
    padded = like(np.zeros((math.ceil(count / group) * group, side)), Y)
    padded[:count] = Y
    rows = padded.reshape(-1, group * side)
    shifts = range(math.ceil(lags / group) + 1)
    products = [rows[: len(rows[k:])].mT @ rows[k:] for k in shifts]

    # Sample a of a row and sample b of the k-th next are k·group + b − a apart.
    blocks = to_numpy(namespace(Y).stack(products))
    blocks = blocks.reshape(-1, group, side, group, side).transpose(1, 0, 3, 2, 4)
    blocks = blocks.reshape(group, -1, side, side)
    return np.sum([blocks[a, a + 1 :][:lags] for a in range(group)], axis=0)


def _block_sums(Y: Array, start: int, length: int) -> tuple[int, np.ndarray]:
    """The first block that the samples touch, and each block's Σ (y, 1)ᵀ (y, 1)."""
    first, offset = divmod(start, length)
    count = math.ceil((offset + len(Y)) / length)
    side = Y.shape[1] + 1
    padded = like(np.zeros((count * length, side)), Y)
    padded[offset : offset + len(Y), :-1] = Y
    padded[offset : offset + len(Y), -1] = 1
    blocks = padded.reshape(count, length, side)
    return first, to_numpy(blocks.mT @ blocks)


class _Sums(NamedTuple):
    blocks: list[tuple[int, np.ndarray]]
    sample: list[np.ndarray]
    lagged: LagSums | None
    moments: np.ndarray | None

    def followed_by(self, other: "_Sums") -> "_Sums":
        lagged = moments = None
        if self.lagged is not None and other.lagged is not None:
            lagged = self.lagged.followed_by(other.lagged)
        if self.moments is not None:
            moments = self.moments + other.moments
        return _Sums(
            self.blocks + other.blocks, self.sample + other.sample, lagged, moments
        )


class Statistics(NamedTuple):
    """Of the whitened signal. What was not asked for is None."""

    blocks: Blocks
    sample: np.ndarray  # evenly spaced rows
    lagged: np.ndarray | None  # symmetric covariances, from lag 1 on
    cumulants: np.ndarray | None  # a `cumulant_table`


@dataclass(frozen=True)
class Recording:
    """A checked signal of `count` samples, which (x − mean)·projection whitens."""

    source: Source
    count: int
    mean: np.ndarray
    projection: np.ndarray
    block_length: int

    def statistics(self, lags: int, with_moments: bool) -> Statistics:
        """One pass."""
        side = self.projection.shape[1]
        step = self.count * side // _SAMPLED_VALUES | 1  # odd, to miss most rhythms
        moments = None
        if with_moments:
            saving = FOURTH_MOMENT_SAVING * self.count * math.comb(side + 3, 4)
            is_here = not self.source.on_device
            compiled = is_here and worth_compiling(saving, (compile_moments,))
            moments = partial(fourth_moments, compiled=compiled)
        whitening = self.mean, self.projection
        work = partial(_of_chunk, *whitening, self.block_length, step, lags, moments)
        sums = self.source.widened().reduce(work, _Sums.followed_by, check=False)

        lagged = cumulants = None
        if sums.lagged is not None:
            lagged = (sums.lagged.sums + sums.lagged.sums.mT) / (2 * self.count)
        if sums.moments is not None:
            cumulants = cumulant_table(sums.moments / self.count, side)
        sample = np.concatenate(sums.sample)
        return Statistics(self._blocks(sums.blocks), sample, lagged, cumulants)

    def _blocks(self, parts: list[tuple[int, np.ndarray]]) -> Blocks:
        count = math.ceil(self.count / self.block_length)
        sums = np.zeros((count, *parts[0][1].shape[1:]))
        for first, part in parts:
            sums[first : first + len(part)] += part
        if self.count % self.block_length:  # what is left over joins the last block
            sums[-2] += sums[-1]
            sums = sums[:-1]
        lengths = sums[:, -1, -1].copy()
        sums /= lengths[:, None, None]
        return Blocks(
            sums[:, :-1, :-1] - sums[:, :-1, -1:] * sums[:, -1:, :-1], lengths
        )


def _of_chunk(
    mean: np.ndarray,
    projection: np.ndarray,
    block_length: int,
    step: int,
    lags: int,
    moments: Callable[[Array], np.ndarray] | None,
    chunk: Chunk,
) -> _Sums:
    X = chunk.values
    Y = (X - like(mean, X)) @ like(projection, X)
    return _Sums(
        [_block_sums(Y, chunk.start, block_length)],
        [to_numpy(Y[-chunk.start % step :: step]).copy()],
        LagSums.of(Y, lags) if lags else None,
        moments(Y) if moments else None,
    )
