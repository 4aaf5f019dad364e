"""The names in a file, as the labels that the engine compares."""

from commonsvd.engine.containers import Labelled
from commonsvd.engine.labels import labels_from_file
from commonsvd.io.loaded import Loaded
from commonsvd.io.wording import option


def labelled(loaded: Loaded) -> Labelled:
    """The file's array with its names."""
    rows = labels_from_file(loaded.row_names, loaded.row_title)
    columns = labels_from_file(loaded.column_names, loaded.column_title)
    matrices = labels_from_file(loaded.matrix_names, loaded.matrix_title)
    axes = {1: (rows,), 2: (rows, columns), 3: (matrices, rows, columns)}.get(len(loaded.values.shape), ())
    return Labelled(loaded.values, axes if any(axes) else ())


def position_remedy() -> str:
    return f"pass {option('by_position', True)}"
