"""`parafac`: planted components, tensorly's optimum, and fluorescence."""

import numpy as np
import pytest
import tensorly
from numpy.testing import assert_allclose
from tensorly.decomposition import parafac as peer_parafac

import commonsvd as cs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def planted(shape, rank, noise=0.0):
    rng = np.random.default_rng(0)
    factors = [rng.random((side, rank)) ** 3 for side in shape]
    X = tensorly.cp_to_tensor((np.ones(rank), factors))
    return X + noise * X.std() * rng.normal(size=shape), factors


def congruence(fit, true):
    """The worst cosine between a true component and the nearest one found."""
    cosines = [
        np.asarray(found).T @ vectors / np.linalg.norm(vectors, axis=0)
        for found, vectors in zip(fit.factors, true, strict=True)
    ]
    return np.prod(cosines, axis=0).max(axis=0).min()


@pytest.mark.parametrize(
    ("shape", "rank"),
    [((6, 20, 15), 3), ((3, 20, 15), 5), ((6, 7, 5, 8), 4), ((25, 25, 25), 17)],
)
def test_planted_components_are_recovered(shape, rank):
    X, true = planted(shape, rank)
    weights, factors = fit = cs.parafac(X, rank)
    assert congruence(fit, true) > 1 - 1e-6 and fit.error < 1e-6
    assert_allclose(tensorly.cp_to_tensor((weights, factors)), X, atol=1e-5)
    assert_allclose(fit.reconstruct(slice(1, 3)), X[1:3], atol=1e-5)
    assert (np.diff(weights) <= 0).all()


def test_with_noise_it_does_as_well_as_tensorly():
    X, _ = planted((10, 20, 15), 4, 0.3)
    peer = tensorly.cp_to_tensor(peer_parafac(X, 4, 2000, tol=1e-12, linesearch=True))
    fit = cs.parafac(X, 4)
    norm = np.linalg.norm(X)
    assert fit.error == pytest.approx(np.linalg.norm(fit.reconstruct() - X) / norm)
    assert fit.error < np.linalg.norm(peer - X) / norm + 1e-8


def test_a_matrix_gets_the_error_of_its_svd():
    X, _ = planted((10, 8), 5)
    shares = np.linalg.svdvals(X) / np.linalg.norm(X)
    assert cs.parafac(X, 2).error == pytest.approx(np.linalg.norm(shares[2:]))


def test_the_core_consistency_is_that_of_its_definition():
    X, _ = planted((6, 7, 8), 3, 0.2)
    fit = cs.parafac(X, 3)
    A, B, C = (factor * np.cbrt(fit.weights) for factor in fit.factors)
    core = np.linalg.lstsq(np.kron(np.kron(A, B), C), X.ravel())[0].reshape(3, 3, 3)
    core[np.diag_indices(3, 3)] -= 1
    assert fit.core_consistency == pytest.approx(100 * (1 - (core**2).sum() / 3))
    assert fit.core_consistency > 90


def test_components_that_cancel_are_named():
    X = np.zeros((2, 2, 2))  # of rank three, and a limit of arrays of rank two
    X[0, 0, 1] = X[0, 1, 0] = X[1, 0, 0] = 1
    with pytest.warns(cs.AccuracyWarning, match="components 0, 1 .* cancel"):
        assert cs.parafac(X, 2).cancelling == (0, 1)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_gaps_and_new_samples(nonnegative):
    X, true = planted((12, 20, 15), 3, 0.02)
    gapped = np.where(np.random.default_rng(1).random(X.shape) < 0.4, np.nan, X)
    fit = cs.parafac(gapped, 3, nonnegative=nonnegative, missing="fit")
    assert congruence(fit, true) > 0.999 and fit.gaps == np.isnan(gapped).sum()
    assert all((factor >= 0).all() for factor in fit.factors) == nonnegative
    assert_allclose(fit.transform(gapped, missing="fit"), fit.scores, atol=1e-3)
    assert_allclose(fit.transform(X[2]), fit.scores[2], atol=0.02)
    assert_allclose(fit.inverse_transform(fit.scores), fit.reconstruct())
    with pytest.raises(cs.InputError, match='missing="fit"'):
        cs.parafac(gapped, 3, nonnegative=nonnegative)


def test_every_back_end_and_scale(monkeypatch, optional):
    monkeypatch.setattr("commonsvd.basis.multiway.projections.SMALL_BYTES", 0)
    torch, array = optional("torch"), optional("dask.array")
    X, true = planted((12, 9, 8), 3)
    for data in (
        X * 1e200,
        X * 1e-200,
        X.astype(np.float32),
        cs.Chunks(lambda: np.split(X, [1, 7])),
        array.from_array(X, (5, 5, 8)),
        torch.from_numpy(X),
    ):
        with cs.settings(device="torch" if torch.is_tensor(data) else None):
            fit = cs.parafac(data, 3)
        assert torch.is_tensor(fit.weights) == torch.is_tensor(data)
        assert congruence(fit, true) > 1 - 1e-5
    assert not cs.parafac(np.zeros((3, 4, 5)), 2).weights.any()


def test_fluorescence(data):
    amino = np.load(data / "fluorescence" / "amino.npy")
    fit = cs.parafac(amino, 3)
    pure = np.linalg.svd(amino[:3], full_matrices=False).U[:, :, 0]
    assert abs(pure @ fit.factors[1]).max(axis=1).min() > 0.999
    assert fit.error < 0.025050 and fit.core_consistency > 99
    dorrit = np.load(data / "fluorescence" / "dorrit.npy")
    assert cs.parafac(dorrit, 4).error < 0.298370
