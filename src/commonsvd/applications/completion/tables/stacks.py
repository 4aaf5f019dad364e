"""Filling the gaps of an array of three axes or more."""

from typing import Any

import numpy as np

from commonsvd.applications.completion.tables.fitting import FillOptions
from commonsvd.applications.completion.tables.report import CompletionReport
from commonsvd.basis.multiway.inputs import (
    as_given,
    as_multiway,
    loaded_with_gaps,
    refuse_empty_slices,
)
from commonsvd.basis.multiway.tucker.completion import completed
from commonsvd.basis.multiway.tucker.gaps import parameter_count
from commonsvd.basis.multiway.tucker.options import check_ranks
from commonsvd.engine.checks import check_count, check_positive, check_seed
from commonsvd.errors import InputError
from commonsvd.linalg.products.dense import largest, unit_scale

_AMPLE_VALUES = 5  # known ones for each parameter


def fill_array(X: Any, options: FillOptions) -> tuple[Any, CompletionReport]:
    """A copy whose gaps hold the values of a Tucker model."""
    source = as_multiway(X, "M")
    if options.n_clusters not in (None, 1):
        raise InputError(
            f"clusters are of a table's rows, and {source.name} has "
            f"{1 + len(source.item_shape)} axes: ask for none"
        )
    tol = check_positive(options.tol, "tol")
    max_iter = check_count(options.max_iter, "max_iter")
    rng = check_seed(options.random_state)
    values, gaps = loaded_with_gaps(source, "Filling gaps")
    ranks = None
    if options.rank is not None:
        axes = list(range(values.ndim))
        ranks = tuple(check_ranks(options.rank, axes, values.shape).values())
    if not gaps.any():
        return as_given(values, X, source), CompletionReport(0, 0, {})
    refuse_empty_slices(gaps, source.name)

    scale = unit_scale(largest(values))
    found = completed(values * scale, gaps, ranks, tol, max_iter, rng)
    fills = found.values[gaps] / scale
    values[gaps] = fills if values.min() < 0 else np.maximum(fills, 0)
    parameters = parameter_count(values.shape, found.ranks)
    report = CompletionReport(
        gaps=len(fills),
        rank=found.ranks,
        errors=found.errors,
        n_iter=found.n_iter,
        converged=found.converged,
        error=found.errors[found.ranks],
        barely_determined=values.size - len(fills) < _AMPLE_VALUES * parameters,
    )
    return as_given(values, X, source), report
