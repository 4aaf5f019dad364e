"""Large sparse matrices that stay in their files, read a run of rows at a time."""

from dataclasses import replace
from pathlib import Path

from commonsvd.cli.reading import Reading
from commonsvd.io.containers.arranging import arranged
from commonsvd.io.containers.choosing import choose
from commonsvd.io.files.loaded import Loaded, refusing
from commonsvd.io.files.text import ending
from commonsvd.io.formats import given_options, list_variables

_ENDINGS = (".h5ad", ".h5", ".hdf5", ".zarr")


def open_sparse_rows(path: Path, reading: Reading) -> Loaded | None:
    """The matrix as `SparseRuns`, or None if it is to be opened as any other."""
    if ending(path) not in _ENDINGS or given_options(reading).keys() - {"key"}:
        return None
    with refusing(path):
        variables = list_variables(path)
        if not any(variable.runs for variable in variables.values()):
            return None
        name, notes = choose(path, variables, reading["key"], {2})
        variable = variables[name]
        if variable.runs is None:
            return None
        on_disk = replace(variable, load=variable.runs)
        loaded = arranged(on_disk, [[0], [1]], f"{name} in {path}", lazy=False)
    loaded.notes = notes + loaded.notes
    return loaded
