"""The rows that `pca` and `kpca` analyse, and the models with which `apply` projects more."""

import math
from pathlib import Path
from typing import Any

import numpy as np

import commonsvd as cs
from commonsvd.cli.command import source_of
from commonsvd.cli.components import score_names, write_scores
from commonsvd.cli.options import check_model_path
from commonsvd.cli.reading import Reading
from commonsvd.cli.report import Report
from commonsvd.engine.checks import is_sparse, working_dtype
from commonsvd.engine.labels.axis import Labels, Refusal, labels_from_file, order_of
from commonsvd.engine.labels.containers import labels_of
from commonsvd.errors import InputError
from commonsvd.io.arrays import is_container, open_array
from commonsvd.io.files.loaded import Loaded, listing
from commonsvd.io.files.names import labelled, loaded_naming
from commonsvd.io.output.writing import check_output, write_array
from commonsvd.io.pictures.images import describe_image, is_image, list_files
from commonsvd.io.sets import open_set, refuse_for_images
from commonsvd.linalg.lstsq.standardize import standardized
from commonsvd.linalg.products.sparse_operator import as_csr


def open_matrix(
    data: Path, output: Path | None, reading: Reading, ndim: Any = 2, titles: Any = ()
) -> Loaded:
    if output:
        check_output(output)
    return open_array(data, ndim=ndim, lazy=True, gaps=False, titles=titles, **reading)


def as_rows(values: Any, data: Path, scheduler: str | None) -> Any:
    """A source or a checked sparse matrix, so that messages name the file."""
    if values.dtype.kind == "c":
        return values  # only svd takes it
    return (
        as_csr(values, str(data))
        if is_sparse(values)
        else source_of(values, str(data), scheduler)
    )


def _open_samples(
    data: Path,
    output: Path | None,
    reading: Reading,
    width: int | None = None,
    titles: Any = (),
) -> Loaded:
    """A matrix, or a row for each image: in a folder, on the pages of a file, or alone if it has `width` pixels."""
    if is_image(data) and not data.is_dir():
        as_images = (
            len(pages := describe_image(data, reading["key"]).pages) > 1
            or math.prod(pages[0]) == width
        )
    else:
        as_images = (
            data.is_dir()
            and not is_container(data)
            and any(map(is_image, list_files(data)))
        )
    if not as_images:
        return open_matrix(data, output, reading, titles=titles)
    if output:
        check_output(output)
    refuse_for_images(reading, data)
    images = open_set(data, key=reading["key"])
    names = list(map(images.name, range(len(images))))
    notes = [*images.notes, "each {}×{} image is one row".format(*images.shape[1:])]
    return Loaded(images[:].reshape(len(images), -1), None, names, "image", notes)


def read_samples(
    data: Path,
    output: Path | None,
    reading: Reading,
    standardize: bool,
    scheduler: str | None,
) -> Any:
    """The file, and its rows as `pca` and `kpca` take them."""
    loaded = _open_samples(data, output, reading)
    working_dtype(loaded.values.dtype, str(data))
    return loaded, as_rows(
        standardized(loaded.values, str(data)) if standardize else loaded.values,
        data,
        scheduler,
    )


def check_savable(path: Path | None, standardize: bool) -> None:
    check_model_path(path)
    if path and standardize:
        raise InputError(
            "a model cannot keep the scales of --standardize: leave out one of it and --model"
        )


def save_with_names(path: Path | None, model: Any, loaded: Loaded) -> None:
    if path:
        from commonsvd.estimators.fitted_labels import remember_labels

        remember_labels(model, labels_of(labelled(loaded))[1:], reset=True)
        cs.save(model, path)


def project(
    model: Any,
    data: Path,
    output: Path,
    reading: Reading,
    inverse: bool,
    by_position: bool,
    scheduler: str | None,
) -> Report:
    """Write the scores of new rows under a saved PCA or kernel PCA, or with `inverse` the rows with these scores."""
    from commonsvd.estimators.fitted_labels import fitted_labels, remember_labels

    (fitted,) = fitted_labels(model) or (None,)
    remember_labels(
        model, (), reset=True
    )  # they are matched here, where further columns can be set aside
    if inverse and getattr(model, "preimage_", True) is None:
        raise InputError(
            "this kernel PCA learned no pre-images: fit it in Python with fit_inverse_transform=True"
        )
    width = model.n_components_ if inverse else model.n_features_in_
    titles = [fitted.title] if fitted and not (inverse or by_position) else []
    loaded = _open_samples(data, output, reading, width, titles)
    if inverse:
        _choose_columns(loaded, _own_scores(loaded, width), data, renamed=False)
    elif not by_position:
        _choose_columns(loaded, fitted, data, renamed=reading["columns"] is not None)
    if loaded.values.shape[1] != width:
        raise InputError(
            f"{data} has {loaded.values.shape[1]} columns and the model takes {width}: give --columns"
        )
    result = (model.inverse_transform if inverse else model.transform)(
        as_rows(loaded.values, data, scheduler)
    )
    if inverse:
        names = list(fitted) if fitted and fitted.counted_from is None else None
        write_array(
            output,
            result,
            column_names=names,
            column_title=fitted and fitted.title,
            **loaded_naming(loaded, "row"),
        )
    else:
        write_scores(output, result, {}, loaded)
    return {"output": output, "shape": result.shape, "notes": loaded.notes or None}


def _own_scores(loaded: Loaded, count: int) -> Labels | None:
    """The names under which the commands write scores, if the file uses them."""
    names = score_names(count)
    return None if set(names).isdisjoint(loaded.column_names or ()) else Labels(names)


def _choose_columns(
    loaded: Loaded, fitted: Labels | None, data: Path, renamed: bool
) -> None:
    """Those with the fitted labels, in that order. Columns that the user has listed may stand for them instead."""
    given = labels_from_file(loaded.column_names, loaded.column_title)
    refusal = Refusal(
        str(data),
        "columns",
        "the model",
        "list with --columns those that stand for the model's",
    )
    try:
        order = order_of(given, fitted, refusal, spare=True)
    except InputError:
        if renamed:
            return
        raise
    if given and order is not None:
        values = loaded.values.tocsr() if is_sparse(loaded.values) else loaded.values[:]
        loaded.values = values[:, order]
        if unused := [
            repr(given[place]) for place in np.setdiff1d(range(len(given)), order)
        ]:
            loaded.notes.append(
                f"set aside as not in the model: column {listing(unused)}"
            )
