"""Whitening rows and columns by inverse square roots of covariance matrices, on their numerical rank."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from commonsvd.basis.model.rotations import nearest_orthogonal
from commonsvd.engine.checks import as_array
from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.engine.labels.matching import Expected, matched, with_rows_as_columns
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, like
from commonsvd.linalg.products.dense import safe_svd

Whitening: TypeAlias = tuple[np.ndarray, np.ndarray]

# Shares of the largest eigenvalue that are rounding. Covariances in float64 often come from float32 signals, whose
# rounding leaves a variance of about 1e-14 where there should be none.
_DOUBLE_ROUNDING = 1e-12
_SINGLE_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_CLEARLY_NEGATIVE = 1e-5


class InverseRoot(NamedTuple):
    """M^-½ within `span`, the range of M. `matrix` only rescales the null space, so that it can be inverted."""

    matrix: np.ndarray
    span: np.ndarray


def fits_single(values: Array) -> bool:
    """Whether these are float32 numbers, whatever their dtype."""
    with np.errstate(over="ignore"):
        return bool((like(values, values, np.float32) == values).all())


def inverse_root(
    matrix: np.ndarray, name: str, dtype: np.dtype, is_single: Callable[[], bool]
) -> InverseRoot:
    """For a positive semidefinite M made of `dtype` values. `is_single` tells if they were once rounded to float32."""
    eps = float(np.finfo(dtype).eps)
    if (
        matrix.shape[0] != matrix.shape[1]
        or np.abs(matrix - matrix.T).max() > eps**0.6 * np.abs(matrix).max()
    ):
        raise InputError(
            f"{name} is not symmetric, so it cannot whiten: whiten=True is for covariance matrices, "
            "and other sets take whiten=(row_covariance, column_covariance)"
        )
    # Judged and factorised as correlations, so that one channel's units do not decide the rank.
    deviations = np.sqrt(np.abs(np.diag(matrix)))
    divisors = np.where(deviations > 0, deviations, deviations.max() or 1.0)
    values, vectors = np.linalg.eigh(
        (matrix / 2 + matrix.T / 2) / divisors / divisors[:, None]
    )
    if values[-1] <= 0 or values[0] < -_CLEARLY_NEGATIVE * values[-1]:
        raise InputError(
            f"{name} is not positive definite or semidefinite, so it cannot whiten: pass covariances"
        )
    kept = _above_rounding(values / values[-1], is_single)
    if kept.all():
        root = vectors / np.sqrt(values) / divisors[:, None]
        return InverseRoot(root @ nearest_orthogonal(root).T, np.eye(len(matrix)))
    span, roots, _ = safe_svd(
        deviations[:, None] * vectors[:, kept] * np.sqrt(values[kept])
    )
    # The null space gets the smallest of the factors, which leaves its rounding as faint as it was.
    null = np.eye(len(matrix)) - span @ span.T
    return InverseRoot(span / roots @ span.T + null / roots[0], span)


def _above_rounding(shares: np.ndarray, is_single: Callable[[], bool]) -> np.ndarray:
    """Which of the ascending eigenvalues, as shares of the largest, belong to a source."""
    kept = shares > max(
        _DOUBLE_ROUNDING, -4 * shares[0]
    )  # a negative one shows how large the rounding is
    if shares[kept][0] <= _SINGLE_ROUNDING and is_single():
        return kept & (shares > _SINGLE_ROUNDING)
    return kept


def matched_covariances(whiten: Any, axes: Axes) -> Any:
    """A pair (row covariance, column covariance) in the order of a set's last two axes; anything else as it is."""
    if not isinstance(whiten, tuple | list) or len(whiten) != 2 or len(axes) < 2:
        return whiten
    sides = [
        labels and Labels(labels.values, None, labels.counted_from)
        for labels in axes[-2:]
    ]
    names = "whiten[0]", "whiten[1]"
    return tuple(
        matched(
            with_rows_as_columns(matrix, name), name, Expected((side, side), "the set")
        )
        for matrix, name, side in zip(whiten, names, sides, strict=True)
    )


def given_roots(whiten: Any, shape: tuple[int, ...]) -> list[InverseRoot]:
    """The roots for a pair (row covariance, column covariance); none for True and False."""
    if whiten is None or isinstance(whiten, bool | np.bool_):
        return []
    if not isinstance(whiten, tuple | list) or len(whiten) != 2:
        raise InputError(
            "whiten must be True, False, or a pair (row_covariance, column_covariance)"
        )
    roots = []
    for index, side in enumerate(shape):
        matrix = as_array(whiten[index], name := f"whiten[{index}]", 2)
        if matrix.shape != (side, side):
            raise InputError(
                f"{name} has shape {matrix.shape}, and matrices of shape {shape} need {(side, side)}"
            )
        roots.append(
            inverse_root(
                matrix.astype(np.float64),
                name,
                matrix.dtype,
                partial(fits_single, matrix),
            )
        )
    return roots
