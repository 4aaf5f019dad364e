"""From a column of text cells to numbers."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from commonsvd.io.tabular.arrow import (
    from_numpy,
    from_texts,
    null_scalar,
    text_scalar,
    to_flags,
    to_floats,
)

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
_FEW = 500  # cells that are a large enough sample of a column
_LONG = 20 * _FEW  # cells; in a shorter column a sample saves little
_PROBE = 20  # cells that are tried first, since most columns fail at once
_MOSTLY_WORDS = 0.9  # the share of a sample; the rest may be gaps
_MOST_LEVELS = 8  # more different doses or sizes than this are measurements
_SPACES = " \u00a0\u202f\u2009'’"  # what may group thousands, beside a point or comma
_EMPTY = text_scalar("")
_NO_TEXT = null_scalar(pa.string())


def _grammar(mark: str, thousands: str) -> str:
    """The pattern of a number with this decimal mark."""
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_SPACES}][0-9]{{3}})+"
    mantissa = f"(?:{whole})(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    exponent = "[eEdD][-+−]?[0-9]+"
    return f"^[-+−]?(?:(?:{mantissa})(?:{exponent})?|(?i:inf|infinity))$"


_OTHER_MARK = {".": ",", ",": "."}


_NUMBER = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_EITHER = re.compile("|".join(_NUMBER.values()))
# Amounts such as (1.5), 1.5-, $1.50 and 15%: not read, but a column of them is no
# column of labels either.
_DECORATED = r"^[-+(<>~]?[$€£¥]? ?-?\p{Nd}[\p{Nd}.,． ]*[-)%$€£¥]?$"
_MEASURE = re.compile(r"[-+]?\d+([.,]\d+)? ?([^\d\s.,]{1,6})")
# The symbols of the SI and their like.
_SYMBOL = (
    r"(?:[pnµμumcdkMGh]?(?:m|s|g|V|A|Hz|N|Pa|W|J|K|L|mol|Ω|bar|rad)"
    r"|min|h|sec|deg[CF]?|dB|rpm|pp[mb]|°[CF]?|%)"
)
_POWER = rf"{_SYMBOL}(?:\^?-?[123²³])?"
# Anything in brackets, or a product or ratio of powers.
_UNIT = re.compile(rf"[(\[].*[)\]]|(?:1/)?{_POWER}(?:[/·* ]{_POWER})*")


@lru_cache(4096)  # the top rows are judged several times
def is_number(cell: str) -> bool:
    return _EITHER.match(cell) is not None


def is_word(cell: str) -> bool:
    """Whether a cell is neither a number nor a gap."""
    return cell.lower() not in GAPS and not is_number(cell)


def is_unit(cell: str) -> bool:
    return _UNIT.fullmatch(cell) is not None


def kind_of(cell: str) -> str:
    """What the cells of a column have in common.

    That is "gap", "word", "digits" (numbers, dates, codes), or else a first mark.
    """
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
    """Whether some cell of text may have one of these.

    A search of the raw bytes is many times as fast as Arrow's.
    """
    parts = (chunk.buffers()[-1] for chunk in getattr(column, "chunks", [column]))
    contents = (part.to_pybytes() for part in parts if part is not None)
    # One byte is found fastest.
    firsts = {character.encode()[0] for character in characters}
    return any(byte in content for content in contents for byte in firsts)


def trimmed(column: Any) -> Any:
    spaced = is_text(column) and may_hold(column, " \t\r\n\u00a0\u2009\u202f\u3000")
    return pc.utf8_trim_whitespace(column) if spaced else column


def blank(column: Any) -> np.ndarray:
    """Which cells are null or empty text."""
    empty = np.zeros(len(column), bool)
    if column.null_count:
        empty = to_flags(pc.is_null(column))
    if is_text(column):
        empty |= to_flags(pc.equal(column, _EMPTY))
    return empty


def as_truths(column: Any) -> Any:
    """A column of nothing but True, False and gaps as booleans; or else None."""
    for part in (column[:_PROBE], column):
        lowered = pc.utf8_lower(part)
        known = pc.is_in(lowered, from_texts(TRUTHS))
        gaps = pc.or_(pc.is_in(lowered, from_texts(list(GAPS))), pc.is_null(lowered))
        if not pc.all(pc.or_(known, gaps)).as_py():
            return None
    if not pc.any(known).as_py():
        return None
    truths = pc.equal(lowered, text_scalar("true"))
    return pc.if_else(known, truths, null_scalar(pa.bool_()))


def any_cell_has(column: Any, text: str) -> bool:
    return bool(pc.any(pc.match_substring(column, text)).as_py())


def any_cell_matches(column: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def decimal_marks(column: Any) -> str:
    """The marks that some cell can only be read with: "", ".", "," or ".,".

    It is "?." or "?," if there is nothing but the like of 1.234 or 1,234.
    """
    if not may_hold(column, ".,"):
        return ""
    has_mark = pc.or_(pc.match_substring(column, "."), pc.match_substring(column, ","))
    marked = column.filter(has_mark)
    # Most columns show their mark at once, and hold no other.
    for mark, other in _OTHER_MARK.items():
        alone = len(marked) > _FEW and not any_cell_has(marked, other)
        if alone and decimal_marks(marked[:_FEW]) == mark:
            return mark
    fits_point = to_flags(pc.match_substring_regex(marked, _NUMBER["."]))
    fits_comma = to_flags(pc.match_substring_regex(marked, _NUMBER[","]))
    certain = ""
    if (fits_point & ~fits_comma).any():
        certain += "."
    if (fits_comma & ~fits_point).any():
        certain += ","
    if certain or not fits_point.any():
        return certain
    doubtful = marked.filter(from_numpy(fits_point))
    return "?," if any_cell_has(doubtful, ",") else "?."


def to_numbers(
    column: Any, mark: str, missing: Collection[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """float64 values with NaN for gaps, and which cells are not numbers or gaps."""
    if is_text(column):
        values, words = _parse_numbers(column, mark, missing)
    else:
        if column.type != pa.float64():
            column = column.cast(pa.float64(), safe=False)
        values = to_floats(column)
        words = np.zeros(len(column), bool)
    for code in filter(is_number, missing):
        gap = float(code.replace(",", ".").replace("−", "-"))
        values = np.where(values == gap, np.nan, values)
    return values, words


def _parse_numbers(
    column: Any, mark: str, missing: Collection[str]
) -> tuple[np.ndarray, np.ndarray]:
    """`to_numbers` for text, by the quickest of three ways that succeeds."""
    no_words = np.zeros(len(column), bool)
    values = _cast(column, mark)
    if values is not None:
        return values, no_words

    gap_codes = from_texts([*GAPS, *map(str.lower, missing)])
    gaps = pc.is_in(pc.utf8_lower(column), gap_codes)
    column = pc.if_else(gaps, _NO_TEXT, column)
    values = _cast(column, mark)
    if values is not None:
        return values, no_words

    well_formed = pc.match_substring_regex(column, _NUMBER[mark])
    numbers = _plain(pc.if_else(well_formed, column, _NO_TEXT), mark)
    return to_floats(numbers.cast(pa.float64())), to_flags(pc.invert(well_formed))


def _cast(column: Any, mark: str) -> np.ndarray | None:
    """The quick way, for a column of nothing but plain numbers."""
    if mark == ",":
        column = pc.replace_substring(column, ".", "!")  # so that a point fails
        column = pc.replace_substring(column, ",", ".")
    with suppress(pa.ArrowInvalid):
        # A failing cast is slow, so labels are turned away early.
        column[:_PROBE].cast(pa.float64())
        return to_floats(column.cast(pa.float64()))
    return None


def _plain(numbers: Any, mark: str) -> Any:
    """Well-formed numbers, spelled as Arrow's cast knows them."""
    numbers = pc.replace_substring_regex(numbers, f"[{_OTHER_MARK[mark]}{_SPACES}]", "")
    for written, plain in ((",", "."), ("−", "-"), ("D", "e"), ("d", "e")):
        numbers = pc.replace_substring(numbers, written, plain)
    return numbers


def only_labels(column: Any) -> bool:
    """Whether a sample of a long column is words, which spares parsing all of it."""
    if len(column) < _LONG:
        return False
    rows = np.random.default_rng(0).integers(len(column), size=_FEW)
    sample = column.take(from_numpy(np.sort(rows)))
    values, words = to_numbers(sample, ".")
    if words.mean() <= _MOSTLY_WORDS:
        return False
    if any(is_number(cell) for cell in sample.to_pylist() if cell):
        return False
    return not meant_as_numbers(sample, values, words)


def meant_as_numbers(column: Any, values: np.ndarray, words: np.ndarray) -> bool:
    """Whether a column with some words is one of numbers with faults, not of labels."""
    worded = column.filter(from_numpy(words))
    if _holds_measures(worded):
        return True
    numbers = np.count_nonzero(~np.isnan(values))
    if not numbers and not any_cell_matches(worded, "[$€£¥%()]"):
        return False  # dates and times such as 18.00.00
    amounts = np.count_nonzero(to_flags(pc.match_substring_regex(worded, _DECORATED)))
    return bool(numbers + amounts >= len(worded) - amounts)


def _holds_measures(words: Any) -> bool:
    """Whether these are the like of "5.1 cm", with one unit and some fractions."""
    found = [_MEASURE.fullmatch(word) for word in words[:_FEW].to_pylist()]
    measures = [match for match in found if match]
    units = {match[2] for match in measures}
    if len(measures) < len(found) or len(units) != 1:
        return False
    has_fractions = any(match[1] for match in measures)
    levels = {match[0] for match in measures}
    return has_fractions and len(levels) > _MOST_LEVELS
