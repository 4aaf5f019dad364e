"""Least squares by factorising.

The seminormal equations serve if their error bound passes, and preconditioned
refinement if it does not. `adaptive` is true where the user gave no `rtol`, so that the
data may decide on singular values near the cutoff.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.errors import AccuracyWarning
from commonsvd.kernels.arrays import double, real_dtype, to_numpy
from commonsvd.linalg.lstsq.bands import best_bands, one_band
from commonsvd.linalg.lstsq.column_space import column_space, refined_space
from commonsvd.linalg.lstsq.dependence import is_plainly_dependent
from commonsvd.linalg.lstsq.design import Design
from commonsvd.linalg.lstsq.doubled import accurate_residual
from commonsvd.linalg.lstsq.iterative_refinement import (
    invert_preconditioned,
    solve_preconditioned,
)
from commonsvd.linalg.lstsq.normal_equations import (
    Corrected,
    ScaledFactors,
    condition_number,
    factorise,
    solve_seminormal,
)
from commonsvd.linalg.lstsq.preconditioned import Preconditioner, precondition
from commonsvd.linalg.lstsq.rounding_columns import (
    RESIDUAL_ROUNDINGS,
    ColumnProfile,
    find_rounding_columns,
    without_rounding_columns,
)
from commonsvd.linalg.lstsq.scaling import (
    LIKE_SIZES,
    dynamic_range,
    rounded,
    safe_lengths,
)
from commonsvd.linalg.lstsq.solution import (
    CENTRING_ADVICE,
    CorrectionMonitor,
    Solution,
    real_sides,
)
from commonsvd.linalg.products.dense import epsilon, rank_cutoff
from commonsvd.linalg.svd.decomposition import as_dense, check_cutoff, matrix_shape

# Up to here the first factors correct every entry, and leave eleven digits of a null
# space.
_WELL_CONDITIONED = 1e5
_WORSE_FIT = 1.01  # a residual that is larger by a percent is no longer as good
_KEPT_VALUES = 1 << 15  # so small a matrix is kept, to refine its standard errors
_FACTOR_CELL_BYTES = 64  # eight float64 matrices of the factor's shape


class _ColumnSubset(Source):
    """Some of a source's columns."""

    def __init__(self, whole: Source, columns: np.ndarray) -> None:
        super().__init__(whole.name, whole.length, (len(columns),), whole.dtype)
        self.whole = whole
        self.columns = columns
        self.template = whole.template
        self.weights = whole.weights

    def pieces(self, count: int) -> Iterable[tuple[int, int, Callable[[], Any]]]:
        # The whole source does the walking, since it may be on a cluster.
        raise NotImplementedError

    def reduce(
        self,
        function: Callable[[Chunk], Any],
        merge: Callable[[Any, Any], Any],
        **options: Any,
    ) -> Any:
        columns = self.columns.tolist()

        def of_chunk(chunk: Chunk) -> Any:
            return function(replace(chunk, values=chunk.values[:, columns]))

        return self.whole.reduce(of_chunk, merge, **options)

    def load(self) -> np.ndarray:
        return self.whole.load()[:, self.columns]


def direct_solution(
    source: Source, targets: np.ndarray, rtol: float | None, dtype: np.dtype
) -> Solution:
    """The solution for columns `targets` of size about one, to be given in `dtype`."""
    cutoff = check_cutoff(rtol, matrix_shape(source), source.dtype)
    adaptive = rtol is None
    if source.dtype.kind == "c":
        width = source.item_shape[0]
        stacked = np.concatenate([targets.real, targets.imag])
        real = _as_real(source)
        found = _real_solution(real, stacked, cutoff, adaptive, dtype, parts=2)
        x = found.x[:width] + 1j * found.x[width:]
        left_out = tuple(column for column in found.left_out if column < width)
        rank = (found.rank or 0) // 2
        return replace(found, x=x, rank=rank, left_out=left_out, column_space=None)
    if targets.dtype.kind == "c":
        found = direct_solution(source, real_sides(targets), rtol, dtype)
        return found.with_complex_sides()
    source = source.in_any_layout()
    found = _real_solution(source, targets, cutoff, adaptive, dtype, parts=1)
    if source.size > _KEPT_VALUES or found.column_space is None:
        return found
    kept = np.array(source.load(), np.float64)
    return replace(found, column_space=partial(refined_space, found.column_space, kept))


def direct_inverse(
    matrix: np.ndarray, rtol: float | None, targets: np.ndarray, used: np.ndarray | None
) -> np.ndarray:
    """The pseudoinverse of the `used` columns, or of those that are not rounding.

    It has the rank that `direct_solution` finds for these targets.
    """
    height, width = matrix.shape
    source = as_source(matrix, "A", 2, allow_complex=True)
    cutoff = check_cutoff(rtol, matrix.shape, source.dtype)
    parts = 1
    if source.dtype.kind == "c":
        parts = 2
        source = _as_real(source)
        targets = np.concatenate([targets.real, targets.imag])
    elif targets.dtype.kind == "c":
        targets = real_sides(targets)
    if used is None:
        sizes = np.tile(safe_lengths(double(matrix)), parts)
        sure, suspect = _rounding_columns(source, sizes, parts)
        used = ~(sure | suspect)[:width]

    inverse = np.zeros((parts * width, parts * height))
    if used.any():
        columns = np.flatnonzero(np.tile(used, parts))
        source = _ColumnSubset(source, columns)
        factors = factorise(source, cutoff, targets)
        preconditioner = _preconditioner(source, factors, targets, cutoff, rtol is None)
        inverse[columns] = invert_preconditioned(source, preconditioner)
    if parts == 1:
        return inverse
    return inverse[:width, :height] + 1j * inverse[width:, :height]


def _as_real(source: Source) -> Source:
    """A complex matrix as a real one of twice the size, which has two `parts`."""
    matrix = to_numpy(as_dense(source))
    blocks = [[matrix.real, -matrix.imag], [matrix.imag, matrix.real]]
    return as_source(np.block(blocks).astype(real_dtype(source.dtype)), "A", 2)


def _real_solution(
    source: Source,
    targets: np.ndarray,
    cutoff: float,
    adaptive: bool,
    dtype: np.dtype,
    parts: int,
) -> Solution:
    """The solution for a real matrix, without its columns that hold only rounding."""
    height = len(targets)
    width = source.item_shape[0]
    needed = _FACTOR_CELL_BYTES * width * min(width, height)
    require_memory(needed, f"Least squares with {width} unknowns")
    all_factors = factorise(source, cutoff, targets)

    def with_columns(used: np.ndarray) -> Solution:
        subset = source
        factors = all_factors
        if not used.all():
            subset = _ColumnSubset(source, np.flatnonzero(used))
            factors = factorise(subset, cutoff, targets)
        found = _checked_solution(subset, factors, targets, cutoff, adaptive, dtype)
        loss = factors.condition * dynamic_range(factors.scales)
        is_even = factors.rank == found.rank and loss < LIKE_SIZES
        has_independent_rows = found.rank == height < len(factors.scales)
        if has_independent_rows and not is_even:
            return _by_transposing(subset, targets, cutoff, dtype, found)
        return found

    sizes = np.abs(all_factors.factor).max(axis=0) / all_factors.scales
    sure, suspect = _rounding_columns(source, sizes, parts)
    return without_rounding_columns(sure, suspect, targets, with_columns)


def _by_transposing(
    source: Source, targets: np.ndarray, cutoff: float, dtype: np.dtype, found: Solution
) -> Solution:
    """The shortest solution for independent rows, or `found` if they are not so.

    Scaling columns changes which x is shortest, whereas the transpose scales only rows.
    """
    matrix = double(source.load())
    transposed = as_source(matrix.T, "A", 2)
    no_targets = matrix.T[:, :0]
    factors = factorise(transposed, cutoff, no_targets)
    preconditioner = _preconditioner(transposed, factors, no_targets, cutoff, True)
    if preconditioner.rank < len(matrix):
        return found

    inverse = invert_preconditioned(transposed, preconditioner).T
    x = inverse @ targets
    monitor = CorrectionMonitor()
    while True:
        step = inverse @ accurate_residual(targets, matrix, x)[0]
        x = x + step
        if not monitor.continues(step, x):
            break
    x = rounded(x, dtype)
    residual = safe_lengths(accurate_residual(targets, matrix, x)[0])
    return replace(found, x=x, residual=residual, route="preconditioned", warning=None)


def _rounding_columns(
    source: Source, sizes: np.ndarray, parts: int
) -> tuple[np.ndarray, np.ndarray]:
    """`find_rounding_columns` for a source. Both `parts` of a column must be so."""
    count = (source.length or 0) // parts
    width = len(sizes) // parts

    def of_chunk(chunk: Chunk) -> ColumnProfile:
        return ColumnProfile.of(to_numpy(chunk.values))

    def profile_of(columns: np.ndarray) -> ColumnProfile:
        if parts == 2:
            # The upper half holds the real and the imaginary parts, side by side.
            return ColumnProfile.of(source.load()[:count, columns])
        # Weights would hide that a column is constant.
        plain = source.unweighted() if isinstance(source, Design) else source
        subset = _ColumnSubset(plain, columns)
        return subset.reduce(of_chunk, ColumnProfile.merged, check=False)

    sure, suspect = find_rounding_columns(sizes, count, source.dtype, profile_of)
    if parts == 1:
        return sure, suspect
    both_flagged = (sure | suspect).reshape(2, width).all(axis=0)
    both_sure = sure.reshape(2, width).all(axis=0)
    return np.tile(both_sure, 2), np.tile(both_flagged & ~both_sure, 2)


def _checked_solution(
    source: Source,
    factors: ScaledFactors,
    targets: np.ndarray,
    cutoff: float,
    adaptive: bool,
    dtype: np.dtype,
) -> Solution:
    """By the seminormal equations where they are certified, or else preconditioned."""
    is_well_conditioned = factors.condition < _WELL_CONDITIONED
    usable = factors.rank == len(factors.scales) or is_well_conditioned

    # A rank that is not full needs a second opinion, unless every row confirms it.
    preconditioner = None
    is_truncated = factors.rank < min(factors.factor.shape)
    if is_truncated and not (usable and is_plainly_dependent(source, factors, cutoff)):
        preconditioner = _preconditioner(source, factors, targets, cutoff, adaptive)
        usable = usable and _confirms(preconditioner, factors)

    if usable:
        corrected = solve_seminormal(source, factors, targets, dtype)
        if corrected.certified:
            return _seminormal_solution(corrected, factors)

    if usable and is_well_conditioned:
        preconditioner = Preconditioner.of_factors(source, factors)
    elif preconditioner is None:
        preconditioner = _preconditioner(source, factors, targets, cutoff, adaptive)
    found = _refined_solution(source, factors, preconditioner, targets, cutoff, dtype)

    # So near the cutoff, the rounding of x can cost more than further directions gain.
    is_truncated = preconditioner.rank < min(factors.factor.shape)
    is_ill_conditioned = factors.condition > _WELL_CONDITIONED
    if is_truncated and preconditioner.has_one_band and is_ill_conditioned:
        corrected = solve_seminormal(source, factors, targets, dtype)
        rounding = RESIDUAL_ROUNDINGS * epsilon(dtype) * safe_lengths(targets)
        if (found.residual > _WORSE_FIT * corrected.residual + rounding).any():
            closer = _seminormal_solution(corrected, factors)
            return replace(closer, warning=found.warning)
    return found


def _confirms(preconditioner: Preconditioner, factors: ScaledFactors) -> bool:
    """Whether the closer look found nothing that the first factors miss."""
    has_same_rank = preconditioner.rank == factors.rank
    is_plain = preconditioner.has_one_band and not preconditioner.undetermined
    return has_same_rank and is_plain


def _seminormal_solution(corrected: Corrected, factors: ScaledFactors) -> Solution:
    scales = factors.scales
    x = corrected.solution * scales[:, None]
    condition = partial(condition_number, scales, factors.factor, factors.expand)
    return Solution(
        x=x,
        residual=corrected.residual,
        rank=factors.rank,
        condition=condition,
        route=factors.method,
        column_space=partial(column_space, factors, factors.expand, scales),
    )


def _refined_solution(
    source: Source,
    factors: ScaledFactors,
    preconditioner: Preconditioner,
    targets: np.ndarray,
    cutoff: float,
    dtype: np.dtype,
) -> Solution:
    refined = solve_preconditioned(source, preconditioner, targets, dtype, cutoff)
    warning = None
    if preconditioner.undetermined:
        warning = AccuracyWarning(
            "the columns of A differ only by rounding, so a closer fit may exist: "
            f"{CENTRING_ADVICE}"
        )
    elif not refined.certified:
        warning = AccuracyWarning(
            "x does not fit the smallest rows of A to their own precision: "
            "bring rows to one size"
        )
    scales = preconditioner.bands.scales
    factor = factors.factor * (scales / factors.scales)
    return Solution(
        x=refined.solution * scales[:, None],
        residual=refined.residual,
        rank=preconditioner.rank,
        condition=partial(condition_number, scales, factor, preconditioner.expand),
        route="preconditioned",
        warning=warning,
        column_space=partial(column_space, factors, preconditioner.expand, scales),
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
    else:  # the user's cutoff is a share of the norm, which bands would change
        bands = one_band(source, factors)
    return precondition(source, bands, targets, cutoff, adaptive)
