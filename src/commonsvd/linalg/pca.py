"""Principal component analysis, by the cheapest route that resolves every component asked for."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from commonsvd.engine.blas import quiet_blas
from commonsvd.engine.checks import check_weights, is_sparse
from commonsvd.engine.inputs import as_source
from commonsvd.engine.memory import require_memory
from commonsvd.engine.source import Source
from commonsvd.kernels.arrays import Array, is_tensor, like, namespace, numpy_dtype, to_numpy
from commonsvd.linalg.dense import (
    compressed,
    double,
    epsilon,
    extend_orthonormal,
    length,
    padded,
    rank_cutoff,
    row_signs,
    safe_svd,
)
from commonsvd.linalg.lanczos import MAX_ITER, matrix_eigenpairs
from commonsvd.linalg.moments import Mean, Spread, source_mean, source_scatter, source_spread, spread_of
from commonsvd.linalg.operators import DenseOperator, Operator, exact_products, gathered, in_memory
from commonsvd.linalg.principal import Principal
from commonsvd.linalg.sparse import as_csr, column_means, sparse_operator
from commonsvd.linalg.streamed import LOADED_BYTES, SourceOperator, is_worth_loading
from commonsvd.linalg.truncated import Stopping, check_rank, count_for_share, truncated_svd

Wanted = int | float | None

_SMALL = 1 << 12  # values; LAPACK takes these whole before any other route has started
_REMAINDER_SIDE = 256  # up to this many columns, all axes are found and kept, so that rows can be added later
# The smallest share of the largest variance that a scatter matrix resolves, to about nine digits or five.
_RESOLVED = {"d": 1e-7, "f": 1e-3}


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
        tol: The relative error allowed in each singular value, where they are iterated for.
        max_iter: The most products with a block of vectors.
        random_state: Seed of the first block.

    >>> pca([[0, 0], [3, 4], [6, 8]], 1).axes
    array([[0.6, 0.8]])
    """
    stopping = Stopping(tol, max_iter, random_state)
    if is_sparse(X) and math.prod(X.shape) > 16 * _SMALL:
        weights = _relative(check_weights(weights, X.shape[0]))
        return _weighted(_of_sparse(as_csr(X, "X"), n_components, weights, stopping), weights)
    source = as_source(as_csr(X, "X").toarray() if is_sparse(X) else X, "X", 2)
    weights = _relative(source.weights if weights is None else check_weights(weights, source.length))
    source = source if weights is None else source.weighted(weights)
    wanted = _checked(n_components, source.length, math.prod(source.item_shape))
    with exact_products(source):
        found = _of_source(source, wanted, stopping)
    return _weighted(replace(found, axes=source.result(found.axes)), weights)


def _checked(wanted: Wanted, count: int | None, width: int) -> Wanted:
    return None if wanted is None else check_rank(wanted, min(count or width, width), "n_components")


def _relative(weights: np.ndarray | None) -> np.ndarray | None:
    return None if weights is None else (shares := weights / weights.max()) / shares.mean()


def _weighted(found: Principal, weights: np.ndarray | None) -> Principal:
    if weights is None:
        return found
    return replace(found, freedom=max(0.0, len(weights) - float(weights @ weights) / len(weights)))


def _of_sparse(rows: Any, wanted: Wanted, weights: np.ndarray | None, stopping: Stopping) -> Principal:
    wanted = _checked(wanted, *rows.shape)
    mean = Mean(rows.shape[0], rows.shape[0], column_means(rows, weights))
    return _of_operator(sparse_operator(rows, mean.mean, weights), mean, wanted, rows.dtype, stopping)


def _of_source(source: Source, wanted: Wanted, stopping: Stopping) -> Principal:
    width, count, resident = math.prod(source.item_shape), source.length, in_memory(source) is not None
    if not source.repeatable:
        spread = source_spread(source)
        return of_spread(spread, _checked(wanted, spread.count, width), source.dtype, stopping)
    side = (1000 if (count or 0) >= 10 * width else 300) if resident else SourceOperator.gram_side
    narrow = width <= side + 12 * (wanted if isinstance(wanted, int) else 100 if wanted else width)
    if narrow and source.size > _SMALL and width < (count or SourceOperator.gram_side):
        require_memory(64 * width**2, f"The covariance of {width} columns", "ask for fewer components")
        return _of_scatter(source, wanted) or of_spread(source_spread(source), wanted, source.dtype, stopping)
    size = source.size * source.dtype.itemsize
    if is_worth_loading(source) or source.size <= _SMALL or (resident and (size <= 4 * LOADED_BYTES or not wanted)):
        require_memory(2 * size, "The centred rows", "ask for fewer components")
        rows = gathered(source).reshape(count, width)
        spread = spread_of(double(rows) if source.size <= _SMALL else rows, source.weights)
        return of_spread(spread, wanted, source.dtype, stopping)
    mean = source_mean(source)
    wanted = _checked(wanted, mean.count, width)
    return _of_operator(SourceOperator(source, mean.mean), mean, wanted, source.dtype, stopping)


def _of_scatter(source: Source, wanted: Wanted) -> Principal | None:
    """None if the smallest variance wanted is too near the rounding of the largest, or squares are out of range."""
    sums = source_scatter(source)
    width, squares, limits = len(sums.mean), to_numpy(sums.scatter).diagonal(), np.finfo(source.dtype)
    wanted = _checked(wanted, sums.count, width)
    if not (np.isfinite(squares).all() and limits.tiny / limits.eps**4 < squares.max() < 1e290):
        return None
    whole = width <= _REMAINDER_SIDE or not isinstance(wanted, int)
    with quiet_blas(width):
        pairs = matrix_eigenpairs(sums.scatter, width if whole else int(wanted or 0))
    values, norm = np.sqrt(np.maximum(pairs.values, 0)), math.sqrt(squares.sum())
    varying = np.count_nonzero(squares)
    if (squares == 0).any() and to_numpy(sums.scatter)[squares == 0].any():
        return None  # not constant columns, but ones whose squares underflow
    values[varying:] = 0
    kept = _count(wanted, values, norm, min(sums.count, width))
    if pairs.values[min(kept, int(varying)) - 1] < _RESOLVED[source.dtype.char] * pairs.values[0]:
        return None
    axes = pairs.vectors.mT
    remainder = values[kept:, None] * to_numpy(axes[kept:]) if width <= _REMAINDER_SIDE or kept == width else None
    return _finished(sums, axes[:kept], values[:kept], norm, source.dtype, remainder=remainder)


def of_spread(spread: Spread, wanted: Wanted, dtype: np.dtype, stopping: Stopping, whole: bool = False) -> Principal:
    """The PCA of summarised rows. With `whole`, the remainder is kept however large it is."""
    rows, width = spread.rows(), len(spread.mean)
    small = width <= _REMAINDER_SIDE and (len(rows) <= 2 * width or numpy_dtype(rows) == np.float64)
    if not (whole or small or len(rows) * width <= _SMALL):
        return _of_operator(DenseOperator(rows), spread, wanted, dtype, stopping)
    rows = compressed(double(rows)) if len(rows) > 2 * width + 200 else double(rows)
    _, values, axes = safe_svd(rows if len(rows) else like(np.zeros((1, width)), rows))
    values = to_numpy(values)
    norm = length(values)
    kept = _count(wanted, values, norm, min(spread.count, width))
    remainder = values[kept:, None] * to_numpy(axes[kept:])
    return _finished(
        spread,
        extend_orthonormal(padded(axes[:kept], kept), len(axes)),
        values[:kept],
        norm,
        dtype,
        remainder=remainder,
    )


def _of_operator(matrix: Operator, mean: Mean, wanted: Wanted, dtype: np.dtype, stopping: Stopping) -> Principal:
    most = min(mean.count, matrix.shape[1])
    wanted = wanted or most
    spare = max(0, int(wanted) - matrix.shape[0])  # centring leaves one component fewer than there are rows
    found = truncated_svd(matrix, wanted - spare, stopping, spare)
    axes = extend_orthonormal(padded(found.Vh, len(found.S) + spare), len(found.S))
    values, norm = to_numpy(double(found.S)), matrix.norm() / matrix.scale
    remainder = np.empty((0, matrix.shape[1])) if len(axes) == most else None
    return replace(
        _finished(mean, axes, values, norm, dtype, remainder), residual=found.residual, n_iter=found.n_iter or 1
    )


def _count(wanted: Wanted, values: np.ndarray, norm: float, most: int) -> int:
    return (count_for_share(values, norm, wanted) if isinstance(wanted, float) else wanted) or most


def _finished(
    mean: Mean, axes: Array, values: np.ndarray, norm: float, dtype: np.dtype, remainder: np.ndarray | None
) -> Principal:
    """With standard signs, and with the components that are only rounding set to zero and put last."""
    values = np.concatenate([values, np.zeros(len(axes) - len(values))])
    null = _null(mean, axes, values, dtype)
    if (null[:-1] > null[1:]).any():
        order = np.argsort(null, kind="stable")
        axes, values, null = axes[order.tolist()], values[order], null[order]
    axes = like(axes, axes, dtype)
    axes = axes if is_tensor(axes) or axes.flags.c_contiguous else np.ascontiguousarray(axes)
    axes *= row_signs(axes)
    return Principal(mean.mean, axes, np.where(null, 0, values), norm, mean.count, mean.count - 1, 0.0, remainder)


def _null(mean: Mean, axes: Array, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Which values are below the rounding of the factorisation, or of the entries that their axes are made of."""
    null = values <= rank_cutoff((mean.count, axes.shape[1]), numpy_dtype(axes)) * values[0]
    levels = np.abs(mean.mean) * epsilon(dtype) * math.sqrt(mean.weight)
    doubtful = np.flatnonzero(~null & (values <= levels.max() + 4 * epsilon(dtype) * values[0]))
    if len(doubtful):
        squares = to_numpy(double(axes)) ** 2
        spreads = np.sqrt((values / values[0]) ** 2 @ squares)
        noise = np.sqrt(squares[doubtful] @ (levels / values[0] + 4 * epsilon(dtype) * spreads) ** 2)
        null[doubtful] = values[doubtful] / values[0] <= noise
    return null


def as_spread(found: Principal) -> Spread | None:
    """The summary from which to go on with more rows, if the remainder is known."""
    if found.remainder is None:
        return None
    kept = double(found.axes) * like(found.singular_values[:, None], found.axes, np.float64)
    return Spread(found.count, found.count, found.mean, [namespace(kept).concat([kept, like(found.remainder, kept)])])
