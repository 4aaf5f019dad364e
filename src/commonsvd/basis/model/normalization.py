"""Normalisations of each matrix. They change how a basis is learned, not what it transforms."""

from collections.abc import Callable
from typing import Any

import numpy as np

from commonsvd.engine.checks import require_finite, working_dtype
from commonsvd.engine.sources.source import Chunk
from commonsvd.errors import InputError
from commonsvd.kernels.arrays import Array, like, namespace, numpy_dtype, to_numpy
from commonsvd.kernels.products import squared_norms
from commonsvd.kernels.scaling import balance, in_range


def _refuse(wrong: Array, chunk: Chunk, fault: str) -> None:
    if bool(wrong.any()):
        raise InputError(
            f"{chunk.name}[{chunk.start + int(np.argmax(to_numpy(wrong)))}] {fault}"
        )


def _margins(A: Array) -> tuple[Array, Array]:
    """Row sums (K, n, 1) and column sums (K, 1, m). Products are much quicker than sums along short axes."""
    count, n, m = A.shape
    return (A.reshape(-1, m) @ like(np.ones(m), A)).reshape(count, n, 1), like(
        np.ones((1, n)), A
    ) @ A


def _rc(A: Array, chunk: Chunk) -> Array:
    rows, columns = _margins(A)
    with np.errstate(over="ignore", invalid="ignore"):
        result = A - rows * columns
    fault = "overflows in normalize='rc', which depends on the units: rescale the set or use 'margins'"
    _refuse(~namespace(A).isfinite(result).reshape(len(A), -1).all(1), chunk, fault)
    return result


def _without_margins(A: Array, chunk: Chunk) -> Array:
    xp, eps = namespace(A), float(np.finfo(numpy_dtype(chunk.values)).eps)
    rows, columns = _margins(A)
    total, size = rows.sum(1)[:, 0], xp.abs(A).reshape(len(A), -1).sum(1)
    fault = (
        "sums to zero, so its margins cannot be removed: use normalize='unit' or none"
    )
    _refuse((size > 0) & (xp.abs(total) <= 4 * eps * size), chunk, fault)
    result = A - rows * (columns / xp.where(size > 0, total, 1.0)[:, None, None])
    # What is left of a matrix that was only its margins is rounding, which a small p would magnify.
    return (
        result
        * (xp.abs(result).reshape(len(A), -1).sum(1) > 8 * eps * size)[:, None, None]
    )


def _correspondence(A: Array, chunk: Chunk) -> Array:
    xp = namespace(A)
    empty = ~A.reshape(len(A), -1).any(1)[:, None, None]
    rows, columns = (xp.where(empty, 1.0, margin) for margin in _margins(A))
    fault = "has a row or column whose sum is not positive, as normalize='correspondence' needs: use 'margins' or 'unit'"
    _refuse((rows <= 0).any(1)[:, 0] | (columns <= 0).any(2)[:, 0], chunk, fault)
    return _without_margins(A, chunk) / xp.sqrt(rows) / xp.sqrt(columns)


def unit(A: Array, chunk: Chunk | None = None) -> Array:
    xp, norms = namespace(A), squared_norms(A)
    if not in_range(A, norms):
        A = balance(A)[0]
        norms = squared_norms(A)
    return A / xp.sqrt(xp.where(norms > 0, norms, 1.0))[:, None, None]


NORMALIZATIONS: dict[str, Callable[[Array, Chunk], Array]] = {
    "rc": _rc,
    "margins": _without_margins,
    "correspondence": _correspondence,
    "unit": unit,
}


def normalized(A: Array, chunk: Chunk, normalize: str | Callable[[Any], Any]) -> Array:
    """`A`, which stands for the chunk's values, normalised. A matrix of weight zero is left out as a zero matrix."""
    if chunk.weights is not None and not chunk.weights.all():
        A = A * like(chunk.weights > 0, A)[:, None, None]
    if isinstance(normalize, str):
        return NORMALIZATIONS[normalize](A, chunk)
    result = (
        like(A, chunk.values) * 1
    )  # in the data's dtype, and a copy in case the function works in place
    for k in np.flatnonzero(to_numpy(A.reshape(len(A), -1).any(1))):
        matrix = normalize(result[k])
        if (shape := tuple(getattr(matrix, "shape", ()))) != tuple(A.shape[1:]):
            raise InputError(
                f"normalize must return an array of the matrix's shape {tuple(A.shape[1:])}, not {shape}"
            )
        working_dtype(numpy_dtype(matrix), "what normalize returns")
        result[k] = like(matrix, result)
    require_finite(result, f"the normalised {chunk.name}", chunk.start)
    return like(result, A)
