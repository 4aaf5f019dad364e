"""The three ways to principal axes: from a scatter matrix, a spread or an operator.

`routes.py` chooses among them. One that returns None could not resolve every component
asked for. Throughout, `dtype` is that in which the user gave the rows.
"""

import math
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import PCA_REMAINDER_SIDE, SMALL_PCA_VALUES
from commonsvd.kernels.arrays import Array, double, like, to_numpy
from commonsvd.kernels.memory_layout import with_contiguous_rows
from commonsvd.linalg.pca.moments import RowMean, Spread, source_scatter
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.rounding import centring_error, null_components
from commonsvd.linalg.products.dense import (
    compressed_if_tall,
    epsilon,
    extend_orthonormal,
    length,
    padded,
    rank_cutoff,
    row_signs,
)
from commonsvd.linalg.products.operators import DenseOperator, Operator
from commonsvd.linalg.products.streamed_operator import flat_rows
from commonsvd.linalg.svd.eigenpairs import Eigenpairs
from commonsvd.linalg.svd.lanczos import matrix_eigenpairs
from commonsvd.linalg.svd.shares import count_for_share
from commonsvd.linalg.svd.stopping import Stopping
from commonsvd.linalg.svd.thin import rounding_errors, thin_svd
from commonsvd.linalg.svd.truncated import check_rank, leading_triplets

# A count of components, a share of the variance, or None for all.
Wanted: TypeAlias = int | float | None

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

# A smaller share of the variance would lose half its digits if found by subtraction.
_LEAST_REST_IN_DOUBLE = 1e-8
_LEAST_REST_IN_SINGLE = 1e-3


def check_wanted(wanted: Wanted, count: int | None, width: int) -> Wanted:
    """`n_components`, checked against a shape whose length may be unknown."""
    if wanted is None:
        return None
    return check_rank(wanted, min(count or width, width), "n_components")


def of_scatter(source: Source, wanted: Wanted, dtype: np.dtype) -> Principal | None:
    """From the eigenpairs of the scatter matrix, which takes one pass.

    None if the smallest variance wanted is too near the rounding of the sums, or if
    squares are out of range.
    """
    sums = source_scatter(source)
    width = len(sums.mean)
    wanted = check_wanted(wanted, sums.count, width)
    scatter = to_numpy(sums.scatter)
    if not _is_in_range(scatter, source.dtype):
        return None

    count = width
    if width > PCA_REMAINDER_SIDE and isinstance(wanted, int):
        count = wanted
    with quiet_blas(width):
        pairs = matrix_eigenpairs(sums.scatter, count)
    squares = scatter.diagonal()
    varying = int(np.count_nonzero(squares))
    values = np.sqrt(np.maximum(pairs.values, 0))
    values[varying:] = 0  # one for each constant column
    norm = math.sqrt(squares.sum())

    kept = _kept_count(wanted, values, norm, min(sums.count, width))
    needed = pairs.leading(min(kept, varying))
    error = _scatter_error(needed, squares, source.dtype)
    if error is None:
        return None

    axes = pairs.vectors.mT
    remainder = None
    if width <= PCA_REMAINDER_SIDE or kept == width:
        remainder = values[kept:, None] * to_numpy(axes[kept:])
    found = _finished(sums, axes[:kept], values[:kept], norm, dtype, remainder)
    return replace(
        found,
        residual=found.residual + error,
        following=math.sqrt(max(needed.following, 0)),
        route="gram",
    )


def _is_in_range(scatter: np.ndarray, dtype: np.dtype) -> bool:
    """Whether no square has overflowed, or underflowed where it counts."""
    squares = scatter.diagonal()
    limits = np.finfo(dtype)
    if not np.isfinite(squares).all():
        return False
    if not limits.tiny / limits.eps**4 < squares.max() < _MOST_SQUARES:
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
    of_columns = squares @ to_numpy(pairs.vectors) ** 2
    cancellation = float((of_columns / pairs.values).max())
    if dtype == np.float32 and cancellation > _SINGLE_CANCELLATION:
        return None
    of_sums = _SUM_ROUNDINGS * epsilon(dtype) * max(cancellation, 1)

    width = len(squares)
    rounding = rank_cutoff((width, width), np.float64) * pairs.values[0]
    of_solving = float(((pairs.errors + rounding) / pairs.values).max())
    return of_sums + of_solving


def of_spread(
    spread: Spread,
    wanted: Wanted,
    dtype: np.dtype,
    stopping: Stopping,
    whole: bool = False,
) -> Principal:
    """The PCA of summarised rows, with axes in double precision.

    With `whole`, the remainder is kept however large it is.
    """
    rows = double(spread.rows())
    width = len(spread.mean)
    if whole or width <= PCA_REMAINDER_SIDE or len(rows) * width <= SMALL_PCA_VALUES:
        return _by_whole_svd(rows, spread, wanted, dtype)
    found = of_operator(DenseOperator(rows), spread, wanted, dtype, stopping)
    assert found is not None  # double precision always gives an answer
    centred = ArraySource(rows, "X", np.dtype(np.float64))
    return with_rest(found, centred, np.zeros(width))


def _by_whole_svd(
    rows: Array, summary: RowMean, wanted: Wanted, dtype: np.dtype
) -> Principal:
    """From all singular triplets of rows that are already centred."""
    width = len(summary.mean)
    rows = compressed_if_tall(rows)
    if not len(rows):  # the spread of a single row
        rows = like(np.zeros((1, width)), rows)
    _, values, axes = thin_svd(rows)
    values = to_numpy(values)
    rounding = rounding_errors(rows, values, axes)
    values = np.where(values > rounding, values, 0)
    norm = length(values)

    kept = _kept_count(wanted, values, norm, min(summary.count, width))
    remainder = values[kept:, None] * to_numpy(axes[kept:])
    axes = extend_orthonormal(padded(axes[:kept], kept), len(axes))
    found = _finished(summary, axes, values[:kept], norm, dtype, remainder)

    reported = np.isin(values, found.singular_values) & (values > 0)
    error = float(np.max(rounding[reported] / values[reported], initial=0.0))
    left_out = np.append(values[kept:], 0)
    return replace(
        found,
        residual=found.residual + error,
        following=float(left_out[0]),
        rest=length(left_out),
        route="lapack",
    )


def of_operator(
    matrix: Operator,
    summary: RowMean,
    wanted: Wanted,
    dtype: np.dtype,
    stopping: Stopping,
) -> Principal | None:
    """From the leading triplets of the centred rows.

    None if they are in single precision, and that does not suffice.
    """
    most = min(summary.count, matrix.shape[1])
    rank = wanted or most
    # A spread has one row fewer than the data, so the last axis may have to be added.
    spare = max(0, int(rank) - matrix.shape[0])
    stopping = replace(stopping, from_single=dtype == np.float32)
    triplets = leading_triplets(matrix, rank - spare, stopping, spare)
    if triplets is None:
        return None

    count = len(triplets.values)
    axes = extend_orthonormal(padded(triplets.right, count + spare), count)
    values = np.where(triplets.values > triplets.rounding, triplets.values, 0)
    remainder = np.empty((0, matrix.shape[1])) if len(axes) == most else None
    norm = matrix.norm() / matrix.scale
    found = _finished(summary, axes, values, norm, dtype, remainder)

    reported = np.isin(triplets.values, found.singular_values)
    # Like a whole SVD, the set of all components may end in rounding without a warning.
    triplets.warn_if_short(stopping.tol, reported & (wanted is not None))
    return replace(
        found,
        residual=found.residual + triplets.relative_error(reported),
        n_iter=triplets.n_iter or 1,
        following=float(triplets.following),
        route=triplets.route,
    )


def with_rest(found: Principal, rows: Source, shift: np.ndarray) -> Principal:
    """With the norm of what the axes leave out measured, by a pass, if it is tiny.

    The total less the axes' part would then be mostly rounding.
    """
    has_all_axes = len(found.axes) >= min(found.count - 1, len(found.mean))
    if has_all_axes or found.singular_values[-1] == 0 or found.rest is not None:
        return found
    is_single = rows.dtype == np.float32
    least = _LEAST_REST_IN_SINGLE if is_single else _LEAST_REST_IN_DOUBLE
    if 1 - found.shares.sum() >= least:
        return found
    axes = double(found.axes)

    def left_out(chunk: Chunk) -> float:
        rest = flat_rows(chunk) - like(shift, chunk.values)
        along = like(axes, rest)
        for _ in range(2):  # once leaves the rounding of the axes
            rest = rest - (rest @ along.mT) @ along
        if chunk.weights is not None:
            rest = rest * like(np.sqrt(chunk.weights)[:, None], rest)
        return length(rest)

    return replace(found, rest=rows.widened().reduce(left_out, math.hypot, check=False))


def _kept_count(wanted: Wanted, values: np.ndarray, norm: float, most: int) -> int:
    if wanted is None:
        return most
    if isinstance(wanted, float):
        return count_for_share(values, norm, wanted) or most
    return wanted


def _finished(
    summary: RowMean,
    axes: Array,
    values: np.ndarray,
    norm: float,
    dtype: np.dtype,
    remainder: np.ndarray | None,
) -> Principal:
    """With standard signs, and the components that are only rounding zero and last."""
    values = np.concatenate([values, np.zeros(len(axes) - len(values))])
    null = null_components(summary, axes, values, dtype)
    if (null[:-1] & ~null[1:]).any():
        order = np.argsort(null, kind="stable")
        axes = axes[order.tolist()]
        values = values[order]
        null = null[order]
    values = np.where(null, 0, values)

    axes = with_contiguous_rows(axes)
    axes *= row_signs(axes)
    return Principal(
        mean=summary.mean,
        axes=axes,
        singular_values=values,
        norm=norm,
        count=summary.count,
        freedom=summary.count - 1,
        residual=epsilon(dtype) + centring_error(summary, axes, values),
        remainder=remainder,
    )
