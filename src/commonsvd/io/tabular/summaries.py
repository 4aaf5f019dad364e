"""Last rows that are statistics of the data, told by their numbers, not labels."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from commonsvd.io.tabular.cells import (
    decimal_marks,
    is_numeric,
    is_text,
    is_word,
    to_numbers,
)
from commonsvd.io.tabular.layout import Grid

_MOST_ROWS = 10  # pandas' describe has eight
_MOST_SUMS = 20  # columns that are tried alone
# Rows; beyond this, quantiles cost more than reading, and only an unlike label calls
# for them.
_LONG = 50_000
# Rows that show a column's type, the look of its labels and the step of its numbers.
_RECENT = 200
# The most that the chance may be of data agreeing so well by accident.
_SHOWN = 1e-4
_SHOWN_WITHOUT_LABELS = 1e-8  # nothing but the numbers speaks for it
_SHOWN_FOR_SUMS = 0.025  # totals are the commonest summary, and the rarest accident
_SUSPECT = 0.02  # not shown, but unlikely enough for a warning
_HINT = 0.01  # by which an unlike label, or a digit more than the data has, lowers it
_NEAR = 0.05  # a relative error beyond any usual rounding
_MOST_SLACK = 5e-3  # the relative error that rounding the data afterwards may explain
_ROUNDOFF = 1e-12  # relative; that of a sum in float64, with room to spare
_FEW = 20  # rows that show the data's last digit; also the most that count for a sum
_LARGEST_STEPS = 2.0**62  # fits in int64
_LABEL_LETTERS = 40  # enough to show a label's shape

Statistic = Callable[[np.ndarray], Any]
_TOTALS: dict[str, Statistic] = {
    "sum": np.sum,
    "mean": np.mean,
    "sum or mean": lambda values: values.sum() / np.array([1, len(values)]),
}
_EXTREMES: dict[str, Statistic] = {"minimum": np.min, "maximum": np.max, "count": len}
_OTHERS: dict[str, Statistic] = {
    "standard deviation": lambda values: values.std(ddof=1),
    "population's standard deviation": np.std,
    "standard error": lambda values: values.std(ddof=1) / np.sqrt(len(values)),
    "variance": lambda values: values.var(ddof=1),
    "population's variance": np.var,
    "coefficient of variation": lambda values: values.std(ddof=1) / values.mean(),
    "coefficient of variation in percent": lambda values: (
        100 * values.std(ddof=1) / values.mean()
    ),
    "range": np.ptp,
    "median": np.median,
    "lower quartile": lambda values: np.quantile(values, 0.25),
    "upper quartile": lambda values: np.quantile(values, 0.75),
}


def find_summaries(grid: Grid, expected: bool) -> tuple[list[str], bool]:
    """Find the last rows that equal a statistic of the others in every column.

    Returns each row's statistic, and whether chance is ruled out. `expected` says that
    the user has confirmed that there are such rows.
    """
    count = len(grid.lines)
    cells, numeric = _labels_and_numbers(grid)
    columns = _LazyColumns(grid, numeric)
    suspects: list[str] = []
    for size in reversed(range(1, min(_MOST_ROWS, count - 2) + 1)):
        looks = {"unlike"}
        if not expected:
            looks = {_look(cells, row, size) for row in range(-size, 0)}
        matches = _match_last_rows(columns, size, looks)
        if not matches:
            continue
        names = list(matches)
        chance = math.prod(matches.values())
        if expected or _is_shown(names, chance, looks, grid.names is not None):
            return names, True
        suspect_below = _SHOWN if "none" in looks else _SUSPECT
        if not suspects and chance <= suspect_below:
            suspects = names
    if suspects or count <= 3:
        return suspects, False
    # A total beside a ratio or a weighted mean cannot be shown, but the user should
    # hear of it.
    labelled = expected or _look(cells, -1, 1) in ("alike", "unlike")
    if labelled and _ends_in_some_sum(grid, numeric):
        return ["sum, in some columns,"], expected
    return [], False


def _labels_and_numbers(grid: Grid) -> tuple[dict[int, list[str]], list[int]]:
    """The last cells of columns that end in some word, and the columns of numbers."""
    cells = {}
    numeric = []
    for index, column in enumerate(grid.columns):
        if is_text(column) and any(map(is_word, _last_cells(column, _MOST_ROWS))):
            recent = _last_cells(column, _RECENT)
            cells[index] = recent
            if 2 * sum(map(is_word, recent)) > len(recent):
                continue
        if is_text(column) or is_numeric(column):
            numeric.append(index)
    return cells, numeric


def _match_last_rows(
    columns: "_LazyColumns", size: int, looks: set[str]
) -> dict[str, float]:
    """`matches` for the last `size` rows, unless a cheaper test rules them out."""
    count = len(columns.grid.lines)
    if "data" in looks:
        return {}
    if "none" in looks and not columns.has_total(count - size):
        return {}
    statistics = _TOTALS
    if count <= _LONG or "unlike" in looks:
        statistics = _TOTALS | _EXTREMES | _OTHERS
    matches = columns.matches(count - size, statistics)
    if size == 1 and matches.keys() <= _EXTREMES.keys():
        return {}  # a row that is merely the largest, or all zeros, is common in data
    return matches


def _is_shown(
    names: list[str], chance: float, looks: set[str], has_header: bool
) -> bool:
    """Whether the chance of an accident is small enough to set the rows aside."""
    if "none" in looks:
        return has_header and chance <= _SHOWN_WITHOUT_LABELS
    limit = _SHOWN
    if any(name.startswith("sum") for name in names):
        limit = max(limit, _SHOWN_FOR_SUMS ** len(names))
    hint = _HINT if looks == {"unlike"} else 1
    return chance < 1 and chance * hint <= limit


def _ends_in_some_sum(grid: Grid, numeric: list[int]) -> bool:
    """Whether the last row is the sum of the others in any one column."""
    for index in numeric[:_MOST_SUMS]:
        alone = _LazyColumns(grid, [index])
        found = alone.matches(len(grid.lines) - 1, {"sum": np.sum})
        if found and found["sum"] <= _SUSPECT:
            return True
    return False


def _last_cells(column: Any, count: int) -> list[str]:
    return [cell or "" for cell in column[-count:].to_pylist()]


def _look(cells: dict[int, list[str]], row: int, size: int) -> str:
    """How a row's labels compare with those above the last `size` rows.

    They are "unlike" them in shape, "alike" but new, those of "data", or "none".
    """
    looks = set()
    for column in cells.values():
        label = column[row]
        above = column[:-size]
        if not is_word(label):
            continue
        if _shape(label) not in map(_shape, above):
            looks.add("unlike")
        # A group again, or the next sample or day.
        elif label in above or re.search(r"\d", label):
            looks.add("data")
        else:
            looks.add("alike")
    return next((look for look in ("unlike", "alike", "data") if look in looks), "none")


@lru_cache(_RECENT)
def _shape(label: str) -> str:
    """The runs of capitals, small letters and digits: Aa for Total, a0 for cell12."""
    classes = "".join(map(_character_class, label[:_LABEL_LETTERS]))
    return re.sub(r"(.)\1+", r"\1", classes)


def _character_class(character: str) -> str:
    if character.isdigit():
        return "0"
    if character.isupper():
        return "A"
    return "a" if character.isalpha() else character


def _narrow(
    chances: dict[str, float], exact: dict[str, Any], value: float, above: np.ndarray
) -> None:
    """Keep the statistics that a cell equals.

    Their chances are multiplied by that of an accident in this column.
    """
    rounding = _last_place(value) / 2
    # A summary may have been computed before the data was rounded, which moves a sum
    # the most.
    data_rounding = min(map(_last_place, above[-_FEW:]))
    sum_slack = min(_MOST_SLACK * abs(value), data_rounding * np.sqrt(len(above)))
    recent = np.append(above[-_RECENT:], value)
    for name in list(chances):
        error = np.min(np.abs(value - np.asarray(exact[name])))
        slack = sum_slack if name == "sum" else sum_slack / np.sqrt(len(above))
        # Rounded more coarsely than this, any value would do.
        allowed = min(rounding + slack, _NEAR * np.ptp(recent))
        if error <= allowed + _ROUNDOFF * abs(value):
            chances[name] *= _chance_of_accident(name, error, recent, above)
        else:
            del chances[name]


def _chance_of_accident(
    name: str, error: float, recent: np.ndarray, above: np.ndarray
) -> float:
    """The chance that the last of `recent`, as data, comes so near the statistic."""
    value = recent[-1]
    repeats = np.count_nonzero(above == value)
    if repeats > 1:
        return 1.0
    chance = max(_common_step(recent), 2 * error) / np.ptp(recent)
    if name.startswith("sum") and abs(value) > np.abs(above).max():
        # Even skewed data seldom outgrows all the rest.
        chance *= 0.5 ** min(int(np.count_nonzero(above)), _FEW)
    if name == "mean" and len(above) > 2:
        finest_in_data = min(map(_last_place, recent[:-1]))
        if _last_place(value) < finest_in_data:
            chance *= _HINT
    return min(1.0, max(chance, repeats / len(above)))


def _common_step(values: np.ndarray) -> float:
    """The largest number of which all are multiples: 0.25 for 1.5 and 2.25."""
    place = min(map(_last_place, values))
    steps = np.minimum(np.abs(values) / place, _LARGEST_STEPS)
    return place * np.gcd.reduce(steps.round().astype(np.int64))


def _last_place(value: float) -> float:
    """0.01 for 7.25, and 1 for a whole number."""
    if not np.isfinite(value):
        return 0.0
    # Twelve digits, so that binary rounding does not count.
    mantissa, exponent = f"{value:.11e}".split("e")
    decimals = mantissa.rstrip("0").partition(".")[2]
    return 10.0 ** min(0, int(exponent) - len(decimals))


class _LazyColumns:
    """The numeric columns, each converted only if all before it have matched."""

    def __init__(self, grid: Grid, numeric: list[int]) -> None:
        self.grid = grid
        self.numeric = numeric
        self.converted: dict[int, np.ndarray] = {}
        self.finite: dict[int, bool] = {}

    def values(self, index: int) -> np.ndarray:
        if index not in self.converted:
            column = self.grid.columns[index]
            marks = ""
            if is_text(column):
                marks = self.grid.decimal or decimal_marks(column)
            values, _ = to_numbers(column, "," if marks in (",", "?,") else ".")
            self.converted[index] = values
            self.finite[index] = bool(np.isfinite(values).all())
        return self.converted[index]

    def above(self, index: int, end: int) -> np.ndarray:
        """A column's values before row `end`, without gaps."""
        values = self.values(index)[:end]
        return values if self.finite[index] else values[np.isfinite(values)]

    def has_total(self, end: int) -> bool:
        """Whether a row from `end` on is near the last column's sum or mean.

        This quick test rules out most tables.
        """
        if not self.numeric:
            return False
        above = self.above(self.numeric[-1], end)
        last = self.values(self.numeric[-1])[end:]
        with np.errstate(all="ignore"):
            sum_and_mean = above.sum() / np.array([[1], [len(above)]])
            near = np.abs(last - sum_and_mean) <= _NEAR * np.abs(sum_and_mean)
        return bool(near.any())

    def matches(self, end: int, statistics: dict[str, Statistic]) -> dict[str, float]:
        """For each row from `end` on, the statistic that it is, and the chance of that.

        Empty unless each row is a different statistic of the rows before `end`.
        """
        matches: dict[str, float] = {}
        for row, chances in self._candidates(end, statistics).items():
            unused = [name for name in chances if name not in matches]
            empty = all(np.isnan(self.values(index)[row]) for index in self.numeric)
            if not unused or empty:
                return {}
            name = min(unused, key=chances.__getitem__)
            # One of many fits more easily.
            tries = 1 if name in _TOTALS else len(statistics)
            matches[name] = chances[name] * tries
        return matches

    def _candidates(
        self, end: int, statistics: dict[str, Statistic]
    ) -> dict[int, dict[str, float]]:
        """By row, the statistics that fit in every column. Empty if a row has none."""
        rows = range(end, len(self.grid.lines))
        candidates = {row: dict.fromkeys(statistics, 1.0) for row in rows}
        for index in self.numeric:
            values = self.values(index)
            if index == 0 and (np.diff(values[-_RECENT:]) == 1).all():
                continue  # row numbers, which go on beside the summaries
            above = self.above(index, end)
            if len(above) < 2:
                continue
            remaining = set().union(*candidates.values())
            with np.errstate(all="ignore"):
                exact = {name: statistics[name](above) for name in remaining}
                for row, chances in candidates.items():
                    if not np.isnan(values[row]):
                        _narrow(chances, exact, values[row], above)
                    if not chances:
                        return {}
        return candidates
