"""Matrix Market files."""

import re
from io import BytesIO
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.loaded import FilePath, require_array
from commonsvd.io.text import read_text
from commonsvd.io.variables import checked_sparse

_WHOLE = rb"[-+]?+\d++"
_REAL = rb"[-+]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eEdD][-+]?+\d++)?+|(?i:nan|infinity|inf))"
_VALUES = {"pattern": [], "integer": [_WHOLE], "unsigned-integer": [_WHOLE], "complex": [_REAL, _REAL]}
_PREAMBLE = re.compile(rb"(?:[ \t\r]*+(?:%[^\n]*+)?+\n)*+[^\n]*+\n?")


def read_market(path: FilePath, encoding: str | None = None) -> Any:
    """A CSR array for the coordinate form, and a NumPy array for the dense one."""
    from scipy.io import mminfo, mmread

    content = read_text(path, encoding).encode()
    start = _end_of(_PREAMBLE, content, 0)
    rows, columns, entries, form, field, _ = mminfo(BytesIO(content[:start]))
    sparse = form == "coordinate"
    require_array(path, (entries, 5) if sparse else (rows, columns), np.complex128 if field == "complex" else float)
    # SciPy reads a number up to the first character that it does not know: 1.5D+03 as 1.5, and 1,5 as 1.
    entry = rb"[ \t]++".join([rb"\d++"] * 2 * sparse + _VALUES.get(field, [_REAL]))
    stop = _end_of(re.compile(rb"(?:[ \t]*+(?:%b)?+[ \t\r]*+(?:\n|\Z))*+" % entry), content, start)
    if stop < len(content):
        line, written = content.count(b"\n", 0, stop) + 1, content[stop : stop + 60].splitlines()[0].decode("latin-1")
        raise InputError(f"{path}, line {line}: {written!r} is not an entry of a {field} {form} matrix: correct it")
    body = content[start:].translate(bytes.maketrans(b"dD", b"ee"), b"+")
    matrix = mmread(BytesIO(content[:start] + body.rstrip() + b"\n"))
    return checked_sparse(matrix, path) if sparse else matrix


def _end_of(pattern: re.Pattern[bytes], content: bytes, start: int) -> int:
    return found.end() if (found := pattern.match(content, start)) else start
