"""An array of any number of axes, as it is stored, with all that describes it."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.engine.checks import is_sparse
from commonsvd.engine.labels.axis import Axes
from commonsvd.engine.labels.containers import Labelled, labels_of
from commonsvd.io.arrays import open_array
from commonsvd.io.containers.arranging import arranged
from commonsvd.io.containers.choosing import choose
from commonsvd.io.containers.numpy_files import stacked
from commonsvd.io.containers.variables import Axis
from commonsvd.io.files.description import Description
from commonsvd.io.files.loaded import FilePath, Loaded, refusing, require_array
from commonsvd.io.files.names import is_named, labelled
from commonsvd.io.formats import (
    given_options,
    is_container,
    list_variables,
    select,
    stays_on_disk,
)
from commonsvd.io.matrix_set import MatrixSet
from commonsvd.io.output.naming import are_dates, storable
from commonsvd.io.pictures.images import as_paths
from commonsvd.io.sets import open_dense_set


@dataclass
class Described:
    """An array, or one that is read on demand, and notes on what was set aside."""

    values: Any
    description: Description
    notes: list[str]

    def labelled(self) -> Labelled:
        return Labelled(self.values, self.description.labels(self.values.shape))


def open_described(
    paths: FilePath | Sequence[FilePath],
    *,
    lazy: bool = False,
    by_position: bool = False,
    **options: Any,
) -> Described:
    """Read an array with its axes in their stored order. None of them is merged.

    Several files, or a folder, are stacked along a new first axis. With `lazy` a large
    array stays on disk. The options are those of `read` and `open_set`.
    """
    options = given_options(options)
    files = as_paths(paths)
    if len(files) > 1 or (files[0].is_dir() and not is_container(files[0])):
        stack = open_dense_set(files, by_position=by_position, **options)
        return _described_set(stack, lazy)
    (path,) = files
    path.stat()  # one error for a missing file, whatever its format
    if is_container(path):
        with refusing(path):
            return _open_variable(path, lazy, options)
    return _from_loaded(open_array(path, lazy=lazy, **options), path)


def _open_variable(path: Path, lazy: bool, options: dict[str, Any]) -> Described:
    key = options.get("key")
    variables = list_variables(path)
    if key is None:
        variables = stacked(variables)
    name, notes = choose(path, variables, key, set())
    variable = variables[name]
    title = f"{name} in {path}" if name else str(path)

    lazy = stays_on_disk(variable, title, lazy, options)
    groups = [[axis] for axis in range(len(variable.shape))]
    loaded = select(arranged(variable, groups, title, lazy=lazy), path, options)
    loaded.notes = notes + loaded.notes
    if options.keys() & {"columns", "labels"}:
        return _from_loaded(loaded, path)

    axes = variable.axes or (Axis(),) * len(groups)
    description = replace(
        variable.describe(),
        name=posixpath.basename(name) or Description.name,
        titles=tuple(axis.title for axis in axes),
        names=tuple(_as_array(axis.read_names()) for axis in axes),
    )
    return Described(_dense(loaded.values, title), description, loaded.notes)


def _from_loaded(loaded: Loaded, path: Path) -> Described:
    description = described_by(labelled(loaded).axis_labels)
    return Described(_dense(loaded.values, path), description, loaded.notes)


def _described_set(matrices: MatrixSet, lazy: bool) -> Described:
    """Matrices without names of their own are named by their files."""
    description = described_by(labels_of(matrices) or (None,) * matrices.ndim)
    first, *others = description.names
    if first is None:
        first = _as_array([matrices.name(index) for index in range(len(matrices))])
    description = replace(description, names=(first, *others))
    values = matrices if lazy else np.asarray(matrices)
    return Described(values, description, matrices.notes)


def described_by(axes: Axes) -> Description:
    """The description of an array that has these labels and nothing else."""
    titles = []
    names = []
    for labels in axes:
        has_title = labels is not None and labels.title is not None
        titles.append(str(labels.title) if labels and has_title else None)
        names.append(_as_array(list(labels)) if labels and is_named(labels) else None)
    return Description(titles=tuple(titles), names=tuple(names))


def _as_array(names: list[Any] | None) -> np.ndarray | None:
    """Dates, numbers, or else text."""
    if not names:
        return None
    if are_dates(names):
        return np.array(names, "datetime64[us]")
    return storable(names)


def _dense(values: Any, title: object) -> Any:
    if not is_sparse(values):
        return values
    require_array(title, values.shape, values.dtype)
    return values.toarray()
