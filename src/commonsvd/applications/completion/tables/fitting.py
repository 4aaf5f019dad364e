"""From a table with gaps to its model, its fills and their report."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from commonsvd.applications.completion.gapped_tables import GappedTable
from commonsvd.applications.completion.tables.cluster_search import (
    MOST_COLUMNS,
    Ensemble,
    choose_ensemble,
    may_be_clustered,
)
from commonsvd.applications.completion.tables.factor_model import (
    fit_table,
    predict_rows,
)
from commonsvd.applications.completion.tables.outliers import (
    fit_without_outliers,
    shown_cells,
)
from commonsvd.applications.completion.tables.rank_search import (
    TRIAL_SLACK,
    RankChoice,
    choose_and_fit,
    is_barely_determined,
)
from commonsvd.applications.completion.tables.report import (
    CompletionReport,
    name_outliers,
)
from commonsvd.applications.completion.tables.row_slips import slip_limits
from commonsvd.applications.completion.tables.table_model import (
    TableModel,
    find_floors,
    with_fills,
)
from commonsvd.engine.checks import check_count, check_positive, check_seed
from commonsvd.engine.memory import require_memory
from commonsvd.errors import InputError
from commonsvd.types import RandomState

_NEARLY_EXACT = 0.01  # a held-out error that the clusters' least noise would not lower
_BYTES_PER_COVARIANCE_ENTRY = 400  # in all members, and the copies made to fit one
_BYTES_PER_DISTANCE = 32  # from a row to a cluster, in the start of two members


class FillOptions(NamedTuple):
    """The parameters of `complete`."""

    rank: int | None = None
    n_clusters: int | None = None
    tol: float = 1e-2
    max_iter: int = 500
    random_state: RandomState = 0


def check_options(options: FillOptions, shape: tuple[int, ...]) -> FillOptions:
    """The options as plain numbers, with a generator for the seed."""
    rank, n_clusters, tol, max_iter, random_state = options
    if rank is not None:
        rank = check_count(rank, "rank", least=0, most=min(shape))
    if n_clusters is not None:
        n_clusters = check_count(n_clusters, "n_clusters", most=shape[0])
        _require_room_for_clusters(n_clusters, *shape)
    elif rank is not None:
        n_clusters = 1
    return FillOptions(
        rank,
        n_clusters,
        check_positive(tol, "tol"),
        check_count(max_iter, "max_iter"),
        check_seed(random_state),
    )


def _require_room_for_clusters(count: int, rows: int, columns: int) -> None:
    if count == 1:
        return
    if columns > MOST_COLUMNS:
        raise InputError(
            f"a mixture takes at most {MOST_COLUMNS} columns, and the table has "
            f"{columns}: leave out n_clusters, or some columns"
        )
    needed = _BYTES_PER_COVARIANCE_ENTRY * columns**2 + _BYTES_PER_DISTANCE * rows
    require_memory(count * needed, f"A mixture of {count} clusters", "ask for fewer")


def fit_and_fill(
    table: GappedTable, options: FillOptions, *, for_new_rows: bool = False
) -> tuple[np.ndarray, CompletionReport, TableModel]:
    """Only with `for_new_rows` can the model's `fill` be used."""
    values = table.values
    options = check_options(options, values.shape)
    rank, _, tol, max_iter, random_state = options
    gaps = np.isnan(values)
    _refuse_empty_columns(gaps, table)

    def fit_cells(cells: np.ndarray, near: RankChoice | None) -> RankChoice:
        if near:
            fit = fit_table(cells, near.fit.rank, tol, max_iter, start=near.fit)
            return near._replace(fit=fit)
        # Every search starts from the same seed, so leaving a cell out is the same as
        # having a gap there.
        rng = check_seed(deepcopy(random_state))
        return choose_and_fit(cells, rank, tol, max_iter, rng)

    found = fit_without_outliers(values, fit_cells)
    scaling = found.scaling
    # A code such as −999, once it is named, does not make its column a signed one.
    floors = find_floors(values, ~(gaps | found.hidden), scaling)
    model = TableModel(scaling.center, scaling.spread, floors, None, [], 0.0, None)
    report = CompletionReport(gaps=int(gaps.sum()), rank=0, errors={})
    shown = shown_cells(found)
    if found.choice is None:
        return with_fills(values, model.expected(shown, shown)), report, model

    fit, errors, error = found.choice
    mixtures, share, error = _ensemble(shown, found.choice, options)
    limits = slip_limits(shown, fit.columns) if for_new_rows else None
    model = replace(
        model, factors=fit.columns, mixtures=mixtures, share=share, limits=limits
    )
    fitted = model.expected(shown, fit.values)
    report = replace(
        report,
        rank=fit.rank,
        errors=errors,
        n_iter=fit.n_iter,
        converged=fit.converged,
        error=error,
        outliers=name_outliers(found.hidden, values, fitted, table.frame),
        barely_determined=is_barely_determined(found.table, fit.rank),
        n_clusters=model.n_clusters,
    )
    return with_fills(values, fitted), report, model


def fill_rows(model: TableModel, table: GappedTable) -> tuple[Any, CompletionReport]:
    """Further rows in their container, and a report of their gaps and outliers."""
    filled, cells, fitted = model.fill(table.values)
    report = CompletionReport(
        gaps=int(np.count_nonzero(np.isnan(table.values))),
        rank=model.rank,
        errors={},
        outliers=name_outliers(cells, table.values, fitted, table.frame),
        n_clusters=model.n_clusters,
    )
    return table.restore(filled), report


def _ensemble(table: np.ndarray, choice: RankChoice, options: FillOptions) -> Ensemble:
    """The mixtures to use beside the one model, if any."""
    fit, _, error = choice
    alone = Ensemble([], 0.0, error)
    count = options.n_clusters
    may_gain = error > _NEARLY_EXACT and not is_barely_determined(table, fit.rank)
    if count == 1 or not (count or (may_gain and may_be_clustered(*table.shape))):
        return alone

    def single(shown: np.ndarray) -> np.ndarray:
        tol = TRIAL_SLACK * options.tol
        return fit_table(shown, fit.rank, tol, options.max_iter).values

    def fitted(rows: np.ndarray) -> np.ndarray:
        return predict_rows(rows, fit.columns)

    rng = check_seed(deepcopy(options.random_state))
    return choose_ensemble(table, count, single, fitted, rng) or alone


def _refuse_empty_columns(gaps: np.ndarray, table: GappedTable) -> None:
    empty = np.flatnonzero(gaps.all(axis=0))
    if not empty.size:
        return
    if table.frame is None:
        where = f"{table.name}[:, {empty[0]}]"
    else:
        where = f"column {table.frame.columns.tolist()[empty[0]]!r}"
    raise InputError(f"{where} has no known value to fill its gaps from: leave it out")
