"""Which columns of an edge list hold the layer, the two nodes and the weight."""

from pathlib import Path
from typing import Any

from commonsvd.errors import InputError
from commonsvd.io.files.loaded import listing
from commonsvd.io.files.wording import option
from commonsvd.io.listed.detection import USUAL_NAMES, named_roles
from commonsvd.io.tabular.headers import HeaderInDoubt
from commonsvd.io.tabular.tables import Table, open_table

_ROLES = tuple(USUAL_NAMES)


def edge_table(
    path: Path, among_several: bool, options: dict[str, Any]
) -> tuple[Table, dict[str, int]]:
    """The file as a table of text, and the position of each role's column."""
    reading = dict(options)
    columns = reading.pop("columns", None)
    if reading.pop("labels", None) is not None:
        raise InputError(f"{option('labels')} does not apply to edges: leave it out")
    # The last edge may by chance be the largest or the mean of the others.
    reading.setdefault("summaries", True)
    table = _open(path, reading)
    if len(table.names) == 1 and "separator" not in reading:
        # Spaces between words do not pass for separators in other tables.
        table = _open(path, reading | {"separator": " "})

    if columns is not None:
        return table, _roles_in_order(table, table.chosen(columns), among_several)
    roles = named_roles(table.names) if table.grid.names else {}
    places = list(range(len(table.names)))
    if table.grid.names and table.grid.names[0] in ("", "Unnamed: 0"):
        del places[0]  # the index that pandas and R write
    if not roles:
        return table, _roles_in_order(table, places, among_several)
    return table, _completed(table, roles, places)


def _open(path: Path, reading: dict[str, Any]) -> Table:
    """A first row of words passes for names, unless they recur as those of an edge."""
    if "header" in reading:
        return open_table(path, keep_text="all", **reading)
    try:
        table = open_table(path, keep_text="all", **reading)
    except HeaderInDoubt:
        return open_table(path, keep_text="all", header=False, **reading)
    names = table.grid.names
    if not names or named_roles(table.names):
        return table
    cells = set()
    for index in range(len(names)):
        cells.update(table.text(index).unique().to_pylist())
    if cells.isdisjoint(filter(None, names)):
        return table
    return open_table(path, keep_text="all", header=False, **reading)


def _completed(
    table: Table, roles: dict[str, int], places: list[int]
) -> dict[str, int]:
    """Columns of other names are the layer and the weight, if they stand there."""
    nodes = roles["source"], roles["target"]
    spare = [place for place in places if place not in roles.values()]
    if "layer" not in roles and len(spare) and spare[0] == min(nodes) - 1 == places[0]:
        roles["layer"] = spare.pop(0)
        table.grid.notes.append(f"column {table.names[roles['layer']]!r} is the layer")
    if "weight" not in roles and "layer" in roles and spare == [max(nodes) + 1]:
        roles["weight"] = spare.pop(0)
        table.grid.notes.append(
            f"column {table.names[roles['weight']]!r} is the weight"
        )
    if spare and len(roles) < len(_ROLES):
        raise _in_doubt(table)
    if spare:
        names = [repr(table.names[place]) for place in spare]
        table.grid.notes.append(f"set aside: column {listing(names)}")
    return roles


def _roles_in_order(
    table: Table, places: list[int], among_several: bool
) -> dict[str, int]:
    """Of three columns, one file lacks the weight, and each of several its layer."""
    if not 2 <= len(places) <= len(_ROLES):
        raise _in_doubt(table)
    has_layer = len(places) == 4 or (len(places) == 3 and not among_several)
    roles = _ROLES if has_layer else _ROLES[1:]
    if len(places) == 3:
        table.grid.notes.append(f"its three columns are read as {listing(roles[:3])}")
    return dict(zip(roles, places, strict=False))


def _in_doubt(table: Table) -> InputError:
    names = listing([repr(name[:30]) for name in table.names])
    return InputError(
        f"{table.path} has the columns {names}, and an edge list needs layer, node, "
        f"node and weight: choose them in that order with {option('columns')}"
    )
