"""`lstsq` with its statistics and saved fits, and `svd` at the small end."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import io, sparse, stats

import commonsvd as cs


@pytest.fixture
def houses(cli, rng):
    frame = pd.DataFrame(rng.normal(size=(40, 2)), columns=["area", "age"])
    frame["price"] = 3 + frame @ [2, -1] + rng.normal(size=40)
    frame.index = pd.Index([f"house {k}" for k in range(40)], name="house")
    frame.to_csv("houses.csv")
    return frame


def fit(cli, *options, data="houses.csv"):
    return cli.json("lstsq", data, "--target", "price", "--intercept", *options)


def test_the_table_of_terms(cli, houses):
    exact = stats.linregress(houses["area"], houses["price"])
    options = ["--columns", "area,price", "--level", 0.9, "--statistics"]
    report = fit(cli, *options, "-o", "terms.csv")
    assert_allclose(report["r_squared"], exact.rvalue**2)
    written = pd.read_csv("terms.csv", index_col="term")
    pd.testing.assert_frame_equal(
        pd.DataFrame(report["coefficients"]).set_index("term"), written
    )
    assert_allclose(written["standard_error"], [exact.intercept_stderr, exact.stderr])
    upper = exact.slope + stats.t.isf(0.05, 38) * exact.stderr
    assert_allclose(written.loc["area", ["p", "upper"]], [exact.pvalue, upper])


def test_weights_come_from_a_column_or_by_name_from_a_file(cli, rng, houses):
    weights = pd.Series(rng.random(40), houses.index, name="w")
    weights[::-1].to_csv("weights.csv")
    houses.assign(w=weights).to_csv("both.csv")
    rows = np.c_[np.ones(40), houses] * np.sqrt(weights.to_numpy())[:, None]
    exact = np.linalg.lstsq(rows[:, :3], rows[:, 3])[0]
    assert_allclose(fit(cli, "--weights", "weights.csv")["x"], exact)
    assert_allclose(fit(cli, "--weight-column", "w", data="both.csv")["x"], exact)


def test_ridge_and_total(cli, houses):
    centred = (houses - houses.mean()).to_numpy()
    A, b = centred[:, :2], centred[:, 2]
    report = fit(cli, "--ridge", "0.5,500", "--plot", "fit.svg")
    assert report["ridge"] == 0.5
    assert_allclose(report["x"][1:], np.linalg.solve(A.T @ A + np.eye(2) / 2, A.T @ b))
    assert "leave-one-out" in Path("fit.svg").read_text("utf-8")
    last = np.linalg.svd(centred)[2][-1]
    assert_allclose(fit(cli, "--total")["x"][1:], -last[:2] / last[2])


def test_a_saved_fit_predicts_new_rows_by_name(cli, houses):
    fit(cli, "--model", "fit.npz")
    houses.iloc[:5, ::-1].to_csv("new.csv")
    cli.json("apply", "fit.npz", "new.csv", "--intervals", 0.9, "-o", "p.csv")
    written = pd.read_csv("p.csv", index_col="house")
    assert list(written) == ["price", "price lower", "price upper"]
    A = np.c_[np.ones(40), houses[["area", "age"]]]
    x, squares, *_ = np.linalg.lstsq(A, houses["price"])
    leverage = np.diag(A @ np.linalg.pinv(A))
    margin = stats.t.isf(0.05, 37) * np.sqrt(squares / 37 * (1 + leverage))
    exact = (A @ x)[:, None] + margin[:, None] * [0, -1, 1]
    assert_allclose(written, exact[:5])
    assert cli.json("info", "fit.npz")["terms"] == ["intercept", "area", "age"]
    assert "no --inverse" in cli.error(
        "apply", "fit.npz", "new.csv", "--inverse", "-o", "p.csv"
    )


def test_a_loaded_fit_keeps_its_statistics(tmp_path, houses):
    made = cs.lstsq(houses[["area"]], houses[["price", "age"]], intercept=True)
    cs.save(made, tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(cs.load(tmp_path / "fit.npz").table(), made.table())


def test_the_mean_alone(cli, houses):
    (row,) = fit(cli, "--columns", "price")["coefficients"]
    assert row["term"] == "intercept"
    assert_allclose(row["standard_error"], houses["price"].sem())


def test_a_stack(cli, rng):
    A, b = rng.normal(size=(7, 12, 3)), rng.normal(size=(7, 12))
    np.save("A.npy", A)
    np.save("b.npy", b)
    np.savez("both.npz", A=A, b=b)
    exact = (np.linalg.pinv(A) @ b[..., None])[..., 0]
    options = ["-o", "x.npy", "--model", "fit.npz"]
    assert cli.json("lstsq", "A.npy", "b.npy", *options)["problems"] == 7
    assert_allclose(np.load("x.npy"), exact)
    cli.json("lstsq", "both.npz", "--target", "b", "--statistics", "-o", "all.npz")
    assert_allclose(
        np.load("all.npz")["standard_error"], cs.lstsq(A, b).standard_errors
    )
    cli.json("apply", "fit.npz", "A.npy", "-o", "fitted.npy")
    assert_allclose(np.load("fitted.npy"), np.einsum("kij,kj->ki", A, exact))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--ridge much", "--ridge is 'much'"),
        ("--ridge 1 --total", "leave one out"),
        ("--level 95", "--level is 95"),
        ("--statistics", "--output"),
        ("--weight-column age", "weights|negative"),
    ],
)
def test_refusals(cli, houses, options, message):
    said = cli.error("lstsq", "houses.csv", "--target", "price", *options.split())
    assert any(part in said for part in message.split("|")), said


def test_the_small_end(cli, rng):
    A = sparse.random_array((60, 25), density=0.3, rng=rng)
    io.mmwrite("A.mtx", A)
    exact = np.linalg.svdvals(A.toarray())
    report = cli.json("svd", "A.mtx", "-k", 2, "--smallest", "-o", "small.npz")
    assert_allclose(report["singular_values"], exact[-2:])
    cli.json("svd", "A.mtx", "--values-only", "-o", "values.npy")
    assert_allclose(np.load("values.npy"), exact)
    assert "needs a count" in cli.error("svd", "A.mtx", "--smallest")
    assert "independent" in cli.error("svd", "A.mtx", "--null-space", "-o", "n.npy")


def test_a_null_vector_names_the_dependent_columns(cli, houses):
    houses.assign(both=houses["area"] + houses["age"]).to_csv("more.csv")
    assert cli.json("svd", "more.csv", "--null-space", "-o", "n.csv")["rank"] == 3
    vector = pd.read_csv("n.csv", index_col=0).iloc[:, 0] * np.sqrt(3)
    assert_allclose(vector[["area", "age", "price", "both"]], [1, 1, 0, -1], atol=1e-12)


def test_a_saved_svd_projects_new_rows(cli, houses):
    cli.json("svd", "houses.csv", "-k", 2, "-o", "f.npz", "--model", "model.npz")
    houses.iloc[:, ::-1].to_csv("new.csv")
    cli.json("apply", "model.npz", "new.csv", "-o", "scores.npy")
    with np.load("f.npz") as stored:
        factors = dict(stored)
    assert_allclose(np.load("scores.npy"), factors["U"] * factors["S"], atol=1e-12)
