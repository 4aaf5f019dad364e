"""The PCA of sparse rows, which are centred and scaled without being filled in."""

from dataclasses import replace
from typing import Any

import numpy as np

from commonsvd.engine.sources.sparse import sparse_source
from commonsvd.engine.thresholds import PCA_FILLED_CELLS
from commonsvd.linalg.pca.columns import (
    columns_of,
    in_units,
    standard_sparse,
    unit_scales,
)
from commonsvd.linalg.pca.moments import RowMean, usual_size
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.solvers import (
    Wanted,
    check_wanted,
    noting_double,
    of_operator,
    with_rest,
)
from commonsvd.linalg.products.sparse_operator import (
    column_means,
    has_long_sums,
    sparse_operator,
)
from commonsvd.linalg.products.sparse_runs_operator import SparseRunsOperator
from commonsvd.linalg.svd.stopping import Stopping
from commonsvd.linalg.svd.truncated import SINGLE_TOL

# Entries from which the usual size of a sparse matrix's entries is judged.
_ENTRY_SAMPLE = 64


def of_sparse(
    rows: Any,
    wanted: Wanted,
    weights: np.ndarray | None,
    stopping: Stopping,
    scale: bool,
) -> Principal:
    """Of checked CSR rows in memory."""
    count, width = rows.shape
    wanted = check_wanted(wanted, count, width)
    if scale:
        columns = columns_of(rows, weights)
        mean = columns.mean
        units = unit_scales(columns, columns.norms, rows.dtype)
        summary = in_units(columns, units)
        standard, shift = standard_sparse(rows, mean, units)
    else:
        sample = np.abs(rows.data[:: rows.nnz // _ENTRY_SAMPLE + 1])
        mean = column_means(rows, weights)
        units = None
        weight = count if weights is None else float(weights.sum())
        summary = RowMean(count, weight, mean, usual_size=usual_size(sample))
        standard, shift = rows, mean

    def attempt(dtype: np.dtype) -> Principal | None:
        centred = sparse_operator(standard.astype(dtype, copy=False), shift, weights)
        return of_operator(centred, summary, wanted, rows.dtype, stopping)

    found = None
    tol = stopping.tol
    if tol >= SINGLE_TOL and not has_long_sums(rows, tol, both_ways=True):
        found = attempt(rows.dtype)
    if found is None:
        found = noting_double(attempt(np.dtype(np.float64)), rows.dtype)

    found = replace(found, mean=mean, scale=units)
    if count * width <= PCA_FILLED_CELLS:
        found = with_rest(found, sparse_source(rows, "X").weighted(weights), mean)
    return replace(found, axes=found.axes.astype(rows.dtype, copy=False))


def of_sparse_runs(
    rows: Any, wanted: Wanted, stopping: Stopping, scale: bool
) -> Principal:
    """Of `SparseRuns`, by one pass for the columns and one for each product."""
    columns = columns_of(rows)
    units = np.ones(len(columns.mean))
    if scale:
        units = unit_scales(columns, columns.norms, rows.dtype)
    centred = SparseRunsOperator(rows, columns.mean, units, columns.norms / units)
    found = of_operator(centred, in_units(columns, units), wanted, rows.dtype, stopping)
    assert found is not None  # double precision always gives an answer
    found = replace(found, mean=columns.mean, scale=units if scale else None)
    if rows.size <= PCA_FILLED_CELLS:
        return with_rest(found, rows, found.mean)
    return found
