"""A file's named dimensions are found in any order, and their names and titles reach
what the commands write.
"""

import numpy as np
import pandas as pd
import pytest

import commonsvd as cs

LATITUDES, LONGITUDES = np.float32([0.1, 0.2, 0.3]), np.float32([10.1, 10.2, 10.3])
COORDINATES = {
    "none": {},
    "alike": {"lat": [5, 6, 7], "lon": [5, 6, 7]},
    "float32": {"lat": LATITUDES, "lon": LONGITUDES},
}


@pytest.fixture
def xr(optional):
    optional("h5netcdf")
    return optional("xarray")


@pytest.fixture
def field(xr, rng):
    times = {"time": pd.date_range("2020-01-01", periods=6)}
    return xr.DataArray(
        rng.normal(size=(6, 3, 3)), times, ("time", "lat", "lon"), name="heat"
    )


@pytest.mark.parametrize("order", [("time", "lon", "lat"), ("lon", "lat", "time")])
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_dimensions_in_another_order(cli, field, coordinates, order):
    field = field.assign_coords(COORDINATES[coordinates])
    field.to_netcdf("a.nc")
    field.transpose(*order).to_netcdf("turned.nc")
    values = field.to_numpy()
    assert np.array_equal(
        cs.open_set(["a.nc", "turned.nc"])[:], np.concatenate([values, values])
    )

    cli.json("fit", "a.nc", "-o", "basis.npz")
    cli.json("apply", "basis.npz", "turned.nc", "-o", "out.npy")
    basis = cs.load("basis.npz")
    assert np.allclose(np.load("out.npy"), basis.U.T @ values @ basis.V)
    assert np.allclose(
        basis.transform(cs.open_set("turned.nc")), basis.U.T @ values @ basis.V
    )

    cli.json("pca", "a.nc", "-k", 2, "--model", "pca.npz", "-o", "scores.npy")
    cli.json("apply", "pca.npz", "turned.nc", "-o", "out.npy")
    assert np.allclose(np.load("out.npy"), np.load("scores.npy"))


def test_by_position_leaves_the_dimensions_as_stored(cli, field):
    field.to_netcdf("a.nc")
    field.transpose("time", "lon", "lat").to_netcdf("turned.nc")
    assert np.array_equal(
        cs.open_set(["a.nc", "turned.nc"], by_position=True)[6:],
        field.to_numpy().swapaxes(1, 2),
    )


def test_files_after_one_without_coordinates_are_matched_with_each_other(cli, field):
    named = field.assign_coords(COORDINATES["float32"])
    for name, array in {"1.nc": field, "2.nc": named, "3.nc": named[:, ::-1]}.items():
        array.to_netcdf(name)
    matrices = cs.open_set(["1.nc", "2.nc", "3.nc"])
    assert np.array_equal(matrices[12:], field)
    assert list(cs.csvd(matrices).row_labels) == list(LATITUDES)


def test_coefficients_come_back_with_their_coordinates(cli, xr, field):
    field = field.assign_coords(COORDINATES["float32"])
    field.to_netcdf("a.nc")
    cli.json("fit", "a.nc", "-o", "basis.npz")
    cli.json("apply", "basis.npz", "a.nc", "-o", "coefficients.nc")
    cli.json("apply", "basis.npz", "coefficients.nc", "--inverse", "-o", "back.nc")
    xr.testing.assert_allclose(xr.load_dataarray("back.nc"), field)


@pytest.mark.parametrize(
    ("command", "array", "dimensions"),
    [
        ("fit", "V", ("lon", "V_column")),
        ("svd", "U", ("time", "lat", "U_column")),
        ("svd", "Vh", ("time", "Vh_row", "lon")),
        ("pca", "scores", ("time", "scores_column")),
        ("pca", "mean", ("lat_lon",)),
        ("complete", "heat", ("time", "lat", "lon")),
    ],
)
def test_outputs_keep_the_titles(cli, xr, field, command, array, dimensions):
    field.assign_coords(COORDINATES["float32"]).to_netcdf("a.nc")
    cli.json(command, "a.nc", "-o", "out.nc")
    assert xr.load_dataset("out.nc")[array].dims == dimensions


def test_float32_names_keep_their_digits_and_meet_their_text(cli, field):
    matrix = field[:, 0].assign_coords(lon=LONGITUDES)
    matrix.to_netcdf("a.nc")
    cli.json("pca", "a.nc", "-k", 2, "--model", "pca.npz")
    as_text = pd.DataFrame(matrix.to_numpy()[:, ::-1], columns=["10.3", "10.2", "10.1"])
    for model in (cs.load("pca.npz"), cs.PCA(2).fit(matrix)):
        assert list(map(str, model.axis_labels_[-1])) == ["10.1", "10.2", "10.3"]
        assert np.allclose(model.transform(as_text), model.transform(matrix.to_numpy()))


@pytest.mark.parametrize("by_file", [False, True])
def test_weights_find_the_matrices_of_several_files(cli, field, by_file):
    field[:3].to_netcdf("a.nc")
    field[3:].to_netcdf("b.nc")
    names = (
        [f"{file}.nc[{k}]" for file in "ab" for k in range(3)]
        if by_file
        else field.indexes["time"]
    )
    weights = pd.Series([1.0, 5, 2, 7, 3, 4], names, name="weight")
    weights[::-1].to_csv("weights.csv")
    cli.json("fit", "a.nc", "b.nc", "--weights", "weights.csv", "-o", "basis.npz")
    expected = cs.csvd(field.to_numpy(), weights=weights.to_numpy())
    assert np.allclose(cs.load("basis.npz").left_values, expected.left_values)


def test_loadings_are_drawn_over_the_title(cli, xr, rng, optional, monkeypatch):
    optional("matplotlib")
    figures = []
    monkeypatch.setattr(
        "commonsvd.io.output.figures.write_figure",
        lambda path, figure: figures.append(figure),
    )
    xr.DataArray(
        rng.normal(size=(5, 90)), {"nm": 400.0 + np.arange(90)}, ("sample", "nm")
    ).to_netcdf("a.nc")
    cli.json("pca", "a.nc", "--plot", "a.png")
    assert figures[0].axes[2].get_xlabel() == "nm"
