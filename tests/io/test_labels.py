"""Labels are used, or their conflict is refused.

Position never overrules them in silence.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import commonsvd as cs

PAIRS = pd.DataFrame(
    {"who": np.arange(60) // 6, "what": np.arange(60) % 6}, index=np.arange(60) + 100
)
STARS = 1.0 + (PAIRS["who"] + 2 * PAIRS["what"]) % 5


@pytest.fixture(scope="module")
def model():
    return cs.MatrixCompletion(2, max_iter=4).fit(PAIRS, STARS)


@pytest.mark.parametrize(
    "form", ["set/f{}.npy", "f{}.npy", "f{}", "C:\\data\\set\\f{}.npy"]
)
def test_weights_are_matched_by_file_name(cli, rng, form):
    A, weights = rng.normal(size=(12, 3, 3)), rng.random(12)
    Path("set").mkdir()
    for k, matrix in enumerate(A):
        np.save(f"set/f{k}.npy", matrix)
    table = pd.DataFrame(
        {"file": map(form.format, range(12)), "w": weights}
    ).sort_values("file")
    for options in {"index": False}, {"index": True}, {"index": False, "header": False}:
        table.reset_index(drop=True).assign(kind="cat").to_csv("w.csv", **options)
        report = cli.json("fit", "set", "--weights", "w.csv", "-o", "m.npz")
        assert_allclose(report["left_values"], cs.csvd(A, weights).left_values)
    table.replace(form.format(7), form.format(70)).to_csv("w.csv", index=False)
    assert "set/f7.npy" in cli.error("fit", "set", "--weights", "w.csv", "-o", "m.npz")


@pytest.mark.parametrize(
    "text", ["kind,w\ncat,0\ndog,0.5\ncat,2.5\n", "0\n0.5\n2.5\n", "0\n0.0\n0.5\n2.5\n"]
)
def test_other_weights_go_by_position(cli, rng, text):
    np.save("set.npy", A := rng.normal(size=(3, 2, 2)))
    Path("w.csv").write_text(text)
    report = cli.json("fit", "set.npy", "--weights", "w.csv", "-o", "m.npz")
    assert_allclose(report["left_values"], cs.csvd(A, [0, 0.5, 2.5]).left_values)


def test_users_and_items_are_found_by_name(model, tmp_path):
    cs.save(model, tmp_path / "m.npz")
    expected = model.predict(PAIRS.to_numpy())
    for frame in (
        PAIRS[["what", "who"]],
        PAIRS.assign(stars=STARS).iloc[:, ::-1],
        PAIRS.set_axis(["a", "b"], axis=1),
    ):
        table = cs.load(tmp_path / "m.npz").predict_table(frame)
        assert_array_equal(table["prediction"], expected)
        assert table.index.equals(PAIRS.index)


def test_the_command_finds_them_by_name_too(cli):
    PAIRS.assign(rating=STARS).to_csv("r.csv", index=False)
    PAIRS[["what", "who"]].to_csv("p.csv", index=False)
    cli.json(
        "ratings",
        "fit",
        "r.csv",
        "-k",
        2,
        "--max-iter",
        4,
        "--no-validate",
        "-o",
        "m.npz",
    )
    report = cli.json("ratings", "predict", "m.npz", "p.csv")
    assert report["columns"] == {"user": "who", "item": "what"}
    assert_allclose(
        [row["prediction"] for row in report["predictions"]],
        cs.load("m.npz").predict(PAIRS),
    )
    assert (
        cli.json("ratings", "predict", "m.npz", "p.csv", "--columns", "what,who")[
            "with_unseen_item"
        ]
        == 24
    )


def test_the_files_of_a_set_are_matched(cli, rng):
    covariances = [
        pd.DataFrame(rng.normal(size=(9, 3)), columns=list("abc")).cov()
        for _ in range(2)
    ]
    expected = cs.csvd(np.array(covariances), symmetric=True)
    covariances[0].iloc[[1, 2, 0]].to_csv("0.csv")
    covariances[1].iloc[::-1, [1, 0, 2]].to_csv("1.csv")
    cli.json("fit", "0.csv", "1.csv", "--symmetric", "-o", "m.npz")
    assert_allclose(cs.load("m.npz").U, expected.U)
    cli.json("apply", "m.npz", "1.csv", "-o", "c.npy")
    assert_allclose(np.load("c.npy")[0], expected.transform(covariances[1].to_numpy()))
    cli.json("fit", "0.csv", "1.csv", "--symmetric", "-o", "basis.csv")
    assert pd.read_csv("basis.U.csv", index_col=0).index.tolist() == list("abc")

    covariances[1].rename(columns={"c": "z"}).to_csv("1.csv")
    for command in (
        ["fit", "0.csv", "1.csv", "-o", "n.npz"],
        ["apply", "m.npz", "1.csv", "-o", "c.npy"],
    ):
        assert (
            "has 'z' and lacks 'c'. Make them agree, or pass --by-position"
            in cli.error(*command)
        )
        cli.json(*command, "--by-position")
    with pytest.raises(cs.InputError, match="by_position=True"):
        cs.open_set(["0.csv", "1.csv"])


def test_files_that_are_read_again_stay_matched(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("commonsvd.io.sets._KEPT_BYTES", 0)
    A = rng.normal(size=(3, 4, 2))
    for k, matrix in enumerate(A):  # pieces of one long table: its index only counts
        pd.DataFrame(matrix, range(4 * k, 4 * k + 4), ["x", "y"]).iloc[
            :, :: (-1) ** k
        ].to_csv(tmp_path / f"{k}.csv")
    assert_allclose(cs.open_set(tmp_path), A)


def test_lstsq_matches_the_rows_of_two_files(cli, rng):
    A = pd.DataFrame(
        rng.normal(size=(6, 2)),
        pd.Index([f"s{k}" for k in range(6)], name="sample"),
        ["a", "b"],
    )
    y = (A @ [2, 3]).rename("y")
    A.to_csv("A.csv")
    y[::-1].to_csv("y.csv")
    assert_allclose(cli.json("lstsq", "A.csv", "y.csv")["x"], [2, 3])
    A.drop("s1").to_csv("A.csv")
    y.drop("s4").to_csv("y.csv")
    assert "has 's1' and lacks 's4'" in cli.error("lstsq", "A.csv", "y.csv")
    assert cli.json("lstsq", "A.csv", "y.csv", "--by-position")["residual"] > 0.1


def test_apply_finds_numbers_as_names_in_a_file(cli, rng):
    frame = pd.DataFrame(rng.normal(size=(9, 3)), columns=[400.0, 412.5, 425.0])
    cs.save(model := cs.PCA(2).fit(frame), "m.npz")
    frame.set_axis(["400", "412.50", "425"], axis=1).iloc[:, ::-1].assign(
        other=1
    ).to_csv("t.csv", index=False)
    assert (
        "'other'"
        in cli.json("apply", "m.npz", "t.csv", "--header", "-o", "s.csv")["notes"][-1]
    )
    assert_allclose(scores := pd.read_csv("s.csv"), model.transform(frame))
    scores.iloc[:, ::-1].to_csv("s.csv", index=False)
    cli.json("apply", "m.npz", "s.csv", "--inverse", "-o", "back.npy")
    assert_allclose(
        np.load("back.npy"), model.inverse_transform(model.transform(frame))
    )


def test_a_column_of_dates_is_named():
    frame = pd.DataFrame(
        {"a": [1.0, 2, 4], "day": pd.date_range("2024-01-01", periods=3)}
    )
    for call in cs.svd, cs.PCA().fit:
        with pytest.raises(cs.InputError, match="column 'day'"):
            call(frame)


def test_labels_name_the_rows_and_are_not_analysed(cli, rng):
    X = rng.normal(size=(20, 3))
    frame = pd.DataFrame(X, columns=list("abc")).assign(code=np.arange(20) + 1000)
    frame.to_csv("t.csv", index=False)
    np.save("t.npy", frame)
    for name, column in ("t.csv", "code"), ("t.npy", 4):
        assert_allclose(
            cli.json("svd", name, "--labels", column)["singular_values"],
            np.linalg.svd(X)[1],
        )
        assert cli.json("complete", name, "--labels", column)["columns"] == 3
        assert cli.json("kpca", name, "--labels", column, "-o", "s.csv")["shape"] == [
            20,
            3,
        ]
        assert pd.read_csv("s.csv").iloc[:, 0].tolist() == frame["code"].tolist()
    frame[["code", "c"]].to_csv("b.csv", index=False)
    for b in ["--target", "c"], ["b.csv", "--columns", "a,b"]:
        assert_allclose(
            cli.json("lstsq", "t.csv", *b, "--labels", "code")["x"],
            np.linalg.lstsq(X[:, :2], X[:, 2])[0],
        )
    assert "--labels" in cli.error("pca", "t.csv", "--labels", "absent")
