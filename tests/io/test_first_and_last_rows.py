"""Rows of numbers that are not data, and rows of data that look like names."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.linalg import toeplitz

from commonsvd.io.tables import numeric_table

X = np.random.default_rng(0).integers(0, 99, (12, 9))


def read(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    return numeric_table(tmp_path / "table.csv")


@pytest.mark.parametrize(
    "text",
    [
        pd.DataFrame(X).to_csv(index=False),
        pd.DataFrame(X, list("abcdefghijkl"), np.arange(9) / 2 + 400).to_csv(index_label="sample"),
        pd.DataFrame(X, list("abcdefghijkl"), 4000 - np.arange(9) ** 2).to_csv(index_label="sample"),
    ],
)
def test_a_scale_above_the_data_is_names(tmp_path, text):
    table = read(tmp_path, text)
    assert_array_equal(table.values, X)
    assert "--no-header" in table.notes[0]


@pytest.mark.parametrize("values", [toeplitz(np.arange(9)), np.arange(120).reshape(12, 10), np.sort(X)])
def test_data_in_order_is_data(tmp_path, values):
    assert_array_equal(read(tmp_path, pd.DataFrame(values).to_csv(index=False, header=False)).values, values)


@pytest.mark.parametrize("text", ["gene,0,6,24\ny,3.5,4.1,2.2\nz,5.1,7.1,3.3\n", "0,1\n0.5,0.88\n1.5,0.07\n"])
def test_a_row_in_doubt_is_kept_and_reported(tmp_path, text):
    table = read(tmp_path, text)
    assert len(table.values) == 3
    assert "pass --header" in table.notes[0]


def test_decimal_commas_between_spaces(tmp_path):
    assert read(tmp_path, "1,5 2,5\n3,5 4,25\n").values.tolist() == [[1.5, 2.5], [3.5, 4.25]]


def test_a_total_and_a_mean(tmp_path):
    assert read(tmp_path, "id,b\nx,2\ny,4\nz,9\nTotal,15\nMean,5\n").values.tolist() == [[2], [4], [9]]


@pytest.mark.parametrize("text", ["a,b\n1,2\n3,4\n,\nSource: survey,\n", "id,a,b\nx,1,2\ny,3,4\n\nNotes,,\nIn mm,,\n"])
def test_remarks_that_a_spreadsheet_has_padded(tmp_path, text):
    table = read(tmp_path, text)
    assert table.values.tolist() == [[1, 2], [3, 4]]
    assert "set aside as remarks" in table.notes[1]
