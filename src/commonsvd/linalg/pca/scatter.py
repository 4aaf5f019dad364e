"""Principal axes from the scatter matrix, which is quick but squares the values."""

import math
from dataclasses import replace

import numpy as np

from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.sources.source import Source
from commonsvd.engine.thresholds import PCA_REMAINDER_SIDE
from commonsvd.kernels.arrays import Array, like, to_numpy
from commonsvd.kernels.products import squared_sizes
from commonsvd.linalg.pca.columns import in_units, unit_scales
from commonsvd.linalg.pca.moments import RowMean, source_scatter
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.solvers import Wanted, check_wanted, finished, kept_count
from commonsvd.linalg.products.dense import (
    adjoint,
    epsilon,
    rank_cutoff,
)
from commonsvd.linalg.svd.eigenpairs import Eigenpairs
from commonsvd.linalg.svd.lanczos import matrix_eigenpairs

# The smallest share of the largest variance that a scatter matrix gives to about nine
# digits.
_RESOLVED_VARIANCE = 1e-7

# How far below its columns' variance a component may be, for five digits in float32.
_SINGLE_CANCELLATION = 32

# The roundings to which long runs of equal products add up in a scatter matrix, at
# worst.
_SUM_ROUNDINGS = 128

# A larger sum of squares might overflow in the sums and products that follow.
_MOST_SQUARES = 1e290


def of_scatter(
    source: Source, wanted: Wanted, dtype: np.dtype, scale: bool
) -> Principal | None:
    """From the eigenpairs of the scatter matrix, which takes one pass.

    None if the smallest variance wanted is too near the rounding of the sums, or if
    squares are out of range.
    """
    sums = source_scatter(source)
    wanted = check_wanted(wanted, sums.count, len(sums.mean))
    if not _is_in_range(to_numpy(sums.scatter), source.dtype, each=scale):
        return None
    if not scale:
        return _of_sums(sums, sums.scatter, wanted, dtype, source.dtype)

    units = unit_scales(sums, np.sqrt(to_numpy(sums.scatter.diagonal()).real), dtype)
    standard = sums.scatter / like(units, sums.scatter)
    standard /= like(units[:, None], standard)
    found = _of_sums(in_units(sums, units), standard, wanted, dtype, source.dtype)
    return found and replace(found, mean=sums.mean, scale=units)


def _of_sums(
    sums: RowMean, scatter: Array, wanted: Wanted, dtype: np.dtype, summed_in: np.dtype
) -> Principal | None:
    width = len(sums.mean)
    count = width
    if width > PCA_REMAINDER_SIDE and isinstance(wanted, int):
        count = wanted
    with quiet_blas(width):
        pairs = matrix_eigenpairs(scatter, count)
    squares = to_numpy(scatter).diagonal().real
    varying = int(np.count_nonzero(squares))
    values = np.sqrt(np.maximum(pairs.values, 0))
    values[varying:] = 0  # one for each constant column
    norm = math.sqrt(squares.sum())

    kept = kept_count(wanted, values, norm, min(sums.count, width))
    needed = pairs.leading(min(kept, varying))
    error = _scatter_error(needed, squares, summed_in)
    if error is None:
        return None

    axes = adjoint(pairs.vectors)
    remainder = None
    if width <= PCA_REMAINDER_SIDE or kept == width:
        remainder = values[kept:, None] * to_numpy(axes[kept:])
    found = finished(sums, axes[:kept], values[:kept], norm, dtype, remainder)
    return replace(
        found,
        residual=found.residual + error,
        following=math.sqrt(max(needed.following, 0)),
        route="gram",
    )


def _is_in_range(scatter: np.ndarray, dtype: np.dtype, each: bool) -> bool:
    """Whether no square has overflowed, or underflowed where it counts.

    With `each` it counts in every column.
    """
    squares = scatter.diagonal().real
    limits = np.finfo(dtype)
    if not np.isfinite(squares).all():
        return False
    least = limits.tiny / limits.eps**4
    if not least < squares.max() < _MOST_SQUARES:
        return False
    if each and ((squares != 0) & (squares < least)).any():
        return False
    # A column without squares, but with other products, is tiny and not constant.
    return not scatter[squares == 0].any()


def _scatter_error(
    pairs: Eigenpairs, squares: np.ndarray, dtype: np.dtype
) -> float | None:
    """The relative error of these variances, or None if it is too large.

    `squares` is the diagonal of the scatter matrix, and `dtype` that of its sums.
    """
    if pairs.values[-1] < _RESOLVED_VARIANCE * pairs.values[0]:
        return None
    # The sums err with the variance of the columns that an axis is made of.
    of_columns = squares @ squared_sizes(to_numpy(pairs.vectors))
    cancellation = float((of_columns / pairs.values).max())
    if dtype == np.float32 and cancellation > _SINGLE_CANCELLATION:
        return None
    of_sums = _SUM_ROUNDINGS * epsilon(dtype) * max(cancellation, 1)

    width = len(squares)
    rounding = rank_cutoff((width, width), np.float64) * pairs.values[0]
    of_solving = float(((pairs.errors + rounding) / pairs.values).max())
    return of_sums + of_solving
