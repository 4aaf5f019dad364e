"""Scales, offsets, codes for gaps and coordinates mean the same in every container."""

import pickle
from datetime import datetime

import h5netcdf
import h5netcdf.legacyapi
import h5py
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import commonsvd as cs
from commonsvd.io import formats
from commonsvd.io.arrays import open_array

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FORMS = ["classic.nc", "a.nc", "a.h5", "2.zarr", "3.zarr"]
NAN = np.nan


def save_raw(path, stored, attributes):
    if path.name == "classic.nc":
        with scipy.io.netcdf_file(path, "w") as file:
            file.createDimension("x", len(stored))
            (node := file.createVariable("v", stored.dtype, ("x",)))[:] = stored
            for name, value in attributes.items():
                setattr(
                    node,
                    name,
                    value
                    if isinstance(value, str)
                    else np.asarray(value, _classic(value)),
                )
    elif path.suffix == ".zarr":
        plain = {name: np.asarray(value).tolist() for name, value in attributes.items()}
        zarr.create_array(
            path, data=stored, attributes=plain, zarr_format=int(path.stem)
        )
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("v", data=stored).attrs.update(attributes)
    return path


def _classic(value):
    return np.int32 if np.asarray(value).dtype.kind == "i" else np.float64


def save_dataset(path, dataset, **encoding):
    if path.suffix == ".zarr":
        dataset.to_zarr(
            path, zarr_format=int(path.stem), encoding=encoding, consolidated=False
        )
    else:
        dataset.to_netcdf(
            path,
            engine="scipy" if path.stem == "classic" else "h5netcdf",
            encoding=encoding,
        )
    return path


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    ("dtype", "stored", "attributes", "meant"),
    [
        (
            "i2",
            [4, -9, 6],
            {"scale_factor": 0.5, "add_offset": 10.0, "_FillValue": -9},
            [12, NAN, 13],
        ),
        (
            "i2",
            [4, -9, 6],
            {"ScaleFactor": 2.0, "Offset": 1.0, "MissingValue": -9},
            [9, NAN, 13],
        ),
        ("i2", [4, -9, 6], {"offset": 1.0}, [4, -9, 6]),
        ("i2", [4, -9, 0], {"nodata": NAN, "missing_value": 1e20}, [4, -9, 0]),
        ("i4", [1, 2, 3], {"missing_value": [1, 3]}, [NAN, 2, NAN]),
        ("f4", [1e20, 2, 3], {"missing_value": 1e20}, [NAN, 2, 3]),
        ("f8", [-999, 2, 3], {"missing_value": "-999"}, [NAN, 2, 3]),
        ("i1", [-1, -2, 3], {"_Unsigned": "true", "_FillValue": -1}, [NAN, 254, 3]),
        (
            "i2",
            [-1, 5, 11],
            {"valid_range": [0, 10], "scale_factor": 3.0},
            [NAN, 15, NAN],
        ),
        (
            "i2",
            [-9, 0, 9],
            {"valid_range": [99.0, 109.0], "add_offset": 100.0},
            [NAN, 100, 109],
        ),
        ("f4", [0.1, 0.05, 7], {"valid_min": 0.1}, [np.float32(0.1), NAN, 7]),
    ],
)
def test_attributes_are_applied(tmp_path, name, dtype, stored, attributes, meant):
    assert_array_equal(
        cs.read(save_raw(tmp_path / name, np.array(stored, dtype), attributes)), meant
    )


@pytest.mark.parametrize("scale", [[1.0, 2.0], "large", 0.0, NAN])
def test_a_scale_that_cannot_be_applied_is_refused(tmp_path, scale):
    with pytest.raises(cs.InputError, match="declares the scale"):
        cs.read(save_raw(tmp_path / "a.h5", np.ones(2, "i2"), {"scale_factor": scale}))


@pytest.mark.parametrize(
    ("dtype", "fill"), [("i2", -9999), ("f4", 1e30), ("i4", 0), ("f8", 1), ("u1", 255)]
)
def test_entries_that_were_never_written(tmp_path, dtype, fill):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", (3,), dtype, fillvalue=fill)[:2] = 5
    zarr.create_array(tmp_path / "a.zarr", shape=(3,), dtype=dtype, fill_value=fill)[
        :2
    ] = 5
    for name in ("a.h5", "a.zarr"):
        assert_array_equal(
            cs.read(tmp_path / name), [5, 5, fill if fill in (0, 1, 255) else NAN]
        )


@pytest.mark.parametrize("dtype", ["i2", "u2", "i4", "f4", "f8"])
def test_netcdf_has_codes_of_its_own(tmp_path, dtype):
    stored = np.array([5, h5netcdf.legacyapi.default_fillvals[dtype]], dtype)
    assert_array_equal(cs.read(save_raw(tmp_path / "a.nc", stored, {})), [5, NAN])
    assert_array_equal(
        cs.read(save_raw(tmp_path / "a.nc", stored[:1], {})), stored[:1], strict=True
    )


@pytest.fixture
def field(rng):
    values = 290 + rng.normal(size=(4, 2, 3))
    values[2, 1, 1] = NAN
    time = np.datetime64("2020-02-27", "ns") + np.arange(4) * np.timedelta64(1, "D")
    axes = {
        "time": time,
        "lat": ("lat", [10.5, 11.5], {"bounds": "edges"}),
        "site": ["a", "b", "ü"],
    }
    edges = (("lat", "side"), [[10.0, 11], [11, 12]])
    return xr.Dataset(
        {"sst": (tuple(axes), values), "edges": edges},
        axes | {"depth": (("lat", "site"), values[0])},
    )


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    "encoding",
    [
        {
            "dtype": "i2",
            "scale_factor": 0.01,
            "add_offset": 290.0,
            "_FillValue": -32767,
        },
        {"_FillValue": -1.5},
    ],
)
def test_what_xarray_writes_is_read_as_it_was_meant(
    tmp_path, monkeypatch, field, name, encoding
):
    path = save_dataset(tmp_path / name, field, sst=dict(encoding))
    monkeypatch.setattr(formats, "_STREAM_ABOVE", 0)
    for lazy in (False, True):
        loaded = open_array(path, lazy=lazy)
        assert isinstance(loaded.values, np.ndarray) != lazy
        assert_allclose(
            pickle.loads(pickle.dumps(loaded.values))[:], field["sst"], atol=0.005
        )
        assert loaded.matrix_names == [
            datetime(2020, 2, day) for day in (27, 28, 29)
        ] + [datetime(2020, 3, 1)]
        assert (loaded.row_names, loaded.column_names, loaded.notes) == (
            [10.5, 11.5],
            ["a", "b", "ü"],
            [],
        )
        assert (loaded.matrix_title, loaded.row_title, loaded.column_title) == (
            "time",
            "lat",
            "site",
        )
    turned = open_array(path, axis=-1)
    assert (turned.matrix_title, turned.row_title, turned.column_names) == (
        "site",
        "time",
        [10.5, 11.5],
    )
    assert_array_equal(cs.read(path, key="depth"), field["depth"])


def test_a_code_of_zero_in_the_zarr_of_xarray(tmp_path):
    dataset = xr.Dataset({"v": ("x", [1.0, NAN])})
    for name in ("2.zarr", "3.zarr"):
        assert_array_equal(
            cs.read(save_dataset(tmp_path / name, dataset, v={"_FillValue": 0.0})),
            [1, NAN],
        )


@pytest.mark.parametrize(
    ("attributes", "names"),
    [
        (
            {"units": "days since 2000-02-29", "calendar": "360_day"},
            ["2000-02-29 00:00:00", "2000-02-30 00:00:00"],
        ),
        ({"units": "months since 2000-01-01"}, [0, 1]),
    ],
)
def test_times_that_are_not_dates(tmp_path, attributes, names):
    dataset = xr.Dataset(
        {"v": ("time", [3.0, 4])}, {"time": ("time", [0, 1], attributes)}
    )
    assert open_array(save_dataset(tmp_path / "a.nc", dataset)).row_names == names


def test_groups_use_the_coordinates_above_them_and_a_square_matrix_one_twice(
    tmp_path, monkeypatch
):
    with h5netcdf.File(tmp_path / "a.nc", "w") as file:
        file.dimensions["band"] = 2
        file.create_variable("band", ("band",), data=[400, 500])
        file.create_variable(
            "run/covariance", ("band", "band"), data=[[1.0, 2], [3, 4]]
        )
    monkeypatch.setattr(formats, "_STREAM_ABOVE", 0)
    loaded = open_array(tmp_path / "a.nc", lazy=True)
    assert (loaded.values[1:].tolist(), loaded.row_names, loaded.column_names) == (
        [[3, 4]],
        [400, 500],
        [400, 500],
    )


@pytest.mark.parametrize(
    "shape", [(3, 4, 2, 5), (5, 1, 2, 3), (1, 4, 2, 3), (2, 3, 2, 2, 2)]
)
@pytest.mark.parametrize("name", ["a.nc", "3.zarr"])
def test_surplus_axes_are_merged(tmp_path, rng, monkeypatch, name, shape):
    values, titles = rng.normal(size=shape), "abcde"[: len(shape)]
    axes = {
        title: 10 * np.arange(side) for title, side in zip(titles, shape, strict=True)
    }
    path = save_dataset(
        tmp_path / name, xr.Dataset({"v": (tuple(titles), values)}, axes)
    )
    monkeypatch.setattr(formats, "_STREAM_ABOVE", 0)
    assert cs.read(path).shape == shape
    rows = shape[0] if shape[0] > 1 else shape[1]
    for expected in (values.reshape(-1, *shape[-2:]), values.reshape(rows, -1)):
        assert_array_equal(cs.read(path, ndim=expected.ndim), expected)
        loaded = open_array(path, ndim=expected.ndim, lazy=True)
        assert "is read as" in loaded.notes[0]
        assert len(loaded.column_names) == expected.shape[-1]
        for start, stop in np.sort(rng.integers(0, len(expected) + 1, (12, 2))):
            assert_array_equal(loaded.values[start:stop], expected[start:stop])
    names = {
        (3, 4): ["a=0 b=0", "a=0 b=10"],
        (2, 3): ["a=0 b=0 c=0", "a=0 b=0 c=10"],
    }.get(shape[:2], [0, 10])
    assert open_array(path, ndim=3).matrix_names[:2] == names


def test_a_map_is_not_taken_for_the_series_beside_it(tmp_path, field):
    path = save_dataset(
        tmp_path / "a.nc", field.assign(land=field["sst"][0].drop_vars("time"))
    )
    with pytest.raises(
        cs.InputError, match=r"several arrays.*sst \(4×2×3\), land \(2×3\)"
    ):
        cs.read(path, ndim=2)


@pytest.mark.parametrize("name", FORMS[:2])
def test_netcdf_that_is_cut_short_is_refused(tmp_path, rng, name):
    path = save_dataset(
        tmp_path / name, xr.Dataset({"v": (("t", "x"), rng.normal(size=(40, 30)))})
    )
    content = path.read_bytes()
    for length in (0, 20, len(content) // 2, len(content) - 30):
        path.write_bytes(content[:length])
        with pytest.raises(cs.InputError, match=f"{name} is damaged"):
            cs.read(path)


@pytest.mark.filterwarnings("ignore:variable .* has non-conforming")
def test_real_netcdf(data):
    with xr.open_dataset(
        path := data / "era/eraint_uvz.nc", engine="scipy"
    ) as reference:
        assert_allclose(
            cs.open_set(path, key="u")[:],
            reference["u"].to_numpy().reshape(6, 241, 480),
            rtol=1e-15,
        )
        assert open_array(path, key="z").row_names == list(
            reference["latitude"].to_numpy()
        )
