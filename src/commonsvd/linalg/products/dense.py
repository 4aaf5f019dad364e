"""Dense factorisations that hold for any scale, on NumPy arrays and on tensors.

Inputs must be finite.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from commonsvd.engine.thresholds import COMPRESSED_SPARE_ROWS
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

# Between the inverse of this and itself, fourth powers are safe in single precision.
_ORDINARY_SIZE = 2.0**16

# Powers of two up to these exponents, and their inverses, fit float32 and float64.
_SINGLE_EXPONENT = 120
_DOUBLE_EXPONENT = 1000

# Rounding in LAPACK's sums grows with their length, and short panels stay in cache.
_PANEL_ROWS = 256

# Of the equilibrated Gram matrix: ten digits of every singular value survive.
_CHOLESKY_CONDITION = 1e5

# A smaller sum of squares may have lost terms to underflow.
_LEAST_SQUARE = 1e-280

# Rows converted to double precision at a time, so that they stay in the cache.
_LENGTH_ROWS = 1 << 12

# Rows whose products are summed in single precision before the sum goes on in double.
# A device sums in a tree, which loses less, and pays more for each call.
_SUMMED_ROWS = 1 << 13
_SUMMED_TENSOR_ROWS = 1 << 20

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
    step = len(block)
    if is_single(block) and not is_tensor(block):
        step = _LENGTH_ROWS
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
    step = _SUMMED_TENSOR_ROWS if is_tensor(rows) else _SUMMED_ROWS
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
