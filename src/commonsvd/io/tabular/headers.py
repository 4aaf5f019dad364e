"""Whether a first row that holds numbers is names or data.

It is names as far as it is unlike the rows below.
"""

import re
from typing import Literal, TypeAlias

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.tabular.cells import TRUTHS, is_number, is_word

# "perhaps" is read as data, with a note. None is data.
Verdict: TypeAlias = Literal["names", "ask", "perhaps"] | None

_ROW_NOUNS = (
    "user|customer|person|patient|subject|participant|respondent|student|gene|probe|"
    "sample|item|product|movie|country|region|city|station|site|name|label|index|row|"
    "date|time"
)
# Such as "order_id", "Gene name" and "orderId".
_ROW_TITLE = re.compile(
    rf"(?i:(.*[_ ])?id|({_ROW_NOUNS})[_ ]?(id|name|s)?)|.*[a-z]I[dD]"
)
_YEAR = re.compile(r"(18|19|20)\d\d|2100")
_ROUND = re.compile(r"[0.,]*\d[.,]?5?[0.,]*([eE][-+]?\d+)?")  # 0.1, 25, 500, 1e-3
_ROWS = 50  # enough to judge by
_COLUMNS = 200
_FEW_ROWS = 5
_LARGEST = 1e300  # values are clipped to this, so that their differences stay finite
_GAP_DIGITS = 3  # counted for a gap, so that it does not pass for a round number
_ROUNDER_SHARE = 0.7  # of the usual digits; a long row must lack a good share of them
_RATIO_TOLERANCE = 0.01  # of a geometric series that is written with few digits
# The chance that n numbers of data are in order is 2 / n!. From these lengths on,
# order is a sign of names, worth a note, and as good as proof.
_SIGN_LENGTH = 5
_NOTE_LENGTH = 6
_PROOF_LENGTH = 8


class HeaderInDoubt(InputError):
    """The first row could as well be names as data."""


def titles_rows(names: list[str]) -> bool:
    """Whether names are those of a pivot table: a word such as "user", then numbers."""
    return (
        len(names) > 2
        and _ROW_TITLE.fullmatch(names[0]) is not None
        and all(map(is_number, names[1:]))
    )


class _Numbers:
    """The cells of the columns in which the first row has a number.

    Attributes
    ----------
    first, below
        The first row and the others, as they are written.
    values : ndarray of shape (n_rows, n_columns)
        All rows as numbers.
    whole : bool
        Whether the first row has only digits.
    direction, directions
        For the first row and the others: 1 if it rises, -1 if it falls, else 0.
    ordered : bool
        Whether the first row has a direction, and more than two numbers.
    alone : bool
        Whether the first row has a direction that no other has.
    """

    def __init__(self, rows: list[list[str]], numeric: list[int]) -> None:
        width = len(rows[0])
        columns = [k for k in numeric[:_COLUMNS] if k < width and is_number(rows[0][k])]
        full = [row for row in rows[:_ROWS] if len(row) == width]
        cells = [[row[k] for k in columns] for row in full]
        self.first = cells[0]
        self.below = cells[1:]
        self.values = np.array([list(map(_value, row)) for row in cells])
        self.whole = all(map(str.isdecimal, self.first))
        steps = np.diff(self.values)
        directions = (steps > 0).all(axis=1).astype(int) - (steps < 0).all(axis=1)
        self.direction = directions[0]
        self.directions = directions[1:]
        self.ordered = bool(self.direction) and len(self.first) > 2
        self.alone = bool(self.direction) and self.direction not in self.directions

    def above_fractions(self) -> bool:
        """Whether the first row is whole, and all numbers in the next few are not."""
        cells = (cell for row in self.below[:_FEW_ROWS] for cell in row)
        numbers = filter(is_number, cells)
        return self.whole and all(re.search("[.,]", cell) for cell in numbers)

    def fractions(self) -> list[tuple[str, ...]]:
        """The columns with no whole number below the first row."""
        columns = zip(*self.below, strict=True)
        return [
            cells
            for cells in columns
            if not any(cell.lstrip("-").isdecimal() for cell in cells)
        ]

    def outlying(self) -> bool:
        """Whether most of the first row lies beyond its columns by over their range."""
        low = np.fmin.reduce(self.values[1:])
        high = np.fmax.reduce(self.values[1:])
        beyond = np.maximum(low - self.values[0], self.values[0] - high)
        # A few rows show little of the range.
        reach = 1 if len(self.below) > _FEW_ROWS else 3
        outside = (beyond > reach * (high - low)) & (high > low)
        return len(self.below) > 2 and bool(outside.mean() > 0.5)

    def rounder(self) -> bool:
        """Whether the first row has the fewest digits, as doses and times have."""
        first = sum(map(_digits, self.first))
        others = [sum(map(_digits, row)) for row in self.below]
        usual = float(np.median(others))
        # Each digit fewer is a chance of one in ten.
        return first < min(others) and first <= min(usual - 2, _ROUNDER_SHARE * usual)

    def graded(self) -> bool:
        """Whether the first row, and few others, is like 0.1, 1, 10 or 0, 5, 25."""
        sizes = self.values[0][self.values[0] > 0]
        if len(sizes) < 2 or sizes.max() < 10 * sizes.min():
            return False
        ratios = np.diff(np.log(sizes))
        geometric = len(ratios) > 1 and np.allclose(
            ratios, ratios[0], atol=_RATIO_TOLERANCE
        )
        if geometric and any(map(_ROUND.fullmatch, self.first)):
            return True
        if not all(map(_ROUND.fullmatch, self.first)):
            return False
        round_rows = sum(all(map(_ROUND.fullmatch, row)) for row in self.below)
        return 4 * round_rows <= len(self.below)

    def mirrored(self) -> bool:
        """Whether the first column repeats the first row, as in a distance table."""
        return [row[0] for row in self.below] == self.first[1:_ROWS]


def _value(cell: str) -> float:
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return np.nan
    return float(np.clip(value, -_LARGEST, _LARGEST))


def _digits(cell: str) -> int:
    """The number of significant digits."""
    mantissa = re.sub(r"[eE].*|\D", "", cell)
    if not mantissa:
        return _GAP_DIGITS
    return max(1, len(mantissa.strip("0")))


def _counts_from_zero(cells: list[str]) -> bool:
    return cells == [str(number) for number in range(len(cells))]


def holds_years(rows: list[list[str]], numeric: list[int]) -> bool:
    """Whether the first row has years in any order, and the others hardly any."""
    if len(rows) < 2:
        return False
    columns = [k for k in numeric if k or not is_word(rows[0][0])]

    def filled(row: list[str]) -> list[str]:
        return [row[k] for k in columns if k < len(row) and row[k]]

    first = filled(rows[0])
    if len(set(first)) < 2 or not all(map(_YEAR.fullmatch, first)):
        return False
    below = [cell for row in rows[1:_ROWS] for cell in filled(row)]
    years = [cell for cell in below if _YEAR.fullmatch(cell)]
    return 10 * len(years) <= len(below)


def judge_first_row(rows: list[list[str]], numeric: list[int]) -> Verdict:
    """Whether the first row is names. `numeric` lists the columns of numbers."""
    first = rows[0]
    if not numeric:
        return None if all(cell.lower() in TRUTHS for cell in first) else "names"
    numbers = _Numbers(rows, numeric)
    if not numbers.below or not numbers.first:
        return None
    if holds_years(rows, numeric):
        return "names"
    if not all(is_number(first[k]) for k in numeric if 0 < k < len(first)):
        return None  # names have no gaps
    labels = [cells[0] for cells in rows[1:]]
    if _heads_grid(first, labels, numbers):
        return "names"
    if len(numbers.below) < 2 and not is_word(first[0]):
        return None
    if _counts_from_zero(first):
        return _default_names(numbers)
    counted = len(numbers.first) > 2 and _counts_from_zero(numbers.first)
    if counted and numbers.fractions():
        return "names"
    return None if numbers.mirrored() else _scale(first, labels, numbers)


def _heads_grid(first: list[str], labels: list[str], numbers: _Numbers) -> bool:
    """Whether an empty corner, or evenly spaced whole numbers, show names."""
    empty_corner = not first[0] and all(labels)
    if empty_corner and _names_rows(labels, numbers):
        return True
    steps = set(np.diff(numbers.values[0]))
    evenly_rising = len(steps) <= 1 and min(steps, default=1) > 0
    if not numbers.whole or not evenly_rising:
        return False
    several = len(numbers.first) > 2
    if empty_corner and (several or numbers.values[0, 0] <= 1):
        return True
    return several and numbers.above_fractions()


def _names_rows(labels: list[str], numbers: _Numbers) -> bool:
    """Whether the cells below an empty corner are an index, or one axis of a grid."""
    if not any(map(is_number, labels)) or _counts_from_zero(labels):
        return True
    if len(labels) <= 2 or len(numbers.first) <= 2:
        return False  # any two numbers are in order
    steps = np.diff([_value(label) for label in labels])
    in_order = (steps > 0).all() or (steps < 0).all()
    return bool(in_order and numbers.direction)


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
    if fractions:
        return "names"
    # Counting on, permutations and a square table of distances begin so too.
    permuted = (np.sort(numbers.values[1:]) == numbers.values[0]).all(axis=1)
    rising = numbers.directions > 0
    if numbers.mirrored() or (permuted | rising).all():
        return "perhaps"
    # 0, 1, 2 is also a triangle, or a rating.
    return "names" if len(numbers.first) >= _PROOF_LENGTH else "ask"


def _scale(first: list[str], labels: list[str], numbers: _Numbers) -> Verdict:
    """For a row that may be a scale: wavelengths, doses, hours or item numbers."""
    count = len(numbers.first)
    # The first row of a square table of distances or covariances is in order too.
    square = len(numbers.below) + 1 == count
    has_word = any(map(is_word, first))
    if numbers.alone and count >= _PROOF_LENGTH and has_word and not square:
        return "names"

    if first[0]:
        titled = titles_rows(first) and first[0] not in labels
    else:
        titled = all(map(is_word, labels))
    labelled = is_word(first[0]) or not first[0]
    if labelled and count > 1 and (titled or numbers.ordered):
        verdict = _by_strong_signs(first[0], labels, numbers, titled)
        if verdict:
            return verdict
    return _by_weak_signs(numbers, labelled, titled)


def _by_strong_signs(
    corner: str, labels: list[str], numbers: _Numbers, titled: bool
) -> Verdict:
    """`titled` says that the corner cell is empty, or a title, above row labels."""
    largest = np.fmax.reduce(np.abs(numbers.values[1:]), axis=None)
    far_larger = numbers.whole and numbers.values[0].min() > 10 * largest
    apart = numbers.above_fractions() or far_larger
    numbered_labels = all(re.search(r"\d", label) for label in labels)
    unlike_labels = numbered_labels and not re.search(r"\d", corner)
    in_rare_order = numbers.alone and len(numbers.first) >= _SIGN_LENGTH
    signs = sum([titled, apart, unlike_labels, in_rare_order])
    if numbers.direction and (titled or apart):
        return "names" if signs > 1 else "ask"
    return "ask" if signs > 1 else None


def _by_weak_signs(numbers: _Numbers, labelled: bool, titled: bool) -> Verdict:
    """Each of these signs is rare in a row of data; two together leave it in doubt."""
    count = len(numbers.first)
    ordered = numbers.ordered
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
    if numbers.alone and (count >= _NOTE_LENGTH or rising):
        return "perhaps"
    return None
