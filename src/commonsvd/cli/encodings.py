"""Printing to streams that lack some characters, as when Windows redirects them."""

import codecs
import io
import sys
import unicodedata
from typing import Any

_HANDLER = "commonsvd.respell"
_PLAIN = {
    "≈": "~",
    "≠": "!=",
    "≤": "<=",
    "≥": ">=",
    "×": "x",
    "−": "-",
    "–": "-",
    "…": "...",
    "ᵀ": "^T",
    "½": "1/2",
}


def _respell(error: Any) -> tuple[str, int]:
    """Signs in plain letters, and all else as an escape, so that labels stay apart."""
    character = error.object[error.start]
    if character in _PLAIN:
        return _PLAIN[character], error.start + 1
    if unicodedata.name(character, "").startswith("BOX DRAWINGS"):  # the progress bar
        return "-", error.start + 1
    return character.encode("ascii", "backslashreplace").decode(), error.start + 1


class _Ascii(io.TextIOWrapper):
    """A stream in ASCII that calls itself UTF-8, of which ASCII is a part.

    Typer takes a stream in ASCII for a mistake, and writes UTF-8 past it.
    """

    encoding = "utf-8"


def print_any_character() -> None:
    """From now on, standard output and error respell what they cannot encode."""
    codecs.register_error(_HANDLER, _respell)
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if not isinstance(stream, io.TextIOWrapper):
            continue
        stream.reconfigure(errors=_HANDLER)
        if codecs.lookup(stream.encoding).name == "ascii":
            wrapped = _Ascii(stream.buffer, "ascii", _HANDLER, line_buffering=True)
            setattr(sys, name, wrapped)
