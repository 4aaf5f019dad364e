"""Any supported file as an array."""

import warnings
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.engine.checks import check_count, is_sparse
from commonsvd.errors import InputError
from commonsvd.io.images import describe_image, is_image, read_image
from commonsvd.io.loaded import FilePath, LazyArray, Loaded, dimensions, listing, refusing, require_array
from commonsvd.io.market import read_market
from commonsvd.io.matlab import mat_variables
from commonsvd.io.sound import SOUND_ENDINGS, read_sound
from commonsvd.io.text import ending
from commonsvd.io.variables import Variable, hdf5_variables, npy_variables, npz_variables, stacked, zarr_variables
from commonsvd.io.wording import option

CONTAINERS = {".npy": npy_variables, ".npz": npz_variables, ".mat": mat_variables}
CONTAINERS |= dict.fromkeys((".h5", ".hdf5", ".hdf", ".he5"), hdf5_variables)
_OPTIONS = ("key", "columns", "header", "separator", "decimal", "encoding", "missing", "skip", "labels")
_STREAM_ABOVE = 64 << 20  # bytes


def read(path: FilePath, *, axis: int | None = None, ndim: int | Collection[int] | None = None, **options: Any) -> Any:
    """Read any supported file, or a folder of images, as an array. A warning tells what was chosen or set aside.

    Args:
        path: .npy, .npz, .mat, HDF5, Zarr, Matrix Market, a table, WAV, FLAC, an image or a folder.
        axis: The axis of a three-dimensional array that counts the matrices. It comes first in the result.
        ndim: The number of dimensions wanted. It picks the variable, where only one fits.
        **options: `key` names a variable ("trial.data" within a struct), a dataset or a sheet. `columns`, `missing`,
            `header`, `separator`, `decimal`, `encoding` and `skip` are those of `read_table`. `labels` names a column
            to leave out because it names the rows.

    Returns:
        A NumPy array, or a SciPy CSR array if the file is sparse. A table gives its numeric columns, with NaN for gaps.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "a.csv")).write_text("1,5;2\\n3;4,25\\n")
    ...     read(path).tolist()
    [[1.5, 2.0], [3.0, 4.25]]
    """
    loaded = open_array(path, axis=axis, ndim=ndim, **options)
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
    **options: Any,
) -> Loaded:
    """`read`, with names and notes. With `lazy`, a large array stays on disk; without `gaps`, a table may have none."""
    if unknown := set(options).difference(_OPTIONS):
        raise TypeError(f"unknown option {unknown.pop()!r}: choose among axis, ndim, {', '.join(_OPTIONS)}")
    path, wanted = Path(path), {ndim} if isinstance(ndim, int) else set(ndim or ())
    options = {name: value for name, value in options.items() if value is not None}
    path.stat()  # one error for a missing file, whatever its format
    if variables := _container(path):
        with refusing(path):
            lazy = lazy and not {"columns", "missing", "labels"} & options.keys()
            loaded = _open_variable(path, variables(path), options.get("key"), axis, wanted, lazy)
    elif axis:
        raise InputError(
            f"{option('axis')} applies to .npy, .npz, .mat, HDF5 and Zarr arrays, not to {path}: leave it out"
        )
    elif path.is_dir() or is_image(path):
        loaded = _open_images(path, wanted, lazy)
    elif ending(path) in (".mtx", ".mm"):
        with refusing(path):
            loaded = Loaded(read_market(path, options.get("encoding")))
    elif ending(path) in SOUND_ENDINGS:
        loaded = read_sound(path)[0]
    else:
        from commonsvd.io.tables import numeric_table

        return _conform(numeric_table(path, gaps=gaps, **options), wanted, path)
    return _conform(select(loaded, path, options), wanted, path)


def open_beside(path: FilePath, length: int, **options: Any) -> Loaded:
    """Values for `length` items. That number settles whether a doubtful first row is names."""
    from commonsvd.io.headers import HeaderInDoubt

    open_values = partial(open_array, path, ndim=(1, 2), gaps=False, **options)
    try:
        return open_values()
    except HeaderInDoubt:
        loaded = open_values(header=False)
        return open_values(header=True) if len(loaded.values) == length + 1 else loaded


def _container(path: Path) -> Any:
    return zarr_variables if is_zarr(path) else None if path.is_dir() else CONTAINERS.get(ending(path))


def is_table(path: Path) -> bool:
    return not (path.is_dir() or is_image(path) or ending(path) in (*CONTAINERS, *SOUND_ENDINGS, ".mtx", ".mm"))


def array_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """The arrays of numbers in a file that has variables, by name."""
    with refusing(path):
        found = variables(path) if (variables := _container(path)) else {}
    return {name: variable.shape for name, variable in found.items() if variable.dtype.kind in "biufc"}


def is_zarr(path: Path) -> bool:
    return path.is_dir() and any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))


def _open_images(path: Path, wanted: set[int], lazy: bool) -> Loaded:
    from commonsvd.io.sets import open_set

    if not path.is_dir() and len((info := describe_image(path)).pages) == 1:
        notes = ["transparent parts are laid over white"] * info.transparent
        return Loaded(read_image(path, colour=not wanted), notes=notes)
    images = open_set(path)
    return Loaded(images if lazy else np.asarray(images), notes=images.notes)


def _rank(shape: tuple[int, ...]) -> int:
    """MATLAB has no vectors or scalars, only thin matrices."""
    return len(shape) if len(shape) > 2 else sum(side > 1 for side in shape)


def _choose(path: Path, variables: dict[str, Variable], key: str | None, wanted: set[int]) -> tuple[str, list[str]]:
    numeric = {name: v for name, v in variables.items() if v.dtype.kind in "biufc"}
    if not numeric:
        kinds = listing([str(variable.dtype) for variable in variables.values()]) or "nothing"
        raise InputError(f"{path} holds no array of numbers (found {kinds}): save a plain numeric array")
    within = numeric
    if key is not None and "" not in numeric:
        dotted = key.strip("/").replace("/", ".")
        within = {name: v for name, v in numeric.items() if f"{name.replace('/', '.')}.".startswith(f"{dotted}.")}
    ranks = wanted or {max((_rank(v.shape) for v in within.values()), default=0)}
    fitting = list(within) if len(within) == 1 else [name for name, v in within.items() if _rank(v.shape) in ranks]
    if len(fitting) != 1:
        choices = listing([f"{name} ({dimensions(numeric[name].shape)})" for name in fitting or numeric], 30)
        cause = "several arrays" if fitting else "no array that fits" if within else f"no array named {key!r}"
        raise InputError(f"{path} holds {cause}: choose one with {option('key')}: {choices}")
    others = [name for name in within if name != fitting[0]]
    return fitting[0], [f"read {fitting[0]} (not {listing(others, 6)})"] if others else []


def _set_axis(title: str, variable: Variable, axis: int | None, notes: list[str]) -> int:
    shape = variable.shape
    if axis is not None:
        return check_count(axis, f"{option('axis')} for {title}", least=-len(shape), most=len(shape) - 1) % len(shape)
    if len(shape) != 3:
        return 0
    square_first = shape[0] == shape[1] != shape[2]
    if variable.set_axis is None and square_first:
        notes.append(
            f"the last axis of {dimensions(shape)} counts the matrices: pass {option('axis', 0)} if the first does"
        )
        return 2
    if variable.set_axis is None and not shape[0] != shape[1] == shape[2]:
        raise InputError(
            f"{title} is {dimensions(shape)}: pass {option('axis', 0)} "
            f"for {shape[0]} matrices of {dimensions(shape[1:])}, "
            f"or {option('axis', -1)} for {shape[2]} matrices of {dimensions(shape[:2])}"
        )
    if square_first and shape[2] > shape[0]:
        notes.append(
            f"the first axis of {dimensions(shape)} counts the matrices: pass {option('axis', -1)} if the last does"
        )
    return 0


def _open_variable(
    path: Path, variables: dict[str, Variable], key: str | None, axis: int | None, wanted: set[int], lazy: bool
) -> Loaded:
    if key is None and wanted == {3}:
        variables = stacked(variables)
    name, notes = _choose(path, variables, key, wanted)
    variable, title = variables[name], f"{name} in {path}" if name else str(path)
    axis = _set_axis(title, variable, axis, notes)
    if variable.chunks:
        require_array(f"one stored chunk of {title}", variable.chunks, variable.dtype)
    if lazy and variable.read and variable.size > _STREAM_ABOVE and _rank(variable.shape) > 1:
        shape = (variable.shape[axis], *variable.shape[:axis], *variable.shape[axis + 1 :])
        chunks = variable.chunks and (variable.chunks[axis], *shape[1:])
        values = LazyArray(title, shape, variable.dtype, partial(_read_moved, variable.read, axis), chunks)
        return Loaded(values, notes=notes)
    if not variable.sparse:
        require_array(title, variable.shape, variable.dtype)
    values = variable.load()
    if axis:
        values = values.T.tocsr() if is_sparse(values) else np.moveaxis(values, axis, 0)
        return Loaded(values, notes=notes)
    columns, rows = (
        _names(variables, name, kind, values.shape[at : at + 1]) for at, kind in ((1, "column"), (0, "row"))
    )
    return Loaded(values, columns, rows, notes=notes)


def _read_moved(read: Callable[[int, int, int], np.ndarray], axis: int, start: int, stop: int) -> np.ndarray:
    return np.moveaxis(read(axis, start, stop), axis, 0)


def _names(variables: dict[str, Variable], name: str, kind: str, shape: tuple[int, ...]) -> list[str] | None:
    """The names that our own writer stores beside an array."""
    found = variables.get(f"{name}_{kind}_names")
    if found is None or found.dtype.kind not in "UO" or found.shape != shape:
        return None
    return [label.decode() if isinstance(label, bytes) else str(label) for label in found.load()]


def _select_columns(loaded: Loaded, path: FilePath, columns: Any, labels: Any) -> None:
    from commonsvd.io.grids import choose_columns, choose_label

    if loaded.values.ndim > 2:
        given = option("labels" if columns is None else "columns")
        raise InputError(f"{path} is {dimensions(loaded.values.shape)}, not a table: leave out {given}")
    matrix = loaded.values.reshape(loaded.values.shape[0], -1)
    names = loaded.column_names or [str(number + 1) for number in range(matrix.shape[1])]
    chosen = list(range(len(names))) if columns is None else choose_columns(names, columns, path)
    if labels is not None:
        cells = matrix[:, [label := choose_label(names, labels, path)]]
        cells = (cells.toarray() if is_sparse(cells) else cells).ravel()
        loaded.row_names = [str(cell).removesuffix(".0") for cell in cells]
        chosen = [index for index in chosen if index != label]
    loaded.values = matrix[:, chosen]
    loaded.column_names = loaded.column_names and [names[index] for index in chosen]


def select(loaded: Loaded, path: FilePath, options: dict[str, Any]) -> Loaded:
    """Apply the options `columns`, `labels` and `missing` to an array that is not from a table."""
    columns, labels, missing = map(options.get, ("columns", "labels", "missing"))
    if columns is not None or labels is not None:
        _select_columns(loaded, path, columns, labels)
    if missing is not None:
        if is_sparse(loaded.values):
            raise InputError(f"{path} is sparse, so {option('missing')} does not apply: leave it out")
        try:
            codes = np.array(missing, float)
        except ValueError:
            raise InputError(
                f"{option('missing')} is {missing!r}, but {path} holds only numbers: give a number"
            ) from None
        codes = codes.astype(loaded.values.dtype) if loaded.values.dtype.kind == "f" else codes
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
        loaded.values = loaded.values[0]
    elif 3 in wanted and len(shape) == 2:
        loaded.values = np.asarray(loaded.values)[None]
    else:
        forms = " or ".join(
            {1: "one series", 2: "one matrix"}.get(count, "a set of matrices") for count in sorted(wanted)
        )
        choose = f"choose with {option('key')}" if _container(path) else "give one file with one matrix"
        remedy = f"choose with {option('columns')}" if len(shape) == 2 else f"{choose}, or save it in that shape"
        raise InputError(f"{path} is {dimensions(shape)}, but {forms} is needed: {remedy}")
    return loaded
