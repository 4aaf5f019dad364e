"""The Triton kernels, each compared once with torch's own route for every shape that it meets.

Triton compiles a kernel anew for each shape, card and alignment, and a compiler can get any one of these wrong. Each
function here returns None if its kernel fails that trial or raises, and the caller then takes the torch route.
"""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from commonsvd.kernels.arrays import Array, like, to_numpy

T = TypeVar("T")

_TRIAL_COUNT = 67  # more than one program's worth, and no multiple of a tile
_TOLERANCE = 1e-5  # TF32 alone would miss it by a factor of thirty
_ALIGNMENT = 16  # bytes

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
        from commonsvd.kernels import products

        factors = (
            None if roots is None else like(np.linspace(0.5, 1, len(sample)), sample)
        )
        return run(sample, factors), products.product_sums(
            _exact(sample), factors, False
        )

    return _vetted(
        "products" if roots is None else "weighted products",
        A,
        trial,
        lambda: run(A, roots),
    )


def factorise(A: Array, squared_norms: Array) -> Any:
    """As `triton_jacobi.factorise`. The trial takes in the kernel that sums the factors."""

    def run(matrices: Array, norms: Array) -> Any:
        from commonsvd.kernels.gpu import triton_jacobi

        return triton_jacobi.factorise(matrices, norms)

    def trial(sample: Array) -> tuple[Sequence[Array], Sequence[Array]]:
        factors = run(sample, sample.square().sum((1, 2)))
        left, values, right = torch.linalg.svd(_exact(sample), full_matrices=False)
        expected = (
            (left * values[:, None]) @ left.mT,
            (right.mT * values[:, None]) @ right,
        )
        return factors.sums(factors.values.sqrt()), [terms.sum(0) for terms in expected]

    return _vetted("rotations", A, trial, lambda: run(A, squared_norms))


def polar_factors(
    A: Array, scales: Array, steps: Sequence[tuple[float, float]]
) -> Array | None:
    """As `polar.newton_schulz`."""

    def run(matrices: Array, factors: Array) -> Array:
        from commonsvd.kernels.gpu import triton_polar

        return triton_polar.polar_factors(
            matrices, factors, like(np.array(steps), matrices)
        )

    def trial(sample: Array) -> tuple[Sequence[Array], Sequence[Array]]:
        from commonsvd.kernels.polar import newton_schulz

        factors, exact = sample.square().sum((1, 2)).rsqrt(), _exact(sample)
        found, expected = (
            _exact(run(sample, factors)),
            newton_schulz(exact, _exact(factors), steps),
        )
        return (exact @ found.mT, found.mT @ exact), (
            exact @ expected.mT,
            expected.mT @ exact,
        )

    return _vetted("polar", A, trial, lambda: run(A, scales))


def _vetted(
    name: str,
    A: Array,
    trial: Callable[[Array], tuple[Sequence[Array], Sequence[Array]]],
    run: Callable[[], T],
) -> T | None:
    """`run()`, if `trial` of a sample like A gives two results that agree."""
    aligned = (
        A.data_ptr() % _ALIGNMENT == 0 or not A.is_contiguous()
    )  # a contiguous copy would be aligned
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
    """Random matrices for which Triton picks the same machine code as for A. A itself may be all zeros."""
    count = _TRIAL_COUNT if A.is_cuda else 2  # the interpreter is slow
    values = like(np.random.default_rng(0).standard_normal(count * A[0].numel() + 1), A)
    return (values[:-1] if aligned else values[1:]).view(count, *A.shape[1:])


def _exact(tensor: Array) -> Array:
    return tensor.cpu().double()


def _agree(found: Array, expected: Array) -> bool:
    found, expected = to_numpy(found), to_numpy(expected)
    return bool(np.abs(found - expected).max() <= _TOLERANCE * np.abs(expected).max())
