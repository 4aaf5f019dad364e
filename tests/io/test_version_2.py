"""Models written at format version 2 must open in every later release."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from stored_models import FITS, FRAME, has_nan, use

import commonsvd as cs

FOLDER = Path(__file__).parents[1] / "fixtures" / "v2"


@pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.npz")), ids=lambda path: path.stem
)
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


def _values(*shape):
    return np.sin(np.arange(1.0, np.prod(shape) + 1) ** 2).reshape(shape)


GAPPED = np.where(np.eye(2, 4), np.nan, _values(2, 4))
QUESTIONS = {
    "adapters": lambda bases: bases.layers["query"].transform(_values(1, 4, 3)),
    "one_side": lambda model: model.basis_.transform(_values(1, 2, 3)),
    "complex": lambda model: abs(model.transform(1j * _values(1, 4, 3))),
    "robust_basis": lambda model: [*model.outliers_, model.error_],
    "PCA_with_every_option": lambda pca: pca.transform(GAPPED),
    "truncated_SVD": lambda model: model.transform(_values(2, 3)),
    "scaled_kernel": lambda model: model.transform(_values(2, 3)),
    "regression": lambda fit: fit.standard_errors,
    "ridge": lambda fit: fit.predict(_values(2, 3)),
    "imputer": lambda model: model.transform(GAPPED),
    "sources": lambda model: model.transform(_values(2, 2)),
    "spatial_patterns": lambda model: model.transform(_values(1, 3, 20)),
    "Tucker": lambda fit: fit.reconstruct()[0],
    "PARAFAC": lambda fit: fit.reconstruct()[0],
    "events": lambda model: model.recommend(3, 5),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", QUESTIONS)
def test_each_answers_as_when_it_was_stored(name):
    answers = json.loads((FOLDER / "answers.json").read_text("utf-8"))
    answer = QUESTIONS[name](cs.load(FOLDER / f"{name}.npz"))
    assert_allclose(np.ravel(answer), answers[name], rtol=1e-7, atol=1e-10)
