from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.io import savemat

import commonsvd as cs


@pytest.fixture
def signal(cli, rng):
    values = rng.normal(size=4000) * (1 + 0.8 * np.sin(2 * np.pi * 37 * np.arange(4000) / 1000)) / 10
    np.save("x.npy", values)
    return values


def test_every_format_gives_the_same_line(cli, signal):
    savemat("x.mat", {"x": signal, "rpm": 1797})
    np.savetxt("x.csv", signal, header="volts", comments="")
    soundfile.write("x.wav", signal, 1000, "PCM_24")
    for arguments in (["x.npy", "--rate", 1000], ["x.mat", "--rate", 1000], ["x.csv", "--rate", 1000], ["x.wav"]):
        line = cli.json("lags", *arguments)["lines"][0]
        assert (line["frequency"], line["parity"]) == (pytest.approx(37, rel=0.003), "even")


def test_report_markers_and_model(cli, signal):
    report = cli.json("lags", "x.npy", "--rate", 1000, "--mark", "$fan^$=37", "--plot", "x.png", "-o", "model.npz")
    assert abs(report["expected"][0]["off_by_percent"]) < 0.3
    assert Path("x.png").stat().st_size > 20_000
    assert vars(cs.load("model.npz").peaks_[0]) == report["lines"][0]


def test_two_columns(cli, rng):
    noise = rng.normal(size=3000)
    np.savetxt("pair.csv", np.c_[noise, np.roll(noise, 5)], delimiter=",", header="a,b", comments="")
    report = cli.json("lags", "pair.csv", "--columns", "a", "--second-column", "b")
    assert (report["verdict"], report["lines"], report["significant_lags"]) == ("no clear periodicity", [], 1)


def test_refusals(cli, signal):
    np.save("flat.npy", np.ones(100))
    assert "flat.npy: x is constant" in cli.error("lags", "flat.npy")
    assert "at most 3999" in cli.error("lags", "x.npy", "--max-lag", 5000)
    assert "--mark" in cli.error("lags", "x.npy", "--mark", "fan")
    assert "half the sample rate" in cli.error("lags", "x.npy", "--mark", 37, "--plot", "x.png")
    assert "--rate" in cli.error("lags", "x.npy", "--mark", 37)
    assert "above zero" in cli.error("lags", "x.npy", "--max-frequency", -1)
    assert ".npz" in cli.error("lags", "x.npy", "-o", "out.png")
