"""Whether a first row that holds numbers is names or data."""

import re
from collections import Counter
from contextlib import suppress
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.cells import TRUTHS, is_number, is_word

# "perhaps" is read as data, with a note. None is data.
Verdict: TypeAlias = Literal["names", "ask", "perhaps"] | None

_ROW_TITLE = re.compile(
    r"(?i:(.*[_ ])?id|(user|customer|person|patient|subject|participant|respondent|student|gene|probe|sample|item|"
    r"product|movie|country|region|city|station|site|name|label|index|row|date|time)[_ ]?(id|name|s)?)|.*[a-z]I[dD]"
)


class HeaderInDoubt(InputError):
    """The first row could as well be names as data."""


def titles_rows(names: list[str]) -> bool:
    """Whether names are those of a pivot table: a word such as "user" for the row labels, and then numbers."""
    return len(names) > 2 and _ROW_TITLE.fullmatch(names[0]) is not None and all(map(is_number, names[1:]))


def judge_first_row(rows: list[list[str]], numeric: list[int]) -> Verdict:
    """`numeric` lists the columns that hold numbers."""
    first, below = rows[0], [cells for cells in rows[1:] if len(cells) == len(rows[0])]
    if not numeric:
        return None if all(cell.lower() in TRUTHS for cell in first) else "names"
    if not below or len(first) <= numeric[-1]:
        return None
    if _counts_columns(first, below, numeric):
        return "names"
    if len(below) < 2:
        return None
    if first == list(map(str, range(len(first)))):
        return _default_names(first, below, numeric)
    numbered = [first[index] for index in numeric] == list(map(str, range(len(numeric))))
    if numbered and len(numeric) > 2 and any(all(re.search("[.,]", cells[k]) for cells in below[:5]) for k in numeric):
        return "names"
    numeric = [index for index in numeric if index or not is_word(first[0])]
    return _scale(first, below, numeric) if len(numeric) > 1 else None


def _counts_columns(first: list[str], below: list[list[str]], numeric: list[int]) -> bool:
    """Years, or evenly spaced whole numbers above fractions."""
    corner = not first[0] and all(cells[0] for cells in below)
    named = [index for index in numeric if index or first[0].isdecimal()]
    if not named or not all(first[index].isdecimal() for index in named):
        return False
    values = [int(first[index]) for index in named]
    steps = Counter(b - a for a, b in pairwise(values))
    if len(steps) > 1 or min(steps, default=1) <= 0:
        return False
    if corner and (values[0] <= 1 or len(values) > 2):
        return True
    if len(values) > 1 and values[0] >= 1800 and values[-1] <= 2100:
        return not any(re.fullmatch(r"(18|19|20)\d\d", below[0][index]) for index in named)
    return len(values) > 2 and all(re.search("[.,]", cells[index]) for cells in below[:5] for index in named)


def _default_names(first: list[str], below: list[list[str]], numeric: list[int]) -> Verdict:
    """For 0, 1, 2, ..., which pandas writes where there are no names."""
    if _counts_on([cells[0] for cells in (first, *below[:2])]):
        return "perhaps"  # as a column of times does, from zero
    fractions = [index for index in numeric if not any(cells[index].lstrip("-").isdecimal() for cells in below)]
    if any(re.search("[.,]0$", cells[index]) for cells in below for index in fractions):
        return "names"  # what wrote 3.0 would have written 0.0
    if len(first) < 3:  # a sine begins with 0, and a list of edges with 0, 1
        return "ask" if fractions == numeric else "perhaps"
    # Counting on, permutations and a square table of distances begin so too.
    alike = all(_direction(cells, numeric) > 0 or sorted(cells) == sorted(first) for cells in below)
    if (alike or _is_mirrored(first, below, numeric)) and not fractions:
        return "perhaps"
    return "names" if fractions or len(first) >= 8 else "ask"  # 0, 1, 2 is also a triangle, or a rating


def _counts_on(cells: list[str]) -> bool:
    with suppress(ValueError):
        steps = np.diff([float(cell.replace(",", ".")) for cell in cells])
        return bool(steps[0] > 0 and np.allclose(steps, steps[0]))
    return False


def _is_mirrored(first: list[str], below: list[list[str]], numeric: list[int]) -> bool:
    """Whether the first column of numbers repeats the first row, as in a table of distances."""
    return [cells[numeric[0]] for cells in below] == [first[index] for index in numeric[1:]]


def _scale(first: list[str], below: list[list[str]], numeric: list[int]) -> Verdict:
    """For a row that may run in order, as wavelengths, hours or item numbers do."""
    if _is_mirrored(first, below, numeric):
        return None
    way = _direction(first, numeric)
    alone = bool(way) and not any(_direction(cells, numeric) == way for cells in below)
    # The first row of a square table of distances or covariances is in order too.
    if alone and len(numeric) >= 8 and len(below) + 1 != len(numeric) and any(map(is_word, first)):
        return "names"
    whole = all(first[index].isdecimal() for index in numeric)
    titled = titles_rows(first) and all(cells[0] != first[0] for cells in below)
    if is_word(first[0]) and (titled or (way and len(numeric) > 2)):
        strong = titled + (whole and _unlike_the_values(first, below, numeric))
        unlike_labels = not re.search(r"\d", first[0]) and all(re.search(r"\d", cells[0]) for cells in below)
        signs = strong + unlike_labels + (alone and len(numeric) >= 5)
        if signs > 1 or (way and strong):
            return "names" if way and strong and signs > 1 else "ask"
    return "perhaps" if titled or (alone and ((whole and way > 0 and len(numeric) > 2) or len(numeric) >= 6)) else None


def _unlike_the_values(first: list[str], below: list[list[str]], numeric: list[int]) -> bool:
    """Whether whole numbers stand above nothing but fractions, or are all ten times as large as any value."""
    values = [cells[index] for cells in below for index in numeric[:200] if is_number(cells[index])]
    with suppress(ValueError):
        largest = max(abs(float(value.replace(",", "."))) for value in values)
        if min(int(first[index]) for index in numeric) > 10 * largest:
            return True
    return all(re.search("[.,]", value) for value in values)


def _direction(cells: list[str], numeric: list[int]) -> int:
    with suppress(ValueError):
        steps = np.diff([float(cells[index].replace(",", ".")) for index in numeric[:200]])
        return int((steps > 0).all()) - int((steps < 0).all())
    return 0
