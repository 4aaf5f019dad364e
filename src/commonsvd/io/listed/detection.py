"""Telling an edge list from a table of numbers."""

import re
from pathlib import Path

from commonsvd.io.files.text import ending

EDGE_ENDINGS = (".edges", ".edgelist")
_TEXT_ENDINGS = (".csv", ".tsv", ".txt")
_NODE = r"(node|vertex|gene|protein|actor)?(id|name)?"
# In lower case, and without punctuation.
USUAL_NAMES = {
    "layer": r"(layer|relation|network|graph|slice|snapshot)(id|name)?",
    "source": rf"{_NODE}(source|src|from|origin|sender){_NODE}"
    r"|(node|vertex)(id)?[1ai]?",
    "target": rf"{_NODE}(target|dst|dest|destination|to|receiver){_NODE}"
    r"|(node|vertex)(id)?([2bj]|column\d+)",
    "weight": r"(edge)?(weight|value|count|strength)|w",
}
_OPENING = 1000  # bytes, which hold the names of an edge list's few columns
_MOST_COLUMNS = 5  # the four, and an index


def named_roles(names: list[str]) -> dict[str, int]:
    """The position of each column that has a usual name. Empty without both nodes."""
    roles: dict[str, int] = {}
    for index, name in enumerate(names):
        plain = re.sub(r"[\W_]", "", name.lower())
        for role, pattern in USUAL_NAMES.items():
            if re.fullmatch(pattern, plain):
                roles.setdefault(role, index)
    return roles if {"source", "target"} <= roles.keys() else {}


def is_edge_list(path: Path) -> bool:
    """By its ending, or by a header near its top that names two nodes."""
    if ending(path) in EDGE_ENDINGS:
        return True
    if path.suffix.lower() not in _TEXT_ENDINGS:
        return False
    with path.open("rb") as file:
        opening = file.read(_OPENING).decode("ascii", "ignore").replace("\0", "")
    for line in opening.splitlines():
        names = re.split(r"[,;\t|]", line.strip(",;\t|"))
        if len(names) == 1:
            names = line.split()
        # A matrix over nodes that are called so has more such names than roles.
        roles = named_roles(names)
        if roles and len(names) <= min(_MOST_COLUMNS, len(roles) + 2):
            return "layer" in roles or "weight" in roles or len(names) == 2
    return False
