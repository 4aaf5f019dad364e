"""Least squares and kernel PCA tell which route gave their result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import commonsvd as cs
from commonsvd.io.stored.fields import may_be_absent
from commonsvd.linalg.kernel_pca import exact, routes
from commonsvd.linalg.lstsq import least_squares


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def second_differences(size):
    bands = [-1.0, 2.0, -1.0]
    return sparse.diags_array(bands, offsets=[-1, 0, 1], shape=(size, size)).tocsr()


def with_penalty():
    matrix = normal(30, 4)
    matrix[0] *= 1e30
    return matrix


@pytest.mark.parametrize(
    ("route", "matrix"),
    [
        ("lapack", normal(20, 3)),
        ("cholesky", normal(20_000, 10)),
        ("cholesky", normal(20, 3) + 1j * normal(3, 20).T),
        ("qr", np.vander(np.linspace(1, 2, 50), 6)),
        ("svd", normal(3, 20)),
        ("preconditioned", with_penalty()),
        ("zero", np.zeros((5, 2))),
    ],
)
def test_dense_least_squares_names_its_route(route, matrix):
    assert cs.lstsq(matrix, matrix.sum(axis=1)).route == route


@pytest.mark.parametrize(
    ("route", "matrix"),
    [
        ("lsmr", second_differences(200) + sparse.eye_array(200)),
        ("sparse-lu", second_differences(5000)),
    ],
)
@pytest.mark.parametrize("value", [1, 1 + 2j])
def test_large_least_squares_names_its_route(route, matrix, value, monkeypatch):
    monkeypatch.setattr(least_squares, "DIRECT_LSTSQ_WORK", 0)
    fit = cs.lstsq(matrix, matrix @ np.full(matrix.shape[1], value))
    assert fit.route == route
    assert_allclose(fit.x, value)


def test_the_route_survives_columns_that_are_left_out():
    matrix = np.c_[normal(50, 2), np.zeros(50)]
    fit = cs.lstsq(matrix, matrix.sum(axis=1))
    assert (fit.route, fit.left_out) == ("cholesky", (2,))


@pytest.mark.parametrize(
    ("route", "kernel", "lowered"),
    [
        ("pca", "linear", None),
        ("features", "cosine", None),
        ("dense", "rbf", None),
        ("tiles", "rbf", (exact, "WHOLE_ROWS")),
        ("landmarks", "rbf", (routes, "EXACT_ROWS")),
    ],
)
def test_kernel_pca_names_its_route(route, kernel, lowered, monkeypatch, tmp_path):
    if lowered:
        monkeypatch.setattr(*lowered, 0)
    model = cs.KernelPCA(2, kernel=kernel, gamma=0.05).fit(normal(600, 2))
    assert model.result_.route == route
    assert model.result_.positive().route == route
    cs.save(model, tmp_path / "model.npz")
    assert cs.load(tmp_path / "model.npz").result_.route == route


def test_a_stored_model_needs_no_route(tmp_path):
    assert may_be_absent("KernelComponents", "route")
    model = cs.KernelPCA(2, kernel="rbf").fit(normal(30, 2))
    model.result_.route = None
    cs.save(model, tmp_path / "model.npz")
    assert cs.load(tmp_path / "model.npz").result_.route is None
