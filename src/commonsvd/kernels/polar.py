"""The terms for p = ½ from products alone.

With W the polar factor of A, they are A Wᵀ and Wᵀ A.
"""

import math
from functools import cache

import numpy as np
import torch

from commonsvd.kernels.arrays import Array, like, numpy_dtype
from commonsvd.kernels.gpu import fused, vetted
from commonsvd.kernels.gpu.torch_polar import newton_schulz
from commonsvd.kernels.gpu.torch_products import outer_sum

# More would send large singular values nearly to zero, where rounding swamps them.
_LARGEST_STRETCH = 1.6


@cache
def schedule(eps: float) -> tuple[tuple[float, float], ...]:
    """Newton–Schulz steps σ ← a·σ + b·σ³, as pairs (a, b).

    They take every σ from 4·eps to 1 to within 2·eps of 1. Smaller values fall short,
    but they enter the terms multiplied by σ, so what is lost is below rounding.
    """
    low = 4 * eps
    steps = []
    while low < 1 - 2 * eps:
        # Stretch σ so that the step σ ← (3σ − σ³)/2 takes `low` and 1 to one value.
        stretch = min(_LARGEST_STRETCH, math.sqrt(3 / (1 + low + low * low)))
        a = 1.5 * stretch
        b = -0.5 * stretch**3
        steps.append((a, b))
        low = min(a * low + b * low**3, a + b)
    return tuple(steps)


def polar_factors(A: Array, squared_norms: Array) -> Array:
    """P Qᵀ for each A = P diag(σ) Qᵀ.

    Along null directions it is arbitrary, and at most 1.
    """
    steps = schedule(float(np.finfo(numpy_dtype(A)).eps))
    scales = torch.where(squared_norms > 0, squared_norms, 1.0).rsqrt()
    if fused.fits_polar(A):
        found = vetted.polar_factors(A, scales, steps)
        if found is not None:
            return found
    return newton_schulz(A, scales, steps)


def root_sums(
    A: Array, squared_norms: Array, weights: Array
) -> tuple[np.ndarray, np.ndarray, Array]:
    """Σ w (A Aᵀ)^½, Σ w (Aᵀ A)^½, and the trace of each term."""
    _, n, m = A.shape
    W = polar_factors(A, squared_norms).mul_(like(weights, A)[:, None, None])
    traces = (A * W).sum((1, 2))
    left = outer_sum(A.mT.reshape(-1, n), W.mT.reshape(-1, n))
    right = outer_sum(A.reshape(-1, m), W.reshape(-1, m))
    return (left + left.T) / 2, (right + right.T) / 2, traces
