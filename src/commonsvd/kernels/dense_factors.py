"""The SVD and QR of finite arrays by LAPACK, and of tensors by torch's solvers."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from commonsvd.kernels.arrays import (
    Array,
    double,
    is_tensor,
    like,
    namespace,
    numpy_dtype,
    to_numpy,
)
from commonsvd.kernels.factors import lapack_svd

# Rounding in LAPACK's sums grows with their length, and short panels stay in cache.
_PANEL_ROWS = 256


def safe_svd(
    matrix: Array, *, full_matrices: bool = False, compute_uv: bool = True
) -> Any:
    """As `numpy.linalg.svd` for a matrix or a stack (K, n, m), but thin by default.

    If LAPACK's fast driver fails, its slower one takes over.
    """
    if is_tensor(matrix):
        return _tensor_svd(matrix, full_matrices, compute_uv)
    if matrix.shape[-1] > 2 * matrix.shape[-2]:
        # LAPACK reduces tall matrices faster than wide ones.
        if not compute_uv:
            return safe_svd(matrix.mT, compute_uv=False)
        left, values, right = safe_svd(matrix.mT, full_matrices=full_matrices)
        return right.mT, values, left.mT

    if not compute_uv:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.svd(matrix, compute_uv=False)
    if matrix.ndim == 2:
        left, values, right = lapack_svd(matrix[None], full_matrices)
        factors = left[0], values[0], right[0]
    else:
        factors = lapack_svd(matrix, full_matrices)
    return factors if compute_uv else factors[1]


def _tensor_svd(matrix: Array, full_matrices: bool, compute_uv: bool) -> Any:
    """In double precision, as NumPy works, so that both give the same ranks."""
    linalg = namespace(matrix).linalg
    try:
        if compute_uv:
            result = linalg.svd(double(matrix), full_matrices=full_matrices)
        else:
            result = linalg.svdvals(double(matrix))
    except linalg.LinAlgError:
        host = to_numpy(matrix)
        result = safe_svd(host, full_matrices=full_matrices, compute_uv=compute_uv)

    real = np.finfo(numpy_dtype(matrix)).dtype
    if not compute_uv:
        return like(result, matrix, real)
    left, values, right = result
    return like(left, matrix), like(values, matrix, real), like(right, matrix)


def _panels(rows: Array) -> tuple[np.ndarray, np.ndarray] | None:
    """A stack of short panels and the rows left over, for a tall NumPy matrix."""
    width = rows.shape[1]
    height = max(_PANEL_ROWS, 16 * width)  # so a round leaves a sixteenth at most
    if is_tensor(rows) or len(rows) < 2 * height:
        return None
    whole = len(rows) - len(rows) % height
    return rows[:whole].reshape(-1, height, width), rows[whole:]


def triangular_factor(rows: Array) -> Array:
    """The R of a QR factorisation, in double precision.

    It is taken in a tree of panels (TSQR), so its error does not grow with the rows.
    """
    rows = double(rows)
    if is_tensor(rows):
        return namespace(rows).linalg.qr(rows, mode="r")[1]
    split = _panels(rows)
    while split is not None:
        panels, leftover = split
        triangles = np.reshape(np.linalg.qr(panels, mode="r"), (-1, rows.shape[1]))
        rows = np.concatenate([triangles, leftover])
        split = _panels(rows)
    return np.linalg.qr(rows, mode="r")


def panel_svd(
    rows: Array, short_svd: Callable[[Array], Any] = safe_svd
) -> tuple[Array, Array, Array]:
    """The thin SVD of a tall matrix in double precision.

    Panels are reduced by QR until `short_svd` can take over, so the error does not grow
    with the number of rows.
    """
    split = _panels(rows)
    if split is None:
        return short_svd(rows)
    panels, leftover = split
    width = rows.shape[1]
    bases, triangles = np.linalg.qr(panels)
    stacked = triangles.reshape(-1, width)
    left, values, right = panel_svd(np.concatenate([stacked, leftover]), short_svd)

    of_panels = bases @ left[: len(stacked)].reshape(triangles.shape)
    left = np.concatenate([of_panels.reshape(-1, width), left[len(stacked) :]])
    return left, values, right
