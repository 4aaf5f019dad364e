"""Labels are used, or their conflict is refused. Position never overrules them in silence."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import commonsvd as cs

PAIRS = pd.DataFrame({"who": np.arange(60) // 6, "what": np.arange(60) % 6}, index=np.arange(60) + 100)
STARS = 1.0 + (PAIRS["who"] + 2 * PAIRS["what"]) % 5


@pytest.fixture(scope="module")
def model():
    return cs.MatrixCompletion(2, max_iter=4).fit(PAIRS, STARS)


@pytest.mark.parametrize("form", ["set/f{}.npy", "f{}.npy", "f{}", "C:\\data\\set\\f{}.npy"])
def test_weights_are_matched_by_file_name(cli, rng, form):
    A, weights = rng.normal(size=(12, 3, 3)), rng.random(12)
    Path("set").mkdir()
    for k, matrix in enumerate(A):
        np.save(f"set/f{k}.npy", matrix)
    table = pd.DataFrame({"file": map(form.format, range(12)), "w": weights}).sort_values("file")
    for options in {"index": False}, {"index": True}, {"index": False, "header": False}:
        table.reset_index(drop=True).assign(kind="cat").to_csv("w.csv", **options)
        report = cli.json("fit", "set", "--weights", "w.csv", "-o", "m.npz")
        assert_allclose(report["left_values"], cs.csvd(A, weights).left_values)
    table.replace(form.format(7), form.format(70)).to_csv("w.csv", index=False)
    assert "set/f7.npy" in cli.error("fit", "set", "--weights", "w.csv", "-o", "m.npz")


@pytest.mark.parametrize("text", ["kind,w\ncat,0\ndog,0.5\ncat,2.5\n", "0\n0.5\n2.5\n", "0\n0.0\n0.5\n2.5\n"])
def test_other_weights_go_by_position(cli, rng, text):
    np.save("set.npy", A := rng.normal(size=(3, 2, 2)))
    Path("w.csv").write_text(text)
    report = cli.json("fit", "set.npy", "--weights", "w.csv", "-o", "m.npz")
    assert_allclose(report["left_values"], cs.csvd(A, [0, 0.5, 2.5]).left_values)


def test_a_series_in_another_order_is_refused(model, rng):
    texts, series = pd.Series(["cats chase", "dogs bark", "cats sleep"]), pd.Series(rng.normal(size=60), PAIRS.index)
    for call in [
        lambda: cs.MatrixCompletion().fit(PAIRS, STARS[::-1]),
        lambda: model.score(PAIRS, STARS[::-1]),
        lambda: model.fold_in(PAIRS, STARS[::-1]),
        lambda: cs.LSA().fit(texts, names=texts[::-1]),
        lambda: cs.LSA().fit(texts).add(texts, texts[::-1]),
        lambda: cs.LagAnalysis().fit(series, series[::-1]),
        lambda: cs.CommonSVD(shape=(1, 2)).fit(PAIRS, sample_weight=STARS[::-1]),
    ]:
        with pytest.raises(cs.InputError, match="in another order"):
            call()
    assert model.score(PAIRS[::-1], STARS[::-1]) == pytest.approx(model.score(PAIRS, STARS.reset_index(drop=True)))


def test_users_and_items_are_found_by_name(model, tmp_path):
    cs.save(model, tmp_path / "m.npz")
    expected = model.predict(PAIRS.to_numpy())
    for frame in PAIRS[["what", "who"]], PAIRS.assign(stars=STARS).iloc[:, ::-1], PAIRS.set_axis(["a", "b"], axis=1):
        table = cs.load(tmp_path / "m.npz").predict_table(frame)
        assert_array_equal(table["prediction"], expected)
        assert table.index.equals(PAIRS.index)


def test_the_command_finds_them_by_name_too(cli):
    PAIRS.assign(rating=STARS).to_csv("r.csv", index=False)
    PAIRS[["what", "who"]].to_csv("p.csv", index=False)
    cli.json("ratings", "fit", "r.csv", "-k", 2, "--max-iter", 4, "--no-validate", "-o", "m.npz")
    report = cli.json("ratings", "predict", "m.npz", "p.csv")
    assert report["columns"] == {"user": "who", "item": "what"}
    assert_allclose([row["prediction"] for row in report["predictions"]], cs.load("m.npz").predict(PAIRS))
    assert cli.json("ratings", "predict", "m.npz", "p.csv", "--columns", "what,who")["with_unseen_item"] == 24


def test_matrices_with_their_rows_in_another_order(cli, rng):
    C = pd.DataFrame(rng.normal(size=(9, 3)), columns=list("abc")).cov()
    with pytest.raises(cs.InputError, match=r"A\[1\] has the rows of A\[0\] in another order"):
        cs.csvd([C, C.iloc[::-1]])
    C.to_csv("0.csv")
    C.iloc[::-1, ::-1].to_csv("1.csv")
    for option in [], ["--columns", "a,b,c"]:
        assert "has the rows of 0.csv" in cli.error("fit", "0.csv", "1.csv", *option, "-o", "m.npz")


@pytest.mark.parametrize("estimator", [cs.PCA(2), cs.KernelPCA(2), cs.CommonSVD(shape=(2, 2))], ids=repr)
def test_integer_column_names_in_another_order(estimator, rng):
    frame = pd.DataFrame(rng.normal(size=(9, 4)))
    assert_allclose(estimator.fit(frame).transform(frame), estimator.transform(frame.to_numpy()))
    with pytest.raises(cs.InputError, match="another order"):
        estimator.transform(frame[[1, 0, 2, 3]])


def test_a_column_of_dates_is_named():
    frame = pd.DataFrame({"a": [1.0, 2, 4], "day": pd.date_range("2024-01-01", periods=3)})
    for call in cs.svd, cs.PCA().fit:
        with pytest.raises(cs.InputError, match="column 'day'"):
            call(frame)


def test_labels_name_the_rows_and_are_not_analysed(cli, rng):
    X = rng.normal(size=(20, 3))
    frame = pd.DataFrame(X, columns=list("abc")).assign(code=np.arange(20) + 1000)
    frame.to_csv("t.csv", index=False)
    np.save("t.npy", frame)
    for name, column in ("t.csv", "code"), ("t.npy", 4):
        assert_allclose(cli.json("svd", name, "--labels", column)["singular_values"], np.linalg.svd(X)[1])
        assert cli.json("complete", name, "--labels", column)["columns"] == 3
        assert cli.json("kpca", name, "--labels", column, "-o", "s.csv")["shape"] == [20, 3]
        assert pd.read_csv("s.csv").iloc[:, 0].tolist() == frame["code"].tolist()
    frame[["code", "c"]].to_csv("b.csv", index=False)
    for b in ["--target", "c"], ["b.csv", "--columns", "a,b"]:
        assert_allclose(cli.json("lstsq", "t.csv", *b, "--labels", "code")["x"], np.linalg.lstsq(X[:, :2], X[:, 2])[0])
    assert "--labels" in cli.error("pca", "t.csv", "--labels", "absent")


def test_weights_and_chunks_follow_the_labels(rng):
    table = pd.DataFrame(rng.normal(size=(9, 4)), columns=list("abcd"))
    weights, matrices = pd.Series(rng.random(9))[::-1], pd.Series(list(table.to_numpy().reshape(9, 2, 2)))
    for call in (
        lambda: cs.csvd(matrices, weights),
        lambda: cs.CommonSVD(shape=(2, 2)).fit(table, sample_weight=weights),
        lambda: cs.PCA().fit(iter([table, table[list("dcba")]])),
    ):
        with pytest.raises(cs.InputError, match="another order"):
            call()
