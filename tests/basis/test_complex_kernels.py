"""The kernels beneath the sums, on complex matrices and for one side."""

import numpy as np
import pytest
from scipy.linalg import svd

from commonsvd.kernels.power_sums import power_sums
from commonsvd.kernels.products import two_sided
from commonsvd.kernels.scaling import NotFiniteError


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


@pytest.mark.parametrize(
    ("shape", "p"),
    [
        ((1, 1, 2), 1.0),
        ((37, 5, 9), 1.0),
        ((700, 30, 3), 1.0),
        ((19, 41, 35), 1.0),
        ((3, 2, 70), 1.0),
        ((37, 5, 9), 0.3),
        ((9, 12, 4), 2.0),
    ],
)
@pytest.mark.parametrize(("dtype", "tol"), [(complex, 1e-12), (np.complex64, 2e-5)])
def test_compiled_sums(rng, shape, p, dtype, tol):
    A = complex_noise(rng, *shape).astype(dtype)
    weights = rng.random(len(A))
    sums = power_sums(A, np.log2(weights), p, True)
    expected = slow_sums(A.astype(complex), weights, p)
    for found, exact in zip(sums[:2], expected, strict=True):
        error = np.abs(found * 2**sums.exponent - exact).max()
        assert error < tol * np.abs(exact).max()
    assert sums.traces.sum() == pytest.approx(sums.left.trace().real, rel=tol)


@pytest.mark.parametrize("side", [6, 40])
def test_compiled_sums_at_any_scale(rng, side):
    A = complex_noise(rng, 9, side, side)
    plain, huge = (power_sums(A * scale, None, 1.0, True) for scale in (1, 2.0**600))
    np.testing.assert_allclose(huge.left * 2 ** (huge.exponent - 1200), plain.left)
    A[4, 2, 1] = complex(0, np.nan)
    with pytest.raises(NotFiniteError):
        power_sums(A, None, 1.0, True)


def test_compiled_products(rng):
    A, U, V = (complex_noise(rng, *shape) for shape in [(999, 7, 5), (7, 4), (5, 3)])
    found = two_sided(U, A, V, compiled=True)
    np.testing.assert_allclose(found, U.conj().T @ A @ V)


def test_two_sided_conjugates_the_left(rng):
    A, U, V = (complex_noise(rng, *shape) for shape in [(3, 4, 5), (4, 2), (5, 3)])
    np.testing.assert_allclose(two_sided(U, A, V), U.conj().T @ A @ V)
    np.testing.assert_allclose(two_sided(U, A, None), U.conj().T @ A)
    np.testing.assert_allclose(two_sided(None, A, V), A @ V)
