"""Whether a first row that holds numbers is names or data. It is names as far as it is unlike the rows below."""

import re
from typing import Literal, TypeAlias

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.tabular.cells import TRUTHS, is_number, is_word

# "perhaps" is read as data, with a note. None is data.
Verdict: TypeAlias = Literal["names", "ask", "perhaps"] | None

_ROW_TITLE = re.compile(
    r"(?i:(.*[_ ])?id|(user|customer|person|patient|subject|participant|respondent|student|gene|probe|sample|item|"
    r"product|movie|country|region|city|station|site|name|label|index|row|date|time)[_ ]?(id|name|s)?)|.*[a-z]I[dD]"
)
_YEAR = re.compile(r"(18|19|20)\d\d|2100")
_ROUND = re.compile(r"[0.,]*\d[.,]?5?[0.,]*([eE][-+]?\d+)?")
_ROWS, _COLUMNS = 50, 200  # enough to judge by


class HeaderInDoubt(InputError):
    """The first row could as well be names as data."""


def titles_rows(names: list[str]) -> bool:
    """Whether names are those of a pivot table: a word such as "user" for the row labels, and then numbers."""
    return (
        len(names) > 2
        and _ROW_TITLE.fullmatch(names[0]) is not None
        and all(map(is_number, names[1:]))
    )


class _Numbers:
    """The cells of the columns in which the first row has a number, as they are written and as values."""

    def __init__(self, rows: list[list[str]], numeric: list[int]) -> None:
        columns = [
            k for k in numeric[:_COLUMNS] if k < len(rows[0]) and is_number(rows[0][k])
        ]
        cells = [
            [row[k] for k in columns]
            for row in rows[:_ROWS]
            if len(row) == len(rows[0])
        ]
        self.first, *self.below = cells
        self.values = np.array([list(map(_value, row)) for row in cells])
        self.whole = all(map(str.isdecimal, self.first))
        steps = np.sign(np.diff(self.values))
        directions = (steps > 0).all(axis=1).astype(int) - (steps < 0).all(axis=1)
        self.direction, self.directions = directions[0], directions[1:]
        self.alone = bool(self.direction) and self.direction not in self.directions

    def above_fractions(self) -> bool:
        return self.whole and all(
            re.search("[.,]", cell)
            for row in self.below[:5]
            for cell in row
            if is_number(cell)
        )

    def fractions(self) -> list[tuple[str, ...]]:
        """The columns with no whole number below the first row."""
        columns = zip(*self.below, strict=True)
        return [
            cells
            for cells in columns
            if not any(cell.lstrip("-").isdecimal() for cell in cells)
        ]

    def outlying(self) -> bool:
        """Whether most cells of the first row lie beyond their column by more than its range."""
        low, high = np.fmin.reduce(self.values[1:]), np.fmax.reduce(self.values[1:])
        beyond = np.maximum(low - self.values[0], self.values[0] - high)
        reach = 1 if len(self.below) > 5 else 3  # a few rows show little of the range
        outside = (beyond > reach * (high - low)) & (high > low)
        return len(self.below) > 2 and bool(outside.mean() > 0.5)

    def rounder(self) -> bool:
        """Whether the first row has fewer significant digits than any other, as doses and times have."""
        first, *others = [sum(map(_digits, row)) for row in (self.first, *self.below)]
        usual = float(np.median(others))
        # Each digit fewer is a chance of one in ten; and a long row must lack a good share of them.
        return first < min(others) and first <= min(usual - 2, 0.7 * usual)

    def graded(self) -> bool:
        """Whether the first row is a series such as 0.1, 1, 10 or 0, 5, 25, 100, and few others are."""
        sizes = self.values[0][self.values[0] > 0]
        if len(sizes) < 2 or sizes.max() < 10 * sizes.min():
            return False
        first, *others = [
            all(_ROUND.fullmatch(cell) for cell in row)
            for row in (self.first, *self.below)
        ]
        ratios = np.diff(np.log(sizes))
        geometric = len(ratios) > 1 and np.allclose(ratios, ratios[0], atol=0.01)
        return (geometric and any(map(_ROUND.fullmatch, self.first))) or (
            first and 4 * sum(others) <= len(others)
        )

    def mirrored(self) -> bool:
        """Whether the first column repeats the first row, as in a table of distances."""
        size = min(len(self.first), _ROWS)
        return [row[0] for row in self.below] == self.first[1:size]


def _value(cell: str) -> float:
    try:
        return float(
            np.clip(float(cell.replace(",", ".").replace("−", "-")), -1e300, 1e300)
        )
    except ValueError:
        return np.nan


def _digits(cell: str) -> int:
    mantissa = re.sub(r"[eE].*|\D", "", cell)
    return max(1, len(mantissa.strip("0"))) if mantissa else 3  # a gap is not round


def holds_years(rows: list[list[str]], numeric: list[int]) -> bool:
    """Whether the first row has years in any order, above columns that hold hardly any."""
    columns = (
        [k for k in numeric if k or not is_word(rows[0][0])] if len(rows) > 1 else []
    )
    first, *below = [
        [row[k] for k in columns if k < len(row) and row[k]] for row in rows[:_ROWS]
    ] or [[]]
    if len(set(first)) < 2 or not all(map(_YEAR.fullmatch, first)):
        return False
    years = [bool(_YEAR.fullmatch(cell)) for row in below for cell in row]
    return 10 * sum(years) <= len(years)


def judge_first_row(rows: list[list[str]], numeric: list[int]) -> Verdict:
    """`numeric` lists the columns that hold numbers."""
    first = rows[0]
    if not numeric:
        return None if all(cell.lower() in TRUTHS for cell in first) else "names"
    numbers = _Numbers(rows, numeric)
    if not numbers.below or not numbers.first:
        return None
    if holds_years(rows, numeric):
        return "names"
    labels = [cells[0] for cells in rows[1:]]
    cornered = not first[0] and all(labels)
    complete = all(is_number(first[k]) for k in numeric if 0 < k < len(first))
    if cornered and complete and _names_rows(labels, numbers):
        return "names"
    steps = set(np.diff(numbers.values[0]))
    if (
        complete and numbers.whole and len(steps) <= 1 and min(steps, default=1) > 0
    ):  # evenly spaced
        if cornered and (numbers.values[0, 0] <= 1 or len(numbers.first) > 2):
            return "names"
        if len(numbers.first) > 2 and numbers.above_fractions():
            return "names"
    if not complete or (len(numbers.below) < 2 and not is_word(first[0])):
        return None
    if first == list(map(str, range(len(first)))):
        return _default_names(numbers)
    counted = len(numbers.first) > 2 and numbers.first == list(
        map(str, range(len(numbers.first)))
    )
    if counted and numbers.fractions():
        return "names"
    return None if numbers.mirrored() else _scale(first, labels, numbers)


def _names_rows(labels: list[str], numbers: _Numbers) -> bool:
    """Whether the cells below an empty corner are an index, as pandas and we write it, or one axis of a grid."""
    if not any(map(is_number, labels)) or labels == list(map(str, range(len(labels)))):
        return True
    steps = np.diff(list(map(_value, labels)))
    in_order = len(steps) > 1 and bool((steps > 0).all() or (steps < 0).all())
    return (
        in_order and bool(numbers.direction) and len(numbers.first) > 2
    )  # any two numbers are in order


def _default_names(numbers: _Numbers) -> Verdict:
    """For 0, 1, 2, ..., which pandas writes where there are no names."""
    steps = np.diff(numbers.values[:3, 0])
    if steps[0] > 0 and np.isclose(*steps):
        return "perhaps"  # as a column of times does, from zero
    fractions = numbers.fractions()
    if any(re.search("[.,]0$", cell) for cells in fractions for cell in cells):
        return "names"  # what wrote 3.0 would have written 0.0
    if len(numbers.first) < 3:  # a sine begins with 0, and a list of edges with 0, 1
        return "ask" if len(fractions) == len(numbers.first) else "perhaps"
    # Counting on, permutations and a square table of distances begin so too.
    permuted = (np.sort(numbers.values[1:]) == numbers.values[0]).all(axis=1)
    if not fractions and (
        numbers.mirrored() or (permuted | (numbers.directions > 0)).all()
    ):
        return "perhaps"
    return (
        "names" if fractions or len(numbers.first) >= 8 else "ask"
    )  # 0, 1, 2 is also a triangle, or a rating


def _scale(first: list[str], labels: list[str], numbers: _Numbers) -> Verdict:
    """For a row that may be a scale, as wavelengths, doses, hours or item numbers are."""
    count, labelled = len(numbers.first), is_word(first[0]) or not first[0]
    ordered = bool(numbers.direction) and count > 2
    # The first row of a square table of distances or covariances is in order too.
    if (
        numbers.alone
        and count >= 8
        and len(numbers.below) + 1 != count
        and any(map(is_word, first))
    ):
        return "names"

    titled = titles_rows(first) and first[0] not in labels
    titled |= not first[0] and all(map(is_word, labels))
    largest = np.fmax.reduce(np.abs(numbers.values[1:]), axis=None)
    apart = numbers.above_fractions() or (
        numbers.whole and numbers.values[0].min() > 10 * largest
    )
    unlike_labels = not re.search(r"\d", first[0]) and all(
        re.search(r"\d", label) for label in labels
    )
    signs = sum([titled, apart, unlike_labels, numbers.alone and count >= 5])
    if labelled and count > 1 and (titled or ordered):
        if numbers.direction and (titled or apart):
            return "names" if signs > 1 else "ask"
        if signs > 1:
            return "ask"

    # Each of these is rare in a row of data; two together leave it in doubt.
    outlying = numbers.outlying()
    graded = bool(numbers.direction) and numbers.graded()
    rounder = numbers.rounder() or (ordered and graded)
    years = all(map(_YEAR.fullmatch, numbers.first))
    if labelled and sum([outlying, rounder, years, ordered or graded]) > 1:
        return "ask"
    if outlying and ordered and numbers.alone:
        return "ask"
    if labelled and (years or (titled and count > 1) or (ordered and numbers.alone)):
        return "perhaps"
    rising = ordered and numbers.whole and numbers.direction > 0
    return "perhaps" if numbers.alone and (count >= 6 or rising) else None
