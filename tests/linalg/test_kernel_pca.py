import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import decomposition
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel

import commonsvd as cs
from commonsvd.kernels.pairwise import exponential
from commonsvd.linalg.kernel_pca import landmarks
from commonsvd.linalg.kernel_pca import routes as components
from commonsvd.linalg.kernel_pca.functions import Kernel
from commonsvd.linalg.kernel_pca.tiles import KernelMatrix


def assert_agrees(model, rows, new, rtol, atol, **options):
    scores = model.fit_transform(rows)
    theirs = decomposition.KernelPCA(
        model.n_components, eigen_solver="arpack", random_state=0, **options
    ).fit(rows)
    assert_allclose(model.eigenvalues_, theirs.eigenvalues_, rtol=rtol)
    signs = np.sign(np.sum(model.eigenvectors_ * theirs.eigenvectors_, axis=0))
    expected = theirs.transform(new)
    assert_allclose(
        model.transform(new) * signs, expected, atol=atol * np.abs(expected).max()
    )
    assert_allclose(
        model.transform(rows), scores, atol=min(atol, 1e-5) * np.abs(scores).max()
    )


@pytest.fixture
def by_landmarks(monkeypatch):
    monkeypatch.setattr(components, "EXACT_ROWS", 0)
    monkeypatch.setattr(components, "FALLBACK_ROWS", 0)
    monkeypatch.setattr(components, "FEW_FEATURES", 0)
    monkeypatch.setattr(landmarks, "SAMPLE_ROWS", 1200)


@pytest.mark.filterwarnings("ignore:the kernel is not positive definite")
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "sigmoid", "cosine"])
@pytest.mark.parametrize(
    ("count", "rtol", "atol"), [(200, 1e-9, 1e-7), (1300, 1e-4, 1e-3)]
)
def test_agrees_with_scikit_learn(rng, kernel, count, rtol, atol):
    rows, new = (rng.normal(size=(n, 4)) * [2, 1.5, 1, 0.5] + 0.3 for n in (count, 20))
    assert_agrees(
        cs.KernelPCA(3, kernel, memory=1e6), rows, new, rtol, atol, kernel=kernel
    )


@pytest.mark.parametrize(
    ("kernel", "rtol", "atol"), [("rbf", 1e-5, 1e-3), ("poly", 1e-7, 1e-3)]
)
@pytest.mark.parametrize("memory", [1e6, 1e7, 1e9])
def test_kept_and_recomputed_strips_agree(rng, monkeypatch, kernel, rtol, atol, memory):
    monkeypatch.setattr(components, "FEW_FEATURES", 0)
    rows, new = (rng.normal(size=(n, 4)) * [2, 1.5, 1, 0.5] + 0.3 for n in (2309, 20))
    assert_agrees(
        cs.KernelPCA(6, kernel, memory=memory), rows, new, rtol, atol, kernel=kernel
    )


def test_a_value_repeated_more_often_than_the_block_is_wide():
    corners = (np.arange(2**11)[:, None] >> np.arange(11) & 1).astype(float)
    # The kernel is a Kronecker power of [[1, q], [q, 1]], whose eigenvalues are 1 + q
    # and 1 − q.
    q = np.exp(-0.3)
    expected = [(1 + q) ** 10 * (1 - q)] * 11 + [(1 + q) ** 9 * (1 - q) ** 2] * 2
    assert_allclose(
        cs.KernelPCA(13, gamma=0.3).fit(corners).eigenvalues_, expected, rtol=1e-4
    )


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "cosine"])
def test_sparse_rows(kernel):
    rows = sparse.random_array((150, 300), density=0.05, rng=0).toarray()
    rows[7] = 0
    dense, model = (
        cs.KernelPCA(3, kernel).fit(rows),
        cs.KernelPCA(3, kernel).fit(sparse.csr_array(rows)),
    )
    for fitted, new in [
        (model, rows),
        (model, sparse.csr_array(rows)),
        (dense, sparse.csr_array(rows)),
    ]:
        assert_allclose(fitted.transform(new), dense.transform(rows), atol=1e-6)


def test_precomputed_and_own_kernels(X):
    rows, new = X[:80], X[80:90]
    expected = cs.KernelPCA(3, gamma=0.1).fit(rows).transform(new)
    given = cs.KernelPCA(3, "precomputed").fit(rbf_kernel(rows, gamma=0.1))
    assert_allclose(
        given.transform(rbf_kernel(new, rows, gamma=0.1)), expected, atol=1e-9
    )
    for function in (
        rbf_kernel,
        lambda x, y, gamma: np.exp(-gamma * np.sum((x - y) ** 2)),
    ):
        model = cs.KernelPCA(3, function, kernel_params={"gamma": 0.1}).fit(rows)
        assert_allclose(model.transform(new), expected, atol=1e-9)


def test_two_pairs_of_the_identity_kernel():
    for n in [*range(5, 101), 1100]:
        model = cs.KernelPCA(2, "precomputed").fit(np.eye(n))
        assert_allclose(model.eigenvalues_, [1, 1])


@pytest.mark.parametrize("count", [None, 60])
def test_an_indefinite_kernel_gives_its_positive_part(X, count):
    centring = np.eye(60) - 1 / 60
    values = np.linalg.eigvalsh(
        centring @ np.tanh(X[:60] @ X[:60].T / 3 + 1) @ centring
    )[::-1]
    with pytest.warns(cs.AccuracyWarning, match="negative part"):
        model = cs.KernelPCA(count, "sigmoid").fit(X[:60])
    assert_allclose(
        model.eigenvalues_,
        values.clip(0) if count else values[values > 1e-12],
        atol=1e-12,
    )
    assert_allclose(model.negative_eigenvalue_, values[-1])
    assert np.isfinite(model.transform(X)).all()


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "cosine"])
@pytest.mark.filterwarnings("ignore:the kernel tells no two rows apart")
def test_constant_rows(kernel):
    assert not cs.KernelPCA(2, kernel).fit_transform(np.full((20, 3), 0.1)).any()


@pytest.mark.filterwarnings("error")
def test_extreme_widths(rng):
    rows = rng.normal(size=(1100, 3)) * [3, 2, 1]
    flat = cs.KernelPCA(3, gamma=1e-9).fit(rows)
    assert_allclose(
        flat.eigenvalues_, 2e-9 * cs.PCA().fit(rows).singular_values_ ** 2, rtol=1e-4
    )
    assert (
        np.count_nonzero(cs.KernelPCA(30, tol=0.5).fit(rows[:, :1] / 30).eigenvalues_)
        < 15
    )
    for scale in (1e9, 1e200):
        assert_allclose(cs.KernelPCA(2).fit(rows[:50] * scale).eigenvalues_, [1, 1])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_pre_images(X, kernel):
    rows = X[:60] + 10
    model = cs.KernelPCA(
        3 if kernel == "linear" else 10, kernel, 0.02, fit_inverse_transform=True
    ).fit(rows)
    assert_allclose(
        model.inverse_transform(model.transform(rows)).mean(axis=0), rows.mean(axis=0)
    )
    new = X[60:200] + 10
    error = np.linalg.norm(
        model.inverse_transform(model.transform(new)) - new
    ) / np.linalg.norm(new - 10)
    # scikit-learn's regression has no intercept, so it is given centred rows.
    theirs = decomposition.KernelPCA(
        model.n_components,
        kernel=kernel,
        gamma=0.02,
        fit_inverse_transform=True,
        alpha=1e-3,
    )
    restored = theirs.fit(rows - 10).inverse_transform(theirs.transform(new - 10))
    assert error < (
        1e-12
        if kernel == "linear"
        else np.linalg.norm(restored - (new - 10)) / np.linalg.norm(new - 10)
    )
    with pytest.raises(NotFittedError, match="fit_inverse_transform"):
        cs.KernelPCA(2).fit(rows).inverse_transform([[0, 0]])


@pytest.mark.usefixtures("by_landmarks")
@pytest.mark.parametrize("kernel", ["rbf", "poly", "cosine"])
def test_landmarks(rng, kernel):
    rows, new = (rng.normal(size=(n, 3)) * [1.5, 1, 0.6] for n in (2500, 20))
    rows[1234] = 9
    assert_agrees(cs.KernelPCA(3, kernel), rows, new, 1e-4, 1e-2, kernel=kernel)


@pytest.mark.usefixtures("by_landmarks")
def test_landmarks_on_each_back_end(rng, torch, da):
    rows = rng.normal(size=(1500, 2)) * [1, 0.5]
    expected = cs.KernelPCA(2).fit_transform(rows)
    assert_allclose(
        cs.KernelPCA(2).fit_transform(da.from_array(rows, chunks=(400, 2))),
        expected,
        atol=1e-5,
    )
    with cs.settings(device="torch"):
        assert_allclose(
            cs.KernelPCA(2).fit_transform(torch.tensor(rows)).numpy(),
            expected,
            atol=1e-5,
        )


def test_too_little_memory_gives_a_true_bound(rng, request):
    rows = rng.normal(size=(2500, 8))
    exact = cs.KernelPCA(5).fit(rows).eigenvalues_
    request.getfixturevalue("by_landmarks")
    with pytest.warns(cs.AccuracyWarning, match="memory budget"):
        model = cs.KernelPCA(5, memory=1e6).fit(rows)
    assert (
        model.error_bound_ / 5
        < np.abs(model.eigenvalues_ / exact - 1).max()
        <= model.error_bound_
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compiled_exponential(dtype):
    values = -np.r_[0, np.geomspace(1e-12, 1e4, 5000), np.inf].astype(dtype)
    expected = np.exp(values.astype(float))
    exponential(values, compiled=True)
    assert_allclose(values, expected, rtol=0, atol=2 * np.finfo(dtype).eps)


@pytest.mark.parametrize("width, route_is_fused", [(3, True), (60, False)])
@pytest.mark.parametrize("count", [1, 7, 19])
def test_compiled_passes_give_the_kernel_matrix(width, route_is_fused, count, rng):
    rows = rng.normal(size=(2311, width))
    block = rng.normal(size=(len(rows), count))
    matrix = KernelMatrix(Kernel("rbf", 1 / width), rows, memory=4e6, single=True)
    assert matrix.compiled and matrix.is_fused == route_is_fused
    expected = rbf_kernel(rows) @ block
    for _ in range(2):  # the second pass reads the strips that were kept
        assert_allclose(matrix.times(block), expected, atol=1e-6 * len(rows) ** 0.5)


def test_the_model_does_not_share_the_rows(X):
    rows = X[:50].copy()
    model = cs.KernelPCA(2).fit(rows)
    before = model.transform(X)
    rows[:] = 0
    assert_allclose(model.transform(X), before)


def test_refusals(X, tmp_path):
    for model, rows, message in [
        (cs.KernelPCA(9), X[:8], "largest allowed here is 8"),
        (cs.KernelPCA(2, "precomputed"), X, "square"),
        (cs.KernelPCA(2, "precomputed"), np.triu(np.ones((500, 500))), "not symmetric"),
        (cs.KernelPCA(2, lambda x, y: x[0] * y[1]), X[:9], "not symmetric"),
        (cs.KernelPCA(2, "gauss"), X, "choose one of"),
        (cs.KernelPCA(2, gamma=-1), X, "gamma"),
        (cs.KernelPCA(2, "poly"), X * 1e200, "lower gamma"),
        (cs.KernelPCA(), np.ones((10**6, 1)), "would need"),
    ]:
        with pytest.raises(cs.InputError, match=message):
            model.fit(rows)
    with pytest.raises(cs.InputError, match="your own function"):
        cs.save(cs.KernelPCA(2, rbf_kernel).fit(X[:9]), tmp_path / "m.npz")


def test_rows_that_the_kernel_cannot_tell_apart_are_reported(X):
    with pytest.warns(cs.AccuracyWarning, match="no two rows apart"):
        assert not cs.KernelPCA(2).fit_transform(X[:50] * 1e-200).any()
