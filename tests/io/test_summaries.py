"""A last row is set aside for what its numbers are, and not for what it is called."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import commonsvd as cs
from commonsvd.io.tabular.matrices import numeric_table

TREES = ["Oak", "Elm", "Fir", "Ash", "Yew", "Pine", "Lime", "Birch"]
FRAME = pd.DataFrame(
    np.random.default_rng(0).normal(20, 3, (8, 3)).round(1), TREES, list("uvw")
)


def saved(tmp_path, *frames, **options):
    pd.concat(frames).to_csv(tmp_path / "t.csv", **{"index_label": "tree"} | options)
    return tmp_path / "t.csv"


SUMMARIES = {
    "sum": FRAME.agg(["sum"]).set_axis(["Yhteensä"]),
    "mean": FRAME.agg(["mean"]).round(2).set_axis(["Średnia"]),
    "median": FRAME.agg(["median"]),
    "four": FRAME.agg(["mean", "std", "min", "max"]).round(3),
    "extremes first": FRAME.agg(["min", "max", "mean", "sem"]).round(3),
    "describe": FRAME.describe(),
    "one column left empty": FRAME.agg(["sum"]).assign(v=np.nan),
    "a sum beside means": FRAME.agg(["mean"]).assign(u=FRAME["u"].sum()),
    "no label": FRAME.agg(["sum"]).set_axis([""]),
}


@pytest.mark.parametrize(
    "options", [{}, {"sep": ";", "decimal": ","}], ids=["points", "commas"]
)
@pytest.mark.parametrize("kind", SUMMARIES)
def test_statistics_are_set_aside_with_a_warning(tmp_path, kind, options):
    path = saved(tmp_path, FRAME, SUMMARIES[kind], **options)
    with pytest.warns(UserWarning, match="set aside as summaries: line 10"):
        assert_array_equal(cs.read(path), FRAME)
    with pytest.warns(UserWarning, match="set aside as summaries.*`summaries=True`"):
        assert cs.read_table(path)["tree"].tolist() == TREES
    assert len(cs.read_table(path, summaries=True)) == len(FRAME) + len(SUMMARIES[kind])


def test_row_numbers_that_go_on_and_a_label_among_numbers(tmp_path):
    whole = pd.concat([FRAME, SUMMARIES["four"]]).reset_index()
    assert_array_equal(
        numeric_table(saved(tmp_path, whole, index_label=" ")).values, FRAME
    )
    years = FRAME.set_axis(range(2001, 2009))
    assert_array_equal(
        numeric_table(saved(tmp_path, years, SUMMARIES["sum"])).values[:, 1:], FRAME
    )


def test_without_labels_and_with_a_total_of_everything(tmp_path):
    assert_array_equal(
        numeric_table(saved(tmp_path, FRAME, SUMMARIES["four"], index=False)).values,
        FRAME,
    )
    whole = pd.concat([FRAME, SUMMARIES["four"]])
    assert_array_equal(
        numeric_table(saved(tmp_path, whole, whole.agg(["sum"]))).values, FRAME
    )


def test_a_sum_of_numbers_that_were_rounded_afterwards(tmp_path, rng):
    exact = (
        pd.DataFrame(rng.uniform(10, 99, (300, 3))).add_prefix("c").rename("r{}".format)
    )
    assert numeric_table(
        saved(tmp_path, exact.round(1), exact.agg(["sum"]).round(1))
    ).values.shape == (300, 3)


@pytest.mark.parametrize(
    "last",
    [
        FRAME.agg(["max"]),
        FRAME.agg(["max"]) + 1,
        FRAME.agg(["sum"]).assign(w=20.5).set_axis(["Total"]),
        FRAME.agg(["mean"]).assign(u=31.0),
        FRAME[-1:].set_axis(["Total"]),
    ],
    ids=["largest", "larger", "sum in two columns", "mean in two columns", "copy"],
)
def test_other_last_rows_stay(tmp_path, last):
    table = numeric_table(saved(tmp_path, FRAME, last))
    assert len(table.values) == 9
    assert ("sum, in some columns" in table.notes[0]) == (last["u"].iloc[0] > 100)


@pytest.mark.parametrize(
    "text",
    [
        "pooling,score,size/max,80.2,6/gated,80.8,8/sum,80.2,4/mean,80.4,1",
        "who,n/ann,1/bob,2/carol,3",
        "a,b/1,2/3,4/4,6",
        "run,a,b/r1,1.25,7/r2,3.75,9/r3,2.5,8",
        "x,y,z/-1,-1,1/1,-1,-1/-1,1,-1/1,1,1/0,0,0",
    ],
)
def test_what_may_be_chance_stays(tmp_path, text):
    (tmp_path / "t.csv").write_text(text.replace("/", "\n"))
    with warnings.catch_warnings(action="ignore"):
        assert len(cs.read_table(tmp_path / "t.csv")) == text.count("/")


def test_small_whole_numbers_lose_no_row(tmp_path, rng):
    for _ in range(150):
        counts = pd.DataFrame(
            rng.integers(0, 6, (8, rng.integers(1, 5))), TREES
        ).add_prefix("c")
        counts = counts.mask(rng.random(counts.shape) < 0.2)
        assert numeric_table(saved(tmp_path, counts)).row_names == TREES


def test_a_doubt_is_reported_and_can_be_settled(cli, tmp_path):
    (tmp_path / "t.csv").write_text("tree,n\nOak,12\nElm,95\nFir,40\nAll,49\n")
    report = cli.json("svd", "t.csv")
    assert report["shape"] == [4, 1]
    assert "mean of the rows above): pass --no-summaries" in report["notes"][0]
    assert cli.json("svd", "t.csv", "--no-summaries")["shape"] == [3, 1]
