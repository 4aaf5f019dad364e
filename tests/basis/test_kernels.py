import numpy as np
import pytest
from numpy.testing import assert_allclose

from commonsvd.kernels.cpu.elementary import raise_to
from commonsvd.kernels.cpu.vector import jacobi


@pytest.mark.parametrize("power", [0.01, 0.3, 2.0, 80.0])
def test_vectorised_powers(rng, power):
    values = np.concatenate(
        [[0, 1, 0.5, 0.5**0.5], rng.random(999), 10.0 ** -rng.uniform(0, 300, 999)]
    )
    expected = values**power
    raise_to(values, power)
    assert_allclose(values, expected, rtol=3e-13, atol=1e-307)
    assert_allclose(values[:1000], expected[:1000], rtol=0, atol=1e-15)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_singular_values_down_to_rounding(rng, dtype):
    eps = np.finfo(dtype).eps
    P, Q = np.linalg.qr(rng.normal(size=(2, 50, 8, 8)))[0]
    values = np.append(np.geomspace(1, 100 * eps, 6), [30 * eps, 0])
    A = (P * values @ Q).astype(dtype)
    found = jacobi.factorise(A, (A * A).sum(axis=(1, 2))).values.T
    assert_allclose(
        found, np.broadcast_to(values, found.shape), rtol=30 * eps, atol=2 * eps
    )


SPECTRA = {
    "even": lambda rank: np.linspace(1, 0.1, rank),
    "graded": lambda rank: np.logspace(0, -14, rank),
    "tied": np.ones,
    "clustered": lambda rank: 1 - 1e-9 * np.arange(rank),
    "low rank": lambda rank: (np.arange(rank) < 3).astype(float),
}


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("shape", [(12, 12), (16, 40), (65, 63)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_sweeps_after_qr_steps_are_as_accurate_as_lapack(rng, dtype, shape, spectrum):
    rank = min(shape)
    P, Q = (np.linalg.qr(rng.normal(size=(19, side, rank)))[0] for side in shape)
    A = (P * SPECTRA[spectrum](rank) @ Q.mT).astype(dtype)
    # Lanes that are finished at once, beside lanes that are not.
    A[:3] = np.zeros(shape), np.eye(*shape), np.eye(*shape, 1)
    found = jacobi.factorise(A, (A * A).sum(axis=(1, 2))).values.T
    expected = np.linalg.svdvals(A.astype(float))
    assert_allclose(found, expected, rtol=0, atol=4 * rank * np.finfo(dtype).eps)


@pytest.mark.parametrize("side", [3, 8, 40])
def test_rows_that_are_nearly_orthogonal_but_unsorted(rng, side):
    diagonals = rng.permuted(np.tile(np.geomspace(1, 0.01, side), (99, 1)), axis=1)
    A = diagonals[..., None] * np.eye(side) + 1e-12 * rng.normal(size=(99, side, side))
    rows = jacobi.factorise(A, (A * A).sum(axis=(1, 2))).right[:-1, :, :side]
    products = np.einsum("giel,gjel->glij", rows[:6], rows[:6])
    assert abs(products - np.eye(side)).max() < 1e-14
