"""Whitening by covariances that are singular."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import commonsvd as cs


def average_referenced(rng, signals, products):
    """Covariances of eight channels less their mean, with the signals and their
    products in these dtypes.
    """
    mixing = rng.normal(size=(8, 8))
    X = (
        mixing @ (rng.normal(size=(40, 8, 300)) * rng.uniform(0.5, 2, (40, 8, 1)))
    ).astype(signals)
    X = (X - X.mean(axis=1, keepdims=True)).astype(products)
    return X @ X.mT


@pytest.mark.parametrize("fit", [cs.csvd, cs.joint_diagonalize])
@pytest.mark.parametrize("precisions", ["ddd", "fdd", "fff", "ddf", "ffd"])
def test_average_referenced_channels(rng, tmp_path, fit, precisions):
    C = average_referenced(rng, *precisions[:2]).astype(precisions[2])
    cs.save(fit(C, whiten=True), tmp_path / "model.npz")
    basis, tolerance = (
        cs.load(tmp_path / "model.npz"),
        1e-10 if precisions == "ddd" else 1e-3,
    )
    D = basis.transform(C)
    assert_allclose(D.mean(axis=0), np.eye(7), atol=tolerance)
    assert_allclose(basis.inverse_transform(D), C, atol=tolerance * C.max() / 100)
    # Any seven of the channels hold the same signals.
    fewer = fit(C[:, 1:, 1:].astype(float), whiten=True)
    assert_allclose(basis.left_values[:7], fewer.left_values, rtol=max(tolerance, 1e-4))


def test_a_dead_channel_a_copy_and_a_pair(rng):
    X = rng.normal(size=(30, 5, 50)) * np.array([1e3, 1, 0, 1e-3, 1])[:, None]
    X[:, 4] = X[:, 1]
    Y = rng.normal(size=(30, 4, 50))
    C = X @ X.mT
    assert_allclose(
        cs.csvd(C, whiten=True).transform(C).mean(axis=0), np.eye(3), atol=1e-8
    )
    assert cs.csvd(X @ Y.mT, whiten=(C.mean(axis=0), np.eye(4))).rank == (3, 4)


def test_a_faint_source_is_kept(rng):
    mixing = np.linalg.qr(rng.normal(size=(4, 4)))[0] * [1, 1, 1, 1e-5]
    C = (mixing * rng.uniform(1, 4, (30, 1, 4))) @ mixing.T
    assert_allclose(
        cs.joint_diagonalize(C, whiten=True).transform(C).mean(axis=0),
        np.eye(4),
        atol=1e-4,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_real_eeg(data, dtype):
    X = (
        np.load(data / "eeg_raw" / "eeglab.npy")[:30_000]
        .astype(dtype)
        .reshape(60, 500, 32)
    )
    X = X - X.mean(axis=2, keepdims=True)
    C = X.mT @ X
    assert_allclose(
        cs.joint_diagonalize(C, whiten=True).transform(C).mean(axis=0),
        np.eye(31),
        atol=1e-3,
    )
