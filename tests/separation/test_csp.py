"""Common spatial patterns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.io import loadmat
from scipy.linalg import eigh
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import commonsvd as cs

RNG = np.random.default_rng(0)
LABELS = np.arange(90) % 3  # each class makes one of six sources louder
MIXING = RNG.normal(size=(6, 6))
TRIALS = MIXING @ (RNG.normal(size=(90, 6, 80)) * (1 + np.eye(6)[LABELS])[:, :, None])
COVARIANCES = np.array([np.cov(trial, bias=True) for trial in TRIALS])


def test_two_classes_give_the_generalised_eigenvectors():
    chosen = LABELS < 2
    model = cs.CSP(2).fit(COVARIANCES[chosen], LABELS[chosen])
    first, second = (COVARIANCES[k == LABELS].mean(axis=0) for k in (0, 1))
    values, vectors = eigh(first, (first + second) / 2)
    extremes = np.argsort(-abs(values - 1))[:2]
    assert_allclose(abs(model.filters_), abs(vectors.T[extremes]), atol=1e-8)
    assert_allclose(model.class_variances_[0], values[extremes], atol=1e-8)
    assert_allclose(model.filters_ @ model.patterns_, np.eye(2), atol=1e-12)


def test_three_classes_find_their_sources_from_trials_or_covariances():
    model = cs.CSP(3).fit(TRIALS + 5, np.array(list("abc"))[LABELS])
    gains = abs(model.filters_ @ MIXING)
    assert sorted(gains.argmax(axis=1)) == [0, 1, 2] and list(model.classes_) == [
        *"abc"
    ]
    expected = np.log((model.filters_ @ TRIALS).var(axis=2))
    assert_allclose(model.transform(TRIALS), expected, atol=1e-10)
    assert_allclose(cs.CSP(3).fit_transform(COVARIANCES, LABELS), expected, atol=1e-6)
    pipeline = make_pipeline(cs.CSP(3), LinearDiscriminantAnalysis())
    assert cross_val_score(pipeline, TRIALS, LABELS, cv=3).min() > 0.95


def test_weights_shrinkage_and_a_common_average_reference():
    weights = np.arange(90) % 4
    repeated = cs.CSP(3).fit(TRIALS.repeat(weights, 0), LABELS.repeat(weights))
    weighted = cs.CSP(3).fit(TRIALS, LABELS, weights)
    assert_allclose(weighted.filters_, repeated.filters_, atol=1e-6)
    traces = np.trace(COVARIANCES, axis1=1, axis2=2)[:, None, None]
    shrunk = cs.CSP(3).fit(0.8 * COVARIANCES + 0.2 * traces / 6 * np.eye(6), LABELS)
    model = cs.CSP(3, shrinkage=0.2).fit(TRIALS, LABELS)
    assert_allclose(model.filters_, shrunk.filters_, atol=1e-6)
    referenced = (TRIALS - TRIALS.mean(axis=1, keepdims=True)).astype(np.float32)
    features = cs.CSP(None).fit_transform(referenced, LABELS)
    assert features.shape == (90, 5) and features.dtype == np.float32


def test_back_ends_and_labels(tmp_path):
    torch = pytest.importorskip("torch")
    array = pytest.importorskip("dask.array")
    expected = cs.CSP(3).fit_transform(TRIALS, LABELS)
    lazy = cs.CSP(3).fit_transform(array.from_array(TRIALS, (25, 6, 80)), LABELS)
    assert_allclose(lazy.compute(), expected, atol=1e-6)
    streamed = cs.CSP(3).fit(iter(np.split(TRIALS, 3)), LABELS)
    assert_allclose(streamed.transform(TRIALS), expected, atol=1e-6)
    with cs.settings(device="torch"):
        tensor = cs.CSP(3).fit_transform(torch.from_numpy(TRIALS), torch.tensor(LABELS))
    assert_allclose(tensor.numpy(), expected, atol=1e-6)

    names = list("abcdef")
    frames = [pd.DataFrame(matrix, names, names) for matrix in COVARIANCES]
    classes = pd.Series(LABELS).map({0: "feet", 1: "left", 2: "right"})
    cs.save(cs.CSP(3).fit(frames, classes), tmp_path / "csp.npz")
    loaded = cs.load(tmp_path / "csp.npz")
    turned = [frame.iloc[::-1, ::-1] for frame in frames]
    assert_allclose(loaded.transform(turned), expected, atol=1e-6)
    trials = [pd.DataFrame(trial, names)[::-1] for trial in TRIALS]
    assert_allclose(loaded.transform(trials), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (TRIALS, LABELS[1:], "one label for each"),
        (iter([TRIALS]), LABELS[1:], "more than the 89"),
        (TRIALS, 0 * LABELS, "only one class"),
        (TRIALS, np.where(LABELS, LABELS, np.nan), r"y\[0\] is missing"),
        (TRIALS, [None, *LABELS[1:]], "missing"),
        (TRIALS[:, :, :6], LABELS, "taken for covariances"),
        (TRIALS[:, :3], LABELS, "only 3 independent channels"),
        (TRIALS.mT, LABELS, "swap"),
        (
            COVARIANCES * (1 - 1.5 * (LABELS == 0))[:, None, None],
            LABELS,
            "not positive",
        ),
    ],
)
def test_refusals(X, y, message):
    with pytest.raises(cs.InputError, match=message):
        cs.CSP().fit(X, y)


def test_a_flat_trial_has_no_logarithm():
    model = cs.CSP().fit(TRIALS, LABELS)
    with pytest.raises(cs.InputError, match=r"X\[0\] gives a filter no positive"):
        model.transform(np.zeros((1, 6, 10)))
    assert not model.set_params(log=False).transform(np.zeros((1, 6, 10))).any()


def test_motor_imagery(data):
    eeg = loadmat(data / "eeg" / "MotorImagery.mat", simplify_cells=True)["data"]
    C, labels = np.moveaxis(eeg["data"], -1, 0), eeg["labels"]
    train, test = (eeg[key].astype(int) - 1 for key in ("idxTraining", "idxTest"))
    pipeline = make_pipeline(cs.CSP(8), LinearDiscriminantAnalysis())
    assert pipeline.fit(C[train], labels[train]).score(C[test], labels[test]) > 0.76
