"""`SVD.route` and `Principal.route` tell which route ran."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import commonsvd as cs
from commonsvd.linalg.pca.routes import pca
from commonsvd.linalg.svd import stacks

STEEP = np.array([1, 0.5, 1e-6, 5e-7])


def test_whole_and_tiny_matrices_go_to_lapack(rng):
    A = rng.normal(size=(20, 10))
    assert cs.svd(A).route == "lapack"
    assert cs.svd(A, 3).route == "lapack"
    assert cs.svd(A, "auto").route == "lapack"
    assert cs.svd(rng.normal(size=(100, 90)), 80).route == "lapack"
    assert pca(A, 3).route == "lapack"


def test_narrow_matrices_go_by_their_gram_matrix(rng):
    A = rng.normal(size=(2000, 30))
    assert cs.svd(A, 3).route == "gram"
    assert cs.svd(A.T, 3).route == "gram"
    assert cs.svd(aslinearoperator(A), 3).route == "gram"
    assert pca(A, 3).route == "gram"


def test_large_matrices_are_iterated_on():
    A = sparse.random_array((600, 500), density=0.02, rng=0)
    assert cs.svd(A, 3).route == "lanczos"
    assert cs.svd(A, 3).leading(1).route == "lanczos"
    assert pca(A, 3).route == "lanczos"
    assert pca(A, 3).leading(1).route == "lanczos"


def test_values_that_squaring_loses(with_values):
    assert cs.svd(with_values(2000, 30, STEEP), 4).route == "qr"
    assert cs.svd(with_values(600, 500, STEEP), 4).route == "lanczos, deflated"


def test_single_precision_that_falls_short(with_values):
    A = with_values(600, 500, [1, 0.5, 1e-3]).astype(np.float32)
    assert cs.svd(A, 2).route == "lanczos"
    assert cs.svd(A, 3).route == "lanczos, redone in float64"
    assert pca(A, 3).route == "lanczos, redone in float64"
    assert pca(A.astype(np.float64), 3, tol=1e-8).route.count("float64") == 0


@pytest.mark.parametrize(("compiled", "route"), [(True, "jacobi"), (False, "lapack")])
def test_stacks(rng, monkeypatch, compiled, route):
    monkeypatch.setattr(stacks, "worth_compiling", lambda *_: compiled)
    assert cs.svd(rng.normal(size=(4, 10, 5, 5)), 2).route == route


def test_the_route_is_stored(rng, tmp_path):
    model = cs.PCA(2).fit(rng.normal(size=(2000, 30)))
    cs.save(model, tmp_path / "model.npz")
    assert cs.load(tmp_path / "model.npz").principal_.route == "gram"
