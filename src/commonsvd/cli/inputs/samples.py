"""The matrices and rows that `svd`, `pca`, `kpca` and `apply` read."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.cli.inputs.sources import source_of
from commonsvd.cli.reading import Reading
from commonsvd.engine.checks import is_sparse, working_dtype
from commonsvd.engine.labels.axis import Labels, Refusal, labels_from_file, order_of
from commonsvd.engine.sources.sparse import as_csr
from commonsvd.errors import InputError
from commonsvd.io.arrays import open_array
from commonsvd.io.files.loaded import Loaded, listing
from commonsvd.io.formats import is_container
from commonsvd.io.output.writing import check_output
from commonsvd.io.pictures.images import (
    describe_image,
    is_image,
    list_files,
    read_image,
)
from commonsvd.io.sets import open_set, refuse_for_images
from commonsvd.linalg.lstsq.standardize import standardized


def open_matrix(
    data: Path, output: Path | None, reading: Reading, ndim: Any = 2, titles: Any = ()
) -> Loaded:
    """Open a matrix lazily, after refusing an `output` that could not be written."""
    if output:
        check_output(output)
    return open_array(data, ndim=ndim, lazy=True, gaps=False, titles=titles, **reading)


def read_picture(path: Path, reading: Reading) -> tuple[np.ndarray, Loaded]:
    """A picture, and the matrix in which its colour channels stand side by side."""
    refuse_for_images(reading, path)
    picture = read_image(path, colour=True, channel=reading["key"])
    return picture, Loaded(picture.reshape(len(picture), -1))


def as_rows(values: Any, data: Path, scheduler: str | None) -> Any:
    """A source or a checked sparse matrix, so that messages name the file."""
    if values.dtype.kind == "c":
        return values  # only svd takes it
    if is_sparse(values):
        return as_csr(values, str(data))
    return source_of(values, str(data), scheduler)


def open_samples(
    data: Path,
    output: Path | None,
    reading: Reading,
    width: int | None = None,
    titles: Any = (),
) -> Loaded:
    """A matrix, or a row for each image. `width` is what a saved model expects."""
    if not _images_are_rows(data, reading["key"], width):
        return open_matrix(data, output, reading, titles=titles)
    if output:
        check_output(output)
    refuse_for_images(reading, data)
    images = open_set(data, key=reading["key"])
    names = [images.name(index) for index in range(len(images))]
    notes = [*images.notes, "each {}×{} image is one row".format(*images.shape[1:])]
    return Loaded(images[:].reshape(len(images), -1), None, names, "image", notes)


def _images_are_rows(data: Path, key: str | None, width: int | None) -> bool:
    """True of a folder of images, a file of pages, and an image of `width` pixels."""
    if data.is_dir():
        return not is_container(data) and any(map(is_image, list_files(data)))
    if not is_image(data):
        return False
    pages = describe_image(data, key).pages
    return len(pages) > 1 or math.prod(pages[0]) == width


def read_samples(
    data: Path,
    output: Path | None,
    reading: Reading,
    standardize: bool,
    scheduler: str | None,
) -> tuple[Loaded, Any]:
    """The file, and its rows as `pca` and `kpca` take them."""
    loaded = open_samples(data, output, reading)
    values = loaded.values
    working_dtype(values.dtype, str(data))  # refuses complex numbers
    if standardize:
        values = standardized(values, str(data))
    return loaded, as_rows(values, data, scheduler)


def choose_fitted_columns(
    loaded: Loaded, fitted: Labels | None, data: Path, *, listed: bool
) -> None:
    """Keep the columns with the fitted labels, in that order.

    Columns that the user has `listed` may stand for them under other names.
    """
    given = labels_from_file(loaded.column_names, loaded.column_title)
    remedy = "list with --columns those that stand for the model's"
    refusal = Refusal(str(data), "columns", "the model", remedy)
    try:
        order = order_of(given, fitted, refusal, spare=True)
    except InputError:
        if listed:
            return
        raise
    if not given or order is None:
        return
    values = loaded.values.tocsr() if is_sparse(loaded.values) else loaded.values[:]
    loaded.values = values[:, order]
    if loaded.column_names:
        loaded.column_names = [loaded.column_names[place] for place in order]
    unused = [repr(given[place]) for place in np.setdiff1d(range(len(given)), order)]
    if unused:
        loaded.notes.append(f"set aside as not in the model: column {listing(unused)}")
