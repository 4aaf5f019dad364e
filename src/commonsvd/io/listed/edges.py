"""An edge list of (layer, node, node, weight) as one sparse matrix for each layer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from commonsvd.engine.labels.axis import Labels
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import listing
from commonsvd.io.files.wording import option
from commonsvd.io.listed.edge_columns import edge_table
from commonsvd.io.listed.keys import column_keys, in_natural_order, look_alike_notes
from commonsvd.io.listed.listed_set import ListedSet

_WHOLE_AS_FLOAT = re.compile(r"(?<=\d)\.0+$")


@dataclass
class _Edges:
    """One file's lines. Each role has its distinct names, and a code for each line."""

    names: dict[str, list[str]]
    codes: dict[str, np.ndarray]
    weights: np.ndarray


def open_edges(
    files: list[Path],
    notes: list[str],
    options: dict[str, Any],
    undirected: bool = False,
    nodes: Sequence[Any] | None = None,
) -> ListedSet:
    """The layers of these files, over all of their nodes, or else over `nodes`."""
    lists = [_read_edges(file, len(files) > 1, notes, options) for file in files]
    layers = in_natural_order(_all_names(lists, "layer"))
    seen = _all_names(lists, "source") | _all_names(lists, "target")
    notes += look_alike_notes(map(str, layers), "layer") + look_alike_notes(
        seen, "node"
    )
    nodes = in_natural_order(seen) if nodes is None else list(nodes)
    unknown = sorted(seen.difference(map(str, nodes)))
    if unknown:
        raise InputError(
            f"{files[0]} has nodes that are not among the {len(nodes):,} expected: "
            f"{listing(unknown, 3)}. Remove their edges, or fit a basis with them"
        )

    layer_codes = _positions(lists, "layer", layers)
    sources = _positions(lists, "source", nodes)
    targets = _positions(lists, "target", nodes)
    weights = np.concatenate([edges.weights for edges in lists])
    order = np.argsort(layer_codes, kind="stable")
    ends = np.bincount(layer_codes).cumsum()[:-1]
    matrices = []
    for lines in np.split(order, ends):
        entries = weights[lines], (sources[lines], targets[lines])
        matrices.append(coo_array(entries, (len(nodes), len(nodes))).tocsr())

    repeats = len(weights) - sum(matrix.nnz for matrix in matrices)
    if repeats:
        notes.append(f"{repeats:,} lines repeat an edge, and their weights are added")
    if undirected:
        named = zip(matrices, layers, strict=True)
        matrices = [_mirrored(matrix, layer, nodes) for matrix, layer in named]
    labels = Labels(layers, "layer"), Labels(nodes, "source"), Labels(nodes, "target")
    return ListedSet(matrices, labels, files, notes)


def _read_edges(
    path: Path, among_several: bool, notes: list[str], options: dict[str, Any]
) -> _Edges:
    table, roles = edge_table(path, among_several, options)
    notes.extend(f"{path}: {note}" for note in table.grid.notes)
    count = len(table.grid.lines)
    edges = _Edges({}, {}, np.ones(count))
    edges.names["layer"] = [path.name.partition(".")[0]]
    edges.codes["layer"] = np.zeros(count, int)
    for role, index in roles.items():
        if role == "weight":
            edges.weights = np.asarray(table.numbers(index, required=True), float)
            table.refuse_gaps(edges.weights, index)
            continue
        names, edges.codes[role] = column_keys(table, index, role)
        plain = [_WHOLE_AS_FLOAT.sub("", name) for name in names]
        # A table with gaps, or a matrix of floats, is saved with node 7 as 7.0.
        edges.names[role] = plain if all(map(str.isdecimal, plain)) else names
    return edges


def _all_names(lists: list[_Edges], role: str) -> set[str]:
    return {name for edges in lists for name in edges.names[role]}


def _positions(lists: list[_Edges], role: str, ordered: Sequence[Any]) -> np.ndarray:
    """For each line of all files, the position of its name among `ordered`."""
    places = {str(name): place for place, name in enumerate(ordered)}
    parts = []
    for edges in lists:
        own_places = np.array([places[name] for name in edges.names[role]])
        parts.append(own_places[edges.codes[role]])
    return np.concatenate(parts)


def _mirrored(matrix: Any, layer: Any, nodes: Sequence[Any]) -> Any:
    """Each edge in both directions. One that is listed in both counts once."""
    listed_twice = matrix.multiply(matrix.T != 0)
    rows, columns = (listed_twice - listed_twice.T).nonzero()
    if len(rows):
        raise InputError(
            f"in layer {layer}, the edges between {nodes[rows[0]]} and "
            f"{nodes[columns[0]]} have different weights in the two directions: "
            f"make them agree, or leave out {option('undirected', True)}"
        )
    return (matrix - listed_twice + matrix.T).tocsr()
