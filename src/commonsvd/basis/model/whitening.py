"""Whitening by inverse square roots of covariances, on their numerical rank."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from commonsvd.basis.model.rotations import nearest_orthogonal
from commonsvd.engine.checks import as_array
from commonsvd.engine.labels.axis import Axes, Labels
from commonsvd.engine.labels.matching import Expected, matched, with_rows_as_columns
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, double, is_complex, like
from commonsvd.kernels.dense_factors import safe_svd

Whitening: TypeAlias = tuple[np.ndarray, np.ndarray]

# Shares of the largest eigenvalue that are rounding. Covariances in float64 often come
# from float32 signals, whose rounding leaves a variance of about 1e-14 where there
# should be none.
_DOUBLE_ROUNDING = 1e-12
_SINGLE_ROUNDING = 4 * float(np.finfo(np.float32).eps)
_CLEARLY_NEGATIVE = 1e-5  # far beyond float32's rounding

_SYMMETRIC_DIGITS = 0.6  # the share of the dtype's digits in which M must equal Mᵀ


class InverseRoot(NamedTuple):
    """M^-½ within `span`, the range of M.

    `matrix` only rescales the null space, so that it can be inverted.
    """

    matrix: np.ndarray
    span: np.ndarray


def fits_single(values: Array) -> bool:
    """Whether these are float32 numbers, whatever their dtype."""
    with np.errstate(over="ignore"):
        single = np.complex64 if is_complex(values) else np.float32
        return bool((like(values, values, single) == values).all())


def inverse_root(
    matrix: np.ndarray, name: str, dtype: np.dtype, is_single: Callable[[], bool]
) -> InverseRoot:
    """For a positive semidefinite M made of `dtype` values.

    `is_single` tells whether they were once rounded to float32.
    """
    if not _is_symmetric(matrix, dtype):
        raise InputError(
            f"{name} is not symmetric, so it cannot whiten: "
            "whiten=True is for covariance matrices, "
            "and other sets take whiten=(row_covariance, column_covariance)"
        )
    # Factorised as correlations, so that one channel's units do not decide the rank.
    deviations = np.sqrt(np.abs(np.diag(matrix)))
    divisors = np.where(deviations > 0, deviations, deviations.max() or 1.0)
    correlations = (matrix / 2 + matrix.conj().T / 2) / divisors / divisors[:, None]
    values, vectors = np.linalg.eigh(correlations)
    if values[-1] <= 0 or values[0] < -_CLEARLY_NEGATIVE * values[-1]:
        raise InputError(
            f"{name} is not positive definite or semidefinite, so it cannot whiten: "
            "pass covariances"
        )

    kept = _above_rounding(values / values[-1], is_single)
    identity = np.eye(len(matrix))
    if kept.all():
        # This root whitens too. Without its polar factor it is the symmetric one.
        root = vectors / np.sqrt(values) / divisors[:, None]
        return InverseRoot(root @ nearest_orthogonal(root).conj().T, identity)

    factor = deviations[:, None] * vectors[:, kept] * np.sqrt(values[kept])
    span, roots, _ = safe_svd(factor)
    # The null space gets the smallest scaling, which keeps its rounding faint.
    null = identity - span @ span.conj().T
    return InverseRoot(span / roots @ span.conj().T + null / roots[0], span)


def _is_symmetric(matrix: np.ndarray, dtype: np.dtype) -> bool:
    if matrix.shape[0] != matrix.shape[1]:
        return False
    tolerance = float(np.finfo(dtype).eps) ** _SYMMETRIC_DIGITS
    asymmetry = np.abs(matrix - matrix.conj().T).max()
    return not asymmetry > tolerance * np.abs(matrix).max()


def _above_rounding(shares: np.ndarray, is_single: Callable[[], bool]) -> np.ndarray:
    """Which of the ascending eigenvalues, as shares of the largest, are signal."""
    seen_rounding = -4 * shares[0]  # a negative one shows its size; 4 is a margin
    kept = shares > max(_DOUBLE_ROUNDING, seen_rounding)
    if shares[kept][0] <= _SINGLE_ROUNDING and is_single():
        return kept & (shares > _SINGLE_ROUNDING)
    return kept


def _is_pair(whiten: Any) -> bool:
    return isinstance(whiten, tuple | list) and len(whiten) == 2


def matched_covariances(whiten: Any, axes: Axes) -> Any:
    """A pair of covariances in the order of a set's labels; anything else as it is."""
    if not _is_pair(whiten) or len(axes) < 2:
        return whiten
    covariances = []
    for index, labels in enumerate(axes[-2:]):
        name = f"whiten[{index}]"
        if labels:
            labels = Labels(labels.values, None, labels.counted_from)
        matrix = with_rows_as_columns(whiten[index], name)
        covariances.append(matched(matrix, name, Expected((labels, labels), "the set")))
    return tuple(covariances)


def given_roots(
    whiten: Any, shape: tuple[int, ...], allow_complex: bool = False
) -> list[InverseRoot]:
    """The roots for a pair of covariances; none for True and False."""
    if whiten is None or isinstance(whiten, bool | np.bool_):
        return []
    if not _is_pair(whiten):
        raise InputError(
            "whiten must be True, False, or a pair (row_covariance, column_covariance)"
        )
    roots = []
    for index, side in enumerate(shape):
        name = f"whiten[{index}]"
        matrix = as_array(whiten[index], name, 2, allow_complex=allow_complex)
        if matrix.shape != (side, side):
            raise InputError(
                f"{name} has shape {matrix.shape}, "
                f"and matrices of shape {shape} need {(side, side)}"
            )
        is_single = partial(fits_single, matrix)
        root = inverse_root(double(matrix), name, matrix.dtype, is_single)
        roots.append(root)
    return roots
