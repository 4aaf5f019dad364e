"""Every route of `svd` and `PCA` on hard families, in both precisions, against
float64 LAPACK or mpmath.
"""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import commonsvd as cs
from commonsvd.engine.sources import resident
from commonsvd.linalg.pca import routes as pca
from commonsvd.linalg.products import operators
from commonsvd.linalg.products import streamed_operator as streamed

pytestmark = pytest.mark.filterwarnings("error")


def scaled_part(A, where, factor):
    A[where] *= factor
    return A


def rare_classes(A, rng):
    classes = np.zeros(len(A), int)
    classes[rng.choice(len(A), 6, replace=False)] = [1, 1, 1, 2, 2, 3]
    return 0.01 * A + 5 * rng.normal(size=(4, A.shape[1]))[classes]


FAMILIES = {
    "plain": lambda A, rng: A,
    "outlying rows": lambda A, rng: scaled_part(A, [0, len(A) // 2, -1], 1e4),
    "rare classes": rare_classes,
    "offset": lambda A, rng: A + 1e5,
    "huge column": lambda A, rng: scaled_part(A, np.s_[:, 2], 3e6),
    "huge row": lambda A, rng: scaled_part(A, 0, 1e8),
    "equal runs": lambda A, rng: np.repeat(A[:8] + 2, -(-len(A) // 8), axis=0)[
        : len(A)
    ],
    "two levels": lambda A, rng: 0.1 * (0.5 * A.std() < A) + 0.07,
    "constant columns": lambda A, rng: np.where(np.arange(A.shape[1]) % 3 == 1, 0.1, A),
}
# Direct; the Gram matrix, and beyond one chunk; iterated on each side; most of the
# triplets.
SHAPES = {
    "small": (40, 12),
    "narrow": (2500, 20),
    "long": (40_000, 8),
    "square": (450, 400),
    "wide": (150, 700),
}
RANK = 5


def family(name, shape, dtype):
    rng = np.random.default_rng([len(name), *shape])
    A = rng.normal(size=shape) / np.arange(1, shape[1] + 1) ** 0.7
    return FAMILIES[name](A, rng).astype(dtype)


def in_passes(A, monkeypatch):
    monkeypatch.setattr(resident, "SMALL_BYTES", 0)
    monkeypatch.setattr(resident, "LOADED_BYTES", 0)
    monkeypatch.setattr(streamed, "COPIED_BYTES", 0)
    monkeypatch.setattr(pca, "COPIED_BYTES", 0)
    monkeypatch.setattr(streamed.SourceOperator, "gram_side", 100)
    return cs.Chunks(lambda: np.array_split(A, 3))


def assert_within(found, exact, bound, most):
    """The bound holds, beside the reference's own rounding, and the error is small
    whatever the bound.
    """
    errors = np.abs(found - exact) - 4e-16 * exact[0]
    assert (errors <= bound * exact).all()
    assert (errors <= most * exact).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", FAMILIES)
def test_svd(name, shape, dtype, monkeypatch):
    A = family(name, SHAPES[shape], dtype)
    wide = A.astype(float)
    exact = np.linalg.svdvals(wide)[:RANK]
    for form in (
        np.asarray,
        sparse.csr_array,
        aslinearoperator,
        lambda A: in_passes(A, monkeypatch),
    ):
        U, S, Vh = result = cs.svd(form(A), RANK)
        assert result.converged and U.dtype == S.dtype == Vh.dtype == dtype
        seen = np.arange(RANK) < result.numerical_rank()
        assert_within(S, exact, np.where(seen, result.residual, np.inf), 4e-6)
        for gaps in (wide @ Vh.T - U * S, wide.T @ U - Vh.T * S):
            assert (np.linalg.norm(gaps, axis=0) <= result.residual * S)[seen].all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", FAMILIES)
def test_pca(name, shape, dtype, monkeypatch):
    A = family(name, SHAPES[shape], dtype)
    centred = A.astype(float) - A[1]
    centred -= centred.mean(axis=0)
    exact = np.linalg.svdvals(centred)
    noise = np.sum(exact[RANK:] ** 2) / (len(A) - 1) / (min(A.shape) - RANK)
    once = lambda A: iter(np.array_split(A, 4))  # noqa: E731
    for form in (
        np.asarray,
        sparse.csr_array,
        once,
        lambda A: in_passes(A, monkeypatch),
    ):
        model = cs.PCA(RANK).fit(form(A))
        assert_within(
            model.singular_values_,
            exact[:RANK],
            model.residual_,
            2e-5 if dtype == np.float32 else 1e-6,
        )
        assert_allclose(
            model.noise_variance_, noise, rtol=5e-3, atol=1e-24 * exact[0] ** 2
        )
        reached = np.linalg.norm(centred @ model.components_.T, axis=0)
        assert_allclose(
            reached, exact[:RANK], rtol=1e-4, atol=4 * np.finfo(dtype).eps * exact[0]
        )


@pytest.mark.parametrize("factor", [1e10, 1e14, 1e20])
@pytest.mark.parametrize("where", [np.s_[:, 4], np.s_[7]], ids=["column", "row"])
def test_a_huge_row_or_column_against_mpmath(rng, where, factor):
    A = scaled_part(rng.normal(size=(36, 28)), where, factor)
    with mpmath.workdps(50):
        exact = np.array(
            mpmath.svd_r(mpmath.matrix(A.tolist()), compute_uv=False).T.tolist()[0],
            float,
        )
    for matrix in (A, A.T):
        assert_allclose(cs.svd(matrix).S, exact, rtol=1e-9)
        assert_allclose(cs.svd(matrix, full_matrices=True).S, exact, rtol=1e-9)
        assert_allclose(cs.svd(matrix, 4).S, exact[:4], rtol=1e-6)


@pytest.mark.parametrize("factor", [1e12, 1e20])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_units_of_one_column(shape, form, factor):
    """In the limit, the other values are those of the other columns less their part
    along the huge one.
    """
    A = family("plain", SHAPES[shape], float)
    for centre, fit in [
        (0, lambda A: cs.svd(A, 4).S),
        (1, lambda A: cs.PCA(4).fit(A).singular_values_),
    ]:
        rows = A - centre * A.mean(axis=0)
        along = rows[:, 3] / np.linalg.norm(rows[:, 3])
        exact = np.linalg.svdvals(rows - np.outer(along, along @ rows))[:3]
        assert_allclose(
            fit(form(scaled_part(A.copy(), np.s_[:, 3], factor)))[1:], exact, rtol=1e-6
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("excess", [2e-4, 1e-5, 1e-7])
@pytest.mark.parametrize("leading", [[], [30.0]])
def test_one_larger_value_among_many_equal_ones(leading, excess, dtype):
    values = np.r_[leading, 1 + excess, np.ones(200_000)].astype(dtype)
    rank = len(leading) + 1
    result = cs.svd(sparse.diags_array(values), rank)
    assert_within(
        result.S.astype(float), values[:rank].astype(float), result.residual, 1e-6
    )


@pytest.mark.parametrize("spacing", [3e-7, 3e-6, 3e-5])
def test_a_tight_cluster_larger_than_the_block(spacing):
    values = np.r_[1 - spacing * np.arange(40), np.linspace(0.5, 0.1, 600)]
    for seed in range(8):
        result = cs.svd(sparse.diags_array(values), 3, random_state=seed)
        assert_within(result.S, values[:3], result.residual, 1e-6)


@pytest.mark.parametrize("steps", [2, 5, 12])
def test_the_bound_of_an_early_stop(rng, steps):
    A = rng.normal(size=(500, 450))
    with pytest.warns(cs.ConvergenceWarning):
        result = cs.svd(A, 3, max_iter=steps)
    assert_within(result.S, np.linalg.svdvals(A)[:3], result.residual, 1)


def test_a_large_matrix_is_widened_a_chunk_at_a_time(monkeypatch):
    A = family("huge column", SHAPES["square"], np.float32) * np.float32(1e20)
    monkeypatch.setattr(streamed, "COPIED_BYTES", 0)
    monkeypatch.setattr(operators.DenseOperator, "widened", None)
    assert_allclose(cs.svd(A, 3).S, np.linalg.svdvals(A.astype(float))[:3], rtol=1e-6)


def test_the_variance_of_the_stored_numbers(X):
    rows = (X + 1e7).astype(np.float32)
    exact = np.linalg.eigvalsh(np.cov((rows - rows[0]).T.astype(float)))[::-1]
    for model in (
        cs.PCA().fit(rows),
        cs.PCA().fit(np.tile(rows, (5, 1))),
        cs.PCA().partial_fit(rows),
    ):
        assert_allclose(model.explained_variance_, exact, rtol=1e-3)


@pytest.mark.parametrize("compiled", [False, True])
def test_rows_that_mislead_a_sample(rng, compiled, monkeypatch):
    monkeypatch.setattr(
        "commonsvd.engine.kernel_choices.worth_compiling", lambda *_: compiled
    )
    rows = (rng.normal(size=(32_000, 3)) + 1000).astype(np.float32)
    rows[0] = [6000, -4000, 6000]
    exact = np.linalg.eigvalsh(np.cov(rows.T.astype(float)))[-1]
    assert_allclose(cs.PCA(1).fit(rows).explained_variance_, exact, rtol=1e-5)


def test_an_operator_with_a_false_adjoint_is_refused():
    def fourier(inverse, dtype=complex):
        return LinearOperator(
            (256, 256),
            lambda x: np.fft.fft(x, axis=0),
            lambda y: inverse(y),
            dtype=dtype,
        )

    with pytest.raises(cs.InputError, match="not the adjoint"):
        cs.svd(fourier(lambda y: np.fft.ifft(y, axis=0)), 1)
    with pytest.raises(cs.InputError, match="complex dtype"):
        cs.svd(fourier(lambda y: 256 * np.fft.ifft(y, axis=0), float), 1)
    assert_allclose(cs.svd(fourier(lambda y: 256 * np.fft.ifft(y, axis=0)), 1).S, 16)


def test_an_operator_that_rounds_more_than_it_declares(rng):
    A = family("plain", SHAPES["square"], np.float32)
    rounding = LinearOperator(
        A.shape,
        lambda x: A @ x.astype(A.dtype),
        lambda y: A.T @ y.astype(A.dtype),
        dtype=float,
    )
    result = cs.svd(rounding, 3)
    assert_within(
        result.S, np.linalg.svdvals(A.astype(float))[:3], result.residual, 1e-6
    )


@pytest.mark.parametrize("solver", ["arpack", "covariance_eigh"])
def test_exact_solvers_give_sparse_axes_to_full_precision(solver):
    rows = sparse.random_array((400, 300), density=0.3, rng=0, format="csr")
    exact = np.linalg.eigh(np.cov(rows.toarray().T))[1].T[::-1][:10]
    axes = cs.PCA(10, svd_solver=solver).fit(rows).components_
    assert_allclose(axes, exact * np.sign(np.vecdot(axes, exact))[:, None], atol=1e-11)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(60, 8), (3000, 8), (500, 450)])
def test_tied_variances_are_reported(with_values, shape, dtype, tmp_path):
    half = with_values(shape[0] // 2, shape[1], [5, 3, 3, 2, 1, 1, 0.5])
    rows = np.r_[half, -half].astype(dtype)
    assert cs.PCA(1).fit(rows).ties_ == []
    assert cs.PCA(4).fit(rows).ties_ == [(1, 3)]
    cs.save(cs.PCA(5).fit(rows), tmp_path / "model.npz")
    assert cs.load(tmp_path / "model.npz").ties_ == [(1, 3), (4, 6)]
