"""Ties, signs, and what the summary reports."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_same_basis, graded_set

import commonsvd as cs


def planted_ones(rng):
    """Ten matrices with a single one each, in hidden bases: rows with equal counts
    tie.
    """
    M = np.zeros((10, 10, 10))
    M[np.arange(10), rng.integers(10, size=10), rng.integers(10, size=10)] = 1
    U, V = np.linalg.qr(rng.normal(size=(2, 10, 10)))[0]
    return U @ M @ V.T


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("seed", range(5))
def test_ties_are_resolved_and_reported(seed, dtype):
    A = planted_ones(np.random.default_rng(seed)).astype(dtype)
    basis = cs.csvd(A)
    assert (basis.transform(A) ** 4).sum() == pytest.approx(10, rel=1e-4)
    assert basis.diagnosis.left.ties and not basis.diagnosis.left.open_ties
    assert basis.diagnosis.left.unresolved == 10 - np.linalg.matrix_rank(
        np.hstack(A), rtol=1e-5
    )
    assert "resolved by a second sum" in repr(basis)


def test_tied_vectors_do_not_depend_on_order_or_units(rng):
    A = planted_ones(rng)
    assert_same_basis(cs.csvd(A), cs.csvd(A[::-1] * 1e150))


def test_all_eigenmatrices_with_equal_weights_tie(rng):
    matrices, _ = cs.eigenmatrices(graded_set(rng, 100, 4, 4))
    basis = cs.csvd(matrices)
    assert basis.diagnosis.left.ties == basis.diagnosis.right.ties == [(0, 4)]
    assert_same_basis(basis, cs.csvd(rng.permutation(matrices)))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_whitened_covariances_tie_at_one_half(rng, dtype):
    X = graded_set(rng, 30, 6, 20)
    A = (X @ X.mT).astype(dtype)
    basis = cs.csvd(A, p=0.5, whiten=True)
    assert basis.diagnosis.left.ties == [(0, 6)]
    assert_same_basis(
        basis, cs.csvd(A[::-1], p=0.5, whiten=True), np.finfo(dtype).eps ** 0.4
    )
    assert_allclose(basis.U, basis.V, atol=np.finfo(dtype).eps ** 0.4)


def test_a_tie_that_nothing_resolves_is_reported_and_stable(rng):
    rotations = np.linalg.qr(rng.normal(size=(5, 3, 3)))[0]
    basis = cs.csvd(rotations)
    assert basis.diagnosis.left.open_ties == [(0, 3)]
    assert_allclose(basis.U, np.eye(3), atol=1e-12)


def test_one_pass_reports_ties_without_resolving_them(rng):
    side = cs.csvd(iter(planted_ones(rng))).diagnosis.left
    assert side.open_ties == side.ties != []


def test_signs_survive_entries_of_equal_size(rng):
    X = rng.normal(size=(200, 2, 5))
    X[:, 1] += X[:, 0]
    X /= np.sqrt((X**2).sum(axis=(0, 2), keepdims=True))
    for _ in range(10):
        assert_allclose(
            cs.csvd(rng.permutation(X)).U,
            np.array([[1, 1], [1, -1]]) / np.sqrt(2),
            atol=1e-12,
        )


def test_u_and_v_agree_in_sign_where_they_nearly_coincide(rng):
    X = graded_set(rng, 300, 8, 8)
    basis = cs.csvd(X @ X.mT + 1e-3 * rng.normal(size=X.shape))
    assert np.diag(basis.U.T @ basis.V).min() > 0.9


@pytest.mark.parametrize("p", [0.5, 1])
def test_dominant_matrices_are_named(rng, p):
    A = rng.normal(size=(20_000, 6, 6))
    assert (
        cs.csvd(A, p=p).diagnosis.dominant
        == cs.csvd(A[:10], p=p).diagnosis.dominant
        == {}
    )
    A[[3, 19_000]] *= 1e5
    basis = cs.csvd(A, p=p)
    assert set(basis.diagnosis.dominant) == {3, 19_000}
    assert "19000 (" in repr(basis)
    assert cs.csvd(A, p=p, normalize="unit").diagnosis.dominant == {}
