"""Whitening rows and columns by inverse square roots of covariance matrices."""

from typing import Any, TypeAlias

import numpy as np

from commonsvd.basis.rotations import nearest_orthogonal
from commonsvd.engine.checks import as_array
from commonsvd.errors import InputError

Whitening: TypeAlias = tuple[np.ndarray, np.ndarray]


def inverse_root(matrix: np.ndarray, name: str, dtype: np.dtype) -> np.ndarray:
    """M^-½ for a symmetric positive definite M that was computed from `dtype` values."""
    eps = float(np.finfo(dtype).eps)
    if matrix.shape[0] != matrix.shape[1] or np.abs(matrix - matrix.T).max() > eps**0.6 * np.abs(matrix).max():
        raise InputError(
            f"{name} is not symmetric, so it cannot whiten: whiten=True is for covariance matrices, "
            "and other sets take whiten=(row_covariance, column_covariance)"
        )
    scale = np.sqrt(np.abs(np.diag(matrix)))
    if scale.all():
        # Judged and factorised as correlations, so that one channel's units do not decide whether it is singular.
        values, vectors = np.linalg.eigh((matrix / 2 + matrix.T / 2) / scale / scale[:, None])
        if values[0] > 4 * eps * values[-1]:
            root = vectors / np.sqrt(values) / scale[:, None]
            return root @ nearest_orthogonal(root).T
    raise InputError(f"{name} is singular or not positive definite: drop redundant channels, or add a small ridge")


def given_whitening(whiten: Any, shape: tuple[int, ...]) -> Whitening | None:
    """The whitening for a pair (row covariance, column covariance); None for True and False."""
    if whiten is None or isinstance(whiten, bool | np.bool_):
        return None
    if not isinstance(whiten, tuple | list) or len(whiten) != 2:
        raise InputError("whiten must be True, False, or a pair (row_covariance, column_covariance)")
    roots = []
    for index, side in enumerate(shape):
        matrix = as_array(whiten[index], name := f"whiten[{index}]", 2)
        if matrix.shape != (side, side):
            raise InputError(f"{name} has shape {matrix.shape}, and matrices of shape {shape} need {(side, side)}")
        roots.append(inverse_root(matrix.astype(np.float64), name, matrix.dtype))
    return roots[0], roots[1]
