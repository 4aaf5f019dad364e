"""Reading A and b for `commonsvd lstsq`."""

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from commonsvd.cli.reading import Reading
from commonsvd.engine.checks import as_array, is_reordered, is_sparse
from commonsvd.errors import InputError
from commonsvd.io.arrays import open_array
from commonsvd.io.loaded import Loaded
from commonsvd.linalg.sparse import as_csr


def read_problem(
    data: Path, rhs: Path | None, target: str | None, intercept: bool, reading: Reading
) -> tuple[Loaded, Loaded]:
    """A and b, both as matrices."""
    if (rhs is None) == (target is None):
        raise InputError(f"say what b is, in one way: a second file, or columns of {data} with --target")
    matrix = _read(data, reading)
    if rhs is None:
        try:
            targets = _read(data, {**reading, "columns": target})
        except InputError as error:
            raise InputError(str(error).replace("--columns", "--target")) from error
        others = _other_columns(matrix, targets)
        if not others and not intercept:
            raise InputError(f"--target takes every column of {data}: leave some for A")
        names = matrix.column_names and [matrix.column_names[k] for k in others]
        matrix.values, matrix.column_names, targets.notes = matrix.values[:, others], names, []
    else:
        targets = _read(rhs, {name: reading[name] for name in ("separator", "decimal", "encoding", "missing")})
    rows, values = matrix.values.shape[0], targets.values
    values = values.toarray() if is_sparse(values) else values
    targets.values = values.T if len(values) == 1 and values.shape[1] == rows else values  # MATLAB's row vectors
    if len(targets.values) != rows:
        raise InputError(f"{data} has {rows} rows but {rhs} has {len(values)}: give one value of b for each row")
    if rhs and matrix.row_names and targets.row_names and is_reordered([*targets.row_names], [*matrix.row_names]):
        raise InputError(f"{rhs} has the row labels of {data} in another order: sort both files the same way")
    if intercept:
        join: Any = import_module("scipy.sparse").hstack if is_sparse(matrix.values) else np.hstack
        matrix.values = join([np.ones((rows, 1), matrix.values.dtype), matrix.values])
        matrix.column_names = matrix.column_names and ["intercept", *matrix.column_names]
    return matrix, targets


def _other_columns(matrix: Loaded, targets: Loaded) -> list[int]:
    """The columns that are not targets. Without names, they are told by their values."""
    if matrix.column_names and targets.column_names:
        return [k for k, name in enumerate(matrix.column_names) if name not in targets.column_names]
    others = list(range(matrix.values.shape[1]))
    for j in range(targets.values.shape[1]):
        same = (k for k in others if not (matrix.values[:, [k]] != targets.values[:, [j]]).sum())
        if (found := next(same, None)) is not None:
            others.remove(found)
    return others


def _read(path: Path, reading: Reading) -> Loaded:
    loaded = open_array(path, ndim=(1, 2), gaps=False, **reading)
    if is_sparse(loaded.values):
        loaded.values = as_csr(loaded.values, str(path), allow_complex=True)
    else:
        loaded.values = as_array(loaded.values, str(path), (1, 2), allow_complex=True).reshape(len(loaded.values), -1)
    return loaded
