import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import commonsvd as cs

TRUE = pd.DataFrame(np.outer(np.arange(1, 21), [1, 2, 3, 4]), columns=list("abcd"))
GAPS = np.add.outer(np.arange(20), 3 * np.arange(4)) % 11 == 5
GAPS[:, 3] = False


@pytest.fixture(params=["polars", "lazy polars", "arrow"])
def convert(request, optional):
    if request.param == "arrow":
        return pa.Table.from_pandas
    polars = optional("polars")
    return lambda frame: (
        polars.from_pandas(frame).lazy()
        if "lazy" in request.param
        else polars.from_pandas(frame)
    )


@pytest.mark.parametrize(
    "dtype", ["int64", "float64", "object", "Int64", "Float32", "double[pyarrow]"]
)
def test_pandas_missing_value_is_a_gap(dtype):
    frame = TRUE.mask(GAPS, -999).astype(dtype).replace(-999, pd.NA)
    np.testing.assert_allclose(cs.complete(frame.to_numpy()), TRUE, atol=1e-2)
    frame = frame.assign(code=pd.Series(["7", None] * 10, dtype=object), empty=None)
    before = frame.copy()
    filled, report = cs.complete(frame, return_report=True)
    assert report.gaps == GAPS.sum()
    np.testing.assert_allclose(filled[list("abcd")].to_numpy(float), TRUE, atol=1e-2)
    assert filled["code"].dropna().tolist() == ["7"] * 10
    pd.testing.assert_frame_equal(frame, before)


def test_a_column_of_nothing_but_the_code_is_refused():
    with pytest.raises(cs.InputError, match="'e' has no known value"):
        cs.complete(TRUE.assign(e=-999).replace(-999, pd.NA))


def test_other_frames_come_back_as_their_kind(convert):
    frame = TRUE.astype("Int64").mask(GAPS).astype({"b": "float32"})
    frame.insert(1, "kind", ["x", None] * 10)
    given = convert(frame)
    filled = cs.complete(given)
    assert type(filled) is type(given)
    filled = (filled.collect() if hasattr(filled, "collect") else filled).to_pandas()
    pd.testing.assert_frame_equal(
        filled.drop(columns="d"), cs.complete(frame).drop(columns="d")
    )
    assert filled["d"].dtype.kind == "i"


def test_a_data_array_keeps_its_coordinates(optional):
    coords = {"day": pd.date_range("2024-01-01", periods=20), "site": list("abcd")}
    array = optional("xarray").DataArray(
        TRUE.mask(GAPS).to_numpy(), coords, name="ozone", attrs={"units": "ppb"}
    )
    filled = cs.complete(array)
    assert filled.where(~GAPS).identical(array)
    np.testing.assert_allclose(filled, TRUE, atol=1e-2)
    with pytest.raises(cs.InputError, match="column 'c' has no known"):
        cs.complete(array.where(array.site != "c"))


def test_ratings_in_other_frames_are_found_by_name(convert, rng):
    pairs = pd.DataFrame(
        {"user": 2**60 + np.arange(60) // 6, "item": np.arange(60) % 6}
    )
    stars = rng.integers(1, 6, 60)
    expected = cs.MatrixCompletion(2).fit(pairs, stars).predict(pairs)
    model = cs.MatrixCompletion(2).fit(convert(pairs), pa.chunked_array([stars]))
    np.testing.assert_array_equal(
        model.predict(convert(pairs.assign(note="x")[["item", "note", "user"]])),
        expected,
    )
    assert model.fold_in(
        convert(pd.DataFrame({"item": [1], "user": [7]})), [3]
    ).knows_user(7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_at_the_end_of_the_range(dtype, rng):
    largest = float(np.finfo(dtype).max)
    unit = np.outer(np.linspace(-1, 1.2, 30), [0.5, 0.7, -0.6, 0.95])
    gaps = abs(unit) > 1
    gaps[5, 1] = True
    filled = cs.complete((np.where(gaps, np.nan, unit) * largest).astype(dtype))
    np.testing.assert_allclose(filled / largest, unit.clip(-1, 1), atol=1e-3)
    pairs = np.argwhere(np.ones((8, 6)))
    model = cs.MatrixCompletion(2).fit(
        pairs, (rng.choice([-0.99, 0.99], 48) * largest).astype(dtype)
    )
    assert np.isfinite(model.predict(pairs, return_std=True)).all()
    assert model.held_out_errors()["model"] > largest / 10
