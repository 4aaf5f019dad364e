"""Sources of one profile, which no joint diagonalisation can tell apart."""

from functools import partial

import numpy as np
import pytest
from hard_sets import through
from reference import assert_same_basis

import commonsvd as cs


def mixed(rng, mixing, count=30, samples=None):
    """Covariances of five sources, of which the second and the fourth have one
    profile.
    """
    variances = rng.uniform(1, 4, (count, 1, 5))
    variances[:, :, 3] = variances[:, :, 1]
    if samples is None:
        return (mixing * variances) @ mixing.T
    X = mixing @ (np.sqrt(variances.mT) * rng.normal(size=(count, 5, samples)))
    return X @ X.mT


def assert_tie_spans(basis, mixing, tolerance):
    ((start, stop),) = basis.diagnosis.left.ties
    assert stop - start == 2 and f"sources {start}, {stop - 1}" in repr(basis)
    filters = (
        np.asarray(basis.U)
        if basis.whitening is None
        else basis.whitening[0] @ np.asarray(basis.U)
    )
    gains = (filters.T @ mixing)[start:stop] ** 2
    assert gains[:, [1, 3]].sum() > (1 - tolerance) * gains.sum()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("count", [3, 12, 100])
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_an_exact_tie_is_reported_and_stable(seed, whiten, count, dtype):
    rng = np.random.default_rng(seed)
    mixing = rng.normal(size=(5, 5))
    mixing = mixing if whiten else np.linalg.qr(mixing)[0]
    C = mixed(rng, mixing, count).astype(dtype)
    basis = cs.joint_diagonalize(C, whiten=whiten)
    assert_tie_spans(basis, mixing, 1e-5)
    assert_same_basis(basis, cs.joint_diagonalize(C[::-1], whiten=whiten), 1e-3)


@pytest.mark.parametrize("back_end", ["array", "chunks", "torch", "dask"])
def test_a_tie_within_the_noise_of_sample_covariances(rng, optional, back_end):
    mixing = rng.normal(size=(5, 5))
    C = mixed(rng, mixing, samples=2000)
    assert_tie_spans(
        through(back_end, partial(cs.joint_diagonalize, whiten=True), C, optional),
        mixing,
        1e-2,
    )


def test_the_other_solver_and_a_saved_model(rng, orthogonal, tmp_path):
    C = mixed(rng, mixing := orthogonal(5))
    cs.save(
        cs.refine(C, objective="diagonal", symmetric=True, method="lbfgs"),
        tmp_path / "model.npz",
    )
    assert_tie_spans(cs.load(tmp_path / "model.npz"), mixing, 1e-8)


@pytest.mark.parametrize(
    ("count", "noise"), [(1, 0), (2, 1e-4), (12, 0), (12, 0.1), (100, 0.3)]
)
def test_distinct_sources_have_no_ties(commuting, count, noise):
    C = commuting(count, noise=noise)[0]
    for shifted in (C, C + 1e6 * np.eye(5)):
        assert "ties" not in repr(cs.joint_diagonalize(shifted))
