"""The smallest triplets, null spaces, and singular values alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import io, sparse
from scipy.sparse.linalg import aslinearoperator

import commonsvd as cs
from commonsvd.linalg.svd import null_spaces, values
from commonsvd.linalg.svd.smallest import preconditioner, routes


@pytest.fixture
def iterated(monkeypatch):
    """Nothing is filled in, however small."""
    monkeypatch.setattr(routes, "DIRECT_SMALLEST_WORK", 0)
    monkeypatch.setattr(routes, "LAST_RESORT_SVD_WORK", 0)
    monkeypatch.setattr(null_spaces, "DIRECT_NULL_SPACE_WORK", 0)


@pytest.fixture(params=["factor", "diagonal"])
def preconditioned(request, iterated, monkeypatch):
    if request.param == "diagonal":
        monkeypatch.setattr(preconditioner, "available_memory", lambda: 0)


def assert_smallest(A, count, given=None, tol=1e-6):
    dense = A.toarray() if sparse.issparse(A) else A
    exact = np.linalg.svd(dense.astype(np.result_type(dense, float)), compute_uv=False)
    U, S, Vh = result = cs.svd(A if given is None else given, count, which="smallest")
    assert result.converged
    assert S.dtype == dense.real.dtype
    floor = exact[0] * max(1e-12, 4 * np.finfo(S.dtype).eps)
    assert_allclose(S, exact[-count:], rtol=tol, atol=floor / 10)
    V = Vh.conj().T
    for residual in (dense @ V - U * S, dense.conj().T @ U - V * S):
        assert (np.linalg.norm(residual, axis=0) <= tol * S + floor).all()
    for vectors in (U, V):
        assert_allclose(
            vectors.conj().T @ vectors, np.eye(count), atol=floor / exact[0]
        )
    return result


def scattered(rng, rows=400, columns=120):
    return sparse.random_array((rows, columns), density=0.05, rng=rng, format="csr")


def path(length):
    return sparse.diags_array([1.0, -1.0], offsets=[0, 1], shape=(length - 1, length))


@pytest.mark.parametrize("name", ["illc1033", "well1033"])
def test_real_problems(data, name):
    A = io.mmread(data / "matrix_market" / f"{name}.mtx.gz", spmatrix=False)
    assert assert_smallest(A, 5).route == "lobpcg, factorised"


def test_every_form(rng, preconditioned):
    A = scattered(rng)
    for matrix in (
        A,
        A.T,
        A.astype(np.float32),
        A.T + 1j * scattered(rng).T,
        A * 1e140,
    ):
        assert_smallest(matrix, 3)
    assert_smallest(A.toarray(), 3)
    assert_smallest(A.T, 3, aslinearoperator(A.T))


def test_zero_tiny_and_repeated_values(rng, preconditioned):
    A = scattered(rng).tolil()
    A[:, 5] = 0
    A[:, 9] = A[:, [3]] - A[:, [4]]
    A[:, 20] = A[:, [21]] + 1e-7 * scattered(rng, columns=1)
    assert assert_smallest(A.tocsr(), 5).numerical_rank() == 3
    assert assert_smallest(A.tocsr(), 1).numerical_rank() == 0
    assert_smallest(sparse.block_diag([scattered(rng, 90, 30)] * 4), 6)
    assert_smallest(sparse.diags_array(np.r_[np.ones(200), 0.9999]), 2)


def test_columns_in_unlike_units(rng, iterated):
    assert_smallest(scattered(rng) * np.geomspace(1, 1e-7, 120), 4)


def test_a_factor_is_made_once_steps_prove_slow():
    result = cs.svd(path(3000), 3, which="smallest")
    assert_allclose(result.S, 2 * np.sin(np.pi * np.array([3, 2, 1]) / 6000))
    close = sparse.diags_array([1.0, 4.0, 1.0], offsets=[-1, 0, 1], shape=(1500, 1500))
    result = cs.svd(close, 2, which="smallest")
    assert_allclose(
        result.S, 4 - 2 * np.cos(np.pi * np.array([2, 1]) / 1501), rtol=1e-7
    )
    assert result.n_iter < 400


def test_what_cannot_be_resolved_is_redone_or_reported(with_values, monkeypatch):
    A = with_values(200, 200, np.geomspace(1, 1e-11, 200))
    assert assert_smallest(A, 2).route == "lapack"
    monkeypatch.setattr(routes, "LAST_RESORT_SVD_WORK", 0)
    with pytest.warns(cs.AccuracyWarning, match="rounding"):
        cs.svd(A, 2, which="smallest")
    with pytest.warns(cs.ConvergenceWarning):
        assert not cs.svd(path(3000), 2, which="smallest", max_iter=5).converged


def test_stacks_gradients_and_refusals(rng, torch):
    A = torch.tensor(rng.normal(size=(2, 5, 3)), requires_grad=True)
    for function in (cs.svdvals, lambda A: cs.svd(A, 2, which="smallest").S):
        assert_allclose(
            function(A)[:, -1].detach(), torch.linalg.svdvals(A)[:, -1].detach()
        )
        assert torch.autograd.gradcheck(function, A, fast_mode=True)
    for rank, which in [(None, "smallest"), (0.5, "smallest"), (1, "least")]:
        with pytest.raises(cs.InputError, match="smallest"):
            cs.svd(np.eye(3), rank, which=which)


def assert_null_space(A, size, **options):
    basis = cs.null_space(A, **options)
    assert basis.shape == (A.shape[1], size)
    assert_allclose(basis.conj().T @ basis, np.eye(size), atol=1e-12)
    assert_allclose(A @ basis, 0, atol=options.get("rtol", 1e-12) * 5)


def test_null_spaces_of_dense_matrices(rng, with_values):
    assert_null_space(rng.normal(size=(3, 7)) * 1j, 4)
    assert_null_space(rng.normal(size=(9, 4)), 0)
    assert_null_space(np.zeros((4, 2)), 2)
    assert_null_space(with_values(900, 4, [1, 1e-9, 0, 0]), 2)
    assert_null_space(with_values(900, 4, [1, 1e-9, 0, 0]), 3, rtol=1e-8)
    assert cs.null_space(np.float32([[0.1, 0.2], [0.3, 0.6]])).shape == (2, 1)


def test_null_spaces_of_graphs(iterated):
    forest = sparse.block_diag([path(60 + k) for k in range(6)])
    assert_null_space(forest, 6)
    assert_null_space(forest.T @ forest, 6)
    assert_null_space(aslinearoperator(forest.T), 0)
    assert_null_space(sparse.diags_array(np.linspace(0.001, 1, 1000)), 7, rtol=0.00701)


@pytest.mark.parametrize("shape", [(8, 8), (3, 3), (2, 5), (13, 6), (4, 1), (1, 1)])
def test_values_in_lanes(rng, shape, monkeypatch):
    monkeypatch.setattr(values, "worth_compiling", lambda *_: True)
    A = rng.normal(size=(301, *shape))
    A[0] = 0
    A[1] = np.eye(*shape)
    A[2] = 1
    A[3] *= 1e200
    A[4] *= 1e-200
    A[5:50] = rng.integers(-1, 2, (45, *shape)) * (rng.random((45, *shape)) < 0.3)
    A[50:80] *= np.geomspace(1, 1e-30, shape[1])
    A[80:99] = np.eye(*shape) + 1e-9 * A[80:99]
    exact = np.linalg.svd(A, compute_uv=False)
    assert (np.abs(cs.svdvals(A) - exact) <= 1e-14 * exact[:, :1]).all()
    assert cs.svdvals(A[5:].astype(np.float32)).dtype == np.float32
    A[200, 0, 0] = np.nan
    with pytest.raises(cs.InputError, match=r"A\[200, 0, 0\] is NaN"):
        cs.svdvals(A)


def test_values_of_one_matrix(rng, with_values):
    A = with_values(2000, 3, [5, 2, 1e-5])
    for given in (A, A.T, A[None, None], sparse.csr_array(A), aslinearoperator(A)):
        assert_allclose(np.squeeze(cs.svdvals(given)), [5, 2, 1e-5], rtol=1e-9)
    assert_allclose(cs.svdvals(A, 1, which="smallest"), [1e-5])
    graded = rng.normal(size=(6, 3)) * [1e-30, 1, 1e30]
    volume = np.prod(np.linalg.qr(graded[:, ::-1], "r").diagonal())
    assert_allclose(cs.svdvals(graded).prod(), abs(volume))
