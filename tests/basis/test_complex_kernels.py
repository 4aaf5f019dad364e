"""The kernels beneath the sums, on complex matrices and for one side."""

import numpy as np
import pytest
from scipy.linalg import svd

from commonsvd.kernels.power_sums import power_sums
from commonsvd.kernels.products import two_sided


def complex_noise(rng, *shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


def slow_sums(A, weights, p):
    L, R = 0, 0
    for matrix, weight in zip(A, weights, strict=True):
        P, s, Qh = svd(matrix, full_matrices=False)
        L = L + weight * P * s ** (2 * p) @ P.conj().T
        R = R + weight * Qh.conj().T * s ** (2 * p) @ Qh
    return L, R


@pytest.mark.parametrize("shape", [(20, 3, 4), (5, 30, 3), (3, 2, 11), (3, 25, 28)])
@pytest.mark.parametrize("p", [1.0, 0.5, 2.0])
@pytest.mark.parametrize("side", [None, 0, 1])
def test_sums(rng, shape, p, side):
    A = complex_noise(rng, *shape)
    weights = rng.random(len(A))
    sums = power_sums(A, np.log2(weights), p, False, side=side)
    for index, expected in enumerate(slow_sums(A, weights, p)):
        if side in (None, index):
            found = sums[index] * 2**sums.exponent
            np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)
        else:
            assert sums[index] is None


def test_two_sided_conjugates_the_left(rng):
    A, U, V = (complex_noise(rng, *shape) for shape in [(3, 4, 5), (4, 2), (5, 3)])
    np.testing.assert_allclose(two_sided(U, A, V), U.conj().T @ A @ V)
    np.testing.assert_allclose(two_sided(U, A, None), U.conj().T @ A)
    np.testing.assert_allclose(two_sided(None, A, V), A @ V)
