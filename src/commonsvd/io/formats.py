"""One file as an array, by the reader for its format."""

from collections.abc import Collection, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.errors import InputError
from commonsvd.io.containers.arranging import arranged, ending_in, group_axes
from commonsvd.io.containers.choosing import choose, rank, set_axis
from commonsvd.io.containers.numpy_files import stacked
from commonsvd.io.containers.variables import Variable, with_stored_names
from commonsvd.io.files.loaded import (
    FilePath,
    Loaded,
    dimensions,
    refusing,
    require_array,
)
from commonsvd.io.files.sound import SOUND_ENDINGS, read_sound
from commonsvd.io.files.text import ending
from commonsvd.io.files.wording import option

# The module and the function that list a file's variables. They are imported on use,
# so that commands start quickly.
CONTAINERS = {
    ".npy": "numpy_files:npy_variables",
    ".npz": "numpy_files:npz_variables",
    ".csz": "compressed_arrays:csz_variables",
    ".mat": "matlab:mat_variables",
    ".nii": "nifti:nifti_variables",
    ".h5": "hdf5:hdf5_variables",
    ".hdf5": "hdf5:hdf5_variables",
    ".hdf": "hdf5:hdf5_variables",
    ".he5": "hdf5:hdf5_variables",
    ".h5ad": "hdf5:hdf5_variables",
    ".nc": "netcdf:netcdf_variables",
    ".nc4": "netcdf:netcdf_variables",
    ".cdf": "netcdf:netcdf_variables",
}
MARKET_ENDINGS = (".mtx", ".mm")

_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_OPTIONS = (
    "key",
    "columns",
    "header",
    "separator",
    "decimal",
    "encoding",
    "missing",
    "skip",
    "labels",
    "summaries",
)
_SELECTING_OPTIONS = {"columns", "missing", "labels"}  # these need the array in memory
_STREAM_ABOVE = 64 << 20  # bytes; a smaller array is read once and kept
_FORMS = {1: "one series", 2: "one matrix"}  # by the number of dimensions


def given_options(options: dict[str, Any]) -> dict[str, Any]:
    """The options that are not None. An unknown one is an error."""
    unknown = set(options).difference(_OPTIONS)
    if unknown:
        raise TypeError(
            f"unknown option {unknown.pop()!r}: "
            f"choose among axis, ndim, {', '.join(_OPTIONS)}"
        )
    return {name: value for name, value in options.items() if value is not None}


def wanted_dimensions(ndim: int | Collection[int] | None) -> set[int]:
    """The numbers of dimensions that will do. Empty if any will."""
    if isinstance(ndim, int):
        return {ndim}
    return set(ndim or ())


def refuse_axis(path: Path, axis: int | None) -> None:
    if axis:
        raise InputError(
            f"{option('axis')} applies to array files, such as .npy and HDF5, not to "
            f"{path}: leave it out"
        )


def open_file(
    path: Path,
    *,
    axis: int | None = None,
    ndim: int | Collection[int] | None = None,
    lazy: bool = False,
    gaps: bool = True,
    row_names: bool = True,
    titles: Sequence[Any] = (),
    **options: Any,
) -> Loaded:
    """`open_array` for all but images and folders of files."""
    options = given_options(options)
    wanted = wanted_dimensions(ndim)
    path.stat()  # one error for a missing file, whatever its format
    if is_container(path):
        with refusing(path):
            loaded = _open_variable(path, options, axis, wanted, lazy, titles)
        return conform(select(loaded, path, options), wanted, path)

    refuse_axis(path, axis)
    if ending(path) in MARKET_ENDINGS:
        from commonsvd.io.containers.market import read_market

        with refusing(path):
            loaded = Loaded(read_market(path, options.get("encoding")))
        loaded = select(loaded, path, options)
    elif ending(path) in SOUND_ENDINGS:
        loaded, _ = read_sound(path)
        loaded = select(loaded, path, options)
    else:
        from commonsvd.io.tabular.matrices import numeric_table

        loaded = numeric_table(path, gaps=gaps, row_names=row_names, **options)
    return conform(loaded, wanted, path)


def _container_reader(path: Path) -> str | None:
    """The reader of a file or folder that has variables, as in `CONTAINERS`."""
    if not path.is_dir():
        return CONTAINERS.get(ending(path))
    if any((path / name).exists() for name in _ZARR_MARKERS):
        return "zarr_stores:zarr_variables"
    from commonsvd.io.containers.single_cell import tenx_files

    return "single_cell:tenx_folder_variables" if tenx_files(path) else None


def is_container(path: Path) -> bool:
    """Whether this is a file of arrays, or a folder that stands for one."""
    return _container_reader(path) is not None


def list_variables(path: Path) -> dict[str, Variable]:
    """The arrays of a container by name, not yet read. Other files have none."""
    reader = _container_reader(path)
    if reader is None:
        return {}
    variables_of = resolve_name(f"commonsvd.io.containers.{reader}")
    return with_stored_names(variables_of(path))


def _open_variable(
    path: Path,
    options: dict[str, Any],
    axis: int | None,
    wanted: set[int],
    lazy: bool,
    titles: Sequence[Any],
) -> Loaded:
    """Choose one of a container's arrays, and arrange its axes."""
    key = options.get("key")
    variables = list_variables(path)
    if key is None and wanted == {3}:
        variables = stacked(variables)
    name, notes = choose(path, variables, key, wanted)
    variable = variables[name]
    title = f"{name} in {path}" if name else str(path)

    first = set_axis(title, variable, axis, notes)
    groups = group_axes(variable, first, wanted)
    by_titles = ending_in(groups, variable, titles)
    if axis is None or first in by_titles[0]:
        groups = by_titles

    lazy = stays_on_disk(variable, title, lazy, options)
    loaded = arranged(variable, groups, title, lazy=lazy)
    loaded.notes = notes + loaded.notes
    return loaded


def stays_on_disk(
    variable: Variable, title: str, lazy: bool, options: dict[str, Any]
) -> bool:
    """Whether to read the array on demand. What must fit in memory is checked."""
    if variable.chunks:
        require_array(f"one stored chunk of {title}", variable.chunks, variable.dtype)
    if (
        lazy
        and _SELECTING_OPTIONS.isdisjoint(options)
        and _is_worth_streaming(variable)
    ):
        return True
    if not variable.sparse:
        require_array(title, variable.shape, variable.dtype)
    return False


def _is_worth_streaming(variable: Variable) -> bool:
    if variable.read is None:
        return False
    return variable.size > _STREAM_ABOVE and rank(variable.shape) > 1


def select(loaded: Loaded, path: FilePath, options: dict[str, Any]) -> Loaded:
    """Apply `columns`, `labels` and `missing` to an array that is not from a table."""
    columns = options.get("columns")
    labels = options.get("labels")
    missing = options.get("missing")
    if columns is not None or labels is not None:
        _select_columns(loaded, path, columns, labels)
    if missing is not None:
        loaded.values = _with_gaps(loaded.values, missing, path)
    return loaded


def _select_columns(loaded: Loaded, path: FilePath, columns: Any, labels: Any) -> None:
    from commonsvd.io.tabular.grids import choose_columns, choose_label

    shape = loaded.values.shape
    if len(shape) > 2:
        given = option("labels" if columns is None else "columns")
        raise InputError(
            f"{path} is {dimensions(shape)}, not a table: leave out {given}"
        )
    matrix = loaded.values.reshape(shape[0], -1)
    numbers = range(1, matrix.shape[1] + 1)
    names = [str(name) for name in loaded.column_names or numbers]
    chosen = list(range(len(names)))
    if columns is not None:
        chosen = choose_columns(names, columns, path)
    if labels is not None:
        label = choose_label(names, labels, path)
        cells = matrix[:, [label]]
        if is_sparse(cells):
            cells = cells.toarray()
        loaded.row_names = [str(cell).removesuffix(".0") for cell in cells.ravel()]
        loaded.row_title = None
        chosen = [index for index in chosen if index != label]
    loaded.values = matrix[:, chosen]
    if loaded.column_names:
        loaded.column_names = [loaded.column_names[index] for index in chosen]


def _with_gaps(values: Any, missing: Any, path: FilePath) -> np.ndarray:
    """The values with NaN in place of the codes `missing`."""
    if is_sparse(values):
        raise InputError(
            f"{path} is sparse, so {option('missing')} does not apply: leave it out"
        )
    try:
        codes = np.array(missing, float)
    except ValueError:
        raise InputError(
            f"{option('missing')} is {missing!r}, but {path} holds only numbers: "
            "give a number"
        ) from None
    if values.dtype.kind == "f":
        codes = codes.astype(values.dtype)  # rounded as the data was
    return np.where(np.isin(values, codes), np.nan, values)


def conform(loaded: Loaded, wanted: set[int], path: Path) -> Loaded:
    """Give a vector or a single matrix the number of dimensions that is wanted."""
    shape = loaded.values.shape
    if not wanted or len(shape) in wanted:
        return loaded
    if is_sparse(loaded.values):
        require_array(path, shape, loaded.values.dtype)
        loaded.values = loaded.values.toarray()
    if 1 in wanted and sum(side > 1 for side in shape) <= 1:
        loaded.values = np.ravel(loaded.values)
    elif 2 in wanted and len(shape) == 1:
        loaded.values = loaded.values[:, None]
    elif 2 in wanted and len(shape) == 3 and shape[0] == 1:
        loaded.values = loaded.values[0]
        loaded.matrix_names = None
        loaded.matrix_title = None
    elif 3 in wanted and len(shape) == 2:
        loaded.values = np.asarray(loaded.values)[None]
    else:
        raise _wrong_shape(path, shape, wanted)
    return loaded


def _wrong_shape(path: Path, shape: tuple[int, ...], wanted: set[int]) -> InputError:
    forms = " or ".join(
        _FORMS.get(ndim, "a set of matrices") for ndim in sorted(wanted)
    )
    if len(shape) == 2:
        remedy = f"choose with {option('columns')}"
    elif is_container(path):
        remedy = f"choose with {option('key')}, or save it in that shape"
    else:
        remedy = "give one file with one matrix, or save it in that shape"
    return InputError(f"{path} is {dimensions(shape)}, but {forms} is needed: {remedy}")
