"""PCA with missing="fit"."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.linalg import subspace_angles
from scipy.stats import multivariate_normal

import commonsvd as cs
from commonsvd.linalg.pca.gaps.conditioning import FullGaussian

SHAPES = [(600, 10), (80, 150), (40, 1100)]


def table(rng, rows, columns, noise=1.0):
    signal = rng.normal(size=(rows, 3)) * [4, 3, 2] @ rng.normal(size=(3, columns))
    return signal + noise * rng.normal(size=(rows, columns)) + 10


def hidden(rng, X, share=0.2):
    return np.where(rng.random(X.shape) < share, np.nan, X)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", [False, True])
def test_the_fit_is_near_that_of_the_complete_table(rng, shape, scale):
    X = table(rng, *shape)
    gapped = hidden(rng, X)
    exact = cs.PCA(3, scale=scale).fit(X)
    model = cs.PCA(3, scale=scale, missing="fit")
    scores = model.fit_transform(gapped)
    assert subspace_angles(model.components_.T, exact.components_.T).max() < 0.12
    assert_allclose(model.explained_variance_, exact.explained_variance_, rtol=0.04)
    assert_allclose(model.noise_variance_, exact.noise_variance_, rtol=0.1)
    errors = (model.inverse_transform(scores) - X)[np.isnan(gapped)]
    assert errors.std() < 1.45  # the noise is 1, and the columns' means leave 5


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_rows_without_noise_are_recovered(rng, shape):
    X = table(rng, *shape, noise=0)
    model = cs.PCA(3, missing="fit")
    rebuilt = model.inverse_transform(model.fit_transform(hidden(rng, X, 0.1)))
    assert_allclose(rebuilt, X, atol=1e-3)


@pytest.mark.parametrize("shape", SHAPES[:2])
@pytest.mark.parametrize(("wanted", "count"), [("auto", 3), (0.8, 2), (None, None)])
def test_the_count_is_chosen_around_gaps(rng, shape, wanted, count):
    X = table(rng, *shape)
    model = cs.PCA(wanted, missing="fit").fit(hidden(rng, X))
    exact = cs.PCA(wanted).fit(X)
    assert model.n_components_ == exact.n_components_
    shares = exact.explained_variance_ratio_
    assert_allclose(model.explained_variance_ratio_, shares, atol=0.01)


def test_gaps_that_depend_on_another_column_bias_nothing(rng):
    X = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 4000)
    known = X[:, 0] < 0.3
    gapped = np.where(np.c_[known * False, ~known], np.nan, X)
    model = cs.PCA(missing="fit").fit(gapped)
    # With gaps in one column, the likeliest Gaussian follows from one regression.
    slope, intercept = np.polyfit(*X[known].T, 1)
    assert_allclose(model.mean_[1], intercept + slope * X[:, 0].mean(), atol=1e-3)
    assert_allclose(model.get_covariance()[0, 1], slope * X[:, 0].var(), rtol=3e-3)


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_without_gaps_nothing_changes(rng, shape):
    X = table(rng, *shape)
    scores = cs.PCA(2, missing="fit").fit_transform(X)
    assert_allclose(scores, cs.PCA(2).fit_transform(X), atol=1e-12)


def test_a_field_with_land_and_a_missing_day(rng, tmp_path):
    X = table(rng, 50, 200)
    sea = rng.random(200) < 0.7
    field = np.where(sea, X, np.nan)
    field[7] = np.nan
    exact = cs.PCA(2).fit(np.delete(X, 7, axis=0)[:, sea])
    cs.save(cs.PCA(2, missing="fit").fit(field), tmp_path / "model.npz")
    model = cs.load(tmp_path / "model.npz")
    assert_allclose(model.explained_variance_, exact.explained_variance_)
    assert_allclose(model.components_[:, sea], exact.components_, atol=1e-7)
    assert not model.components_[:, ~sea].any()
    scores = model.transform(field)
    assert_allclose(scores[8:], exact.transform(X[8:, sea]), atol=1e-5)
    assert_allclose(scores[7], 0, atol=1e-10)
    assert (np.isnan(model.inverse_transform(scores)) == ~sea).all()
    model.components_ *= -1
    assert_allclose(model.transform(field[:7]), -scores[:7])


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_every_form_gives_one_result(rng, shape, torch, da, monkeypatch):
    X = hidden(rng, table(rng, *shape))
    X[:, 2] = np.nan
    counts = rng.integers(1, 3, len(X))

    def scores(rows):
        model = cs.PCA(3, scale=True, missing="fit")
        return np.asarray(model.fit_transform(rows, sample_weight=counts))

    expected = scores(X)
    repeated = cs.PCA(3, scale=True, missing="fit").fit(X.repeat(counts, axis=0))
    assert_allclose(repeated.transform(X), expected, atol=0.02)
    forms = [
        np.ma.masked_array(np.nan_to_num(X), np.isnan(X)),
        X.astype(np.float32),
        sparse.csr_array(X),
        torch.from_numpy(X),
        da.from_array(X, (300, -1)),
    ]
    for rows in forms:
        assert_allclose(scores(rows), expected, atol=2e-3)
    monkeypatch.setattr("commonsvd.engine.sources.resident.SMALL_BYTES", 0)
    monkeypatch.setattr("commonsvd.engine.sources.resident.LOADED_BYTES", 0)
    chunks = cs.Chunks(lambda: iter(np.array_split(X, 3)))
    assert_allclose(scores(chunks), expected, atol=2e-3)


@pytest.mark.parametrize("factor", [1e-150, 1e150])
@pytest.mark.parametrize("shape", SHAPES[:2])
def test_units_do_not_matter(rng, shape, factor):
    X = hidden(rng, table(rng, *shape))
    X[:, 0] = np.where(np.isnan(X[:, 0]), np.nan, 0.1)
    first, second = (cs.PCA(3, missing="fit").fit_transform(x) for x in (X, X * factor))
    assert_allclose(second / factor, first, atol=1e-3)


@pytest.mark.parametrize("compiled", [False, True])
def test_conditioning_follows_the_textbook(rng, compiled):
    covariance = np.cov(rng.normal(size=(6, 30)))
    rows = hidden(rng, rng.normal(size=(40, 6)), 0.4)
    weights = rng.random(40)
    expected = rows.copy()
    spread = np.zeros((6, 6))
    for row, weight in zip(expected, weights, strict=True):
        gap = np.isnan(row)
        across = covariance[np.ix_(~gap, gap)]
        slopes = np.linalg.solve(covariance[np.ix_(~gap, ~gap)], across)
        row[gap] = row[~gap] @ slopes
        own = np.ix_(gap, gap)
        spread[own] += weight * (covariance[own] - across.T @ slopes)
    model = FullGaussian(np.linalg.inv(covariance), np.zeros(6))
    assert_allclose(model.fill(rows, weights, compiled), spread)
    assert_allclose(rows, expected, atol=1e-12)


@pytest.mark.parametrize("count", [2, 5])
def test_the_density_is_that_of_the_known_cells(rng, count):
    X = table(rng, 100, 5)
    model = cs.PCA(count, scale=True, missing="fit").fit(X)
    rows = X[:2].copy()
    rows[0, 3:] = np.nan
    mean, covariance = model.mean_, model.get_covariance()
    expected = [
        multivariate_normal(mean[:3], covariance[:3, :3]).logpdf(rows[0, :3]),
        multivariate_normal(mean, covariance).logpdf(rows[1]),
    ]
    assert_allclose(model.score_samples(rows), expected)


def test_refusals(rng):
    X = hidden(rng, table(rng, 50, 4))
    with pytest.raises(cs.InputError, match=r"is NaN.*missing='fit'"):
        cs.PCA().fit(X)
    with pytest.raises(cs.InputError, match="second pass"):
        cs.PCA(missing="fit").fit(iter([X]))
    with pytest.raises(cs.InputError, match="as Chunks"):
        cs.PCA(missing="fit").partial_fit(X)
    with pytest.raises(cs.InputError, match="only gaps"):
        cs.PCA(missing="fit").fit(X * np.nan)
    with pytest.warns(cs.ConvergenceWarning, match="did not settle"):
        model = cs.PCA(missing="fit", max_iter=2).fit(X)
    X[3, 1] = np.inf
    for method in (model.transform, model.fit):
        with pytest.raises(cs.InputError, match=r"X\[3, 1\] is infinity"):
            method(X)
