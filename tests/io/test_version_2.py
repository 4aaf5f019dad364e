"""Models written at format version 2 must open in every later release."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from stored_models import FITS, FRAME, has_nan, use

import commonsvd as cs

FOLDER = Path(__file__).parents[1] / "fixtures" / "v2"


@pytest.mark.parametrize("path", sorted(FOLDER.iterdir()), ids=lambda path: path.stem)
def test_each_opens_and_works(path):
    assert not has_nan(use(cs.load(path)))


def test_labels_still_match():
    pca, basis = (
        cs.load(FOLDER / "labelled_PCA.npz"),
        cs.load(FOLDER / "labelled_basis.npz").basis_,
    )
    assert pca.to_pandas().columns.tolist() == FRAME.columns.tolist()
    assert basis.to_pandas()[0].index.tolist() == FRAME.index.tolist()
    assert_allclose(
        pca.transform(FRAME.iloc[:, ::-1]),
        (FRAME - FRAME.mean()) @ pca.components_.T,
        atol=1e-14,
    )
    assert_allclose(
        basis.transform(FRAME.iloc[::-1, ::-1]),
        basis.U.T @ FRAME.to_numpy() @ basis.V,
        atol=1e-14,
    )


@pytest.mark.parametrize("name", ["cosine features", "flat Gaussian", "far Gaussian"])
def test_kernels_give_the_scores_of_a_new_fit(name, rng):
    stored, rows = (
        cs.load(FOLDER / f"{name.replace(' ', '_')}.npz"),
        np.random.default_rng(1).random((4, 3)),
    )
    assert_allclose(stored.eigenvalues_, (fresh := FITS[name](rng)).eigenvalues_)
    assert_allclose(
        stored.transform(rows), fresh.transform(rows), rtol=1e-6, atol=1e-12
    )


def test_an_index_keeps_its_spelling():
    index = cs.load(FOLDER / "scripts.npz")
    assert [index.search(query)[0].index for query in ("C#", "C++", "كتاب")] == [
        0,
        1,
        2,
    ]
