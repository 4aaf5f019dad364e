import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import assert_same_basis, graded_set
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import commonsvd as cs


def test_in_a_pipeline_on_sets_and_on_tables():
    digits = load_digits()
    scores = []
    for X, shape in ((digits.images, None), (pd.DataFrame(digits.data), (8, 8))):
        pipeline = make_pipeline(cs.CommonSVD(shape=shape), RidgeClassifier())
        search = GridSearchCV(pipeline, {"commonsvd__rank": [2, 6]}, cv=2).fit(
            X, digits.target
        )
        assert search.best_params_ == {"commonsvd__rank": 6}
        scores.append(search.best_score_)
    assert scores[0] == scores[1] > 0.85


@pytest.mark.parametrize(
    "options", [{}, {"p": 0.5, "normalize": "unit"}, {"center": True, "q": 2}]
)
def test_batches_equal_one_fit(rng, tmp_path, options):
    A, w = graded_set(rng, 60, 5, 4) + 3, rng.random(60)
    model = cs.CommonSVD(3, **options).partial_fit(A[:1], sample_weight=w[:1])
    model.partial_fit(A[1:20], sample_weight=w[1:20])
    cs.save(model, tmp_path / "model.npz")
    model = cs.load(tmp_path / "model.npz").partial_fit(A[20:], sample_weight=w[20:])
    expected = cs.csvd(A, w, rank=3, **options)
    assert_same_basis(model.basis_, expected)
    assert_allclose(model.left_values_, expected.left_values)
    assert_allclose(
        pickle.loads(pickle.dumps(model)).transform(A),
        expected.transform(A).reshape(60, 9),
        atol=1e-9,
    )
    assert model.n_samples_seen_ == 60
    assert model.fit(A[:7]).n_samples_seen_ == 7


def test_a_refinement_in_the_estimator_and_the_command(cli, rng):
    U, V = np.linalg.qr(rng.normal(size=(2, 5, 5)))[0]
    M = rng.normal(size=(60, 5, 5)) * (rng.random((60, 5, 5)) < 0.1)
    np.save("set.npy", A := U @ M @ V.T)
    cli.json("fit", "set.npy", "-o", "model.npz", "--refine", "l4", "--p", "auto")
    for C in (
        cs.CommonSVD(refine="l4").fit_transform(A),
        cs.load("model.npz").transform(A),
    ):
        assert (
            (C**4).sum() >= (M**4).sum() > 1.05 * (cs.csvd(A).transform(A) ** 4).sum()
        )
    with pytest.raises(cs.InputError, match="refine needs the whole set"):
        cs.CommonSVD(refine="l4").partial_fit(A)


def test_round_trip_and_names(rng):
    table = pd.DataFrame(rng.normal(size=(20, 6)), columns=list("abcdef"))
    model = cs.CommonSVD(shape=(2, 3), center=True).set_output(transform="pandas")
    coefficients = model.fit_transform(table)
    assert list(coefficients.columns[:2]) == ["commonsvd0_0", "commonsvd0_1"]
    assert_allclose(model.inverse_transform(coefficients), table)
    assert_allclose(model.transform(table[list("bacdef")]), coefficients)
    assert cs.CommonSVD(2, flatten=False).fit_transform(
        rng.normal(size=(5, 3, 3))
    ).shape == (5, 2, 2)


def test_refusals(rng):
    A = rng.normal(size=(10, 3, 3))
    with pytest.raises(NotFittedError):
        cs.CommonSVD().transform(A)
    with pytest.raises(cs.InputError, match=r"give shape=\(n, m\)"):
        cs.CommonSVD().fit(A[0])
    with pytest.raises(cs.InputError, match="use fit"):
        cs.CommonSVD(whiten=True).partial_fit(A)
    with pytest.raises(cs.InputError, match="earlier ones had"):
        cs.CommonSVD().fit(A).partial_fit(A[:, :2])
    with pytest.raises(cs.InputError, match="p has changed"):
        cs.CommonSVD().fit(A).set_params(p=0.5).partial_fit(A)
    with pytest.raises(cs.InputError, match="read only once"):
        cs.CommonSVD().fit_transform(iter(A))


def test_a_function_used_only_in_fitting_does_not_prevent_saving(rng, tmp_path):
    A = rng.normal(size=(10, 3, 3))
    model = cs.CommonSVD(p=np.log1p).fit(A)
    cs.save(model, tmp_path / "model.npz")
    assert_allclose(cs.load(tmp_path / "model.npz").transform(A), model.transform(A))


def test_partial_fit_tells_one_lambda_from_another(rng):
    A = rng.normal(size=(6, 3, 3))
    model = cs.CommonSVD(p=lambda values: values**2).partial_fit(A)
    assert (
        model.set_params(p=lambda values: values**2).partial_fit(A).n_samples_seen_
        == 12
    )
    with pytest.raises(cs.InputError, match="p has changed"):
        model.set_params(p=lambda values: values**3).partial_fit(A)
