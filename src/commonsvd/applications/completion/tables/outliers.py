"""Known cells that contradict the rest of a table, and a fit that leaves them out.

A cell, such as a typing slip, is suspected cheaply, by its size or its residual. It is
an outlier only if a fit that has not seen it misses it by far more than the other
misses make likely, so a skewed or heavy-tailed column keeps its large values.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from commonsvd.applications.completion.scaling import Scaling, find_scaling
from commonsvd.applications.completion.tables.factor_model import (
    SCORE_NOISE,
    studentised_residuals,
)
from commonsvd.applications.completion.tables.rank_search import RankChoice
from commonsvd.applications.completion.tables.tails import (
    LEAST_RATIO,
    LEAST_SCORE,
    is_short,
    stand_out,
    trimmed_scale,
)

_SEARCHES = 5  # fits that may raise new suspects, since a gross slip hides milder ones
LEAST_MISS = 0.01  # in standard deviations of the column; less is rounding
_RARITY = 5.0  # an honest column has a cell named about once in exp(5) = 150 times
# For a suspect in a short column, which bends to a slip and so hides its size.
_SHORT_RARITY = 2.0
_ORDINARY = 4.0  # in standard deviations; normal cells stay below it
_FAR_RANGES = 4  # interquartile ranges, which are about 5 standard deviations
# If the other scores of a long column stay below this, its suspects have inflated its
# noise.
_DWARFED = 2.5
# In rows. A slip seldom shares its row with another, let alone twice in a column.
_LEAST_CLASS = 2
# Cells with less than this share of the table's squared error cannot change the rank.
_SLIGHT = 0.03
# Standardised values are clipped to this, so that their squares are safe.
_LARGEST = 1e100
# The square of a larger value would round away the leverages of its row.
LARGEST_SHOWN = 1e3

Fitter = Callable[[np.ndarray, RankChoice | None], RankChoice]


class TableFit(NamedTuple):
    """A fit that leaves out the cells `hidden`.

    `table` is standardised. Like `choice`, it has only the columns that are `varying`.
    """

    hidden: np.ndarray
    scaling: Scaling
    varying: np.ndarray
    table: np.ndarray
    choice: RankChoice | None


def fit_without_outliers(values: np.ndarray, fit: Fitter) -> TableFit:
    """The model of `values` whose hidden cells are the outliers.

    `fit` takes a standardised table, and a choice for nearly the same table or None.
    """
    suspects, exempt = _far_from_the_median(values)
    first = _fit_without(suspects, values, fit)
    model = first
    searches = _SEARCHES
    while model.choice is not None:
        choice = model.choice
        scores = _scores(model, choice)
        suspects = model.hidden
        if searches:
            suspects = suspects | _badly_fitted(model, choice, scores, exempt)
            searches -= 1
        if _is_slight(model, choice, suspects):
            # Suspects are cleared only now, because one slip that is still in the fit
            # can excuse another.
            searches = 0
            suspected = model._replace(hidden=suspects)
            suspects = _confirmed(suspected, choice, scores, values)
            if np.array_equal(suspects, model.hidden):
                break
            if _is_slight(model, choice, suspects):
                model = model._replace(hidden=suspects)
                return model._replace(choice=fit(shown_cells(model), choice))
        if np.array_equal(suspects, first.hidden):
            model = first
        else:
            model = _fit_without(suspects, values, fit)
    return model


def _fit_without(hidden: np.ndarray, values: np.ndarray, fit: Fitter) -> TableFit:
    """Standardise and fit afresh. A table of constants gets no `choice`."""
    shown = np.where(hidden, np.nan, values) if hidden.any() else values
    scaling = find_scaling(shown)
    varying = scaling.spread > 0
    model = TableFit(hidden, scaling, varying, standardised(values, scaling), None)
    if not varying.any():
        return model
    return model._replace(choice=fit(shown_cells(model), None))


def standardised(values: np.ndarray, scaling: Scaling) -> np.ndarray:
    """The columns that vary, in their standard deviations."""
    with np.errstate(over="ignore"):
        table = scaling.standardise(values).compress(scaling.spread > 0, axis=1)
    return table.clip(-_LARGEST, _LARGEST)


def shown_cells(model: TableFit) -> np.ndarray:
    """The standardised table, with gaps in place of the hidden cells."""
    if not model.hidden.any():
        return model.table
    return np.where(model.hidden[:, model.varying], np.nan, model.table)


def _is_slight(model: TableFit, choice: RankChoice, hidden: np.ndarray) -> bool:
    """Whether hiding these cells instead would keep the rank, scaling and scores."""
    if np.array_equal(hidden, model.hidden):
        return True
    if is_short(model.table):
        return False
    changed = (hidden != model.hidden)[:, model.varying]
    bounds = np.abs(model.table[changed]) + np.abs(choice.fit.values[changed])
    return bounds @ bounds < _SLIGHT * choice.error**2 * model.table.size


def _far_from_the_median(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells that stand out by size alone, and those that no model could predict.

    The latter, whose residuals say nothing, are the cells of a rare class, and of a
    column in which most have one value. Such a column counts rare events, so they are
    compared only with each other.
    """
    # Work on halves, because a difference of two large values could overflow.
    ordered = np.divide(values.T, 2, order="C")
    ordered.sort()
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    ranks = np.outer(counts - 1, [0, 0.25, 0.5, 0.75, 1]).round().astype(int)
    low, lower, median, upper, high = np.take_along_axis(ordered, ranks, axis=1).T
    tied = 2 * np.count_nonzero(ordered == median[:, None], axis=1) > counts
    furthest = np.maximum(high - median, median - low)
    far = furthest / _FAR_RANGES > upper - lower
    found = np.zeros(values.shape, bool)
    if not far.any():
        return found, found | tied

    short = is_short(values)
    judged = far | short
    distances = np.abs(values[:, judged] / 2 - median[judged], dtype=np.float64)
    distances[distances == 0] = np.nan
    suspects = stand_out(distances, _RARITY)
    if short:
        suspects |= _suspects_in_short_columns(distances)
    members = found.copy()
    members[:, judged] = _rare_class(suspects, values[:, judged], distances)
    found[:, judged] = suspects
    return found & ~members, members | tied


def _rare_class(
    suspects: np.ndarray, values: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """The suspects from rows of a rare kind, which are unusual in several columns."""
    rows = np.flatnonzero(suspects.sum(axis=1) > 1)
    rows = rows[~_are_alike(values[rows], suspects[rows])]
    if len(rows) < _LEAST_CLASS:
        return np.zeros(suspects.shape, bool)
    # A third will do, because gaps part many members from their companions.
    enough = np.maximum(_LEAST_CLASS, suspects.sum(axis=0) / 3)
    columns = suspects[rows].sum(axis=0) >= enough
    largest = np.where(suspects[rows], sizes[rows], 0).max(axis=0)
    return suspects & columns & (sizes / LEAST_RATIO < largest)


def _are_alike(values: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Whether each row's marked cells hold one value, as a code like −999 does."""
    lowest = values.min(axis=1, where=marked, initial=np.inf)
    highest = values.max(axis=1, where=marked, initial=-np.inf)
    return lowest == highest


def _scores(model: TableFit, choice: RankChoice) -> np.ndarray:
    shown = ~(np.isnan(model.table) | model.hidden[:, model.varying])
    return studentised_residuals(model.table, shown, choice.fit.columns)


def _badly_fitted(
    model: TableFit, choice: RankChoice, scores: np.ndarray, exempt: np.ndarray
) -> np.ndarray:
    """The shown cells whose scores stand out.

    Only one in a row counts, because a slip spoils the fit of its whole row.
    """
    found = np.zeros(model.hidden.shape, bool)
    if model.hidden.any():
        scores = np.where(model.hidden[:, model.varying], np.nan, scores)
    if is_short(scores):
        suspects = _suspects_in_short_columns(scores)
    else:
        suspects = stand_out(scores, _RARITY, _DWARFED)
    suspects &= ~exempt[:, model.varying]
    rows = np.flatnonzero(suspects.any(axis=1))
    if not len(rows):
        return found

    # A slip inflates the noise of its column, so it is set against the others there.
    relative = np.where(suspects[rows], scores[rows] / trimmed_scale(scores), 0)
    worst = relative == relative.max(axis=1, keepdims=True)
    deviations = np.sqrt(np.maximum(choice.fit.columns.noise, SCORE_NOISE))
    beyond_rounding = scores[rows] * deviations > LEAST_MISS
    found[np.ix_(rows, model.varying)] = worst & beyond_rounding
    return found


def _confirmed(
    model: TableFit, choice: RankChoice, scores: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The hidden cells that the rest of their rows do not explain."""
    found = np.zeros(model.hidden.shape, bool)
    rows = np.flatnonzero(model.hidden.any(axis=1))
    if not len(rows):
        return found
    table = model.table[rows]
    hidden = model.hidden[np.ix_(rows, model.varying)]
    known = ~np.isnan(table)

    # Large values in one row may explain each other, and a row that is large
    # throughout may have noise to match.
    largest = np.fmax(np.abs(table), 0).max(axis=1, keepdims=True)
    shrink = np.maximum(largest / LARGEST_SHOWN, 1)
    together = shrink * studentised_residuals(table / shrink, known, choice.fit.columns)
    magnitudes = np.maximum(np.abs(table), 1)
    row_sizes = np.nanquantile(magnitudes, 0.5, axis=1, method="lower", keepdims=True)
    excused = np.minimum(scores[rows], together) / row_sizes

    # But a code is no measurement, and a cell alone in its row cannot vouch for itself.
    coded = (hidden.sum(axis=1) > 1) & _are_alike(values[rows], model.hidden[rows])
    alone = np.count_nonzero(known, axis=1) == 1
    excusable = hidden & ~(coded | alone)[:, None]
    scores = scores.copy()
    scores[rows] = np.where(excusable, excused, scores[rows])

    if is_short(scores):
        apart = _stand_out_together(scores, _RARITY)
    else:
        apart = stand_out(scores, _RARITY, _ORDINARY)
    large = scores[rows] > LEAST_SCORE
    beyond_rounding = np.abs(table - choice.fit.values[rows]) > LEAST_MISS
    found[np.ix_(rows, model.varying)] = hidden & large & beyond_rounding & apart[rows]
    return found


def _suspects_in_short_columns(sizes: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        scores = np.minimum(sizes / trimmed_scale(sizes), _LARGEST)
        return _stand_out_together(scores, _SHORT_RARITY)


def _stand_out_together(scores: np.ndarray, rarity: float) -> np.ndarray:
    """`stand_out`, with all the columns pooled as one."""
    return stand_out(scores.reshape(-1, 1), rarity, _ORDINARY).reshape(scores.shape)
