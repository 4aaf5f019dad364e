"""Choosing on held-out cells whether a mixture should fill a table, and its size.

EM ends in another optimum from each start, so the fills of several mixtures are
averaged, and that average is blended with the fill of the one low-rank model.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from commonsvd.applications.completion.tables.clusters import PASSES, ClusterFitter
from commonsvd.applications.completion.tables.conditionals import (
    GappedRows,
    GaussianMixture,
)
from commonsvd.applications.completion.tables.rank_search import (
    hidden_folds,
    trial_rows,
)
from commonsvd.engine.progress import progress
from commonsvd.engine.threads import parallel_map

MOST_COLUMNS = 128  # a cluster's work for each row grows at least as their square
_MEMBERS = 6  # mixtures in the average, which keeps a sixth of their variance
_TRIED_MEMBERS = 2  # their difference tells how much the others would gain
_FURTHER_PASSES = 3  # in which a trial's mixture takes in the cells hidden from it

_FIRST_COUNTS = (8, 4, 2)  # the search starts at the first that has the rows for it
_START_ROWS = 100  # for each cluster, likewise
_LEAST_ROWS = 12  # for each cluster, on average
_LEAST_ROWS_PER_COLUMN = 4  # of the table; fewer hardly determine one covariance
_MOST_CLUSTERS = 128
_MOST_WORK = 3e8  # rows × clusters × columns², which keeps a fit to about a second

_GLANCE_ROWS = 2000  # a longer table is first tried on a sample
_PROMISE = 0.995  # one mixture must lower the error by this factor, or the search ends
_GAIN = 0.99  # and the average, or twice the clusters, by this one
_STANDARD_ERRORS = 1.5  # by which the average must gain, so as not to be luck

Fill = Callable[[np.ndarray], np.ndarray]


class Ensemble(NamedTuple):
    """Mixtures, the `share` of their mean in a fill, and that fill's held-out error."""

    mixtures: list[GaussianMixture]
    share: float
    error: float


class _Outcome(NamedTuple):
    """A trial of one size: the first fold's mixtures, and each cell's squared miss."""

    ensemble: Ensemble
    squares: np.ndarray


class _Fold:
    """A table without some of its cells, and the one model's misses on those."""

    def __init__(self, table: np.ndarray, hidden: np.ndarray, single: Fill) -> None:
        shown = table.copy()
        shown.flat[hidden] = np.nan
        fitted = single(shown)
        self.hidden = hidden
        self.truth = table.flat[hidden]
        self.misses = fitted.flat[hidden] - self.truth
        self.rows = GappedRows(shown.astype(np.float32), PASSES)
        self.fitter = ClusterFitter(shown, np.where(np.isnan(shown), fitted, shown))


class _Trial:
    """Mixtures against the one model, on the same hidden cells."""

    def __init__(
        self, table: np.ndarray, single: Fill, rng: np.random.Generator
    ) -> None:
        self.folds = [_Fold(table, cells, single) for cells in hidden_folds(table, rng)]
        self.misses = np.concatenate([fold.misses for fold in self.folds])
        self.error = math.sqrt(np.mean(self.misses**2))
        self.seeds = rng.integers(2**63, size=_MEMBERS).tolist()
        self._members: dict[tuple[int, int], tuple[GaussianMixture, np.ndarray]] = {}

    def _member(self, count: int, seed: int) -> tuple[GaussianMixture, np.ndarray]:
        """The mixture of the first fold, and the misses in all."""
        if (count, seed) not in self._members:
            mixtures = [fold.fitter.fit(count, seed) for fold in self.folds]
            misses = [
                mixture.fills(fold.rows).flat[fold.hidden] - fold.truth
                for mixture, fold in zip(mixtures, self.folds, strict=True)
            ]
            self._members[count, seed] = mixtures[0], np.concatenate(misses)
        return self._members[count, seed]

    def outcome(self, count: int, members: int = _TRIED_MEMBERS) -> _Outcome:
        """What to expect of the full average, judged by its first members."""
        tried = parallel_map(
            lambda seed: self._member(count, seed), self.seeds[:members]
        )
        mixtures, misses = zip(*tried, strict=True)
        # The members are independent, so their mean's variance falls as 1 / members.
        averaged_out = np.zeros(len(self.misses))
        if members > 1:
            variance = np.var(misses, axis=0, ddof=1)
            averaged_out = variance * (1 / members - 1 / _MEMBERS)
        step = np.mean(misses, axis=0) - self.misses
        curvature = max(step @ step - averaged_out.sum(), np.finfo(float).tiny)
        share = float(np.clip(-(self.misses @ step), 0, curvature) / curvature)
        squares = (self.misses + share * step) ** 2 - share**2 * averaged_out
        # No average does better than that variance allows.
        error = math.sqrt(max(squares.mean(), share**2 * averaged_out.mean() / 2))
        return _Outcome(Ensemble(list(mixtures), share, error), squares)

    def is_promising(self, count: int) -> bool:
        return self.outcome(count, members=1).ensemble.error < _PROMISE * self.error

    def favours(self, outcome: _Outcome) -> bool:
        gains = self.misses**2 - outcome.squares
        luck = _STANDARD_ERRORS * gains.std() / math.sqrt(len(gains))
        return outcome.ensemble.error < _GAIN * self.error and gains.mean() > luck


def may_be_clustered(rows: int, columns: int) -> bool:
    """Whether a table of this shape is worth the search."""
    enough = max(_LEAST_ROWS_PER_COLUMN * columns, 4 * _LEAST_ROWS)
    return 1 < columns <= MOST_COLUMNS and rows >= enough


def choose_ensemble(
    table: np.ndarray,
    count: int | None,
    single: Fill,
    fitted: Fill,
    rng: np.random.Generator,
) -> Ensemble | None:
    """Mixtures of `count` clusters, or of the best number if hidden cells favour any.

    `single` fits the one model to a table afresh and `fitted` applies the final one.
    Both give their values for all cells.
    """
    table = trial_rows(table)
    with progress("Trying clusters of rows", None) as advance:
        if count is None and not _passes_a_glance(table, single, deepcopy(rng)):
            return None
        trial = _Trial(table, single, rng)
        if count is None:
            best = _search(trial, table.shape, advance)
        else:
            best = trial.outcome(min(count, len(table))).ensemble
    if best is None:
        return None

    fitter = ClusterFitter(table, np.where(np.isnan(table), fitted(table), table))

    def member(index: int) -> GaussianMixture:
        if index < len(best.mixtures):
            return fitter.improved(best.mixtures[index], _FURTHER_PASSES)
        return fitter.fit(len(best.mixtures[0].weights), trial.seeds[index])

    return best._replace(mixtures=parallel_map(member, range(_MEMBERS)))


def _first_count(rows: int) -> int:
    affordable = [count for count in _FIRST_COUNTS if count * _START_ROWS <= rows]
    return max(affordable, default=_FIRST_COUNTS[-1])


def _passes_a_glance(table: np.ndarray, single: Fill, rng: np.random.Generator) -> bool:
    """Spares a long table whose rows are plainly one cloud the full trial."""
    stride = len(table) // _GLANCE_ROWS
    if stride < 2:
        return True
    return _Trial(table[::stride], single, rng).is_promising(_FIRST_COUNTS[0])


def _search(
    trial: _Trial, shape: tuple[int, ...], advance: Callable[[int], None]
) -> Ensemble | None:
    """Double the clusters while that gains."""
    rows, columns = shape
    count = _first_count(rows)
    if not trial.is_promising(count):
        return None
    most = min(_MOST_CLUSTERS, rows / _LEAST_ROWS, _MOST_WORK / (rows * columns**2))
    best = trial.outcome(count)
    while 2 * count <= most:
        advance(1)
        count *= 2
        larger = trial.outcome(count)
        ratio = larger.ensemble.error / best.ensemble.error
        if ratio < 1:
            best = larger
        if ratio > _GAIN:
            break
    return best.ensemble if trial.favours(best) else None
