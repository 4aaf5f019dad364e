"""Matrices too large for their sums to be formed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_same_basis

import commonsvd as cs
from commonsvd.basis.csvd import iterative


def decaying(rng, count, n, m):
    return (
        rng.normal(size=(count, n, m))
        * (0.9 ** np.arange(n) + 0.01)[:, None]
        * (0.9 ** np.arange(m) + 0.01)
    )


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((30, 450, 6), {}),
        ((30, 6, 450), {"p": 0.5, "center": True}),
        ((2, 400, 400), {"symmetric": True}),
        ((1, 400, 5), {}),
    ],
)
def test_iterating_equals_forming_the_sums(rng, monkeypatch, shape, options):
    A, w = decaying(rng, *shape) * 1e-120, rng.random(shape[0])
    expected = cs.csvd(A, w, rank=4, **options)
    monkeypatch.setattr(iterative, "ITERATED_SIDE_FOR_PRODUCTS", 100)
    monkeypatch.setattr(iterative, "ITERATED_SIDE_FOR_POWERS", 100)
    found = cs.csvd(A, w, rank=4, **options)
    assert min(len(found.left_values), len(found.right_values)) < 400
    assert_same_basis(found, expected)
    assert_allclose(found.left_values[:4], expected.left_values[:4], rtol=1e-10)
    assert found.energy_kept == pytest.approx(expected.energy_kept)


def test_a_side_of_a_hundred_thousand(rng):
    A = rng.normal(size=(4, 3, 100_000)) * np.arange(1, 13).reshape(4, 3, 1)
    basis = cs.csvd(A, rank=2)
    _, S, Vh = np.linalg.svd(A.reshape(12, -1), full_matrices=False)
    assert_allclose(basis.right_values[:2], S[:2] ** 2, rtol=1e-10)
    assert_allclose(np.abs(Vh[:2] @ basis.V), np.eye(2), atol=1e-9)
