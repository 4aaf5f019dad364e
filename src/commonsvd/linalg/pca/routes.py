"""Principal component analysis, by the cheapest route that resolves every component.

| Rows | Route |
|---|---|
| Sparse | An operator that centres them without filling them in |
| Readable only once | Their spread, from one pass |
| Many and narrow | The scatter matrix; the spread if squaring loses too much |
| Few, or in memory | A centred copy |
| Any others | An operator that makes a pass for each product |

float32 rows are first tried in their own precision. The routes are in `solvers.py`.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_weights, is_sparse
from commonsvd.engine.device import exact_products
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.resident import gathered, in_memory, is_worth_loading
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse import as_csr, sparse_source
from commonsvd.engine.thresholds import (
    COPIED_BYTES,
    DENSE_GRAM_SIDE,
    PCA_FILLED_CELLS,
    SIDE_PER_VECTOR,
    SMALL_PCA_VALUES,
    SMALL_SPARSE_PCA_CELLS,
    TALL_PCA_GRAM_SIDE,
)
from commonsvd.kernels.arrays import double, like, namespace, numpy_dtype
from commonsvd.linalg.pca.moments import (
    RowMean,
    Spread,
    source_mean,
    source_spread,
    spread_of,
    usual_size,
)
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.solvers import (
    Wanted,
    check_wanted,
    of_operator,
    of_scatter,
    of_spread,
    with_rest,
)
from commonsvd.linalg.products.dense import epsilon, length
from commonsvd.linalg.products.operators import DenseOperator
from commonsvd.linalg.products.sparse_operator import (
    column_means,
    has_long_sums,
    sparse_operator,
)
from commonsvd.linalg.products.streamed_operator import SourceOperator
from commonsvd.linalg.svd.factors import IN_DOUBLE
from commonsvd.linalg.svd.stopping import MAX_ITER, Stopping
from commonsvd.linalg.svd.truncated import SINGLE_TOL, are_most_wanted
from commonsvd.types import RandomState

# Entries from which the usual size of a sparse matrix's entries is judged.
_ENTRY_SAMPLE = 64

# The components that a share of the variance is guessed to need, to choose a route.
_COUNT_FOR_SHARE = 100


def pca(
    X: Any,
    n_components: Wanted = None,
    *,
    weights: Any = None,
    tol: float = 1e-6,
    max_iter: int = MAX_ITER,
    random_state: RandomState = 0,
) -> Principal:
    """The principal axes of rows.

    Parameters
    ----------
    X : array_like of shape (rows, columns), or Source
        A dense or sparse matrix, or a source, whose items are flattened and whose
        weights are used. A source that cannot be repeated is read once.
    n_components : int, float or None
        A count, a share of the variance, or None for as many as the shape allows.
    weights : array_like of shape (rows,), optional
        Only their ratios matter.
    tol : float
        The relative error allowed in each singular value, where they are iterated for.
        Below 1e-6, float32 rows are worked on in float64.
    max_iter : int
        The most products with a block of vectors.
    random_state : int, Generator, RandomState or None
        Seed of the first block.

    Returns
    -------
    Principal

    Raises
    ------
    InputError
        If X is not a finite real matrix, or `n_components` is out of range.

    Examples
    --------
    >>> pca([[0, 0], [3, 4], [6, 8]], 1).axes
    array([[0.6, 0.8]])
    """
    stopping = Stopping(tol, max_iter, random_state)
    if is_sparse(X):
        if math.prod(X.shape) > SMALL_SPARSE_PCA_CELLS:
            weights = _relative(check_weights(weights, X.shape[0]))
            found = _of_sparse(as_csr(X, "X"), n_components, weights, stopping)
            return _with_freedom(found, weights)
        X = as_csr(X, "X").toarray()

    source = as_source(X, "X", 2)
    if weights is None:
        weights = _relative(source.weights)
    else:
        weights = _relative(check_weights(weights, source.length))
    if weights is not None:
        source = source.weighted(weights)
    wanted = check_wanted(n_components, source.length, math.prod(source.item_shape))
    with exact_products(source):
        found = _of_source(source, wanted, stopping)
    found = replace(found, axes=source.result(found.axes))
    return _with_freedom(found, weights)


def as_spread(found: Principal) -> Spread | None:
    """The summary from which to go on with more rows, if the remainder is known."""
    if found.remainder is None:
        return None
    values = like(found.singular_values[:, None], found.axes, np.float64)
    kept = double(found.axes) * values
    rows = namespace(kept).concat([kept, like(found.remainder, kept)])
    return Spread(found.count, found.count, found.mean, [rows])


def _relative(weights: np.ndarray | None) -> np.ndarray | None:
    """The weights with a mean of one."""
    if weights is None:
        return None
    shares = weights / weights.max()  # so that their sum cannot overflow
    return shares / shares.mean()


def _with_freedom(found: Principal, weights: np.ndarray | None) -> Principal:
    """With the divisor that makes variances unbiased under these relative weights."""
    if weights is None:
        return found
    count = len(weights)
    return replace(found, freedom=max(0.0, count - float(weights @ weights) / count))


def _noting_double(found: Principal | None, dtype: np.dtype) -> Principal:
    """The result of work in double precision, which always gives one."""
    assert found is not None
    if dtype != np.float32:
        return found
    return replace(found, route=found.route + IN_DOUBLE)


def _of_sparse(
    rows: Any, wanted: Wanted, weights: np.ndarray | None, stopping: Stopping
) -> Principal:
    count, width = rows.shape
    wanted = check_wanted(wanted, count, width)
    sample = np.abs(rows.data[:: rows.nnz // _ENTRY_SAMPLE + 1])
    mean = column_means(rows, weights)
    summary = RowMean(count, count, mean, usual_size=usual_size(sample))

    def attempt(matrix: Any) -> Principal | None:
        centred = sparse_operator(matrix, mean, weights)
        return of_operator(centred, summary, wanted, rows.dtype, stopping)

    found = None
    tol = stopping.tol
    if tol >= SINGLE_TOL and not has_long_sums(rows, tol, both_ways=True):
        found = attempt(rows)
    if found is None:
        found = _noting_double(attempt(rows.astype(np.float64, copy=False)), rows.dtype)

    if count * width <= PCA_FILLED_CELLS:
        filled = sparse_source(rows, "X").weighted(weights)
        found = with_rest(found, filled, found.mean)
    return replace(found, axes=found.axes.astype(rows.dtype, copy=False))


def _of_source(source: Source, wanted: Wanted, stopping: Stopping) -> Principal:
    dtype = source.dtype
    if not source.repeatable:
        spread = source_spread(source)
        wanted = check_wanted(wanted, spread.count, len(spread.mean))
        return of_spread(spread, wanted, dtype, stopping)

    resident = in_memory(source) is not None
    found = None
    if stopping.tol >= SINGLE_TOL:
        found = _attempt(source, resident, wanted, dtype, stopping)
    if found is None:
        in_double = _attempt(source.widened(), resident, wanted, dtype, stopping)
        found = _noting_double(in_double, dtype)
    return with_rest(found, source, found.mean)


def _attempt(
    source: Source, resident: bool, wanted: Wanted, dtype: np.dtype, stopping: Stopping
) -> Principal | None:
    """The PCA in the source's precision, or None if that is single and too little.

    The user's rows have this `dtype`, and `resident` says that they are in memory.
    """
    if _suits_scatter(source, resident, wanted):
        return _by_sums(source, wanted, dtype, stopping)
    if _suits_copy(source, resident, wanted):
        return _by_centred_copy(source, wanted, dtype, stopping)
    return _by_passes(source, wanted, dtype, stopping)


def _suits_scatter(source: Source, resident: bool, wanted: Wanted) -> bool:
    """Whether the rows are so many and narrow that their scatter matrix is cheapest."""
    width = math.prod(source.item_shape)
    is_tall = width < (source.length or SourceOperator.gram_side)
    if not is_tall or source.size <= SMALL_PCA_VALUES:
        return False
    if wanted is None:
        return True

    if not resident:
        side = SourceOperator.gram_side
    elif (source.length or 0) >= 10 * width:
        side = TALL_PCA_GRAM_SIDE
    else:
        side = DENSE_GRAM_SIDE
    vectors = wanted if isinstance(wanted, int) else _COUNT_FOR_SHARE
    return width <= side + SIDE_PER_VECTOR * vectors


def _suits_copy(source: Source, resident: bool, wanted: Wanted) -> bool:
    if is_worth_loading(source) or source.size <= SMALL_PCA_VALUES:
        return True
    size = source.size * source.dtype.itemsize
    return resident and (size <= COPIED_BYTES or wanted is None)


def _by_sums(
    source: Source, wanted: Wanted, dtype: np.dtype, stopping: Stopping
) -> Principal:
    """From the scatter matrix, or else by a second pass that squares nothing."""
    width = math.prod(source.item_shape)
    require_memory(
        64 * width**2,  # eight in float64: partial sums, and the eigenproblem's
        f"The covariance of {width} columns",
        "ask for fewer components",
    )
    found = of_scatter(source, wanted, dtype)
    if found is not None:
        return found
    found = of_spread(source_spread(source), wanted, dtype, stopping)
    return _noting_double(found, source.dtype)


def _by_centred_copy(
    source: Source, wanted: Wanted, dtype: np.dtype, stopping: Stopping
) -> Principal | None:
    size = source.size * source.dtype.itemsize
    require_memory(2 * size, "The centred rows", "ask for fewer components")
    width = math.prod(source.item_shape)
    rows = gathered(source).reshape(source.length, width)

    # A whole SVD works in double precision anyway, so the centring may as well.
    rank = wanted or min(rows.shape)
    if source.size <= SMALL_PCA_VALUES or are_most_wanted((len(rows) - 1, width), rank):
        rows = double(rows)
    spread = spread_of(rows, source.weights)
    if numpy_dtype(rows) == np.float64:
        return of_spread(spread, wanted, dtype, stopping)

    found = of_operator(DenseOperator(spread.rows()), spread, wanted, dtype, stopping)
    if found is None:
        return None
    # The products cannot see the rounding of rows that were centred in float32.
    values = found.singular_values[found.singular_values > 0]
    if values.size:
        found.residual += epsilon(np.float32) * found.norm / values[-1]
    return found


def _by_passes(
    source: Source, wanted: Wanted, dtype: np.dtype, stopping: Stopping
) -> Principal | None:
    summary = source_mean(source)
    wanted = check_wanted(wanted, summary.count, math.prod(source.item_shape))
    centred = SourceOperator(source, summary.mean)
    found = of_operator(centred, summary, wanted, dtype, stopping)
    if found is None:
        return None

    # Each pass subtracts the mean as the source's precision holds it. What that lacks
    # adds its square to a variance, and must stay within the variance's rounding.
    lacking = length(summary.mean - summary.mean.astype(source.dtype))
    allowed = math.sqrt(epsilon(source.dtype)) * found.singular_values[-1]
    if lacking * math.sqrt(summary.weight) <= allowed:
        return found
    return None
