import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import decomposition

import commonsvd as cs
from commonsvd.linalg.pca.routes import pca


def variances(rows, weights=None):
    rows = np.asarray(rows, float)
    return np.linalg.eigvalsh(np.cov((rows - rows[0]).T, aweights=weights))[::-1]


def test_worked_examples():
    flowers = [
        [5.1, 3.5, 1.4, 0.2],
        [4.7, 3.2, 1.3, 0.2],
        [7, 3.2, 4.7, 1.4],
        [6.4, 3.2, 4.5, 1.5],
    ]
    model = cs.PCA().fit([*flowers, [6.3, 3.3, 6, 2.5], [5.8, 2.7, 5.1, 1.9]])
    assert_allclose(model.singular_values_, [5.152, 1.163, 0.509, 0.015], atol=5e-4)
    assert_allclose(model.components_[0], [0.314, -0.047, 0.864, 0.392], atol=5e-4)
    model = cs.PCA(2).fit(
        sparse.csr_array(
            [[0, 1, 1, 0, 1], [0, 0, 1, 0, 1], [1, 1, 0, 1, 0], [1, 1, 0, 1, 0]]
        )
    )
    assert_allclose(model.singular_values_, [2.070, 0.683], atol=5e-4)
    assert_allclose(
        model.components_[0], [0.481, 0.272, -0.481, 0.481, -0.481], atol=5e-4
    )


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("shape", "wanted"),
    [
        ((60, 5), None),
        ((3000, 12), 4),
        ((40, 500), 6),
        ((300, 20), 0.9),
        ((300, 20), "mle"),
    ],
)
def test_agrees_with_scikit_learn(rng, shape, wanted, whiten):
    rows = rng.normal(size=shape) * (1 + 9 * 0.6 ** np.arange(shape[1])) + 5
    ours, theirs = (
        cs.PCA(wanted, whiten=whiten).fit(rows),
        decomposition.PCA(wanted, whiten=whiten, svd_solver="full"),
    )
    scores = theirs.fit_transform(rows)
    for name in (
        "explained_variance_",
        "explained_variance_ratio_",
        "singular_values_",
        "mean_",
        "noise_variance_",
    ):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9)
    signs = np.sign(np.sum(ours.components_ * theirs.components_, axis=1))
    assert_allclose(ours.transform(rows) * signs, scores, atol=1e-8)
    assert_allclose(
        ours.inverse_transform(scores * signs),
        theirs.inverse_transform(scores),
        atol=1e-8,
    )
    if not whiten:
        assert_allclose(ours.score_samples(rows), theirs.score_samples(rows))
        assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-8)
        assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-8)


@pytest.mark.parametrize("copies", [1, 400])
@pytest.mark.parametrize(
    "form", [np.asarray, sparse.csr_array, lambda rows: iter(np.array_split(rows, 7))]
)
@pytest.mark.parametrize(("shift", "dtype"), [(1e8, np.float64), (1e4, np.float32)])
def test_a_large_mean_costs_nothing(X, shift, dtype, form, copies):
    rows = np.tile((X + shift).astype(dtype), (copies, 1))
    model = cs.PCA().fit(form(rows))
    assert_allclose(model.explained_variance_, [8.84, 3.73, 1.04], atol=0.015)
    assert_allclose(
        model.explained_variance_,
        variances(rows),
        rtol=1e-5 if dtype == np.float32 else 1e-8,
    )
    scores = model.transform(rows if copies > 1 else form(rows))
    assert scores.dtype == dtype
    assert np.abs(scores.mean(axis=0, dtype=float)).max() < 1e-5


@pytest.mark.parametrize("rows", [100, 5000])
def test_small_components_survive(with_values, rows):
    values = np.array([1, 1e-4, 1e-9, 1e-12])
    half = with_values(rows, 4, values) / np.sqrt(2)
    assert_allclose(
        cs.PCA().fit(np.r_[half, -half]).singular_values_, values, rtol=1e-3
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("copies", [1, 5])
def test_columns_in_very_different_units(X, dtype, copies):
    units = np.array([1e6, 1, 1e-3])
    rows = np.tile((X * units).astype(dtype), (copies, 1))
    assert_allclose(
        cs.PCA().fit(rows).explained_variance_ / units**2, X.var(axis=0), rtol=0.02
    )


@pytest.mark.parametrize("shape", [(20, 3), (1, 3), (9000, 3), (30, 400)])
def test_constant_rows(shape):
    model = cs.PCA().fit(np.full(shape, 0.1))
    assert model.rank_ == 0
    assert not model.explained_variance_ratio_.any()
    assert not model.transform(np.full(shape, 0.1)).any()
    assert_allclose(
        model.components_ @ model.components_.T, np.eye(min(shape)), atol=1e-13
    )


@pytest.mark.parametrize(
    ("shift", "dtype"),
    [(0, np.float64), (1e8, np.float64), (0, np.float32), (100, np.float32)],
)
@pytest.mark.parametrize("shape", [(100, 5), (3000, 5), (30, 400)])
def test_null_components_are_zero_and_reported(rng, shape, shift, dtype):
    rows = (
        rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1])) + shift
    ).astype(dtype)
    with pytest.warns(cs.AccuracyWarning, match="last 2 of 4"):
        scores = cs.PCA(4, whiten=True).fit_transform(rows)
    assert_allclose(scores.var(axis=0, ddof=1), [1, 1, 0, 0], rtol=1e-4)


def test_signs_do_not_depend_on_row_order(rng):
    rows = rng.normal(size=(200, 2)) @ [[1, 0.8], [0, 0.6]]
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    for _ in range(20):
        assert_array_equal(
            np.sign(cs.PCA().fit(rng.permutation(rows)).components_), [[1, 1], [1, -1]]
        )


def test_noise_is_repeatable_and_accurate(rng):
    rows = rng.normal(size=(600, 600))
    model = cs.PCA(5).fit(rows)
    assert_array_equal(cs.PCA(5).fit_transform(rows), model.transform(rows))
    assert_allclose(model.explained_variance_, variances(rows)[:5], rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "cuts"),
    [((500, 6), [1, 2, 3, 200]), ((30, 300), [1, 11]), ((400, 3), range(1, 400))],
)
def test_partial_fit_is_exact(rng, shape, cuts):
    rows = rng.normal(size=shape) + 1e6
    model, whole = cs.PCA(3), cs.PCA(3).fit(rows)
    for batch in np.split(rows, cuts):
        model.partial_fit(batch)
        if len(cuts) < 9:
            assert np.isfinite(model.explained_variance_ratio_).all()
    assert model.n_samples_seen_ == len(rows)
    assert_allclose(model.components_, whole.components_, atol=1e-7)
    assert_allclose(
        model.explained_variance_ratio_, whole.explained_variance_ratio_, rtol=1e-8
    )


def test_partial_fit_goes_on_from_a_saved_fit(X, rng, tmp_path):
    cs.save(cs.PCA(1).fit(X[:300]), tmp_path / "m.npz")
    model = cs.load(tmp_path / "m.npz").partial_fit(sparse.csr_array(X[300:]))
    assert_allclose(model.explained_variance_, variances(X)[:1])
    wide = rng.normal(size=(30, 400))
    with pytest.raises(cs.InputError, match="give all rows to partial_fit"):
        cs.PCA(2).fit(wide).partial_fit(wide)


@pytest.mark.parametrize("shape", [(900, 400), (300, 1200)])
@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_rows_are_centred(rng, shape, weighted):
    dense = rng.random(shape) * (rng.random(shape) < 0.2)
    dense[:, 3] = 1e8 + 2 * rng.normal(size=shape[0])
    weights = rng.random(shape[0]) if weighted else None
    found, exact = (
        pca(sparse.csr_array(dense), 4, weights=weights),
        pca(dense, None, weights=weights),
    )
    assert_allclose(found.variances, variances(dense, weights)[:4], rtol=1e-6)
    assert_allclose(found.shares, exact.shares[:4], rtol=1e-6)
    assert_allclose(
        found.scores(sparse.csr_array(dense)),
        (dense - exact.mean) @ exact.axes[:4].T,
        atol=1e-3,
    )


def test_data_frame_names(X):
    frame = pd.DataFrame(X, columns=list("abc"), index=range(5, 1005))
    model = cs.PCA(2).set_output(transform="pandas")
    scores = model.fit_transform(frame)
    assert list(model.feature_names_in_) == list("abc")
    assert (list(scores.columns), scores.index[0]) == (["pca0", "pca1"], 5)
    pd.testing.assert_frame_equal(model.transform(frame[list("cba")]), scores)


def test_refusals(X):
    with pytest.raises(cs.InputError, match="largest allowed here is 3"):
        cs.PCA(4).fit(X)
    with pytest.raises(cs.InputError, match="second pass"):
        cs.PCA().fit_transform(iter([X]))
    rows = np.tile(X, (400, 1))
    rows[377_777, 2] = np.inf
    with pytest.raises(cs.InputError, match=r"X\[377777, 2\] is infinity"):
        cs.PCA().fit(rows)


@pytest.mark.filterwarnings("ignore:.*README")
def test_faces(data):
    faces = cs.read(data / "orl_faces").reshape(400, -1)
    model = cs.PCA().fit(faces)
    assert model.rank_ == 399
    assert_allclose(model.components_ @ model.components_.T, np.eye(400), atol=1e-11)
    assert_allclose(
        model.inverse_transform(model.transform(faces[:9])), faces[:9], atol=1e-8
    )


def test_mistakes_are_named(X):
    with pytest.raises(cs.InputError, match="whiten is 'no'"):
        cs.PCA(whiten="no").fit(X)
    with pytest.raises(ValueError, match="not fitted"):
        cs.plot.scree(cs.PCA())


def test_scores_of_long_sparse_rows_in_single_precision(rng):
    rows = (rng.random((6, 1_000_000), np.float32) < 0.3) * (
        0.1 + 0.2 / np.arange(1, 7, dtype=np.float32)
    )[:, None]
    model = cs.PCA(2).fit(sparse.csr_array(rows))
    exact = (rows - rows.mean(axis=0, dtype=float)) @ model.components_.T.astype(float)
    scores = model.transform(sparse.csr_array(rows))
    assert scores.dtype == np.float32
    assert_allclose(scores, exact, atol=1e-6 * np.abs(exact).max())


def flip(model):
    model.components_ *= -1


def forget_the_mean(model):
    model.mean_[:] = 0


def change_the_variances(model):
    model.explained_variance_ = model.explained_variance_ * 4
    model.noise_variance_ = 0.25


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("edit", [flip, forget_the_mean, change_the_variances])
def test_attributes_can_be_changed_as_in_scikit_learn(X, edit, whiten, tmp_path):
    rows = X + 5
    ours, theirs = (
        cs.PCA(2, whiten=whiten).fit(rows),
        decomposition.PCA(2, whiten=whiten).fit(rows),
    )
    fitted = ours.transform(rows)
    edit(ours)
    edit(theirs)
    cs.save(ours, tmp_path / "model.npz")
    for model in (ours, cs.load(tmp_path / "model.npz")):
        assert_allclose(model.transform(rows), theirs.transform(rows), atol=1e-10)
        assert_allclose(
            model.inverse_transform(fitted),
            theirs.inverse_transform(fitted),
            atol=1e-10,
        )
        assert whiten or np.allclose(
            model.score_samples(rows), theirs.score_samples(rows)
        )
    assert_array_equal(ours.fit(rows).transform(rows), fitted)


def test_components_can_be_selected(X):
    model = cs.PCA(whiten=True).fit(X)
    scores = model.transform(X)
    model.components_ = model.components_[1:]
    assert_allclose(model.transform(X), scores[:, 1:], atol=1e-12)
    model.mean_ = np.zeros(2)
    with pytest.raises(cs.InputError, match="mean_ has been given the shape"):
        model.transform(X)
