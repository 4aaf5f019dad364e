"""Rows and columns are matched by whatever index their file or frame declares."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import commonsvd as cs

X = [1.0, 2.0, 3.0]
WITHIN_SITES = [3, 1, 2, 0, 7, 6, 4, 5]
INDEXES = {
    "default": pd.RangeIndex(8),
    "levels": pd.MultiIndex.from_product(
        [["north", "south"], [1, 2, 3, 4]], names=["site", "run"]
    ),
}


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(8, 3)), columns=list("abc"))


@pytest.mark.parametrize("order", [slice(None, None, -1), WITHIN_SITES])
@pytest.mark.parametrize("index", INDEXES)
def test_parquet_rows_are_matched(cli, frame, index, order):
    frame.index = INDEXES[index]
    frame.to_parquet("A.parquet")
    (frame @ X).to_frame("y").iloc[order].to_parquet("y.parquet")
    assert_allclose(cli.json("lstsq", "A.parquet", "y.parquet")["x"], X)


@pytest.mark.parametrize("files", [("A.parquet", "y.csv"), ("A.csv", "y.parquet")])
def test_the_index_of_one_file_is_no_column_of_the_other(cli, frame, files):
    frame.index = pd.Index([31, 17, 52, 40, 11, 23, 65, 48], name="subject")
    for name, table in zip(
        files, (frame, (frame @ X).to_frame("y")[::-1]), strict=True
    ):
        (table.to_csv if name.endswith(".csv") else table.to_parquet)(name)
    assert_allclose(cli.json("lstsq", *files)["x"], X)


def test_a_record_batch_has_names(frame):
    model = cs.PCA(2).fit(frame)
    assert_allclose(
        model.transform(pa.record_batch(frame.iloc[:, ::-1])), model.transform(frame)
    )


@pytest.mark.parametrize("index", [range(8), list("stuvwxyz")])
def test_a_dask_frame_has_an_index(optional, frame, index):
    from_pandas = optional("dask.dataframe").from_pandas
    frame.index = index
    y = (frame @ X)[::-1]
    assert_allclose(cs.lstsq(from_pandas(frame, npartitions=2), y).x, X)
    assert_allclose(cs.lstsq(frame[::-1], from_pandas(y, npartitions=2)).x, X)


def test_the_rows_of_b_are_found_by_their_dimension(optional, rng):
    xr = optional("xarray")
    A, x = rng.normal(size=(2, 3, 3))
    b = xr.DataArray((A @ x).T, dims=("target", "sample"))
    assert_allclose(cs.lstsq(xr.DataArray(A, dims=("sample", "term")), b).x, x)


@pytest.mark.parametrize("collect", [list, iter])
def test_frames_after_one_without_names_are_matched_with_each_other(frame, collect):
    frames = [pd.DataFrame(frame.to_numpy()), frame**2, (frame**3).iloc[:, ::-1]]
    expected = cs.csvd(np.stack([frame, frame**2, frame**3]))
    assert_allclose(cs.csvd(collect(frames)).right_values, expected.right_values)
