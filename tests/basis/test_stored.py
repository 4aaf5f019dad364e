"""Models written at format version 1 must open in every later release."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from reference import sum_error, sums

import commonsvd as cs
from commonsvd.io.stored.classes import CLASSES

FOLDER = Path(__file__).parents[1] / "fixtures" / "v1"
X = np.sin(np.arange(1, 181.0).reshape(12, 3, 5) ** 2)
A = X @ X.mT


def test_a_basis():
    basis = cs.load(FOLDER / "Basis.npz")
    values, vectors = np.linalg.eigh(sums(A, p=2, center=True, whiten=True)[0])
    assert_allclose(basis.left_values, values[::-1])
    assert_allclose(np.abs(basis.U), np.abs(vectors[:, :0:-1]), atol=1e-10)
    assert_allclose(
        basis.transform(A),
        cs.csvd(A, p=2, rank=2, center=True, whiten=True).transform(A),
        atol=1e-10,
    )
    assert "12" in repr(basis)
    assert basis.energy_kept is None and "energy" not in repr(basis)


def test_an_estimator_goes_on_learning():
    model = cs.load(FOLDER / "CommonSVD.npz")
    assert_allclose(
        model.transform(A),
        (model.U_.T @ (A - A[:8].mean(axis=0)) @ model.V_).reshape(12, 4),
        atol=1e-12,
    )
    model.set_params(rank=None).partial_fit(A[8:])
    assert sum_error(model.basis_, *sums(A, center=True)) < 1e-12


def test_every_public_class_that_can_be_saved_has_a_fixture():
    within_models = {"Labels", "Diagnosis", "SideDiagnosis", "Peak", "Resonance"}
    stored = {type(cs.load(path)) for path in FOLDER.parent.glob("v*/*.npz")}
    for name in set(CLASSES) & set(cs.__all__) - within_models:
        assert getattr(cs, name) in stored
