"""Any supported file or folder as an array."""

import warnings
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from commonsvd.io.containers.variables import Role
from commonsvd.io.files.loaded import FilePath, Loaded, refusing
from commonsvd.io.files.options import ReadOptions
from commonsvd.io.files.sound import SOUND_ENDINGS
from commonsvd.io.files.text import ending
from commonsvd.io.formats import (
    CONTAINERS,
    MARKET_ENDINGS,
    conform,
    given_options,
    is_container,
    list_variables,
    open_file,
    refuse_axis,
    select,
    wanted_dimensions,
)
from commonsvd.io.pictures.images import describe_image, is_image, read_frames
from commonsvd.io.sets import open_dense_set


def read(
    path: FilePath,
    *,
    axis: int | None = None,
    ndim: int | Collection[int] | None = None,
    **options: Unpack[ReadOptions],
) -> Any:
    """Read any supported file, or a folder of images, as an array.

    A warning tells what was chosen or set aside.

    Parameters
    ----------
    path : str or path-like
        .npy, .npz, .mat, HDF5, Zarr, NetCDF, .h5ad, 10x, NIfTI, Matrix Market, a
        table, WAV, FLAC, an image or a folder.
    axis : int, optional
        The axis of a three-dimensional array that counts the matrices. It comes first
        in the result.
    ndim : int or collection of int, optional
        The number of dimensions wanted. It picks the variable, where only one fits.
    **options
        `key` (str) names a variable ("trial.data" within a struct), a dataset, a sheet
        or a TIFF's channel. `columns`, `missing`, `header`, `separator`, `decimal`,
        `encoding`, `skip` and `summaries` are those of `read_table`. `labels` (str or
        int) names a column to leave out because it names the rows.

    Returns
    -------
    numpy.ndarray or scipy.sparse.csr_array
        Sparse if the file is. A table gives its numeric columns, in shape
        (n_rows, n_columns), and a set has shape (K, n, m). A declared scale and offset
        are applied, and gaps are NaN.

    Raises
    ------
    InputError
        If the file is damaged or too large for memory, if it holds no array that fits,
        or if it leaves the array, the axis, the header or the decimal mark in doubt.
    OSError
        If the file cannot be opened.
    TypeError
        For an unknown option.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "a.csv")
    ...     _ = path.write_text("1,5;2\\n3;4,25\\n")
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
    """`read`, with names and notes.

    Parameters
    ----------
    lazy : bool
        Whether a large array stays on disk.
    gaps : bool
        Whether a table may have gaps.
    row_names : bool
        Whether to make those of a table, which can take a third of the time.
    titles : sequence
        The dimensions of these names come last, if the file has them.
    """
    path = Path(path)
    options = given_options(options)
    holds_images = path.is_dir() or is_image(path)
    if not holds_images or is_container(path):
        return open_file(
            path,
            axis=axis,
            ndim=ndim,
            lazy=lazy,
            gaps=gaps,
            row_names=row_names,
            titles=titles,
            **options,
        )
    path.stat()  # one error for a missing file, whatever its format
    refuse_axis(path, axis)
    wanted = wanted_dimensions(ndim)
    loaded = _open_images(path, options.get("key"), colour=not wanted, lazy=lazy)
    return conform(select(loaded, path, options), wanted, path)


def _open_images(path: Path, key: str | None, *, colour: bool, lazy: bool) -> Loaded:
    """One picture as it is; a folder, or a file of several pages, as a set."""
    if not path.is_dir():
        info = describe_image(path, key)
        if len(info.pages) == 1:
            (picture,) = read_frames(info, info.frames, colour=colour)
            return Loaded(picture, notes=info.notes)
    images = open_dense_set(path, key=key)
    return Loaded(images if lazy else np.asarray(images), notes=images.notes)


def open_beside(path: FilePath, length: int, **options: Any) -> Loaded:
    """Values for `length` items. That number settles a doubtful first row."""
    from commonsvd.io.tabular.headers import HeaderInDoubt

    open_values = partial(open_array, path, ndim=(1, 2), gaps=False, **options)
    try:
        return open_values()
    except HeaderInDoubt:
        loaded = open_values(header=False)
    if len(loaded.values) == length + 1:
        return open_values(header=True)
    return loaded


def is_table(path: Path) -> bool:
    """Whether the file is read as a table, as is any of an unknown ending."""
    if path.is_dir() or is_image(path):
        return False
    return ending(path) not in (*CONTAINERS, *SOUND_ENDINGS, *MARKET_ENDINGS)


def array_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """The arrays of numbers in a file that has variables, by name."""
    with refusing(path):
        variables = list_variables(path)
    return {
        name: variable.shape
        for name, variable in variables.items()
        if variable.is_numeric and variable.role > Role.AUXILIARY
    }
