"""The leading axes of rows that are not centred, and their scores' variances."""

from dataclasses import replace
from typing import Any

import numpy as np

from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse_runs import SparseRuns
from commonsvd.kernels.arrays import is_tensor, like, to_numpy
from commonsvd.linalg.pca.columns import columns_of
from commonsvd.linalg.products.dense import length, with_signs
from commonsvd.linalg.products.sparse_runs_operator import SparseRunsOperator
from commonsvd.linalg.svd.decomposition import svd
from commonsvd.linalg.svd.factors import SVD
from commonsvd.linalg.svd.stopping import Stopping
from commonsvd.linalg.svd.truncated import truncated_svd


def leading_factors(rows: Source | Any, rank: int | float, stopping: Stopping) -> SVD:
    """`svd` of a source or of checked CSR rows. Sparse rows on disk stay sparse."""
    if not isinstance(rows, SparseRuns):
        return svd(
            rows,
            rank,
            tol=stopping.tol,
            max_iter=stopping.max_iter,
            random_state=stopping.random_state,
        )
    columns = columns_of(rows)
    norms = np.hypot(columns.norms, columns.mean * columns.count**0.5)
    zeros = np.zeros(len(norms))
    found = truncated_svd(
        SparseRunsOperator(rows, zeros, zeros + 1, norms), rank, stopping
    )
    left, values, right = map(rows.result, with_signs(found.U, found.S, found.Vh))
    return replace(found, U=left, S=values, Vh=right)


def fitted_attributes(rows: Source | Any, factors: SVD) -> dict[str, Any]:
    """What `TruncatedSVD` keeps of the factors of these rows."""
    values = factors.S
    axes = factors.Vh
    if is_tensor(values):
        values = values.detach()
        axes = axes.detach()
    columns = columns_of(rows)
    of_scores = columns_of(as_source(to_numpy(factors.U), "U", 2)).norms * to_numpy(
        values
    )
    with np.errstate(over="ignore"):
        variances = like(of_scores**2 / columns.count, values)
    return {
        "components_": axes,
        "singular_values_": values,
        "explained_variance_": variances,
        "explained_variance_ratio_": like(
            (of_scores / (length(columns.norms) or 1)) ** 2, values
        ),
        "residual_": factors.residual,
        "n_iter_": max(factors.n_iter, 1),
        "route_": factors.route,
    }
