"""Reading A and b for `commonsvd lstsq`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.cli.inputs.row_weights import read_row_weights
from commonsvd.cli.reading import Reading
from commonsvd.engine.checks import as_array, is_sparse
from commonsvd.engine.labels.axis import labels_from_file
from commonsvd.engine.labels.containers import Labelled, unwrapped
from commonsvd.engine.labels.matching import Expected, aligned, first_axis, matched
from commonsvd.engine.sources.sparse import as_csr
from commonsvd.errors import InputError
from commonsvd.io.arrays import array_shapes, open_array, open_beside
from commonsvd.io.files.loaded import Loaded, listing
from commonsvd.io.files.names import labelled, position_remedy
from commonsvd.io.formats import select

# How a table is written, which holds for both files. The other options choose within A.
_FORMAT_OPTIONS = ("separator", "decimal", "encoding", "missing")


@dataclass
class Problem:
    """A and b, with their rows in one order: two matrices, or two stacks."""

    matrix: Loaded
    targets: Loaded
    weights: np.ndarray | None
    intercept: bool
    files: list[Path]

    @property
    def is_stack(self) -> bool:
        return self.matrix.values.ndim == 3

    @property
    def has_names(self) -> bool:
        return bool(self.matrix.column_names)

    @property
    def A(self) -> Labelled:
        return _with_column_names(self.matrix)

    @property
    def b(self) -> Any:
        if self.is_stack:
            return self.targets.values
        return _with_column_names(self.targets)

    @property
    def terms(self) -> list[Any]:
        """Unnamed columns are numbered as in the file, which has no intercept."""
        numbers = range(1, self.matrix.values.shape[-1] + 1)
        names = self.matrix.column_names or [f"column {k}" for k in numbers]
        return ["intercept"] * self.intercept + list(names)

    @property
    def target_names(self) -> list[Any]:
        numbers = range(1, self.targets.values.shape[-1] + 1)
        return list(self.targets.column_names or numbers)

    @property
    def notes(self) -> list[str]:
        return self.matrix.notes + self.targets.notes


def _with_column_names(loaded: Loaded) -> Labelled:
    columns = labels_from_file(loaded.column_names, loaded.column_title)
    others = (None,) * (loaded.values.ndim - 1)
    return Labelled(loaded.values, (*others, columns) if columns else ())


def read_problem(
    data: Path,
    rhs: Path | None,
    target: str | None,
    intercept: bool,
    by_position: bool,
    reading: Reading,
    weights: Path | None,
    weight_column: str | None,
) -> Problem:
    if (rhs is None) == (target is None):
        raise InputError(
            "say what b is, in one way: a second file, or columns or a variable of "
            f"{data} with --target"
        )
    if rhs is not None:
        matrix, targets = _from_two_files(data, rhs, reading)
    else:
        matrix, targets = _from_one_file(data, str(target), intercept, reading)
    files = [path for path in (data, rhs, weights) if path]
    if matrix.values.ndim == 3:
        return _stacked(matrix, targets, intercept, files, weights, weight_column)

    rows = matrix.values.shape[0]
    targets = _as_dense_columns(targets, rows)
    if rhs is not None and not by_position:
        expected = first_axis(labelled(matrix))
        in_order = aligned(
            labelled(targets), str(rhs), expected, str(data), position_remedy()
        )
        targets.values = unwrapped(in_order, "b")
    if len(targets.values) != rows:
        raise InputError(
            f"{data} has {rows} rows but {rhs or target} has {len(targets.values)}: "
            "give one value of b for each row"
        )
    row_weights = read_row_weights(weights, weight_column, matrix, data, by_position)
    if intercept and not matrix.values.shape[1]:  # the mean alone
        matrix.values = np.ones((rows, 1), matrix.values.dtype)
        matrix.column_names = ["intercept"]
        intercept = False
    return Problem(matrix, targets, row_weights, intercept, files)


def _stacked(
    matrix: Loaded,
    targets: Loaded,
    intercept: bool,
    files: list[Path],
    weights: Path | None,
    weight_column: str | None,
) -> Problem:
    """b and the weights have a row for each matrix, or are one vector for all."""
    if weight_column:
        raise InputError("a stack takes its weights from a file: give --weights")

    def for_stack(loaded: Loaded, name: str) -> np.ndarray:
        values = loaded.values
        if values.shape == (matrix.values.shape[1], 1):
            return values[:, 0]
        expected = Expected(labelled(matrix).axis_labels[:2], str(files[0]))
        return unwrapped(matched(labelled(loaded), name, expected), name)

    targets.values = for_stack(targets, "b")
    row_weights = for_stack(_read(weights, {}), str(weights)) if weights else None
    return Problem(matrix, targets, row_weights, intercept, files)


def _as_dense_columns(targets: Loaded, rows: int) -> Loaded:
    """b as a dense matrix. A row vector, as MATLAB has them, becomes a column."""
    if is_sparse(targets.values):
        targets.values = targets.values.toarray()
    if rows > 1 and targets.values.shape == (1, rows):
        return Loaded(
            targets.values.T,
            targets.row_names,
            targets.column_names,
            notes=targets.notes,
        )
    return targets


def _from_two_files(data: Path, rhs: Path, reading: Reading) -> tuple[Loaded, Loaded]:
    matrix = _read(data, reading)
    rows = matrix.values.shape[0]
    shared = {key: reading[key] for key in _FORMAT_OPTIONS}
    if matrix.values.ndim == 3:
        return matrix, _read(rhs, shared)
    targets = open_beside(rhs, rows, **shared)
    # What names the rows of one file names those of the other, even where it looks
    # like any column of numbers.
    has_chosen = reading["labels"] or reading["columns"]
    if matrix.row_title in (targets.column_names or ()):
        targets = open_beside(rhs, rows, labels=matrix.row_title, **shared)
    elif targets.row_title in (matrix.column_names or ()) and not has_chosen:
        matrix = _read(data, {**reading, "labels": targets.row_title})
    return matrix, _as_matrix(targets, rhs)


def _from_one_file(
    data: Path, target: str, intercept: bool, reading: Reading
) -> tuple[Loaded, Loaded]:
    """`target` names a variable of the file, or else columns of its matrix."""
    shapes = array_shapes(data)
    if target in shapes:
        return _from_variables(data, target, shapes, reading)
    matrix, targets = _from_columns(data, target, reading)
    if not matrix.values.shape[1] and not intercept:
        raise InputError(f"--target takes every column of {data}: leave some for A")
    return matrix, targets


def _from_variables(
    data: Path, target: str, shapes: dict[str, Any], reading: Reading
) -> tuple[Loaded, Loaded]:
    """A is the variable that --key names, or the only other one with b's rows."""
    targets = _read(data, {"key": target, "missing": reading["missing"]})
    rows = len(targets.values) if len(targets.values) > 1 else targets.values.shape[1]
    others = [name for name in shapes if name != target]
    fitting = [
        name for name in others if shapes[name][:1] == (rows,) and len(shapes[name]) < 3
    ]
    fitting = fitting or [name for name in others if len(shapes[name]) == 3]
    candidates = fitting or others
    key = reading["key"]
    if not key and len(candidates) == 1:
        key = candidates[0]
    if not key or key == target:
        choices = listing(candidates) or "it holds only b"
        raise InputError(f"say with --key which variable of {data} is A: {choices}")
    return _read(data, {**reading, "key": key}), targets


def _from_columns(data: Path, target: Any, reading: Reading) -> tuple[Loaded, Loaded]:
    matrix = _read(data, reading)
    if matrix.values.ndim == 3:
        raise InputError(f"{data} is a stack: give b as a second file, or a variable")
    try:
        if target in (matrix.column_names or ()):  # which spares a second reading
            targets = select(replace(matrix), data, {"columns": target})
        else:
            targets = _read(data, {**reading, "columns": target})
    except InputError as error:
        raise InputError(str(error).replace("--columns", "--target")) from error
    others = _other_columns(matrix, targets)
    matrix.values = matrix.values[:, others]
    if matrix.column_names:
        matrix.column_names = [matrix.column_names[k] for k in others]
    return matrix, Loaded(targets.values, targets.column_names)


def _other_columns(matrix: Loaded, targets: Loaded) -> list[int]:
    """The columns that are not targets. Without names, their values tell them."""
    if matrix.column_names and targets.column_names:
        return [
            k
            for k, name in enumerate(matrix.column_names)
            if name not in targets.column_names
        ]
    others = list(range(matrix.values.shape[1]))
    for j in range(targets.values.shape[1]):
        for k in others:
            differences = (matrix.values[:, [k]] != targets.values[:, [j]]).sum()
            if not differences:
                others.remove(k)
                break
    return others


def _read(path: Path, reading: Reading) -> Loaded:
    return _as_matrix(open_array(path, ndim=(1, 2, 3), gaps=False, **reading), path)


def _as_matrix(loaded: Loaded, path: Path) -> Loaded:
    if is_sparse(loaded.values):
        loaded.values = as_csr(loaded.values, str(path), allow_complex=True)
    else:
        values = as_array(loaded.values, str(path), (1, 2, 3), allow_complex=True)
        loaded.values = values[:, None] if values.ndim == 1 else values
    return loaded
