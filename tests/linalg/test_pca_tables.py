"""PCA of a table as it is: scales, weights, the count, varimax and sparse rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

import commonsvd as cs


def table(rng, rows, columns, rank=3):
    signal = rng.normal(size=(rows, rank)) * np.arange(2, 2 + rank)
    return signal @ rng.normal(size=(rank, columns)) + rng.normal(size=(rows, columns))


def in_chunks(X, size=70):
    return cs.Chunks(lambda: (X[k : k + size] for k in range(0, X.shape[0], size)))


FORMS = {
    "array": np.asarray,
    "float32": np.float32,
    "sparse": sparse.csr_array,
    "chunks": in_chunks,
    "sparse chunks": lambda X: in_chunks(sparse.csr_array(X)),
    "iterator": lambda X: iter(np.array_split(X, 3)),
    "sparse iterator": lambda X: map(sparse.csr_array, np.array_split(X, 3)),
}


@pytest.mark.parametrize("shape", [(400, 12), (90, 800)])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("weighted", [False, True])
def test_scaled_and_weighted(rng, shape, form, weighted):
    X = table(rng, *shape) * (rng.random(shape) < 0.6) * np.logspace(-4, 4, shape[1])
    X[:, 1] += 100 * X[:, 1].std()
    weights = rng.random(len(X)) if weighted else None
    mean = np.average(X, axis=0, weights=weights)
    covariance = np.cov(X.T, aweights=weights)
    scale = np.sqrt(covariance.diagonal())
    standard = (X - mean) / scale

    model = cs.PCA(3, scale=True).fit(FORMS[form](X), sample_weight=weights)
    correlation = covariance / np.outer(scale, scale)
    axes = model.components_.T
    assert_allclose(model.scale_, scale, rtol=1e-4)
    assert_allclose(correlation @ axes, axes * model.explained_variance_, atol=2e-4)
    largest = np.linalg.norm(
        standard * np.sqrt(weights if weighted else 1)[..., None], 2
    )
    total = np.sum((standard**2).T * (weights if weighted else 1))
    assert_allclose(model.explained_variance_ratio_[0], largest**2 / total, rtol=1e-5)
    scores = model.transform(FORMS[form](X))
    assert_allclose(scores, standard @ axes, atol=1e-3)
    rebuilt = (model.inverse_transform(scores) - mean) / scale
    assert_allclose(rebuilt, standard @ axes @ axes.T, atol=1e-3)


def test_scaled_passes_over_wide_rows(rng, monkeypatch):
    monkeypatch.setattr("commonsvd.engine.sources.resident.LOADED_BYTES", 0)
    X = table(rng, 60, 300) * rng.random(300)
    chunks = cs.Chunks(lambda: iter(np.split(X, 3)), 60)
    found, exact = (cs.PCA(2, scale=True).fit(rows) for rows in (chunks, X))
    assert_allclose(found.components_, exact.components_, atol=1e-6)


def test_a_constant_column_stays_without_weight(rng):
    X = np.c_[table(rng, 50, 4), np.full(50, 0.1)]
    model = cs.PCA(scale=True).fit(X)
    assert model.rank_ == 4
    assert model.scale_[-1] == 1
    assert_allclose(model.explained_variance_.sum(), 4)


def test_whole_weights_count_rows_and_others_are_relative(rng):
    X = table(rng, 40, 5)
    counts = rng.integers(4, size=40)
    repeated = cs.PCA(2).fit(X.repeat(counts, axis=0))
    counted = cs.PCA(2).fit(X, sample_weight=counts)
    assert_allclose(counted.explained_variance_, repeated.explained_variance_)
    assert_allclose(counted.limits(), repeated.limits())
    for factor in (1e-9, 1.01 / counts.sum(), 7.3):
        model = cs.PCA().fit(X, sample_weight=factor * counts)
        assert_allclose(model.get_covariance(), np.cov(X.T, aweights=counts))


@pytest.mark.parametrize("form", [pd.DataFrame, sparse.csr_array])
def test_weights_are_checked(rng, form):
    X = form(table(rng, 9, 3))
    with pytest.raises(cs.InputError, match="sample_weight has 2 entries"):
        cs.PCA().fit(X, sample_weight=[1, 2])


def test_labelled_weights_go_by_name(rng):
    X = pd.DataFrame(table(rng, 9, 3), list("abcdefghi"))
    weights = pd.Series(rng.random(9), X.index)
    first, second = (cs.PCA().fit(X, sample_weight=w) for w in (weights, weights[::-1]))
    assert_allclose(first.components_, second.components_)


def test_batches_go_on_from_a_saved_weighted_fit(rng, tmp_path):
    X = table(rng, 60, 5) * [1, 10, 100, 1, 1]
    weights = np.r_[np.ones(20), rng.random(40)]
    model = cs.PCA(2, scale=True).fit(X[:30], sample_weight=weights[:30])
    cs.save(model, tmp_path / "model.npz")
    model = cs.load(tmp_path / "model.npz").partial_fit(X[30:], None, weights[30:])
    whole = cs.PCA(2, scale=True).fit(X, sample_weight=weights)
    assert_allclose(model.transform(X), whole.transform(X))
    assert_allclose(model.explained_variance_, whole.explained_variance_)


@pytest.mark.parametrize(
    ("shape", "rank"), [((500, 20), 3), ((60, 400), 4), ((500, 8), 6), ((200, 30), 0)]
)
def test_auto_finds_the_planted_rank(rng, shape, rank):
    X = table(rng, *shape, rank) + 2 * table(rng, *shape, 0) * (rank < 6)
    if rank == 6:
        X += 30 * rng.normal(size=(500, 6)) @ np.linalg.qr(X.T @ X)[0][:, :6].T
    assert cs.PCA("auto").fit(X).n_components_ == max(rank, 1)
    with_constants = np.c_[X, np.ones(shape)]
    assert cs.PCA("auto").fit(with_constants).n_components_ == max(rank, 1)


def test_auto_without_noise(rng):
    X = rng.normal(size=(100, 5)) @ rng.normal(size=(5, 8))
    assert cs.PCA("auto").fit(X).n_components_ == 5


def test_auto_without_the_whole_spectrum(rng, monkeypatch):
    monkeypatch.setattr("commonsvd.linalg.pca.tables.complete._WHOLE_SPECTRUM_SIDE", 0)
    model = cs.PCA("auto").fit(table(rng, 300, 280, 40))
    assert model.n_components_ == 40


def test_varimax_reaches_the_best_of_kaisers_criterion(rng):
    X = table(rng, 300, 9)
    plain = cs.PCA(3, scale=True).fit(X)
    model = cs.PCA(3, scale=True, rotation="varimax").fit(X)

    def criterion(loadings):
        squares = loadings**2
        return (squares / squares.sum(axis=1, keepdims=True)).var(axis=0).sum()

    def loss(angles):
        return -criterion(plain.loadings_ @ Rotation.from_rotvec(angles).as_matrix())

    best = min(minimize(loss, start).fun for start in rng.normal(size=(4, 3)))
    assert_allclose(criterion(model.loadings_), -best, rtol=1e-8)
    assert_allclose(model.loadings_, plain.loadings_ @ model.rotation_)

    scores = model.transform(X)
    assert_allclose(np.cov(scores.T), np.diag(model.explained_variance_), atol=1e-10)
    assert_allclose(np.corrcoef(X.T, scores.T)[:9, 9:], model.loadings_)
    assert (np.diff(model.explained_variance_) < 0).all()
    rebuilt = plain.inverse_transform(plain.transform(X))
    assert_allclose(model.inverse_transform(scores), rebuilt)

    model.components_ = -model.components_[::-1]
    assert_allclose(model.transform(X), -scores[:, ::-1])
    model.components_ *= 2
    with pytest.raises(cs.InputError, match="only be flipped or reordered"):
        model.transform(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": "no"}, "scale is 'no'"),
        ({"missing": "drop"}, "missing is 'drop'"),
        ({"rotation": "promax"}, "rotation is 'promax'"),
        ({"n_components": "all"}, "'auto' or 'mle'"),
    ],
)
def test_options_are_checked(X, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.PCA(**options).fit(X)


@pytest.fixture
def cells(rng, tmp_path, optional, monkeypatch):
    """Sparse counts in an .h5ad file, which is read in several runs and never whole."""
    anndata = optional("anndata")
    counts = rng.poisson(0.2 * np.exp(table(rng, 300, 2600).clip(-9, 9) / 9))
    data = anndata.AnnData(sparse.csr_matrix(counts, dtype=np.float32))
    # Older releases cannot write pandas' own strings.
    data.var.index = pd.Index([f"gene{k}" for k in range(2600)], dtype=object)
    data.obs.index = data.obs.index.astype(object)
    data.write_h5ad(tmp_path / "cells.h5ad")
    monkeypatch.setattr("commonsvd.engine.sources.sparse_runs._RUN_ENTRIES", 60_000)
    monkeypatch.setattr("commonsvd.io.containers.stored_rows._STREAM_ABOVE_ENTRIES", 0)
    monkeypatch.delattr("commonsvd.io.containers.single_cell._require_entries")
    monkeypatch.setattr(anndata.abc.CSRDataset, "to_memory", None, raising=False)
    return counts.astype(float), anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")


def test_sparse_rows_on_disk(cli, cells):
    counts, backed = cells
    exact = cs.PCA(2, scale=True).fit_transform(counts)
    model = cs.PCA(2, scale=True)
    assert_allclose(model.fit_transform(backed), exact, atol=2e-3)
    assert model.feature_names_in_[-1] == "gene2599"
    values = np.linalg.svd(counts, compute_uv=False)[:2]
    assert_allclose(cs.TruncatedSVD(2).fit(backed).singular_values_, values, rtol=1e-5)

    cli.json("pca", "cells.h5ad", "-k", 2, "--standardize", "--model", "model.npz")
    cli.json("apply", "model.npz", "cells.h5ad", "-o", "scores.npy")
    assert_allclose(np.load("scores.npy"), exact, atol=2e-3)


@pytest.mark.parametrize("form", ["array", "sparse", "chunks", "sparse chunks"])
def test_truncated_svd(rng, form):
    X = (table(rng, 150, 40) + 3) * (rng.random((150, 40)) < 0.5)
    left, values, right = np.linalg.svd(X, full_matrices=False)
    model = cs.TruncatedSVD(3)
    scores = model.fit_transform(FORMS[form](X))
    assert_allclose(model.singular_values_, values[:3])
    assert_allclose(model.explained_variance_, scores.var(axis=0))
    shares = scores.var(axis=0) / X.var(axis=0).sum()
    assert_allclose(model.explained_variance_ratio_, shares)
    nearest = left[:, :3] * values[:3] @ right[:3]
    assert_allclose(model.inverse_transform(scores), nearest, atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_scaled_kernel(rng, form):
    X = table(rng, 40, 4) * [1, 10, 100, 1000]
    standard = X / X.std(axis=0, ddof=1)
    options = {"n_components": 2, "fit_inverse_transform": True}
    model = cs.KernelPCA(scale=True, **options).fit(form(X))
    exact = cs.KernelPCA(**options).fit(standard)
    scores = model.transform(X[:5])
    assert_allclose(scores, exact.transform(standard[:5]), atol=1e-9)
    rebuilt = exact.inverse_transform(scores) * X.std(axis=0, ddof=1)
    assert_allclose(model.inverse_transform(scores), rebuilt, rtol=1e-6)
