"""Principal component analysis, by the cheapest route that resolves every component.

| Rows | Route |
|---|---|
| Sparse, also on disk | An operator that centres them without filling them in |
| Readable only once | Their spread, from one pass |
| Many and narrow | The scatter matrix; the spread if squaring loses too much |
| Few and long, in memory | Their products with each other |
| Few, or in memory | A centred copy |
| Any others | An operator that makes a pass for each product |

float32 rows are first tried in their own precision, and complex ones never.
The routes are in `solvers.py`, `scatter.py`, `row_products.py` and `sparse.py`.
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
from commonsvd.engine.sources.sparse import as_csr
from commonsvd.engine.sources.sparse_runs import SparseRuns
from commonsvd.engine.thresholds import (
    COPIED_BYTES,
    DENSE_GRAM_SIDE,
    SIDE_PER_VECTOR,
    SMALL_PCA_VALUES,
    SMALL_SPARSE_PCA_CELLS,
    TALL_PCA_GRAM_SIDE,
)
from commonsvd.kernels.arrays import double
from commonsvd.linalg.pca.columns import (
    columns_of,
    in_units,
    standard_source,
    standard_spread,
    unit_scales,
)
from commonsvd.linalg.pca.moments import (
    source_mean,
    source_spread,
    spread_of,
)
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.row_products import of_row_products, suits_row_products
from commonsvd.linalg.pca.scatter import of_scatter
from commonsvd.linalg.pca.solvers import (
    Wanted,
    check_wanted,
    noting_double,
    of_operator,
    of_spread,
    with_rest,
)
from commonsvd.linalg.pca.sparse import of_sparse, of_sparse_runs
from commonsvd.linalg.products.dense import epsilon, is_single, length
from commonsvd.linalg.products.operators import DenseOperator
from commonsvd.linalg.products.streamed_operator import SourceOperator
from commonsvd.linalg.svd.stopping import MAX_ITER, Stopping
from commonsvd.linalg.svd.truncated import SINGLE_TOL, are_most_wanted
from commonsvd.types import RandomState

# The components that a share of the variance is guessed to need, to choose a route.
_COUNT_FOR_SHARE = 100


def pca(
    X: Any,
    n_components: Wanted = None,
    *,
    weights: Any = None,
    relative: bool = True,
    scale: bool = False,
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
        The weight of each row.
    relative : bool
        Whether only the weights' ratios matter. Otherwise a row counts as many times
        as its weight says, and sums of squares are divided by their total less one.
    scale : bool
        Whether to divide each column by its standard deviation. Any weights must then
        not be relative.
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
        If X is not a finite matrix, or `n_components` is out of range.

    Examples
    --------
    >>> pca([[0, 0], [3, 4], [6, 8]], 1).axes
    array([[0.6, 0.8]])
    """
    stopping = Stopping(tol, max_iter, random_state)
    normalised = _relative if relative else _as_given
    if is_sparse(X):
        if math.prod(X.shape) > SMALL_SPARSE_PCA_CELLS:
            weights = normalised(check_weights(weights, X.shape[0]))
            found = of_sparse(as_csr(X, "X"), n_components, weights, stopping, scale)
            return _with_freedom(found, weights) if relative else found
        X = as_csr(X, "X").toarray()

    source = as_source(X, "X", 2, allow_complex=True)
    if weights is None:
        weights = normalised(source.weights)
    else:
        weights = normalised(check_weights(weights, source.length))
    if weights is not source.weights:
        source = source.weighted(weights)
    wanted = check_wanted(n_components, source.length, math.prod(source.item_shape))
    with exact_products(source):
        found = _of_source(source, wanted, stopping, scale)
    found = replace(found, axes=source.result(found.axes))
    return _with_freedom(found, weights) if relative else found


def _as_given(weights: np.ndarray | None) -> np.ndarray | None:
    return weights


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


def _of_source(
    source: Source, wanted: Wanted, stopping: Stopping, scale: bool
) -> Principal:
    dtype = source.dtype
    if not source.repeatable:
        spread = source_spread(source)
        wanted = check_wanted(wanted, spread.count, len(spread.mean))
        return of_spread(spread, wanted, dtype, stopping, scale=scale)
    is_sparse_on_disk = isinstance(source, SparseRuns) and wanted is not None
    if is_sparse_on_disk and not _suits_scatter(source, True, wanted):
        return of_sparse_runs(source, wanted, stopping, scale)

    resident = in_memory(source) is not None
    found = None
    if stopping.tol >= SINGLE_TOL and dtype.kind != "c":
        found = _attempt(source, resident, wanted, dtype, stopping, scale)
    if found is None:
        in_double = _attempt(source.widened(), resident, wanted, dtype, stopping, scale)
        found = noting_double(in_double, dtype)
    return with_rest(found, source, found.mean)


def _attempt(
    source: Source,
    resident: bool,
    wanted: Wanted,
    dtype: np.dtype,
    stopping: Stopping,
    scale: bool,
) -> Principal | None:
    """The PCA in the source's precision, or None if that is single and too little.

    The user's rows have this `dtype`, and `resident` says that they are in memory.
    """
    if _suits_scatter(source, resident, wanted):
        return _by_sums(source, wanted, dtype, stopping, scale)
    is_plain = resident and not scale and dtype == np.float64
    if is_plain and suits_row_products(source, _vectors(wanted or source.length)):
        found = of_row_products(source, wanted)
        if found is not None:
            return found
    if _suits_copy(source, resident, wanted):
        return _by_centred_copy(source, wanted, dtype, stopping, scale)
    if scale:
        return _by_scaled_passes(source, wanted, dtype, stopping)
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
    return width <= side + SIDE_PER_VECTOR * _vectors(wanted)


def _vectors(wanted: Wanted) -> int:
    return wanted if isinstance(wanted, int) else _COUNT_FOR_SHARE


def _suits_copy(source: Source, resident: bool, wanted: Wanted) -> bool:
    if is_worth_loading(source) or source.size <= SMALL_PCA_VALUES:
        return True
    size = source.size * source.dtype.itemsize
    return resident and (size <= COPIED_BYTES or wanted is None)


def _by_sums(
    source: Source, wanted: Wanted, dtype: np.dtype, stopping: Stopping, scale: bool
) -> Principal:
    """From the scatter matrix, or else by a second pass that squares nothing."""
    width = math.prod(source.item_shape)
    require_memory(
        64 * width**2,  # eight in float64: partial sums, and the eigenproblem's
        f"The covariance of {width} columns",
        "ask for fewer components",
    )
    found = of_scatter(source, wanted, dtype, scale)
    if found is not None:
        return found
    found = of_spread(source_spread(source), wanted, dtype, stopping, scale=scale)
    return noting_double(found, source.dtype)


def _by_centred_copy(
    source: Source, wanted: Wanted, dtype: np.dtype, stopping: Stopping, scale: bool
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
    if not is_single(rows):
        return of_spread(spread, wanted, dtype, stopping, scale=scale)

    standard, units = standard_spread(spread, dtype) if scale else (spread, None)
    centred = DenseOperator(standard.rows())
    found = of_operator(centred, standard, wanted, dtype, stopping)
    if found is None:
        return None
    found = replace(found, mean=spread.mean, scale=units)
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


def _by_scaled_passes(
    source: Source, wanted: Wanted, dtype: np.dtype, stopping: Stopping
) -> Principal | None:
    columns = columns_of(source)
    wanted = check_wanted(wanted, columns.count, len(columns.mean))
    units = unit_scales(columns, columns.norms, dtype)
    standard = SourceOperator(standard_source(source, columns.mean, units))
    found = of_operator(standard, in_units(columns, units), wanted, dtype, stopping)
    return found and replace(found, mean=columns.mean, scale=units)
