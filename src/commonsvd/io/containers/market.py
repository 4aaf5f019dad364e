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
_PREAMBLE = re.compile(rb"(?:[ \t\r]*+(?:%[^\n]*+)?+\n)*+[^\n]*+\n?")


def read_market(path: FilePath, encoding: str | None = None) -> Any:
    """A CSR array for the coordinate form, and a NumPy array for the dense one."""
    from scipy.io import mminfo, mmread

    content = read_text(path, encoding).encode()
    start = _end_of(_PREAMBLE, content, 0)
    rows, columns, entries, form, field, symmetry = mminfo(BytesIO(content[:start]))
    sparse = form == "coordinate"
    require_array(
        path,
        (entries, 5) if sparse else (rows, columns),
        np.complex128 if field == "complex" else float,
    )
    # SciPy reads a number up to the first character that it does not know: 1.5D+03 as 1.5, and 1,5 as 1.
    entry = rb"[ \t]++".join([rb"\d++"] * 2 * sparse + _VALUES.get(field, [_REAL]))
    stop = _end_of(
        re.compile(rb"(?:[ \t]*+(?:%b)?+[ \t\r]*+(?:\n|\Z))*+" % entry), content, start
    )
    if stop < len(content):
        line, written = (
            content.count(b"\n", 0, stop) + 1,
            content[stop : stop + 60].splitlines()[0].decode("latin-1"),
        )
        raise InputError(
            f"{path}, line {line}: {written!r} is not an entry of a {field} {form} matrix: correct it"
        )
    body = content[start:].translate(bytes.maketrans(b"dD", b"ee"), b"+")
    body = body.rstrip() + b"\n"
    if symmetry != "general" and rows != columns:
        raise InputError(
            f"{path} declares a {symmetry} matrix of {rows}×{columns}: correct its first lines"
        )
    if symmetry != "general" and not sparse:
        _require_triangle(path, body, rows, symmetry)
    listed = mmread(BytesIO(content[:start] + body))
    if not sparse:
        return listed
    matrix = checked_sparse(listed, path)
    if symmetry != "general" and matrix.nnz < listed.nnz:  # entries were summed
        _require_one_side(path, content[:start], body, symmetry)
    return matrix


def _require_triangle(path: FilePath, body: bytes, side: int, symmetry: str) -> None:
    """SciPy would take the entries that are lacking for zeros."""
    needed = side * (side - 1 if symmetry == "skew-symmetric" else side + 1) // 2
    if (listed := sum(1 for line in BytesIO(body) if line.strip())) != needed:
        remedy = (
            "it is cut short, so copy it again"
            if listed < needed
            else "if it lists all, declare it general"
        )
        raise InputError(
            f"{path} lists {listed} entries, but a {symmetry} {side}×{side} array has {needed}: {remedy}"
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
    if (twice := triu(places.multiply(places.T), 1)).nnz:
        row, column = twice.row[0] + 1, twice.col[0] + 1
        raise InputError(
            f"{path} is declared {symmetry}, but lists both ({row}, {column}) and ({column}, {row}): "
            f"list one triangle, or change {symmetry} to general in its first line"
        )


def _end_of(pattern: re.Pattern[bytes], content: bytes, start: int) -> int:
    return found.end() if (found := pattern.match(content, start)) else start
