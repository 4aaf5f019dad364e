"""Errors, residuals, outliers, automatic ranks and stability."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import commonsvd as cs


def planted(rng, count=60, shape=(20, 16), ranks=(4, 3), noise=0.1):
    U = np.linalg.qr(rng.normal(size=(shape[0], ranks[0])))[0]
    V = np.linalg.qr(rng.normal(size=(shape[1], ranks[1])))[0]
    C = rng.normal(size=(count, *ranks)) * np.linspace(2, 1, ranks[0])[:, None]
    C *= np.linspace(2, 1, ranks[1])
    return U @ C @ V.T + noise * rng.normal(size=(count, *shape))


def lost(basis, A):
    return A - basis.inverse_transform(basis.transform(A))


def angles(first, second):
    return np.degrees(np.arccos(np.minimum(abs((first.conj() * second).sum(0)), 1)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"center": True},
        {"side": "right"},
        {"side": "left"},
        {"whiten": (np.diag(np.arange(1.0, 21)), np.eye(16) + 0.3), "center": True},
    ],
)
@pytest.mark.parametrize("factor", [1, 1 + 2j, 1e-170, 1e170])
def test_residuals_are_those_of_the_reconstruction(rng, options, factor):
    A = planted(rng)
    if isinstance(factor, complex):
        A = A + 1j * planted(rng)
    basis = cs.csvd(A * factor, rank=3, **options)
    residuals = basis.residuals(A * factor)
    expected = np.linalg.norm(lost(basis, A * factor) / factor, axis=(1, 2))
    assert_allclose(residuals / abs(factor), expected, rtol=1e-10)
    assert residuals.error == pytest.approx(basis.error)


def test_the_summary_gives_the_true_error(rng):
    A = planted(rng)
    basis = cs.csvd(A, rank=2, p=0.5)
    error = np.linalg.norm(lost(basis, A)) / np.linalg.norm(A)
    assert basis.describe()["error"] == pytest.approx(error)
    assert f"{error:.4g}" in repr(basis) and f"{error:.4g}" in basis._repr_html_()
    assert "error" in cs.refine(A, rank=2, objective="energy").describe()
    assert cs.csvd(iter([A]), rank=2).describe()["error_at_most"] >= error * 0.99


def test_a_faint_error_is_measured_by_the_residuals(rng):
    A = planted(rng, noise=1e-11)
    basis = cs.csvd(A, rank=(4, 3))
    error = np.linalg.norm(lost(basis, A)) / np.linalg.norm(A)
    assert basis.describe()["error_at_most"] > error
    assert basis.residuals(A).error == pytest.approx(error, rel=1e-3)
    assert not len(basis.residuals(A).outliers)


def test_outliers_are_named_and_labels_stay_text(rng):
    A = planted(rng, noise=0.02)
    A[5] += 0.3 * rng.normal(size=A.shape[1:])
    named = {f"<b>run {k}</b>": matrix for k, matrix in enumerate(A)}
    residuals = cs.csvd(named, rank=(4, 3)).residuals(named)
    assert residuals.outlier_names == ["<b>run 5</b>"]
    assert residuals.to_pandas().query("outlier").index.tolist() == ["<b>run 5</b>"]
    assert pickle.loads(pickle.dumps(residuals)).outliers.tolist() == [5]
    assert type(residuals[:3]) is type(residuals + 1) is np.ndarray
    assert isinstance(residuals.max(), float)
    for result in (residuals, cs.csvd(named, rank=(4, 3), robust=True)):
        assert "&lt;b&gt;run 5" in result._repr_html_()
        assert "<b>" not in result._repr_html_()


def test_a_long_group_is_no_outlier(rng):
    mixing = rng.normal(size=(3, 12))
    groups = [
        rng.normal(size=(rows, 3)) @ mixing + 0.1 * rng.normal(size=(rows, 12))
        for rows in [30] * 10 + [3000]
    ]
    basis = cs.csvd(groups, side="right", rank="auto")
    assert basis.rank[1] == 3
    residuals = basis.residuals(groups)
    expected = [np.linalg.norm(X - X @ basis.V @ basis.V.T) for X in groups]
    assert_allclose(residuals, expected)
    assert not len(residuals.outliers)


@pytest.mark.parametrize("size", [1, 30, 1000])
@pytest.mark.parametrize(
    "options", [{"rank": (4, 3)}, {"rank": "auto", "center": True}, {"rank": 0.9}]
)
def test_a_robust_fit_is_that_of_the_clean_matrices(rng, size, options):
    A = planted(rng, count=100)
    A[::10] = 2 * size * planted(rng, count=10, ranks=(2, 2))
    basis = cs.csvd(A, robust=True, **options)
    assert basis.outliers == list(range(0, 100, 10))
    clean = cs.csvd(np.delete(A, basis.outliers, 0), **options)
    assert_allclose(basis.U, clean.U, atol=1e-8)
    assert basis.error == pytest.approx(clean.error)


def test_a_robust_fit_of_a_clean_set_is_the_plain_one(rng):
    A = planted(rng)
    basis = cs.csvd(A, rank=(4, 3), robust=True)
    assert basis.outliers == [] and cs.csvd(A).outliers is None
    assert_allclose(basis.V, cs.csvd(A, rank=(4, 3)).V)


@pytest.mark.parametrize("options", [{}, {"center": True}, {"p": 0.5}])
def test_auto_finds_the_planted_ranks(rng, options):
    for _ in range(10):
        ranks = tuple(rng.integers(1, 9, 2).tolist())
        A = planted(rng, ranks=ranks, noise=0.3)
        assert cs.csvd(A, rank="auto", **options).rank == ranks


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_auto_without_noise(rng, dtype):
    assert cs.csvd(planted(rng, noise=0).astype(dtype), rank="auto").rank == (4, 3)


def test_auto_on_a_long_side(rng, monkeypatch):
    monkeypatch.setattr("commonsvd.basis.csvd.auto_rank.ITERATED_SIDE_FOR_PRODUCTS", 99)
    A = planted(rng, count=30, shape=(200, 16), noise=0.2)
    assert cs.csvd(A, rank="auto").rank == (4, 3)


def test_pure_noise_has_rank_zero_and_that_basis_works(rng, tmp_path):
    A = rng.normal(size=(50, 9, 7)) + 5
    model = cs.CommonSVD("auto", center=True, refine="l4").fit(A)
    cs.save(model, tmp_path / "model.npz")
    model = cs.load(tmp_path / "model.npz")
    basis = model.basis_
    assert basis.rank == (0, 0) and basis.error == 1 and "rank 0×0" in repr(basis)
    assert basis.transform(A).shape == (50, 0, 0)
    assert_allclose(lost(basis, A), A - A.mean(0))
    assert_allclose(model.inverse_transform(model.transform(A))[7], A.mean(0))
    assert_allclose(basis.residuals(A), np.linalg.norm(A - A.mean(0), axis=(1, 2)))


@pytest.mark.parametrize(
    "options", [{}, {"p": 0.5, "center": True}, {"normalize": "unit", "q": 2}]
)
def test_stability_is_that_of_a_plain_bootstrap(rng, options):
    A = planted(rng, count=25)
    basis = cs.csvd(A, rank=3, **options)
    draws = np.random.default_rng(3)
    fits = [
        cs.csvd(A[draws.integers(25, size=25)], rank=3, **options) for _ in range(20)
    ]
    found = basis.stability(A, n_resamples=20, random_state=3)
    for own, side in zip(found, "UV", strict=True):
        moved = [angles(getattr(basis, side), getattr(fit, side)) for fit in fits]
        assert_allclose(own, np.quantile(moved, 0.95, axis=0), atol=1e-6)
    assert found.left_bands.shape == (2, 20, 3)


def test_stability_of_other_bases(rng):
    A = planted(rng, count=20, shape=(5, 5), ranks=(3, 3))
    covariances = A @ A.mT
    for basis, data in [
        (cs.mean_svd(A + 3, rank=1), A + 3),
        (cs.refine(A, rank=3, objective="energy"), A),
        (cs.csvd(covariances, whiten=True, symmetric=True), covariances),
        (cs.csvd(A, rank=3, whiten=(np.eye(5) + 0.2, np.eye(5))), A),
    ]:
        with np.testing.assert_no_warnings():
            found = basis.stability(data, n_resamples=4)
        assert found.left.shape == basis.rank[:1] and found.left_span < 15


def test_stability_refuses_or_warns(rng):
    A = planted(rng)
    basis = cs.csvd(A, rank=2, p=np.sqrt)
    with pytest.raises(cs.InputError, match="your own p"):
        basis.stability(A)
    with pytest.raises(cs.InputError, match="at least 3"):
        basis.stability(A[:2], p=np.sqrt)
    with pytest.warns(cs.AccuracyWarning, match="does not give this basis"):
        basis.stability(planted(rng), n_resamples=2, p=np.sqrt)


def test_dorrit_has_unstable_vectors(data):
    A = np.load(data / "fluorescence" / "dorrit.npy")
    found = cs.csvd(A, rank=4).stability(A)
    assert max(found.left[2:].min(), found.right[2:].min()) > 30


@pytest.mark.parametrize("options", [{"robust": True}, {"rank": "auto"}])
def test_one_pass_is_refused(rng, options):
    A = planted(rng)
    with pytest.raises(cs.InputError, match="second pass"):
        cs.csvd(iter([A]), **options)
    with pytest.raises(cs.InputError, match="whole set at once"):
        cs.CommonSVD(**options).partial_fit(A)


def test_the_estimator_and_its_file(rng, tmp_path):
    A = planted(rng)
    A[3] *= 100
    table = pd.DataFrame(A.reshape(60, -1), [f"s{k}" for k in range(60)])
    model = cs.CommonSVD("auto", robust=True, refine="energy", shape=(20, 16))
    cs.save(model.fit(table), tmp_path / "model.npz")
    model = cs.load(tmp_path / "model.npz")
    assert model.outliers_ == [3] and model.basis_.rank == (4, 3) and model.error_ < 0.3
    assert model.basis_.describe()["outliers_left_out"] == "s3"
    assert model.residuals(table).outlier_names == ["s3"]
    assert model.stability(table, n_resamples=3).left_span < 5


def test_tensors_dask_and_chunks(rng, torch, da):
    A = planted(rng)
    A[3] *= 100
    expected = cs.csvd(A, rank="auto", robust=True).residuals(A)
    tensor = torch.from_numpy(A)
    for data in (tensor, da.from_array(A, 30), cs.Chunks(lambda: iter([A[:9], A[9:]]))):
        basis = cs.csvd(data, rank="auto", robust=True)
        assert basis.outliers == basis.find_outliers(data).tolist() == [3]
        assert_allclose(basis.residuals(data), expected)
    with cs.settings(device="torch"):
        assert isinstance(basis.residuals(tensor), torch.Tensor)
