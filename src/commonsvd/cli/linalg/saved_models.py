"""The models that `svd`, `pca` and `kpca` save, with which `apply` projects rows.

The commands fit with the plain functions of `linalg`. Only --model puts the result
into an estimator, since that imports scikit-learn.
"""

from pathlib import Path
from typing import Any

import numpy as np

import commonsvd as cs
from commonsvd.cli.inputs.samples import (
    as_rows,
    check_width,
    choose_fitted_columns,
    open_samples,
    real_rows,
)
from commonsvd.cli.linalg.scores import score_names, write_scores
from commonsvd.cli.reading import Reading
from commonsvd.cli.report import Report
from commonsvd.engine.checks import working_dtype
from commonsvd.engine.labels.axis import Labels
from commonsvd.engine.labels.containers import labels_of
from commonsvd.errors import InputError
from commonsvd.io.files.loaded import Loaded
from commonsvd.io.files.names import labelled, loaded_naming
from commonsvd.io.output.writing import write_array


def save_pca(path: Path, found: Any, loaded: Loaded, **parameters: Any) -> None:
    """Save the file that `PCA(**parameters)` would give after finding `found`."""
    save_fitted(path, cs.PCA(**parameters), {"principal_": found}, loaded)


def save_truncated_svd(
    path: Path, factors: Any, rows: Any, loaded: Loaded, **parameters: Any
) -> None:
    """Likewise for `TruncatedSVD`."""
    from commonsvd.linalg.pca.tables.uncentred import fitted_attributes

    working_dtype(rows.dtype, "the matrix of a model")  # refuses complex numbers
    model = cs.TruncatedSVD(len(factors.S), **parameters)
    save_fitted(path, model, fitted_attributes(rows, factors), loaded)


def save_kernel_pca(
    path: Path, found: Any, scaling: Any, loaded: Loaded, dtype: Any, **parameters: Any
) -> None:
    """Likewise for `KernelPCA`. Its attributes will have this `dtype`."""
    fields = {"result_": found, "preimage_": None, "_example": np.empty(0, dtype)}
    fields["standardizing_"] = scaling
    save_fitted(path, cs.KernelPCA(scale=bool(scaling), **parameters), fields, loaded)


def save_fitted(path: Path, model: Any, fields: dict[str, Any], loaded: Loaded) -> None:
    """Give an estimator its stored fields and the file's columns, and save it."""
    from commonsvd.estimators.fitted_labels import remember_labels

    vars(model).update(fields, n_features_in_=loaded.values.shape[1])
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
    """Write the scores of new rows, or with `inverse` the rows with these scores."""
    if inverse:
        fitted = _detached_labels(model)
        loaded = _read_scores(model, data, output, reading)
        result = model.inverse_transform(as_rows(loaded.values, data, scheduler))
        write_rows(output, result, fitted, loaded)
    else:
        loaded, rows, _ = open_fitted_rows(
            model, data, output, reading, by_position, scheduler
        )
        result = model.transform(rows)
        write_scores(output, result, {}, loaded)
    return {"output": output, "shape": result.shape, "notes": loaded.notes or None}


def open_fitted_rows(
    model: Any,
    data: Path,
    output: Path | None,
    reading: Reading,
    by_position: bool,
    scheduler: str | None,
) -> tuple[Loaded, Any, Labels | None]:
    """The file, its rows over the model's columns, and the labels of those."""
    fitted = _detached_labels(model)
    titles = [fitted.title] if fitted and not by_position else []
    gaps = model._takes_gaps
    width = model.n_features_in_
    ways = {"gaps": gaps, "sparse_runs": model._takes_sparse_runs}
    loaded = open_samples(data, output, reading, width, titles, **ways)
    if not by_position:
        listed = reading["columns"] is not None
        choose_fitted_columns(loaded, fitted, data, listed=listed)
    check_width(loaded, width, data)
    return loaded, real_rows(loaded.values, data, scheduler, gaps), fitted


def _detached_labels(model: Any) -> Labels | None:
    """The columns are matched here, where further ones can be set aside."""
    from commonsvd.estimators.fitted_labels import fitted_labels, remember_labels

    (fitted,) = fitted_labels(model) or (None,)
    remember_labels(model, (), reset=True)
    return fitted


def _read_scores(model: Any, data: Path, output: Path, reading: Reading) -> Loaded:
    """Scores go by name if they are named as the commands write them."""
    if hasattr(model, "preimage_") and model.preimage_ is None:
        raise InputError(
            "this kernel PCA learned no pre-images: fit it in Python with "
            "fit_inverse_transform=True"
        )
    loaded = open_samples(data, output, reading, model.n_components_)
    names = score_names(model.n_components_)
    expected = None
    if set(names).intersection(loaded.column_names or ()):
        expected = Labels(names)
    choose_fitted_columns(loaded, expected, data, listed=False)
    check_width(loaded, model.n_components_, data)
    return loaded


def write_rows(output: Path, rows: Any, fitted: Labels | None, scores: Loaded) -> None:
    """Columns are named as in the fitted data, and rows as in the file of scores."""
    names = None
    if fitted and fitted.counted_from is None:
        names = list(fitted)
    write_array(
        output,
        rows,
        column_names=names,
        column_title=fitted.title if fitted else None,
        **loaded_naming(scores, "row"),
    )
