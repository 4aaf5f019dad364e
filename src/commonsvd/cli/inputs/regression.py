"""Reading A and b for `commonsvd lstsq`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.cli.reading import Reading
from commonsvd.engine.checks import as_array, is_sparse
from commonsvd.engine.labels.containers import unwrapped
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.engine.sources.sparse import as_csr
from commonsvd.errors import InputError
from commonsvd.io.arrays import array_shapes, open_array, open_beside
from commonsvd.io.files.loaded import Loaded, listing
from commonsvd.io.files.names import labelled, position_remedy
from commonsvd.io.formats import select

# How a table is written, which holds for both files. The other options choose within A.
_FORMAT_OPTIONS = ("separator", "decimal", "encoding", "missing")


def read_problem(
    data: Path,
    rhs: Path | None,
    target: str | None,
    intercept: bool,
    by_position: bool,
    reading: Reading,
) -> tuple[Loaded, Loaded]:
    """A and b, both as matrices."""
    if (rhs is None) == (target is None):
        raise InputError(
            "say what b is, in one way: a second file, or columns or a variable of "
            f"{data} with --target"
        )
    if rhs is not None:
        matrix, targets = _from_two_files(data, rhs, reading)
    else:
        matrix, targets = _from_one_file(data, str(target), intercept, reading)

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
    if intercept:
        _add_intercept(matrix)
    return matrix, targets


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


def _add_intercept(matrix: Loaded) -> None:
    ones = np.ones((matrix.values.shape[0], 1), matrix.values.dtype)
    if is_sparse(matrix.values):
        import scipy.sparse

        matrix.values = scipy.sparse.hstack([ones, matrix.values])
    else:
        matrix.values = np.hstack([ones, matrix.values])
    if matrix.column_names:
        matrix.column_names = ["intercept", *matrix.column_names]


def _from_two_files(data: Path, rhs: Path, reading: Reading) -> tuple[Loaded, Loaded]:
    matrix = _read(data, reading)
    rows = matrix.values.shape[0]
    shared = {key: reading[key] for key in _FORMAT_OPTIONS}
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
    return _as_matrix(open_array(path, ndim=(1, 2), gaps=False, **reading), path)


def _as_matrix(loaded: Loaded, path: Path) -> Loaded:
    if is_sparse(loaded.values):
        loaded.values = as_csr(loaded.values, str(path), allow_complex=True)
    else:
        values = as_array(loaded.values, str(path), (1, 2), allow_complex=True)
        loaded.values = values.reshape(len(values), -1)
    return loaded
