"""Principal axes from a spread or an operator. `scatter.py` has the third way.

`routes.py` chooses among them. One that returns None could not resolve every component
asked for. Throughout, `dtype` is that in which the user gave the rows.
"""

import math
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import PCA_REMAINDER_SIDE, SMALL_PCA_VALUES
from commonsvd.kernels.arrays import (
    Array,
    double,
    like,
    numpy_dtype,
    real_dtype,
    to_numpy,
)
from commonsvd.kernels.memory_layout import with_contiguous_rows
from commonsvd.linalg.pca.columns import standard_spread
from commonsvd.linalg.pca.moments import RowMean, Spread
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.rounding import centring_error, null_components
from commonsvd.linalg.products.dense import (
    adjoint,
    compressed_if_tall,
    epsilon,
    extend_orthonormal,
    length,
    padded,
    row_signs,
)
from commonsvd.linalg.products.operators import DenseOperator, Operator
from commonsvd.linalg.products.streamed_operator import flat_rows
from commonsvd.linalg.svd.factors import IN_DOUBLE
from commonsvd.linalg.svd.shares import count_for_share
from commonsvd.linalg.svd.stopping import Stopping
from commonsvd.linalg.svd.thin import rounding_errors, thin_svd
from commonsvd.linalg.svd.truncated import check_rank, leading_triplets

# A count of components, a share of the variance, or None for all.
Wanted: TypeAlias = int | float | None

# A smaller share of the variance would lose half its digits if found by subtraction.
_LEAST_REST_IN_DOUBLE = 1e-8
_LEAST_REST_IN_SINGLE = 1e-3


def check_wanted(wanted: Wanted, count: int | None, width: int) -> Wanted:
    """`n_components`, checked against a shape whose length may be unknown."""
    if wanted is None:
        return None
    return check_rank(wanted, min(count or width, width), "n_components")


def of_spread(
    spread: Spread,
    wanted: Wanted,
    dtype: np.dtype,
    stopping: Stopping,
    whole: bool = False,
    scale: bool = False,
) -> Principal:
    """The PCA of summarised rows, with axes in double precision.

    With `whole`, the remainder is kept however large it is.
    """
    if scale:
        standard, units = standard_spread(spread, dtype)
        in_units = of_spread(standard, wanted, dtype, stopping, whole)
        return replace(in_units, mean=spread.mean, scale=units)
    rows = double(spread.rows())
    width = len(spread.mean)
    if whole or width <= PCA_REMAINDER_SIDE or len(rows) * width <= SMALL_PCA_VALUES:
        return _by_whole_svd(rows, spread, wanted, dtype)
    found = of_operator(DenseOperator(rows), spread, wanted, dtype, stopping)
    assert found is not None  # double precision always gives an answer
    centred = ArraySource(rows, "X", numpy_dtype(rows))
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

    kept = kept_count(wanted, values, norm, min(summary.count, width))
    remainder = values[kept:, None] * to_numpy(axes[kept:])
    axes = extend_orthonormal(padded(axes[:kept], kept), len(axes))
    found = finished(summary, axes, values[:kept], norm, dtype, remainder)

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
    stopping = replace(stopping, from_single=real_dtype(dtype) == np.float32)
    triplets = leading_triplets(matrix, rank - spare, stopping, spare)
    if triplets is None:
        return None

    count = len(triplets.values)
    axes = extend_orthonormal(padded(triplets.right, count + spare), count)
    values = np.where(triplets.values > triplets.rounding, triplets.values, 0)
    remainder = np.empty((0, matrix.shape[1])) if len(axes) == most else None
    norm = matrix.norm() / matrix.scale
    found = finished(summary, axes, values, norm, dtype, remainder)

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
        if found.scale is not None:
            rest = rest / like(found.scale, rest)
        along = like(axes, rest)
        for _ in range(2):  # once leaves the rounding of the axes
            rest = rest - (rest @ adjoint(along)) @ along
        if chunk.weights is not None:
            rest = rest * like(np.sqrt(chunk.weights)[:, None], rest)
        return length(rest)

    return replace(found, rest=rows.widened().reduce(left_out, math.hypot, check=False))


def noting_double(found: Principal | None, dtype: np.dtype) -> Principal:
    """The result of work in double precision, which always gives one."""
    assert found is not None
    if dtype != np.float32:
        return found
    return replace(found, route=found.route + IN_DOUBLE)


def kept_count(wanted: Wanted, values: np.ndarray, norm: float, most: int) -> int:
    if wanted is None:
        return most
    if isinstance(wanted, float):
        return count_for_share(values, norm, wanted) or most
    return wanted


def finished(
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
        freedom=max(summary.weight - 1, 0),
        residual=epsilon(dtype) + centring_error(summary, axes, values),
        remainder=remainder,
    )
