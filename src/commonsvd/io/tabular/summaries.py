"""Last rows that are not data but statistics of it, told by their numbers and not by what they are called."""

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
_LONG = 50_000  # rows; beyond this, quantiles cost more than reading, and only an unlike label calls for them
_RECENT = 200  # rows that show a column's type, the look of its labels and the step of its numbers
# The most that the chance may be of data agreeing so well by accident.
_SHOWN = 1e-4
_SHOWN_WITHOUT_LABELS = 1e-8  # nothing but the numbers speaks for it
_SHOWN_FOR_SUMS = 0.025  # totals are the commonest summary, and the rarest accident
_SUSPECT = 0.02
_HINT = 0.01  # by which a label that looks unlike the others, or a digit more than the data has, lowers the chance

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
    """The statistic that each of the last rows equals in every column, and whether chance is ruled out."""
    count = len(grid.lines)
    texts = {k: column for k, column in enumerate(grid.columns) if is_text(column)}
    worded = [
        k
        for k, column in texts.items()
        if any(map(is_word, _last_cells(column, _MOST_ROWS)))
    ]
    cells = {k: _last_cells(texts[k], _RECENT) for k in worded}
    labels = {k for k in cells if 2 * sum(map(is_word, cells[k])) > len(cells[k])}
    numeric = [
        k
        for k, column in enumerate(grid.columns)
        if k not in labels and (k in texts or is_numeric(column))
    ]
    columns = _Columns(grid, numeric)
    suspects: list[str] = []
    for size in reversed(range(1, min(_MOST_ROWS, count - 2) + 1)):
        looks = [_look(cells, row, size) for row in range(-size, 0)]
        if expected:
            looks = ["unlike"]
        if "data" in looks:
            continue
        if "none" in looks and not columns.has_total(count - size):
            continue
        statistics = _TOTALS
        if count <= _LONG or "unlike" in looks:
            statistics = _TOTALS | _EXTREMES | _OTHERS
        matches = columns.matches(count - size, statistics)
        names = [name for name, _ in matches]
        # A row that is merely the largest, or all zeros, is common in data.
        if not names or (size == 1 and names[0] in _EXTREMES):
            continue
        chance = np.prod([chance for _, chance in matches])
        if "none" in looks:
            shown = grid.names is not None and chance <= _SHOWN_WITHOUT_LABELS
        else:
            hint = _HINT if set(looks) == {"unlike"} else 1
            summed = any(name.startswith("sum") for name in names)
            limit = max(_SHOWN, _SHOWN_FOR_SUMS**size * summed)
            shown = chance < 1 and chance * hint <= limit
        if shown or expected:
            return names, True
        if chance <= (_SHOWN if "none" in looks else _SUSPECT):
            suspects = suspects or names
    if (
        not suspects
        and count > 3
        and (expected or _look(cells, -1, 1) in ("alike", "unlike"))
    ):
        # A total beside a ratio or a weighted mean cannot be shown, but the user should hear of it.
        sums = (
            _Columns(grid, [index]).matches(count - 1, {"sum": np.sum})
            for index in numeric[:_MOST_SUMS]
        )
        if any(found and found[0][1] <= _SUSPECT for found in sums):
            return ["sum, in some columns,"], expected
    return suspects, False


def _last_cells(column: Any, count: int) -> list[str]:
    return [cell or "" for cell in column[-count:].to_pylist()]


def _look(cells: dict[int, list[str]], row: int, size: int) -> str:
    """How a row's labels compare with those above the last `size` rows: "unlike", "alike", "data" or "none"."""
    looks = set()
    for column in cells.values():
        label, above = column[row], column[:-size]
        if not is_word(label):
            continue
        if _shape(label) not in map(_shape, above):
            looks.add("unlike")
        elif label in above or re.search(
            r"\d", label
        ):  # a group again, or the next sample or day
            looks.add("data")
        else:
            looks.add("alike")
    return next((look for look in ("unlike", "alike", "data") if look in looks), "none")


@lru_cache(_RECENT)
def _shape(label: str) -> str:
    """The runs of capitals, small letters and digits: Aa for Total, and a0 for cell12."""
    marks = (
        "0" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c
        for c in label[:40]
    )
    return re.sub(r"(.)\1+", r"\1", "".join(marks))


class _Columns:
    """The numeric columns, each converted only if all before it have matched."""

    def __init__(self, grid: Grid, numeric: list[int]) -> None:
        self.grid, self.numeric = grid, numeric
        self.converted: dict[int, np.ndarray] = {}
        self.whole: dict[int, bool] = {}  # without gaps

    def values(self, index: int) -> np.ndarray:
        if index not in self.converted:
            column = self.grid.columns[index]
            commas = is_text(column) and (
                self.grid.decimal or decimal_marks(column)
            ) in (",", "?,")
            self.converted[index] = to_numbers(column, "," if commas else ".")[0]
            self.whole[index] = bool(np.isfinite(self.converted[index]).all())
        return self.converted[index]

    def above(self, index: int, end: int) -> np.ndarray:
        values = self.values(index)[:end]
        return values if self.whole[index] else values[np.isfinite(values)]

    def has_total(self, end: int) -> bool:
        """Whether a row from `end` on is near the sum or mean of the last column: a quick test for most tables."""
        if not self.numeric:
            return False
        above, last = (
            self.above(self.numeric[-1], end),
            self.values(self.numeric[-1])[end:],
        )
        with np.errstate(all="ignore"):
            totals = above.sum() / np.array([[1], [len(above)]])
            return bool(
                (np.abs(last - totals) <= 0.05 * np.abs(totals)).any()
            )  # beyond any usual rounding

    def matches(
        self, end: int, statistics: dict[str, Statistic]
    ) -> list[tuple[str, float]]:
        """For each row from `end` on, the statistic that it is of the rows before, and the chance of that; or []."""
        rows = range(end, len(self.grid.lines))
        chances = [dict.fromkeys(statistics, 1.0) for _ in rows]
        for index in self.numeric:
            values = self.values(index)
            if index == 0 and (np.diff(values[-_RECENT:]) == 1).all():
                continue  # row numbers, which go on beside the summaries
            above = self.above(index, end)
            if len(above) < 2:
                continue
            with np.errstate(all="ignore"):
                exact = {
                    name: statistics[name](above) for name in set().union(*chances)
                }
                for row, left in zip(rows, chances, strict=True):
                    if not np.isnan(values[row]):
                        _narrow(left, exact, values[row], above)
                    if not left:
                        return []
        matches: dict[str, float] = {}
        for row, left in zip(rows, chances, strict=True):
            name = min(left, key=lambda name: (name in matches, left[name]))
            if name in matches or all(
                np.isnan(self.values(index)[row]) for index in self.numeric
            ):
                return []
            matches[name] = left[name] * (
                1 if name in _TOTALS else len(statistics)
            )  # one of many fits more easily
        return list(matches.items())


def _narrow(
    chances: dict[str, float], exact: dict[str, Any], value: float, above: np.ndarray
) -> None:
    """Keep the statistics that a cell equals, and multiply their chances by that of an accident in this column."""
    rounding = _last_place(value) / 2
    # A summary may have been computed before the data was rounded, which moves a sum the most.
    slack = min(
        5e-3 * abs(value), min(map(_last_place, above[-20:])) * np.sqrt(len(above))
    )
    recent = np.append(above[-_RECENT:], value)
    for name in list(chances):
        error = np.min(np.abs(value - np.asarray(exact[name])))
        allowed = rounding + (slack if name == "sum" else slack / np.sqrt(len(above)))
        allowed = min(
            allowed, 0.05 * np.ptp(recent)
        )  # rounded more coarsely, any value would do
        if not error <= allowed + 1e-12 * abs(value):
            del chances[name]
            continue
        place = min(map(_last_place, recent))
        step = place * np.gcd.reduce(
            np.minimum(np.abs(recent) / place, 2.0**62).round().astype(np.int64)
        )
        chance = max(step, 2 * error) / np.ptp(recent)
        if (
            name.startswith("sum") and abs(value) > np.abs(above).max()
        ):  # even skewed data seldom outgrows all the rest
            chance *= 0.5 ** min(int(np.count_nonzero(above)), 20)
        if (
            name == "mean"
            and len(above) > 2
            and _last_place(value) < min(map(_last_place, recent[:-1]))
        ):
            chance *= _HINT
        repeats = np.count_nonzero(above == value)
        chances[name] *= (
            1.0 if repeats > 1 else min(1.0, max(chance, repeats / len(above)))
        )


def _last_place(value: float) -> float:
    """0.01 for 7.25, and 1 for a whole number."""
    if not np.isfinite(value):
        return 0.0
    digits, exponent = f"{value:.11e}".split(
        "e"
    )  # twelve digits, so that binary rounding does not count
    return 10.0 ** min(0, int(exponent) - len(digits.rstrip("0").partition(".")[2]))
