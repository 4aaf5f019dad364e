"""A change of variables that conditions a nearly singular or unevenly weighted matrix.

S times its right singular vectors, multiplied in doubled precision, has nearly
orthogonal columns that keep their own digits, however short they are. That shows
singular values down to the rounding of the entries. With several bands, the first
directions span the heaviest band's rows, and that band is given exact zeros in the
other directions.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.kernels.dense_factors import safe_svd, triangular_factor
from commonsvd.linalg.lstsq.bands import RowBands, one_band
from commonsvd.linalg.lstsq.dependence import has_far_column
from commonsvd.linalg.lstsq.doubled import Pair, balanced_product
from commonsvd.linalg.lstsq.normal_equations import (
    FACTOR_ROUNDING,
    ScaledFactors,
    numerical_rank,
    shortest_inverse,
)
from commonsvd.linalg.lstsq.rounding_columns import is_significant
from commonsvd.linalg.lstsq.scaling import column_scales, safe_lengths
from commonsvd.linalg.lstsq.solution import chunk_part
from commonsvd.linalg.products.dense import epsilon

# Singular values, in roundings of the entries. Storing a matrix leaves about 0.2, and
# computing it up to ten.
_SURELY_REAL = 32
_POSSIBLY_REAL = 2
_EXACT = 1e-3  # what the doubled product leaves of an exact dependence is far less
_NO_GAP = 256  # the next power's value can lie some way below where the last two point
# Of ‖b‖. A smooth b keeps about the root of the cutoff in the dropped directions.
_CLOSE_FIT = 1e-7


@dataclass(frozen=True)
class Preconditioner:
    """For L = S·directions: L·project has orthonormal columns.

    `expand` takes their coefficients to a solution.
    """

    bands: RowBands
    directions: np.ndarray | None  # None if L is S itself
    # For each band, the directions' scales, and zero where it has only rounding.
    band_scales: np.ndarray
    project: np.ndarray
    expand: np.ndarray
    undetermined: bool = False  # whether rounding hides a direction that the fit needs

    @classmethod
    def of_factors(cls, source: Source, factors: ScaledFactors) -> "Preconditioner":
        """With no change of variables, for factors that are good enough."""
        bands = one_band(source, factors)
        return cls(bands, None, np.ones((1, 1)), factors.project, factors.expand)

    @property
    def rank(self) -> int:
        return self.expand.shape[1]

    @property
    def has_one_band(self) -> bool:
        return len(self.bands.weights) == 1

    def coordinates(self, chunk: Chunk) -> Pair:
        """The chunk's rows of L."""
        rows = self.bands.rows(chunk)
        if self.directions is None:
            return rows, np.zeros_like(rows)
        high, low = balanced_product(rows, self.directions)
        scales = self.band_scales[self.bands.of_chunk(chunk)]
        return high * scales, low * scales


def precondition(
    source: Source, bands: RowBands, targets: np.ndarray, cutoff: float, adaptive: bool
) -> Preconditioner:
    """With `adaptive`, values below the cutoff count if the entries determine them."""
    _, values, right = safe_svd(bands.factor)
    side = len(values)
    rank = numerical_rank(values, cutoff)

    def rotated(chunk: Chunk) -> np.ndarray:
        """[S·V, b], whose triangular factor also holds Qᵀb."""
        product, _ = balanced_product(bands.rows(chunk), right.T)
        return np.hstack([product, chunk_part(targets, chunk)])

    by_band = bands.weighted(bands.factors(source, rotated))
    triangle = triangular_factor(np.concatenate(by_band))

    # A second SVD, of the weak directions alone, gives their singular values digits.
    rotation = np.eye(side)
    undetermined = False
    if adaptive and rank < side:
        weak = slice(rank, side)
        weak_left, weak_values, weak_right = safe_svd(triangle[weak, weak])
        values[weak] = weak_values
        rotation[weak, weak] = weak_right.T
        triangle[weak, side:] = weak_left.T @ triangle[weak, side:]
        rank, undetermined = _determined_rank(values, rank, triangle[:, side:], source)
    triangle = triangular_factor(triangle[:side, :side] @ rotation)
    right = rotation.T @ right

    directions = expand = right[:rank].T
    kept_triangle = triangle[:rank, :rank]
    if 0 < rank < len(bands.scales):
        # The dropped directions lean on the kept ones by the rounding of the first SVD.
        # The row space is corrected for it.
        lean = np.linalg.solve(kept_triangle, triangle[:rank, rank:])
        row_space = right[:rank] + lean @ right[rank:]
        noise = FACTOR_ROUNDING * values[0] / values[rank - 1]
        expand = shortest_inverse(row_space, bands.scales, noise)
    found = Preconditioner(
        bands, directions, np.ones((1, rank)), np.empty(0), expand, undetermined
    )

    if len(by_band) > 1:
        kept_by_band = [factor[:, :side] @ rotation[:, :rank] for factor in by_band]
        nested, needed = _nested_basis(kept_by_band, cutoff)
        found = replace(
            found,
            directions=directions @ nested,
            band_scales=needed,
            expand=expand @ nested,
        )
        kept_triangle = _unweighted_factor(source, found)
    return _orthonormalised(found, kept_triangle)


def _unweighted_factor(source: Source, found: Preconditioner) -> np.ndarray:
    """The triangular factor of L, from its bands with the heaviest first."""
    by_band = found.bands.factors(source, lambda chunk: found.coordinates(chunk)[0])
    return np.asarray(np.linalg.qr(np.concatenate(by_band), mode="r"))


def _orthonormalised(found: Preconditioner, triangle: np.ndarray) -> Preconditioner:
    """Complete a preconditioner from the triangular factor of its L."""
    # The directions are scaled, so that the light ones' gradient cannot underflow.
    units = column_scales(triangle) if found.rank else np.ones(0)
    project = np.linalg.inv(triangle * units)
    return replace(
        found,
        band_scales=found.band_scales * units,
        project=project,
        expand=(found.expand * units) @ project,
    )


def _determined_rank(
    values: np.ndarray, rank: int, rotated_targets: np.ndarray, source: Source
) -> tuple[int, bool]:
    """How many singular values count, and whether the fit needs one that is lost."""
    rounding = epsilon(source.dtype) * math.sqrt(np.mean(values**2))
    target_norms = safe_lengths(rotated_targets)
    noise = _SURELY_REAL * epsilon(source.dtype) * target_norms
    is_far = cache(partial(has_far_column, source))

    def count_above(roundings: float, least: int) -> int:
        return max(least, int((values > roundings * rounding).sum()))

    def residual_at(rank: int) -> np.ndarray:
        return safe_lengths(rotated_targets[rank:])

    def leads_down(rank: int) -> bool:
        """True dependence leaves a gap. Powers of a far column fall by even steps."""
        if rank <= 1:
            return False
        extrapolated = values[rank - 1] ** 2 / values[rank - 2]
        return extrapolated < _NO_GAP * rounding

    def matters(rank: int, end: int) -> bool:
        """Whether the directions from `rank` to `end` explain more than chance."""
        gain = safe_lengths(rotated_targets[rank:end]) ** 2
        spare_rows = (source.length or 0) - end
        return is_significant(gain, end - rank, residual_at(end), spare_rows, noise)

    rank = count_above(_SURELY_REAL, rank)
    if (residual_at(rank) <= noise).all():
        return rank, False

    # Rounding can explain b too, by acting as an intercept or by telling classes apart.
    # So small values count only if something gives cause to expect them.
    possible = count_above(_POSSIBLY_REAL, rank)
    has_cause = possible > rank and (leads_down(rank) or is_far())
    if has_cause and (possible == len(values) or matters(rank, possible)):
        rank = possible
    if rank == len(values):
        return rank, False
    if leads_down(rank):
        return rank, bool((residual_at(rank) > _CLOSE_FIT * target_norms).any())
    return rank, matters(rank, count_above(_EXACT, rank)) and is_far()


def _nested_basis(
    by_band: list[np.ndarray], cutoff: float
) -> tuple[np.ndarray, np.ndarray]:
    """An orthogonal matrix whose leading columns span the rows of the leading bands.

    With it comes, for each band, a mask of the columns that it needs.
    """
    rank = by_band[0].shape[1]
    basis = np.eye(rank)
    needed = np.zeros((len(by_band), rank))
    so_far = by_band[0][:0]
    spanned = 0
    for band, factor in enumerate(by_band):
        if spanned < rank:
            free = basis[:, spanned:]
            _, _, right = safe_svd(factor @ free, full_matrices=True)
            basis[:, spanned:] = free @ right.T
            so_far = triangular_factor(np.concatenate([so_far, factor]))
            values = safe_svd(so_far, compute_uv=False)
            spanned = max(spanned, numerical_rank(values, cutoff))
        needed[band, :spanned] = 1
    needed[-1] = 1
    return basis, needed
