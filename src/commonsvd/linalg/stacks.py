"""The SVD of every matrix in a stack."""

import numpy as np

from commonsvd.engine.memory import require_memory
from commonsvd.engine.settings import worth_compiling
from commonsvd.engine.source import Chunk, Source
from commonsvd.kernels.arrays import Array, is_tensor, like, namespace, to_numpy
from commonsvd.kernels.factors import fits_jacobi
from commonsvd.linalg.dense import epsilon, safe_svd, with_signs
from commonsvd.linalg.result import SVD
from commonsvd.linalg.signs import NEAR_TIE as NEAR_TIE

_BATCHED_SIDE = 32  # CUDA's solver takes larger matrices one by one, which is slower than the host
_BATCH = 1 << 15  # and it fails on more than 65,535 at once


def stack_svd(source: Source, full_matrices: bool) -> SVD:
    """Thin or long factors, for a source of known length."""
    count, (n, m) = source.length or 0, source.item_shape
    side, real = min(n, m), np.finfo(source.dtype).dtype
    shapes = [(n, n if full_matrices else side), (side,), (m if full_matrices else side, m)]
    dtypes = [source.dtype, real, source.dtype]
    require_memory(count * sum(np.prod(shapes[k], dtype=float) for k in (0, 2)) * source.dtype.itemsize, "The factors")
    model = source.result(np.empty(0)) if source.on_device else np.empty(0)
    outputs = [
        namespace(model).empty((count, *shape), dtype=like(model, model, dtype).dtype, device=model.device)
        for shape, dtype in zip(shapes, dtypes, strict=True)
    ]
    thin = n == m or not full_matrices
    lanes = thin and source.dtype.kind == "f" and fits_jacobi((n, m), source.dtype)
    lanes = lanes and count >= 8 and worth_compiling(source.size * 1e-7)

    def fill(chunk: Chunk) -> None:
        targets = [output[chunk.start :][: len(chunk.values)] for output in outputs]
        if is_tensor(chunk.values):
            _fill_on_device(chunk.values, targets, full_matrices)
        elif lanes:
            _fill_by_rotations(chunk.values, targets)
        else:
            _fill(chunk.values, targets, slice(None), full_matrices)

    for _ in source.stream(fill, chunk_bytes=1 << 19):
        pass
    return SVD(*(source.result(output, dtype) for output, dtype in zip(outputs, dtypes, strict=True)))


def _fill(matrices: Array, targets: list[Array], which: Array, full_matrices: bool = False) -> None:
    for target, part in zip(targets, with_signs(*safe_svd(matrices[which], full_matrices=full_matrices)), strict=True):
        target[which] = like(part, target)


def _fill_on_device(matrices: Array, targets: list[Array], full_matrices: bool) -> None:
    if matrices.is_cuda and max(matrices.shape[1:]) > _BATCHED_SIDE and min(matrices.shape[1:]) < 256:
        matrices = to_numpy(matrices)
    for start in range(0, len(matrices), _BATCH):
        _fill(matrices, targets, slice(start, start + _BATCH), full_matrices)


def _fill_by_rotations(matrices: np.ndarray, targets: list[np.ndarray]) -> None:
    """Jacobi rotations for all, and LAPACK for the few that are singular or of extreme size."""
    from commonsvd.kernels import jacobi
    from commonsvd.kernels.sign_lanes import unpack_signed

    flat, limits = matrices.reshape(len(matrices), -1), np.finfo(matrices.dtype)
    with np.errstate(all="ignore"):
        squares = np.vecdot(flat, flat)
        ordinary = (squares > limits.tiny / limits.eps**2) & (squares < limits.max)
        factors, (left, values, right) = jacobi.factorise(matrices, squares), targets
        unpack_signed(factors.left, factors.right, left, right, NEAR_TIE)
        values[...] = np.minimum.accumulate(factors.values).T
        ordinary &= values[:, -1] > max(64 * max(matrices.shape[1:]) * epsilon(matrices.dtype), 1e-11) * values[:, 0]
    if not ordinary.all():
        _fill(matrices, targets, ~ordinary)
