"""Separating sources: on planted signals, on speech, and against plain references."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.utils.estimator_checks import check_estimator

import commonsvd as cs
from commonsvd.applications.separation import choosing, separating
from commonsvd.applications.separation.cumulants import (
    cumulant_table,
    fourth_moments,
    turned_cumulants,
)
from commonsvd.applications.separation.statistics import LagSums, Recording
from commonsvd.engine.sources.inputs import as_source

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

COUNT = 8000


def planted(*kinds, channels=None, count=COUNT):
    """A mixture, its mixing and its sources. A number is an autoregressive source's."""
    rng = np.random.default_rng(1)
    columns = []
    for place, kind in enumerate(kinds):
        noise = rng.normal(size=count)
        if kind == "swelling":
            columns.append(noise * (1.1 + np.sin(np.arange(count) / (90 + 70 * place))))
        elif isinstance(kind, str):
            columns.append(getattr(rng, kind)(size=count))
        else:
            columns.append(lfilter([1], [1, -kind], noise))
    sources = np.column_stack(columns)
    sources = (sources - sources.mean(axis=0)) / sources.std(axis=0)
    mixing = rng.normal(size=(channels or len(kinds), len(kinds)))
    return sources @ mixing.T + 3, mixing, sources


def decibels(model, mixing):
    """Each source's power over the others', in the output that holds it best."""
    powers = (np.asarray(model.filters_) @ mixing) ** 2
    shares = (powers / powers.sum(axis=1, keepdims=True)).max(axis=0)
    return 10 * np.log10(shares / (1 - shares))


@pytest.mark.parametrize(
    ("kinds", "methods"),
    [
        (["swelling"] * 3, ["loudness"]),
        ([0.9, 0.3, -0.6], ["spectrum", "sobi"]),
        (["uniform", "laplace", "exponential", "normal"], ["distribution", "jade"]),
    ],
)
def test_auto_finds_what_separates(kinds, methods):
    X, mixing, _ = planted(*kinds)
    auto = cs.SourceSeparation().fit(X)
    assert auto.method_ == methods[0] and methods[0] in auto.summary()
    for method in methods:
        single = decibels(cs.SourceSeparation(method=method).fit(X), mixing)
        assert single.min() > 22 and decibels(auto, mixing).mean() > single.mean() - 1


@pytest.mark.parametrize("most_for_jade", [40, 3])
def test_auto_combines_methods(most_for_jade, monkeypatch):
    for module in (choosing, separating):
        monkeypatch.setattr(module, "JADE_UNASKED_SOURCES", most_for_jade)
    X, mixing, _ = planted(0.9, -0.7, "uniform", "uniform")
    model = cs.SourceSeparation().fit(X)
    assert model.method_ == "distribution+spectrum"
    assert decibels(model, mixing).min() > 22
    for method in ("spectrum", "jade", "loudness"):
        with pytest.warns(cs.AccuracyWarning, match="'auto' looks for other"):
            cs.SourceSeparation(method=method).fit(X)


def test_jade_is_the_last_resort_for_many_sources(monkeypatch):
    X, mixing, _ = planted(*["uniform"] * 5)
    for module in (choosing, separating):
        monkeypatch.setattr(module, "JADE_UNASKED_SOURCES", 3)
    assert decibels(cs.SourceSeparation().fit(X), mixing).min() > 22
    for module in (choosing, separating):
        monkeypatch.setattr(module, "JADE_LAST_RESORT_SOURCES", 4)
    with pytest.warns(cs.AccuracyWarning, match="too many to try JADE"):
        cs.SourceSeparation().fit(X)


def test_beats_do_not_pass_for_loudness(rng):
    time = np.arange(COUNT)
    waves = [np.sin(time / 9), np.sign(np.sin(time / 4)), time / 81.7 % 1]
    sources = np.column_stack([*waves, rng.laplace(size=COUNT)])
    mixing = rng.normal(size=(4, 4))
    X = sources / sources.std(axis=0) @ mixing.T
    assert decibels(cs.SourceSeparation().fit(X), mixing).min() > 25


def test_gaussian_sources_are_named():
    X, mixing, _ = planted(0.5, "laplace", 0.5)
    with pytest.warns(cs.AccuracyWarning, match="cannot be told apart.*Gaussian"):
        model = cs.SourceSeparation().fit(X)
    (group,) = model.ties_
    (clear,) = {0, 1, 2} - set(group)
    assert abs(model.filters_[clear] @ mixing).argmax() == 1
    with pytest.warns(cs.AccuracyWarning, match="sources 0-2 cannot"):
        assert cs.SourceSeparation().fit(planted(0, 0, 0)[0]).method_ == "none"


def test_too_few_samples():
    X, _, _ = planted(*["laplace"] * 6)
    with pytest.warns(cs.AccuracyWarning, match="too few samples for 6 sources"):
        cs.SourceSeparation().fit(X[:40])
    with pytest.raises(cs.InputError, match="too few samples: it takes at least 14"):
        cs.SourceSeparation().fit(X[:13])
    with pytest.raises(cs.InputError, match=r"pass X\.T"):
        cs.SourceSeparation(2).fit(X.T)


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f4", 0), ("f4", 1000)])
def test_more_channels_than_sources(dtype, offset):
    X, mixing, _ = planted(0.9, 0.3, -0.6, channels=6)
    X = np.column_stack([X + offset, np.full(COUNT, 0.1)]).astype(dtype)  # one is dead
    model = cs.SourceSeparation()
    sources = model.fit_transform(X)
    assert (
        sources.shape == (COUNT, 3) and sources.dtype == model.filters_.dtype == dtype
    )
    assert decibels(model, np.vstack([mixing, np.zeros(3)])).min() > 22
    assert_allclose(sources.var(axis=0), 1, rtol=1e-4)
    assert_allclose(model.inverse_transform(sources), X, atol=1e-3)
    with pytest.raises(cs.InputError, match="only 3 independent channels"):
        cs.SourceSeparation(4).fit(X)


def test_order_sign_and_leaving_sources_out():
    X, mixing, sources = planted(0.9, "uniform", "swelling")
    model = cs.SourceSeparation().fit(X)
    order = np.argsort(-np.linalg.norm(mixing, axis=0))
    signs = np.sign(mixing[abs(mixing).argmax(axis=0), range(3)])
    assert_allclose(model.patterns_, (mixing * signs)[:, order], atol=0.06)
    cleaned = model.inverse_transform(model.transform(X), exclude=[0])
    expected = X - np.outer(sources[:, order[0]], mixing[:, order[0]])
    assert (cleaned - expected).std() < 0.04
    assert_allclose(model.remove(X, 0), cleaned, atol=1e-12)
    for exclude in (3, [0.5], "first"):
        with pytest.raises(cs.InputError, match="0 to 2"):
            model.remove(X, exclude)


def test_remove_keeps_what_no_source_accounts_for():
    X, _, _ = planted(0.9, 0.3, -0.6)
    assert_allclose(cs.SourceSeparation(2).fit(X).remove(X, []), X)


def test_digital_silence_does_no_harm():
    X, mixing, _ = planted(*["swelling"] * 3)
    padded = np.vstack([np.zeros((3000, 3)), X - 3])
    assert decibels(cs.SourceSeparation().fit(padded), mixing).min() > 35


@pytest.mark.parametrize("cuts", [[], [1, 3, 4, 30, 31, 100]])
def test_the_statistics_are_those_of_their_definitions(cuts):
    Y = np.random.default_rng(0).laplace(size=(103, 6))
    source = as_source(cs.Chunks(lambda: np.split(Y, cuts)), "X", 2)
    found = Recording(source, 103, np.zeros(6), np.eye(6), 20).statistics(5, True)
    blocks = np.split(Y, [20, 40, 60, 80])
    expected = [np.cov(block.T, bias=True) for block in blocks]
    assert_allclose(found.blocks.covariances, expected, atol=1e-12)
    lagged = np.array([Y[:-lag].T @ Y[lag:] for lag in range(1, 6)]) / 103
    assert_allclose(found.lagged, (lagged + lagged.mT) / 2, atol=1e-12)
    assert_allclose(found.cumulants, cumulants(Y), rtol=1e-5, atol=1e-4)
    rows = np.linalg.qr(Y[:6, :3]).Q.T
    turned = turned_cumulants(found.cumulants, rows)
    assert_allclose(turned, cumulants(Y @ rows.T), atol=1e-4)


def cumulants(Y):
    moments = np.einsum("ti,tj,tk,tl->ijkl", Y, Y, Y, Y, optimize=True) / len(Y)
    for pairing in ("ij,kl", "ik,jl", "il,jk"):
        moments -= np.einsum(f"{pairing}->ijkl", *[np.eye(Y.shape[1])] * 2)
    first, second = np.triu_indices(Y.shape[1])
    return moments[first, second][:, first, second]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (5, 2), (1100, 7), (97, 16), (30, 19)])
def test_fourth_moments(shape, compiled, rng):
    Y = rng.normal(size=shape)
    table = cumulant_table(fourth_moments(Y, compiled) / len(Y), shape[1])
    assert_allclose(table, cumulants(Y), atol=1e-4)


def test_jade_is_the_joint_diagonalisation_of_the_cumulants():
    X, _, _ = planted(*["laplace", "uniform"] * 7)
    sources = cs.SourceSeparation(method="jade").fit_transform(X)
    first, second = np.triu_indices(14)
    C = np.empty((len(first), 14, 14))
    C[:, first, second] = C[:, second, first] = cumulants(sources)
    turn = cs.joint_diagonalize(C, 2 - (first == second)).U
    assert abs(turn).max(axis=0).min() > 1 - 1e-5


def test_every_back_end_gives_the_same_sources():
    torch = pytest.importorskip("torch")
    array = pytest.importorskip("dask.array")
    X, _, _ = planted(0.9, -0.7, "uniform", "uniform", count=3000)
    expected = cs.SourceSeparation().fit_transform(X)
    lazy = cs.SourceSeparation().fit_transform(array.from_array(X, (777, 2)))
    assert_allclose(lazy.compute(), expected, atol=2e-3)
    chunks = cs.Chunks(lambda: np.split(X, [5, 1000]))
    assert_allclose(cs.SourceSeparation().fit_transform(chunks), expected, atol=2e-3)
    with cs.settings(device="torch"):
        model = cs.SourceSeparation()
        sources = model.fit_transform(torch.from_numpy(X))
    assert isinstance(model.filters_, torch.Tensor)
    assert_allclose(sources.numpy(), expected, atol=2e-3)
    with pytest.raises(cs.InputError, match="only once"):
        cs.SourceSeparation().fit(iter([X]))


def test_channels_go_by_name_in_a_saved_model_and_its_plot(tmp_path):
    frame = pd.DataFrame(planted(0.9, 0.3, -0.6)[0], columns=["Fz", "$Cz$", "Pz"])
    model = cs.SourceSeparation().fit(frame)
    cs.save(model, tmp_path / "model.npz")
    loaded = cs.load(tmp_path / "model.npz")
    assert_allclose(loaded.transform(frame.iloc[:, ::-1]), model.transform(frame))
    figure = cs.plot.sources(loaded, frame[:50], components=[2, 0], sample_rate=10)
    assert_allclose(figure.axes[0].lines[0].get_ydata(), model.transform(frame)[:50, 2])
    names = [label.get_text() for label in figure.axes[3].get_xticklabels()]
    assert names == list(frame.columns)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "ica"}, "loudness"),
        ({"n_components": 0}, "at least 1"),
        ({"block_length": 2}, "from 3 to 50"),
        ({"max_lag": 51}, "at most 50"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.SourceSeparation(**options).fit(planted(0, 0, count=100)[0])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.full((99, 2), 0.1), "constant"),
        (np.r_[np.eye(50, 2), [[np.nan, 0]]], r"X\[50, 0\] is NaN"),
        (1e200 * np.eye(50, 2), "rescale"),
        (1e-200 * np.eye(50, 2), "rescale"),
    ],
)
def test_bad_signals(X, message):
    with pytest.raises(cs.InputError, match=message):
        cs.SourceSeparation().fit(X)


def test_scikit_learns_checks():
    with warnings.catch_warnings(action="ignore"):  # their tables are Gaussian
        check_estimator(cs.SourceSeparation())


def test_speech(data):
    import soundfile

    voices = [soundfile.read(path)[0] for path in sorted(data.glob("speech/*.wav"))]
    sources = np.column_stack([voice[:44000] / voice.std() for voice in voices[::2]])
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(5, 3))
    X = sources @ mixing.T
    assert decibels(cs.SourceSeparation().fit(X), mixing).mean() > 50
    noisy = X[:, :3] + 0.03 * X.std() * rng.normal(size=(len(X), 3))
    assert decibels(cs.SourceSeparation().fit(noisy), mixing[:3]).mean() > 38


@pytest.mark.parametrize("shape", [(5, 3), (211, 1), (211, 11), (211, 100)])
def test_lag_sums_of_any_number_of_channels(shape, rng):
    Y = rng.normal(size=shape)
    direct = [Y[:-lag].T @ Y[lag:] for lag in range(1, 30)]
    assert_allclose(LagSums.of(Y, 29).sums, direct, atol=1e-12)
