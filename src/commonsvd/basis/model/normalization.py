"""Normalisations of each matrix, which change only how a basis is learned."""

from collections.abc import Callable
from typing import Any

import numpy as np

from commonsvd.engine.checks import require_finite, working_dtype
from commonsvd.engine.sources.source import Chunk
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import (
    Array,
    is_complex,
    like,
    namespace,
    numpy_dtype,
    to_numpy,
)
from commonsvd.kernels.products import squared_norms
from commonsvd.kernels.scaling import balance, in_range

# Multiples of eps times Σ|a|: the rounding of a matrix's sum, and twice that for what
# is left once the product of two such sums is subtracted.
_SUM_ROUNDING = 4
_REMAINDER_ROUNDING = 8


def _refuse(wrong: Array, chunk: Chunk, fault: str) -> None:
    """Raise for the first matrix of the chunk that is flagged in `wrong`."""
    if bool(wrong.any()):
        index = chunk.start + int(np.argmax(to_numpy(wrong)))
        raise InputError(f"{chunk.name}[{index}] {fault}")


def _margins(A: Array) -> tuple[Array, Array]:
    """Row sums (K, n, 1) and column sums (K, 1, m)."""
    count, n, m = A.shape
    # Products are much quicker than sums along short axes.
    rows = A.reshape(-1, m) @ like(np.ones(m), A)
    columns = like(np.ones((1, n)), A) @ A
    return rows.reshape(count, n, 1), columns


def _absolute_sums(A: Array) -> Array:
    return abs(A).reshape(len(A), -1).sum(1)


def _rc(A: Array, chunk: Chunk) -> Array:
    """A − r cᵀ, for the row sums r and the column sums c."""
    rows, columns = _margins(A)
    with np.errstate(over="ignore", invalid="ignore"):
        result = A - rows * columns
    finite = namespace(A).isfinite(result).reshape(len(A), -1).all(1)
    fault = (
        "overflows in normalize='rc', which depends on the units: "
        "rescale the set or use 'margins'"
    )
    _refuse(~finite, chunk, fault)
    return result


def _without_margins(A: Array, chunk: Chunk) -> Array:
    """A − r cᵀ / total, whose rows and columns all sum to zero."""
    eps = float(np.finfo(numpy_dtype(chunk.values)).eps)
    rows, columns = _margins(A)
    total = rows.sum(1)[:, 0]
    size = _absolute_sums(A)
    fault = (
        "sums to zero, so its margins cannot be removed: use normalize='unit' or none"
    )
    _refuse((size > 0) & (abs(total) <= _SUM_ROUNDING * eps * size), chunk, fault)
    divisor = namespace(A).where(size > 0, total, 1.0)
    result = A - rows * (columns / divisor[:, None, None])
    # A matrix that was only its margins leaves rounding, which a small p would magnify.
    above_rounding = _absolute_sums(result) > _REMAINDER_ROUNDING * eps * size
    return result * above_rounding[:, None, None]


def _correspondence(A: Array, chunk: Chunk) -> Array:
    """The standardised residuals of correspondence analysis."""
    if is_complex(A):
        raise InputError(
            f"normalize='correspondence' is for counts, and {chunk.name} is complex: "
            "use 'margins' or 'unit'"
        )
    xp = namespace(A)
    empty = ~A.reshape(len(A), -1).any(1)[:, None, None]
    rows, columns = (xp.where(empty, 1.0, margin) for margin in _margins(A))
    fault = (
        "has a row or column whose sum is not positive, "
        "as normalize='correspondence' needs: use 'margins' or 'unit'"
    )
    _refuse((rows <= 0).any(1)[:, 0] | (columns <= 0).any(2)[:, 0], chunk, fault)
    return _without_margins(A, chunk) / xp.sqrt(rows) / xp.sqrt(columns)


def unit(A: Array, chunk: Chunk | None = None) -> Array:
    """Each matrix over its Frobenius norm. A zero matrix stays zero."""
    xp = namespace(A)
    norms = squared_norms(A)
    if not in_range(A, norms):
        A, _ = balance(A)
        norms = squared_norms(A)
    return A / xp.sqrt(xp.where(norms > 0, norms, 1.0))[:, None, None]


NORMALIZATIONS: dict[str, Callable[[Array, Chunk], Array]] = {
    "rc": _rc,
    "margins": _without_margins,
    "correspondence": _correspondence,
    "unit": unit,
}


def normalized(A: Array, chunk: Chunk, normalize: str | Callable[[Any], Any]) -> Array:
    """`A`, which stands for the chunk's values, normalised.

    A matrix of weight zero is left out as a zero matrix.
    """
    if chunk.weights is not None and not chunk.weights.all():
        A = A * like(chunk.weights > 0, A)[:, None, None]
    if isinstance(normalize, str):
        return NORMALIZATIONS[normalize](A, chunk)
    # In the data's dtype, and a copy in case the function works in place.
    result = like(A, chunk.values) * 1
    expected = tuple(A.shape[1:])
    nonzero = to_numpy(A.reshape(len(A), -1).any(1))
    for k in np.flatnonzero(nonzero):
        matrix = normalize(result[k])
        shape = tuple(getattr(matrix, "shape", ()))
        if shape != expected:
            raise InputError(
                "normalize must return an array of the matrix's shape "
                f"{expected}, not {shape}"
            )
        working_dtype(
            numpy_dtype(matrix), "what normalize returns", allow_complex=is_complex(A)
        )
        result[k] = like(matrix, result)
    require_finite(result, f"the normalised {chunk.name}", chunk.start)
    return like(result, A)
