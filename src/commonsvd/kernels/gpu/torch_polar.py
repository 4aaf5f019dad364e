"""Newton–Schulz iteration from torch's own batched products."""

from collections.abc import Sequence

import torch

from commonsvd.kernels.arrays import Array


def newton_schulz(
    A: Array, scales: Array, steps: Sequence[tuple[float, float]]
) -> Array:
    """Apply each step (a, b), X ← a·X + b·X Xᵀ X, to the scaled matrices."""
    X = A * scales[:, None, None]
    is_wide = A.shape[1] < A.shape[2]
    for a, b in steps:
        # Go through the smaller of the two Gram matrices.
        if is_wide:
            X = torch.baddbmm(X, X @ X.mT, X, beta=a, alpha=b)
        else:
            X = torch.baddbmm(X, X, X.mT @ X, beta=a, alpha=b)
    return X
