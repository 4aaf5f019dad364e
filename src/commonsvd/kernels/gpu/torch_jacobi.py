"""The SVD of each matrix in a chunk of tensors, from torch's own calls.

On a card, `torch.linalg.svd` takes one matrix at a time once a side passes 32.
One-sided Jacobi rotations need only elementwise calls, so they take the whole chunk at
once at any size. Both run in float64.
"""

import numpy as np
import torch

from commonsvd.kernels.arrays import Array, numpy_dtype

# Beyond this, one matrix fills a card, and the library's fewer flops win.
_LARGEST_RANK = 256
_BATCHED_SIDE = 32  # up to here the library takes many matrices at once
_BATCHED_COUNT = 4096  # the most that it is given at once; for more, rotations win
_MAX_SWEEPS = 60  # a safeguard: convergence is quadratic
# Matrices are scaled to this norm, lest fourth powers of small values underflow.
_NORM = 2.0**64
_TOLERANCE = 8  # times eps: the cosines that the rotations' own rounding leaves
_NULL_SHARE = 1 / 16  # of eps times the norm: a shorter row is only rounding


def stack_svd(A: Array, squared_norms: Array) -> tuple[Array, Array, Array]:
    """Left vectors as rows, descending singular values, and right vectors as rows.

    Null vectors are arbitrary.
    """
    count, n, m = A.shape
    if n > m:
        return stack_svd(A.mT, squared_norms)[::-1]
    X = A.double()
    # A sweep costs some 30·n calls whatever the count, which few matrices do not repay.
    least_count = _BATCHED_COUNT if m <= _BATCHED_SIDE else 2 * n
    if n <= _LARGEST_RANK and count >= least_count:
        found = _by_rotations(X, squared_norms, float(np.finfo(numpy_dtype(A)).eps))
        if found is not None:
            return found
    batches = [_library_svd(batch) for batch in X.split(_BATCHED_COUNT)]
    U, S, Vh = zip(*batches, strict=True)
    return torch.cat(U).mT, torch.cat(S), torch.cat(Vh)


def _by_rotations(
    X: Array, squared_norms: Array, eps: float
) -> tuple[Array, Array, Array] | None:
    """`stack_svd` of wide matrices, or None if the rotations do not converge."""
    squared_norms = torch.where(squared_norms > 0, squared_norms, 1.0).double()
    scales = _NORM * squared_norms.rsqrt()[:, None]
    rows = _orthogonalise(X * scales[:, :, None], eps)
    if rows is None:
        return None
    lengths, order = torch.linalg.vector_norm(rows, dim=2).sort(descending=True)
    right = _unit(rows.take_along_dim(order[:, :, None], 1))
    left = _unit(right @ X.mT * scales[:, :, None])
    return left, lengths / scales, right


def _library_svd(X: Array) -> tuple[Array, Array, Array]:
    return torch.linalg.svd(X, full_matrices=False)


def _unit(rows: Array) -> Array:
    lengths = torch.linalg.vector_norm(rows, dim=2, keepdim=True)
    return rows / torch.where(lengths > 0, lengths, 1.0)


def _orthogonalise(rows: Array, eps: float) -> Array | None:
    """Rotate each matrix's rows until they are orthogonal to within `eps`.

    None if that is not reached.
    """
    rank = rows.shape[1]
    rows = torch.nn.functional.pad(rows, (0, 0, 0, rank % 2))
    size = rows.shape[1]
    # A tournament: row i meets row size − 1 − i, then all but the first move on by one
    # seat.
    seats = torch.tensor([0, *range(2, size), 1], device=rows.device)
    # Rows are held so that the first half meets the second, place by place.
    half = size // 2
    places = [*range(half), *reversed(range(half, size))]
    order = torch.tensor(places, device=rows.device)
    inverse = order.argsort()
    rows = rows[:, order]
    move = inverse[seats[order]]
    for _ in range(_MAX_SWEEPS):
        worst = rows.new_zeros(2, len(rows), half)
        for _ in range(size - 1):
            worst = torch.maximum(worst, _rotate(rows[:, :half], rows[:, half:], eps))
            rows = rows[:, move]
        cosine, sine = worst.amax(2)
        left_over = cosine * torch.maximum(cosine, sine)  # a bound on the new cosines
        if float(left_over.max()) <= _TOLERANCE * eps:
            return rows[:, inverse[:rank]]
    return None


def _rotate(x: Array, y: Array, eps: float) -> Array:
    """Make each x orthogonal to its y, in place.

    Returns the cosines between them before, and the sines turned by.
    """
    a = torch.linalg.vector_norm(x, dim=2)
    b = torch.linalg.vector_norm(y, dim=2)
    dot = (x * y).sum(2)
    above_noise = torch.minimum(a, b) > eps * _NORM * _NULL_SHARE
    cosine = torch.where(above_noise, dot.abs() / (a * b), 0.0)
    angle = torch.atan(2 * dot / ((b - a) * (b + a))) / 2
    angle = torch.where(cosine > eps, angle, 0.0)
    sine = angle.sin()
    half = (angle / 2).tan()[:, :, None]
    # Three shears make the rotation, and need no copy of either row.
    x.addcmul_(half, y, value=-1)
    y.addcmul_(sine[:, :, None], x)
    x.addcmul_(half, y, value=-1)
    return torch.stack([cosine, sine.abs()])
