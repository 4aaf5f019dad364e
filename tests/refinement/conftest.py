import numpy as np
import pytest


def _orthogonal(rng, side):
    return np.linalg.qr(rng.normal(size=(side, side)))[0]


@pytest.fixture
def orthogonal(rng):
    return lambda side: _orthogonal(rng, side)


@pytest.fixture
def planted(rng):
    """Makes (A, M): sparse matrices M with a little noise, and A = U M Vᵀ."""

    def make(count=40, n=5, m=4, noise=0.02, symmetric=False):
        M = rng.normal(size=(count, n, m)) * ((rng.random((count, n, m)) < 0.2) + noise)
        U = _orthogonal(rng, n)
        return U @ M @ (U if symmetric else _orthogonal(rng, m)).T, M

    return make


@pytest.fixture
def commuting(rng):
    """Makes (C, U): positive definite matrices that U diagonalises, up to the noise."""

    def make(count=12, n=5, noise=0.0):
        U, N = _orthogonal(rng, n), noise * rng.normal(size=(count, n, n))
        C = (U * rng.uniform(1, 4, (count, 1, n))) @ U.T + N
        return (C + C.mT) / 2, U

    return make
