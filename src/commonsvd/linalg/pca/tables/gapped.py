"""The PCA of a table that may have gaps, or whole rows and columns without values."""

import math
from dataclasses import replace

import numpy as np

from commonsvd.engine.sources.converted import ConvertedSource
from commonsvd.engine.sources.inputs import as_source
from commonsvd.engine.sources.resident import in_memory, is_worth_loading
from commonsvd.engine.sources.source import Source
from commonsvd.engine.sources.sparse_runs import SparseRuns
from commonsvd.engine.thresholds import COPIED_BYTES
from commonsvd.errors import InputError
from commonsvd.linalg.pca.columns import unit_scales
from commonsvd.linalg.pca.gaps.census import Census, census_of
from commonsvd.linalg.pca.gaps.filling import Filler, model_rank, suits_full_covariance
from commonsvd.linalg.pca.gaps.narrow import expected_spread
from commonsvd.linalg.pca.gaps.wide import converged_filler, with_lost_noise
from commonsvd.linalg.pca.moments import RowMean, Spread
from commonsvd.linalg.pca.principal import Principal
from commonsvd.linalg.pca.solvers import check_wanted
from commonsvd.linalg.pca.tables.complete import of_batches, of_complete
from commonsvd.linalg.pca.tables.options import Options
from commonsvd.linalg.pca.tables.weighting import Weighting, reweighted
from commonsvd.linalg.products.dense import length

# Ends the route of a fit whose gaps were estimated.
_WITH_GAPS = ", around gaps"


def of_gapped(
    source: Source, options: Options, weights: np.ndarray | None
) -> Principal:
    """Before any rotation. Without gaps it is `of_complete`."""
    if isinstance(source, SparseRuns) and not source.has_gaps():
        return of_complete(source, options, weights)
    source.require_repeatable("missing='fit'")
    census = census_of(reweighted(source, weights))
    used = census.weights > 0
    if not used.any():
        raise InputError(f"{source.name} has only gaps: check the data")
    if not census.gaps.any() and not len(census.empty):
        return of_complete(source, options, weights)

    if len(census.empty):
        weights = np.ones(census.count) if weights is None else weights.copy()
        weights[census.empty] = 0
    if options.is_most:
        options = replace(options, n_components=min(options.n_components, used.sum()))
    check_wanted(options.wanted, census.count, int(used.sum()))
    mean = census.mean[used]
    start = Filler(None if used.all() else used, mean, np.ones(len(mean)), _with_zeros)
    if not census.gaps[used].any():
        found = of_complete(_held(start.of(source), source), options, weights)
        return replace(found, used=start.used)

    weighting = Weighting.of(weights, census.count)
    if suits_full_covariance(census.count - len(census.empty), len(mean)):
        found = _of_narrow(source, census, start, options, weights)
    else:
        found = _of_wide(source, census, start, options, weights)
    return replace(
        found,
        axes=source.result(found.axes),
        used=start.used,
        route=found.route + _WITH_GAPS,
        weighting=None if weights is None else weighting,
    )


def _with_zeros(rows: np.ndarray) -> None:
    np.copyto(rows, 0, where=np.isnan(rows))


def _held(rows: Source, origin: Source) -> Source:
    """Converted rows in memory, where a copy of their `origin` is affordable."""
    is_near = in_memory(origin) is not None and origin.size * 8 <= COPIED_BYTES
    if not is_near and not is_worth_loading(origin):
        return rows
    held = as_source(rows.load(), rows.name, 2)
    held.template = rows.template
    return held


def _deviations(census: Census, weighting: Weighting) -> np.ndarray:
    """Of the known cells of each used column."""
    used = census.weights > 0
    counts = census.weights[used] * weighting.factor
    freedom = np.where(counts > 1.5, counts - 1, counts)
    return census.norms[used] * np.sqrt(weighting.factor / freedom)


def _of_narrow(
    source: Source,
    census: Census,
    start: Filler,
    options: Options,
    weights: np.ndarray | None,
) -> Principal:
    weighting = Weighting.of(weights, census.count)
    factor = weighting.factor
    deviations = _deviations(census, weighting)
    start = replace(start, units=np.where(deviations > 0, deviations, 1))
    counted = reweighted(source, None if weights is None else weights * factor)
    weight = weighting.total * factor
    standard, passes = expected_spread(
        counted, start, census.count, weight, options.stopping
    )
    mean = start.mean + standard.mean * deviations
    rows = standard.rows() * (deviations / math.sqrt(factor))
    spread = Spread(census.count, weighting.total, mean, [rows])
    return replace(of_batches(spread, weighting, source.dtype, options), n_iter=passes)


def _of_wide(
    source: Source,
    census: Census,
    start: Filler,
    options: Options,
    weights: np.ndarray | None,
) -> Principal:
    weighting = Weighting.of(weights, census.count)
    known = float(census.weights[census.weights > 0].mean() / weighting.total)
    deviations = _deviations(census, weighting)
    size = length(deviations) or 1.0  # keeps the squares in range
    units = np.full(len(deviations), size)
    if options.scale:
        units = unit_scales(RowMean(2, 2, start.mean), deviations, source.dtype)
    filler = replace(start, units=units)
    source = source.widened()
    counted = reweighted(
        source, None if weights is None else weights * weighting.factor
    )

    # A share or a rule can be applied only once the lost noise is made up for.
    count = options.wanted if isinstance(options.wanted, int) else None
    plain = replace(options, n_components=count, scale=False)

    def of_filled() -> Principal:
        rows = ConvertedSource(source, filler.filled_standard, len(units))
        return of_complete(_held(rows, source), plain, weights)

    rank = 0
    passes = 0
    whole = of_filled()
    while (needed := model_rank(options.chosen(whole)) or 1) > rank:
        rank = needed
        first = whole.leading(rank)
        filler, more = converged_filler(counted, filler, first, known, options.stopping)
        passes += more
        whole = with_lost_noise(of_filled(), rank, known)
        if options.n_components != "auto":  # which may now see weaker components
            break

    found = options.chosen(whole)
    found = replace(found, mean=start.mean + found.mean * units, n_iter=passes)
    return replace(found, scale=units) if options.scale else found.times(size)
