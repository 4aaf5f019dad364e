"""Least squares by factorising: the quick route if its error bound passes, and the careful one if not."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from commonsvd.engine.checks import as_array
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.errors import AccuracyWarning
from commonsvd.kernels.arrays import to_numpy
from commonsvd.linalg.lstsq.bands import best_bands, one_band
from commonsvd.linalg.lstsq.careful import invert_carefully, solve_carefully
from commonsvd.linalg.lstsq.dependence import is_plainly_dependent
from commonsvd.linalg.lstsq.doubled import balanced_product, difference
from commonsvd.linalg.lstsq.normal_equations import (
    CERTAIN,
    Corrected,
    ScaledFactors,
    column_scales,
    condition_number,
    factorise,
    rounded,
    solve,
)
from commonsvd.linalg.lstsq.preconditioned import Preconditioner, precondition
from commonsvd.linalg.lstsq.residues import Profile, find_residues, without_residues
from commonsvd.linalg.lstsq.solution import (
    CENTRE,
    LIKE_SIZES,
    Progress,
    Solution,
    column_lengths,
    spread,
)
from commonsvd.linalg.products.dense import EPSILON, double, epsilon, rank_cutoff
from commonsvd.linalg.svd.decomposition import as_dense, check_cutoff, matrix_shape

_ROUNDINGS = 64  # of ‖b‖, by which two residuals may differ and still be the same
_WELL_CONDITIONED = 1e5  # up to here the first factors correct every entry, and leave eleven digits of a null space


class _Columns(Source):
    """Some of a source's columns."""

    def __init__(self, whole: Source, columns: np.ndarray) -> None:
        super().__init__(whole.name, whole.length, (len(columns),), whole.dtype)
        self.whole, self.columns, self.template = whole, columns, whole.template

    def pieces(self, count: int) -> Iterable[tuple[int, int, Callable[[], Any]]]:
        raise NotImplementedError  # the whole source does the walking, since it may be on a cluster

    def reduce(
        self,
        function: Callable[[Chunk], Any],
        merge: Callable[[Any, Any], Any],
        **options: Any,
    ) -> Any:
        columns = self.columns.tolist()
        return self.whole.reduce(
            lambda chunk: function(replace(chunk, values=chunk.values[:, columns])),
            merge,
            **options,
        )

    def load(self) -> np.ndarray:
        return self.whole.load()[:, self.columns]


def small_solution(
    A: np.ndarray, targets: np.ndarray, dtype: np.dtype
) -> Solution | None:
    """LAPACK's solution to a small problem, if its error bound leaves thirteen digits in every entry."""
    matrix = double(as_array(A, "A", 2))
    if len(matrix) <= matrix.shape[1] or targets.dtype.kind == "c":
        return None
    scales = column_scales(matrix)
    if (
        scales.min() < 4 * len(matrix) ** 0.5 * epsilon(dtype) ** 0.5 * scales.max()
    ):  # a column may be rounding
        return None
    matrix = matrix * scales
    solution, squares, rank, values = np.linalg.lstsq(matrix, targets, 1e-3)
    if rank < len(scales):
        return None
    residual, sizes = np.sqrt(squares), np.abs(solution)
    bound = (
        2
        * EPSILON
        * values[0]
        / values[-1]
        * (sizes.max(axis=0) + residual / values[-1])
    )
    if (bound > CERTAIN * sizes).any():
        return None
    if residual.min() < 1e-3:  # the rounding of x is then a part of it that shows
        solution = rounded(solution, dtype)
        residual = column_lengths(targets - matrix @ solution)
    return Solution(
        solution * scales[:, None],
        residual,
        int(rank),
        partial(_small_condition, matrix, scales),
    )


def _small_condition(matrix: np.ndarray, scales: np.ndarray) -> float:
    factors = factorise(as_source(matrix / scales, "A", 2), EPSILON, matrix[:, :0])
    return condition_number(factors.scales, factors.factor, factors.expand)


def direct_solution(
    source: Source, targets: np.ndarray, rtol: float | None, dtype: np.dtype
) -> Solution:
    """The solution for columns `targets` of size about one, which will be given in `dtype`."""
    cutoff = check_cutoff(rtol, matrix_shape(source), source.dtype)
    width, sides = source.item_shape[0], targets.shape[1]
    if source.dtype.kind == "c":
        stacked = np.concatenate([targets.real, targets.imag])
        found = _real_solution(
            _as_real(source), stacked, cutoff, rtol is None, dtype, parts=2
        )
        left_out = tuple(column for column in found.left_out if column < width)
        x = found.x[:width] + 1j * found.x[width:]
        return replace(found, x=x, rank=(found.rank or 0) // 2, left_out=left_out)
    if targets.dtype.kind == "c":
        found = direct_solution(
            source, np.hstack([targets.real, targets.imag]), rtol, dtype
        )
        residual = np.hypot(found.residual[:sides], found.residual[sides:])
        return replace(
            found, x=found.x[:, :sides] + 1j * found.x[:, sides:], residual=residual
        )
    return _real_solution(
        source.in_any_layout(), targets, cutoff, rtol is None, dtype, parts=1
    )


def direct_inverse(
    matrix: np.ndarray, rtol: float | None, targets: np.ndarray, used: np.ndarray | None
) -> np.ndarray:
    """The pseudoinverse of the `used` columns, with the rank that `direct_solution` finds for these targets.

    With None for `used`, the columns are those that are not rounding.
    """
    source = as_source(matrix, "A", 2, allow_complex=True)
    cutoff, (height, width) = (
        check_cutoff(rtol, matrix.shape, source.dtype),
        matrix.shape,
    )
    parts = 2 if source.dtype.kind == "c" else 1
    if parts == 2:
        source, targets = _as_real(source), np.concatenate([targets.real, targets.imag])
    elif targets.dtype.kind == "c":
        targets = np.hstack([targets.real, targets.imag])
    if used is None:
        used = ~np.logical_or(
            *_residues(source, np.tile(column_lengths(double(matrix)), parts), parts)
        )[:width]
    inverse = np.zeros((parts * width, parts * height))
    if used.any():
        columns = np.flatnonzero(np.tile(used, parts))
        source = _Columns(source, columns)
        factors = factorise(source, cutoff, targets)
        inverse[columns] = invert_carefully(
            source, _preconditioner(source, factors, targets, cutoff, rtol is None)
        )
    return (
        inverse
        if parts == 1
        else inverse[:width, :height] + 1j * inverse[width:, :height]
    )


def _as_real(source: Source) -> Source:
    """A complex matrix as a real one of twice the size."""
    matrix = to_numpy(as_dense(source))
    return as_source(
        np.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]]), "A", 2
    )


def _real_solution(
    source: Source,
    targets: np.ndarray,
    cutoff: float,
    adaptive: bool,
    dtype: np.dtype,
    parts: int,
) -> Solution:
    width = source.item_shape[0]
    require_memory(
        64 * width * min(width, len(targets)), f"Least squares with {width} unknowns"
    )
    factors = factorise(source, cutoff, targets)

    def with_columns(used: np.ndarray) -> Solution:
        some, own = source, factors
        if not used.all():
            some = _Columns(source, np.flatnonzero(used))
            own = factorise(some, cutoff, targets)
        found = _checked(some, own, targets, cutoff, adaptive, dtype)
        even = (
            own.rank == found.rank and own.condition * spread(own.scales) < LIKE_SIZES
        )
        if found.rank == len(targets) < len(own.scales) and not even:
            return _by_transposing(some, targets, cutoff, dtype, found)
        return found

    sizes = np.abs(factors.factor).max(axis=0) / factors.scales
    return without_residues(*_residues(source, sizes, parts), targets, with_columns)


def _by_transposing(
    source: Source, targets: np.ndarray, cutoff: float, dtype: np.dtype, found: Solution
) -> Solution:
    """For independent rows. Scaling columns changes which x is shortest, whereas the transpose scales only rows."""
    matrix = double(source.load())
    transposed, nothing = as_source(matrix.T, "A", 2), matrix.T[:, :0]
    preconditioner = _preconditioner(
        transposed, factorise(transposed, cutoff, nothing), nothing, cutoff, True
    )
    if preconditioner.expand.shape[1] < len(matrix):
        return found
    inverse = invert_carefully(transposed, preconditioner).T
    x, progress = inverse @ targets, Progress()
    while True:
        step = inverse @ difference(targets, balanced_product(matrix, x))[0]
        x = x + step
        if not progress.continues(step, x):
            break
    x = rounded(x, dtype)
    return replace(
        found,
        x=x,
        residual=column_lengths(difference(targets, balanced_product(matrix, x))[0]),
        doubt=None,
    )


def _residues(
    source: Source, sizes: np.ndarray, parts: int
) -> tuple[np.ndarray, np.ndarray]:
    """`find_residues` for a source. A complex matrix has two `parts`, and a column is rounding if both its own are."""
    count, width = (source.length or 0) // parts, len(sizes) // parts

    def profile_of(columns: np.ndarray) -> Profile:
        if (
            parts == 2
        ):  # the upper half holds the real and the imaginary parts, each as columns of their own
            return Profile.of(source.load()[:count, columns])
        return _Columns(source, columns).reduce(
            lambda chunk: Profile.of(to_numpy(chunk.values)),
            Profile.merged,
            check=False,
        )

    sure, suspect = find_residues(sizes, count, source.dtype, profile_of)
    if parts == 1:
        return sure, suspect
    either = (sure | suspect).reshape(2, width).all(axis=0)
    both = sure.reshape(2, width).all(axis=0)
    return np.tile(both, 2), np.tile(either & ~both, 2)


def _checked(
    source: Source,
    factors: ScaledFactors,
    targets: np.ndarray,
    cutoff: float,
    adaptive: bool,
    dtype: np.dtype,
) -> Solution:
    preconditioner = None
    usable = (
        factors.rank == len(factors.scales) or factors.condition < _WELL_CONDITIONED
    )
    dropped = factors.rank < min(factors.factor.shape)
    if dropped and not (usable and is_plainly_dependent(source, factors, cutoff)):
        preconditioner = _preconditioner(source, factors, targets, cutoff, adaptive)
        usable &= (
            preconditioner.expand.shape[1] == factors.rank
            and not preconditioner.undetermined
        )
        usable &= len(preconditioner.bands.weights) == 1
    if usable and (quick := solve(source, factors, targets, dtype)).certain:
        return _as_solution(quick, factors)

    if usable and factors.condition < _WELL_CONDITIONED:
        preconditioner = Preconditioner.of_factors(source, factors)
    preconditioner = preconditioner or _preconditioner(
        source, factors, targets, cutoff, adaptive
    )
    solution, residual, certain = solve_carefully(
        source, preconditioner, targets, dtype, cutoff
    )
    scales, rank = preconditioner.bands.scales, preconditioner.expand.shape[1]
    doubt = None
    if preconditioner.undetermined:
        doubt = AccuracyWarning(
            f"the columns of A differ only by rounding, so a closer fit may exist: {CENTRE}"
        )
    elif not certain:
        doubt = AccuracyWarning(
            "x does not fit the smallest rows of A to their own precision: bring rows to one size"
        )
    truncated = (
        rank < min(factors.factor.shape) and len(preconditioner.bands.weights) == 1
    )
    if truncated and factors.condition > _WELL_CONDITIONED:
        # So near the cutoff, the rounding of x can cost more than further directions gain.
        quick = solve(source, factors, targets, dtype)
        if (
            residual
            > 1.01 * quick.residual
            + _ROUNDINGS * epsilon(dtype) * column_lengths(targets)
        ).any():
            return replace(_as_solution(quick, factors), doubt=doubt)
    condition = partial(
        condition_number,
        scales,
        factors.factor * (scales / factors.scales),
        preconditioner.expand,
    )
    return Solution(solution * scales[:, None], residual, rank, condition, doubt=doubt)


def _as_solution(quick: Corrected, factors: ScaledFactors) -> Solution:
    condition = partial(
        condition_number, factors.scales, factors.factor, factors.expand
    )
    return Solution(
        quick.solution * factors.scales[:, None],
        quick.residual,
        factors.rank,
        condition,
    )


def _preconditioner(
    source: Source,
    factors: ScaledFactors,
    targets: np.ndarray,
    cutoff: float,
    adaptive: bool,
) -> Preconditioner:
    if adaptive or cutoff <= rank_cutoff(matrix_shape(source), source.dtype):
        bands = best_bands(source, factors, targets, cutoff)
    else:  # the user's cutoff is a share of the norm
        bands = one_band(source, factors)
    return precondition(source, bands, targets, cutoff, adaptive)
