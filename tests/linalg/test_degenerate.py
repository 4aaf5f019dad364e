"""Dependent rows and columns, equal terms and careless operators: no false
component, warning or bound.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

import commonsvd as cs

pytestmark = pytest.mark.filterwarnings("error")


def centred_values(X):
    X = X.astype(float) - X[0]
    return np.linalg.svd(X - X.mean(axis=0), compute_uv=False)


def largest_residual(A, result):
    A, U, S, Vh = (np.asarray(part, complex) for part in (A, *result))
    gaps = [
        np.linalg.norm(M @ x - y * S, axis=0)
        for M, x, y in ((A, Vh.conj().T, U), (A.conj().T, U, Vh.conj().T))
    ]
    return (np.maximum(*gaps) / S.real).max()


def test_a_plain_fft_with_its_inverse_is_refused():
    with pytest.raises(cs.InputError, match="not the adjoint"):
        cs.svd(LinearOperator((256, 256), np.fft.fft, np.fft.ifft, dtype=complex), 1)


def test_operators_that_are_right_only_for_flat_vectors(rng):
    d = rng.permutation(np.arange(1.0, 201))
    fourier = LinearOperator(
        (200, 200), np.fft.fft, lambda y: 200 * np.fft.ifft(y), dtype=complex
    )
    diagonal = LinearOperator((200, 200), lambda x: d * x, lambda y: d * y, dtype=float)
    assert_allclose(cs.svd(fourier, 2).S, np.sqrt(200))
    assert_allclose(cs.svd(diagonal, 2).S, [200, 199])
    assert_allclose(cs.lstsq(fourier, np.fft.fft(d)).x, d)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(3000, 80), (600, 450)])
def test_repeated_rows_are_not_iterated_on(rng, shape, form):
    for _ in range(4):
        A = rng.normal(size=(4, shape[1])).astype(np.float32)[
            rng.integers(0, 4, shape[0])
        ]
        assert cs.svd(form(A), 8, tol=1e-10).n_iter < 50
        model = cs.PCA(8, svd_solver="full").fit(form(A))
        assert model.rank_ == 3 and model.n_iter_ < 50


def test_the_rounding_of_float32_entries_is_not_iterated_on(rng):
    A = np.float32(rng.normal(size=(1200, 5)) @ rng.normal(size=(5, 800)))
    result, model = cs.svd(A, 10), cs.PCA(10).fit(A)
    assert max(result.n_iter, model.n_iter_) < 25
    assert result.numerical_rank() == model.rank_ == 5
    assert_allclose(result.U.T @ result.U, np.eye(10), atol=1e-5)
    A[:, 0] = 2e-5 * rng.normal(size=1200)  # a column in tiny units stands out from it
    assert_allclose(
        cs.PCA(10).fit(A).singular_values_[:6], centred_values(A)[:6], rtol=1e-6
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("count", "level"), [(2000, 1), (100_000, 1), (100_000, 0.1)])
def test_dummy_columns_lose_one_component(rng, count, level, form):
    assert cs.PCA().fit(form(level * np.eye(10)[rng.integers(0, 10, count)])).rank_ == 9


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [10, 1000])
def test_the_rounding_of_many_columns_is_no_component(rng, offset, dtype):
    X = (rng.normal(size=(40, 3)) @ rng.normal(size=(3, 3000)) + offset).astype(dtype)
    batched = cs.PCA(8).partial_fit(X[:20]).partial_fit(X[20:])
    assert [
        model.rank_
        for model in (cs.PCA(8).fit(X), cs.PCA(8).fit(sparse.csr_array(X)), batched)
    ] == [3, 3, 3]


def test_a_rounded_mean_is_no_component_of_sparse_rows(rng):
    assert cs.PCA().fit(sparse.csr_array(rng.normal(size=(80, 1500)) + 1e5)).rank_ == 79


@pytest.mark.parametrize("wanted", [None, 150, 0.5])
def test_centring_in_single_precision_is_within_the_bound(rng, wanted):
    outlying = rng.normal(size=(200, 200)) * np.r_[1e5, np.ones(199)][:, None]
    for X in (outlying, np.eye(700)[rng.integers(0, 700, 450)]):
        model = cs.PCA(wanted).fit(X := X.astype(np.float32))
        found, exact = (
            model.singular_values_[: model.rank_],
            centred_values(X)[: model.rank_],
        )
        assert np.abs(found / exact - 1).max() <= model.residual_ < 1e-4


def test_a_loose_tolerance_loses_no_component(rng):
    X = np.float32(
        rng.normal(size=(80, 4)) @ rng.normal(size=(4, 1500))
        + 1e-3 * rng.normal(size=(80, 1500))
    )
    model = cs.PCA(20, tol=2).fit(X)
    assert np.abs(model.singular_values_ / centred_values(X)[:20] - 1).max() <= min(
        model.residual_, 0.5
    )


def test_all_components_of_smooth_curves_bring_no_warning(rng):
    X = np.exp(-np.square(np.linspace(0, 20, 400) - 20 * rng.random((300, 1))))
    assert_allclose(
        cs.PCA().fit(X).singular_values_[:30], centred_values(X)[:30], rtol=1e-9
    )


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_the_residual_covers_sums_of_equal_terms(rng, dtype):
    for _ in range(20):
        A = np.full(
            (rng.integers(4000, 8000), rng.integers(10, 80)), rng.random(), dtype
        )
        result = cs.svd(A, 1)
        assert largest_residual(A, result) <= result.residual < 2e-5


def test_the_residual_of_values_from_a_factor(rng):
    for _ in range(60):
        A = rng.normal(size=(60, 40)) + 1j * rng.normal(size=(60, 40)) + 10
        result = cs.svd(A, 8, tol=1e-15)
        assert largest_residual(A, result) <= result.residual < 1e-11


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(35, 18), (13, 10), (24, 24)])
def test_the_residual_of_a_stack(rng, shape, dtype):
    A = rng.normal(size=(300, *shape)).astype(dtype)
    result = cs.svd(A, 1)
    largest = max(
        largest_residual(one, factors) for one, *factors in zip(A, *result, strict=True)
    )
    assert largest <= result.residual < 500 * np.finfo(dtype).eps


@pytest.mark.parametrize(
    ("dtype", "unit"),
    [("float32", 2.0**80), ("float64", 2.0**600), ("complex128", 2.0**80)],
)
def test_units_do_not_change_the_gradient_of_a_truncation(rng, optional, dtype, unit):
    torch = optional("torch")
    A, weights = (torch.tensor(rng.normal(size=(9, 5)).astype(dtype)) for _ in range(2))

    def gradient(truncate, scale):
        scaled = (A * scale).requires_grad_()
        return torch.autograd.grad((truncate(scaled) * weights).real.sum(), scaled)[
            0
        ].numpy()

    def by_torch(matrix):
        U, S, Vh = torch.linalg.svd(matrix)
        return (U[:, :2] * S[:2]) @ Vh[:2]

    for scale in (unit, 1 / unit):
        for truncate in (
            lambda M: cs.low_rank(M, 2),
            lambda M: cs.svd(M, 2).reconstruct(),
        ):
            assert_allclose(
                gradient(truncate, scale),
                gradient(by_torch, 1),
                atol=1e3 * np.finfo(dtype).eps,
            )


@pytest.mark.parametrize("shape", [(200, 40), (40, 200)])
def test_complex_tensors_give_factors_that_numpy_takes(torch, rng, optional, shape):
    A = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    with cs.settings(device="torch"):
        U, S, Vh = (part.numpy() for part in cs.svd(optional("torch").tensor(A), 3))
    assert_allclose(A @ Vh.conj().T, U * S, atol=1e-5)
