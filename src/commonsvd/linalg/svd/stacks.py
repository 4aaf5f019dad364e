"""The SVD of every matrix in a stack."""

from typing import Any

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.sources.source import Chunk, Source
from commonsvd.engine.thresholds import STACK_SVD_SAVING
from commonsvd.kernels.arrays import Array, is_tensor, like, namespace, to_numpy
from commonsvd.kernels.factors import fits_jacobi
from commonsvd.kernels.products import squared_norms
from commonsvd.linalg.products.dense import (
    epsilon,
    numerical_ranks,
    safe_svd,
    with_signs,
)
from commonsvd.linalg.products.signs import NEAR_TIE
from commonsvd.linalg.svd.factors import SVD

_BATCHED_SIDE = (
    32  # CUDA's solver takes larger matrices one by one, which is slower than the host
)
_BATCH = 1 << 15  # and it fails on more than 65,535 at once
_CHUNK_BYTES = 1 << 19


def stack_svd(source: Source, full_matrices: bool) -> SVD:
    """Thin or long factors, for a source of known length."""
    count, (n, m) = source.length or 0, source.item_shape
    side, real = min(n, m), np.finfo(source.dtype).dtype
    shapes = [
        (n, n if full_matrices else side),
        (side,),
        (m if full_matrices else side, m),
    ]
    dtypes = [source.dtype, real, source.dtype]
    require_memory(
        count
        * sum(np.prod(shapes[k], dtype=float) for k in (0, 2))
        * source.dtype.itemsize,
        "The factors",
    )
    model = source.result(np.empty(0)) if source.on_device else np.empty(0)
    outputs = [
        namespace(model).empty(
            (count, *shape), dtype=like(model, model, dtype).dtype, device=model.device
        )
        for shape, dtype in zip(shapes, dtypes, strict=True)
    ]
    lanes = (n == m or not full_matrices) and _suits_rotations(source)

    def fill(chunk: Chunk) -> None:
        targets = [output[chunk.start :][: len(chunk.values)] for output in outputs]
        if is_tensor(chunk.values):
            _fill_on_device(chunk.values, targets, full_matrices)
        elif lanes:
            _fill_by_rotations(chunk.values, targets)
        else:
            _fill(chunk.values, targets, slice(None), full_matrices)

    for _ in source.stream(fill, chunk_bytes=_CHUNK_BYTES):
        pass
    return SVD(
        *(
            source.result(output, dtype)
            for output, dtype in zip(outputs, dtypes, strict=True)
        )
    )


def _fill(
    matrices: Array, targets: list[Array], which: Array, full_matrices: bool = False
) -> None:
    for target, part in zip(
        targets,
        with_signs(*safe_svd(matrices[which], full_matrices=full_matrices)),
        strict=True,
    ):
        target[which] = like(part, target)


def _fill_on_device(matrices: Array, targets: list[Array], full_matrices: bool) -> None:
    if (
        matrices.is_cuda
        and max(matrices.shape[1:]) > _BATCHED_SIDE
        and min(matrices.shape[1:]) < 256
    ):
        matrices = to_numpy(matrices)
    for start in range(0, len(matrices), _BATCH):
        _fill(matrices, targets, slice(start, start + _BATCH), full_matrices)


def _fill_by_rotations(matrices: np.ndarray, targets: list[np.ndarray]) -> None:
    from commonsvd.kernels.cpu.vector.sign_lanes import unpack_signed

    factors, targets[1][...], ordinary = _rotated(matrices, 0.0)
    unpack_signed(factors.left, factors.right, targets[0], targets[2], NEAR_TIE)
    if not ordinary.all():
        _fill(matrices, targets, ~ordinary)


def stack_ranks(source: Source, cutoff: float) -> Array:
    """The numerical rank of each matrix."""
    lanes = _suits_rotations(source)

    def ranks(chunk: Chunk) -> Array:
        if not lanes or is_tensor(chunk.values):
            return numerical_ranks(chunk.values, cutoff)
        _, values, full = _rotated(chunk.values, 2 * cutoff)
        found = np.full(len(values), values.shape[1])
        found[~full] = numerical_ranks(chunk.values[~full], cutoff)
        return found

    return source.map(ranks, (), dtype=np.intp, chunk_bytes=_CHUNK_BYTES)


def _suits_rotations(source: Source) -> bool:
    fits = source.dtype.kind == "f" and fits_jacobi(source.item_shape, source.dtype)
    return (
        fits
        and (source.length or 0) >= 8
        and worth_compiling(source.size * STACK_SVD_SAVING)
    )


def _rotated(matrices: np.ndarray, least: float) -> tuple[Any, np.ndarray, np.ndarray]:
    """Jacobi's factors, their values, and for which matrices they hold: not nearly singular, nor of extreme size."""
    from commonsvd.kernels.cpu.vector import jacobi

    squares, limits = squared_norms(matrices), np.finfo(matrices.dtype)
    least = max(least, 64 * max(matrices.shape[1:]) * epsilon(matrices.dtype), 1e-11)
    with np.errstate(all="ignore"):
        factors = jacobi.factorise(matrices, squares)
        values = np.minimum.accumulate(factors.values).T
        in_range = (squares > limits.tiny / limits.eps**2) & (squares < limits.max)
        return factors, values, in_range & (values[:, -1] > least * values[:, 0])
