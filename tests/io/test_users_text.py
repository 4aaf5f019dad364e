"""Users' text stays text, and stays theirs."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from commonsvd.cli.report import render
from commonsvd.io.files.escaping import escape, unescape
from commonsvd.io.output.writing import write_array
from commonsvd.io.tabular.matrices import numeric_table

LABELS = [
    "x;=1+1",
    "a\t=1+1",
    "b,@SUM(1)",
    'c;"=1',
    "d\n-A1",
    "'=1",
    "e\u202efdp.exe",
    "f\x1b[2J",
    r"g\u202e",
    "(0,-1]",
]
TRUE = np.outer(np.arange(1.0, 9), [1, 2, 3])
OTHERS = {
    "note": ["None", "?", "-", "", "NA", " lead", "@kim", "'=1"],
    "count": ["5", "", "7", "1.50", "1e3", "-200", "NA", "007"],
    "phone": ["+44 20", "+1 (555) 010-2", "-", "5", "", "a;b", "+ve", "1,5"],
}


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_labels_stay_text_and_read_back(tmp_path, rng, name):
    values = rng.normal(size=(len(LABELS), len(LABELS)))
    write_array(tmp_path / name, values, row_names=LABELS, column_names=LABELS)
    text = (tmp_path / name).read_text(encoding="utf-8")
    assert not re.search("[\u202e\x1b]", text)
    assert not re.search(
        r"""(^|[,;\t\n])"*([=@]|-A)""", text
    )  # however a spreadsheet splits it
    table = numeric_table(tmp_path / name)
    assert table.row_names == table.column_names == LABELS
    np.testing.assert_array_equal(table.values, values)


@settings(derandomize=True, max_examples=500, database=None, deadline=None)
@given(
    st.lists(st.sampled_from([*"'\"=+-@,;\t\n 1a\\\u202e\x1b", "u202e", "u005c"])).map(
        "".join
    )
)
def test_reading_undoes_the_escapes(label):
    assert unescape(escape(label)) == label


def test_a_report_cannot_steer_the_terminal():
    assert render({"label": "a\u202eb\x1b[2J"}, as_json=False) == r"label  a\u202eb [2J"


def gapped():
    return pd.DataFrame(np.where(TRUE == 9, np.nan, TRUE), columns=list("abc"))


@pytest.mark.parametrize("separator", [",", ";"])
def test_complete_returns_other_columns_as_they_were(cli, separator):
    gapped().assign(**OTHERS).to_csv(
        "t.csv", index=False, sep=separator, quoting=csv.QUOTE_NONNUMERIC
    )
    for output in "out.csv", "out.parquet":
        cli.json(
            "complete", "t.csv", "--columns", "a,b,c", "--missing", -200, "-o", output
        )
    written = pd.read_csv("out.csv", sep=separator, dtype=str, keep_default_na=False)
    assert written[list(OTHERS)].to_dict("list") == OTHERS
    np.testing.assert_allclose(written[list("abc")].astype(float), TRUE, atol=1e-2)
    assert pd.read_parquet("out.parquet")[list(OTHERS)].to_dict("list") == OTHERS


def test_complete_returns_the_numbers_of_a_large_file_as_they_were_written(cli):
    frame = pd.concat([gapped()] * 600).assign(price=["1.50", "5"] * 2400)
    frame.to_csv("t.csv", index=False)
    cli.json("complete", "t.csv", "--columns", "a,b,c", "-k", 1, "-o", "out.csv")
    assert (
        pd.read_csv("out.csv", dtype=str)["price"].tolist() == frame["price"].tolist()
    )


def test_complete_passes_on_nothing_that_would_run(cli):
    gapped().assign(note=["=1+1", "x;=1+1", "@SUM(A1)", "-1+cmd|x", *"abcd"]).to_csv(
        "t.csv", index=False
    )
    cli.json("complete", "t.csv", "-o", "out.csv")
    assert not re.search('[,;]"?[-=@]', Path("out.csv").read_text())
    assert numeric_table("out.csv").row_names == numeric_table("t.csv").row_names


def test_complete_keeps_the_types_and_the_index_of_parquet(cli):
    frame = (
        gapped()
        .assign(big=pd.array([2**53 + 1, None] * 4, "Int64"))
        .set_axis(pd.Index([5, 3] * 4, name="code"))
    )
    frame.to_parquet("t.parquet")
    cli.json("complete", "t.parquet", "--columns", "a,b,c", "-o", "out.parquet")
    written = pd.read_parquet("out.parquet", dtype_backend="numpy_nullable")
    assert (written.index.name, written.index.tolist()) == ("code", [5, 3] * 4)
    assert written["big"].tolist() == frame["big"].tolist()
