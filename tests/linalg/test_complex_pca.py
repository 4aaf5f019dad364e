"""PCA and eigenmatrices of complex data, against the SVD of the centred rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import commonsvd as cs
from commonsvd.linalg.pca import routes


def table(rng, count=60, width=7):
    def noise(*shape):
        return rng.normal(size=shape) + 1j * rng.normal(size=shape)

    side = min(count, width)
    sizes = np.maximum(0.6 ** np.arange(side), 1e-3)
    return noise(count, side) * sizes @ noise(side, width) + 5 * noise(width)


def assert_matches(model, X, tol=1e-10, scale=1):
    centred = (X - X.mean(axis=0)) / scale
    _, values, axes = np.linalg.svd(centred, full_matrices=False)
    count = model.n_components_
    assert_allclose(model.singular_values_, values[:count], rtol=tol)
    assert model.explained_variance_.dtype.kind == "f"
    overlaps = np.sum(model.components_ * axes[:count].conj(), axis=1)
    assert_allclose(np.abs(overlaps), 1, rtol=tol)
    scores = model.transform(X)
    kept = centred @ axes[:count].conj().T @ axes[:count] * scale + X.mean(axis=0)
    assert_allclose(model.inverse_transform(scores), kept, atol=1e3 * tol)


@pytest.mark.parametrize("shape", [(60, 7), (9, 40), (20_000, 12), (300, 900)])
@pytest.mark.parametrize("scale", [False, True])
def test_each_shape(rng, shape, scale):
    X = table(rng, *shape)
    model = cs.PCA(3, scale=scale, tol=1e-12).fit(X)
    assert_matches(model, X, scale=X.std(axis=0, ddof=1) if scale else 1)


@pytest.mark.parametrize("scale", [False, True])
def test_by_passes(rng, monkeypatch, scale):
    monkeypatch.setattr(routes, "_suits_copy", lambda *_: False)
    X = table(rng, 300, 900)
    model = cs.PCA(3, scale=scale, tol=1e-12).fit(X)
    assert_matches(model, X, scale=X.std(axis=0, ddof=1) if scale else 1)


@pytest.mark.parametrize("form", [csr_array, lambda X: iter(np.array_split(X, 4))])
def test_other_forms(rng, form):
    X = table(rng)
    assert_matches(cs.PCA(3).fit(form(X)), X)


@pytest.mark.parametrize("count", [60, 20_000])
def test_single_precision_stays(rng, count):
    X = table(rng, count).astype(np.complex64)
    model = cs.PCA(3).fit(X)
    assert model.transform(X).dtype == model.mean_.dtype == np.complex64
    assert model.singular_values_.dtype == np.float32
    assert_matches(model, X.astype(complex), tol=1e-5)


def test_batches_and_the_file(rng, tmp_path):
    X = table(rng)
    X[:20] = X[:20].real
    model = cs.PCA(3).fit(X[:20].real).partial_fit(X[20:45])
    cs.save(model, tmp_path / "model.npz")
    model = cs.load(tmp_path / "model.npz").partial_fit(X[45:])
    assert_matches(model, X)
    assert_allclose(model.transform(X.real), model.transform(X.real + 0j))


def test_covariances_weights_and_whitening(rng):
    X = table(rng)
    counts = rng.integers(1, 4, len(X))
    model = cs.PCA(whiten=True).fit(X, sample_weight=counts)
    assert_allclose(model.get_covariance(), np.cov(X.T, fweights=counts))
    assert_allclose(
        model.get_precision() @ model.get_covariance(), np.eye(7), atol=1e-9
    )
    white = np.cov(model.transform(X).T, fweights=counts)
    assert_allclose(white, np.eye(7), atol=1e-9)
    assert_allclose(model.inverse_transform(model.transform(X)), X)


def test_tensors(rng, torch):
    X = table(rng, 20_000)
    scores = cs.PCA(2).fit_transform(torch.from_numpy(X))
    assert_allclose(scores.numpy(), cs.PCA(2).fit_transform(X), atol=1e-9)


def test_eigenmatrices(rng):
    X = table(rng, 30, 12)
    matrices, variances = cs.eigenmatrices(X.reshape(30, 4, 3), rank=2)
    values, vectors = np.linalg.eigh(np.cov(X.T))
    assert_allclose(variances, values[:-3:-1])
    overlaps = np.sum(matrices.reshape(2, 12).conj() * vectors.T[:-3:-1], axis=1)
    assert_allclose(np.abs(overlaps), 1)


def test_what_needs_real_rows(rng):
    X = table(rng)
    for options in ({"rotation": "varimax"}, {"n_components": "mle"}):
        with pytest.raises(cs.InputError, match="needs real rows"):
            cs.PCA(**options).fit(X)
    with pytest.raises(cs.InputError, match="Complex"):
        cs.PCA(2, missing="fit").fit(X)
    model = cs.PCA(2).fit(X)
    for method in (model.score_samples, model.monitor, model.contributions):
        with pytest.raises(cs.InputError, match="needs real rows"):
            method(X.real)
    with pytest.raises(cs.InputError, match="needs real rows"):
        model.limits()
    X = table(rng, 20_000)
    X[5, 3] = complex(1, np.nan)
    with pytest.raises(cs.InputError, match=r"X\[5, 3\]"):
        cs.PCA(2).fit(X)
