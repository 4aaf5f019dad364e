"""The names in a column that sorts a table's rows into layers, nodes or groups."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.io.files.natural import natural_key

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # no padding, and within int64


def column_keys(table: Any, index: int, role: str) -> tuple[list[str], np.ndarray]:
    """The column's distinct cells as text, and for each row its place among them."""
    column = table.text(index)
    if hasattr(column, "combine_chunks"):
        column = column.combine_chunks()
    encoded = column.dictionary_encode()
    names = encoded.dictionary.to_pylist()
    codes = np.from_dlpack(encoded.indices)
    if "" in names:
        row = int(np.argmax(codes == names.index("")))
        raise InputError(
            f"{table.place(row, index)}: the {role} is empty: "
            "give it, or remove the row"
        )
    return names, codes


def look_alike_notes(names: Iterable[str], role: str) -> list[str]:
    """For names that differ only in case, Unicode form or a last full stop."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        first = seen.setdefault(plain, name)
        if first != name:
            return [f"{first!a} and {name!a} look alike, and count as two {role}s"]
    return []


def in_natural_order(names: Iterable[str]) -> list[Any]:
    """Sorted with 2 before 10, and as integers if they all are."""
    names = list(names)
    if all(map(_PLAIN_INTEGER.fullmatch, names)):
        return sorted(map(int, names))
    return sorted(names, key=lambda name: (natural_key(name), name))
