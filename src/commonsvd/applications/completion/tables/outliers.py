"""Known cells that contradict the rest of a table, such as typing slips, and a fit that leaves them out.

A cell is suspected cheaply, by its size or its residual. It is an outlier only if a fit that has not seen it misses it
by far more than the other misses make likely, so a skewed or heavy-tailed column keeps its large values.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from commonsvd.applications.completion.scaling import Scaling, find_scaling
from commonsvd.applications.completion.tables.factor_model import (
    SCORE_NOISE,
    studentised_residuals,
)
from commonsvd.applications.completion.tables.rank_search import Choice
from commonsvd.applications.completion.tables.tails import (
    LEAST_RATIO,
    LEAST_SCORE,
    is_short,
    stand_out,
    trimmed_scale,
)

_SEARCHES = 5  # fits that may raise new suspects, since a gross slip hides milder ones
_LEAST_MISS = 0.01  # in standard deviations of the column; less is rounding
_RARITY = 5.0  # an honest column has a cell named about once in exp(5) = 150 times
_SHORT_RARITY = (
    2.0  # for a suspect in a short column, which bends to a slip and so hides its size
)
_ORDINARY = 4.0  # in standard deviations; normal cells stay below it
_DWARFED = 2.5  # if the other scores of a long column stay below this, its suspects have inflated its noise
_LEAST_CLASS = (
    2  # rows; a slip seldom shares its row with another, let alone twice in a column
)
_SLIGHT = 0.03  # cells with less than this share of the table's squared error cannot change the rank
_LARGEST = (
    1e100  # standardised values are clipped to this, so that their squares are safe
)
_LARGEST_SHOWN = (
    1e3  # the square of a larger one would round away the leverages of its row
)

Fitter = Callable[[np.ndarray, Choice | None], Choice]


class TableFit(NamedTuple):
    """A fit that leaves out the cells `hidden`. `table` is standardised, and like `choice` has the varying columns."""

    hidden: np.ndarray
    scaling: Scaling
    varying: np.ndarray
    table: np.ndarray
    choice: Choice | None


def fit_without_outliers(values: np.ndarray, fit: Fitter) -> TableFit:
    """The model of `values` whose hidden cells are the outliers.

    `fit` takes a standardised table, and a choice for nearly the same table or None.
    """
    suspects, exempt = _far_from_the_median(values)
    first = model = _fit_without(suspects, values, fit)
    searches = _SEARCHES
    while choice := model.choice:
        scores, suspects = _scores(model, choice), model.hidden
        if searches:
            suspects = suspects | _badly_fitted(model, choice, scores, exempt)
            searches -= 1
        if _is_slight(model, choice, suspects):
            # Suspects are cleared only now, because one slip that is still in the fit can excuse another.
            suspects, searches = (
                _confirmed(model._replace(hidden=suspects), choice, scores, values),
                0,
            )
            if np.array_equal(suspects, model.hidden):
                break
            if _is_slight(model, choice, suspects):
                model = model._replace(hidden=suspects)
                return model._replace(choice=fit(_shown(model), choice))
        model = (
            first
            if np.array_equal(suspects, first.hidden)
            else _fit_without(suspects, values, fit)
        )
    return model


def _fit_without(hidden: np.ndarray, values: np.ndarray, fit: Fitter) -> TableFit:
    shown = np.where(hidden, np.nan, values) if hidden.any() else values
    scaling = find_scaling(shown)
    varying = scaling.spread > 0
    with np.errstate(over="ignore"):
        table = (
            scaling.standardise(values)
            .compress(varying, axis=1)
            .clip(-_LARGEST, _LARGEST)
        )
    model = TableFit(hidden, scaling, varying, table, None)
    shown = _shown(model)
    return model._replace(choice=fit(shown, None)) if np.isnan(shown).any() else model


def _shown(model: TableFit) -> np.ndarray:
    return (
        np.where(model.hidden[:, model.varying], np.nan, model.table)
        if model.hidden.any()
        else model.table
    )


def _is_slight(model: TableFit, choice: Choice, hidden: np.ndarray) -> bool:
    """Whether hiding these cells instead would leave the rank, the scaling and the scores much as they are."""
    if np.array_equal(hidden, model.hidden):
        return True
    changed = (hidden != model.hidden)[:, model.varying]
    reach = np.abs(model.table[changed]) + np.abs(choice.fit.values[changed])
    return (
        not is_short(model.table)
        and reach @ reach < _SLIGHT * choice.error**2 * model.table.size
    )


def _far_from_the_median(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells that stand out by size alone, and those that no model could predict, whose residuals say nothing.

    Those are the cells of a rare class, and of a column in which most have one value. Such a column counts rare
    events, so they are compared only with each other.
    """
    ordered = np.divide(
        values.T, 2, order="C"
    )  # a difference of two large values could overflow
    ordered.sort()
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    ranks = np.outer(counts - 1, [0, 0.25, 0.5, 0.75, 1]).round().astype(int)
    low, lower, median, upper, high = np.take_along_axis(ordered, ranks, axis=1).T
    tied = 2 * np.count_nonzero(ordered == median[:, None], axis=1) > counts
    far = (
        np.maximum(high - median, median - low) / 4 > upper - lower
    )  # about 5 standard deviations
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
    """The suspects that come from rows of a rare kind, which are unusual in several columns at once."""
    rows = np.flatnonzero(suspects.sum(axis=1) > 1)
    rows = rows[~_are_alike(values[rows], suspects[rows])]
    if len(rows) < _LEAST_CLASS:
        return np.zeros(suspects.shape, bool)
    enough = np.maximum(
        _LEAST_CLASS, suspects.sum(axis=0) / 3
    )  # gaps part many members from their companions
    columns = suspects[rows].sum(axis=0) >= enough
    largest = np.where(suspects[rows], sizes[rows], 0).max(axis=0)
    return suspects & columns & (sizes / LEAST_RATIO < largest)


def _are_alike(values: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Whether the marked cells of each row hold one value, as a code like −999 does."""
    return values.min(axis=1, where=marked, initial=np.inf) == values.max(
        axis=1, where=marked, initial=-np.inf
    )


def _scores(model: TableFit, choice: Choice) -> np.ndarray:
    shown = ~(np.isnan(model.table) | model.hidden[:, model.varying])
    return studentised_residuals(model.table, shown, choice.fit.columns)


def _badly_fitted(
    model: TableFit, choice: Choice, scores: np.ndarray, exempt: np.ndarray
) -> np.ndarray:
    """The shown cells whose scores stand out; only one in a row, because a slip spoils the fit of its whole row."""
    found = np.zeros(model.hidden.shape, bool)
    if model.hidden.any():
        scores = np.where(model.hidden[:, model.varying], np.nan, scores)
    suspects = (
        _suspects_in_short_columns(scores)
        if is_short(scores)
        else stand_out(scores, _RARITY, _DWARFED)
    )
    suspects &= ~exempt[:, model.varying]
    rows = np.flatnonzero(suspects.any(axis=1))
    if len(rows):
        # A slip inflates the noise of its column, so its score is set against the others there.
        relative = np.where(suspects[rows], scores[rows] / trimmed_scale(scores), 0)
        misses = scores[rows] * np.sqrt(
            np.maximum(choice.fit.columns.noise, SCORE_NOISE)
        )
        worst = (relative == relative.max(axis=1, keepdims=True)) & (
            misses > _LEAST_MISS
        )
        found[np.ix_(rows, model.varying)] = worst
    return found


def _confirmed(
    model: TableFit, choice: Choice, scores: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """The hidden cells that the rest of their rows do not explain."""
    found = np.zeros(model.hidden.shape, bool)
    rows = np.flatnonzero(model.hidden.any(axis=1))
    if not len(rows):
        return found
    table, hidden = model.table[rows], model.hidden[np.ix_(rows, model.varying)]

    # Large values in one row may explain each other, and a row that is large throughout may have noise to match.
    shrink = np.maximum(
        np.fmax(np.abs(table), 0).max(axis=1, keepdims=True) / _LARGEST_SHOWN, 1
    )
    together = shrink * studentised_residuals(
        table / shrink, ~np.isnan(table), choice.fit.columns
    )
    sizes = np.nanquantile(
        np.maximum(np.abs(table), 1), 0.5, axis=1, method="lower", keepdims=True
    )

    # But a code is no measurement, and a cell alone in its row cannot vouch for itself.
    coded = (hidden.sum(axis=1) > 1) & _are_alike(values[rows], model.hidden[rows])
    alone = np.count_nonzero(~np.isnan(table), axis=1) == 1
    excusable = hidden & ~(coded | alone)[:, None]
    scores = scores.copy()
    scores[rows] = np.where(
        excusable, np.minimum(scores[rows], together) / sizes, scores[rows]
    )

    apart = (
        _stand_out_together(scores, _RARITY)
        if is_short(scores)
        else stand_out(scores, _RARITY, _ORDINARY)
    )
    large = (scores[rows] > LEAST_SCORE) & (
        np.abs(table - choice.fit.values[rows]) > _LEAST_MISS
    )
    found[np.ix_(rows, model.varying)] = hidden & large & apart[rows]
    return found


def _suspects_in_short_columns(sizes: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return _stand_out_together(
            np.minimum(sizes / trimmed_scale(sizes), _LARGEST), _SHORT_RARITY
        )


def _stand_out_together(scores: np.ndarray, rarity: float) -> np.ndarray:
    return stand_out(scores.reshape(-1, 1), rarity, _ORDINARY).reshape(scores.shape)
