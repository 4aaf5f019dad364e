"""A change of variables that makes a nearly singular or unevenly weighted matrix well conditioned.

S times its right singular vectors, multiplied in doubled precision, has nearly orthogonal columns that keep their own
digits, however short they are. That shows singular values down to the rounding of the entries. With several bands, the
first directions span the heaviest band's rows, and that band is given exact zeros in the other directions.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.linalg.lstsq.bands import Bands, one_band
from commonsvd.linalg.lstsq.dependence import has_far_column
from commonsvd.linalg.lstsq.doubled import Pair, balanced_product
from commonsvd.linalg.lstsq.normal_equations import (
    ScaledFactors,
    column_scales,
    shortest_inverse,
)
from commonsvd.linalg.lstsq.residues import explains
from commonsvd.linalg.lstsq.solution import column_lengths
from commonsvd.linalg.products.dense import (
    EPSILON,
    epsilon,
    safe_svd,
    triangular_factor,
)

# Singular values, in roundings of the entries. Storing a matrix leaves about 0.2, and computing it up to ten.
_SURELY_REAL = 32
_POSSIBLY_REAL = 2
_EXACT = 1e-3  # what the doubled product leaves of an exact dependence is far less
_CLOSE_FIT = 1e-7  # of ‖b‖. A smooth b keeps about the root of the cutoff in the directions that are dropped
_NO_GAP = 256  # the next power's value can lie some way below where the last two point


@dataclass(frozen=True)
class Preconditioner:
    """For L = S·directions: L·project has orthonormal columns, and `expand` takes their coefficients to a solution."""

    bands: Bands
    directions: np.ndarray | None  # None if L is S itself
    seen: np.ndarray  # for each band, the directions in which it is more than rounding
    project: np.ndarray
    expand: np.ndarray
    undetermined: bool = (
        False  # whether rounding seems to hide a direction that the fit needs
    )

    @classmethod
    def of_factors(cls, source: Source, factors: ScaledFactors) -> "Preconditioner":
        return cls(
            one_band(source, factors),
            None,
            np.ones((1, 1)),
            factors.project,
            factors.expand,
        )

    def coordinates(self, chunk: Chunk) -> Pair:
        """The chunk's rows of L."""
        rows = self.bands.rows(chunk)
        if self.directions is None:
            return rows, np.zeros_like(rows)
        high, low = balanced_product(rows, self.directions)
        seen = self.seen[self.bands.of_chunk(chunk)]
        return high * seen, low * seen


def precondition(
    source: Source, bands: Bands, targets: np.ndarray, cutoff: float, adaptive: bool
) -> Preconditioner:
    """With `adaptive`, singular values below the cutoff count if the stored numbers determine them."""
    _, values, right = safe_svd(bands.factor)
    side, rank = len(values), int((values > cutoff * values[0]).sum())

    def rotated(chunk: Chunk) -> np.ndarray:
        fitted = balanced_product(bands.rows(chunk), right.T)[0]
        return np.hstack([fitted, targets[chunk.start :][: len(fitted)]])

    by_band = bands.weighted(bands.factors(source, rotated))
    triangle = triangular_factor(np.concatenate(by_band))
    turn, undetermined = np.eye(side), False
    if adaptive and rank < side:
        left, values[rank:], weak = safe_svd(triangle[rank:side, rank:side])
        turn[rank:, rank:] = weak.T
        triangle[rank:side, side:] = left.T @ triangle[rank:side, side:]
        rank, undetermined = _determined_rank(values, rank, triangle[:, side:], source)

    # The dropped directions lean on the kept ones by the rounding of the first SVD. The row space is corrected for it.
    triangle = triangular_factor(triangle[:side, :side] @ turn)
    right = turn.T @ right
    row_space = (
        right[:rank]
        + np.linalg.solve(triangle[:rank, :rank], triangle[:rank, rank:]) @ right[rank:]
    )
    directions = expand = right[:rank].T
    if 0 < rank < len(bands.scales):
        expand = shortest_inverse(
            row_space, bands.scales, 8 * EPSILON * values[0] / values[rank - 1]
        )
    found = Preconditioner(
        bands, directions, np.ones((1, rank)), np.empty(0), expand, undetermined
    )
    triangle = triangle[:rank, :rank]

    if len(by_band) > 1:
        nested, seen = _nested(
            [factor[:, :side] @ turn[:, :rank] for factor in by_band], cutoff
        )
        found = replace(
            found, directions=directions @ nested, seen=seen, expand=expand @ nested
        )
        heaviest_first = bands.factors(
            source, lambda chunk: found.coordinates(chunk)[0]
        )
        triangle = np.linalg.qr(np.concatenate(heaviest_first), mode="r")
    units = (
        column_scales(triangle) if rank else np.ones(0)
    )  # so that the light directions' gradient cannot underflow
    project = np.linalg.inv(triangle * units)
    return replace(
        found,
        seen=found.seen * units,
        project=project,
        expand=(found.expand * units) @ project,
    )


def _determined_rank(
    values: np.ndarray, rank: int, rotated_targets: np.ndarray, source: Source
) -> tuple[int, bool]:
    """How many singular values count, and whether the fit seems to need another that is lost in rounding."""
    rounding = epsilon(source.dtype) * math.sqrt(np.mean(values**2))
    rank = max(rank, int((values > _SURELY_REAL * rounding).sum()))
    possible = max(rank, int((values > _POSSIBLY_REAL * rounding).sum()))
    size = column_lengths(rotated_targets)
    noise = _SURELY_REAL * epsilon(source.dtype) * size

    def leads_down(rank: int) -> bool:
        """True dependence leaves a gap. Powers of a column far from zero lead down into rounding by even steps."""
        return (
            rank > 1 and values[rank - 1] ** 2 / values[rank - 2] < _NO_GAP * rounding
        )

    def matters(rank: int, end: int) -> bool:
        gain, rest = (
            column_lengths(rotated_targets[rank:end]) ** 2,
            column_lengths(rotated_targets[end:]),
        )
        return explains(gain, end - rank, rest, (source.length or 0) - end, noise)

    # Rounding can explain b too, by acting as an intercept or by telling classes apart. So there must be a cause.
    far = cache(partial(has_far_column, source))
    if (column_lengths(rotated_targets[rank:]) <= noise).all():
        return rank, False
    if (
        possible > rank
        and (leads_down(rank) or far())
        and (possible == len(values) or matters(rank, possible))
    ):
        rank = possible
    if rank == len(values):
        return rank, False
    if leads_down(rank):
        return rank, bool(
            (column_lengths(rotated_targets[rank:]) > _CLOSE_FIT * size).any()
        )
    return rank, matters(
        rank, max(rank, int((values > _EXACT * rounding).sum()))
    ) and far()


def _nested(by_band: list[np.ndarray], cutoff: float) -> tuple[np.ndarray, np.ndarray]:
    """An orthogonal matrix whose leading columns span the rows of the leading bands, and which each band needs."""
    rank = by_band[0].shape[1]
    turn, seen = np.eye(rank), np.zeros((len(by_band), rank))
    so_far, known = by_band[0][:0], 0
    for band, factor in enumerate(by_band):
        if known < rank:
            so_far = triangular_factor(np.concatenate([so_far, factor]))
            values = safe_svd(so_far, compute_uv=False)
            turn[:, known:] = (
                turn[:, known:]
                @ safe_svd(factor @ turn[:, known:], full_matrices=True)[2].T
            )
            known = max(known, int((values > cutoff * values[0]).sum()))
        seen[band, :known] = 1
    seen[-1] = 1
    return turn, seen
