import itertools

import numpy as np
import pytest
from reference import assert_same_basis
from scipy.io import loadmat
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import commonsvd as cs

pytestmark = pytest.mark.filterwarnings("error::commonsvd.ConvergenceWarning")


def off_diagonal(C):
    return np.sum(C**2 * (1 - np.eye(C.shape[1])))


def plain_jacobi(C):
    """Cardoso and Souloumiac's sweeps, one dense rotation at a time."""
    for _, (p, q) in itertools.product(
        range(25), itertools.combinations(range(C.shape[1]), 2)
    ):
        g = np.stack([C[:, p, p] - C[:, q, q], 2 * C[:, p, q]])
        x, y = np.linalg.eigh(g @ g.T)[1][:, 1]
        angle, turn = np.arctan(y / x) / 2, np.eye(C.shape[1])
        turn[np.ix_([p, q], [p, q])] = [
            [np.cos(angle), -np.sin(angle)],
            [np.sin(angle), np.cos(angle)],
        ]
        C = turn.T @ C @ turn
    return C


@pytest.mark.parametrize("count", [3, 12, 100])  # the last is reduced first
def test_matches_plain_sweeps(commuting, rng, count):
    C, weights = commuting(count, noise=0.1)[0], rng.uniform(0, 2, count)
    roots = np.sqrt(weights)[:, None, None]
    basis = cs.joint_diagonalize(C, weights)
    assert basis.objective == pytest.approx(
        off_diagonal(plain_jacobi(C * roots)), rel=1e-8
    )
    assert basis.objective == pytest.approx(
        off_diagonal(basis.transform(C) * roots), rel=1e-11
    )
    assert np.array_equal(basis.U, basis.V)


@pytest.mark.parametrize("count", [1, 12, 100])
def test_commuting_matrices_become_diagonal_to_rounding(commuting, count):
    C, U = commuting(count)
    for shifted, allowed in ((C, 1e-26), (C + 1e6 * np.eye(5), 1e-18)):
        basis = cs.joint_diagonalize(shifted)
        assert off_diagonal(basis.transform(C)) < allowed * np.sum(C**2)
        np.testing.assert_allclose(np.abs(U.T @ basis.U).max(axis=0), 1, atol=1e-12)


@pytest.mark.parametrize("count", [12, 100])
def test_faint_directions_are_found_too(rng, orthogonal, count):
    U = orthogonal(5)
    C = (U * rng.uniform(1, 4, (count, 1, 5)) * [1, 1e-3, 1e-9, 1e-9, 1e-10]) @ U.T
    np.testing.assert_allclose(
        np.abs(U.T @ cs.joint_diagonalize(C).U).max(axis=0), 1, atol=1e-6
    )


def test_multiples_of_the_identity_need_no_turn():
    basis = cs.joint_diagonalize(np.arange(1.0, 40)[:, None, None] * np.eye(3))
    assert basis.objective == 0
    np.testing.assert_array_equal(basis.U, np.eye(3))


def test_whitening_undoes_any_mixing(rng):
    mixing = rng.normal(size=(5, 5)) * [[1e4], [1], [1], [1], [1e-4]]
    C = (mixing * rng.uniform(1, 4, (30, 1, 5))) @ mixing.T
    basis = cs.joint_diagonalize(C, whiten=True)
    D = basis.transform(C)
    assert off_diagonal(D) < 1e-10
    np.testing.assert_allclose(D.mean(axis=0), np.eye(5), atol=1e-6)


@pytest.mark.parametrize("count", [12, 100])
def test_units_order_and_back_end_change_nothing(commuting, rng, torch, da, count):
    C = commuting(count, noise=0.1)[0]
    C.flags.writeable = False
    basis = cs.joint_diagonalize(C)
    for other in (
        C * 1e200,
        C * 1e-200,
        rng.permutation(C),
        list(C),
        np.asfortranarray(C),
        da.from_array(C, 5),
    ):
        assert_same_basis(cs.joint_diagonalize(other), basis, 1e-8)
    assert_same_basis(cs.joint_diagonalize((C * 1e30).astype(np.float32)), basis, 1e-4)
    with cs.settings(device="torch"):
        found = cs.joint_diagonalize(torch.tensor(C))
    assert isinstance(found.U, torch.Tensor)
    assert_same_basis(found, basis, 1e-8)


def test_bad_sets(commuting):
    C = commuting()[0]
    uneven, gap = C.copy(), C.copy()
    uneven[4, 3, 1] += 0.01
    uneven[4] *= 1e-20
    gap[2, 1, 1] = np.inf
    for bad, options, message in [
        (uneven, {}, r"C\[4\] is not symmetric: entry \(3, 1\)"),
        (gap, {}, r"C\[2, 1, 1\] is infinity"),
        (C[:, :3], {}, "3×5"),
        (C * 0, {}, "all zero"),
        (-C, {"whiten": True}, "not positive definite"),
        (iter([C]), {}, "second pass"),
    ]:
        with pytest.raises(cs.InputError, match=message):
            cs.joint_diagonalize(bad, **options)


def test_eeg_pipeline(data):
    eeg = loadmat(data / "eeg" / "MotorImagery.mat", simplify_cells=True)["data"]
    C, labels, train, test = (
        np.moveaxis(eeg["data"], -1, 0),
        eeg["labels"],
        eeg["idxTraining"] - 1,
        eeg["idxTest"] - 1,
    )
    features = np.log(
        np.diagonal(
            cs.joint_diagonalize(C[train], whiten=True).transform(C), axis1=1, axis2=2
        )
    )
    classifier = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(
        features[train], labels[train]
    )
    assert classifier.score(features[test], labels[test]) >= 0.76
