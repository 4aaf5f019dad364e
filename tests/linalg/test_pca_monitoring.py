"""Hotelling's T² and Q, their limits, and the commands and plots around them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import commonsvd as cs


@pytest.mark.parametrize(
    ("rows", "width", "scale"), [(400, 12, True), (40, 30, False), (60, 400, False)]
)
def test_alarms_come_at_the_stated_rate(rng, rows, width, scale):
    deviations = np.r_[
        np.sqrt(width) * np.array([3, 2, 1.5]), 0.97 ** np.arange(width - 3)
    ]
    mixing = deviations[:, None] * np.linalg.qr(rng.normal(size=(width, width)))[0]
    new = rng.normal(size=(3000, width)) @ mixing
    rates = []
    for _ in range(40):
        X = rng.normal(size=(rows, width)) @ mixing
        model = cs.PCA(3, scale=scale).fit(X)
        for result in (model.monitor(new, 0.05), model.monitor(X, 0.05, fitted=True)):
            rates += [np.mean(result.t2 > result.t2_limit)]
            rates += [np.mean(result.q > result.q_limit)]
    assert_allclose(np.reshape(rates, (-1, 4)).mean(axis=0), 0.05, rtol=0.3)


def test_with_all_components_the_limits_are_hotellings(X):
    model = cs.PCA().fit(X[:30])
    exact = 3 * (30**2 - 1) / (30 * 27) * stats.f.isf(0.01, 3, 27)
    assert_allclose(model.limits().t2, exact)
    exact = 29**2 / 30 * stats.beta.isf(0.01, 1.5, 13)
    assert_allclose(model.limits(fitted=True).t2, exact)
    assert not model.monitor(X).q.any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_only_a_broken_relation_raises_q(X, dtype):
    related = np.c_[X, X.sum(axis=1)].astype(dtype) + 100
    related[-1, 0] += 0.5
    result = cs.PCA().fit(related[:500]).monitor(related)
    assert list(np.flatnonzero(result.q > result.q_limit)) == [999]


def test_a_sample_stands_in_for_an_unknown_spectrum(rng):
    X = rng.normal(size=(700, 400)) * (rng.random((700, 400)) < 0.5)
    X *= np.r_[30, 20, 3 / np.arange(1, 399) ** 0.3]
    exact = cs.PCA().fit(X)
    exact.principal_ = exact.principal_.leading(2)
    for rows in (X, sparse.csr_array(X)):
        assert_allclose(cs.PCA(2).fit(rows).limits(), exact.limits(), rtol=0.05)


def test_the_parts_add_up_and_name_the_column(rng):
    X = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 8)) * 9 + rng.normal(
        size=(300, 8)
    )
    model = cs.PCA(2, scale=True, rotation="varimax").fit(X)
    X[0, 5] += 40
    result = model.monitor(X)
    whitened = model.transform(X) / np.sqrt(model.explained_variance_)
    residuals = (X - model.inverse_transform(model.transform(X))) / model.scale_
    assert_allclose(result.t2, (whitened**2).sum(axis=1))
    parts = model.contributions(X)
    assert_allclose(parts.q, residuals**2, atol=1e-12)
    assert_allclose(parts.t2.sum(axis=1), result.t2)
    assert_allclose(parts.q.sum(axis=1), result.q)
    assert result.alarms[0]
    assert parts.q[0].argmax() == 5


def test_results_keep_labels_and_tensors(X, torch):
    frame = pd.DataFrame(X[:20], [f"r{k}" for k in range(20)], list("abc"))
    model = cs.PCA(1).fit(frame)
    result = model.monitor(frame[["c", "a", "b"]])
    assert list(result.to_pandas().index) == list(frame.index)
    assert "t2 limit" in repr(result)
    tensor = torch.from_numpy(X[:20])
    assert_allclose(cs.PCA(1).fit(tensor).monitor(tensor).q.numpy(), result.q)


def test_refusals(X):
    with pytest.raises(cs.InputError, match="rate is 5"):
        cs.PCA(1).fit(X).limits(5)
    with pytest.raises(cs.InputError, match="too few"):
        cs.PCA(2).fit(X[:4]).limits()
    with pytest.raises(cs.InputError, match="two components"):
        cs.plot.biplot(cs.PCA(1).fit(X), X)


def test_a_biplot_has_shares_and_arrows(X):
    frame = pd.DataFrame(X, columns=["$a", "b", "c"])
    model = cs.PCA(3).fit(frame)
    panel = cs.plot.biplot(model, frame, components=(0, 2), count=2).axes[0]
    share = X[:, 2].var() / X.var(axis=0).sum()
    assert panel.get_ylabel() == f"component 3 ({share:.1%})"
    assert {text.get_text().strip() for text in panel.texts} == {"", "$a", "c"}


@pytest.fixture
def plant(cli, rng):
    X = rng.normal(size=(120, 2)) @ rng.normal(size=(2, 6)) * 9 + rng.normal(
        size=(120, 6)
    )
    frame = pd.DataFrame(X * np.logspace(0, 3, 6), columns=list("abcdef"))
    frame.index = pd.Index([f"batch {k}" for k in range(120)], name="batch")
    frame.iloc[::7, 1] = np.nan
    frame.to_csv("plant.csv")
    return frame


def test_the_command_saves_all_of_its_options(cli, rng, plant):
    assert "--fit-gaps" in cli.error("pca", "plant.csv")
    weights = pd.Series(rng.random(120), plant.index, name="w")
    weights[::-1].to_csv("weights.csv")
    plant.assign(w=weights).to_csv("both.csv")
    options = ["-k", "auto", "--standardize", "--fit-gaps", "--varimax"]
    exact = cs.PCA("auto", scale=True, missing="fit", rotation="varimax")
    scores = exact.fit_transform(plant, sample_weight=weights)

    cli.json("pca", "both.csv", *options, "--weight-column", "w", "-o", "all.npz")
    assert_allclose(np.load("all.npz")["scores"], scores, atol=1e-6)
    options += ["--weights", "weights.csv", "--plot", "biplot.svg", "--biplot"]
    cli.json("pca", "plant.csv", *options, "--model", "model.npz")
    assert cs.load("model.npz").get_params() == exact.get_params()
    cli.json("apply", "model.npz", "plant.csv", "-o", "scores.npy")
    assert_allclose(np.load("scores.npy"), scores, atol=1e-6)


def test_the_monitor_command(cli, plant):
    options = ["-k", 2, "--standardize", "--fit-gaps", "--alarms", 0.05]
    report = cli.json("pca", "plant.csv", *options, "--model", "model.npz")
    model = cs.load("model.npz")
    assert_allclose(report["q_limit"], model.limits(0.05, fitted=True).q)

    plant.loc["batch 9", "d"] += 9 * plant["d"].std()
    plant[list("fedcba")].to_csv("new.csv")
    report = cli.json(
        "monitor", "model.npz", "new.csv", "-o", "a.csv", "--plot", "a.svg"
    )
    worst = report["worst_rows"][0]
    assert (worst["row"], worst["name"], worst["q_column"]) == (10, "batch 9", "d")
    written = pd.read_csv("a.csv", index_col="batch")
    expected = model.monitor(plant).to_pandas()
    assert_allclose(written[["t2", "q", "alarm"]], expected.astype(float))
    cli.json("monitor", "model.npz", "new.csv", "--contributions", "q", "-o", "q.csv")
    assert_allclose(pd.read_csv("q.csv", index_col=0), model.contributions(plant).q)


def test_a_gap_is_never_named_as_the_cause(cli, rng):
    """The filled column is the closest to the axis, and has the largest part."""
    X = rng.normal(size=(200, 1)) + rng.normal(size=(200, 3)) * [0.01, 0.5, 0.5]
    np.save("normal.npy", X)
    np.save("new.npy", [[np.nan, 9, 9]])
    cli.json(
        "pca", "normal.npy", "-k", 1, "--standardize", "--fit-gaps", "--model", "m.npz"
    )
    assert cs.load("m.npz").contributions(np.load("new.npy")).t2.argmax() == 0
    (row,) = cli.json("monitor", "m.npz", "new.npy")["worst_rows"]
    assert {row["t2_column"], row["q_column"]} <= {"2", "3", ""}
