"""The matrices and rows that `svd`, `pca`, `kpca` and `apply` read."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.cli.inputs.sources import source_of
from commonsvd.cli.inputs.sparse_rows import open_sparse_rows
from commonsvd.cli.reading import Reading
from commonsvd.engine.checks import is_sparse, working_dtype
from commonsvd.engine.labels.axis import Labels, Refusal, labels_from_file, order_of
from commonsvd.engine.sources.sparse import as_csr
from commonsvd.engine.sources.sparse_inputs import gapped_source
from commonsvd.engine.sources.sparse_runs import SparseRuns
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


def open_matrix(
    data: Path,
    output: Path | None,
    reading: Reading,
    ndim: Any = 2,
    titles: Any = (),
    gaps: bool = False,
    sparse_runs: bool = False,
) -> Loaded:
    """Open a matrix lazily, after refusing an `output` that could not be written."""
    if output:
        check_output(output)
    on_disk = open_sparse_rows(data, reading) if sparse_runs else None
    return on_disk or open_array(
        data,
        ndim=ndim,
        lazy=True,
        gaps=gaps,
        titles=titles,
        **reading,
    )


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
    if isinstance(values, SparseRuns):
        return values
    return source_of(values, str(data), scheduler)


def open_samples(
    data: Path,
    output: Path | None,
    reading: Reading,
    width: int | None = None,
    titles: Any = (),
    **ways: bool,
) -> Loaded:
    """A matrix, or a row for each image. `width` is what a saved model expects.

    `ways` are the last options of `open_matrix`.
    """
    if not _images_are_rows(data, reading["key"], width):
        return open_matrix(data, output, reading, titles=titles, **ways)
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


def real_rows(
    values: Any, data: Path, scheduler: str | None, gaps: bool = False
) -> Any:
    """The rows as `pca` and `kpca` take them. With `gaps`, they may hold NaN."""
    working_dtype(values.dtype, str(data))  # refuses complex numbers
    gapped = gapped_source(values, str(data)) if gaps and is_sparse(values) else None
    return gapped or as_rows(values, data, scheduler)


def with_columns(values: Any, order: np.ndarray) -> Any:
    if isinstance(values, SparseRuns):
        return values.with_columns(order)
    return (values.tocsr() if is_sparse(values) else values[:])[:, order]


def check_width(loaded: Loaded, width: int, data: Path) -> None:
    given = loaded.values.shape[-1]
    if given != width:
        raise InputError(
            f"{data} has {given} columns and the model takes {width}: give --columns"
        )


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
    loaded.values = with_columns(loaded.values, order)
    if loaded.column_names:
        loaded.column_names = [loaded.column_names[place] for place in order]
    unused = [repr(given[place]) for place in np.setdiff1d(range(len(given)), order)]
    if unused:
        loaded.notes.append(f"set aside as not in the model: column {listing(unused)}")
