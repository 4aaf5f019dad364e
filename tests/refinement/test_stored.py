from pathlib import Path

import numpy as np
import pytest

import commonsvd as cs

FIXTURES = Path(__file__).parents[1] / "fixtures" / "v1"
TURN = np.array([[0.8, -0.6], [0.6, 0.8]])
DIAGONAL = np.array(
    [
        np.diag(pair)
        for pair in [(3.0, 1.0), (5.0, -2.0), (-4.0, 1.0), (2.0, 0.0), (6.0, 1.0)]
    ]
)
TURNED = TURN @ DIAGONAL @ TURN.T


def test_a_refined_basis_of_the_first_format():
    basis = cs.load(FIXTURES / "RefinedBasis.npz")  # refine(TURNED)
    np.testing.assert_allclose(basis.transform(TURNED), DIAGONAL, atol=1e-6)
    assert basis.converged and basis.objective == pytest.approx(-np.sum(DIAGONAL**4))


def test_a_mixture_of_the_first_format():
    model = cs.load(
        FIXTURES / "BasisMixture.npz"
    )  # two bases for TURNED twice over, and DIAGONAL
    A = np.concatenate([TURNED, DIAGONAL])
    assert model.predict(A).tolist() == [0] * 5 + [1] * 5
    np.testing.assert_allclose(
        model.inverse_transform(model.transform(A)), A, atol=1e-12
    )


def test_a_basis_from_your_own_objective_can_be_saved(tmp_path):
    basis = cs.refine(TURNED, cs.csvd(TURNED, center=True), objective=lambda C: -(C**4))
    cs.save(basis, tmp_path / "basis.npz")
    loaded = cs.load(tmp_path / "basis.npz")
    np.testing.assert_array_equal(loaded.transform(TURNED), basis.transform(TURNED))
    assert repr(loaded) == repr(basis)
