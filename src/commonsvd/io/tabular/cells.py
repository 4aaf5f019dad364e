"""From a column of text cells to numbers."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

GAPS = frozenset(
    [
        "",
        "na",
        "n/a",
        "n.a.",
        "#n/a",
        "<na>",
        "nan",
        "null",
        "none",
        "?",
        "-",
        "--",
        "–",
        "—",
        ".",
    ]
)
TRUTHS = ("true", "false")
_FEW = 500
_MOST_LEVELS = 8
_SPACES = " \u00a0\u202f\u2009'’"


def _grammar(mark: str, thousands: str) -> str:
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}][0-9]{{3}})+"
    return f"^[-+−]?(?:(?:(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eEdD][-+−]?[0-9]+)?|(?i:inf|infinity))$"


_NUMBER = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_EITHER = re.compile("|".join(_NUMBER.values()))
# Amounts such as (1.5), 1.5-, $1.50 and 15%: not read, but a column of them is no column of labels either.
_DECORATED = r"^[-+(<>~]?[$€£¥]? ?-?\p{Nd}[\p{Nd}.,． ]*[-)%$€£¥]?$"
_MEASURE = re.compile(r"[-+]?\d+([.,]\d+)? ?([^\d\s.,]{1,6})")
# The symbols of the SI and their like, alone, as a power or as a ratio; or anything in brackets.
_SYMBOL = r"(?:[pnµμumcdkMGh]?(?:m|s|g|V|A|Hz|N|Pa|W|J|K|L|mol|Ω|bar|rad)|min|h|sec|deg[CF]?|dB|rpm|pp[mb]|°[CF]?|%)"
_UNIT = re.compile(
    rf"[(\[].*[)\]]|(?:1/)?{_SYMBOL}(?:\^?-?[123²³])?(?:[/·* ]{_SYMBOL}(?:\^?-?[123²³])?)*"
)


@lru_cache(4096)  # the top rows are judged several times
def is_number(cell: str) -> bool:
    return _EITHER.match(cell) is not None


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor a gap."""
    return cell.lower() not in GAPS and not is_number(cell)


def is_unit(cell: str) -> bool:
    return _UNIT.fullmatch(cell) is not None


def kind_of(cell: str) -> str:
    """What the cells of a column have in common: "gap", "word", "digits" (numbers, dates, codes) or a first mark."""
    if cell.lower() in GAPS:
        return "gap"
    if cell[0].isdigit() or is_number(cell):
        return "digits"
    return "word" if cell[0].isalpha() else cell[0]


def is_text(column: Any) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_numeric(column: Any) -> bool:
    kinds = (
        pa.types.is_integer,
        pa.types.is_floating,
        pa.types.is_decimal,
        pa.types.is_boolean,
    )
    return any(kind(column.type) for kind in kinds)


def may_hold(column: Any, characters: str) -> bool:
    """Whether some cell of text may have one of these. A search of the raw bytes is many times as fast as Arrow's."""
    parts = (chunk.buffers()[-1] for chunk in getattr(column, "chunks", [column]))
    contents = (part.to_pybytes() for part in parts if part is not None)
    firsts = {
        character.encode()[0] for character in characters
    }  # one byte is found fastest
    return any(byte in content for content in contents for byte in firsts)


def trimmed(column: Any) -> Any:
    spaced = is_text(column) and may_hold(column, " \t\r\n\u00a0\u2009\u202f\u3000")
    return pc.utf8_trim_whitespace(column) if spaced else column


def flags(condition: Any) -> np.ndarray:
    return np.asarray(pc.fill_null(condition, False))


def blank(column: Any) -> np.ndarray:
    empty = (
        np.asarray(pc.is_null(column))
        if column.null_count
        else np.zeros(len(column), bool)
    )
    return empty | flags(pc.equal(column, "")) if is_text(column) else empty


def as_truths(column: Any) -> Any:
    """A column of nothing but True, False and gaps as booleans, as a spreadsheet would hold it; or else None."""
    for part in (column[:20], column):
        lowered = pc.utf8_lower(part)
        known = pc.is_in(lowered, pa.array(TRUTHS))
        if not pc.all(
            pc.or_(known, pc.is_in(lowered, pa.array([*GAPS, None])))
        ).as_py():
            return None
    return (
        pc.if_else(known, pc.equal(lowered, "true"), None)
        if pc.any(known).as_py()
        else None
    )


def decimal_marks(column: Any) -> str:
    """The marks that some cell can only be read with; or "?." or "?," if there is nothing but the like of 1,234."""
    if not may_hold(column, ".,"):
        return ""
    marked = column.filter(
        pc.or_(pc.match_substring(column, "."), pc.match_substring(column, ","))
    )
    for mark in ".,":  # most columns show their mark at once, and hold no other
        alone = (
            len(marked) > _FEW
            and not pc.any(pc.match_substring(marked, ".,".replace(mark, ""))).as_py()
        )
        if alone and decimal_marks(marked[:_FEW]) == mark:
            return mark
    point, comma = (
        flags(pc.match_substring_regex(marked, _NUMBER[mark])) for mark in ".,"
    )
    certain = "." * bool((point & ~comma).any()) + "," * bool((comma & ~point).any())
    if certain or not point.any():
        return certain
    return (
        "?," if pc.any(pc.match_substring(marked.filter(point), ",")).as_py() else "?."
    )


def to_numbers(
    column: Any, mark: str, missing: Collection[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """float64 values with NaN for gaps, and which cells are neither numbers nor gaps."""
    words = np.zeros(len(column), bool)
    if not is_text(column):
        values = (
            column
            if column.type == pa.float64()
            else column.cast(pa.float64(), safe=False)
        ).to_numpy(False)
    elif (values := _cast(column, mark)) is None:
        column = pc.if_else(
            pc.is_in(
                pc.utf8_lower(column), pa.array([*GAPS, *map(str.lower, missing)])
            ),
            None,
            column,
        )
        if (values := _cast(column, mark)) is None:
            good = pc.match_substring_regex(column, _NUMBER[mark])
            words = flags(pc.invert(good))
            values = (
                _plain(pc.if_else(good, column, None), mark)
                .cast(pa.float64())
                .to_numpy(False)
            )
    for code in filter(is_number, missing):
        values = np.where(
            values == float(code.replace(",", ".").replace("−", "-")), np.nan, values
        )
    return values, words


def _cast(column: Any, mark: str) -> np.ndarray | None:
    """The quick way, for a column of nothing but plain numbers."""
    if mark == ",":
        column = pc.replace_substring(pc.replace_substring(column, ".", "!"), ",", ".")
    with suppress(pa.ArrowInvalid):
        column[:20].cast(
            pa.float64()
        )  # a failing cast is slow, so labels are turned away early
        return column.cast(pa.float64()).to_numpy(False)
    return None


def _plain(numbers: Any, mark: str) -> Any:
    numbers = pc.replace_substring_regex(
        numbers, f"[{'.,'.replace(mark, '')}{_SPACES}]", ""
    )
    for written, plain in ((",", "."), ("−", "-"), ("D", "e"), ("d", "e")):
        numbers = pc.replace_substring(numbers, written, plain)
    return numbers


def only_labels(column: Any) -> bool:
    """Whether cells from all over a long column are words, which spares trying each of them as a number."""
    if len(column) < 20 * _FEW:
        return False
    sample = column.take(
        np.sort(np.random.default_rng(0).integers(len(column), size=_FEW))
    )
    values, words = to_numbers(sample, ".")
    worded = words.mean() > 0.9 and not any(
        map(is_number, filter(None, sample.to_pylist()))
    )
    return bool(worded) and not meant_as_numbers(sample, values, words)


def meant_as_numbers(column: Any, values: np.ndarray, words: np.ndarray) -> bool:
    """Whether a column with some words in it is one of numbers with faults, and not one of labels."""
    numbers = np.count_nonzero(~np.isnan(values))
    amounts = np.count_nonzero(
        flags(pc.match_substring_regex(column, _DECORATED)) & words
    )
    signed = pc.any(pc.match_substring_regex(column.filter(words), "[$€£¥%()]")).as_py()
    if _holds_measures(column.filter(words)):
        return True
    if not numbers and not signed:  # dates and times such as 18.00.00
        return False
    return bool(numbers + amounts >= np.count_nonzero(words) - amounts)


def _holds_measures(words: Any) -> bool:
    """Whether these are the like of "5.1 cm", with one unit and some fractions. A few doses or sizes are labels."""
    found = [_MEASURE.fullmatch(word) for word in words[:_FEW].to_pylist()]
    measures = [match for match in found if match]
    alike = len(measures) == len(found) and len({match[2] for match in measures}) == 1
    return (
        alike
        and any(match[1] for match in measures)
        and len({match[0] for match in measures}) > _MOST_LEVELS
    )
