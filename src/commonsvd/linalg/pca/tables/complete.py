"""The PCA of rows without gaps, whole or in batches, before any rotation."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse_runs import SparseRuns
from commonsvd.engine.thresholds import PCA_REMAINDER_SIDE
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import double, is_complex, like, namespace
from commonsvd.linalg.pca.moments import Spread
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.routes import pca
from commonsvd.linalg.pca.signal import leading_above_noise
from commonsvd.linalg.pca.solvers import Wanted, of_spread
from commonsvd.linalg.pca.tables.limits import with_rest_shape
from commonsvd.linalg.pca.tables.options import Options
from commonsvd.linalg.pca.tables.weighting import Weighting, reweighted
from commonsvd.linalg.products.dense import extend_orthonormal, padded, row_signs

# "auto" finds all components of a table with no longer a shorter side, or of a sparse
# one with no more cells. That takes seconds at most.
_WHOLE_SPECTRUM_SIDE = 2000
_WHOLE_SPECTRUM_CELLS = 1 << 24


def of_complete(
    rows: Source | Any, options: Options, weights: np.ndarray | None
) -> Principal:
    """Of a source or checked CSR rows."""
    weighting = None
    if weights is not None:
        weighting = Weighting.of(weights, len(weights))
        weights = weights * weighting.factor
    if isinstance(rows, Source):
        rows = reweighted(rows, weights)

    def fit(wanted: Wanted) -> Principal:
        return pca(
            rows,
            wanted,
            weights=None if isinstance(rows, Source) else weights,
            relative=False,
            scale=options.scale,
            tol=options.stopping.tol,
            max_iter=options.stopping.max_iter,
            random_state=options.stopping.random_state,
        )

    if options.n_components == "auto" and _is_too_large_for_all(rows):
        found = leading_above_noise(fit, min(_shape(rows)))
    elif isinstance(options.wanted, float):
        found = fit(options.wanted)
    else:
        found = options.chosen(fit(options.wanted))
    if options.n_components is None and not options.spares_last:
        found = _as_if_repeated(found, weighting)
    if options.n_components == "auto" and len(found.mean) > PCA_REMAINDER_SIDE:
        found = found.without_remainder()
    if getattr(rows, "repeatable", True) and not is_complex(found.axes):
        found = with_rest_shape(found, rows, weights)
    return replace(found, weighting=weighting)


def _as_if_repeated(found: Principal, weighting: Weighting | None) -> Principal:
    """All components of a small wide table, whether its rows are repeated or counted.

    Those without variance are arbitrary, so they are made to depend only on the others.
    """
    width = len(found.mean)
    rank = int(np.count_nonzero(found.singular_values))
    if width > PCA_REMAINDER_SIDE or min(found.count, found.freedom + 1) >= width:
        return found
    count = found.count
    if weighting is not None and weighting.is_whole:
        count = int(min(weighting.total, width))
    axes = extend_orthonormal(padded(double(found.axes[:rank]) * 1, count), rank)
    axes = like(axes * row_signs(axes), found.axes)
    values = np.append(found.singular_values[:rank], np.zeros(count - rank))
    return replace(found, axes=axes, singular_values=values)


def of_batches(
    spread: Spread, weighting: Weighting, dtype: np.dtype, options: Options
) -> Principal:
    """Of summarised rows, whose weights are as the user gave them."""
    factor = weighting.factor
    if factor != 1:
        blocks = [spread.rows() * math.sqrt(factor)]
        spread = replace(spread, weight=spread.weight * factor, blocks=blocks)
    stopping = options.stopping
    found = of_spread(spread, options.wanted, dtype, stopping, True, options.scale)
    is_weighted = weighting.total != spread.count or not weighting.is_whole
    return replace(options.chosen(found), weighting=weighting if is_weighted else None)


def as_batches(found: Principal) -> tuple[Spread, Weighting]:
    """The summary from which to go on with more rows."""
    if found.used is not None:
        raise InputError("some fitted columns had no values: give all rows to fit")
    if found.remainder is None:
        raise InputError(
            "fit kept only the leading axes of this wide table: "
            "give all rows to partial_fit"
        )
    weighting = Weighting(*(found.weighting or Weighting.of(None, found.count)))
    values = like(found.singular_values[:, None], found.axes, np.float64)
    kept = double(found.axes) * values
    rows = namespace(kept).concat([kept, like(found.remainder, kept)])
    rows = rows * like(found.units / math.sqrt(weighting.factor), rows)
    return Spread(found.count, weighting.total, found.mean, [rows]), weighting


def _shape(rows: Source | Any) -> tuple[int, int]:
    if not isinstance(rows, Source):
        return rows.shape
    width = rows.item_shape[0]
    return rows.length or width, width


def _is_too_large_for_all(rows: Source | Any) -> bool:
    shape = _shape(rows)
    if isinstance(rows, SparseRuns) or not isinstance(rows, Source):
        return (
            math.prod(shape) > _WHOLE_SPECTRUM_CELLS and min(shape) > PCA_REMAINDER_SIDE
        )
    return rows.repeatable and min(shape) > _WHOLE_SPECTRUM_SIDE
