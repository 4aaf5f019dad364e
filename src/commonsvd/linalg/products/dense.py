"""Dense factorisations that hold for any scale, on NumPy arrays and on tensors. Inputs must be finite."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    is_tensor,
    like,
    namespace,
    numpy_dtype,
    to_numpy,
)
from commonsvd.kernels.factors import lapack_svd
from commonsvd.linalg.products.signs import stable_signs

EPSILON = float(np.finfo(np.float64).eps)
_PANEL_ROWS = 256  # rounding in LAPACK's sums grows with their length, and short panels stay in cache
_CHOLESKY_CONDITION = (
    1e5  # of the equilibrated Gram matrix: ten digits of every singular value survive
)
_LENGTH_ROWS = (
    1 << 12
)  # converted to double precision at a time, so that they stay in the cache


def epsilon(dtype: Any) -> float:
    return float(np.finfo(dtype).eps)


def double(array: Array) -> Array:
    """The array in double precision, where it is."""
    return like(array, array, np.result_type(numpy_dtype(array), np.float64))


def adjoint(matrix: Array) -> Array:
    """The conjugate transpose; a view for real matrices."""
    return matrix.mT.conj()


def largest(array: Array) -> float:
    """The largest magnitude, or NaN if there is one."""
    if numpy_dtype(array).kind == "c":
        return float(abs(array).max())
    return max(float(array.max()), -float(array.min()))


def unit_scale(size: float) -> float:
    """The power of two that brings `size` near one. It is 1 where fourth powers are safe in single precision."""
    if size == 0 or 2.0**-16 < size < 2.0**16:
        return 1.0
    return 2.0 ** min(max(-math.frexp(size)[1], -1000), 1000)


def scaled(array: Array, scale: float) -> Array:
    """`array * scale` for a power of two that single precision may be unable to hold."""
    if scale == 1:
        return array
    if 2.0**-120 < scale < 2.0**120:
        return array * scale
    return like(double(array) * scale, array)


def unscaled(values: np.ndarray, scale: float, model: Array) -> Array:
    """Singular values of a scaled matrix, as the user's matrix has them and in the real dtype of `model`."""
    with np.errstate(over="ignore"):
        return like(values / scale, model, np.finfo(numpy_dtype(model)).dtype)


def column_lengths(block: Array) -> np.ndarray:
    """On the host, for columns whose squares are in range. In single precision, equal terms would lose digits."""
    step = (
        len(block)
        if is_tensor(block) or numpy_dtype(block).char in "dD"
        else _LENGTH_ROWS
    )
    runs = (double(block[at : at + step]) for at in range(0, len(block), step))
    return np.sqrt(
        sum(
            to_numpy(namespace(run).linalg.vecdot(run, run, axis=0)).real
            for run in runs
        )
    )


def length(array: Array) -> float:
    """The Euclidean norm of all entries, free of overflow and underflow."""
    scale = unit_scale(largest(array))
    return (
        float(namespace(array).linalg.norm(double(scaled(array, scale)).reshape(-1)))
        / scale
    )


def column_products(rows: Array) -> Array:
    """rowsᴴ·rows in double precision. BLAS's own sums lose digits over many rows in single precision."""
    step = 1 << (
        40 if numpy_dtype(rows).char in "dD" else 20 if is_tensor(rows) else 13
    )
    total = double(adjoint(rows[:step]) @ rows[:step])
    for at in range(step, len(rows), step):
        total += adjoint(run := rows[at : at + step]) @ run
    return total


def rank_cutoff(shape: tuple[int, ...], dtype: Any) -> float:
    """The share of σ₁ below which a singular value is rounding: that of the entries, or of the factorisation."""
    side = min(shape[-2:])
    return max(epsilon(dtype) * (1 + math.sqrt(side)), EPSILON * max(side, 32))


def beyond(values: Array, cutoff: float) -> Array:
    """Which of these descending singular values exceed `cutoff` times the first."""
    if (values[..., :1] == math.inf).any():
        raise InputError(
            "the largest singular value is too large for this dtype: scale the matrix down"
        )
    return values > cutoff * values[..., :1]


def numerical_ranks(matrices: Array, cutoff: float) -> Array:
    return beyond(safe_svd(matrices, compute_uv=False), cutoff).sum(-1)


def safe_svd(
    matrix: Array, *, full_matrices: bool = False, compute_uv: bool = True
) -> Any:
    """As `numpy.linalg.svd` for a matrix or a stack (K, n, m), but thin, and with the slower driver to fall back on."""
    if is_tensor(matrix):
        return _tensor_svd(matrix, full_matrices, compute_uv)
    if (
        matrix.shape[-1] > 2 * matrix.shape[-2]
    ):  # LAPACK reduces tall matrices faster than wide ones
        result = safe_svd(matrix.mT, full_matrices=full_matrices, compute_uv=compute_uv)
        return (result[2].mT, result[1], result[0].mT) if compute_uv else result
    if not compute_uv:
        with suppress(np.linalg.LinAlgError):
            return np.linalg.svd(matrix, compute_uv=False)
    if matrix.ndim == 2:
        left, values, right = lapack_svd(matrix[None], full_matrices)
        return (left[0], values[0], right[0]) if compute_uv else values[0]
    parts = lapack_svd(matrix, full_matrices)
    return parts if compute_uv else parts[1]


def _tensor_svd(matrix: Array, full_matrices: bool, compute_uv: bool) -> Any:
    linalg = namespace(matrix).linalg
    real = np.finfo(numpy_dtype(matrix)).dtype
    try:  # in double precision, as NumPy does, so that both give the same ranks
        result = (
            linalg.svd(double(matrix), full_matrices=full_matrices)
            if compute_uv
            else linalg.svdvals(double(matrix))
        )
    except linalg.LinAlgError:
        result = safe_svd(
            to_numpy(matrix), full_matrices=full_matrices, compute_uv=compute_uv
        )
    if not compute_uv:
        return like(result, matrix, real)
    return (
        like(result[0], matrix),
        like(result[1], matrix, real),
        like(result[2], matrix),
    )


def descending_eigh(matrix: Array) -> tuple[np.ndarray, Array]:
    """All eigenvalues of a Hermitian matrix, largest first and on the host, and its eigenvectors as columns."""
    xp = namespace(matrix)
    values, vectors = xp.linalg.eigh(double(matrix))
    return to_numpy(values)[::-1].copy(), xp.asarray(
        xp.flip(vectors, axis=-1), copy=True
    )


def row_signs(rows: Array) -> Array:
    """The column of factors that gives each row the standard sign."""
    host = to_numpy(rows)
    step = max(1, (1 << 16) // host.shape[-1])  # a few rows at a time stay in cache
    if step >= host.shape[-2]:
        return like(stable_signs(host.mT).mT, rows)
    starts = range(0, host.shape[-2], step)
    return like(
        np.concatenate(
            [stable_signs(host[..., at : at + step, :].mT).mT for at in starts], axis=-2
        ),
        rows,
    )


def with_signs(left: Array, values: Array, right: Array) -> tuple[Array, Array, Array]:
    """Singular triplets with the standard signs, which are set in place."""
    signs, count = row_signs(right), values.shape[-1]
    right *= signs
    left[..., :count] *= adjoint(signs[..., :count, :])
    return left, values, right


def equilibrated_cholesky(
    gram: np.ndarray, condition: float = _CHOLESKY_CONDITION
) -> np.ndarray | None:
    """R with RᴴR = gram, or None unless the columns, scaled to one length, are far from dependent."""
    squares = gram.diagonal().real
    if not (np.isfinite(gram).all() and squares.min() > 1e-280):
        return None
    lengths = np.sqrt(squares)
    cosines = gram / lengths / lengths[:, None]
    try:
        np.linalg.cholesky(
            cosines
            - np.eye(len(gram)) * (np.abs(cosines).sum(axis=0).max() / condition)
        )
    except np.linalg.LinAlgError:
        return None
    return np.linalg.cholesky(cosines, upper=True) * lengths


def _panels(rows: Array) -> tuple[np.ndarray, np.ndarray] | None:
    """A stack of short panels and the rows left over, for a NumPy matrix that is tall enough."""
    width = rows.shape[1]
    height = max(_PANEL_ROWS, 16 * width)
    if is_tensor(rows) or len(rows) < 2 * height:
        return None
    whole = len(rows) - len(rows) % height
    return rows[:whole].reshape(-1, height, width), rows[whole:]


def triangular_factor(rows: Array) -> Array:
    """The R of a QR factorisation, in double precision. Its error does not grow with the number of rows."""
    rows = double(rows)
    if is_tensor(rows):
        return namespace(rows).linalg.qr(rows, mode="r")[1]
    while split := _panels(rows):
        rows = np.concatenate(
            [
                np.reshape(np.linalg.qr(split[0], mode="r"), (-1, rows.shape[1])),
                split[1],
            ]
        )
    return np.linalg.qr(rows, mode="r")


def panel_svd(
    rows: Array, short_svd: Callable[[Array], Any] = safe_svd
) -> tuple[Array, Array, Array]:
    """The thin SVD of a tall matrix in double precision. Its error does not grow with the number of rows."""
    if not (split := _panels(rows)):
        return short_svd(rows)
    bases, factors = np.linalg.qr(split[0])
    count, width = len(factors) * rows.shape[1], rows.shape[1]
    left, values, right = panel_svd(
        np.concatenate([factors.reshape(count, width), split[1]]), short_svd
    )
    return (
        np.concatenate(
            [
                (bases @ left[:count].reshape(factors.shape)).reshape(-1, width),
                left[count:],
            ]
        ),
        values,
        right,
    )


def compressed(rows: Array) -> Array:
    """No more rows than columns, with the same singular values and right singular vectors."""
    if rows.shape[0] <= rows.shape[1]:
        return rows
    rows = double(rows)
    with np.errstate(all="ignore"):
        factor = equilibrated_cholesky(to_numpy(adjoint(rows) @ rows))
    return triangular_factor(rows) if factor is None else like(factor, rows)


def extend_orthonormal(rows: Array, known: int) -> Array:
    """Overwrite the rows after the first `known`, which are orthonormal, so that all are."""
    if known < len(rows):
        extra = like(
            np.random.default_rng(rows.shape).standard_normal(
                (len(rows) - known, rows.shape[1])
            ),
            rows,
        )
        for _ in range(1 if 4 * len(rows) < rows.shape[1] else 2):
            extra = extra - (extra @ adjoint(rows[:known])) @ rows[:known]
            extra = adjoint(namespace(rows).linalg.qr(adjoint(extra))[0])
        rows[known:] = extra
    return rows


def padded(rows: Array, count: int) -> Array:
    """With rows of zeros added, up to `count`."""
    if len(rows) >= count:
        return rows
    return namespace(rows).concat(
        [rows, like(np.zeros((count - len(rows), rows.shape[1])), rows)]
    )


def identity_blocks(side: int, model: Array) -> Iterator[Array]:
    """The identity matrix, a few columns at a time, in the kind of `model`."""
    for start in range(0, side, 64):
        yield like(np.eye(side, min(64, side - start), -start), model)
