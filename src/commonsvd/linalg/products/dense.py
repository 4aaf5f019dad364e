"""Dense factorisations that hold for any scale, on NumPy arrays and on tensors.

Inputs must be finite.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from commonsvd.engine.thresholds import COMPRESSED_SPARE_ROWS
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    double,
    like,
    namespace,
    numpy_dtype,
    to_numpy,
)
from commonsvd.kernels.dense_factors import safe_svd, triangular_factor
from commonsvd.kernels.row_sums import rows_multiplied_at_once, rows_widened_at_once
from commonsvd.linalg.products.signs import stable_signs

EPSILON = float(np.finfo(np.float64).eps)

# Between the inverse of this and itself, fourth powers are safe in single precision.
_ORDINARY_SIZE = 2.0**16

# Powers of two up to these exponents, and their inverses, fit float32 and float64.
_SINGLE_EXPONENT = 120
_DOUBLE_EXPONENT = 1000


# Of the equilibrated Gram matrix: ten digits of every singular value survive.
_CHOLESKY_CONDITION = 1e5

# A smaller sum of squares may have lost terms to underflow.
_LEAST_SQUARE = 1e-280


# Values whose signs are fixed at a time, so that they stay in the cache.
_SIGN_VALUES = 1 << 16

# Even the SVD of a tiny matrix errs by some tens of roundings.
_LEAST_ROUNDINGS = 32

# Columns of the identity in one product: enough for BLAS, and little memory.
_IDENTITY_COLUMNS = 64


# ---- Precision and scale


def epsilon(dtype: Any) -> float:
    return float(np.finfo(dtype).eps)


def is_single(array: Array) -> bool:
    """Whether it is float32 or complex64."""
    return numpy_dtype(array).char in "fF"


def adjoint(matrix: Array) -> Array:
    """The conjugate transpose; a view for real matrices."""
    return matrix.mT.conj()


def largest(array: Array) -> float:
    """The largest magnitude, or NaN if there is one."""
    if numpy_dtype(array).kind == "c":
        return float(abs(array).max())
    return max(float(array.max()), -float(array.min()))


def unit_scale(size: float) -> float:
    """The power of two that brings `size` near one, or 1 for an ordinary size."""
    if size == 0 or 1 / _ORDINARY_SIZE < size < _ORDINARY_SIZE:
        return 1.0
    _, exponent = math.frexp(size)
    exponent = min(max(exponent, -_DOUBLE_EXPONENT), _DOUBLE_EXPONENT)
    return 2.0**-exponent


def scaled(array: Array, scale: float) -> Array:
    """`array * scale`, for a power of two that float32 may be unable to hold."""
    if scale == 1:
        return array
    if 2.0**-_SINGLE_EXPONENT < scale < 2.0**_SINGLE_EXPONENT:
        return array * scale
    return like(double(array) * scale, array)


def unscaled(values: np.ndarray, scale: float, model: Array) -> Array:
    """Singular values with the `scale` taken out, in the real dtype of `model`."""
    with np.errstate(over="ignore"):
        return like(values / scale, model, np.finfo(numpy_dtype(model)).dtype)


# ---- Sums that keep their digits


def column_lengths(block: Array) -> np.ndarray:
    """The norms, on the host, of columns whose squares are in range.

    They are summed in double precision. In single, equal terms would lose digits.
    """
    step = rows_widened_at_once(block)
    squares = np.zeros(block.shape[1])
    for start in range(0, len(block), step):
        run = double(block[start : start + step])
        squares += to_numpy(namespace(run).linalg.vecdot(run, run, axis=0)).real
    return np.sqrt(squares)


def length(array: Array) -> float:
    """The Euclidean norm of all entries, free of overflow and underflow."""
    scale = unit_scale(largest(array))
    entries = double(scaled(array, scale)).reshape(-1)
    return float(namespace(array).linalg.norm(entries)) / scale


def column_products(rows: Array) -> Array:
    """rowsᴴ·rows in double precision.

    In single precision, BLAS's own sums lose digits over many rows.
    """
    if not is_single(rows):
        return double(adjoint(rows) @ rows)
    step = rows_multiplied_at_once(rows)
    total = double(adjoint(rows[:step]) @ rows[:step])
    for start in range(step, len(rows), step):
        run = rows[start : start + step]
        total += adjoint(run) @ run
    return total


# ---- Rank


def rank_cutoff(shape: tuple[int, ...], dtype: Any) -> float:
    """The share of σ₁ below which a singular value is rounding."""
    side = min(shape[-2:])
    of_entries = epsilon(dtype) * (1 + math.sqrt(side))
    of_factorising = EPSILON * max(side, _LEAST_ROUNDINGS)
    return max(of_entries, of_factorising)


def beyond(values: Array, cutoff: float) -> Array:
    """Which of these descending singular values exceed `cutoff` times the first."""
    if (values[..., :1] == math.inf).any():
        raise InputError(
            "the largest singular value is too large for this dtype: "
            "scale the matrix down"
        )
    return values > cutoff * values[..., :1]


def numerical_ranks(matrices: Array, cutoff: float) -> Array:
    return beyond(safe_svd(matrices, compute_uv=False), cutoff).sum(-1)


# ---- Factorisations


def descending_eigh(matrix: Array) -> tuple[np.ndarray, Array]:
    """A Hermitian matrix's eigenvalues, largest first and on the host, and vectors."""
    xp = namespace(matrix)
    values, vectors = xp.linalg.eigh(double(matrix))
    values = to_numpy(values)[::-1].copy()
    vectors = xp.asarray(xp.flip(vectors, axis=-1), copy=True)
    return values, vectors


def equilibrated_cholesky(
    gram: np.ndarray, condition: float = _CHOLESKY_CONDITION
) -> np.ndarray | None:
    """R with RᴴR = gram, if the columns, scaled to one length, are far from dependent.

    None if their Gram matrix may then have a condition number above `condition`.
    """
    squares = gram.diagonal().real
    if not (np.isfinite(gram).all() and squares.min() > _LEAST_SQUARE):
        return None
    lengths = np.sqrt(squares)
    cosines = gram / lengths / lengths[:, None]

    # The 1-norm bounds the largest eigenvalue. The smallest exceeds a shift exactly if
    # the shifted matrix has a Cholesky factor.
    shift = np.abs(cosines).sum(axis=0).max() / condition
    try:
        np.linalg.cholesky(cosines - np.eye(len(gram)) * shift)
    except np.linalg.LinAlgError:
        return None
    return np.linalg.cholesky(cosines, upper=True) * lengths


def compressed(rows: Array) -> Array:
    """No more rows than columns, with the same singular values and right vectors."""
    if rows.shape[0] <= rows.shape[1]:
        return rows
    rows = double(rows)
    with np.errstate(all="ignore"):
        factor = equilibrated_cholesky(to_numpy(adjoint(rows) @ rows))
    if factor is None:
        return triangular_factor(rows)
    return like(factor, rows)


def compressed_if_tall(rows: Array) -> Array:
    """`compressed`, where that is faster than handing all the rows to an SVD."""
    if len(rows) > 2 * rows.shape[1] + COMPRESSED_SPARE_ROWS:
        return compressed(rows)
    return rows


# ---- Vectors


def row_signs(rows: Array) -> Array:
    """The column of factors that gives each row the standard sign."""
    host = to_numpy(rows)
    step = max(1, _SIGN_VALUES // host.shape[-1])
    if step >= host.shape[-2]:
        return like(stable_signs(host.mT).mT, rows)
    signs = []
    for start in range(0, host.shape[-2], step):
        run = host[..., start : start + step, :]
        signs.append(stable_signs(run.mT).mT)
    return like(np.concatenate(signs, axis=-2), rows)


def with_signs(left: Array, values: Array, right: Array) -> tuple[Array, Array, Array]:
    """Singular triplets with the standard signs, which are set in place."""
    signs = row_signs(right)
    count = values.shape[-1]
    right *= signs
    left[..., :count] *= adjoint(signs[..., :count, :])
    return left, values, right


def extend_orthonormal(rows: Array, known: int) -> Array:
    """Overwrite the rows after the first `known` orthonormal ones, so that all are."""
    if known >= len(rows):
        return rows
    count, width = rows.shape
    generator = np.random.default_rng(rows.shape)
    extra = like(generator.standard_normal((count - known, width)), rows)
    # In a far larger space, random rows are nearly orthogonal to begin with.
    passes = 1 if 4 * count < width else 2
    for _ in range(passes):
        extra = extra - (extra @ adjoint(rows[:known])) @ rows[:known]
        columns, _ = namespace(rows).linalg.qr(adjoint(extra))
        extra = adjoint(columns)
    rows[known:] = extra
    return rows


def padded(rows: Array, count: int) -> Array:
    """With rows of zeros added, up to `count`."""
    if len(rows) >= count:
        return rows
    zeros = like(np.zeros((count - len(rows), rows.shape[1])), rows)
    return namespace(rows).concat([rows, zeros])


def identity_blocks(side: int, model: Array) -> Iterator[Array]:
    """The identity matrix, a few columns at a time, in the kind of `model`."""
    for start in range(0, side, _IDENTITY_COLUMNS):
        width = min(_IDENTITY_COLUMNS, side - start)
        yield like(np.eye(side, width, -start), model)
