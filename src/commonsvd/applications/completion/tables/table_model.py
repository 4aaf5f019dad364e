"""The fitted model of a table, which fills any rows with its columns."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from commonsvd.applications.completion.scaling import Scaling, within_range
from commonsvd.applications.completion.tables.conditionals import (
    GappedRows,
    GaussianMixture,
)
from commonsvd.applications.completion.tables.factor_model import (
    ColumnPosterior,
    predict_rows,
)
from commonsvd.applications.completion.tables.outliers import standardised
from commonsvd.applications.completion.tables.row_slips import find_slips

_BY_CHANCE = 0.01  # a likelier lack of negative values is no evidence of a floor


class Filled(NamedTuple):
    """Rows without gaps, the known cells not used, and the model's values."""

    values: np.ndarray
    outliers: np.ndarray
    fitted: np.ndarray


@dataclass(frozen=True)
class TableModel:
    """Columns without any spread are in the first three fields only.

    Attributes
    ----------
    center, spread : ndarray of shape (columns,)
        The means and the standard deviations.
    floors : ndarray of shape (columns,)
        The least fill: zero or minus infinity.
    factors : ColumnPosterior or None
        The one low-rank model. None if no column varies.
    mixtures : list of GaussianMixture
    share : float
        The weight of the mixtures' mean in a fill.
    limits : ndarray or None
        For each column, the studentised residual beyond which a cell is an outlier.
    """

    center: np.ndarray
    spread: np.ndarray
    floors: np.ndarray
    factors: ColumnPosterior | None
    mixtures: list[GaussianMixture]
    share: float
    limits: np.ndarray | None

    @property
    def rank(self) -> int:
        return self.factors.means.shape[1] - 1 if self.factors else 0

    @property
    def n_clusters(self) -> int:
        return len(self.mixtures[0].weights) if self.mixtures else 1

    @property
    def _scaling(self) -> Scaling:
        return Scaling(self.center, self.spread, -np.inf, np.inf)

    def fill(self, values: np.ndarray) -> Filled:
        """Fill each row by itself, in a copy. Rows without gaps are not examined."""
        rows = np.flatnonzero(np.isnan(values).any(axis=1))
        table = standardised(values[rows], self._scaling)
        outliers = np.zeros(values.shape, bool)
        low_rank = np.zeros(table.shape)
        if self.factors and self.limits is not None and len(rows):
            slips = find_slips(table, self.factors, self.limits)
            outliers[np.ix_(rows, self.spread > 0)] = slips
            table[slips] = np.nan
            low_rank = predict_rows(table, self.factors)
        fitted = np.zeros(values.shape)
        fitted[rows] = self.expected(table, low_rank)
        return Filled(with_fills(values, fitted), outliers, fitted)

    def expected(self, table: np.ndarray, low_rank: np.ndarray) -> np.ndarray:
        """The values for the gaps of standardised rows, in the columns' own units.

        `low_rank` has those of the one model.
        """
        varying = self.spread > 0
        standard = np.zeros((len(table), len(varying)))
        standard[:, varying] = low_rank
        gapped = np.flatnonzero(np.isnan(table).any(axis=1))
        if self.mixtures and len(gapped):
            rows = GappedRows(table[gapped], len(self.mixtures))
            total = sum(mixture.fills(rows) for mixture in self.mixtures)
            step = total / len(self.mixtures) - low_rank[gapped]
            standard[np.ix_(gapped, varying)] += self.share * step
        values = self._scaling.restore(standard)
        return np.maximum(values, self.floors, out=values)


def find_floors(values: np.ndarray, used: np.ndarray, scaling: Scaling) -> np.ndarray:
    """Zero for the columns that are never negative, judged by the cells `used`.

    Where most columns have both signs, a short one may lack negative values by chance,
    and a floor would then spoil right fills.
    """
    least = values.min(axis=0, where=used, initial=np.inf)
    signed = least < 0
    if 2 * np.count_nonzero(signed) > len(signed):
        counts = np.count_nonzero(used, axis=0)
        for column in np.flatnonzero((least > 0) & (scaling.spread > 0)):
            score = scaling.center[column] / scaling.spread[column]
            positive_share = math.erfc(-score / math.sqrt(2)) / 2  # were it normal
            signed[column] = positive_share ** counts[column] > _BY_CHANCE
    return np.where(signed, -np.inf, 0)


def with_fills(values: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """A copy of `values` with the fitted ones in its gaps."""
    filled = values.copy()
    fills = within_range(fitted, values.dtype)
    np.copyto(filled, fills, where=np.isnan(values), casting="same_kind")
    return filled
