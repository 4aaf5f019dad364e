"""The arrays inside other libraries' containers. None of those libraries is imported here."""

import sys
from typing import Any

from commonsvd.errors import InputError


def _is_instance(value: object, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name, ()) for name in classes))


def unwrapped(data: Any, name: str) -> Any:
    """The matrix of an AnnData object, the array of an xarray, and anything else as it is."""
    if _is_instance(data, "anndata", "AnnData"):
        return _matrix_of(data, name)
    if _is_instance(data, "xarray", "Dataset"):
        variables = ", ".join(map(repr, data.data_vars))
        raise InputError(f"{name} is an xarray Dataset: pass one of its variables ({variables})")
    if _is_instance(data, "xarray", "DataArray", "Variable"):
        # Asking for the array of one that is still in its file would load it, and a matrix or a set is read in slices.
        in_file = data.chunks is None and not getattr(data, "_in_memory", True)
        return data if in_file and 1 < data.ndim <= 3 else data.data
    return data


def _matrix_of(table: Any, name: str) -> Any:
    matrix = table.X
    if matrix is None:
        raise InputError(f"{name} is an AnnData object without X: pass one of its layers")
    return matrix.to_memory() if hasattr(matrix, "to_memory") else matrix  # a sparse matrix in a file
