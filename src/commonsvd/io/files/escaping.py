"""Reversibly keeping users' text from acting in a spreadsheet or a terminal."""

import re

# Control codes, and the marks that turn the text after them around. Tabs and line ends
# are quoted instead.
_ACTIVE = [
    *range(9),
    11,
    12,
    *range(14, 32),
    *range(127, 160),
    *range(0x202A, 0x202F),
    *range(0x2066, 0x206A),
]
_ESCAPES = {code: f"\\u{code:04x}" for code in _ACTIVE}
_CODES = "|".join(f"{code:04x}" for code in (*_ACTIVE, ord("\\")))
_ESCAPE = re.compile(rf"\\u({_CODES})")
_LOOKS_ESCAPED = re.compile(rf"\\(?=u(?:{_CODES}))")

# A spreadsheet splits lines at the separator of its own country, so a cell may start
# after any of them.
_CELL_START = r"(?:^|(?<=[,;\t\r\n]))"
_NUMBER = r"[-+]\d+\.?\d*(?:[eE][-+]?\d+)?[)\]]?(?:$|[,;])"
_FORMULA = rf"""['"\s]*(?!{_NUMBER})[-=+@]"""
_UNGUARDED = re.compile(rf"{_CELL_START}(?={_FORMULA})")
_GUARDED = re.compile(rf"{_CELL_START}'(?={_FORMULA})")
# What computes or calls something. A telephone number, a dash and a handle do not.
_RUNNING = re.compile(
    rf"""{_CELL_START}(?=["\s]*(?:=|[-+@].*(?:[=|!]|[A-Za-z]\w*\s*\()))""", re.DOTALL
)

MAY_BE_ESCAPED = r"""'['"\s]*[-=+@]|\\u"""


def escape_controls(text: str) -> str:
    return text.translate(_ESCAPES)


def escape(label: str) -> str:
    """A label for text files, with an apostrophe before =1+1 and controls escaped."""
    label = _LOOKS_ESCAPED.sub(r"\\u005c", label)
    return _UNGUARDED.sub("'", escape_controls(label))


def unescape(cell: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), _GUARDED.sub("", cell))


def disarm(cell: str) -> str:
    """A cell from the user's own table: as it was, unless it would run."""
    return _RUNNING.sub("'", escape_controls(cell))
