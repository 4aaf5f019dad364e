"""The SVD of each matrix in a chunk of tensors, from torch's own calls.

On a card, `torch.linalg.svd` takes one matrix at a time once a side passes 32. One-sided Jacobi rotations need only
elementwise calls, so they take the whole chunk at once at any size. Both run in float64.
"""

import numpy as np
import torch

from commonsvd.kernels.arrays import Array, numpy_dtype

_LARGEST_RANK = (
    256  # beyond this one matrix fills a card, and the library's fewer flops win
)
_BATCHED_SIDE = 32
_BATCHED_COUNT = 4096
_MAX_SWEEPS = 60
_NORM = (
    2.0**64
)  # matrices are scaled to this norm, so that fourth powers of small values do not underflow


def stack_svd(A: Array, squared_norms: Array) -> tuple[Array, Array, Array]:
    """Left vectors as rows, descending singular values, and right vectors as rows. Null vectors are arbitrary."""
    count, n, m = A.shape
    if n > m:
        return stack_svd(A.mT, squared_norms)[::-1]
    X = A.double()
    # A sweep costs some 30·n calls whatever the count, which a few matrices do not repay.
    if n <= _LARGEST_RANK and count >= (
        _BATCHED_COUNT if m <= _BATCHED_SIDE else 2 * n
    ):
        scales = (
            _NORM
            * torch.where(squared_norms > 0, squared_norms, 1.0)
            .double()
            .rsqrt()[:, None]
        )
        if (
            rows := _orthogonalise(
                X * scales[:, :, None], float(np.finfo(numpy_dtype(A)).eps)
            )
        ) is not None:
            lengths, order = torch.linalg.vector_norm(rows, dim=2).sort(descending=True)
            right = _unit(rows.take_along_dim(order[:, :, None], 1))
            return _unit(right @ X.mT * scales[:, :, None]), lengths / scales, right
    U, S, Vh = (
        torch.cat(parts)
        for parts in zip(*map(_library_svd, X.split(_BATCHED_COUNT)), strict=True)
    )
    return U.mT, S, Vh


def _library_svd(X: Array) -> tuple[Array, Array, Array]:
    return torch.linalg.svd(X, full_matrices=False)


def _unit(rows: Array) -> Array:
    lengths = torch.linalg.vector_norm(rows, dim=2, keepdim=True)
    return rows / torch.where(lengths > 0, lengths, 1.0)


def _orthogonalise(rows: Array, eps: float) -> Array | None:
    """Rotate each matrix's rows until they are orthogonal to within `eps`. None if that is not reached."""
    rank = rows.shape[1]
    rows = torch.nn.functional.pad(rows, (0, 0, 0, rank % 2))
    size = rows.shape[1]
    # A tournament: row i meets row size − 1 − i, then all but the first move on by one seat.
    seats = torch.tensor([0, *range(2, size), 1], device=rows.device)
    order = torch.tensor(
        [*range(size // 2), *range(size - 1, size // 2 - 1, -1)], device=rows.device
    )
    inverse = order.argsort()
    rows, move = rows[:, order], inverse[seats[order]]
    for _ in range(_MAX_SWEEPS):
        worst = rows.new_zeros(2, len(rows), size // 2)
        for _ in range(size - 1):
            worst = torch.maximum(
                worst, _rotate(rows[:, : size // 2], rows[:, size // 2 :], eps)
            )
            rows = rows[:, move]
        cosine, sine = worst.amax(2)
        if (
            float((cosine * torch.maximum(cosine, sine)).max()) <= 8 * eps
        ):  # a bound on what this sweep left behind
            return rows[:, inverse[:rank]]
    return None


def _rotate(x: Array, y: Array, eps: float) -> Array:
    """Make each x orthogonal to its y, in place. Returns the cosines between them before, and the sines turned by."""
    a, b, dot = (
        torch.linalg.vector_norm(x, dim=2),
        torch.linalg.vector_norm(y, dim=2),
        (x * y).sum(2),
    )
    cosine = torch.where(
        torch.minimum(a, b) > eps * _NORM / 16, dot.abs() / (a * b), 0.0
    )
    angle = torch.where(
        cosine > eps, torch.atan(2 * dot / ((b - a) * (b + a))) / 2, 0.0
    )
    sine, half = angle.sin(), (angle / 2).tan()[:, :, None]
    # Three shears make the rotation, and need no copy of either row.
    x.addcmul_(half, y, value=-1)
    y.addcmul_(sine[:, :, None], x)
    x.addcmul_(half, y, value=-1)
    return torch.stack([cosine, sine.abs()])
