"""The weights of a table's rows, from one of its columns or from another file."""

from pathlib import Path

import numpy as np

from commonsvd.cli.inputs.samples import with_columns
from commonsvd.engine.checks import check_weights
from commonsvd.engine.labels.containers import Labelled
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.engine.sources.inputs import as_source
from commonsvd.errors import InputError
from commonsvd.io.arrays import open_beside
from commonsvd.io.files.loaded import Loaded, listing
from commonsvd.io.files.names import labelled


def read_row_weights(
    path: Path | None,
    column: str | None,
    loaded: Loaded,
    data: Path,
    by_position: bool = False,
) -> np.ndarray | None:
    """Those of --weights or --weight-column. The column is taken out of `loaded`."""
    if path and column:
        raise InputError("--weights and --weight-column are both given: leave one out")
    if path:
        return _weights_in_file(path, loaded, data, by_position)
    return _take_column(column, loaded, data) if column else None


def _weights_in_file(
    path: Path, loaded: Loaded, data: Path, by_position: bool
) -> np.ndarray | None:
    """They go by name if both files name their rows, and otherwise in order."""
    count = loaded.values.shape[0]
    given = open_beside(path, count)
    values = given.values.reshape(-1) if 1 in given.values.shape else given.values
    named = Labelled(values, (first_axis(labelled(given)),))
    if len(values) == given.values.shape[0] and not by_position:
        values = aligned(named, str(path), first_axis(labelled(loaded)), str(data))
    return check_weights(values, count, str(path))


def _take_column(name: str, loaded: Loaded, data: Path) -> np.ndarray | None:
    """Remove the column of this name, or of this number from 1, and return it."""
    names = [str(each) for each in loaded.column_names or ()]
    known = names or [str(k + 1) for k in range(loaded.values.shape[1])]
    if name not in known:
        raise InputError(
            f"--weight-column is {name!r}, and the columns read from {data} are "
            f"{listing(known)}: name one of them"
        )
    place = known.index(name)
    weights = with_columns(loaded.values, np.array([place]))
    others = np.delete(np.arange(len(known)), place)
    loaded.values = with_columns(loaded.values, others)
    if loaded.column_names:
        loaded.column_names = [loaded.column_names[k] for k in others]
    weights = as_source(weights, name, 2, allow_sparse=True).load()
    return check_weights(weights.ravel(), None, name)
