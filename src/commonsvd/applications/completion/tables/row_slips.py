"""Known cells of new rows that contradict a fitted model.

Each row is judged alone, so its fills do not depend on the rows that come with it.
"""

import numpy as np

from commonsvd.applications.completion.tables.factor_model import (
    SCORE_NOISE,
    ColumnPosterior,
    studentised_residuals,
)
from commonsvd.applications.completion.tables.outliers import LARGEST_SHOWN, LEAST_MISS
from commonsvd.applications.completion.tables.tails import LEAST_RATIO, LEAST_SCORE

_MOST_SLIPS = 3  # in a row; one that needs more excuses is of another kind
_NEAR_TIE = (
    0.9  # of cells that contradict each other about equally, the larger is wrong
)


def slip_limits(table: np.ndarray, columns: ColumnPosterior) -> np.ndarray:
    """For each column, a score well beyond that of any cell which the fit has used."""
    scores = studentised_residuals(table, ~np.isnan(table), columns)
    ordinary = np.fmax(scores, 0).max(axis=0)
    rounding = LEAST_MISS / np.sqrt(np.maximum(columns.noise, SCORE_NOISE))
    return np.maximum(np.maximum(LEAST_RATIO * ordinary, LEAST_SCORE), rounding)


def find_slips(
    table: np.ndarray, columns: ColumnPosterior, limits: np.ndarray
) -> np.ndarray:
    """The few cells without which the rest of their row is within the limits."""
    found = np.zeros(table.shape, bool)
    rows = np.arange(len(table))
    known = ~np.isnan(table)
    allowed = np.clip((known.sum(axis=1) - 1) // 2, 1, _MOST_SLIPS)  # a minority
    for hidden in range(_MOST_SLIPS + 1):
        shown = known[rows] & ~found[rows]
        values = np.where(shown, table[rows], 0)
        shrink = np.maximum(
            np.abs(values).max(axis=1, keepdims=True) / LARGEST_SHOWN, 1
        )
        scores = studentised_residuals(values / shrink, shown, columns)
        excess = np.where(shown, shrink * scores / limits, 0)
        worst = excess.max(axis=1)

        is_suspect = excess >= _NEAR_TIE * worst[:, None]
        suspects = np.where(is_suspect, np.abs(values), -1).argmax(axis=1)
        is_strange = worst > 1
        found[rows[is_strange & (allowed[rows] == hidden)]] = False
        goes_on = is_strange & (allowed[rows] > hidden)
        rows = rows[goes_on]
        found[rows, suspects[goes_on]] = True
        if not len(rows):
            break
    return found
