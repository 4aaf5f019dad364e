import numpy as np
import pytest


@pytest.fixture
def X():
    return np.random.default_rng(0).normal(size=(1000, 3)) * [3, 2, 1]


@pytest.fixture
def with_values(rng):
    """Makes a matrix that has the given singular values."""

    def make(rows, columns, values):
        left, right = (
            np.linalg.qr(rng.normal(size=(side, len(values))))[0]
            for side in (rows, columns)
        )
        return left * values @ right.T

    return make
