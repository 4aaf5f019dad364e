"""Arrays of any number of axes keep their labels and attributes from file to file."""

import json
from itertools import pairwise

import h5py
import numpy as np
import pandas as pd
import pytest

from commonsvd.errors import InputError
from commonsvd.io.described import open_described
from commonsvd.io.files.description import Description
from commonsvd.io.output.described_output import write_described


def copy(source, target, **options):
    """Through the bytes that a compressed file keeps."""
    found = open_described(source, lazy=True, **options)
    description = Description.from_bytes(found.description.to_bytes())
    write_described(target, found.values, description)


@pytest.fixture
def field(optional, rng):
    xr = optional("xarray")
    dims = ("member", "time", "level", "y", "x")
    values = rng.normal(size=(2, 3, 2, 4, 5)).astype(np.float32)
    values[0, 1, 0, 2] = np.nan
    attributes = {"units": "K", "weights": np.array([0.5, 2.0]), "offset": 3}
    coordinates = {
        "member": ["control", "=warm é"],
        "time": pd.date_range("2001-01-01", periods=3, freq="6h"),
        "level": ("level", np.int16([500, 850]), {"units": "hPa", "bounds": "edges"}),
        "lat": (("y", "x"), rng.random((4, 5)), {"units": "degrees_north"}),
        "height": 2.0,
    }
    edges = (("level", "side"), [[400.0, 600], [600, 900]])
    variables = {"heat": (dims, values, attributes), "edges": edges}
    return xr.Dataset(variables, coordinates, {"title": "a run"})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("steps", ["a.nc b.nc", "a.zarr b.nc", "a.nc b.h5 c.nc"])
def test_five_axes_come_through_whole(field, optional, tmp_path, steps):
    xr = optional("xarray")
    paths = [tmp_path / name for name in steps.split()]
    if paths[0].suffix == ".nc":
        field.to_netcdf(paths[0], engine="h5netcdf")
    else:
        field.to_zarr(paths[0])
    for source, target in pairwise(paths):
        copy(source, target)
    xr.testing.assert_identical(xr.load_dataset(paths[-1]), field)


def test_packing_is_undone_and_not_declared_again(field, optional, tmp_path):
    xr = optional("xarray")
    del field.heat.attrs["offset"]  # beside a scale, it would be part of the packing
    packing = {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -9999}
    field.to_netcdf(tmp_path / "a.nc", engine="scipy", encoding={"heat": packing})
    copy(tmp_path / "a.nc", tmp_path / "b.nc", key="heat")
    found = xr.load_dataset(tmp_path / "b.nc")
    xr.testing.assert_allclose(found.heat, xr.load_dataset(tmp_path / "a.nc").heat)


@pytest.mark.parametrize("ending", [".npz", ".mat", ".h5", ".nc"])
def test_names_of_four_axes_are_read_back(optional, rng, tmp_path, ending):
    optional("h5netcdf")
    values = rng.integers(0, 200, (2, 3, 4, 5), np.uint8)
    names = (np.array(["a", "bc"], object), None, np.arange(4) / 2, None)
    write_described(tmp_path / f"a{ending}", values, Description(names=names))
    found = open_described(tmp_path / f"a{ending}")
    assert np.array_equal(found.values, values)
    assert found.description.names[0].tolist() == ["a", "bc"]
    assert found.description.names[2].tolist() == [0, 0.5, 1, 1.5]


def test_a_scan_keeps_its_place_and_its_axes(optional, rng, tmp_path):
    nibabel = optional("nibabel")
    affine = np.diag([2.0, 2, 3, 1])
    affine[:3, 3] = [-10, 5, 7]
    scan = nibabel.Nifti1Image(rng.random((3, 4, 5, 6)), affine, dtype=np.int16)
    scan.header.set_zooms((2, 2, 3, 1.5))
    nibabel.save(scan, tmp_path / "a.nii.gz")
    copy(tmp_path / "a.nii.gz", tmp_path / "b.nii.gz")
    before, after = (nibabel.load(tmp_path / f"{name}.nii.gz") for name in "ab")
    assert np.allclose(after.get_fdata(), before.get_fdata())
    assert np.array_equal(after.affine, affine)
    assert after.header.get_zooms() == (2, 2, 3, 1.5)


def test_plain_hdf5_keeps_its_attributes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["run/counts"] = np.arange(16).reshape(2, 2, 2, 2)
        file["run/counts"].attrs.update(gain=1.5, tags=["a", "b"], link=file.ref)
    copy(tmp_path / "a.h5", tmp_path / "b.h5")
    with h5py.File(tmp_path / "b.h5") as file:
        assert file["counts"][1, 1, 1, 1] == 15
        assert file["counts"].attrs["gain"] == 1.5
        assert file["counts"].attrs["tags"].tolist() == ["a", "b"]


def test_a_table_keeps_its_names(tmp_path):
    (tmp_path / "a.csv").write_text("part,length,mass\nbolt,2.5,11.5\nnut,0.75,4.5\n")
    copy(tmp_path / "a.csv", tmp_path / "b.csv")
    assert pd.read_csv(tmp_path / "b.csv").equals(pd.read_csv(tmp_path / "a.csv"))


def test_what_does_not_fit_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot hold an array of 2×2×2"):
        write_described(tmp_path / "a.csv", np.ones((2, 2, 2)), Description())
    description = Description(names=(np.arange(3), None))
    with pytest.raises(InputError, match="labels do not fit"):
        write_described(tmp_path / "a.h5", np.ones((2, 2)), description)
    tree = json.loads(description.to_bytes())
    tree["names"][0]["shape"] = [10**12]
    for damaged in (b"[]", b"\xff", json.dumps(tree).encode()):
        with pytest.raises(InputError, match="damaged"):
            Description.from_bytes(damaged)
    assert not list(tmp_path.iterdir())
