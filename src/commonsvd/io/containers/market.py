"""Matrix Market files."""

import re
from io import BytesIO
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.containers.variables import checked_sparse
from commonsvd.io.files.loaded import FilePath, require_array
from commonsvd.io.files.text import read_text

_WHOLE = rb"[-+]?+\d++"
_REAL = (
    rb"[-+]?+(?:(?:\d++\.?+\d*+|\.\d++)(?:[eEdD][-+]?+\d++)?+|(?i:nan|infinity|inf))"
)
_VALUES = {
    "pattern": [],
    "integer": [_WHOLE],
    "unsigned-integer": [_WHOLE],
    "complex": [_REAL, _REAL],
}
# Comments and empty lines, and then the line with the sizes.
_PREAMBLE = re.compile(rb"(?:[ \t\r]*+(?:%[^\n]*+)?+\n)*+[^\n]*+\n?")
_NUMBERS_PER_ENTRY = 5  # room for two indices and a value, and for the CSR copy


def read_market(path: FilePath, encoding: str | None = None) -> Any:
    """A CSR array for the coordinate form, and a NumPy array for the dense one."""
    from scipy.io import mminfo, mmread

    content = read_text(path, encoding).encode()
    start = _end_of(_PREAMBLE, content, 0)
    preamble = content[:start]
    rows, columns, entries, form, field, symmetry = mminfo(BytesIO(preamble))
    sparse = form == "coordinate"
    shape = (entries, _NUMBERS_PER_ENTRY) if sparse else (rows, columns)
    require_array(path, shape, np.complex128 if field == "complex" else np.float64)
    _require_entries(path, content, start, form, field)
    # Without Fortran's exponents and without plus signs, which SciPy does not know.
    body = content[start:].translate(bytes.maketrans(b"dD", b"ee"), b"+")
    body = body.rstrip() + b"\n"
    mirrored = symmetry != "general"
    if mirrored and rows != columns:
        raise InputError(
            f"{path} declares a {symmetry} matrix of {rows}×{columns}: "
            "correct its first lines"
        )
    if mirrored and not sparse:
        _require_triangle(path, body, rows, symmetry)
    listed = mmread(BytesIO(preamble + body))
    if not sparse:
        return listed
    matrix = checked_sparse(listed, path)
    if mirrored and matrix.nnz < listed.nnz:  # entries were summed
        _require_one_side(path, preamble, body, symmetry)
    return matrix


def _require_entries(
    path: FilePath, content: bytes, start: int, form: str, field: str
) -> None:
    """SciPy would read a number up to a character that it does not know: 1,5 as 1."""
    numbers = _VALUES.get(field, [_REAL])
    if form == "coordinate":
        numbers = [rb"\d++", rb"\d++", *numbers]
    entry = rb"[ \t]++".join(numbers)
    lines = re.compile(rb"(?:[ \t]*+(?:%b)?+[ \t\r]*+(?:\n|\Z))*+" % entry)
    stop = _end_of(lines, content, start)
    if stop < len(content):
        line = content.count(b"\n", 0, stop) + 1
        written = content[stop : stop + 60].splitlines()[0].decode("latin-1")
        raise InputError(
            f"{path}, line {line}: "
            f"{written!r} is not an entry of a {field} {form} matrix: correct it"
        )


def _require_triangle(path: FilePath, body: bytes, side: int, symmetry: str) -> None:
    """SciPy would take the entries that are lacking for zeros."""
    needed = side * (side - 1) // 2
    if symmetry != "skew-symmetric":
        needed += side  # the diagonal
    listed = sum(1 for line in BytesIO(body) if line.strip())
    if listed == needed:
        return
    if listed < needed:
        remedy = "it is cut short, so copy it again"
    else:
        remedy = "if it lists all, declare it general"
    raise InputError(
        f"{path} lists {listed} entries, but a {symmetry} {side}×{side} array has "
        f"{needed}: {remedy}"
    )


def _require_one_side(
    path: FilePath, preamble: bytes, body: bytes, symmetry: str
) -> None:
    """SciPy would add an entry to its mirror image."""
    from scipy.io import mmread
    from scipy.sparse import triu

    general = re.sub(
        symmetry.encode(), b"general", preamble, count=1, flags=re.IGNORECASE
    )
    places = mmread(BytesIO(general + body))
    places.data = np.ones(places.nnz)
    twice = triu(places.multiply(places.T), 1)
    if twice.nnz:
        row = twice.row[0] + 1
        column = twice.col[0] + 1
        raise InputError(
            f"{path} is declared {symmetry}, but lists both ({row}, {column}) and "
            f"({column}, {row}): "
            f"list one triangle, or change {symmetry} to general in its first line"
        )


def _end_of(pattern: re.Pattern[bytes], content: bytes, start: int) -> int:
    found = pattern.match(content, start)
    return found.end() if found else start
