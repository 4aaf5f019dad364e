"""Principal component analysis, by the cheapest route that resolves every component asked for."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.checks import check_weights, is_sparse
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.dense import ArraySource
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import (
    LOADED_BYTES,
    PCA_FILLED_CELLS,
    PCA_REMAINDER_SIDE,
    SMALL_PCA_VALUES,
)
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    namespace,
    numpy_dtype,
    to_numpy,
)
from commonsvd.linalg.pca.moments import (
    RowMean,
    Spread,
    source_mean,
    source_scatter,
    source_spread,
    spread_of,
    usual_size,
)
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.rounding import centring_error, null_components
from commonsvd.linalg.products.dense import (
    compressed,
    double,
    epsilon,
    extend_orthonormal,
    length,
    padded,
    rank_cutoff,
    row_signs,
)
from commonsvd.linalg.products.operators import (
    DenseOperator,
    Operator,
    exact_products,
    gathered,
    in_memory,
)
from commonsvd.linalg.products.sparse_operator import (
    as_csr,
    column_means,
    has_long_sums,
    sparse_operator,
    sparse_source,
)
from commonsvd.linalg.products.streamed_operator import (
    SourceOperator,
    flat_rows,
    is_worth_loading,
)
from commonsvd.linalg.svd.lanczos import MAX_ITER, matrix_eigenpairs
from commonsvd.linalg.svd.subspaces import Stopping, count_for_share
from commonsvd.linalg.svd.thin import rounding_errors, thin_svd
from commonsvd.linalg.svd.truncated import (
    SINGLE_TOL,
    are_most_wanted,
    check_rank,
    leading_triplets,
)

Wanted = int | float | None

_RESOLVED = 1e-7  # the smallest share of the largest variance that a scatter matrix gives to about nine digits
_CANCELLATION = 32  # in single precision: how far below its columns' variance a component may be, for five digits
_SUM_ROUNDINGS = (
    128  # to which long runs of equal products add up in a scatter matrix, at worst
)
_LEAST_REST = {
    "d": 1e-8,
    "f": 1e-3,
}  # a smaller share of the variance is not found by subtraction


def pca(
    X: Any,
    n_components: Wanted = None,
    *,
    weights: Any = None,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    random_state: Any = 0,
) -> Principal:
    """The principal axes of rows.

    Args:
        X: A dense or sparse matrix, or a `Source`, whose items are flattened and whose weights are used. A source that
            cannot be repeated is read once.
        n_components: A count, a share of the variance, or None for as many as the shape allows.
        weights: One for each row. Only their ratios matter.
        tol: The relative error allowed in each singular value, where they are iterated for. Below 1e-6, float32 rows
            are worked on in float64.
        max_iter: The most products with a block of vectors.
        random_state: Seed of the first block.

    >>> pca([[0, 0], [3, 4], [6, 8]], 1).axes
    array([[0.6, 0.8]])
    """
    stopping = Stopping(tol, max_iter, random_state)
    if is_sparse(X) and math.prod(X.shape) > 16 * SMALL_PCA_VALUES:
        weights = _relative(check_weights(weights, X.shape[0]))
        return _weighted(
            _of_sparse(as_csr(X, "X"), n_components, weights, stopping), weights
        )
    source = as_source(as_csr(X, "X").toarray() if is_sparse(X) else X, "X", 2)
    weights = _relative(
        source.weights if weights is None else check_weights(weights, source.length)
    )
    source = source if weights is None else source.weighted(weights)
    wanted = _checked(n_components, source.length, math.prod(source.item_shape))
    with exact_products(source):
        found = _of_source(source, wanted, stopping)
    return _weighted(replace(found, axes=source.result(found.axes)), weights)


def _checked(wanted: Wanted, count: int | None, width: int) -> Wanted:
    return (
        None
        if wanted is None
        else check_rank(wanted, min(count or width, width), "n_components")
    )


def _relative(weights: np.ndarray | None) -> np.ndarray | None:
    return (
        None if weights is None else (shares := weights / weights.max()) / shares.mean()
    )


def _weighted(found: Principal, weights: np.ndarray | None) -> Principal:
    if weights is None:
        return found
    return replace(
        found, freedom=max(0.0, len(weights) - float(weights @ weights) / len(weights))
    )


def _of_sparse(
    rows: Any, wanted: Wanted, weights: np.ndarray | None, stopping: Stopping
) -> Principal:
    wanted = _checked(wanted, *rows.shape)
    sample = np.abs(rows.data[:: rows.nnz // 64 + 1])
    mean = RowMean(
        rows.shape[0],
        rows.shape[0],
        column_means(rows, weights),
        usual_size=usual_size(sample),
    )

    def attempt(matrix: Any) -> Principal | None:
        return _of_operator(
            sparse_operator(matrix, mean.mean, weights),
            mean,
            wanted,
            rows.dtype,
            stopping,
        )

    as_given = stopping.tol >= SINGLE_TOL and not has_long_sums(
        rows, stopping.tol, both_ways=True
    )
    found = (attempt(rows) if as_given else None) or attempt(
        rows.astype(np.float64, copy=False)
    )
    assert found is not None  # double precision always gives an answer
    if math.prod(rows.shape) <= PCA_FILLED_CELLS:
        found = _with_rest(
            found, sparse_source(rows, "X").weighted(weights), found.mean
        )
    return replace(found, axes=found.axes.astype(rows.dtype, copy=False))


def _of_source(source: Source, wanted: Wanted, stopping: Stopping) -> Principal:
    if not source.repeatable:
        spread = source_spread(source)
        return of_spread(
            spread,
            _checked(wanted, spread.count, len(spread.mean)),
            source.dtype,
            stopping,
        )
    attempt = partial(_attempt, wanted=wanted, dtype=source.dtype, stopping=stopping)
    resident = in_memory(source) is not None
    found = attempt(source, resident) if stopping.tol >= SINGLE_TOL else None
    found = found or attempt(source.widened(), resident)
    assert found is not None  # double precision always gives an answer
    return _with_rest(found, source, found.mean)


def _attempt(
    source: Source, resident: bool, wanted: Wanted, dtype: np.dtype, stopping: Stopping
) -> Principal | None:
    """The PCA of rows of this `dtype`, or None if the source's precision is single and does not suffice."""
    width, count = math.prod(source.item_shape), source.length
    side = (
        (1000 if (count or 0) >= 10 * width else 300)
        if resident
        else SourceOperator.gram_side
    )
    narrow = width <= side + 12 * (
        wanted if isinstance(wanted, int) else 100 if wanted else width
    )
    if (
        narrow
        and source.size > SMALL_PCA_VALUES
        and width < (count or SourceOperator.gram_side)
    ):
        require_memory(
            64 * width**2,
            f"The covariance of {width} columns",
            "ask for fewer components",
        )
        return _of_scatter(source, wanted, dtype) or of_spread(
            source_spread(source), wanted, dtype, stopping
        )
    size = source.size * source.dtype.itemsize
    if (
        is_worth_loading(source)
        or source.size <= SMALL_PCA_VALUES
        or (resident and (size <= 4 * LOADED_BYTES or not wanted))
    ):
        require_memory(2 * size, "The centred rows", "ask for fewer components")
        rows = gathered(source).reshape(count, width)
        whole = source.size <= SMALL_PCA_VALUES or are_most_wanted(
            (len(rows) - 1, width), wanted or min(rows.shape)
        )
        spread = spread_of(double(rows) if whole else rows, source.weights)
        if numpy_dtype(spread.rows()) == np.float64:
            return of_spread(spread, wanted, dtype, stopping)
        return _with_centring(
            _of_operator(DenseOperator(spread.rows()), spread, wanted, dtype, stopping)
        )
    mean = source_mean(source)
    wanted = _checked(wanted, mean.count, width)
    found = _of_operator(
        SourceOperator(source, mean.mean), mean, wanted, dtype, stopping
    )
    # Each pass subtracts the mean as the source's precision holds it. What that lacks adds its square to a variance.
    lacking = length(mean.mean - mean.mean.astype(source.dtype)) * math.sqrt(
        mean.weight
    )
    return (
        found
        if found
        and lacking <= math.sqrt(epsilon(source.dtype)) * found.singular_values[-1]
        else None
    )


def _with_centring(found: Principal | None) -> Principal | None:
    """With the rounding of rows that were centred in single precision, which the products cannot see, in the bound."""
    if (
        found is None
        or not (values := found.singular_values[found.singular_values > 0]).size
    ):
        return found
    return replace(
        found, residual=found.residual + epsilon(np.float32) * found.norm / values[-1]
    )


def _of_scatter(source: Source, wanted: Wanted, dtype: np.dtype) -> Principal | None:
    """None if the smallest variance wanted is too near the rounding of the sums, or squares are out of range."""
    sums = source_scatter(source)
    width, squares, limits = (
        len(sums.mean),
        to_numpy(sums.scatter).diagonal(),
        np.finfo(source.dtype),
    )
    wanted = _checked(wanted, sums.count, width)
    if not (
        np.isfinite(squares).all()
        and limits.tiny / limits.eps**4 < squares.max() < 1e290
    ):
        return None
    if (squares == 0).any() and to_numpy(sums.scatter)[squares == 0].any():
        return None  # not constant columns, but ones whose squares underflow
    whole = width <= PCA_REMAINDER_SIDE or not isinstance(wanted, int)
    with quiet_blas(width):
        pairs = matrix_eigenpairs(sums.scatter, width if whole else int(wanted or 0))
    values, norm = np.sqrt(np.maximum(pairs.values, 0)), math.sqrt(squares.sum())
    varying = int(np.count_nonzero(squares))
    values[varying:] = 0
    kept = _count(wanted, values, norm, min(sums.count, width))
    needed = pairs.leading(min(kept, varying))
    if needed.values[-1] < _RESOLVED * needed.values[0]:
        return None
    cancellation = float(
        (squares @ to_numpy(needed.vectors) ** 2 / needed.values).max()
    )
    if source.dtype == np.float32 and cancellation > _CANCELLATION:
        return None
    solving = (
        needed.errors + rank_cutoff((width, width), np.float64) * needed.values[0]
    ) / needed.values
    residual = _SUM_ROUNDINGS * epsilon(source.dtype) * max(cancellation, 1) + float(
        solving.max()
    )
    axes = pairs.vectors.mT
    remainder = (
        values[kept:, None] * to_numpy(axes[kept:])
        if width <= PCA_REMAINDER_SIDE or kept == width
        else None
    )
    found = _finished(sums, axes[:kept], values[:kept], norm, dtype, remainder)
    return replace(
        found,
        residual=found.residual + residual,
        following=math.sqrt(max(needed.following, 0)),
    )


def of_spread(
    spread: Spread,
    wanted: Wanted,
    dtype: np.dtype,
    stopping: Stopping,
    whole: bool = False,
) -> Principal:
    """The PCA of summarised rows. With `whole`, the remainder is kept however large it is.

    `dtype` is that of the rows' entries. The axes are in double precision.
    """
    rows, width = double(spread.rows()), len(spread.mean)
    if not (
        whole or width <= PCA_REMAINDER_SIDE or len(rows) * width <= SMALL_PCA_VALUES
    ):
        found = _of_operator(DenseOperator(rows), spread, wanted, dtype, stopping)
        assert found is not None  # double precision always gives an answer
        return _with_rest(
            found, ArraySource(rows, "X", np.dtype(np.float64)), np.zeros(width)
        )
    rows = compressed(rows) if len(rows) > 2 * width + 200 else rows
    rows = rows if len(rows) else like(np.zeros((1, width)), rows)
    _, values, axes = thin_svd(rows)
    values = to_numpy(values)
    rounding = rounding_errors(rows, values, axes)
    values = np.where(values > rounding, values, 0)
    norm = length(values)
    kept = _count(wanted, values, norm, min(spread.count, width))
    remainder = values[kept:, None] * to_numpy(axes[kept:])
    axes = extend_orthonormal(padded(axes[:kept], kept), len(axes))
    found = _finished(spread, axes, values[:kept], norm, dtype, remainder)
    seen = np.isin(values, found.singular_values) & (values > 0)
    residual = float(np.max(rounding[seen] / values[seen], initial=0.0))
    rest = np.append(values[kept:], 0)
    return replace(
        found,
        residual=found.residual + residual,
        following=float(rest[0]),
        rest=length(rest),
    )


def _of_operator(
    matrix: Operator, mean: RowMean, wanted: Wanted, dtype: np.dtype, stopping: Stopping
) -> Principal | None:
    most = min(mean.count, matrix.shape[1])
    truncated, wanted = wanted is not None, wanted or most
    spare = max(
        0, int(wanted) - matrix.shape[0]
    )  # centring leaves one component fewer than there are rows
    stopping = replace(stopping, from_single=dtype == np.float32)
    if (triplets := leading_triplets(matrix, wanted - spare, stopping, spare)) is None:
        return None
    count = len(triplets.values)
    axes = extend_orthonormal(padded(triplets.right, count + spare), count)
    values = np.where(triplets.values > triplets.rounding, triplets.values, 0)
    remainder = np.empty((0, matrix.shape[1])) if len(axes) == most else None
    found = _finished(
        mean, axes, values, matrix.norm() / matrix.scale, dtype, remainder
    )
    seen = np.isin(triplets.values, found.singular_values)
    triplets.warn_if_short(
        stopping.tol, seen & truncated
    )  # like a whole SVD, all components end in rounding
    residual = found.residual + triplets.relative_error(seen)
    return replace(
        found,
        residual=residual,
        n_iter=triplets.n_iter or 1,
        following=float(triplets.following),
    )


def _count(wanted: Wanted, values: np.ndarray, norm: float, most: int) -> int:
    return (
        count_for_share(values, norm, wanted) if isinstance(wanted, float) else wanted
    ) or most


def _finished(
    mean: RowMean,
    axes: Array,
    values: np.ndarray,
    norm: float,
    dtype: np.dtype,
    remainder: np.ndarray | None,
) -> Principal:
    """With standard signs, and with the components that are only rounding set to zero and put last."""
    values = np.concatenate([values, np.zeros(len(axes) - len(values))])
    null = null_components(mean, axes, values, dtype)
    if (null[:-1] > null[1:]).any():
        order = np.argsort(null, kind="stable")
        axes, values, null = axes[order.tolist()], values[order], null[order]
    axes = (
        axes
        if is_tensor(axes) or axes.flags.c_contiguous
        else np.ascontiguousarray(axes)
    )
    axes *= row_signs(axes)
    values = np.where(null, 0, values)
    residual = epsilon(dtype) + centring_error(mean, axes, values)
    return Principal(
        mean.mean, axes, values, norm, mean.count, mean.count - 1, residual, remainder
    )


def _with_rest(found: Principal, rows: Source, shift: np.ndarray) -> Principal:
    """With the norm of what the axes leave out measured, if the total less their part would be mostly rounding."""
    complete = (
        len(found.axes) >= min(found.count - 1, len(found.mean))
        or found.singular_values[-1] == 0
    )
    if (
        complete
        or found.rest is not None
        or 1 - found.shares.sum() >= _LEAST_REST[rows.dtype.char]
    ):
        return found
    axes = double(found.axes)

    def left_out(chunk: Chunk) -> float:
        centred = flat_rows(chunk) - like(shift, chunk.values)
        along = like(axes, centred)
        for _ in range(2):  # once leaves the rounding of the axes
            centred = centred - (centred @ along.mT) @ along
        return length(
            centred
            if chunk.weights is None
            else centred * like(np.sqrt(chunk.weights)[:, None], centred)
        )

    return replace(found, rest=rows.widened().reduce(left_out, math.hypot, check=False))


def as_spread(found: Principal) -> Spread | None:
    """The summary from which to go on with more rows, if the remainder is known."""
    if found.remainder is None:
        return None
    kept = double(found.axes) * like(
        found.singular_values[:, None], found.axes, np.float64
    )
    return Spread(
        found.count,
        found.count,
        found.mean,
        [namespace(kept).concat([kept, like(found.remainder, kept)])],
    )
