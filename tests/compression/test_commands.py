from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from compressed_arrays import assert_within, smooth
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import commonsvd as cs

X = smooth((6, 20, 30))


def test_the_report_gives_the_size_and_the_errors_reached(cli):
    np.save("x.npy", X)
    report = cli.json(
        "compress", "x.npy", "-o", "x.csz", "--error", 0.03, "--tile", "3x20x30"
    )
    cli.json("decompress", "x.csz", "-o", "y.npy")
    assert_within(X, np.load("y.npy"), error=0.03)
    errors = np.load("y.npy").astype(float) - X
    assert report["bytes"] == Path("x.csz").stat().st_size
    assert_allclose(
        [report[key] for key in ("ratio", "rms_error", "max_error", "error")],
        [
            X.nbytes / report["bytes"],
            np.sqrt(np.mean(errors**2)),
            np.abs(errors).max(),
            np.linalg.norm(errors) / np.linalg.norm(X),
        ],
        rtol=1e-5,
    )


def test_netcdf_keeps_its_labels_and_attributes(cli, optional):
    xarray = optional("xarray")
    coordinates = {
        "time": pd.date_range("2020-01-01", periods=6),
        "lat": ("lat", np.linspace(-50, 50, 20), {"units": "degrees_north"}),
        "lon": np.arange(30),
    }
    values = np.where(X > 2, np.nan, X)
    variable = (tuple(coordinates), values, {"units": "°C"})
    data = xarray.Dataset({"t": variable}, coordinates, {"title": "Trial"})
    data.to_netcdf("t.nc", engine="h5netcdf")
    cli.json("compress", "t.nc", "-o", "t.csz", "--max-error", 0.01)
    facts = cli.json("info", "t.csz")
    assert (facts["axes"], facts["max_error"]) == (list(coordinates), 0.01)
    cli.json("decompress", "t.csz", "-o", "all.nc")
    cli.json("decompress", "t.csz", "-o", "part.nc", "--slice", "-1,::-2,10:20")
    whole, part = (xarray.load_dataset(name) for name in ("all.nc", "part.nc"))
    assert_within(values, whole.t.to_numpy(), max_error=0.01)
    xarray.testing.assert_identical(whole.copy(data={"t": values}), data)
    chosen = whole.isel(time=[-1], lat=slice(None, None, -2), lon=slice(10, 20))
    xarray.testing.assert_identical(part, chosen)


def test_a_brain_scan_keeps_its_place_and_type(cli, optional):
    nibabel = optional("nibabel")
    volume = np.maximum(smooth((12, 14, 10, 3)) * 400, 0).astype(np.int16)
    affine = np.diag([2, 2, 3.5, 1])
    nibabel.save(nibabel.Nifti1Image(volume, affine), "a.nii.gz")
    cli.json("compress", "a.nii.gz", "-o", "a.csz", "--rms-error", 5, "--keep", 0)
    cli.json("decompress", "a.csz", "-o", "b.nii.gz")
    back = nibabel.load("b.nii.gz")
    assert_array_equal(back.affine, affine)
    assert_within(volume, np.asarray(back.dataobj), rms_error=5)
    assert not np.asarray(back.dataobj)[volume == 0].any()


def test_a_table_comes_back_with_its_names_and_serves_other_commands(cli):
    table = pd.DataFrame(X[0, :, :3], [f"s{n}" for n in range(20)], ["a", "b", "größe"])
    table.rename_axis("sample").to_csv("t.csv")
    cli.json("compress", "t.csv", "-o", "t.csz", "--max-error", 0)
    cli.json("decompress", "t.csz", "-o", "u.csv")
    before, after = (pd.read_csv(name, index_col=0) for name in ("t.csv", "u.csv"))
    pd.testing.assert_frame_equal(before, after)
    reports = [cli.json("pca", name) | {"notes": None} for name in ("t.csz", "t.csv")]
    assert reports[0] == reports[1]


def test_a_folder_of_pictures_is_a_stack(cli):
    Path("faces").mkdir()
    stack = np.clip(X * 40 + 128, 0, 255).astype(np.uint8)
    for index, picture in enumerate(stack):
        Image.fromarray(picture).save(f"faces/{index}.png")
    cli.json("compress", "faces", "-o", "f.csz", "--max-error", 2)
    assert_within(stack, cs.decompress("f.csz"), max_error=2)
    cli.json("decompress", "f.csz", "-o", "third.png", "--slice", 2)
    assert_array_equal(Image.open("third.png"), cs.decompress("f.csz", 2))


def test_tables_with_other_names_are_stacked_only_on_request(cli):
    for name, columns in (("a.csv", ["x", "y"]), ("b.csv", ["u", "v"])):
        pd.DataFrame(X[0, :, :2], columns=columns).to_csv(name, index=False)
    line = ["compress", "a.csv", "b.csv", "-o", "t.csz", "--error", 0.1]
    assert "--by-position" in cli.error(*line)
    assert cli.json(*line, "--by-position")["shape"] == [2, 20, 2]


def test_a_mask_is_read_as_gaps(cli):
    masked = np.ma.masked_greater((X * 100).astype(np.int16), 150)
    Path("m.csz").write_bytes(cs.compress(masked, max_error=0))
    assert_array_equal(cs.read("m.csz"), masked.astype(float).filled(np.nan))
    cli.json("decompress", "m.csz", "-o", "m.npy")
    assert_array_equal(np.load("m.npy"), masked.astype(float).filled(np.nan))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compress x.npy -o y.csz", "exactly one of --error"),
        ("compress x.npy -o y.csz --error 2", "share"),
        ("compress x.npy -o y.npy --error 0.1", "end the name with .csz"),
        ("compress x.npy -o y.csz --error 0.1 --tile 3", "each axis"),
        ("compress x.npy -o y.csz --error 0.1 --tile a,b", "each axis"),
        ("decompress x.npy -o y.npy", "not a compressed array"),
        ("decompress bad.csz -o y.npy", "bad.csz: the compressed array is damaged"),
        ("decompress x.csz -o y.csv", "cannot hold"),
        ("decompress x.csz -o y.npy --slice 6", "selects nothing"),
        ("decompress x.csz -o y.npy --slice 1,1,1,1", "selects nothing"),
        ("decompress x.csz -o y.npy --slice ::0", "--slice"),
    ],
)
def test_refusals_leave_no_output(cli, line, message):
    np.save("x.npy", X)
    data = cs.compress(X, error=0.1)
    Path("x.csz").write_bytes(data)
    Path("bad.csz").write_bytes(data[:-9] + bytes(9))
    assert message in cli.error(*line.split())
    assert len(list(Path().iterdir())) == 3
