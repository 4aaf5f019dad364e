"""Any supported file as an array."""

import warnings
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.errors import InputError
from commonsvd.io.containers.arranging import arranged, ending_in, group_axes
from commonsvd.io.containers.choosing import choose, rank, set_axis
from commonsvd.io.containers.numpy_files import stacked
from commonsvd.io.containers.variables import Role, Variable, with_stored_names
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
from commonsvd.io.pictures.images import describe_image, is_image, read_frames

# The module and the function that list a file's variables. They are imported on use, so that commands start quickly.
CONTAINERS = {".npy": "numpy_files:npy_variables", ".npz": "numpy_files:npz_variables"}
CONTAINERS |= {".mat": "matlab:mat_variables", ".nii": "nifti:nifti_variables"}
CONTAINERS |= dict.fromkeys(
    (".h5", ".hdf5", ".hdf", ".he5", ".h5ad"), "hdf5:hdf5_variables"
)
CONTAINERS |= dict.fromkeys((".nc", ".nc4", ".cdf"), "netcdf:netcdf_variables")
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
_STREAM_ABOVE = 64 << 20  # bytes


def read(
    path: FilePath,
    *,
    axis: int | None = None,
    ndim: int | Collection[int] | None = None,
    **options: Any,
) -> Any:
    """Read any supported file, or a folder of images, as an array. A warning tells what was chosen or set aside.

    Args:
        path: .npy, .npz, .mat, HDF5, Zarr, NetCDF, .h5ad, 10x, NIfTI, Matrix Market, a table, WAV, FLAC, an image or
            a folder.
        axis: The axis of a three-dimensional array that counts the matrices. It comes first in the result.
        ndim: The number of dimensions wanted. It picks the variable, where only one fits.
        **options: `key` names a variable ("trial.data" within a struct), a dataset, a sheet or a TIFF's channel.
            `columns`, `missing`, `header`, `separator`, `decimal`, `encoding` and `skip` are those of `read_table`.
            `labels` names a column to leave out because it names the rows.

    Returns:
        A NumPy array, or a SciPy CSR array if the file is sparse. A table gives its numeric columns. A declared scale
        and offset are applied, and gaps are NaN.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "a.csv")).write_text("1,5;2\\n3;4,25\\n")
    ...     read(path).tolist()
    [[1.5, 2.0], [3.0, 4.25]]
    """
    loaded = open_array(path, axis=axis, ndim=ndim, row_names=False, **options)
    if loaded.notes:
        warnings.warn(f"{path}: {'; '.join(loaded.notes)}", stacklevel=2)
    return loaded.values


def open_array(
    path: FilePath,
    *,
    axis: int | None = None,
    ndim: int | Collection[int] | None = None,
    lazy: bool = False,
    gaps: bool = True,
    row_names: bool = True,
    titles: Sequence[Any] = (),
    **options: Any,
) -> Loaded:
    """`read`, with names and notes. With `lazy`, a large array stays on disk; without `gaps`, a table may have none.

    Without `row_names`, those of a table, which can take a third of the time, are not made.
    The dimensions called `titles` come last, if the file has them.
    """
    if unknown := set(options).difference(_OPTIONS):
        raise TypeError(
            f"unknown option {unknown.pop()!r}: choose among axis, ndim, {', '.join(_OPTIONS)}"
        )
    path, wanted = Path(path), {ndim} if isinstance(ndim, int) else set(ndim or ())
    options = {name: value for name, value in options.items() if value is not None}
    path.stat()  # one error for a missing file, whatever its format
    if reader := _container(path):
        with refusing(path):
            lazy = lazy and not {"columns", "missing", "labels"} & options.keys()
            loaded = _open_variable(
                path,
                _variables(reader, path),
                options.get("key"),
                axis,
                wanted,
                lazy,
                titles,
            )
    elif axis:
        raise InputError(
            f"{option('axis')} applies to array files, such as .npy and HDF5, not to {path}: leave it out"
        )
    elif path.is_dir() or is_image(path):
        loaded = _open_images(path, options.get("key"), wanted, lazy)
    elif ending(path) in (".mtx", ".mm"):
        from commonsvd.io.containers.market import read_market

        with refusing(path):
            loaded = Loaded(read_market(path, options.get("encoding")))
    elif ending(path) in SOUND_ENDINGS:
        loaded = read_sound(path)[0]
    else:
        from commonsvd.io.tabular.tables import numeric_table

        return _conform(
            numeric_table(path, gaps=gaps, row_names=row_names, **options), wanted, path
        )
    return _conform(select(loaded, path, options), wanted, path)


def open_beside(path: FilePath, length: int, **options: Any) -> Loaded:
    """Values for `length` items. That number settles whether a doubtful first row is names."""
    from commonsvd.io.tabular.headers import HeaderInDoubt

    open_values = partial(open_array, path, ndim=(1, 2), gaps=False, **options)
    try:
        return open_values()
    except HeaderInDoubt:
        loaded = open_values(header=False)
        return open_values(header=True) if len(loaded.values) == length + 1 else loaded


def _container(path: Path) -> str | None:
    if not path.is_dir():
        return CONTAINERS.get(ending(path))
    if any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup")):
        return "zarr_stores:zarr_variables"
    from commonsvd.io.containers.single_cell import tenx_files

    return "single_cell:tenx_folder_variables" if tenx_files(path) else None


def _variables(reader: str, path: Path) -> dict[str, Variable]:
    return with_stored_names(resolve_name(f"commonsvd.io.containers.{reader}")(path))


def is_container(path: Path) -> bool:
    """Whether this is a file of arrays, or a folder that stands for one."""
    return _container(path) is not None


def is_table(path: Path) -> bool:
    return not (
        path.is_dir()
        or is_image(path)
        or ending(path) in (*CONTAINERS, *SOUND_ENDINGS, ".mtx", ".mm")
    )


def array_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """The arrays of numbers in a file that has variables, by name."""
    with refusing(path):
        found = _variables(reader, path) if (reader := _container(path)) else {}
    return {
        name: v.shape
        for name, v in found.items()
        if v.dtype.kind in "biufc" and v.role > Role.AUXILIARY
    }


def _open_images(path: Path, key: str | None, wanted: set[int], lazy: bool) -> Loaded:
    from commonsvd.io.sets import open_set

    if not path.is_dir() and len((info := describe_image(path, key)).pages) == 1:
        return Loaded(
            read_frames(info, info.frames, colour=not wanted)[0], notes=info.notes
        )
    images = open_set(path, key=key)
    return Loaded(images if lazy else np.asarray(images), notes=images.notes)


def _open_variable(
    path: Path,
    variables: dict[str, Variable],
    key: str | None,
    axis: int | None,
    wanted: set[int],
    lazy: bool,
    titles: Sequence[Any],
) -> Loaded:
    if key is None and wanted == {3}:
        variables = stacked(variables)
    name, notes = choose(path, variables, key, wanted)
    variable, title = variables[name], f"{name} in {path}" if name else str(path)
    groups = group_axes(variable, set_axis(title, variable, axis, notes), wanted)
    regrouped = ending_in(groups, variable, titles)
    groups = (
        regrouped
        if axis is None or axis % len(variable.shape) in regrouped[0]
        else groups
    )
    if variable.chunks:
        require_array(f"one stored chunk of {title}", variable.chunks, variable.dtype)
    lazy = (
        lazy
        and variable.read is not None
        and variable.size > _STREAM_ABOVE
        and rank(variable.shape) > 1
    )
    if not lazy and not variable.sparse:
        require_array(title, variable.shape, variable.dtype)
    loaded = arranged(variable, groups, title, lazy=lazy)
    loaded.notes[:0] = notes
    return loaded


def _select_columns(loaded: Loaded, path: FilePath, columns: Any, labels: Any) -> None:
    from commonsvd.io.tabular.grids import choose_columns, choose_label

    if loaded.values.ndim > 2:
        given = option("labels" if columns is None else "columns")
        raise InputError(
            f"{path} is {dimensions(loaded.values.shape)}, not a table: leave out {given}"
        )
    matrix = loaded.values.reshape(loaded.values.shape[0], -1)
    names = list(map(str, loaded.column_names or range(1, matrix.shape[1] + 1)))
    chosen = (
        list(range(len(names)))
        if columns is None
        else choose_columns(names, columns, path)
    )
    if labels is not None:
        cells = matrix[:, [label := choose_label(names, labels, path)]]
        cells = (cells.toarray() if is_sparse(cells) else cells).ravel()
        loaded.row_names = [str(cell).removesuffix(".0") for cell in cells]
        loaded.row_title = None
        chosen = [index for index in chosen if index != label]
    loaded.values = matrix[:, chosen]
    loaded.column_names = loaded.column_names and [
        loaded.column_names[index] for index in chosen
    ]


def select(loaded: Loaded, path: FilePath, options: dict[str, Any]) -> Loaded:
    """Apply the options `columns`, `labels` and `missing` to an array that is not from a table."""
    columns, labels, missing = map(options.get, ("columns", "labels", "missing"))
    if columns is not None or labels is not None:
        _select_columns(loaded, path, columns, labels)
    if missing is not None:
        if is_sparse(loaded.values):
            raise InputError(
                f"{path} is sparse, so {option('missing')} does not apply: leave it out"
            )
        try:
            codes = np.array(missing, float)
        except ValueError:
            raise InputError(
                f"{option('missing')} is {missing!r}, but {path} holds only numbers: give a number"
            ) from None
        codes = (
            codes.astype(loaded.values.dtype)
            if loaded.values.dtype.kind == "f"
            else codes
        )
        loaded.values = np.where(np.isin(loaded.values, codes), np.nan, loaded.values)
    return loaded


def _conform(loaded: Loaded, wanted: set[int], path: Path) -> Loaded:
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
        loaded.values, loaded.matrix_names, loaded.matrix_title = (
            loaded.values[0],
            None,
            None,
        )
    elif 3 in wanted and len(shape) == 2:
        loaded.values = np.asarray(loaded.values)[None]
    else:
        forms = " or ".join(
            {1: "one series", 2: "one matrix"}.get(count, "a set of matrices")
            for count in sorted(wanted)
        )
        other = (
            f"choose with {option('key')}"
            if _container(path)
            else "give one file with one matrix"
        )
        remedy = (
            f"choose with {option('columns')}"
            if len(shape) == 2
            else f"{other}, or save it in that shape"
        )
        raise InputError(
            f"{path} is {dimensions(shape)}, but {forms} is needed: {remedy}"
        )
    return loaded
