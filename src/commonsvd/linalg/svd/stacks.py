"""The SVD of every matrix in a stack.

Small real matrices are rotated side by side in vector lanes (Jacobi). Those for which
that does not hold, and all others, go to LAPACK or to the device's solver.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from commonsvd.engine.compiling import worth_compiling
from commonsvd.engine.device import placed_for_svd
from commonsvd.engine.memory import require_memory
from commonsvd.engine.sources.resident import chunk_model
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import (
    JACOBI_STACK_LENGTH,
    STACK_SVD_SAVING,
)
from commonsvd.kernels.arrays import Array, is_tensor, like, namespace
from commonsvd.kernels.dense_factors import safe_svd
from commonsvd.kernels.factors import fits_jacobi
from commonsvd.kernels.products import squared_norms
from commonsvd.linalg.products.dense import epsilon, numerical_ranks, with_signs
from commonsvd.linalg.products.signs import NEAR_TIE
from commonsvd.linalg.svd.factors import SVD

# CUDA's solver fails on more than 65,535 matrices at once.
_DEVICE_BATCH = 1 << 15

# A chunk and its factors stay in the cache.
_CHUNK_BYTES = 1 << 20

# Jacobi gets one side's vectors by dividing by the values, so it is trusted only while
# the smallest is this many roundings (for each row) and this share of the largest.
_JACOBI_ROUNDINGS = 64
_JACOBI_LEAST_SHARE = 1e-11


def stack_svd(source: Source, full_matrices: bool) -> SVD:
    """Thin or long factors, for a source of known length."""
    n, m = source.item_shape
    U, S, Vh = _empty_factors(source, full_matrices)
    is_thin = n == m or not full_matrices
    by_rotations = is_thin and _suits_rotations(source)

    def fill(chunk: Chunk) -> None:
        run = slice(chunk.start, chunk.start + len(chunk.values))
        targets = [U[run], S[run], Vh[run]]
        if is_tensor(chunk.values):
            _fill_on_device(chunk.values, targets, full_matrices)
        elif by_rotations:
            _fill_by_rotations(chunk.values, targets)
        else:
            _fill(chunk.values, targets, slice(None), full_matrices)

    for _ in source.stream(fill, chunk_bytes=_CHUNK_BYTES):
        pass
    return SVD(
        U=source.result(U, source.dtype),
        S=source.result(S, np.finfo(source.dtype).dtype),
        Vh=source.result(Vh, source.dtype),
        route="jacobi" if by_rotations and not source.on_device else "lapack",
    )


def stack_ranks(source: Source, cutoff: float) -> Array:
    """The numerical rank of each matrix."""
    by_rotations = _suits_rotations(source)

    def ranks(chunk: Chunk) -> Array:
        if not by_rotations or is_tensor(chunk.values):
            return numerical_ranks(chunk.values, cutoff)
        # Rotations settle the matrices that clearly have full rank; LAPACK, the rest.
        _, values, full = _rotated(chunk.values, 2 * cutoff)
        found = np.full(len(values), values.shape[1])
        found[~full] = numerical_ranks(chunk.values[~full], cutoff)
        return found

    return source.map(ranks, (), dtype=np.intp, chunk_bytes=_CHUNK_BYTES)


def _empty_factors(source: Source, full_matrices: bool) -> tuple[Array, Array, Array]:
    """Room for U, S and Vh, where the work is done."""
    count = source.length or 0
    n, m = source.item_shape
    side = min(n, m)
    left_shape = (n, n) if full_matrices else (n, side)
    right_shape = (m, m) if full_matrices else (side, m)
    values = count * (math.prod(left_shape) + math.prod(right_shape))
    require_memory(values * source.dtype.itemsize, "The factors")

    model = chunk_model(source).real  # converts to any dtype without a warning

    def empty(shape: tuple[int, ...], dtype: np.dtype) -> Array:
        native = like(model, model, dtype).dtype
        xp = namespace(model)
        return xp.empty((count, *shape), dtype=native, device=model.device)

    return (
        empty(left_shape, source.dtype),
        empty((side,), np.finfo(source.dtype).dtype),
        empty(right_shape, source.dtype),
    )


def _fill(
    matrices: Array, targets: list[Array], which: Array, full_matrices: bool = False
) -> None:
    """Write LAPACK's factors of `matrices[which]` into the same places of `targets`."""
    factors = with_signs(*safe_svd(matrices[which], full_matrices=full_matrices))
    for target, factor in zip(targets, factors, strict=True):
        target[which] = like(factor, target)


def _fill_on_device(matrices: Array, targets: list[Array], full_matrices: bool) -> None:
    matrices = placed_for_svd(matrices)
    for start in range(0, len(matrices), _DEVICE_BATCH):
        _fill(matrices, targets, slice(start, start + _DEVICE_BATCH), full_matrices)


def _fill_by_rotations(matrices: np.ndarray, targets: list[np.ndarray]) -> None:
    from commonsvd.kernels.cpu.vector.sign_lanes import unpack_signed

    U, S, Vh = targets
    factors, values, trusted = _rotated(matrices, 0.0)
    S[...] = values
    unpack_signed(factors.left, factors.right, U, Vh, NEAR_TIE)
    if not trusted.all():
        _fill(matrices, targets, ~trusted)


def _suits_rotations(source: Source) -> bool:
    if source.dtype.kind != "f" or not fits_jacobi(source.item_shape, source.dtype):
        return False
    if (source.length or 0) < JACOBI_STACK_LENGTH:
        return False
    trial = (_trial_rotations, source.dtype)
    return worth_compiling(source.size * STACK_SVD_SAVING, trial, source.choices)


def _trial_rotations(dtype: np.dtype) -> None:
    """The smallest call that needs the kernels."""
    U, Vh = np.empty((2, 1, 2, 2), dtype)
    _fill_by_rotations(np.eye(2, dtype=dtype)[None], [U, np.empty((1, 2), dtype), Vh])


def _rotated(matrices: np.ndarray, least: float) -> tuple[Any, np.ndarray, np.ndarray]:
    """Jacobi's factors, their values, and for which matrices they can be trusted.

    Those are not of extreme size, and have no value below `least` times the largest.
    """
    from commonsvd.kernels.cpu.vector import jacobi

    squares = squared_norms(matrices)
    limits = np.finfo(matrices.dtype)
    rounding = _JACOBI_ROUNDINGS * max(matrices.shape[1:]) * epsilon(matrices.dtype)
    least = max(least, rounding, _JACOBI_LEAST_SHARE)
    with np.errstate(all="ignore"):
        factors = jacobi.factorise(matrices, squares)
        # Rounding may have put equal values out of order. `accumulate` is far slower.
        for larger, smaller in pairwise(factors.values):
            np.minimum(larger, smaller, out=smaller)
        values = factors.values.T
        in_range = (squares > limits.tiny / limits.eps**2) & (squares < limits.max)
        regular = values[:, -1] > least * values[:, 0]
    return factors, values, in_range & regular
