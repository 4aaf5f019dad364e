"""The commands and figures for arrays of any order."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from PIL import Image

import commonsvd as cs

RNG = np.random.default_rng(0)
TRUE = np.einsum("ir,jr,kr->ijk", *(RNG.random((side, 2)) for side in (6, 20, 15)))
CUBE = xr.DataArray(
    TRUE,
    {"sample": [*"abcde", "$f^$"], "nm": 300 + 5 * np.arange(20), "t": np.arange(15.0)},
    name="signal",
    attrs={"units": "K"},
)
GAPS = RNG.random(TRUE.shape) < 0.2


@pytest.fixture(autouse=True)
def files(cli):
    CUBE.to_netcdf("cube.nc", engine="h5netcdf")
    CUBE.where(~GAPS).to_netcdf("gaps.nc", engine="h5netcdf")
    np.save("line.npy", np.ones(5))


def written(path):
    return xr.load_dataarray(path, engine="h5netcdf")


def test_tucker_writes_factors_or_the_array(cli):
    report = cli.json("tucker", "cube.nc", "--error", 1e-6, "-o", "f.npz")
    assert report["rank"] == [2, 2, 2]
    with np.load("f.npz") as saved:
        parts = [saved[name] for name in ("core", "factor_0", "factor_1", "factor_2")]
    assert_allclose(np.einsum("abc,ia,jb,kc->ijk", *parts), TRUE)
    report = cli.json("tucker", "gaps.nc", "-k", 2, "--reconstruct", "-o", "r.nc")
    assert report["gaps"] == GAPS.sum() and written("r.nc").units == "K"
    xr.testing.assert_allclose(written("r.nc"), CUBE, atol=1e-5)


def test_a_saved_tucker_model_matches_labels_and_inverts(cli):
    cli.json("tucker", "cube.nc", "-k", "2x2", "--modes", "nm,-1", "--model", "m.npz")
    CUBE[:, ::-1].to_netcdf("turned.nc", engine="h5netcdf")
    cli.json("apply", "m.npz", "turned.nc", "-o", "core.nc")
    cli.json("apply", "m.npz", "core.nc", "--inverse", "-o", "back.nc")
    xr.testing.assert_allclose(written("back.nc"), CUBE)
    assert cli.json("info", "m.npz", "--plot", "m.png")["modes"] == [1, 2]


def test_parafac_names_its_rows(cli):
    line = "parafac gaps.nc -k 2 --nonnegative -o f.csv --model m.npz --plot f.png"
    assert cli.json(*line.split())["core_consistency"] > 99
    assert list(pd.read_csv("f.factor_1.csv", index_col=0).index) == list(CUBE.nm)
    cli.json("apply", "m.npz", "gaps.nc", "-o", "scores.csv")
    scores = pd.read_csv("scores.csv", index_col=0)
    assert scores.index[0] == "a"
    assert_allclose(scores, cs.load("m.npz").scores, atol=1e-4)


def test_components_that_cancel_are_counted_from_one(cli):
    np.save("w.npy", np.array([[[0, 1], [1, 0]], [[1, 0], [0, 0]]]))
    assert "components 1, 2 (counted from 1)" in cli("parafac", "w.npy", "-k", 2).stderr


def test_denoise_and_complete_keep_the_description(cli):
    noisy = CUBE + RNG.normal(0, 0.1, TRUE.shape)
    noisy.assign_attrs(units="K").to_netcdf("noisy.nc", engine="h5netcdf")
    report = cli.json("denoise", "noisy.nc", "-o", "clean.nc", "--plot", "d.png")
    assert report["noise"] == pytest.approx(0.1, rel=0.1)
    assert (written("clean.nc") - CUBE).std() < 0.04
    assert cli.json("complete", "gaps.nc", "-o", "full.nc")["gaps_filled"] == GAPS.sum()
    xr.testing.assert_allclose(written("full.nc"), CUBE, atol=1e-4)
    assert written("clean.nc").units == written("full.nc").units == "K"
    assert cli.json("complete", "gaps.nc", "-k", "2,2,2")["rank"] == [2, 2, 2]


def test_a_picture_stays_one(cli):
    picture = np.outer(np.linspace(0, 1, 60), np.linspace(0, 255, 50))
    noisy = (picture + RNG.normal(0, 9, picture.shape)).clip(0, 255)
    Image.fromarray(noisy.astype(np.uint8)).save("noisy.png")
    cli.json("denoise", "noisy.png", "-o", "clean.png")
    assert (cs.read("clean.png") - picture).std() < 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tucker line.npy", "only one axis"),
        ("tucker cube.nc -k 2,x", "one for each axis"),
        ("tucker cube.nc -k 2,2", "2 entries for 3 axes"),
        ("tucker cube.nc --modes time", "'sample'"),
        ("tucker cube.nc -o f.csv", "cannot hold the core"),
        ("tucker cube.nc --reconstruct", "give --output"),
        ("parafac cube.nc -k 2 --reconstruct -o r.csv", "cannot hold an array"),
        ("denoise cube.nc -o cube.nc", "would be lost"),
        ("denoise cube.nc --noise -1", "noise"),
        ("complete gaps.nc --model m.npz", "tucker --model"),
    ],
)
def test_refusals(cli, line, message):
    assert message in cli.error(*line.split())


def test_figures_show_the_data_over_its_labels():
    fit = cs.parafac(CUBE, 2)
    for figure in (cs.plot.factors(fit), cs.plot.loadings(fit)):
        assert_allclose(figure.axes[0].lines[1].get_ydata(), fit.scores[:, 1])
        assert_allclose(figure.axes[1].lines[0].get_xdata(), CUBE.nm)
    assert len(cs.plot.factors(cs.tucker(np.ones((2,) * 5), 1)).axes) == 5
    panels = cs.plot.denoising(CUBE, TRUE / 4).axes
    assert_allclose(panels[2].images[0].get_array(), 0.75 * TRUE[3])
    with pytest.raises(cs.InputError, match="what denoise made"):
        cs.plot.denoising(CUBE, TRUE[0])
