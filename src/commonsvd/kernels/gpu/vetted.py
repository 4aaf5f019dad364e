"""The Triton kernels, each compared once with torch for every shape that it meets.

Triton compiles a kernel anew for each shape, card and alignment, and a compiler can get
any one of these wrong. Each function here returns None if its kernel fails that trial
or raises, and the caller then takes the torch route.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from commonsvd.kernels.arrays import Array, like, to_numpy
from commonsvd.kernels.gpu.torch_polar import newton_schulz

T = TypeVar("T")

_TRIAL_COUNT = 67  # more than one program's worth, and no multiple of a tile
_TOLERANCE = 1e-5  # TF32 alone would miss it by a factor of thirty
_ALIGNMENT = 16  # bytes: Triton compiles apart for pointers that are multiples of this

verdicts: dict[tuple[Any, ...], bool] = {}
_log = logging.getLogger("commonsvd")


def product_sums(
    A: Array, roots: Array | None
) -> tuple[np.ndarray, np.ndarray, Array] | None:
    """As `products.product_sums`."""

    def run(
        matrices: Array, factors: Array | None
    ) -> tuple[np.ndarray, np.ndarray, Array]:
        from commonsvd.kernels.gpu import triton_products

        return triton_products.product_sums(matrices, factors)

    def trial(sample: Array) -> tuple[Sequence[Array], Sequence[Array]]:
        factors = None
        exact = weighted = _exact(sample)
        if roots is not None:
            factors = like(np.linspace(0.5, 1, len(sample)), sample)
            weighted = exact * _exact(factors)[:, None, None]
        left = (weighted @ weighted.mT).sum(0)
        right = (weighted.mT @ weighted).sum(0)
        return run(sample, factors), (left, right, exact.square().sum((1, 2)))

    name = "products" if roots is None else "weighted products"
    return _vetted(name, A, trial, lambda: run(A, roots))


def factorise(A: Array, squared_norms: Array) -> Any:
    """As `triton_jacobi.factorise`. The trial also covers the factors' `sums`."""

    def run(matrices: Array, norms: Array) -> Any:
        from commonsvd.kernels.gpu import triton_jacobi

        return triton_jacobi.factorise(matrices, norms)

    def trial(sample: Array) -> tuple[Sequence[Array], Sequence[Array]]:
        factors = run(sample, sample.square().sum((1, 2)))
        left, values, right = torch.linalg.svd(_exact(sample), full_matrices=False)
        left_sum = ((left * values[:, None]) @ left.mT).sum(0)
        right_sum = ((right.mT * values[:, None]) @ right).sum(0)
        return factors.sums(factors.values.sqrt()), (left_sum, right_sum)

    return _vetted("rotations", A, trial, lambda: run(A, squared_norms))


def polar_factors(
    A: Array, scales: Array, steps: Sequence[tuple[float, float]]
) -> Array | None:
    """As `torch_polar.newton_schulz`."""

    def run(matrices: Array, factors: Array) -> Array:
        from commonsvd.kernels.gpu import triton_polar

        coefficients = like(np.array(steps), matrices)
        return triton_polar.polar_factors(matrices, factors, coefficients)

    def trial(sample: Array) -> tuple[Sequence[Array], Sequence[Array]]:
        factors = sample.square().sum((1, 2)).rsqrt()
        exact = _exact(sample)
        found = _exact(run(sample, factors))
        expected = newton_schulz(exact, _exact(factors), steps)
        # Compare the terms: the factors themselves are arbitrary along null vectors.
        found_terms = (exact @ found.mT, found.mT @ exact)
        expected_terms = (exact @ expected.mT, expected.mT @ exact)
        return found_terms, expected_terms

    return _vetted("polar", A, trial, lambda: run(A, scales))


def _vetted(
    name: str,
    A: Array,
    trial: Callable[[Array], tuple[Sequence[Array], Sequence[Array]]],
    run: Callable[[], T],
) -> T | None:
    """`run()`, if `trial` of a sample like A gives two results that agree."""
    # A contiguous copy would be aligned.
    aligned = A.data_ptr() % _ALIGNMENT == 0 or not A.is_contiguous()
    key = (name, A.device, *A.shape[1:], aligned)
    try:
        if key not in verdicts:
            found, expected = trial(_sample(A, aligned))
            verdicts[key] = all(map(_agree, found, expected))
            if not verdicts[key]:
                _log.info("the kernel %s disagrees with torch, which takes over", key)
        return run() if verdicts[key] else None
    except torch.OutOfMemoryError:
        raise
    except Exception:
        _log.info("the kernel %s failed, and torch takes over", key, exc_info=True)
        verdicts[key] = False
        return None


def _sample(A: Array, aligned: bool) -> Array:
    """Random matrices for which Triton picks the same machine code as for A.

    A itself may be all zeros.
    """
    count = _TRIAL_COUNT if A.is_cuda else 2  # the interpreter is slow
    values = like(np.random.default_rng(0).standard_normal(count * A[0].numel() + 1), A)
    return (values[:-1] if aligned else values[1:]).view(count, *A.shape[1:])


def _exact(tensor: Array) -> Array:
    return tensor.cpu().double()


def _agree(found: Array, expected: Array) -> bool:
    found = to_numpy(found)
    expected = to_numpy(expected)
    return bool(np.abs(found - expected).max() <= _TOLERANCE * np.abs(expected).max())
