"""Reading A and b for `commonsvd lstsq`."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.cli.reading import Reading
from commonsvd.engine.checks import as_array, is_sparse
from commonsvd.engine.labels.containers import unwrapped
from commonsvd.engine.labels.matching import aligned, first_axis
from commonsvd.errors import InputError
from commonsvd.io.arrays import array_shapes, open_array, open_beside, select
from commonsvd.io.files.loaded import Loaded, listing
from commonsvd.io.files.names import labelled, position_remedy
from commonsvd.linalg.products.sparse_operator import as_csr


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
            f"say what b is, in one way: a second file, or columns or a variable of {data} with --target"
        )
    if rhs is not None:
        matrix, targets = _from_two_files(data, rhs, reading)
    elif target in (shapes := array_shapes(data)):
        matrix, targets = _from_variables(data, str(target), shapes, reading)
    else:
        matrix, targets = _from_columns(data, target, reading)
        if not matrix.values.shape[1] and not intercept:
            raise InputError(f"--target takes every column of {data}: leave some for A")
    rows, values = matrix.values.shape[0], targets.values
    values = values.toarray() if is_sparse(values) else values
    targets.values = values
    if len(values) == 1 and values.shape[1] == rows > 1:  # MATLAB's row vectors
        targets = Loaded(
            values.T, targets.row_names, targets.column_names, notes=targets.notes
        )
    if not by_position and rhs is not None:
        given = labelled(targets)
        targets.values = unwrapped(
            aligned(
                given,
                str(rhs),
                first_axis(labelled(matrix)),
                str(data),
                position_remedy(),
            ),
            "b",
        )
    if len(targets.values) != rows:
        raise InputError(
            f"{data} has {rows} rows but {rhs or target} has {len(values)}: give one value of b for each row"
        )
    if intercept:
        join: Any = (
            import_module("scipy.sparse").hstack
            if is_sparse(matrix.values)
            else np.hstack
        )
        matrix.values = join([np.ones((rows, 1), matrix.values.dtype), matrix.values])
        matrix.column_names = matrix.column_names and [
            "intercept",
            *matrix.column_names,
        ]
    return matrix, targets


def _from_two_files(data: Path, rhs: Path, reading: Reading) -> tuple[Loaded, Loaded]:
    matrix, shared = (
        _read(data, reading),
        {key: reading[key] for key in ("separator", "decimal", "encoding", "missing")},
    )
    targets = open_beside(rhs, matrix.values.shape[0], **shared)
    # What names the rows of one file names those of the other, even where it looks like any column of numbers.
    if matrix.row_title in (targets.column_names or ()):
        targets = open_beside(
            rhs, matrix.values.shape[0], labels=matrix.row_title, **shared
        )
    elif (
        targets.row_title in (matrix.column_names or ())
        and not reading["labels"]
        and not reading["columns"]
    ):
        matrix = _read(data, {**reading, "labels": targets.row_title})
    return matrix, _as_matrix(targets, rhs)


def _from_variables(
    data: Path, target: str, shapes: dict[str, Any], reading: Reading
) -> tuple[Loaded, Loaded]:
    """A is the variable that --key names, or the only other one with as many rows as b."""
    targets = _read(data, {"key": target, "missing": reading["missing"]})
    rows = len(targets.values) if len(targets.values) > 1 else targets.values.shape[1]
    others = [name for name in shapes if name != target]
    fitting = [
        name for name in others if shapes[name][:1] == (rows,) and len(shapes[name]) < 3
    ] or others
    key = reading["key"] or (fitting[0] if len(fitting) == 1 else target)
    if key == target:
        raise InputError(
            f"say with --key which variable of {data} is A: {listing(fitting) or 'it holds only b'}"
        )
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
    names = matrix.column_names and [matrix.column_names[k] for k in others]
    matrix.values, matrix.column_names = matrix.values[:, others], names
    return matrix, Loaded(targets.values, targets.column_names)


def _other_columns(matrix: Loaded, targets: Loaded) -> list[int]:
    """The columns that are not targets. Without names, they are told by their values."""
    if matrix.column_names and targets.column_names:
        return [
            k
            for k, name in enumerate(matrix.column_names)
            if name not in targets.column_names
        ]
    others = list(range(matrix.values.shape[1]))
    for j in range(targets.values.shape[1]):
        same = (
            k
            for k in others
            if not (matrix.values[:, [k]] != targets.values[:, [j]]).sum()
        )
        if (found := next(same, None)) is not None:
            others.remove(found)
    return others


def _read(path: Path, reading: Reading) -> Loaded:
    return _as_matrix(open_array(path, ndim=(1, 2), gaps=False, **reading), path)


def _as_matrix(loaded: Loaded, path: Path) -> Loaded:
    if is_sparse(loaded.values):
        loaded.values = as_csr(loaded.values, str(path), allow_complex=True)
    else:
        loaded.values = as_array(
            loaded.values, str(path), (1, 2), allow_complex=True
        ).reshape(len(loaded.values), -1)
    return loaded
