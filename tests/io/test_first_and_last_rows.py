"""Rows of numbers that are not data, and rows of data that look like names."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.linalg import toeplitz

from commonsvd import InputError
from commonsvd.io.tabular.matrices import numeric_table

X = np.random.default_rng(0).integers(0, 99, (12, 9))


def read(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    return numeric_table(tmp_path / "table.csv")


@pytest.mark.parametrize(
    "text",
    [
        pd.DataFrame(X).to_csv(index=False),
        pd.DataFrame(X, list("abcdefghijkl"), np.arange(9) / 2 + 400).to_csv(
            index_label="sample"
        ),
        pd.DataFrame(X, list("abcdefghijkl"), 4000 - np.arange(9) ** 2).to_csv(
            index_label="sample"
        ),
    ],
)
def test_a_scale_above_the_data_is_names(tmp_path, text):
    table = read(tmp_path, text)
    assert_array_equal(table.values, X)
    assert "header=False" in table.notes[0]


@pytest.mark.parametrize(
    "values", [toeplitz(np.arange(9)), np.arange(120).reshape(12, 10), np.sort(X)]
)
def test_data_in_order_is_data(tmp_path, values):
    assert_array_equal(
        read(tmp_path, pd.DataFrame(values).to_csv(index=False, header=False)).values,
        values,
    )


@pytest.mark.parametrize(
    "text", ["x,0,6,24\ny,3,4.1,2.2\nz,5.1,7.1,3.3\n", "0,1\n1,0.54\n2,-0.42\n"]
)
def test_a_row_in_doubt_is_kept_and_reported(tmp_path, text):
    table = read(tmp_path, text)
    assert len(table.values) == 3
    assert "pass `header=True" in table.notes[0]


def test_decimal_commas_between_spaces(tmp_path):
    assert read(tmp_path, "1,5 2,5\n3,5 4,25\n").values.tolist() == [
        [1.5, 2.5],
        [3.5, 4.25],
    ]


def test_a_total_and_a_mean(tmp_path):
    assert read(
        tmp_path, "id,b\nx,2\ny,4\nz,9\nTotal,15\nMean,5\n"
    ).values.tolist() == [[2], [4], [9]]


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,2\n3,4\n,\nSource: survey,\n",
        "id,a,b\nx,1,2\ny,3,4\n\nNotes,,\nIn mm,,\n",
    ],
)
def test_remarks_that_a_spreadsheet_has_padded(tmp_path, text):
    table = read(tmp_path, text)
    assert table.values.tolist() == [[1, 2], [3, 4]]
    assert "set aside as remarks" in table.notes[1]


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("gene,0,6,24\ny,3.5,4.1,2.2\nz,5.1,7.1,3.3\n", (2, 3)),
        ("0\n0.25\n3.0\n1.5\n", (3, 1)),
        ("user,101,205,317\nann,1,2,4\nbob,3,,5\ncy,4,5,\n", (3, 3)),
        ("gene,0,6,12,24,48\ng0,17,25,21,24,18\ng1,1,14,16,23,31\n", (2, 5)),
        ("userId,1,2,3\n1,2.0,,4.0\n2,,3.0,1.0\n", (2, 3)),
    ],
)
def test_default_names_and_those_of_a_pivot_table(tmp_path, text, shape):
    assert read(tmp_path, text).values.shape == shape


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2,3\n4,4,6,8\n0,1,7,8\n2,2,7,3\n",
        "0\n0.31\n0.59\n",
        "0,1\n0.5,0.88\n1.5,0.07\n",
        "user,1,2,3\nann,1,2,4\nbob,3,5,5\n",
        "1,05\n12,25\n",
    ],
)
def test_an_even_doubt_is_a_question(tmp_path, text):
    with pytest.raises(
        InputError,
        match=r"header=True` or `header=False|decimal=','` or `separator=','",
    ):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("ann,1,2,4\nbob,3,5,5\ncy,4,5,7\n", [[1, 2, 4], [3, 5, 5], [4, 5, 7]]),
        (
            "David,10,20,30\ns1,3,2,5\ns2,40,5,7\n",
            [[10, 20, 30], [3, 2, 5], [40, 5, 7]],
        ),
        ("ann,0\nbob,0.5\ncy,1.5\n", [[0], [0.5], [1.5]]),
        ("ann,0,1,2\nbob,3,1,5\ncy,4,5,2\n", [[0, 1, 2], [3, 1, 5], [4, 5, 2]]),
        ("0\n0.5\n1\n", [[0], [0.5], [1]]),
        ("1,5\n10,25\n-3,0\n", [[1, 5], [10, 25], [-3, 0]]),
        ("1,05\n-0,5\n12,25\n7\n", [[1.05], [-0.5], [12.25], [7]]),
        ("a,b\n1,True\n2,FALSE\n3,\n", [[1, 1], [2, 0], [3, np.nan]]),
        ("True,False\nFalse,False\n", [[1, 0], [0, 0]]),
    ],
)
def test_ordinary_tables_raise_no_question(tmp_path, text, values):
    assert_array_equal(read(tmp_path, text).values, values)
